"""Calibration, TensorRT's cache of it, and the quantised files of other tools."""

import struct

import models
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization

SHAPE = [1, 8, 6, 7, 9]
CPU = "--device=cpu"


def network(folder, *, head="Identity", outlier=1, channels=8):
    """Three convolutions. One channel of "a" is `outlier` times the rest, which "b" undoes."""
    random = np.random.default_rng(0)
    sizes = {"a": (16, channels), "b": (16, 16), "c": (8, 16)}
    weights = {name: random.normal(0, 0.07, (*size, 3, 3, 3)) for name, size in sizes.items()}
    weights["a"][0] *= outlier
    weights["b"][:, 0] /= outlier
    nodes, x = [], "x"
    for name in sizes:
        nodes.append(helper.make_node("Conv", [x, f"w{name}"], [f"{name}_sum"], name, pads=[1] * 6))
        x = f"{name}_out"
        nodes.append(helper.make_node("Identity" if name == "c" else "Relu", [f"{name}_sum"], [x]))
    nodes.append(helper.make_node(head, [x], ["y"]))
    constants = {f"w{name}": value.astype("f4") for name, value in weights.items()}
    port = models.port("x", "f4", [1, channels, *SHAPE[2:]])
    return models.save(folder / "m.onnx", nodes, [port], ["y"], **constants)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture
def data(tmp_path):
    samples = np.random.default_rng(1).normal(size=[13, *SHAPE[1:]]).astype("f4")
    np.save(tmp_path / "data.npy", samples[1:])
    np.save(tmp_path / "x.npy", samples[:1])
    return samples[1:]


@pytest.fixture
def run(cuboid):
    def result(model, *flags):
        cuboid("run", model, "--input=x.npy", "-o", "y.npy", CPU, *flags)
        return np.load(cuboid.folder / "y.npy")

    return result


def calibrate(cuboid, model, *flags, data="data.npy"):
    words = ["build", model, "-o", "e", "--precision=int8", f"--calibrate={data}", CPU, *flags]
    [report] = cuboid.json(*words)["calibration"]
    return report


def scales_in(path):
    header, *lines = path.read_text().splitlines()
    assert header.startswith("TRT-")
    pairs = (line.rpartition(": ")[::2] for line in lines)
    return {name: struct.unpack(">f", bytes.fromhex(bits))[0] for name, bits in pairs}


def test_an_engine_is_quantised_and_near_the_model(cuboid, tmp_path, data, run):
    model = network(tmp_path)
    report = calibrate(cuboid, model, "--tolerance=0.1")
    assert (report["integer_layers"], report["kept"]) == (["a", "b", "c"], [])
    assert (report["calibrated_samples"], report["checked_samples"]) == (9, 3)
    assert 1e-3 < relative_error(run("e"), run(model)) < 0.04
    assert sorted(report["check"][0]["dice"]) == list("01234567")


def test_the_same_scales_serve_a_gpu(cuboid, tmp_path, data):
    calibrate(cuboid, network(tmp_path), "--tolerance=0.1")
    [plan] = cuboid.json("build", "e", "-o", "gpu", "--target=sm_86")["plans"]
    assert plan["precision"] == "int8"
    assert sum(layer["tactic"].startswith("int8") for layer in plan["layers"]) == 1


def test_residuals_pools_and_skips_stay_in_one_byte(cuboid, tmp_path, run):
    def conv(name, x):
        return helper.make_node("Conv", [x, f"w{name}"], [name], name)

    nodes = [
        conv("a", "x"),
        helper.make_node("Relu", ["a"], ["stream"]),
        conv("b", "stream"),
        helper.make_node("Add", ["b", "stream"], ["sum"]),
        helper.make_node("Relu", ["sum"], ["skip"]),
        helper.make_node(
            "MaxPool", ["skip"], ["pooled"], kernel_shape=[1, 1, 3], pads=[0, 0, 1] * 2
        ),
        conv("c", "pooled"),
        helper.make_node("Concat", ["c", "skip"], ["both"], axis=1),
        conv("y", "both"),
    ]
    random = np.random.default_rng(0)
    widths = {"wa": 32, "wb": 32, "wc": 32, "wy": 64}
    weights = {k: random.normal(0, 0.15, (32, n, 1, 1, 1)).astype("f4") for k, n in widths.items()}
    shape = [32, *SHAPE[2:]]
    port = models.port("x", "f4", [1, *shape])
    model = models.save(tmp_path / "m.onnx", nodes, [port], ["y"], **weights)
    np.save(tmp_path / "data.npy", random.normal(size=[8, *shape]).astype("f4"))
    np.save(tmp_path / "x.npy", random.normal(size=[1, *shape]).astype("f4"))
    assert calibrate(cuboid, model, "--tolerance=0.2")["kept"] == []
    assert 1e-3 < relative_error(run("e"), run(model)) < 0.04
    [plan] = cuboid.json("build", "e", "-o", "gpu", "--target=sm_90")["plans"]
    ops = [layer["op"][:4].strip() for layer in plan["layers"]]
    assert ops == ["Map", "Conv", "Conv", "Pool", "Conv", "Conv"]


