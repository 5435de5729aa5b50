"""The flags that apply to Keras models, older versions' meanings, and bad files."""

import json
import subprocess
import zipfile

import h5py
import numpy as np
import pytest


@pytest.fixture
def sequential(models):
    """volume -> stem -> neck, a nested model -> pool -> scores."""
    return lambda form: models / "current" / f"sequential_{form}"


def layer(class_name, name, **config):
    return {"class_name": class_name, "config": {"name": name, "trainable": True, **config}}


def write_json(cuboid, shape, *layers, version="2.15.0"):
    """A Sequential with no weights."""
    layers = [layer("InputLayer", "x", batch_input_shape=shape, dtype="float32"), *layers]
    model = {"class_name": "Sequential", "config": {"layers": layers}, "keras_version": version}
    (cuboid.folder / "model.json").write_text(json.dumps(model))
    return "model.json"


def write_functional(cuboid, *calls):
    """Each call is a layer and its inbound node, as in Keras 2. The last is the output."""
    layers = [layer("InputLayer", "x", batch_input_shape=[None, 3])]
    layers += [{**entry, "inbound_nodes": [node]} for entry, node in calls]
    ports = {"input_layers": ["x", 0, 0], "output_layers": [layers[-1]["config"]["name"], 0, 0]}
    model = {"class_name": "Functional", "config": {"layers": layers, **ports}}
    (cuboid.folder / "model.json").write_text(json.dumps(model))
    return "model.json"


def run(cuboid, model, *flags, **inputs):
    np.savez(cuboid.folder / "in.npz", **inputs)
    cuboid("run", model, "--inputs", "in.npz", "-o", "out.npz", "--device", "cpu", *flags)
    return dict(np.load(cuboid.folder / "out.npz"))


def assert_gives_scores(cuboid, case, model, *flags):
    got = run(cuboid, model, *flags, **np.load(case / "inputs0.npz"))
    np.testing.assert_allclose(got["scores"], np.load(case / "expected0.npz")["scores"], atol=1e-5)


def test_ports_keep_their_names_and_open_extents(cuboid, models):
    report = cuboid.json("check", models / "current/video_of_any_length_3_keras/model.keras")
    assert report["format"] == "Keras 3.16.0, archive"
    assert report["inputs"] == [
        {"name": "clip", "type": "float32", "shape": ["batch", "clip_1", 6, 5, 3]}
    ]
    assert report["outputs"] == [{"name": "action", "type": "float32", "shape": ["batch", 2]}]


@pytest.mark.parametrize("weights", ["3_h5/model.h5", "3_keras/model.keras", "2_json/weights.h5"])
def test_weights_come_from_any_kind_of_file(cuboid, sequential, weights):
    case = sequential(weights).parent
    assert_gives_scores(
        cuboid, case, sequential("3_json/model.json"), "--weights", sequential(weights)
    )


def test_weights_go_by_order_when_the_names_differ(cuboid, sequential):
    case = sequential("2_json")
    renamed = (case / "model.json").read_text().replace('"stem"', '"first"')
    (cuboid.folder / "model.json").write_text(renamed)
    assert_gives_scores(cuboid, case, "model.json", "--weights", case / "weights.h5")


def test_an_unpacked_archive_is_a_model(cuboid, sequential):
    with zipfile.ZipFile(sequential("3_keras/model.keras")) as archive:
        archive.extractall(cuboid.folder / "unpacked")
    assert_gives_scores(cuboid, sequential("3_keras"), "unpacked")


def test_wrong_weights_are_refused(cuboid, sequential, models, cases):
    build = ["build", sequential("2_json/model.json"), "-o", "x"]
    cuboid.refuses(*build, saying=["no weights", "--weights"])
    for weights, saying in [
        (models / "current/video_of_any_length_2_json/weights.h5", "layers with weights"),
        (models / "current/nested_and_frozen_3_json/model.weights.h5", "is not in the file"),
        (cases / "keras_v2_archive/model.keras", "its kernel has shape [3,3,3,1,4]"),
        (cases / "onnx_conv1d/model.onnx", "does not hold Keras weights"),
        ("absent.h5", "absent.h5"),
    ]:
        cuboid.refuses(*build, "--weights", weights, saying=[saying])


