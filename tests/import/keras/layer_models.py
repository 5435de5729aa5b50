"""Keras's built-in layers. A model has one output for each variant."""

import numpy as np

from recipes import branches, collector, is_keras3

RECIPES = []
recipe = collector(RECIPES)


def window_layers(k, rank, **format_):
    def layer(name, *arguments, **settings):
        return getattr(k.layers, name.replace("#", f"{rank}D"))(*arguments, **settings, **format_)

    size, stride, dilation = (2, 3, 4)[:rank], (2, 3, 1)[:rank], (2, 1, 2)[:rank]
    layers = [
        layer("Conv#", 3, size, activation="relu"),
        layer("Conv#", 3, size, strides=stride, padding="same", use_bias=False),
        layer("Conv#", 2, 1, strides=2, padding="same", activation="softmax"),
        layer("Conv#", 2, size, dilation_rate=dilation, padding="same"),
        layer("Conv#Transpose", 2, size, strides=stride),
        layer("Conv#Transpose", 1, size[::-1], strides=stride, padding="same"),
        layer("Conv#Transpose", 1, 2, strides=3, padding="same"),
        layer("Conv#Transpose", 1, 3, strides=2, padding="same", output_padding=0),
        layer("Conv#Transpose", 1, 4, strides=2, padding="same", output_padding=1),
        layer("Conv#Transpose", 1, 3, strides=2, output_padding=1),
        layer("MaxPooling#", size),
        layer("MaxPooling#", 3, strides=stride, padding="same"),
        layer("AveragePooling#", size, strides=1),
        layer("AveragePooling#", size, strides=2, padding="same"),
        layer("GlobalMaxPooling#"),
        layer("GlobalAveragePooling#", keepdims=True),
        layer("Flatten"),
    ]
    if format_:  # TensorFlow's CPU kernels lack these
        layers = [one for one in layers if "Transpose" not in type(one).__name__]
    if not format_:
        layers.append(layer("Conv#", 4, size, groups=2))
    if rank > 1:
        sides = ((1, 0), (0, 2), (1, 1))[:rank]
        layers += [layer("ZeroPadding#", sides), layer("ZeroPadding#", 1)]
        layers += [layer("Cropping#", sides), layer("UpSampling#", (1, 2, 1)[:rank])]
    if rank < 3:
        layers += [
            layer("DepthwiseConv#", size, depth_multiplier=2, padding="same", strides=2),
            layer("DepthwiseConv#", size, dilation_rate=dilation, use_bias=False),
            layer("SeparableConv#", 3, size, depth_multiplier=2, strides=2, activation="tanh"),
        ]
    if rank == 1 and not format_:
        layers += [
            layer("Conv#", 2, 3, padding="causal", dilation_rate=2),
            layer("ZeroPadding#", (1, 2)),
            layer("Cropping#", (2, 1)),
            layer("UpSampling#", 3),
        ]
    if rank == 2:
        layers += [layer("UpSampling#", (2, 1), interpolation=m) for m in ("bilinear", "bicubic")]
    return layers


def spatial_inputs(k, shape_of):
    return [k.Input(shape_of((7, 6, 5)[:rank]), name=f"x{rank}") for rank in (1, 2, 3)]


def window_model(k, inputs, **format_):
    outputs = [f(x) for rank, x in enumerate(inputs, 1) for f in window_layers(k, rank, **format_)]
    return branches(k, inputs, outputs)


@recipe(forms=("h5",))
def windows(k):
    return window_model(k, spatial_inputs(k, lambda extents: (*extents, 2)))


@recipe(versions=(3,), forms=("keras",))
def windows_channels_first(k):
    inputs = spatial_inputs(k, lambda extents: (2, *extents))
    return window_model(k, inputs, data_format="channels_first")


@recipe(versions=(3,), forms=("keras",))
def windows_of_any_size(k):
    inputs = [k.Input((*[None] * rank, 2), name=f"x{rank}") for rank in (1, 2)]
    return window_model(k, inputs)