def test_a_gpu_leaves_layers_that_cannot_gain_in_floats(cuboid, tmp_path):
    layers = {  # filters, channels of a group, taps
        "dense": (16, 16, 3),
        "wide": (32, 16, 1),
        "each": (32, 1, 3),
        "narrow": (16, 32, 1),
        "plain": (16, 16, 1),
        "head": (16, 16, 1),
    }
    nodes, x = [], "x"
    for name, (_, channels, _) in layers.items():
        if name == "head":
            nodes.append(helper.make_node("GlobalAveragePool", [x], ["mean"]))
            x = "mean"
        groups = 32 if channels == 1 else 1
        nodes.append(helper.make_node("Conv", [x, f"w{name}"], [name], name, group=groups))
        x = name
    random = np.random.default_rng(0)
    weights = {f"w{k}": random.normal(0, 0.2, size).astype("f4") for k, size in layers.items()}
    port = models.port("x", "f4", [1, 16, 20])
    model = models.save(tmp_path / "m.onnx", nodes, [port], ["head"], **weights)
    np.save(tmp_path / "data.npy", random.normal(size=[4, 16, 20]).astype("f4"))
    flags = ["--calibrate=data.npy", "--tolerance=1", "--target=sm_86"]
    [report] = cuboid.json("build", model, "-o", "e", "--precision=int8", *flags)["calibration"]
    assert report["integer_layers"] == ["dense", "plain"]


def test_the_most_sensitive_layer_stays_in_floats(cuboid, tmp_path, data, run):
    model = network(tmp_path, outlier=300)
    report = calibrate(cuboid, model, "--tolerance=0.1", "--calibration-cache=cache")
    assert [each["layer"] for each in report["kept"]] == ["b"]
    assert report["check"][0]["lowest_dice"] >= 0.9
    assert relative_error(run("e"), run(model)) < 0.04
    np.testing.assert_array_equal(run(model, "--calibration-cache=cache"), run("e"))


def test_a_bound_that_no_layer_meets_leaves_floats(cuboid, tmp_path, data, run):
    model = network(tmp_path)
    said = cuboid("build", model, "-o", "e", "--calibrate=data.npy", "--tolerance=1e-6", CPU)
    assert "no layer can be in INT8" in said.stderr and "0 of 3 layers" in said.stdout
    assert relative_error(run("e"), run(model)) < 1e-5


def test_a_classifier_is_held_to_its_top_class(cuboid, tmp_path, data):
    [check] = calibrate(cuboid, network(tmp_path, head="GlobalMaxPool"))["check"]
    assert check["top_class"] == 1 and 0 < check["moved_probability"] <= 0.01


def test_a_float16_model_of_linear_layers(cuboid, tmp_path, run):
    random = np.random.default_rng(0)
    nodes = [
        helper.make_node("MatMul", ["x", "u"], ["hidden"]),
        helper.make_node("Relu", ["hidden"], ["active"]),
        helper.make_node("MatMul", ["active", "v"], ["y"]),
    ]
    u, v = random.normal(0, 0.2, (2, 32, 32)).astype("f2")
    port = models.port("x", "f2", ["n", "tokens", 32])
    model = models.save(tmp_path / "m.onnx", nodes, [port], ["y"], u=u, v=v)
    np.save(tmp_path / "data.npy", random.normal(size=(8, 9, 32)).astype("f2"))
    np.save(tmp_path / "x.npy", random.normal(size=(2, 5, 32)).astype("f2"))
    assert len(calibrate(cuboid, model, "--tolerance=0.05")["integer_layers"]) == 2
    assert 2e-3 < relative_error(run("e").astype("f4"), run(model).astype("f4")) < 0.05
    [plan] = cuboid.json("build", "e", "-o", "gpu", "--target=sm_75")["plans"]
    assert sum(layer["tactic"].startswith("int8") for layer in plan["layers"]) == 2


