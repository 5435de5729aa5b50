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
            torch.ones(9, dtype=torch.complex64).conj(),
            torch.ones(9)[1:],
        ]


@pytest.fixture(autouse=True, params=["one group", "many"])
def groups(request, monkeypatch):
    if request.param == "many":
        monkeypatch.setattr("cuboid.torch._weights._MOST_JOINED_BYTES", 4000)
        monkeypatch.setattr("cuboid.torch._weights._MOST_GROUP_BYTES", 1000)


def test_weights_at_rest_show_no_change(weights):
    assert not Watch(weights).compare(weights)()


def test_an_uncounted_write_to_any_one_value_shows(weights):
    watch = Watch(weights)
    for weight in filter(torch.numel, weights):
        for share in (0, 0.37, 1):
            index = tuple(round(share * (extent - 1)) for extent in weight.shape)
            before = weight[index].clone()
            weight.data[index] = 0 if before else 1
            assert watch.compare(weights)(), (weight.shape, weight.dtype, index)
            weight.data[index] = before
    assert not watch.compare(weights)()


def test_values_that_swap_places_show(weights):
    watch = Watch(weights)
    weights[0].data.copy_(weights[0].flip(0))
    assert watch.compare(weights)()


def test_other_memory_shows(weights):
    watch = Watch(weights)
    weights[0].data = weights[0] + 1
    assert watch.compare(weights)()
