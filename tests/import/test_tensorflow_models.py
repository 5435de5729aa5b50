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


@pytest.mark.parametrize("name", RUNNABLE)
def test_on_a_gpu(gpu, cuboid, name):
    unpack(cuboid, name)
    cuboid("build", "model", "-o", "engine", "--device", "cuda", "--no-tune")
    check_both_inputs(cuboid, "engine", "--device", "cuda")


@pytest.mark.parametrize(
    ("name", "saying"),
    [
        ("flag_learning_phase", ['flag "bn/keras_learning_phase" is set to false']),
        ("flag_in_signature", ['flag "training" is set to false']),
        ("flag_unnamed", ['"Placeholder" is set to false', 'WithDefault" is set to true']),
        ("flag_keep_prob", ['"keep_prob" steers dropout', "set to 1", "set to 0", '"gain" keeps']),
        ("batch_statistics", ["warning", "and 1 more", "training=False"]),
        ("volumes_keras2", []),
        ("transformer_keras3", []),
    ],
)
def test_what_is_said_about_training(cuboid, name, saying):
    unpack(cuboid, name)
    _, said = run(cuboid, "model", "--device", "cpu")
    assert [part for part in saying if part not in said] == []
    assert bool(said) == bool(saying)


@pytest.mark.parametrize(
    ("name", "saying"),
    [
        ("refuse_training", ["dropout", "random numbers", "training=False"]),
        ("refuse_state", ["AssignVariableOp", "keeps no state"]),
        ("refuse_unsupported", ["4 nodes", '"inv"', "(Lgamma)", '"found"', "number of its steps"]),
    ],
)
def test_refusals(cuboid, name, saying):
    unpack(cuboid, name)
    cuboid.refuses("build", "model", "-o", "engine", saying=saying)


def test_only_what_the_outputs_need_is_imported(cuboid):
    unpack(cuboid, "refuse_unsupported")
    results, _ = run(cuboid, "model", "--outputs", "c")
    np.testing.assert_array_equal(results["c"], np.load(cuboid.folder / "expected0.npz")["c"])


def layer_ops(cuboid, model):
    layers = cuboid.json("inspect", model, "--device", "cpu")["loaded"]["layers"]
    return [layer["op"].partition("{")[0] for layer in layers]


@pytest.mark.parametrize(
    "name",
    ["ops_dilation", "volumes_keras2", "volumes_keras3", "recurrent_keras2", "recurrent_keras3"],
)
def test_no_transposes_are_left(cuboid, name):
    unpack(cuboid, name)
    assert "Transpose" not in layer_ops(cuboid, "model")


@pytest.mark.parametrize("name", ["volumes_keras2", "volumes_keras3"])
def test_norms_and_upsampling_are_recognised(cuboid, name):
    unpack(cuboid, name)
    ops = layer_ops(cuboid, "model")
    norms = ops.count("NormCoefficients") + ops.count("RowNorm")
    assert (norms, ops.count("Reduce"), ops.count("Resize")) == (3, 0, 1)


def test_signatures(cuboid):
    unpack(cuboid, "signatures")
    x = np.load(cuboid.folder / "inputs0.npz")["x"]
    results, _ = run(cuboid, "model/saved_model.pb", "--signature", "double")
    np.testing.assert_array_equal(results["twice"], x * 2)
    saying = ['"triple"', "double, serving_default"]
    cuboid.refuses("inspect", "model", "--signature", "triple", saying=saying)


def test_tensors_inside_a_function(cuboid):
    unpack(cuboid, "signatures")
    np.savez(cuboid.folder / "x.npz", x=np.load(cuboid.folder / "inputs0.npz")["x"])
    first_half, _ = run(cuboid, "model", "--outputs", "hidden", inputs="x.npz")
    np.savez(cuboid.folder / "hidden.npz", **first_half)
    results, _ = run(cuboid, "model", "--cut", "hidden", inputs="hidden.npz")
    expected = np.load(cuboid.folder / "expected0.npz")["y"]
    np.testing.assert_allclose(results["y"], expected, atol=1e-5)
    (port,) = cuboid.json("inspect", "model", "--cut", "hidden")["inputs"]
    assert port["shape"] == ["hidden_0", 4]


def flip_a_bit(data):
    return data[:20] + bytes([data[20] ^ 1]) + data[21:]


@pytest.mark.parametrize(
    ("pattern", "damage", "saying"),
    [
        ("*.index", None, ["variables.index", "whole SavedModel folder"]),
        ("*.data-*", None, ["variables.data-00000-of-00001", "whole SavedModel folder"]),
        ("*.index", flip_a_bit, ["index", "checksum"]),
        ("*.data-*", flip_a_bit, ["variable", "checksum"]),
        ("*.index", lambda data: data[:-1], ["cut short"]),
        ("*.data-*", lambda data: data[:30], ["cut short"]),
        ("*.data-*", lambda _: b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
        ("saved_model.pb", lambda data: data[:3000], ["cut short"]),
    ],
)
def test_damaged_saved_models(cuboid, pattern, damage, saying):
    unpack(cuboid, "signatures")
    (file,) = cuboid.folder.rglob(pattern)
    if damage:
        file.write_bytes(damage(file.read_bytes()))
    else:
        file.unlink()
    cuboid.refuses("build", "model", "-o", "engine", saying=saying)
