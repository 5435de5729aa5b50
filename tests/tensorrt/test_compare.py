"""`compare`, and the flag that it prints."""

import shlex

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper


@pytest.fixture
def planted(tmp_path):
    """Six convolutions. The third leaves FP16's range, and the fourth comes back."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for i, gain in enumerate([1, 1, 3e5, 1 / 3e5, 1, 1]):
        values = (gain * random.normal(0, 0.07, (16, 16, 3, 3, 3))).astype("f4")
        weights.append(numpy_helper.from_array(values, f"w{i}"))
        nodes.append(
            helper.make_node("Conv", [f"x{i}", f"w{i}"], [f"c{i}"], f"block {i},conv", pads=[1] * 6)
        )
        nodes.append(helper.make_node("Relu", [f"c{i}"], [f"x{i + 1}"], f"relu{i}"))
    port = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, [1, 16, 6, 7, 8])
    graph = helper.make_graph(nodes, "g", [port], [onnx.ValueInfoProto(name="x6")], weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m.onnx"
    )
    np.save(tmp_path / "x.npy", random.normal(size=(1, 16, 6, 7, 8)).astype("f4"))
    return "m.onnx"


def test_an_overflow_is_found_and_mended(cuboid, planted, device):
    words = ["compare", planted, "--precision=fp16", "--input=x.npy", device]
    report = cuboid.json(*words, status=1)
    assert report["first"]["nodes"] == "block 2,conv + relu2" and report["first"]["overflows"]
    assert report["simulated"] == device.endswith("cpu")
    (flag,) = shlex.split(cuboid(*words, status=1).stdout.splitlines()[-1])
    assert flag == "--layerPrecisions=block 2*conv:fp32,relu2:fp32,block 3*conv:fp32,relu3:fp32"
    assert 1e-5 < cuboid.json(*words, flag)["outputs"][0]["error"] < 3e-3


def test_the_flag_mends_an_engine(gpu, cuboid, tmp_path, planted):
    kept = cuboid.json("compare", planted, "--precision=fp16", status=1)["remedy"][
        "layer_precisions"
    ]

    def result(model, *flags):
        cuboid("run", model, "--input=x.npy", "-o", "y.npy", *flags)
        return np.load(tmp_path / "y.npy")

    expected = result(planted, "--device=cpu")
    assert not np.isfinite(result(planted, "--precision=fp16")).all()
    cuboid(
        "trtexec",
        f"--onnx={planted}",
        "--fp16",
        f"--layerPrecisions={kept}",
        "--saveEngine=e",
        "--skipInference",
    )
    assert np.abs(result("e") - expected).max() < 5e-3 * expected.max()


@pytest.mark.parametrize(
    "precision, low, high", [("tf32", 1e-5, 3e-3), ("bf16", 1e-3, 3e-2), ("fp32", 0, 1e-5)]
)
def test_wider_ranges_agree(cuboid, planted, device, precision, low, high):
    report = cuboid.json("compare", planted, f"--precision={precision}", "--input=x.npy", device)
    assert report["first"] is None and low <= report["outputs"][0]["error"] <= high


@pytest.mark.parametrize(
    "flag", ["--precision=fp16", "--precision=bf16", "--layer-precisions=*:fp16"]
)
def test_random_data_gives_no_verdict(cuboid, cases, flag):
    case = cases / "onnx_conv1d"
    words = ["compare", case / "model.onnx", "--device=cpu", flag]
    report = cuboid.json(*words, status=1)
    assert (report["agrees"], report["data"], report["simulated"]) == (None, "random", True)
    said = cuboid(*words, status=1).stdout
    assert "--inputs" in said and "agree" not in said
    assert cuboid.json(*words, "--inputs", case / "inputs.npz")["agrees"] is True


def test_random_data_can_show_a_fault(cuboid, planted):
    words = ["compare", planted, "--precision=fp16", "--device=cpu"]
    assert cuboid.json(*words, status=1)["agrees"] is False
    assert "On random data, this flag" in cuboid(*words, status=1).stdout


@pytest.mark.parametrize("entries", ["conv:fp32,*:fp16", "*:fp16,conv:fp32"])
def test_an_exact_name_beats_a_wildcard(cuboid, tmp_path, planted, entries):
    model = onnx.load(tmp_path / planted)
    model.graph.node[0].name = "conv"
    onnx.save(model, tmp_path / planted)

    def error(listed):
        flags = ["--device=cpu", "--outputs=c0", "--input=x.npy", "--layerPrecisions", listed]
        return cuboid.json("compare", planted, *flags)["outputs"][0]["error"]

    assert error(entries) == 0 < error("c*:fp32,*:fp16")


def test_expected_outputs(cuboid, cases, tmp_path):
    case = cases / "onnx_c3d"
    words = ["compare", case / "model.onnx", "--inputs", case / "inputs.npz", "--expected"]
    assert cuboid.json(*words, case / "expected.npz")["agrees"]
    np.savez(
        tmp_path / "other.npz",
        **{key: 2 * value for key, value in np.load(case / "expected.npz").items()},
    )
    assert cuboid.json(*words, "other.npz", status=1)["expected"][0]["error"] == pytest.approx(
        0.5, abs=1e-3
    )


def test_a_name_that_matches_nothing_is_refused(cuboid, planted):
    cuboid.refuses("build", planted, "-o", "e", "--layer-precisions=rel0*:fp32", saying=["rel0*"])