def test_unmerged_lora_weights_are_refused(cuboid, sequential):
    (cuboid.folder / "model.h5").write_bytes(sequential("3_h5/model.h5").read_bytes())
    with h5py.File(cuboid.folder / "model.h5", "a") as file:
        stem = file["model_weights/stem"]
        stem["lora_kernel_a"] = np.ones(2, "f4")
        stem.attrs["weight_names"] = [*stem.attrs["weight_names"], "lora_kernel_a"]
    cuboid.refuses("build", "model.h5", "-o", "x", saying=["LoRA", ".keras"])


@pytest.mark.parametrize("file", ["2_json/weights.h5", "3_json/model.weights.h5"])
def test_weights_alone_are_no_model(cuboid, sequential, file):
    cuboid.refuses("check", sequential(file), saying=["no architecture", "--weights"])


def test_flags_that_do_not_apply_are_refused(cuboid, sequential, cases):
    onnx, keras = cases / "onnx_conv1d/model.onnx", sequential("3_keras/model.keras")
    cuboid("build", keras, "-o", "net.engine", "--device", "cpu")
    for model, flag in [(onnx, "--weights"), (keras, "--signature")]:
        cuboid.refuses("check", model, flag, "a", saying=[flag])
        cuboid.refuses("check", "net.engine", flag, "a", saying=[flag, "engine"])


def test_a_model_runs_in_two_halves(cuboid, sequential):
    case = sequential("3_keras")
    model = case / "model.keras"
    first = run(cuboid, model, "--outputs", "neck", **np.load(case / "inputs0.npz"))
    assert cuboid.json("check", model, "--cut", "neck")["inputs"][0]["shape"][1:] == [3, 4, 2, 3]
    second = run(cuboid, model, "--cut", "neck", **first)
    expected = np.load(case / "expected0.npz")["scores"]
    np.testing.assert_allclose(second["scores"], expected, atol=1e-5)


def test_outputs_may_lie_in_a_nested_model(cuboid, sequential):
    case = sequential("2_h5")
    last = "neck/batch_normalization_1"
    flags = ["--outputs", f"neck/dense,{last},neck,scores"]
    got = run(cuboid, case / "model.h5", *flags, **np.load(case / "inputs0.npz"))
    np.testing.assert_array_equal(got[last], got["neck"])
    assert np.abs(got["neck/dense"] - got["neck"]).max() > 0.1
    np.testing.assert_allclose(got["scores"], np.load(case / "expected0.npz")["scores"], atol=1e-5)


def test_unknown_and_ambiguous_names_are_refused(cuboid, sequential, cases):
    model = sequential("3_keras/model.keras")
    cuboid.refuses("check", model, "--outputs", "head", saying=['"head"', "scores"])
    cuboid.refuses("check", model, "--cut", "head", saying=['"head"'])
    shared = cases / "keras_nested_shared_h5/model.h5"
    cuboid.refuses("check", shared, "--outputs", "project", saying=["called 2 times"])


def test_a_cut_goes_around_a_lambda(cuboid):
    model = write_json(cuboid, [None, 2], layer("Lambda", "scale"), layer("ReLU", "y"))
    cuboid.refuses("build", model, "-o", "x", saying=["scale", "never runs", "--cut"])
    got = run(cuboid, model, "--cut", "scale", scale=np.float32([[-1, 2]]))
    np.testing.assert_array_equal(got["y"], [[0, 2]])


