"""Networks as Keras 2, Keras 3 and TensorFlow 1 write them, with branches and loops."""

from unittest import mock

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells
from tf_keras.src.layers.rnn import lstm as lstm_kernels
from writers import recipe, v1


def layer_table(w, layers, feeds):
    """A function with an output for each layer, and all their weights."""
    (sample,) = feeds[0].values()
    for layer in layers.values():
        layer(sample)
    weights = [weight for layer in layers.values() for weight in layer.weights]
    w.randomise(weights)
    return lambda x: {name: layer(x) for name, layer in layers.items()}, weights


def recurrent_layers(w, api, steps):
    L = api.layers
    frames = L.Reshape((-1, 2, 2, 1))
    layers = {
        "lstm": L.LSTM(3),
        "gru": L.GRU(3, return_sequences=True, go_backwards=True),
        "both_ways": L.Bidirectional(L.SimpleRNN(2, return_sequences=True)),
        "masked": api.Sequential([L.Masking(), L.GRU(2, return_sequences=True)]),
        "convolving": api.Sequential([frames, L.ConvLSTM2D(2, 2, padding="same")]),
    }
    feeds = w.feeds(x=[(2, 3), steps, 4])
    for feed in feeds:
        feed["x"][0, 3:] = 0
    return feeds, *layer_table(w, layers, feeds)


@recipe
def recurrent_keras2(w):
    feeds, function, weights = recurrent_layers(w, tf_keras, (5, 40))
    w.saved_model(function, feeds, weights)


@recipe
def recurrent_keras3(w):
    feeds, function, weights = recurrent_layers(w, keras, (5, 40))
    w.saved_model(function, feeds, weights)


@recipe
def recurrent_frozen(w):
    feeds, function, _ = recurrent_layers(w, tf_keras, (6, 7))
    w.frozen(function, feeds)


@recipe
def recurrent_frozen_functions(w):
    feeds, function, _ = recurrent_layers(w, keras, 6)
    w.frozen(function, feeds, lower_control_flow=False)


@recipe
def recurrent_cudnn(w):
    """Exported as on a machine with a GPU. The results are those of the plain layers."""
    L = keras.layers
    layers = {
        "lstm": L.LSTM(3),
        "gru": L.GRU(3, return_sequences=True, go_backwards=True),
        "masked": keras.Sequential(
            [L.Masking(), L.Bidirectional(L.LSTM(2, return_sequences=True))]
        ),
    }
    feeds = w.feeds(x=[(2, 3), (5, 9), 4])
    feeds[1]["x"][0, 3:] = 0
    function, weights = layer_table(w, layers, feeds)
    build = {"is_cuda_build": True, "is_rocm_build": False}
    with (
        mock.patch("keras.src.backend.tensorflow.rnn._is_gpu_available", lambda: True),
        mock.patch.object(tf.sysconfig, "get_build_info", lambda: build),
    ):
        w.save(function, feeds, weights)
    w.record(feeds, lambda feed: function(tf.constant(feed["x"])))


@recipe
def recurrent_cudnn_time_major(w):
    weights = w.normal(4, 12), w.normal(3, 12), w.normal(12)

    def through(lstm, x):
        states = tf.unstack(x[:, :2, :3], axis=1)
        results = lstm(x, *states, *weights, None, False, False, None, False, True)
        return dict(zip(["last", "all", "hidden", "cell"], results, strict=False))

    feeds = w.feeds(x=[(2, 3), (5, 9), 4])
    w.save(lambda x: through(lstm_kernels.gpu_lstm, x), feeds, [])
    w.record(feeds, lambda feed: through(lstm_kernels.standard_lstm, tf.constant(feed["x"])))


@recipe
def recurrent_tf1(w):
    def model(x):
        sequence, state = v1.nn.dynamic_rnn(legacy_cells.LSTMCell(3), x, dtype=tf.float32)
        sums = tf.scan(lambda total, row: tf.tanh(total + row), tf.transpose(x, [1, 0, 2]), x[:, 0])
        return {"sequence": sequence, "cell": state.c, "sums": sums}

    w.session(model, w.feeds(x=[(2, 3), (5, 9), 4]))


