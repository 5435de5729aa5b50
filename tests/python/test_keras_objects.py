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
