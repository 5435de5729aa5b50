"""Open axes, and ranges of shapes that are declared."""

import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import cuboid
from cuboid.torch import CompiledModule, torch2trt


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def strided():
    layers = [each for _ in range(3) for each in (nn.Conv1d(2, 2, 3, 2, 1), nn.BatchNorm1d(2))]
    return nn.Sequential(*layers).eval().requires_grad_(False)


def assert_right(fast, module, shapes):
    for shape in shapes:
        assert_close(fast(x := torch.randn(shape)), module(x))


def test_an_inner_extent_of_1_does_not_narrow_an_open_axis(caplog):
    module = strided()
    with caplog.at_level("INFO", "cuboid"):
        fast = cuboid.torch.compile(module, torch.ones(1, 2, 8), dynamic=[2])
    assert "does not serve" not in caplog.text
    assert_right(fast, module, [(1, 2, frames) for frames in range(1, 40)])


def test_a_declared_range_works_on_every_path_and_is_saved():
    def forward(x):
        return F.pad(x, (0, 1)) if x.shape[1] % 2 else -x if x.shape[1] > 20 else x

    fast = torch2trt(
        Function(forward), [torch.ones(1, 8)], min_shapes=[(1, 4)], max_shapes=[(3, 32)]
    )
    loaded = CompiledModule()
    loaded.load_state_dict(fast.state_dict())
    for each in (fast, loaded):
        assert_right(each, forward, [(rows, n) for rows in (1, 2, 3) for n in range(4, 33)])


@pytest.mark.parametrize("rows", [1, 4])
def test_a_declared_extent_of_1_may_have_its_own_path(rows):
    module = Function(lambda x: (x * 2).squeeze())
    fast = torch2trt(module, [torch.ones(rows, 3)], max_batch_size=8)
    assert_right(fast, module, [(1, 3), (2, 3), (8, 3)])


def test_an_open_extent_of_1_with_its_own_path_is_refused():
    def forward(x):
        return y * 2 if (y := x[:, ::4]).shape[1] == 1 else y

    fast = cuboid.torch.compile(Function(forward), torch.zeros(2, 32), dynamic=[1])
    assert_right(fast, forward, [(2, 5), (2, 40)])
    with pytest.raises(cuboid.InvalidError, match="path through its code"):
        fast(torch.ones(2, 4))


def test_shapes_that_the_module_refuses_need_no_engine():
    def forward(x):
        return x + F.interpolate(F.avg_pool1d(x, 4), scale_factor=4)

    fast = cuboid.torch.compile(
        Function(forward), torch.ones(1, 1, 16), dynamic={"x": {2: (8, 32)}}
    )
    assert_right(fast, forward, [(1, 1, 8), (1, 1, 20), (1, 1, 32)])


def test_a_traced_loop_over_a_declared_axis_is_refused_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    module = Function(lambda x: torch.stack([row * 2 for row in x.unbind()]))
    with pytest.raises(cuboid.UnsupportedError):
        torch2trt(module, [torch.ones(2, 3)], min_shapes=[(2, 3)], max_shapes=[(8, 3)])


def test_a_range_that_cannot_be_met_is_refused_at_once(monkeypatch):
    monkeypatch.setattr("cuboid.torch._compile._MOST_PATHS", 1)
    module = Function(lambda x: x * 2 if x.shape[0] > 20 else x)
    with pytest.raises(cuboid.UnsupportedError, match=r"\[\[21\]\] shows; narrow the range"):
        cuboid.torch.compile(module, torch.ones(8), dynamic={"x": {0: (4, 32)}})
    with pytest.raises(cuboid.InvalidError, match="hold the example's 8"):
        cuboid.torch.compile(module, torch.ones(8), dynamic={"x": {0: (9, 32)}})