@recipe(forms=("h5",))
def rarer_windows(k):
    layers = k.layers
    inputs = line, image, volume = spatial_inputs(k, lambda extents: (*extents, 2))
    if is_keras3(k):
        outputs = [
            layers.AdaptiveAveragePooling1D(3)(line),
            layers.AdaptiveMaxPooling2D((4, 3))(image),
            layers.AdaptiveAveragePooling3D((2, 2, 1))(volume),
        ]
    else:
        outputs = [
            layers.Conv2DTranspose(2, 3, dilation_rate=2, padding="same")(image),
            layers.LocallyConnected1D(3, 2, strides=2)(line),
            layers.LocallyConnected2D(2, (3, 2), strides=(1, 2), activation="relu")(image),
            layers.SeparableConv1D(2, 3, padding="causal")(line),
            layers.Conv2D(2, 3)(volume),
        ]
    return branches(k, inputs, outputs)


@recipe(fp32_only=True)
def activations(k):
    layers = k.layers
    x = k.Input((3, 2, 4), name="x")
    wide = layers.Rescaling(3.0)(x)
    names = "elu exponential gelu hard_sigmoid linear mish relu selu sigmoid softmax softplus "
    names += "softsign swish tanh"
    chosen = [
        layers.ReLU(),
        layers.ReLU(6.0),
        layers.ReLU(negative_slope=0.1),
        layers.ReLU(2.0, negative_slope=0.3, threshold=0.5),
        layers.LeakyReLU(),
        layers.LeakyReLU(0.05),
        layers.ELU(0.7),
        layers.PReLU(),
        layers.PReLU(shared_axes=[1, 2]),
        layers.Softmax(axis=1),
        layers.Softmax(axis=[1, 3]),
        layers.Dense(3, activation=layers.LeakyReLU(0.4)),
    ]
    if is_keras3(k):
        names += " celu glu hard_shrink hard_silu hard_tanh leaky_relu log_sigmoid log_softmax"
        names += " relu6 soft_shrink sparse_plus sparse_sigmoid squareplus tanh_shrink"
        chosen += [layers.Activation(k.ops.gelu), layers.Softmax(axis=None)]
    else:
        chosen += [layers.ThresholdedReLU(0.5), layers.Activation("leaky_relu")]
    chosen += [layers.Activation(name) for name in names.split()]
    return branches(k, x, [layer(wide) for layer in chosen])


@recipe()
def norms(k):
    layers = k.layers
    x = k.Input((4, 3, 2, 6), name="x")
    chosen = [
        layers.BatchNormalization(),
        layers.BatchNormalization(axis=1, center=False, epsilon=0.1),
        layers.BatchNormalization(scale=False, trainable=False),
        layers.BatchNormalization(renorm=True),
        layers.LayerNormalization(),
        layers.LayerNormalization(axis=[1, 4], center=False),
        layers.GroupNormalization(3),
        layers.GroupNormalization(-1, scale=False),
        layers.GroupNormalization(2, axis=1),
        layers.UnitNormalization(axis=[2, 4]),
        layers.Normalization(),
        layers.Normalization(axis=None),
        layers.Normalization(axis=(1, 4), invert=True),
        layers.Normalization(axis=2, mean=[1.0, 2.0, 3.0], variance=[0.5, 1.0, 4.0]),
        layers.Normalization(axis=None, mean=0.5, variance=2.0),
        layers.Rescaling(0.5, offset=-1),
        layers.Rescaling([1, 2, 3, 4, 5, 6.5]),
    ]
    if is_keras3(k):
        chosen += [layers.RMSNormalization(), layers.LayerNormalization(rms_scaling=True)]
        chosen.append(layers.SpectralNormalization(layers.Conv3D(2, 2)))
    else:
        chosen.append(layers.BatchNormalization(axis=[1, 4]))
    flat = layers.GroupNormalization(2)(layers.GlobalMaxPooling3D()(x))
    return branches(k, x, [flat, *(layer(x) for layer in chosen)])


@recipe()
def core_and_merging(k):
    layers = k.layers
    a, b = k.Input((3, 4), name="a"), k.Input((3, 4), name="b")
    row, ids = k.Input((4,), name="row"), k.Input((3,), name="ids", dtype="int32")
    merges = (layers.Add, layers.Multiply, layers.Average, layers.Maximum, layers.Minimum)
    noises = (layers.Dropout, layers.SpatialDropout1D, layers.GaussianNoise, layers.GaussianDropout)
    outputs = [
        *(merge()([a, b, row]) for merge in merges),
        *(noise(0.5)(a) for noise in (*noises, layers.AlphaDropout)),
        layers.Subtract()([a, b]),
        layers.Concatenate()([a, b, a]),
        layers.Concatenate(axis=1)([a, b]),
        layers.Dot(2)([a, b]),
        layers.Dot((1, 1), normalize=True)([a, b]),
        layers.Dot(-1)([a, row]),
        layers.Dot((1, 2))([row, b]),
        layers.Dot(1)([row, row]),
        layers.Dense(5, use_bias=False)(a),
        layers.EinsumDense("abc,cde->abde", (None, 2, 3), bias_axes="d", activation="relu")(a),
        layers.EinsumDense("...c,cd->...d", 2)(a),
        layers.Embedding(5, 3)(ids),
        layers.Identity()(a),
        layers.ActivityRegularization(l1=0.1)(a),
        layers.Reshape((2, -1, 3))(a),
        layers.Permute((2, 1))(a),
        layers.RepeatVector(3)(row),
    ]
    return branches(k, [a, b, row, ids], outputs)