def test_each_method_gives_its_range(cuboid, tmp_path, data):
    data[0, 0, 0, 0, 0] = -40
    np.save(tmp_path / "data.npy", data)
    model, ranges = network(tmp_path), {}
    for flag in ("--calibration=max", "--percentile=99", "--calibration=entropy"):
        calibrate(cuboid, model, flag, "--tolerance=1", "--calibration-cache=cache")
        scales = scales_in(tmp_path / "cache")
        assert scales.keys() >= {"x", "a_sum", "a_out", "b_out", "c_sum"}
        ranges[flag.partition("=")[2]] = 127 * scales["x"]
        (tmp_path / "cache").unlink()
    assert ranges["max"] == pytest.approx(40)
    assert ranges["99"] == pytest.approx(2.576, abs=0.1)  # of a normal distribution
    assert 2.5 < ranges["entropy"] < 8


def test_arrays_may_come_in_any_grouping(cuboid, tmp_path, data):
    model = network(tmp_path)
    (tmp_path / "folder").mkdir()
    for i, sample in enumerate(data):
        np.savez(tmp_path / "folder" / f"{i:02}.npz", x=sample.astype("f8"))
    np.save(tmp_path / "stack.npy", data[:, None])
    reports = [calibrate(cuboid, model, data=each) for each in ("data.npy", "folder", "stack.npy")]
    assert reports[0] == reports[1] == reports[2]


def test_scans_go_through_the_recipe(cuboid, tmp_path):
    (tmp_path / "scans").mkdir()
    for i in range(2):
        scan = np.random.default_rng(i).uniform(0, 1000, (12, 14, 18))
        np.save(tmp_path / "scans" / f"{i}.npy", scan.astype("f4"))
    recipe = ["--axes=kji", "--intensity=divide:100", "--calibration=max", "--tolerance=1"]
    model = network(tmp_path, channels=1)
    report = calibrate(cuboid, model, *recipe, "--calibration-cache=cache", data="scans")
    assert (report["calibrated_samples"], report["checked_samples"]) == (8, 8)
    assert 127 * scales_in(tmp_path / "cache")["x"] == pytest.approx(10, rel=0.01)
    cuboid("segment", "e", "scans/0.npy", "-o", "labels.npy", CPU)


def test_what_cannot_be_checked_is_refused(cuboid, tmp_path, data):
    build = ["build", network(tmp_path), "-o", "e", CPU]
    np.save(tmp_path / "other.npy", data[:, :3])
    np.save(tmp_path / "nan.npy", data * np.nan)
    cuboid.refuses(*build, "--precision=int8", saying=["--calibrate DATA"])
    cuboid.refuses(*build, "--calibrate=x.npy", saying=["1 sample", "at least 2"])
    cuboid.refuses(*build, "--calibrate=other.npy", saying=["other.npy", "[1,3,6,7,9]"])
    cuboid.refuses(*build, "--calibrate=nan.npy", saying=["NaN"])
    cuboid.refuses(*build, "--calibrate=absent", saying=["absent", "not there"])
    cuboid.refuses(*build, "--calibrate=data.npy", "--precision=fp16", saying=["int8, not fp16"])
    cuboid.refuses(*build, "--calibrate=data.npy", "--calibration-cache=x.npy", saying=["TRT-"])
    assert "made up" in cuboid("bench", "m.onnx", "--precision=int8", "--repeats=1", CPU).stderr


