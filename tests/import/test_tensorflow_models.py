"""Models that TensorFlow wrote, against its own results. tensorflow/make_models.py makes them."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

MODELS = Path(__file__).resolve().parent / "tensorflow" / "models"
RUNNABLE = sorted(path.stem for path in MODELS.glob("*.zip") if not path.stem.startswith("refuse"))


def unpack(cuboid, name):
    with zipfile.ZipFile(MODELS / f"{name}.zip") as archive:
        archive.extractall(cuboid.folder)


def run(cuboid, *words, inputs="inputs0.npz"):
    done = cuboid("run", *words, "--inputs", inputs, "-o", "out.npz")
    return dict(np.load(cuboid.folder / "out.npz")), done.stderr


def check_both_inputs(cuboid, *words):
    for i in range(2):
        results, _ = run(cuboid, *words, inputs=f"inputs{i}.npz")
        expected = np.load(cuboid.folder / f"expected{i}.npz")
        assert sorted(results) == sorted(expected)
        wrong = []
        for name, want in expected.items():
            # TensorFlow reads bicubic weights from a table of 1024 entries.
            tolerance = 3e-3 if name.startswith("Bicubic") else 3e-5
            got = results[name]
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                wrong.append(f"{name} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
            elif not np.allclose(got, want, tolerance, tolerance, equal_nan=True):
                wrong.append(f"{name} is off by {np.abs(got.astype(float) - want).max()}")
        assert wrong == []


@pytest.mark.parametrize("name", RUNNABLE)
def test_with_the_shapes_of_the_data(cuboid, name):
    unpack(cuboid, name)
    check_both_inputs(cuboid, "model", "--device", "cpu")


@pytest.mark.parametrize("name", RUNNABLE)
def test_one_engine_for_both_shapes(cuboid, name):
    unpack(cuboid, name)
    cuboid("build", "model", "-o", "engine", "--device", "cpu")
    check_both_inputs(cuboid, "engine", "--device", "cpu")
