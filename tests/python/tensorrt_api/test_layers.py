"""Layers that are added by hand, against PyTorch."""

import pytest
import torch
from scripting import DEVICE, addresses, empty, engine_of, noise, run, same
from torch.nn import functional as F

from cuboid import tensorrt as trt

X = noise(2, 4, 5, 7)
KERNEL, BIAS = noise(6, 2, 3, 2), noise(6)
A, E, R = trt.ActivationType, trt.ElementWiseOperation, trt.ReduceOperation
MAX, AVERAGE = trt.PoolingType.MAX, trt.PoolingType.AVERAGE


def out(layer, **attributes):
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer.get_output(0)


def constant(network, values):
    return out(network.add_constant(values.shape, trt.Weights(values.numpy())))


def with_input(layer, index, tensor):
    layer.set_input(index, tensor)
    return layer


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def conv(n, x):
    return n.add_convolution(x, 6, trt.DimsHW(3, 2), KERNEL.numpy(), BIAS.numpy())


def norm(n, x, count):
    numbers = (constant(n, noise(1, count, 1, 1, seed=seed)) for seed in (0, 1))
    return n.add_normalization(x, *numbers, 0b1100)


def affine(y, count):
    scale, shift = (
        noise(1, count, 1, 1, seed=seed).repeat_interleave(4 // count, 1) for seed in (0, 1)
    )
    return y * scale + shift


def quantised(n, x):
    scale = constant(n, torch.tensor([0.1, 0.2, 0.3, 0.01]))
    return out(n.add_dequantize(out(n.add_quantize(x, scale), axis=1), scale), axis=1)


def sliced(mode):
    return lambda n, x: out(n.add_slice(x, (0, 0, -2, 1), (2, 4, 8, 4), (1, 1, 1, 2)), mode=mode)


def padded(mode):
    return F.pad(X, (0, 1, 2, 1), mode)[..., 1::2]


CASES = {
    "convolution": (
        lambda n, x: out(conv(n, x), num_groups=2, stride=(2, 1), padding=(1, 0), dilation=(1, 2)),
        F.conv2d(X, KERNEL, BIAS, (2, 1), (1, 0), (1, 2), 2),
    ),
    "convolution_rounding_up": (
        lambda n, x: out(
            conv(n, x),
            num_groups=2,
            stride_nd=(3, 2),
            padding_mode=trt.PaddingMode.EXPLICIT_ROUND_UP,
        ),
        F.conv2d(F.pad(X, (0, 1, 0, 1)), KERNEL, BIAS, (3, 2), groups=2),
    ),
    "convolution_same": (
        lambda n, x: out(conv(n, x), num_groups=2, padding_mode=trt.PaddingMode.SAME_LOWER),
        F.conv2d(F.pad(X, (1, 0, 1, 1)), KERNEL, BIAS, groups=2),
    ),
    "deconvolution": (
        lambda n, x: out(
            n.add_deconvolution_nd(x, 6, (3, 2), noise(4, 3, 3, 2).numpy()),
            num_groups=2,
            stride_nd=(2, 3),
            pre_padding=(1, 0),
        ),
        F.conv_transpose2d(X, noise(4, 3, 3, 2), stride=(2, 3), groups=2)[:, :, 1:],
    ),
    "max_pool": (
        lambda n, x: out(
            n.add_pooling(x, MAX, (2, 2)),
            stride=(2, 2),
            padding_mode=trt.PaddingMode.EXPLICIT_ROUND_UP,
        ),
        F.max_pool2d(X, 2, ceil_mode=True),
    ),
    "average_pool": (
        lambda n, x: out(n.add_pooling_nd(x, AVERAGE, (3, 2)), padding_nd=(1, 0)),
        F.avg_pool2d(X, (3, 2), 1, (1, 0), count_include_pad=False),
    ),
    "blended_pool": (
        lambda n, x: out(
            n.add_pooling_nd(x, trt.PoolingType.MAX_AVERAGE_BLEND, (2, 2)), blend_factor=0.25
        ),
        0.75 * F.max_pool2d(X, 2, 1) + 0.25 * F.avg_pool2d(X, 2, 1),
    ),
    "fully_connected": (
        lambda n, x: out(n.add_fully_connected(x, 6, noise(6, 140).numpy(), BIAS.numpy())),
        F.linear(X.flatten(1), noise(6, 140), BIAS)[..., None, None],
    ),
    "lrn": (lambda n, x: out(n.add_lrn(x, 3, 0.5, 0.75, 2)), F.local_response_norm(X, 3, 0.5, k=2)),
    "nearest": (
        lambda n, x: out(n.add_resize(x), scales=(1, 1, 1.5, 2)),
        F.interpolate(X, (7, 14)),
    ),
    "linear": (
        lambda n, x: out(
            n.add_resize(x),
            shape=(2, 4, 8, 3),
            resize_mode=trt.ResizeMode.LINEAR,
            align_corners=True,
        ),
        F.interpolate(X, (8, 3), mode="bilinear", align_corners=True),
    ),
    "grid_sample": (
        lambda n, x: out(n.add_grid_sample(x, constant(n, noise(2, 3, 3, 2)))),
        F.grid_sample(X, noise(2, 3, 3, 2), align_corners=False),
    ),
    "instance_norm": (lambda n, x: out(norm(n, x, 4)), affine(F.instance_norm(X), 4)),
    "group_norm": (lambda n, x: out(norm(n, x, 2), num_groups=2), affine(F.group_norm(X, 2), 2)),
    "leaky": (lambda n, x: out(n.add_activation(x, A.LEAKY_RELU), alpha=0.2), F.leaky_relu(X, 0.2)),
    "clip": (lambda n, x: out(n.add_activation(x, A.CLIP), alpha=0, beta=1), X.clamp(0, 1)),
    "softplus": (
        lambda n, x: out(n.add_activation(x, A.SOFTPLUS), alpha=3, beta=2),
        6 * F.softplus(X, 2),
    ),
    "selu": (lambda n, x: out(n.add_activation(x, A.SELU), alpha=3, beta=2), 2 * F.elu(X, 3)),
    "prelu": (
        lambda n, x: out(n.add_parametric_relu(x, constant(n, noise(1, 4, 1, 1)))),
        F.prelu(X, noise(1, 4, 1, 1).flatten()),
    ),
    "mixed_widths": (
        lambda n, x: out(n.add_elementwise(x, constant(n, X[:1].half()), E.PROD)),
        X * X[:1].half(),
    ),
    "floor_div": (
        lambda n, x: out(
            n.add_elementwise(
                out(n.add_cast(x, trt.int32)), constant(n, ints(2).view(1, 1, 1, 1)), E.FLOOR_DIV
            )
        ),
        X.int() // 2,
    ),
    "select": (
        lambda n, x: out(
            n.add_select(
                out(n.add_elementwise(x, constant(n, X.flip(0)), E.GREATER)),
                x,
                out(n.add_unary(x, trt.UnaryOperation.RECIP)),
            )
        ),
        torch.where(X.gt(X.flip(0)), X, 1 / X),
    ),
    "scale": (
        lambda n, x: out(
            n.add_scale(x, trt.ScaleMode.CHANNEL, BIAS[:4].numpy(), BIAS[2:].numpy(), trt.Weights())
        ),
        X * BIAS[2:, None, None] + BIAS[:4, None, None],
    ),
    "softmax": (lambda n, x: out(n.add_softmax(x)), X.softmax(1)),
    "reduce": (lambda n, x: out(n.add_reduce(x, R.AVG, 0b1010, False)), X.mean((1, 3))),
    "topk": (
        lambda n, x: n.add_topk(x, trt.TopKOperation.MIN, 2, 1 << 2).get_output(1),
        X.topk(2, 2, largest=False)[1].int(),
    ),
    "matrix_by_vector": (
        lambda n, x: out(
            n.add_matrix_multiply(
                x,
                trt.MatrixOperation.TRANSPOSE,
                constant(n, noise(1, 1, 5)),
                trt.MatrixOperation.VECTOR,
            )
        ),
        X.mT @ noise(1, 1, 5).flatten(),
    ),
    "einsum": (lambda n, x: out(n.add_einsum([x, x], "abcd,abed->ace")), (X @ X.mT).sum(1)),
    "quantise": (
        quantised,
        torch.fake_quantize_per_channel_affine(
            X, torch.tensor([0.1, 0.2, 0.3, 0.01]), ints(0, 0, 0, 0), 1, -128, 127
        ),
    ),
    "concatenation": (lambda n, x: out(n.add_concatenation([x, x])), torch.cat([X, X], 1)),
    "shuffle": (
        lambda n, x: out(
            n.add_shuffle(x),
            first_transpose=trt.Permutation([1, 0, 3, 2]),
            reshape_dims=(0, -1, 5),
            second_transpose=(2, 0, 1),
        ),
        X.permute(1, 0, 3, 2).reshape(4, -1, 5).permute(2, 0, 1),
    ),
    "unsqueeze": (lambda n, x: out(n.add_unsqueeze(x, constant(n, ints(1)))), X[:, None]),
    "padding": (lambda n, x: out(n.add_padding(x, (1, -2), (0, 3))), F.pad(X, (-2, 3, 1, 0))),
    "backward_slice": (
        lambda n, x: out(n.add_slice(x, (1, 3, 0, 0), (1, 4, 3, 7), (1, -1, 2, 1))),
        X.flip(1)[1:, :, ::2],
    ),
    "slice_fill": (sliced(trt.SampleMode.FILL), padded("constant")),
    "slice_clamp": (sliced(trt.SampleMode.CLAMP), padded("replicate")),
    "slice_reflect": (sliced(trt.SliceMode.REFLECT), padded("reflect")),
    "slice_wrap": (sliced(trt.SliceMode.WRAP), padded("circular")),
    "gather": (lambda n, x: out(n.add_gather(x, constant(n, ints(3, 0)), 2)), X[:, :, [3, 0]]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_layer_computes_as_in_pytorch(network, log, name):
    add, expected = CASES[name]
    y = add(network, network.add_input("x", trt.float32, X.shape))
    assert y.shape == expected.shape
    network.mark_output(y)
    engine = engine_of(network)
    assert log.errors + log.warnings == []
    same(*run(engine, X), expected)


def test_shapes_are_computed_in_the_network(network):
    x = network.add_input("x", trt.float32, (-1, 4, -1, 7))
    shape = out(network.add_shape(x))
    halved = out(network.add_elementwise(shape, constant(network, ints(1, 2, 1, 1)), E.DIV))
    part = out(with_input(network.add_slice(x, (0,) * 4, (), (1, 2, 1, 1)), 2, halved))
    assert part.shape == (-1, 2, -1, 7)
    batch = out(network.add_gather(shape, constant(network, ints(0)), 0))
    wanted = out(network.add_concatenation([batch, constant(network, ints(-1))]))
    network.mark_output(out(with_input(network.add_shuffle(part), 1, wanted)))
    engine = engine_of(network, [(1, 4, 1, 7), X.shape, (3, 4, 9, 7)])
    for given in X, noise(3, 4, 2, 7):
        same(*run(engine, given), given[:, ::2].flatten(1))


def test_shapes_follow_later_changes_at_any_depth(network):
    first = network.add_pooling_nd(network.add_input("x", trt.float32, X.shape), MAX, (1, 1))
    y = first.get_output(0)
    for _ in range(1100):  # deeper than Python recurses
        y = out(network.add_identity(y))
    assert y.shape == X.shape
    first.stride_nd = 2, 2
    assert y.shape == (2, 4, 3, 4)


@pytest.mark.parametrize("most", [1, 2])
def test_an_implicit_batch_runs_each_item(builder, most):
    network = builder.create_network()
    y = out(conv(network, network.add_input("x", trt.float32, X.shape[1:])), num_groups=2)
    network.mark_output(out(network.add_softmax(y)))
    builder.max_batch_size = most
    engine = builder.build_engine(network, builder.create_builder_config())
    x, y = X.to(DEVICE), empty((most, *engine.get_binding_shape(1)))
    assert engine.create_execution_context().execute(most, addresses(x, y))
    same(y, F.conv2d(X[:most], KERNEL, BIAS, groups=2).softmax(1))


@pytest.mark.parametrize(
    "add, saying",
    [
        (conv, "72 weights where it needs (6, 4, 3, 2)"),
        (lambda n, x: n.add_activation(x, A.ELU), "needs its alpha"),
        (lambda n, x: n.add_slice(x, (0, 0, 0, 1), X.shape, (1,) * 4), "reads outside"),
        (lambda n, x: n.add_elementwise(x, constant(n, BIAS), E.SUM), "7 is not 6"),
    ],
)
def test_a_wrong_layer_fails_the_build_by_name(network, log, add, saying):
    layer = add(network, network.add_input("x", trt.float32, X.shape))
    layer.name = "culprit"
    network.mark_output(layer.get_output(0))
    assert engine_of(network) is None
    assert "culprit" in log.errors[0] and saying in log.errors[0]
