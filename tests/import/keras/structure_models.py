"""The ways in which layers are put together, and in which their weights are stored."""

from recipes import branches, collector, is_keras3

RECIPES = []
recipe = collector(RECIPES)
ALL_FORMS = ("h5", "keras", "json")


def block(k, name=None):
    """Layers whose weights have equal shapes, so that only their values show a mix-up."""
    layers = k.layers
    stack = [layers.Dense(3), layers.BatchNormalization(), layers.Dense(3, activation="tanh")]
    return k.Sequential([*stack, layers.BatchNormalization()], name=name)


@recipe(forms=ALL_FORMS, inputs=("volume",), outputs=("scores",))
def sequential(k):
    layers = k.layers
    return k.Sequential(
        [
            k.Input((4, 5, 3, 1), name="volume"),
            layers.Conv3D(3, 2, name="stem"),
            block(k, "neck"),
            layers.GlobalAveragePooling3D(name="pool"),
            layers.Dense(2, name="scores"),
        ]
    )


@recipe(forms=ALL_FORMS)
def nested_and_frozen(k):
    x = k.Input((3,), name="x")
    frozen, thawed, deferred = block(k), block(k), block(k)
    inner = k.Input((3,))
    tower = k.Model(inner, [thawed(frozen(inner)), k.layers.Dense(3)(inner)])
    deep, side = tower(deferred(x))
    frozen.trainable = False
    thawed.layers[0].trainable = False
    again = tower(side)
    return branches(k, x, [deep, again, deferred(deep)])


@recipe(forms=("keras",))
def shared_between_models(k):
    x = k.Input((3,), name="x")
    shared = k.layers.Dense(3)
    first = k.Sequential([k.Input((3,)), shared, k.layers.Dense(3)])
    second = k.Sequential([k.Input((3,)), shared, k.layers.Dense(3), k.layers.Dense(3)])
    return branches(k, x, [k.layers.Dense(3)(second(first(x)))])


@recipe(forms=("h5", "keras"))
def nested_with_dicts(k):
    left, right = k.Input((3,), name="left"), k.Input((3,), name="right")
    difference = k.layers.Subtract()([k.layers.Dense(3)(left), right])
    pair = k.Model({"right": right, "left": left}, {"z": difference, "a": k.layers.Dense(2)(left)})
    a, b = k.Input((3,), name="a"), k.Input((3,), name="b")
    results = pair({"left": b, "right": a})
    return k.Model({"a": a, "b": b}, {"wide": results["z"], "narrow": results["a"]})


@recipe(forms=("h5",), outputs=("memory", "memory_1", "memory_2"))
def outputs_of_one_layer(k):
    x = k.Input((3, 2), name="x")
    return k.Model(x, k.layers.LSTM(2, return_state=True, return_sequences=True, name="memory")(x))


@recipe(forms=ALL_FORMS, inputs=("clip",), outputs=("action",))
def video_of_any_length(k):
    layers = k.layers
    image = k.Input((6, 5, 3))
    features = layers.BatchNormalization()(layers.Conv2D(3, 3, strides=2)(image))
    base = k.Model(image, layers.GlobalMaxPooling2D()(layers.Conv2D(3, 1)(features)))
    base.trainable = False
    return k.Sequential(
        [
            k.Input((None, 6, 5, 3), name="clip"),
            layers.TimeDistributed(k.Sequential([base, layers.Dense(3)])),
            layers.Bidirectional(layers.GRU(3, return_sequences=True)),
            layers.LSTM(3),
            layers.Dense(2, name="action"),
        ]
    )


@recipe(forms=("keras",))
def policies(k):
    x, bytes_ = k.Input((4,), name="x"), k.Input((4,), name="bytes", dtype="uint8")
    outputs = [
        k.layers.Dense(2, dtype="float64")(x),
        k.layers.Dense(2)(k.layers.Rescaling(1 / 255)(bytes_)),
    ]
    if is_keras3(k):
        outputs.append(k.layers.Activation("relu")(k.ops.cast(bytes_, "float16")))
    return branches(k, [x, bytes_], outputs)


@recipe(forms=("h5",))
def batch_statistics(k):
    x = k.Input((3, 4), name="x")
    return branches(k, x, [k.layers.BatchNormalization()(x, training=True)])


@recipe(versions=(2,), forms=("h5",))
def time_major(k):
    x = k.Input((3, 4), name="x")
    layer = k.layers.LSTM(2, time_major=True, return_sequences=True, go_backwards=True)
    return branches(k, x, [layer(x), k.layers.GRU(2, time_major=True)(x)])
