"""Functions between layers: Keras 3's operations, and TensorFlow's in Keras 2."""

import numpy as np
import tensorflow as tf

from recipes import branches, collector

RECIPES = []
recipe = collector(RECIPES)

KERNEL = np.linspace(-1, 1, 2 * 3 * 4 * 2, dtype="float32").reshape(2, 3, 4, 2)
ROW = np.array([0.5, 1.0, 1.5, 2.0], "float32")


def two_inputs(k, shape=(3, 4)):
    return k.Input(shape, name="x"), k.Input(shape, name="y")


def each(module, names, *arguments, **settings):
    return [getattr(module, name)(*arguments, **settings) for name in names.split()]


def python_operators(x, y):
    return [
        *(x + y, 1 - x, x * ROW, 2 / (abs(y) + 1), -x, x**2, abs(x) ** 1.5, 2**x, x // 0.5),
        *(x % 0.7, x > y, x <= 0.5, (x > 0) & (y > 0), (x > 0) | ~(y > 0)),
        *(x[:, 1], x[..., 1:3], x[:, ::-1, None], x[:, -1, ::2], x[1], x[:, 2:0:-1, -3:]),
    ]


@recipe(versions=(3,), fp32_only=True)
def arithmetic_operations(k):
    ops = k.ops
    x, y = two_inputs(k)
    inside, positive, whole = ops.tanh(x) * 0.9, ops.abs(x) + 1.1, ops.cast(x * 4, "int32")
    ratio = x / ops.floor(y)
    outputs = [
        *python_operators(x, y),
        *each(ops, "absolute sign floor ceil round trunc square exp expm1 exp2 sin cos arctan", x),
        *each(ops, "sinh cosh arcsinh erf erfc copy stop_gradient", x),
        *each(ops, "tan arcsin arccos arctanh", inside),
        *each(ops, "sqrt rsqrt reciprocal log log1p log2 log10 arccosh", positive),
        *each(ops, "maximum minimum hypot logaddexp arctan2 less greater_equal not_equal", x, y),
        *each(ops, "isinf isfinite", ratio),
        ops.isnan(ops.sqrt(x)),
        ops.round(x, 1),
        ops.equal(whole, 1),
        ops.logical_xor(x > 0, y > 0),
        ops.divide_no_nan(x, ops.floor(y)),
        *(whole // 3, whole % 3, whole / 2, whole * 0.5, whole + x),
        ops.clip(x, -0.5, 0.25),
        ops.where(x > 0, y, 0.5),
        ops.matmul(x, ops.swapaxes(y, 1, 2)),
        ops.einsum("bij,bkj->bik", x, y),
        ops.tensordot(x, KERNEL[0], 2),
        ops.tensordot(x, KERNEL, [[2], [2]]),
        ops.dot(x, KERNEL[0]),
    ]
    return branches(k, [x, y], outputs)


@recipe(versions=(3,), forms=("keras",), fp32_only=True)
def array_operations(k):
    ops = k.ops
    x, y = two_inputs(k)
    best = ops.argmax(x, axis=-1, keepdims=True)
    outputs = [
        *each(ops, "sum prod mean max amin var std logsumexp argmin cumsum cumprod", x, axis=1),
        *each(ops, "sum min argmax cumsum ravel flip", x),
        ops.max(x, axis=(0, 2), keepdims=True, initial=0.5),
        ops.average(x, axis=2),
        ops.sum(x > 0, axis=1),
        ops.any(x > 1, axis=1),
        ops.all(x < 1, axis=-1),
        ops.moments(x, [1, 2]),
        ops.norm(x, axis=-1),
        ops.norm(x, 1, axis=1, keepdims=True),
        ops.normalize(x, axis=1),
        ops.top_k(x, 2),
        ops.reshape(x, (-1, 2, 6)),
        ops.transpose(x, (0, 2, 1)),
        ops.transpose(x),
        ops.moveaxis(x, 0, -1),
        ops.expand_dims(x, -1),
        ops.squeeze(best, -1),
        ops.concatenate([x, y], axis=1),
        ops.stack([x, y], axis=-1),
        ops.unstack(x, axis=1),
        ops.split(x, 2, axis=2),
        ops.split(x, [1, 3], axis=2),
        ops.tile(x, (2, 1)),
        ops.repeat(x, 2, axis=1),
        ops.repeat(x, [1, 0, 2], axis=1),
        ops.pad(x, ((0, 0), (1, 0), (0, 2)), constant_values=2.0),
        *(ops.pad(x, ((0, 0), (1, 2), (2, 1)), mode) for mode in ("reflect", "symmetric")),
        ops.flip(x, 1),
        ops.roll(x, -1, axis=2),
        ops.broadcast_to(x[:, :1], (2, 5, 4)),
        ops.ones_like(x) + ops.zeros_like(x) + ops.full_like(x, 2.5),
        ops.slice(x, (0, 1, 1), (1, 2, 2)),
        ops.take(x, np.array([2, 0]), axis=1),
        ops.take_along_axis(y, best, axis=-1),
        ops.one_hot(best, 4),
    ]
    return branches(k, [x, y], outputs)


@recipe(versions=(3,), forms=("h5",), fp32_only=True)
def network_operations(k):
    ops = k.ops
    x = k.Input((4, 6, 4), name="x")
    names = "relu relu6 selu sigmoid log_sigmoid softplus softsign hard_sigmoid hard_silu silu elu"
    names += " hard_tanh sparse_plus sparse_sigmoid tanh_shrink gelu glu squareplus soft_shrink"
    outputs = [
        *each(ops, names + " hard_shrink softmax log_softmax leaky_relu", x[:, 0] * 3),
        k.activations.relu(x, negative_slope=0.1, max_value=1.0),
        k.activations.gelu(x),
        ops.celu(x, 2.0),
        ops.threshold(x, 0.5, -1.0),
        ops.softmax(x, axis=(1, 2)),
        ops.conv(x, KERNEL, strides=2, padding="same"),
        ops.depthwise_conv(x, KERNEL),
        ops.conv_transpose(x, KERNEL.swapaxes(2, 3), strides=2, padding="same"),
        ops.max_pool(x, 2),
        ops.average_pool(x, 3, 2, "same"),
        ops.adaptive_max_pool(x, 2),
        ops.adaptive_average_pool(x, (3, 2)),
        ops.image.resize(x, (3, 7)),
        ops.depth_to_space(x, 2),
        ops.space_to_depth(x, 2),
        ops.rms_normalization(x, ROW),
        ops.layer_normalization(x, ROW, ROW),
        ops.batch_normalization(x, ROW, ROW, 1, ROW, ROW),
    ]
    return branches(k, x, outputs)


@recipe(versions=(2,), forms=("h5",), fp32_only=True)
def tensorflow_arithmetic(k):
    x, y = two_inputs(k)
    inside, positive = tf.tanh(x) * 0.9, tf.abs(x) + 1.1
    outputs = [
        *python_operators(x, y),
        *each(tf.math, "sign floor ceil round rint square exp expm1 sin cos atan sinh cosh", x),
        *each(tf.math, "asinh erf erfc sigmoid softplus log_sigmoid", x),
        *each(tf.math, "tan asin acos atanh", inside),
        *each(tf.math, "sqrt rsqrt reciprocal log log1p acosh", positive),
        *each(tf.math, "add divide maximum minimum squared_difference atan2 less not_equal", x, y),
        *each(tf.math, "divide_no_nan multiply_no_nan equal", tf.floor(x), tf.floor(y)),
        *each(tf.math, "is_inf is_finite", x / tf.floor(y)),
        *each(tf, "identity stop_gradient", x),
        tf.math.is_nan(tf.sqrt(x)),
        tf.cast(x * 4, tf.int32) // 3,
        tf.cast(x > 0, tf.float32),
        tf.clip_by_value(x, -0.5, 0.25),
        tf.where(x > 0, 1.0, y),
        tf.add_n([x, y, x]),
        tf.nn.bias_add(x, ROW),
        tf.matmul(x, y, transpose_b=True),
        x @ KERNEL[0, 0],
        tf.tensordot(x, KERNEL, [[2], [2]]),
        *each(tf.math, "reduce_sum reduce_prod reduce_max reduce_min reduce_std", x, axis=1),
        *each(tf.math, "reduce_mean reduce_variance reduce_logsumexp", x, [0, 2], keepdims=True),
        *each(tf.math, "argmax argmin cumprod l2_normalize", x, axis=-1),
        tf.reduce_any(x > 1, 1),
        tf.reduce_all(x < 1, 1),
        tf.reduce_mean(x),
        tf.nn.moments(x, [1]),
        tf.norm(x, axis=-1),
        tf.norm(x, 1),
        tf.cumsum(x, 1, exclusive=True, reverse=True),
        list(tf.math.top_k(x, 2)),
    ]
    return branches(k, [x, y], outputs)


@recipe(versions=(2,), forms=("h5",))
def tensorflow_arrays(k):
    x, y = two_inputs(k, (None, 4))
    shape = tf.shape(x)
    batch, steps = shape[0], shape[1]
    outputs = [
        tf.reshape(x, [batch, steps * 2, -1]),
        tf.reshape(x, tf.concat([shape[:1], [-1]], 0)),
        x * tf.cast(tf.size(x), tf.float32),
        x[:, : steps // 2],
        x[:, steps - 1],
        tf.transpose(x, [0, 2, 1]),
        tf.linalg.matrix_transpose(x),
        tf.squeeze(tf.expand_dims(x, 1), [1]),
        tf.concat([x, y], 1),
        tf.stack([x, y], -1),
        tf.unstack(x, axis=2),
        tf.split(x, 2, axis=2),
        tf.split(x, [1, -1], axis=-1),
        tf.tile(x, [1, 2, 1]),
        tf.repeat(x, 2, axis=1),
        tf.pad(x, [[0, 0], [1, 0], [0, 2]], constant_values=2.0),
        tf.pad(x, [[0, 0], [1, 2], [2, 1]], "REFLECT"),
        tf.reverse(x, [1]),
        tf.roll(x, [1, -1], [1, 2]),
        tf.broadcast_to(x[:, :1], shape),
        tf.ones_like(x) + tf.zeros_like(x) + tf.fill(shape, 2.5) + tf.ones(shape) + tf.zeros(shape),
        tf.range(1, steps, 2),
        tf.slice(x, [0, 1, 1], [-1, 2, 2]),
        tf.strided_slice(x, [0, 1, 3], [2, 2, 0], [1, 1, -2], shrink_axis_mask=2),
        tf.gather(x, [2, 0], axis=2),
        tf.gather_nd(x, [[0, 1], [1, 2]]),
        tf.one_hot(tf.range(steps), 5, on_value=2.0, off_value=-1.0),
    ]
    return branches(k, [x, y], outputs)


@recipe(versions=(2,), forms=("keras",))
def tensorflow_networks(k):
    x = k.Input((4, 6, 4), name="x")
    names = "relu relu6 selu softsign elu silu gelu leaky_relu softmax log_softmax"
    outputs = [
        *each(tf.nn, names, x[:, 0] * 3),
        tf.nn.gelu(x, approximate=True),
        tf.nn.softmax(x, axis=1),
        k.activations.relu(x, alpha=0.1),
        k.activations.sigmoid(x),
        tf.nn.conv2d(x, KERNEL, [1, 2, 1, 1], "SAME"),
        tf.nn.depthwise_conv2d(x, KERNEL, [1, 1, 1, 1], "VALID"),
        tf.nn.max_pool2d(x, 2, 2, "VALID"),
        tf.nn.avg_pool(x, 3, 2, "SAME"),
        tf.nn.max_pool3d(x[:, :, :, :, None], [1, 2, 2, 1, 1], 1, "SAME"),
        tf.image.resize(x, (3, 7)),
        tf.image.resize(x, tf.shape(x)[1:3] * 2, method="nearest"),
        tf.nn.depth_to_space(x, 2),
        tf.nn.space_to_depth(x, 2),
        tf.nn.batch_normalization(x, ROW, ROW, ROW, None, 0.01),
    ]
    return branches(k, x, outputs)


def as_graph_op(k, function, *tensors):
    """The layer that TensorFlow 1.14 to 2.3 made of a function with one op."""
    from tf_keras.src.engine.base_layer import TensorFlowOpLayer

    with tf.Graph().as_default():
        result = function(*(tf.compat.v1.placeholder(t.dtype, t.shape) for t in tensors))
    op = tf.nest.flatten(result)[0].op
    constants = {
        position: tf.get_static_value(operand)
        for position, operand in enumerate(op.inputs)
        if operand.op.type != "Placeholder"
    }
    name = f"{op.type}_{k.backend.get_uid(op.type)}"
    return TensorFlowOpLayer(op.node_def.SerializeToString(), name, constants)(list(tensors))


@recipe(versions=(2,), forms=("h5",))
def tensorflow_graph_ops(k):
    x, y = two_inputs(k, (2, 2, 4))
    of_one = [
        lambda a: a * 2.0,
        lambda a: 1.0 - a,
        lambda a: a / ROW,
        lambda a: a[:, 1, ..., ::-2, None],
        lambda a: tf.nn.leaky_relu(a, 0.1),
        lambda a: tf.nn.softmax(a),
        lambda a: tf.nn.bias_add(a, ROW),
        lambda a: tf.reduce_mean(a, [1, 2], keepdims=True),
        lambda a: tf.reshape(a, [-1, 16]),
        lambda a: tf.transpose(a, [0, 3, 1, 2]),
        lambda a: tf.expand_dims(a, -1),
        lambda a: tf.split(a, 2, axis=3),
        lambda a: tf.split(a, [1, 3], axis=3),
        lambda a: tf.unstack(a, axis=1),
        lambda a: tf.pad(a, [[0, 0], [1, 0], [0, 1], [0, 0]], "SYMMETRIC"),
        lambda a: tf.pad(a, [[0, 0], [1, 0], [0, 1], [0, 0]], "REFLECT"),
        lambda a: tf.pad(a, [[0, 0], [1, 0], [0, 1], [0, 0]], constant_values=3.0),
        lambda a: tf.gather(a, [1, 0], axis=3),
        lambda a: tf.nn.depth_to_space(a, 2),
        lambda a: tf.cast(a, tf.float64),
        lambda a: tf.shape(a),
    ]
    of_two = [
        lambda a, b: a + b,
        lambda a, b: tf.concat([a, b], -1),
        lambda a, b: tf.stack([a, b], 1),
        lambda a, b: tf.matmul(a, b, transpose_b=True),
    ]
    outputs = [as_graph_op(k, function, x) for function in of_one]
    return branches(k, [x, y], outputs + [as_graph_op(k, function, x, y) for function in of_two])
