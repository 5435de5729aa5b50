import os

import numpy as np
import pytest

import cuboid

os.environ["KERAS_BACKEND"] = "torch"
keras = pytest.importorskip("keras")


def test_a_model_object_is_built():
    layers = [keras.layers.Conv3D(4, 3, activation="relu"), keras.layers.MaxPooling3D()]
    model = keras.Sequential([keras.Input((None, 6, 8, 2)), *layers])
    x = np.random.default_rng(0).standard_normal((2, 7, 6, 8, 2), np.float32)
    np.testing.assert_allclose(cuboid.build(model)(x), model.predict(x, verbose=0), atol=1e-3)


def test_a_model_without_weights_is_refused():
    with pytest.raises(cuboid.InvalidError, match="no weights yet"):
        cuboid.build(keras.Sequential([keras.layers.Dense(2)]))


def test_stateful_layers_keep_their_states_until_a_reset():
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((None, 4, 5, 2), batch_size=2),
            layers.ConvLSTM2D(3, 3, stateful=True, return_sequences=True),
            layers.Reshape((-1, 18)),
            layers.Bidirectional(layers.GRU(3, stateful=True, return_sequences=True)),
            layers.LSTM(4, stateful=True),
        ]
    )
    engine = cuboid.build(model, precision="fp32")
    assert (len(engine.inputs), len(engine.outputs), len(engine.states)) == (1, 1, 6)
    x = np.random.default_rng(0).standard_normal((2, 9, 4, 5, 2), np.float32)
    chunks = np.split(x, [1, 7], 1)
    wanted = [keras.ops.convert_to_numpy(model(chunk)) for chunk in chunks]
    for _ in range(2):
        np.testing.assert_allclose([engine(chunk) for chunk in chunks], wanted, atol=1e-5)
        engine.reset()
