"""One model for each family of ops, with an output for each way of using one."""

import numpy as np
import tensorflow as tf
from writers import recipe

raw = tf.raw_ops

UNARY = """Abs Asinh Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Neg Relu Relu6 Rint Round Selu
Sigmoid Sign Sin Sinh Softplus Softsign Square Tanh LeakyRelu Softmax LogSoftmax Snapshot
StopGradient DeepCopy OnesLike ZerosLike L2Loss"""
BINARY = """Add AddV2 Atan2 Div RealDiv DivNoNan Equal NotEqual FloorDiv FloorMod Greater
GreaterEqual Less LessEqual Maximum Minimum Mod TruncateMod Mul MulNoNan SquaredDifference Sub
Xdivy"""
INTEGER = "Div FloorDiv FloorMod Mod TruncateDiv BitwiseAnd BitwiseOr BitwiseXor Maximum Less"


def each(names, *operands, prefix=""):
    """Raw ops take their operands by name only."""
    results = {}
    for name in names.split():
        op = getattr(raw, name)
        parameters = list(op.__signature__.parameters)
        results[prefix + name] = op(**dict(zip(parameters, operands, strict=False)))
    return results


@recipe
def ops_arithmetic(w):
    def model(x, y):
        positive, inside = tf.abs(x) + 1.1, tf.tanh(x) * 0.9
        whole, divisor = tf.cast(x * 9, tf.int32), tf.cast(tf.sign(y) * 2 + y * 2, tf.int32)
        sparse, odd = tf.nn.relu(x), tf.math.log(tf.round(x))
        return {
            **each(UNARY, x * 4),
            **each("Acosh Log Log1p Rsqrt Sqrt Inv Reciprocal", positive),
            **each("Acos Asin Atanh Tan", inside),
            **each("IsFinite IsInf IsNan", odd),
            **each(BINARY, x, y),
            **each("Atan2 DivNoNan MulNoNan", tf.round(y), tf.round(x), prefix="zeros_"),
            **each("Xlogy Xlog1py Pow", sparse, sparse),
            **each(INTEGER, whole, divisor, prefix="int_"),
            **each("LeftShift RightShift", whole, tf.abs(whole) % 5),
            **each("LogicalAnd LogicalOr", x > 0, y > 0),
            "not": tf.logical_not(x > 0),
            "invert": tf.bitwise.invert(whole),
            "add_n": tf.add_n([x, sparse, inside]),
            "bias_first": tf.nn.bias_add(x, [1.0, 2.0, 3.0], "NCHW"),
            "clip": raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.7),
            "rows": raw.Select(condition=x[:, 0, 0] > 0, x=x, y=inside),
            "where": tf.where(y > 0, x, 2.0),
            "ones": tf.ones([2, 1, 1, 5]) * y + tf.zeros_like(x),
            "gelu": tf.nn.gelu(x) + tf.nn.gelu(x, approximate=True) + tf.nn.silu(x),
        }

    w.saved_model(model, w.feeds(x=[(2, 3), 3, 5], y=[5]))


@recipe
def ops_quantisation(w):
    lows, highs = [-1, -0.3, 0.2, 0, -2], [1, 2, 1.5, 0, -1]

    def model(x):
        fake, both = tf.quantization, tf.quantization.quantize_and_dequantize_v2
        return {
            "args": fake.fake_quant_with_min_max_args(x, -1.1, 2, num_bits=4),
            "vars": fake.fake_quant_with_min_max_vars(x, -0.7, 1.0),
            "channels": fake.fake_quant_with_min_max_vars_per_channel(x, lows, highs, 8, True),
            "given": both(x, -0.7, 1.1, num_bits=5, range_given=True),
            "unsigned": both(x, 0.0, 1.1, False, range_given=True, round_mode="HALF_UP"),
            "measured": both(x, [0.0] * 3, [0.0] * 3, narrow_range=True, axis=1),
            "v2": raw.QuantizeAndDequantizeV2(input=x, input_min=0.0, input_max=0.0),
            "v3": raw.QuantizeAndDequantizeV3(input=x, input_min=-2.0, input_max=1.0, num_bits=6),
        }

    w.saved_model(model, w.feeds(x=[(2, 3), 3, 5]))


