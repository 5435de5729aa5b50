"""Rotary positions, as published models spell them, are one layer for queries and one for keys."""

import collections
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import cuboid

HEADS, FEATURES = 3, 16


def halves(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def neighbours(x, cos, sin):
    return x * cos + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * sin


def unbound(x, cos, sin):
    even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = cos[..., ::2], sin[..., ::2]
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)


def by_matrices(x, cos, sin):
    matrices = torch.stack([cos, -sin, sin, cos], -1)[..., ::2, :].unflatten(-1, (2, 2))
    pairs = x.unflatten(-1, (-1, 1, 2))
    return (matrices[..., 0] * pairs[..., 0] + matrices[..., 1] * pairs[..., 1]).flatten(-2)


def for_each_axis(x, cos, sin):
    parts = [neighbours(*(each[..., at : at + 4] for each in (x, cos, sin))) for at in (0, 4, 8)]
    return torch.cat([*parts, x[..., 12:]], -1)


def behind_a_class_token(x, cos, sin):
    return torch.cat([x[:, :, :1], halves(x[:, :, 1:], cos[1:], sin[1:])], 2)


class Block(nn.Module):
    def __init__(self, rotate):
        super().__init__()
        self.rotate, self.qkv = rotate, nn.Linear(8, 3 * HEADS * FEATURES)
        self.register_buffer("rates", torch.rand(FEATURES))
        self.eval().requires_grad_(False)

    def forward(self, x):
        angles = torch.arange(x.shape[1], dtype=x.dtype)[:, None] * self.rates
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, FEATURES)).permute(2, 0, 3, 1, 4)
        q, k = (self.rotate(each, angles.cos(), angles.sin()) for each in (q, k))
        return F.scaled_dot_product_attention(q, k, v)


def layers_of(fast):
    layers = cuboid.bench(fast.engine, repeats=1, warm_up_ms=0, profile=True)["layers"]
    return collections.Counter(each["op"].partition("{")[0].partition(" ")[0] for each in layers)


@pytest.mark.parametrize("exporter", ["dynamo", "tracer"])
@pytest.mark.parametrize(
    "rotate",
    [halves, neighbours, unbound, by_matrices, for_each_axis, behind_a_class_token],
)
def test_a_rotation_is_one_layer(rotate, exporter, monkeypatch):
    if exporter == "tracer":
        monkeypatch.setitem(sys.modules, "onnxscript", None)
    block, x = Block(rotate), torch.randn(2, 2, 7, 8)
    fast = cuboid.torch.compile(block, x[0], precision="fp32", tune=False)
    assert_close(fast(x[1]), block(x[1]), atol=1e-5, rtol=1e-4)
    layers = layers_of(fast)
    assert (layers["Gather"], layers["Map"], layers["Concat"]) == (2, 0, 0), layers


@pytest.mark.parametrize("rotate", [neighbours, behind_a_class_token])
def test_the_tables_follow_an_open_count_of_tokens(rotate):
    block = Block(rotate)
    fast = cuboid.torch.compile(block, torch.randn(2, 7, 8), precision="fp32", dynamic=[0, 1])
    x = torch.randn(3, 12, 8)
    assert_close(fast(x), block(x), atol=1e-5, rtol=1e-4)
    assert layers_of(fast)["Gather"] == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda x, cos, sin: halves(x, cos, sin) + cos,
        lambda x, cos, sin: halves(x, cos, sin) + x.flip(-1),
        lambda x, cos, sin: x * cos + x.roll(1, -1) * sin,
        lambda x, cos, sin: x * cos + x.flip(-1).roll(1, 2) * sin,
        lambda x, cos, sin: x * cos + x.flip(-1) * x,
        lambda x, cos, sin: x * cos + x.flip(-1) * x.mean(1, keepdim=True),
        lambda x, cos, sin: torch.cat([x[..., :8] * cos[:, :8], x[..., :8]], -1),
        lambda x, cos, sin: torch.cat([halves(x[:, :, 1:], cos[1:], sin[1:]), x[:, :, :1]], 2),
    ],
)
def test_what_is_nearly_a_rotation_stays_right(change, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    block, x = Block(change), torch.randn(2, 2, 7, 8)
    fast = cuboid.torch.compile(block, x[0], precision="fp32", tune=False)
    assert_close(fast(x[1]), block(x[1]), atol=1e-5, rtol=1e-4)