@recipe(forms=("keras",))
def images(k):
    layers = k.layers
    x = k.Input((9, 7, 3), name="x")
    chosen = [
        layers.Resizing(5, 11),
        layers.Resizing(4, 10, interpolation="nearest"),
        layers.Resizing(18, 14, interpolation="bicubic"),
        layers.Resizing(4, 6, crop_to_aspect_ratio=True),
        layers.CenterCrop(4, 4),
        layers.CenterCrop(10, 4),
        layers.RandomFlip(),
        layers.RandomRotation(0.2),
        layers.RandomZoom(0.2),
        layers.RandomTranslation(0.2, 0.2),
        layers.RandomContrast(0.2),
        layers.RandomBrightness(0.2),
    ]
    if not is_keras3(k):
        chosen += [layers.RandomCrop(4, 6), layers.RandomHeight(0.2), layers.RandomWidth(0.2)]
        return branches(k, x, [layer(x) for layer in chosen])
    plain = "AugMix CutMix MixUp RandAugment RandomColorJitter RandomElasticTransform RandomErasing"
    plain += " RandomGaussianBlur RandomGrayscale RandomInvert RandomPerspective RandomShear"
    scaled = "RandomColorDegeneration RandomHue RandomSaturation RandomSharpness"
    chosen += [
        *(getattr(layers, name)() for name in plain.split()),
        *(getattr(layers, name)(0.5) for name in scaled.split()),
        layers.RandomPosterization(4),
        layers.Resizing(4, 3, antialias=True),
        layers.Resizing(4, 3, interpolation="bicubic", antialias=True),
        layers.Resizing(4, 6, pad_to_aspect_ratio=True, fill_value=2.0),
        layers.Pipeline([layers.Normalization(), layers.CenterCrop(3, 3)]),
    ]
    return branches(k, x, [layer(x) for layer in chosen])


def recurrent_outputs(k, x):
    layers = k.layers
    both = {"return_sequences": True, "return_state": True}
    h, c = (layers.Dense(3)(layers.GlobalAveragePooling1D()(x)) for _ in range(2))
    stack = [layers.GRUCell(4), layers.LSTMCell(3), layers.SimpleRNNCell(2)]
    backward = layers.GRU(2, go_backwards=True, return_sequences=True)
    return [
        layers.SimpleRNN(3, activation="relu", **both)(x),
        layers.LSTM(3, **both)(x, initial_state=[h, c]),
        layers.LSTM(2, use_bias=False, go_backwards=True, return_sequences=True)(x),
        layers.LSTM(2, recurrent_activation="hard_sigmoid", dropout=0.5)(x),
        layers.GRU(3, **both)(x, initial_state=h),
        layers.GRU(3, reset_after=False, go_backwards=True)(x),
        layers.GRU(2, use_bias=False)(x),
        layers.RNN(layers.LSTMCell(2), return_sequences=True)(x),
        layers.RNN(stack)(x),
        layers.Bidirectional(layers.LSTM(3, **both))(x, initial_state=[h, c, c, h]),
        layers.Bidirectional(layers.GRU(2), merge_mode="ave")(x),
        layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True), merge_mode=None)(x),
        layers.Bidirectional(backward, "mul", None, layers.GRU(2, return_sequences=True))(x),
        layers.Bidirectional(layers.LSTM(2, return_sequences=True), "sum")(x),
        layers.TimeDistributed(layers.Dense(2))(x),
    ]


@recipe()
def recurrent(k):
    x = k.Input((5, 4), name="x")
    return branches(k, x, recurrent_outputs(k, x))


