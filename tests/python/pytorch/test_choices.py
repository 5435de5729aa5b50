"""Modules that take values out of tensors, which a trace keeps as constants."""

import copy
import re
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import cuboid

REFUSAL = r"test_choices.py:\d+ the module turns {} into a Python value"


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
    return request.param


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
    "argument": lambda x: F.pad(x, (1, 0), value=x.min())[:2],
    "copy": lambda x: x + copy.deepcopy(x),
}


@pytest.mark.parametrize("name", READS)
def test_a_read_of_values_is_refused_or_right(way, name):
    module, x = Function(READS[name]), torch.tensor([-3.0, 0.5])
    try:
        fast = cuboid.torch.compile(module, torch.ones(2))
    except cuboid.UnsupportedError as error:
        assert re.search(REFUSAL.format("a tensor"), str(error))
    else:
        assert way == "either"  # the exporter follows some of them
        assert_close(fast(x), module(x))


@pytest.mark.parametrize("read", [lambda x: x.sum().item(), lambda x: x.shape[0]])
def test_a_returned_number_that_can_change_is_refused(way, read):
    with pytest.raises(cuboid.UnsupportedError):
        cuboid.torch.compile(Function(lambda x: (x, read(x))), torch.zeros(4), dynamic=[0])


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


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.size(0) < 100 else x,
        lambda x: x * 2 if (x + 1).T.shape[1] + 1 < 100 else x,
        lambda x: x * 2 if len(x) < 100 else x,
        lambda x: x * 2 if x.numel() < 100 else x,
        lambda x: x * max(int(x.shape[0]), 100),
    ],
)
def test_a_traced_choice_by_an_open_size_is_refused(monkeypatch, function):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(cuboid.UnsupportedError, match=REFUSAL.format("an open size")):
        cuboid.torch.compile(Function(function), torch.ones(4, 3), dynamic=[0])


def test_a_traced_choice_by_a_fixed_size_is_right(monkeypatch):
    def function(x):
        assert x.shape[0] > 0
        return x * int(x.shape[1]) if (x + 1).shape[1] % 2 else x

    monkeypatch.setitem(sys.modules, "onnxscript", None)
    fast, x = (
        cuboid.torch.compile(Function(function), torch.ones(4, 3), dynamic=[0]),
        torch.randn(7, 3),
    )
    assert_close(fast(x), x * 3)