@recipe
def ops_norms(w):
    """The outputs named "not_..." only look like a norm."""
    gamma, beta = w.normal(4), w.normal(4)

    def model(x):
        mean, variance = tf.nn.moments(x, [1, 2], keepdims=True)
        other_mean, other_variance = tf.nn.moments(x, [1], keepdims=True)
        factor = tf.math.rsqrt(variance + 0.1)
        squares = tf.reduce_mean(tf.square(x), [1, 2], True) - tf.square(mean)
        sums = tf.reduce_sum(x, [1, 2], True)
        return {
            "instance": tf.nn.batch_normalization(x, mean, variance, beta, gamma, 0.01),
            "bare": tf.nn.batch_normalization(x, mean, variance, None, None, 0.01),
            "divided": (x - mean) / tf.sqrt(variance + 0.1),
            "multiplied": (x - mean) * (factor * gamma),
            "squares": x * tf.math.rsqrt(squares + 0.1) * gamma,
            "by_squares": (x - mean) * tf.math.rsqrt(squares + 0.1),
            "not_one_set_of_axes": (x - other_mean) * factor,
            "not_its_variance": (x - mean) / tf.sqrt(other_variance + 0.1),
            "not_one_factor": x * (factor * gamma) + (beta - mean * factor),
            "not_its_input": (x * 2 - mean) * factor,
            "not_its_count": (x - sums / 7) * factor,
            "not_a_floor_of_zero": (x - mean) * tf.math.rsqrt(tf.maximum(variance, 0.9)),
        }

    w.saved_model(model, w.feeds(x=[(2, 3), (5, 6), 3, 4]))


@recipe
def ops_reductions(w):
    matrix, cube = w.normal(5, 6), w.normal(4, 5, 2)

    def model(x):
        flat = x[:, 0]
        values, indices = tf.math.top_k(x, 3)
        return {
            **each("Sum Mean Max Min Prod EuclideanNorm", x, [0, -1]),
            **each("All Any", x > -0.8, [1]),
            **each("ArgMax ArgMin", x, 1),
            **each("Cumsum Cumprod", x, 1),
            "kept": tf.reduce_mean(x, 1, keepdims=True),
            "whole_mean": tf.reduce_mean(tf.cast(x * 9, tf.int32), 2),
            "count": tf.reduce_sum(tf.ones_like(x), [0, 2]),
            "arg_int32": tf.argmax(x, -1, tf.int32),
            "backwards": tf.cumsum(x, 2, exclusive=True, reverse=True),
            "values": values,
            "indices": indices,
            "log_sum_exp": tf.reduce_logsumexp(x, 1),
            "matmul": tf.matmul(flat, matrix),
            "transposed": tf.matmul(flat, flat, transpose_a=True),
            "batched": tf.matmul(x, x, adjoint_b=True),
            "broadcast": tf.matmul(x, matrix),
            "einsum": tf.einsum("b...c,dce->be...d", x, cube),
            "tensordot": tf.tensordot(x, cube, [[1, 2], [0, 1]]),
            "moments": tf.stack(tf.nn.moments(x, [1, 2])),
            "unit": tf.math.l2_normalize(x, -1),
        }

    w.saved_model(model, w.feeds(x=[(2, 3), 4, 5]))


@recipe
def ops_shapes(w):
    def model(x):
        shape = tf.shape(x)
        first, rest = tf.split(x, [1, -1], 2)
        return {
            "shape": tf.concat(tf.shape_n([x, rest], tf.int64), 0),
            "size": raw.Size(input=x) + raw.Rank(input=x),
            "reshape": tf.reshape(x, [shape[1], -1, 3]),
            "squeeze": tf.squeeze(tf.expand_dims(first, -2), [2, -2]),
            "transpose": tf.transpose(x, [2, 0, 3, 1]),
            "concat": raw.Concat(concat_dim=1, values=[x, x * 2]),
            "stack": tf.stack(tf.unstack(x, axis=2)[::-1], -1),
            "split": tf.split(x, 3, -1)[2],
            "pad": tf.pad(x, [[0, 1], [2, 0], [1, 1], [0, 0]], constant_values=3),
            "reflect": tf.pad(x, [[0, 0], [2, 1], [0, 3], [0, 0]], "REFLECT"),
            "symmetric": tf.pad(x, [[0, 0], [2, 1], [0, 3], [0, 0]], "SYMMETRIC"),
            "tile": tf.tile(first, [1, 2, 3, 2]),
            "repeat": tf.repeat(tf.repeat(x, 2, 1), 3, 2),
            "broadcast": tf.broadcast_to(first, tf.broadcast_dynamic_shape(shape, [1, 6])),
            "reverse": tf.reverse(x, [1, -1]),
            "old_reverse": raw.Reverse(tensor=x, dims=[False, True, True, False]),
            "roll": tf.roll(x, [2, -1], [1, 3]),
            "fill": tf.fill(shape[:2], x[0, 0, 0, 0]),
            "range": tf.range(shape[1] * 2, 1, -3),
            "real_range": tf.range(0.1, 1.0, 0.3),
            "linspace": tf.linspace(-1.0, 1.0, shape[1]),
            "raw_linspace": raw.LinSpace(start=0.5, stop=2.0, num=shape[1]),
            "inverse": tf.math.invert_permutation([2, 0, 1]),
            "difference": raw.ListDiff(x=[4, 1, 3], y=[1]).idx,
            "band": tf.linalg.band_part(x, 1, -1) + tf.linalg.band_part(x, -1, 0),
            "eye": tf.eye(shape[1]),
            "diagonal": tf.linalg.diag(x[0, 0]),
            "to_depth": tf.nn.space_to_depth(x[:, :4], 2),
            "to_space": tf.nn.depth_to_space(tf.concat([x, -x], -1), 2),
            "to_batch": tf.space_to_batch(x[:, :4], [3, 2], [[1, 1], [0, 2]]),
            "from_batch": tf.batch_to_space(tf.tile(x, [6, 1, 1, 1]), [2, 3], [[1, 0], [2, 1]]),
            "old_to_batch": raw.SpaceToBatch(
                input=x[:, :4], paddings=[[0, 0], [1, 1]], block_size=2
            ),
        }

    w.saved_model(model, w.feeds(x=[(2, 1), (5, 7), 4, 6]))


