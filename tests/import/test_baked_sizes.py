"""--shape over a size that the file fixes is right, or refused."""

import numpy as np
import onnx.parser
import pytest
import tensorflow_graphs as tf
from onnx_text import random, run, save


def model(cuboid, body):
    """From x, which is [1, 2, 8, 8], to y."""
    text = f'<opset_import: ["" : 17]> g (float[1,2,8,8] x) => (y) {{ {body} }}'
    return save(cuboid, onnx.parser.parse_model(text))


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>() "


def sliced(start, end, step=1, name="y"):
    bounds = {"a": start, "b": end, "c": 3, "d": step}
    constants = "".join(ints(name + key, value) for key, value in bounds.items())
    return constants + f"{name} = Slice(x, {name}a, {name}b, {name}c, {name}d) "


def pool(op, size, more=""):
    return f"y = {op}<kernel_shape = [{size}, {size}], strides = [{size}, {size}]{more}>(x)"


def reshaped(*shape):
    return ints("s", *shape) + "y = Reshape(x, s)"


def resized(*shape):
    return ints("s", *shape) + "y = Resize(x, , , s)"


END = 2**62
WIDER = (1, 2, 8, 12)
BAKED = {
    "global_pool": (pool("AveragePool", 8), WIDER, "took the whole"),
    "global_pool_twice": (pool("MaxPool", 8), (1, 2, 16, 16), "took the whole"),
    "adaptive_pool": (pool("AveragePool", 4), (1, 2, 8, 10), "leave out the end"),
    "adaptive_pool_of_2": (pool("MaxPool", 2), (1, 2, 8, 9), "leave out the end"),
    "same_pads": (pool("MaxPool", 3, ", pads = [0, 0, 1, 1]"), (1, 2, 8, 9), "uneven pads"),
    "crop_to_size": (sliced(0, 8), WIDER, "a fixed 8"),
    "centre_crop": (sliced(2, 6), WIDER, "a fixed 4"),
    "last_frame": (sliced(7, 8), WIDER, "from position 7"),
    "frames": (ints("i", 0, 2, 7) + "y = Gather<axis = 3>(x, i)", WIDER, "fixed positions"),
    "resize": (resized(1, 2, 16, 16), WIDER, "fixed size of 16"),
    "resize_to_size": (resized(1, 2, 8, 8), WIDER, "fixed size of 8"),
    "into_the_batch": (reshaped(-1, 128), (1, 2, 8, 16), "would make [2,128]"),
    "batch_joined": (reshaped(1, -1), (3, 2, 8, 8), "would make [1,384]"),
    "same_count": (reshaped(1, 2, 8, 8), (1, 2, 4, 16), "would make [1,2,8,8]"),
    "unflattened": (
        ints("s", 1, 2, -1) + ints("t", 1, 2, 8, -1) + "f = Reshape(x, s) r = Relu(f) "
        "y = Reshape(r, t)",
        (1, 2, 16, 8),
        "would make [1,2,8,16]",
    ),
    "count": (
        ints("a", 2, 3) + "n = Constant<value_float = 64.0>() s = ReduceSum(x, a) y = Div(s, n)",
        WIDER,
        "scaled by 64",
    ),
}
FOLLOWING = {
    "global_pool": ("y = GlobalAveragePool(x)", lambda x: x.mean((2, 3), keepdims=True)),
    "halving": (pool("MaxPool", 2), lambda x: x.reshape(1, 2, 4, 2, 6, 2).max((3, 5))),
    "margins": (sliced(1, -1), lambda x: x[..., 1:-1]),
    "strided": (sliced(0, END, 2), lambda x: x[..., ::2]),
    "first": (sliced(0, 1), lambda x: x[..., :1]),
    "last": (sliced(-1, END), lambda x: x[..., -1:]),
    "rolled": (
        sliced(0, 2, name="p") + sliced(2, END, name="q") + "y = Concat<axis = 3>(q, p)",
        lambda x: np.roll(x, -2, 3),
    ),
    "flattened": (reshaped(1, 2, -1), lambda x: x.reshape(1, 2, -1)),
    "by_its_shape": (
        ints("s", 1, 2, -1) + "t = Shape(x) f = Reshape(x, s) r = Neg(f) y = Reshape(r, t)",
        np.negative,
    ),
    "scaled": (
        "s = Constant<value_floats = [1.0, 1.0, 1.0, 2.0]>() y = Resize(x, , s)",
        lambda x: x.repeat(2, 3),
    ),
}


@pytest.mark.parametrize("name", BAKED)
def test_a_baked_size_is_refused(cuboid, name):
    body, shape, reason = BAKED[name]
    path = model(cuboid, body)
    flag = "--shape=x=" + "x".join(map(str, shape))
    cuboid.refuses("build", path, "-o", "e", flag, saying=[reason, "export it again"])
    assert cuboid.json("check", path, "--shape=x=1x2x8x8")["supported"]


@pytest.mark.parametrize("name", FOLLOWING)
def test_what_follows_the_size_is_right(cuboid, name):
    body, expected = FOLLOWING[name]
    x = random(*WIDER)
    result = run(cuboid, model(cuboid, body), "--shape=x=1x2x8x12", x=x)["y"]
    np.testing.assert_allclose(result, expected(x), atol=1e-6)


def test_an_axis_that_stays_may_be_baked(cuboid):
    x = random(3, 2, 8, 8)
    result = run(cuboid, model(cuboid, pool("AveragePool", 8)), "--shape=x=3x2x8x8", x=x)["y"]
    np.testing.assert_allclose(result, x.mean((2, 3), keepdims=True), atol=1e-6)


@pytest.mark.parametrize("op", ["ResizeBilinear", "ResizeNearestNeighbor"])
def test_tensorflow(cuboid, op):
    size = tf.constant("size", [8, 8], 2, dtype=tf.INT32)
    content = tf.graph(tf.placeholder("x", 1, 4, 4, 1), size, tf.node("y", op, "x", "size"))
    (cuboid.folder / "m.pb").write_bytes(content)
    cuboid.refuses("inspect", "m.pb", "--shape=x=1x4x6x1", saying=['"y"', "4 at export"])
