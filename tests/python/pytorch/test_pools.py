"""Pools that PyTorch's exporters refuse or get wrong."""

import itertools
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import cuboid
from cuboid.torch._pools import Pools

CLOSE = {"atol": 1e-5, "rtol": 1e-4}
SHAPE = (2, 3, 7, 9, 10)


class Every(nn.Module):
    def forward(self, x):
        plane, line = x[:, :, 0], x[:, :, 0, 0]
        return [
            F.adaptive_avg_pool3d(x, (3, None, 4)),
            F.adaptive_avg_pool3d(x, (1, 3, 13)),
            F.adaptive_avg_pool3d(x[0], 4),
            F.adaptive_avg_pool2d(plane, (4, 5)),
            F.adaptive_avg_pool1d(line, 3),
            F.adaptive_max_pool3d(x, (3, 2, 4)),
            F.adaptive_max_pool3d(x, (1, 3, None)),
            F.adaptive_max_pool3d(x.round(), (3, 2, 4), return_indices=True),
            F.adaptive_max_pool2d(plane, 4),
            F.adaptive_max_pool1d(line, 3),
            F.interpolate(x, (3, 4, 4), mode="area"),
            F.interpolate(plane, scale_factor=(0.5, 0.75), mode="area"),
            F.avg_pool3d(x, 2, divisor_override=3),
            F.avg_pool3d(x, (3, 2, 4), (2, 3, 3), (1, 1, 0), True, False, 5),
            F.avg_pool2d(plane, 3, 2, 1, ceil_mode=True, divisor_override=1),
        ]


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.mark.parametrize("dynamic", [False, [0, 2, 3, 4]], ids=["fixed", "open"])
@pytest.mark.parametrize("way", ["exporter", "tracer"])
def test_they_become_an_engine(way, dynamic, monkeypatch, caplog):
    if way == "tracer":
        monkeypatch.setitem(sys.modules, "onnxscript", None)
    with caplog.at_level("INFO", "cuboid"):
        fast = cuboid.torch.compile(Every(), torch.randn(SHAPE), dynamic=dynamic)
    assert f"{way} does not serve" not in caplog.text
    for shape in [SHAPE, (1, 3, 6, 12, 8), (3, 3, 11, 6, 17)] if dynamic else [SHAPE]:
        x = torch.randn(shape)
        assert_close(fast(x), Every()(x), **CLOSE)


def test_an_older_pytorch_does_not_bind_a_pool_to_odd_extents(monkeypatch):
    def branches(extent, stride):
        return extent // stride if extent % stride else extent // stride + 0

    monkeypatch.setattr("torch._meta_registrations.div_rtn", branches)
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.11.0"))
    module, x = nn.MaxPool3d(2), torch.randn(2, 3, 8, 6, 5)
    assert_close(cuboid.torch.compile(module, torch.randn(SHAPE), dynamic=True)(x), module(x))


def test_the_backend_takes_them_also_from_a_graph_that_it_cuts(operators_of):
    def forward(x):
        return Every()(x.lgamma())

    fast, x = torch.compile(forward, backend="cuboid"), torch.rand(SHAPE)
    with pytest.warns(cuboid.CuboidWarning, match=r"PyTorch:\n  aten.lgamma[^\n]*$"):
        assert_close(fast(x), forward(x), **CLOSE)
    assert [name for name in operators_of(lambda: fast(x)) if "pool" in name] == []


def test_bins_of_every_length_keep_an_infinity_to_themselves():
    for extent, count in itertools.product(range(1, 14), repeat=2):
        x = torch.randn(1, 2, extent)
        x[0, 0, extent // 2] = torch.inf
        for pool in (F.adaptive_avg_pool1d, F.adaptive_max_pool1d_with_indices):
            with Pools(has_open_axes=False):
                got = pool(x, count)
            assert_close(got, pool(x, count))


def test_a_divisor_holds_for_every_window():
    for size, stride, pad, ceil_mode in itertools.product(*[range(1, 5)] * 2, range(3), (0, 1)):
        if pad <= size // 2:
            arguments = torch.randn(1, 1, 6, 7), size, stride, pad, bool(ceil_mode), False, 3
            with Pools(has_open_axes=False):
                got = F.avg_pool2d(*arguments)
            assert_close(got, F.avg_pool2d(*arguments))


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
def test_a_scripted_divisor_is_refused_though_the_example_hides_it():
    module = torch.jit.script(nn.AvgPool3d(2, divisor_override=3))
    with pytest.raises(cuboid.UnsupportedError, match="divisor_override"):
        cuboid.torch.compile(module, torch.zeros(SHAPE))
