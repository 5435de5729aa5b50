"""What the backend notices of a change to weights."""

import pytest
import torch

from cuboid.torch._weights import Watch


@pytest.fixture(params=["cpu", "cuda"])
def weights(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with torch.device(request.param):
        pruned = torch.zeros(8, 8, 3, 3, 3)
        pruned[3, 5, 1, 1, 1] = 1
        return [
            pruned,
            torch.ones(6, 5, 3, 4, 2).contiguous(memory_format=torch.channels_last_3d),
            torch.ones(30, 400)[1::2, 3::3],
            torch.ones(300)[::2],
            torch.ones(7, dtype=torch.float16),
            torch.ones(99, dtype=torch.bfloat16),
            torch.ones(99, dtype=torch.bool),
            torch.tensor(3),
            torch.full((99,), torch.nan),
            torch.ones(2, 0),
        ]


def test_weights_at_rest_show_no_change(weights):
    assert not Watch(weights, reads_values=True).sees_change(weights)


def test_a_write_to_all_of_any_weight_shows(weights):
    for weight in filter(torch.numel, weights):
        watch = Watch(weights, reads_values=True)
        weight.data.zero_()
        assert watch.sees_change(weights), (weight.shape, weight.dtype)


def test_a_counted_write_to_one_value_shows(weights):
    watch = Watch(weights, reads_values=True)
    weights[0][0, 0, 0, 0, 1] = 1
    assert watch.sees_change(weights)