@recipe
def ops_indexing(w):
    def model(x):
        picks = tf.argmax(x, 2, tf.int32)
        at = picks[0, 0, 0] % 3
        rows = [[0, 1], [1, 3]]
        return {
            "ranges": x[:, 1:-1, ::2, -2:],
            "backwards": x[::-1, -2::-2, 3:0:-1],
            "ellipsis": x[None, ..., -1, None, 2],
            "indices": x[1, -2],
            "past_the_end": x[:, 2:99, -99:2],
            "empty": x[:, :, 3:1],
            "from_shape": x[:, : tf.shape(x)[1] // 2, tf.shape(x)[0] - 1],
            "from_data": x[:, 1:, at],
            "slice": tf.slice(x, [0, 1, 2, 0], [-1, 3, -1, 2]),
            "window": tf.slice(x, [0, 0, at, 1], [1, -1, 2, 3]),
            "gather": tf.gather(x, [[3, 0], [1, 1]], axis=2),
            "lookup": tf.gather(x[0, 0], picks),
            "batch": tf.gather(x, picks, axis=2, batch_dims=2),
            "far_batch": tf.gather(x, picks[:, 0], axis=3, batch_dims=1),
            "gather_nd": tf.gather_nd(x, rows),
            "one_hot": tf.one_hot(picks - 1, 3, 2.0, -1.0, axis=1),
            "sequences": tf.reverse_sequence(x, picks[:, 0, 0], seq_axis=1),
            "scatter": tf.scatter_nd([[1], [3], [1]], x[0, :3], [5, 4, 6]),
            **each(
                "TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin "
                "TensorScatterMax",
                x,
                rows,
                x[0, 2:4],
            ),
        }

    w.saved_model(model, w.feeds(x=[(2, 3), (5, 8), 4, 6]))


@recipe
def ops_lists_and_variables(w):
    table = tf.Variable(w.normal(3, 4, 2))

    def model(x):
        count = tf.shape(x)[0]
        rows = tf.TensorArray(tf.float32, count).unstack(x)
        mixed = tf.TensorArray(tf.float32, 3, element_shape=[4, 2]).scatter([2, 0], x[:2])
        handle = raw.TensorListFromTensor(tensor=table, element_shape=[4, 2])
        pushed = raw.EmptyTensorList(element_shape=-1, max_num_elements=-1, element_dtype=x.dtype)
        for row in (x[1], -x[0], x[0]):
            pushed = raw.TensorListPushBack(input_handle=pushed, tensor=row)
        shorter = raw.TensorListResize(input_handle=pushed, size=2)
        picks = tf.argmax(x[0], 0, tf.int32) % 3
        return {
            "gathered": rows.gather([1, 0, 1]),
            "joined": rows.concat(),
            "read": rows.read(picks[0] % 2),
            "mixed": mixed.stack(),
            "length": raw.TensorListLength(input_handle=handle),
            "pushed": raw.TensorListStack(
                input_handle=shorter, element_shape=-1, element_dtype=x.dtype
            ),
            "lookup": table.sparse_read(picks),
            "points": table.gather_nd(picks[None]),
            "table_shape": raw.VariableShape(input=table.handle),
            "old_gather": raw.Gather(params=x[0], indices=picks),
            "old_diagonal": raw.MatrixDiag(diagonal=x),
            "old_product": raw.BatchMatMul(x=x, y=x, adj_x=True),
            "wide_product": raw.BatchMatMulV3(
                x=tf.cast(x * 30, tf.int8), y=tf.cast(x * 30, tf.int8), Tout=tf.int32, adj_y=True
            ),
            "old_from_batch": raw.BatchToSpace(
                input=tf.tile(x[..., None], [4, 1, 1, 1]), crops=[[1, 0], [0, 1]], block_size=2
            ),
        }

    w.saved_model(model, w.feeds(x=[(2, 3), 4, 2]), [table])


@recipe
def ops_windows(w):
    plane, grouped, cube = w.normal(3, 2, 4, 3), w.normal(2, 3, 2, 6), w.normal(2, 3, 2, 4, 2)
    line, back, back_cube = w.normal(3, 4, 2), w.normal(3, 2, 3, 4), w.normal(2, 3, 1, 2, 4)
    mean, variance = w.normal(4), np.abs(w.normal(4)) + 0.5

    fused = tf.compat.v1.nn.fused_batch_norm

    @tf.function(jit_compile=True)  # without XLA, TensorFlow runs these only on a GPU
    def channels_first(x, v):
        pads = [[0, 0], [0, 0], [2, 0], [1, 1]]
        return {
            "first": tf.nn.conv2d(x, plane, [2, 1], pads, "NCHW"),
            "first_cube": tf.nn.conv3d(v, cube, [1, 1, 1, 2, 3], "SAME", "NCDHW"),
            "first_up": tf.nn.conv3d_transpose(v, back_cube, [1, 2, 6, 9, 10], 2, "SAME", "NCDHW"),
            "first_mean": tf.nn.avg_pool2d(x, [3, 2], [1, 2], "SAME", "NCHW"),
            "first_norm": fused(x, mean, mean, mean, variance, 0.1, "NCHW", False)[0],
            "first_space": tf.nn.depth_to_space(x, 2, data_format="NCHW"),
        }

    def model(x, v):
        n, h, wide = tf.unstack(tf.shape(x)[:3])
        maxima, positions = tf.nn.max_pool_with_argmax(x, 2, 2, "SAME", include_batch_in_index=True)
        pads = [[0, 0], [2, 0], [1, 1], [0, 0]]
        return {
            "same": tf.nn.conv2d(x, plane, [2, 3], "SAME"),
            "explicit": tf.nn.conv2d(x, plane, [1, 2], pads),
            "dilated": tf.nn.conv2d(x, plane, 1, "SAME", dilations=[2, 3]),
            "grouped": tf.nn.conv2d(x, grouped, 1, "VALID"),
            **channels_first(tf.transpose(x, [0, 3, 1, 2]), tf.transpose(v, [0, 4, 1, 2, 3])),
            "line": tf.nn.conv1d(x[:, :, 0], line, 2, "SAME"),
            "cube": tf.nn.conv3d(v, cube, [1, 1, 2, 3, 1], "SAME"),
            "general": raw.Conv(input=v, filter=cube, strides=[1, 2, 1, 1, 1], padding="VALID"),
            "depthwise": tf.nn.depthwise_conv2d(x, plane, [1, 2, 2, 1], "SAME"),
            "up_same": tf.nn.conv2d_transpose(x, back, [n, h * 2 - 1, wide * 3, 3], [2, 3], "SAME"),
            "up_valid": tf.nn.conv2d_transpose(x, back, [n, h * 2 + 2, wide * 2, 3], 2, "VALID"),
            "up_explicit": tf.nn.conv2d_transpose(x, back, [n, h * 2, wide - 1, 3], [2, 1], pads),
            "up_line": tf.nn.conv1d_transpose(x[:, :, 0], back[0], [n, h * 2, 3], 2),
            "up_cube": tf.nn.conv3d_transpose(v, back_cube, [1, 6, 9, 10, 2], 2, "SAME"),
            "up_depthwise": tf.nn.depthwise_conv2d_backprop_input(
                [n, h * 2, wide * 2, 2], grouped[..., :2], x, [1, 2, 2, 1], "SAME"
            ),
            "max": tf.nn.max_pool2d(x - 3, [3, 2], [2, 1], "SAME"),
            "max_explicit": tf.nn.max_pool2d(x - 3, 3, 2, pads),
            "max_v2": raw.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1] * 4, padding="VALID"),
            "max_channels": tf.nn.max_pool(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
            "max_cube": tf.nn.max_pool3d(v, [2, 3, 2], 2, "SAME"),
            "mean": tf.nn.avg_pool2d(x, [3, 4], 2, "SAME"),
            "mean_cube": tf.nn.avg_pool3d(v, [2, 3, 2], [1, 2, 3], "SAME"),
            "maxima": maxima,
            "positions": positions,
            "patches": tf.image.extract_patches(
                x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME"
            ),
            "cubes": tf.extract_volume_patches(v, [1, 2, 2, 2, 1], [1, 1, 2, 2, 1], "VALID"),
            "norm": fused(x, mean * 2, -mean, mean, variance, is_training=False)[0],
            "lrn": tf.nn.local_response_normalization(x, 1, 2.0, 0.3, 0.75),
        }

    w.saved_model(model, w.feeds(x=[(2, 1), (7, 8), (6, 9), 4], v=[1, 3, 5, 5, 4]))