@pytest.mark.parametrize(
    ("version", "row"),
    [("2.2.4", [0, 2, 4, 4]), ("2.2.4-tf", [0, 1, 3, 4]), ("3.0.0", [0, 1, 3, 4])],
)
def test_bilinear_upsampling_is_that_of_the_version(cuboid, version, row):
    upsampling = layer("UpSampling2D", "y", size=[1, 2], interpolation="bilinear")
    model = write_json(cuboid, [1, 1, 2, 1], upsampling, version=version)
    got = run(cuboid, model, x=np.float32([0, 4]).reshape(1, 1, 2, 1))
    np.testing.assert_allclose(got["y"].ravel(), row)


def test_pythons_infinity_is_a_number(cuboid):
    model = write_json(cuboid, [None, 2], layer("ReLU", "Infinity", max_value=float("inf")))
    got = run(cuboid, model, x=np.float32([[-1, 1e30]]))
    np.testing.assert_array_equal(got["Infinity"], np.float32([[0, 1e30]]))


def test_a_number_may_be_written_as_an_array(cuboid):
    six = {"type": "ndarray", "value": 6.0}
    model = write_json(cuboid, [None, 2], layer("ReLU", "y", max_value=six), version="2.2.4")
    np.testing.assert_array_equal(run(cuboid, model, x=np.float32([[1, 7]]))["y"], [[1, 6]])


def test_dropout_in_training_mode_is_refused_unless_it_drops_nothing(cuboid):
    def model(rate):
        call = (layer("Dropout", "y", rate=rate), [["x", 0, 0, {"training": True}]])
        return write_functional(cuboid, call)

    cuboid.refuses("build", model(0.5), "-o", "e", saying=["without training=True"])
    np.testing.assert_array_equal(run(cuboid, model(0), x=np.ones((1, 3), "f"))["y"], [[1, 1, 1]])


def test_another_shape_never_drops_voxels(cuboid):
    model = write_json(cuboid, [None, 4, 1], layer("AveragePooling1D", "y", pool_size=[4]))
    cuboid.refuses("inspect", model, "--shape=x=1x6x1", saying=['"y"', "took the whole"])
    x = np.arange(6, dtype="f").reshape(1, 6, 1)
    model = write_json(cuboid, [None, 4, 1], layer("GlobalAveragePooling1D", "y"))
    assert run(cuboid, model, "--shape=x=1x6x1", x=x)["y"] == 2.5
    model = write_json(cuboid, [None, 4, 1], layer("Cropping1D", "y", cropping=[1, 2]))
    np.testing.assert_array_equal(run(cuboid, model, "--shape=x=1x6x1", x=x)["y"], x[:, 1:-2])


def test_a_changed_archive_fails_its_checksum(cuboid, sequential):
    content = bytearray(sequential("3_keras/model.keras").read_bytes())
    content[-1000] ^= 1
    (cuboid.folder / "model.keras").write_bytes(content)
    cuboid.refuses("check", "model.keras", saying=["damaged", "checksum"])


@pytest.mark.parametrize("file", ["2_h5/model.h5", "3_keras/model.keras"])
def test_a_cut_file_is_refused(cuboid, sequential, file):
    whole = sequential(file).read_bytes()
    for size in np.linspace(100, len(whole) - 1, 12, dtype=int):
        (cuboid.folder / "model").write_bytes(whole[:size])
        cuboid.refuses("check", "model", saying=["cut short"])


def test_a_changed_hdf5_file_is_read_or_refused(cuboid, sequential):
    whole = sequential("2_h5/model.h5").read_bytes()
    random = np.random.default_rng(0)
    statuses = set()
    for _ in range(100):
        changed = np.frombuffer(whole, np.uint8).copy()
        changed[random.integers(8, len(whole), 8)] = random.integers(0, 256, 8)
        changed.tofile(cuboid.folder / "model.h5")
        words = [cuboid.program, "check", cuboid.folder / "model.h5"]
        done = subprocess.run(words, capture_output=True, timeout=120)
        assert b"internal error" not in done.stderr
        statuses.add(done.returncode)
    assert statuses == {0, 1}