def test_a_cache_of_tensorrts(cuboid, tmp_path, data, run):
    model, cache = network(tmp_path), tmp_path / "cache"
    clean = "TRT-7000-EntropyCalibration2\nx: 3d000000\n(Unnamed Layer* 1) [Relu]:0: 7f800000\n"
    cache.write_text(clean)
    expected = run(model, "--calibration-cache=cache")
    assert 1e-3 < relative_error(expected, run(model)) < 0.03
    cache.write_text("\ufeff" + clean.replace("\n", "\r\n\r\n").replace("3d", "3D") + "\0")
    np.testing.assert_array_equal(run(model, "--calibration-cache=cache"), expected)
    for content, words in {
        clean[:36]: "line 2",
        clean + "x: 3c000000": "second scale",
        clean + "a_out: bd000000": "positive",
        clean.replace("x:", "input:"): "no tensor of this model",
        clean + " " * (16 << 20): "limit",
    }.items():
        cache.write_text(content)
        cuboid.refuses("build", model, "-o", "e", "--calibration-cache=cache", CPU, saying=[words])


def test_trtexec_saves_int8_only_with_scales(cuboid, tmp_path, data):
    model = network(tmp_path)
    calibrate(cuboid, model, "--tolerance=0.1", "--calibration-cache=cache")
    words = ["trtexec", f"--onnx={model}", "--int8", "--skipInference"]
    assert "made up" in cuboid(*words).stderr
    for flags, precision in (([], "fp16"), (["--calib=cache"], "int8")):
        cuboid(*words, "--saveEngine=t", *flags)
        assert cuboid.json("inspect", "t")["precision"] == precision
    assert "absent" in cuboid(*words, "--calib=absent", status=1).stderr


def by_onnx_runtime(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})


def test_each_op_of_the_qoperator_format(cuboid, tmp_path, data):
    node = helper.make_node
    nodes = [
        node("Sigmoid", ["x"], ["gate"]),
        node("Mul", ["x", "gate"], ["product"]),
        node("Where", ["mask", "product", "x"], ["chosen"]),
        node("AveragePool", ["chosen"], ["pooled"], kernel_shape=[2, 2, 3], strides=[2, 2, 3]),
        node("Softmax", ["pooled"], ["y"], axis=1),
    ]
    mask = np.random.default_rng(0).random(SHAPE) < 0.7
    ports = [models.port("x", "f4", SHAPE)]
    model = onnx.load(models.save(tmp_path / "m.onnx", nodes, ports, ["y"], mask=mask))
    model.graph.output[0].CopyFrom(models.port("y", "f4", [1, 8, 3, 3, 3]))
    model.ir_version = 9

    class Reader(quantization.CalibrationDataReader):
        batches = iter({"x": sample[None]} for sample in data)

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(
        model,
        tmp_path / "q.onnx",
        Reader(),
        quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        extra_options={"ForceQuantizeNoInputCheck": True},
    )
    ops = {each.op_type for each in onnx.load(tmp_path / "q.onnx").graph.node}
    assert ops >= {f"QLinear{each.op_type}" for each in nodes}
    cuboid("run", "q.onnx", "--input=x.npy", "-o", "y.npy", CPU)
    [expected] = by_onnx_runtime(tmp_path / "q.onnx", np.load(tmp_path / "x.npy"))
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1.01 / 256, rtol=0)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", ["E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ"])
def test_fp8_rounds_and_decodes_as_its_format_says(cuboid, tmp_path, name, saturate):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, "FLOAT8" + name))
    every = np.arange(256, dtype="u1").view(dtype)
    finite = np.unique(every.astype("f4")[np.isfinite(every.astype("f4"))])
    ties = (finite[1:] + finite[:-1]) / 2
    x = np.concatenate([finite, ties, ties * 1.001, ties * 0.999, finite[-1:] * 1.2, [-1e9]]) / 4
    np.save(tmp_path / "x.npy", x := x.astype("f4"))
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "step", "zero"], ["q"], saturate=saturate),
        helper.make_node("DequantizeLinear", ["q", "step", "zero"], ["y"]),
        helper.make_node("DequantizeLinear", ["every", "step"], ["weights"]),
    ]
    constants = {"step": np.float32(0.25), "zero": np.zeros((), dtype), "every": every}
    ports = [models.port("x", "f4", x.shape)]
    model = models.save(tmp_path / "m.onnx", nodes, ports, ["y", "weights"], 21, **constants)
    cuboid("run", model, "--input=x.npy", "-o", "y.npz", CPU)
    found = np.load(tmp_path / "y.npz")
    levels = np.clip(4 * x, finite[0], finite[-1]) if saturate else 4 * x
    np.testing.assert_array_equal(found["y"], levels.astype(dtype).astype("f4") / 4)
    np.testing.assert_array_equal(found["weights"], every.astype("f4") / 4)
