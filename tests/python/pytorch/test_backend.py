"""torch.compile(backend="cuboid")."""

import copy
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cuboid
from cuboid.torch import _partition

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


def test_a_write_to_one_value_is_seen_at_every_shape():
    module = nn.Sequential(nn.Linear(8, 400)).requires_grad_(False)
    fast, inputs = (
        torch.compile(module, backend="cuboid", dynamic=True),
        [torch.randn(n, 8) for n in (2, 3)],
    )
    for change in (lambda: None, lambda: module[0].bias.numpy().put(123, -1e4)):
        change()
        for x in inputs:
            assert_close(fast(x), module(x), **CLOSE)


class Streaming(nn.Conv3d):
    def __init__(self, keep):
        super().__init__(2, 2, (2, 1, 1))
        self.register_buffer("past", torch.zeros(1, 2, 1, 3, 3))
        self.keep = keep

    def forward(self, x, cache):
        y = super().forward(torch.cat([self.past + cache[0], x], 2))
        self.keep(self, cache, x[:, :, -1:] * 2)
        return y


def in_attribute(module, cache, last):
    module.past = last


def in_list(module, cache, last):
    cache[0] = last


@pytest.mark.parametrize(
    "keep",
    [
        in_attribute,
        in_list,
        pytest.param(lambda module, cache, last: module.past.copy_(last), id="in_buffer"),
        pytest.param(lambda module, cache, last: module.past.data.copy_(last), id="through_data"),
        pytest.param(lambda module, cache, last: cache[0].copy_(last), id="in_argument"),
    ],
)
def test_state_is_kept_after_a_warm_up_on_zeros(keep, caplog):
    warnings.simplefilter("ignore", cuboid.CuboidWarning)
    module = Streaming(keep).requires_grad_(False)
    reference, fast = copy.deepcopy(module), torch.compile(module, backend="cuboid")
    ours, theirs = ([torch.zeros(1, 2, 1, 3, 3)] for _ in range(2))
    with caplog.at_level("INFO", "cuboid"):
        for x in (torch.zeros(1, 2, 2, 3, 3), *torch.randn(4, 1, 2, 2, 3, 3)):
            assert_close(fast(x, ours), reference(x, theirs), **CLOSE)
    assert caplog.text.count("a whole graph runs in") <= 2


def test_tensors_that_share_memory_still_do():
    def forward(x, y):
        x.add_(1)
        return (z := (y * 2).relu()), z[1:]

    fast = torch.compile(forward, backend="cuboid")
    with pytest.warns(cuboid.CuboidWarning, match="writes to an input"):
        whole, part = fast(torch.zeros(3), torch.ones(3))
    whole.neg_()
    assert part.tolist() == [-2, -2]
    assert fast(x := torch.zeros(3), x[:])[0].tolist() == [2, 2, 2]


def test_a_warm_up_on_zeros_hides_no_difference():
    fast = torch.compile(lambda x: x * 2 + nn.functional.dropout(x), backend="cuboid")
    with pytest.warns(cuboid.CuboidWarning, match="leaves these"):
        fast(torch.zeros(99))
    assert fast(torch.ones(99)).unique().tolist() == [2, 4]


def test_numpy_integers_are_constants(operators_of):
    one, two = np.int64(1), np.int64(2)
    layers = nn.Conv3d(2, 2, two, padding=one), nn.AvgPool3d((4 // two, 2, 2), one)
    module, x = nn.Sequential(*layers).requires_grad_(False), torch.randn(1, 2, 4, 4, 4)
    fast = torch.compile(lambda x, n: module(x).view(n + 1, -1) * n, backend="cuboid")
    for n in (one, one + two):
        assert_close(fast(x, n), module(x).view(n + 1, -1) * n, **CLOSE)
    assert not operators_of(lambda: fast(x, n)) & {"aten::convolution", "aten::avg_pool3d"}


def test_complex_values_stay_in_pytorch(operators_of):
    module, x = block().requires_grad_(False), torch.randn(1, 2, 3, 4, 5, dtype=torch.complex64)

    def forward(x):
        return module(x.abs()) * x

    fast = torch.compile(forward, backend="cuboid")
    with pytest.warns(cuboid.CuboidWarning, match="complex"):
        assert_close(fast(x), forward(x), **CLOSE)
    assert "aten::convolution" not in operators_of(lambda: fast(x))


def test_room_is_made_before_it_gives_up(monkeypatch):
    engines, cache, room = weakref.WeakSet(), ["PyTorch's"], 2

    def build(*arguments, **options):
        if len(engines) + len(cache) >= room:
            raise cuboid.OutOfMemoryError("full")
        engines.add(engine := cuboid.build(*arguments, **options))
        return engine

    monkeypatch.setattr(_partition, "build", build)
    monkeypatch.setattr(torch.cuda, "empty_cache", cache.clear)
    fast = torch.compile(lambda x: x.relu(), backend="cuboid", dynamic=True)
    for size, kept in [(2, [2]), (3, [2, 3]), (2, [2, 3]), (4, [2, 4])]:
        assert_close(fast(x := torch.randn(size)), x.relu())
        assert sorted(engine.inputs[0].shape[0] for engine in engines) == kept
    room = 0
    with pytest.raises(cuboid.OutOfMemoryError):
        fast(torch.randn(5))
    assert not engines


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