@recipe(forms=("h5",))
def recurrent_masked_of_any_length(k):
    x = k.Input((None, 4), name="padded")
    return branches(k, x, recurrent_outputs(k, k.layers.Masking()(x)))


@recipe(forms=("keras",))
def masks(k):
    layers = k.layers
    x, ids = k.Input((6, 3), name="padded"), k.Input((6,), name="ids", dtype="int32")
    a, b = layers.Masking()(x), layers.Embedding(5, 3, mask_zero=True)(ids)
    chain = k.Sequential([layers.Masking(), layers.Dense(3), layers.LSTM(2, return_sequences=True)])
    sequences = [
        chain(x),
        *(merge()([a, b]) for merge in (layers.Add, layers.Multiply, layers.Maximum)),
        layers.Add()([a, x]),
        layers.Concatenate()([a, b]),
        layers.Concatenate(axis=1)([a, b]),
        layers.TimeDistributed(layers.Dense(2))(b),
        layers.BatchNormalization()(layers.Activation("tanh")(b)),
        layers.Conv1D(2, 1)(a),
        layers.Attention()([a, b]),
    ]
    return branches(k, [x, ids], [layers.GRU(2, return_sequences=True)(s) for s in sequences])


@recipe()
def conv_lstm(k):
    layers = k.layers
    inputs = line, image, volume = [
        k.Input((None, *(5, 4, 3)[:rank], 2), name=f"x{rank}") for rank in (1, 2, 3)
    ]
    frames, h, c = layers.ConvLSTM2D(
        2, (2, 3), padding="same", return_sequences=True, return_state=True
    )(image)
    outputs = [
        frames,
        layers.ConvLSTM2D(2, 3, padding="same", go_backwards=True)(frames, initial_state=[c, h]),
        layers.ConvLSTM1D(3, 2, dilation_rate=2, use_bias=False)(line),
        layers.ConvLSTM3D(2, 2, strides=(2, 1, 1), return_sequences=True)(volume),
        layers.Bidirectional(layers.ConvLSTM2D(1, 2, return_sequences=True))(image),
    ]
    if is_keras3(k):
        first = {"data_format": "channels_first", "return_sequences": True, "return_state": True}
        outputs.append(layers.ConvLSTM2D(2, (2, 1), **first)(image))
    return branches(k, inputs, outputs)


@recipe(fp32_only=True)
def attention(k):
    layers = k.layers
    q, v, key = k.Input((3, 4), name="q"), k.Input((5, 4), name="v"), k.Input((5, 4), name="key")
    grid, x = k.Input((2, 3, 2, 4), name="grid"), k.Input((6, 4), name="padded")
    padded, once, twice = (layers.Masking()(x) for _ in range(3))
    scores = {"return_attention_scores": True}
    seen = layers.Dot(2)([q, v]) > 0
    heads = layers.MultiHeadAttention
    outputs = [
        layers.Attention()([q, v]),
        layers.Attention(use_scale=True)([q, v, key], use_causal_mask=True, **scores),
        layers.Attention(score_mode="concat", use_scale=True)([q, padded]),
        layers.AdditiveAttention()([padded, v]),
        heads(2, 3)(q, v),
        heads(2, 2, value_dim=3, output_shape=(2, 3), use_bias=False)(q, v, key, **scores),
        heads(1, 2)(v, v, use_causal_mask=True),
        heads(2, 2)(q, v, attention_mask=seen),
        layers.GRU(2)(layers.Add()([once, heads(2, 2)(once, once)])),
        heads(2, 2, dropout=0.1)(twice, twice),
        heads(2, 2)(grid, grid),
        heads(2, 2, attention_axes=(1, 3))(grid, grid, **scores),
    ]
    if is_keras3(k):
        outputs += [
            heads(2, 2, use_gate=True, sliding_window=2)(v, v),
            layers.GroupQueryAttention(2, 4, 2)(q, v, use_causal_mask=True),
        ]
    return branches(k, [q, v, key, grid, x], outputs)


@recipe(versions=(3,), forms=("keras",))
def application_blocks(k):
    from keras.src.applications import convnext, inception_resnet_v2

    x = k.Input((3, 4), name="x")
    scaled = convnext.StochasticDepth(0.5)(convnext.LayerScale(0.1, 4)(x))
    offset = k.layers.Add()([x, np.arange(12, dtype="float32").reshape(1, 3, 4)])
    return branches(k, x, [inception_resnet_v2.CustomScaleLayer(0.2)([offset, scaled])])
