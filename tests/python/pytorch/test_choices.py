"""Modules that take values out of tensors, which a trace keeps as constants."""

import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cuboid

WARNING = r"test_choices.py:\d+ the module turns a tensor"


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture(params=["either", "tracer"])
def way(request, monkeypatch):
    if request.param == "tracer":
        monkeypatch.setitem(sys.modules, "onnxscript", None)


def through_a_view(x):
    held = torch.zeros(3)
    held[1:].copy_(x)
    return x * 2 if held.sum() > 0 else x


READS = {
    "if": lambda x: x * 2 if x.sum() > 0 else x,
    "item": lambda x: x * 2 if x.sum().item() > 0 else x,
    "float": lambda x: x * 2 if float(x.sum()) > 0 else x,
    "tolist": lambda x: x * 2 if x.tolist()[0] > 0 else x,
    "numpy": lambda x: x * 2 if x.numpy()[0] > 0 else x,
    "asarray": lambda x: x + torch.from_numpy(np.asarray(x).copy()),
    "in": lambda x: x * 2 if 1 in x else x,
    "equal": lambda x: x * 2 if torch.equal(x, x.abs()) else x,
    "allclose": lambda x: x * 2 if torch.allclose(x, x.abs()) else x,
    "is_nonzero": lambda x: x * 2 if x[0].is_nonzero() else x,
    "list": lambda x: x + torch.tensor([x[0], x[1]]),
    "count": lambda x: x * 2 if len(x[x > 0]) > 1 else x,
    "view": through_a_view,
}


@pytest.mark.parametrize("name", READS)
def test_a_read_of_values_is_traced_with_a_warning(way, name):
    with pytest.warns(cuboid.CuboidWarning, match=WARNING):
        fast = cuboid.torch.compile(Function(READS[name]), torch.ones(2))
    assert fast(torch.ones(2)).tolist() == [2, 2]


SCALE = torch.tensor(3.0)
HARMLESS = {
    "data": lambda x: x * x.data,
    "size": lambda x: x * 2 if x.size(0) > 1 else x,
    "sizes_in_a_tensor": lambda x: x * torch.tensor(x.shape).prod().item(),
    "ones_like": lambda x: x * torch.ones_like(x).sum().item(),
    "constant": lambda x: x * SCALE.item(),
    "gather": lambda x: x[x.argmax()[None]],
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_read_of_anything_else_is_right_without_a_warning(way, name):
    module, x = Function(HARMLESS[name]), torch.tensor([-3.0, 0.5])
    assert_close(cuboid.torch.compile(module, torch.tensor([2.0, 1]))(x), module(x))


def test_a_traced_choice_by_an_open_size_is_a_warning(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    module = Function(lambda x: x * 2 if x.size(0) < 100 else x)
    with pytest.warns(cuboid.CuboidWarning, match=WARNING):
        cuboid.torch.compile(module, torch.ones(4), dynamic=[0])