@recipe
def ops_fused(w):
    """TensorFlow 2.22's own kernels are wrong, so the results are those of the ops' parts."""
    plane, pads, strides = w.normal(3, 2, 4, 3), [[0, 0], [2, 0], [1, 1], [0, 0]], [1, 2, 1, 1]

    def model(x):
        operands = dict(input=x, paddings=pads, filter=plane, strides=strides, padding="SAME")
        return {
            "pad": raw.FusedPadConv2D(mode="REFLECT", **operands),
            "resize": raw.FusedResizeAndPadConv2D(size=[9, 5], mode="SYMMETRIC", **operands),
        }

    def parts(feed):
        resized = raw.ResizeBilinear(images=feed["x"], size=[9, 5])
        return {
            "pad": tf.nn.conv2d(tf.pad(feed["x"], pads, "REFLECT"), plane, strides, "SAME"),
            "resize": tf.nn.conv2d(tf.pad(resized, pads, "SYMMETRIC"), plane, strides, "SAME"),
        }

    feeds = w.feeds(x=[(2, 1), (7, 8), 6, 4])
    w.save(model, feeds, [])
    w.record(feeds, parts)


@recipe
def ops_dilation(w):
    """TensorFlow writes each of these with SpaceToBatchND."""
    line, plane, cube = w.normal(3, 2, 3), w.normal(3, 2, 2, 2), w.normal(2, 3, 2, 2, 3)

    def model(x):
        image, corner = x[:, 0], tf.reshape(x[0, 0, :9, :11], [1, 9, 11, 2])
        biased = lambda t, _, padding: tf.nn.relu(tf.nn.conv2d(t, plane, 1, padding) + [1.0, -1.0])  # noqa: E731, RUF005
        return {
            "line": tf.nn.convolution(image[:, 0], line, padding="SAME", dilations=3),
            "plane": tf.nn.atrous_conv2d(image, plane, 2, "SAME"),
            "cube": tf.nn.convolution(x, cube, padding="SAME", dilations=[1, 2, 3]),
            "valid": tf.nn.convolution(x, cube, dilations=2),
            "depthwise": tf.nn.depthwise_conv2d(image, plane, [1] * 4, "SAME", dilations=[2, 2]),
            "up": tf.nn.atrous_conv2d_transpose(corner, plane, [1, 9, 11, 2], 2, "SAME"),
            "pool": tf.nn.pool(image, [2, 3], "MAX", dilations=[3, 2]),
            "biased": tf.nn.with_space_to_batch(image, [2, 3], "SAME", biased, [3, 2]),
        }

    w.saved_model(model, w.feeds(x=[(1, 2), (5, 6), (9, 10), (11, 13), 2]))


@recipe
def ops_resize(w):
    def model(x):
        results = {}
        sizes = {"twice": tf.shape(x)[1:3] * 2, "thrice": tf.shape(x)[1:3] * 3, "odd": [41, 4]}
        for label, size in sizes.items():
            for mode in ("legacy", "align_corners", "half_pixel_centers"):
                flags = {} if mode == "legacy" else {mode: True}
                for op in ("Bilinear", "NearestNeighbor", "Bicubic"):
                    resize = getattr(raw, f"Resize{op}")
                    results[f"{op}_{mode}_{label}"] = resize(images=x, size=size, **flags)
        results["bytes"] = tf.image.resize(tf.cast(tf.abs(x) * 50, tf.uint8), [3, 9])
        return results

    w.saved_model(model, w.feeds(x=[1, (2, 7), (6, 5), 1]))