@recipe
def loops(w):
    def model(x):
        total = tf.zeros_like(x[:, 0])
        rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        for t in tf.range(tf.shape(x)[1]):
            total = total * 0.5 + x[:, t] * tf.cast(t, tf.float32)
            rows = rows.write(t, total)
        fibonacci = tf.TensorArray(tf.float32, 5, clear_after_read=False)
        fibonacci = fibonacci.write(0, x[0, 0]).write(1, x[0, 1])
        for i in tf.range(2, 5):
            fibonacci = fibonacci.write(i, fibonacci.read(i - 1) + fibonacci.read(i - 2))
        doubling = tf.while_loop(lambda n, y: n < 20, lambda n, y: (n * 2, tf.sin(y)), (1, x))
        growing = tf.while_loop(
            lambda n, y: n < 7,
            lambda n, y: (n + 1, tf.concat([y, y[-1:] * 2], 0)),
            (0, x[0, 0]),
            (tf.TensorShape([]), tf.TensorShape([None])),
        )
        return {
            "growing": growing[1],
            "rows": rows.stack(),
            "fibonacci": fibonacci.stack(),
            "doubling": doubling[1],
            "never": tf.while_loop(lambda n, y: n < 0, lambda n, y: (n + 1, -y), (0, x))[1],
            "strided": tf.while_loop(lambda n: n <= 9, lambda n: (n + 3,), (2,))[0],
            "nested": tf.map_fn(lambda a: tf.map_fn(lambda b: b * tf.reduce_sum(b), a), x),
            "scalars": tf.map_fn(tf.reduce_max, x),
        }

    w.saved_model(model, w.feeds(x=[(2, 3), (4, 35), 3]))


def branches(x):
    inner = lambda: tf.cond(x[0, 1] > 0, lambda: x * 2, lambda: tf.ones_like(x))  # noqa: E731
    return {
        "by_data": tf.cond(x[0, 0] > 0, inner, lambda: -x),
        "by_shape": tf.cond(tf.shape(x)[0] > 2, lambda: x + 1, lambda: x - 1),
        "constants": tf.cond(x[0, 0] > 0, lambda: 1.0, lambda: 2.0),
        "checked": tf.debugging.check_numerics(x, "not finite"),
    }


def branch_feeds(w):
    feeds = w.feeds(x=[(2, 3), 4])
    feeds[0]["x"][0, :2] = 1, -1
    feeds[1]["x"][0, :2] = -1, 1
    return feeds


@recipe
def branches_tf1(w):
    w.session(branches, branch_feeds(w))


@recipe
def branches_frozen(w):
    w.frozen(branches, branch_feeds(w))


@recipe
def branches_saved(w):
    def model(x):
        tf.debugging.assert_less(x, 100.0)
        cases = [lambda: x, lambda: x * x, lambda: tf.exp(x)]
        return {**branches(x), "case": tf.switch_case(tf.argmax(x[0], 0, tf.int32), cases)}

    w.saved_model(model, branch_feeds(w))


def volume_layers(w, api):
    L = api.layers
    layers = {
        "up": L.UpSampling3D((2, 1, 3)),
        "transposed": L.Conv3DTranspose(2, 3, 2, padding="same"),
        "dilated": L.Conv3D(2, 3, dilation_rate=2, padding="same"),
        "grouped": L.Conv3D(4, 2, groups=2),
        "batch_norm": L.BatchNormalization(),
        "layer_norm": L.LayerNormalization(),
        "group_norm": L.GroupNormalization(2),
        "instance_norm": L.GroupNormalization(-1),
        "prelu": L.PReLU(shared_axes=[1, 2, 3]),
        "dense": L.Dense(3, "softmax"),
        "frames": L.TimeDistributed(L.SeparableConv2D(3, 3, depth_multiplier=2)),
    }
    feeds = w.feeds(x=[(1, 2), 3, 5, 4, 4])
    return feeds, *layer_table(w, layers, feeds)


@recipe
def volumes_keras2(w):
    feeds, function, weights = volume_layers(w, tf_keras)
    w.saved_model(function, feeds, weights)


@recipe
def volumes_keras3(w):
    feeds, function, weights = volume_layers(w, keras)
    w.saved_model(function, feeds, weights)


def transformer(w, api):
    L = api.layers
    tokens = api.Input((None,), dtype="int32", name="tokens")
    x = L.Embedding(11, 8, mask_zero=True)(tokens)
    attended = L.MultiHeadAttention(2, 4, dropout=0.1)(x, x, use_causal_mask=True)
    x = L.LayerNormalization(epsilon=1e-6)(x + attended)
    x = L.LayerNormalization()(x + L.Dense(8)(L.Dropout(0.3)(L.Dense(12, "gelu")(x))))
    model = api.Model(tokens, L.Dense(3)(L.GlobalAveragePooling1D()(L.Attention()([x, x]))))
    w.randomise(model.weights)
    feeds = [{"tokens": w.rng.integers(1, 11, shape, np.int32)} for shape in ((2, 5), (3, 8))]
    feeds[0]["tokens"][1, 3:] = 0
    return model, feeds


@recipe
def transformer_keras2(w):
    model, feeds = transformer(w, tf_keras)
    w.frozen(lambda tokens: model(tokens), feeds)


