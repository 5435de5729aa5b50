"""torch.compile(backend="cuboid")."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cuboid

CLOSE = {"atol": 1e-5, "rtol": 1e-4}


@torch.library.custom_op("tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def block():
    return nn.Sequential(nn.Conv3d(2, 2, 3, padding=1), nn.BatchNorm3d(2), nn.LeakyReLU()).eval()


def test_sizes_and_weights_may_change(operators_of):
    module = block()
    fast = torch.compile(module, backend="cuboid", dynamic=True)
    for size in (3, 5):
        x = torch.randn(size, 2, 3, 4, 5)
        with torch.inference_mode():
            assert_close(fast(x), module(x), **CLOSE)
    module.load_state_dict({key: value + 1 for key, value in module.state_dict().items()})
    with torch.no_grad():
        assert_close(fast(x), module(x), **CLOSE)
        assert not operators_of(lambda: fast(x)) & {"aten::convolution", "aten::batch_norm"}


def recalibrate(module, x):
    module.train()(x * 3 + 1)
    module.eval()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_writes_that_pytorch_does_not_count_are_seen(mode):
    with mode():
        module, x = block(), torch.randn(2, 2, 3, 4, 5)
        fast = torch.compile(module, backend="cuboid")
        for change in (
            lambda: None,
            lambda: module.load_state_dict(block().state_dict()),
            lambda: recalibrate(module, x),
            lambda: module[0].weight.data.mul_(2),
            lambda: module[1].bias.data.copy_(torch.randn(2)),
        ):
            change()
            assert_close(fast(x), module(x), **CLOSE)


def test_a_reset_shows_a_write_to_a_few_values():
    module, x = block().requires_grad_(False), torch.randn(2, 2, 3, 4, 5)
    fast = torch.compile(module, backend="cuboid")
    fast(x)
    module[0].weight.data[0, 0, 0, 0, 1] = 5
    torch.compiler.reset()
    assert_close(fast(x), module(x), **CLOSE)


def test_what_cuboid_lacks_stays_in_pytorch_with_one_warning(operators_of):
    first, second = block(), block()

    def forward(x, total):
        y = twice(first(x))
        y = torch.lgamma(second(y).abs() + 1).add_(y)
        total += y.sum()
        return {"y": y, "same": x[0]}

    fast = torch.compile(forward, backend="cuboid")
    x, totals = torch.randn(2, 2, 3, 4, 5), torch.zeros(2)
    with torch.no_grad():
        with pytest.warns(cuboid.CuboidWarning, match=r"(?s)tests\.twice.*aten\.lgamma") as caught:
            got = fast(x, total := totals[0].clone())
        assert [each.category for each in caught].count(cuboid.CuboidWarning) == 1
        assert_close(got, forward(x, totals[1]), **CLOSE)
        assert_close(total, totals[1], **CLOSE)
        assert got["same"].data_ptr() == x.data_ptr()
        ran = operators_of(lambda: fast(x, total))
    assert "aten::lgamma" in ran
    assert "aten::convolution" not in ran


def test_training_stays_in_pytorch():
    module = block().train()
    with pytest.warns(cuboid.CuboidWarning, match="eval"):
        torch.compile(module, backend="cuboid")(torch.randn(2, 2, 3, 3, 3)).sum().backward()
    assert module[1].num_batches_tracked == 1
    assert module[0].weight.grad is not None


def test_a_backward_pass_through_an_engine_fails():
    y = torch.compile(block(), backend="cuboid")(torch.randn(1, 2, 3, 3, 3))
    with pytest.raises(cuboid.UnsupportedError, match="inference only"):
        y.relu_().sum().backward()
