import pytest
import torch


@pytest.fixture
def operators_of():
    """The operators that PyTorch itself runs in a call."""

    def record(call):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            call()
        return {event.name for event in profile.events()}

    return record