@recipe
def transformer_keras3(w):
    model, feeds = transformer(w, keras)
    model.export(str(w.folder / "model"), verbose=False)
    w.record_saved_model(feeds)


def dense(x, name):
    return tf.matmul(x, v1.get_variable(name, [4, 4]))


def batch_norm(x, training):
    statistics = [v1.get_variable(name, [4]) for name in ("gamma", "beta", "mean", "variance")]
    image = x[:, None, None]
    fused = v1.nn.fused_batch_norm
    return tf.cond(
        training,
        lambda: fused(image, *statistics[:2])[0],
        lambda: fused(image, *statistics, is_training=False)[0],
    )[:, 0, 0]


def dropout(x, training):
    return tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x)


@recipe
def flag_learning_phase(w):
    def model(x):
        training = v1.placeholder_with_default(True, (), "bn/keras_learning_phase")
        return {"y": dropout(batch_norm(dense(x, "w"), training), training)}

    w.session(model, w.feeds(x=[(3, 5), 4]), {"bn/keras_learning_phase": False})


@recipe
def flag_unnamed(w):
    def model(x):
        training, deterministic = v1.placeholder(tf.bool), v1.placeholder_with_default(False, ())
        return {"y": dropout(batch_norm(x, training), tf.logical_not(deterministic))}

    fixed = {"Placeholder": False, "PlaceholderWithDefault": True}
    w.session(model, w.feeds(x=[(3, 5), 4]), fixed)


@recipe
def flag_keep_prob(w):
    def model(x):
        keep = v1.placeholder(tf.float32, name="keep_prob")
        rate = v1.placeholder_with_default(0.5, (), "rate")
        gain = v1.placeholder_with_default(3.0, (), "gain")
        x = x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))  # as up to version 1.13
        return {"y": tf.nn.dropout(dense(x, "w"), rate) * gain}

    w.session(model, w.feeds(x=[(3, 5), 4]), {"keep_prob": 1, "rate": 0})


@recipe
def flag_in_signature(w):
    feeds = [{**feed, "training": np.array(False)} for feed in w.feeds(x=[(3, 5), 4])]
    w.saved_model(lambda x, training: {"y": dropout(x * 2, training)}, feeds)
    for i, feed in enumerate(feeds):
        np.savez(w.folder / f"inputs{i}.npz", x=feed["x"])


@recipe
def saved_tf1(w):
    def model(b, a):
        resource = v1.get_variable("scope/resource", [4], use_resource=True)
        return {"sum": dense(a, "w") + b * resource, "product": a * b}

    w.session(model, w.feeds(b=[(3, 5), 4], a=[(3, 5), 4]), freeze=False)


@recipe
def signatures(w):
    """Enough variables for an index of several restart points, with names that share starts."""
    weights = [tf.Variable(w.normal(4)) for _ in range(20)] + [tf.Variable(np.float16([2, 3]))]

    def model(x, unused):
        hidden = tf.nn.relu(x * tf.add_n(weights[:-1]), name="hidden")
        return {"y": tf.negative(hidden, name="negated") + tf.cast(weights[-1][1], tf.float32)}

    feeds = w.feeds(x=[(3, 5), 4], unused=[2])
    w.saved_model(model, feeds, weights, double=lambda x, unused: {"twice": x * 2})


@recipe
def refuse_training(w):
    w.frozen(lambda x: tf.nn.dropout(x, 0.5), w.feeds(x=[2, 4]))


@recipe
def batch_statistics(w):
    def model(x):
        fused = v1.nn.fused_batch_norm(x, [1.0, 2.0], [0.5, 0.0])[0]
        mean, variance = tf.nn.moments(x, [0, 1, 2])
        return {"fused": fused, "plain": tf.nn.batch_normalization(x, mean, variance, 1, 2, 0.1)}

    w.saved_model(model, w.feeds(x=[(2, 3), 3, 4, 2]))


@recipe
def refuse_state(w):
    feeds = w.feeds(x=[2, 3, 4])
    function, weights = layer_table(
        w, {"y": (layer := tf_keras.layers.GRU(2, stateful=True))}, feeds
    )
    w.saved_model(function, feeds, weights + list(layer.states))


@recipe
def refuse_unsupported(w):
    def model(x):
        looped = tf.map_fn(
            lambda row: tf.math.lgamma(row, name="gamma"), tf.linalg.inv(x, name="inv")
        )
        endless = tf.while_loop(lambda y: tf.reduce_sum(y) < 9, lambda y: (y * y + 1,), (x,))
        return {"a": tf.where(looped > 0, name="found"), "b": endless[0], "c": tf.abs(x)}

    w.saved_model(model, w.feeds(x=[4, 4]))
