"""Every case, exported and run elsewhere."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from other_runtime import run_checked

COUNTED = ["onnx_mask_point_prompts", "onnx_nms_people", "onnx_slice_at_given_corner"]
CASES = {
    path.parent.name: case
    for path in sorted((Path(__file__).parents[1] / "cases").glob("*/case.json"))
    if "refuse" not in (case := json.loads(path.read_text())) and path.parent.name not in COUNTED
}
OPSETS = {"5.1": 9, "7.0": 11, "7.2": 11, "8.2": 13, "8.6": 17, "10": 17}
# No TensorRT has a 5-D GridSample or a pool's indices.
BEYOND_TENSORRT = {
    "onnx_voxelmorph": "GridSample",
    "onnx_maxpool_indices": "indices",
    "onnx_gridsample3d_plugin_name": "GridSample",
}
NEWER_THAN_8_2 = ("onnx_deformconv", "onnx_mask", "onnx_roialign")


def export_and_run(cuboid, cases, name, *flags):
    case, folder = CASES[name], cases / name
    for inputs in sorted(folder.glob("inputs*.npz")):
        feeds = dict(np.load(inputs))
        pins = [f"--shape={key}={'x'.join(map(str, feeds[key].shape))}" for key in feeds]
        if case.get("pin_shapes") or inputs.name == "inputs.npz":
            words = [*case.get("args", []), *flags, *(pins if case.get("pin_shapes") else [])]
            if name.startswith("onnx_roialign"):  # random boxes name images outside the batch
                words.append(f"--inputs={inputs}")
            cuboid("export", folder / case["model"], "-o", "plain.onnx", *words)
        results = run_checked(cuboid.folder / "plain.onnx", feeds)
        for key, expected in np.load(folder / inputs.name.replace("inputs", "expected")).items():
            # ONNX Runtime's own InstanceNormalization loses a large mean.
            tolerance = (
                1 if name == "onnx_norms_large_mean" else max(case.get("tolerance", 0), 1e-3)
            )
            atol = tolerance * np.abs(expected).max() if expected.dtype.kind == "f" else 0
            assert results[key].shape == expected.shape
            np.testing.assert_allclose(results[key], expected, atol=atol, rtol=0)
    return onnx.load(cuboid.folder / "plain.onnx")


@pytest.mark.parametrize("name", CASES)
def test_standard_onnx(cuboid, cases, name):
    export_and_run(cuboid, cases, name)


@pytest.mark.parametrize("name", COUNTED)
def test_counts_are_not_written(cuboid, cases, name):
    model = cases / name / "model.onnx"
    cuboid.refuses("export", model, "-o", "plain.onnx", saying=["depend on the data"])


@pytest.mark.parametrize("version", ["7.0", "7.2", "8.2", "10"])
@pytest.mark.parametrize("name", CASES)
def test_for_tensorrt(cuboid, cases, name, version):
    target = f"--for=tensorrt-{version}"
    if name in BEYOND_TENSORRT:
        model = cases / name / "model.onnx"
        return cuboid.refuses(
            "export", model, "-o", "plain.onnx", target, saying=[BEYOND_TENSORRT[name]]
        )
    if version != "10" and name.startswith(NEWER_THAN_8_2):
        model = cases / name / "model.onnx"
        return cuboid.refuses("export", model, "-o", "plain.onnx", target, saying=["later target"])
    if version == "7.0" and name.startswith("onnx_dynamic_shapes"):  # it has no such Resize
        model = cases / name / "model.onnx"
        return cuboid.refuses("export", model, "-o", "plain.onnx", target, saying=["--shape"])
    model = export_and_run(cuboid, cases, name, target)
    assert model.opset_import[0].version == OPSETS[version]
    assert cuboid.json("check", "plain.onnx", target)["problems"] == []


@pytest.mark.parametrize(
    "name", ["keras_resnet50_opset7_onnx", "keras_mobilenet2d_h5", "onnx_resnet2d"]
)
def test_for_the_oldest_tensorrt(cuboid, cases, name):
    export_and_run(cuboid, cases, name, "--for=tensorrt-5.1")
    assert cuboid.json("check", "plain.onnx", "--for=tensorrt-5.1")["supported"]


def test_a_keras_model_becomes_the_usual_layers(cuboid, cases):
    ops = [
        node.op_type
        for node in export_and_run(cuboid, cases, "keras_resnet50_narrow_h5").graph.node
    ]
    assert ops.count("Transpose") <= 1 and "Mul" not in ops and "Max" not in ops
    assert ops.count("Conv") > ops.count("Add") and "Relu" in ops


def test_quantisation_stays_explicit(cuboid, cases):
    ops = {node.op_type for node in export_and_run(cuboid, cases, "onnx_qdq_int8").graph.node}
    assert {"QuantizeLinear", "DequantizeLinear"} <= ops


def test_an_engine_exports_as_its_model_does(cuboid, cases, tmp_path):
    model = cases / "onnx_c3d" / "model.onnx"
    cuboid("build", model, "-o", "net.engine", "--device=cpu")
    cuboid("export", model, "-o", "a.onnx")
    cuboid("export", "net.engine", "-o", "b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_nothing_is_written_unless_the_two_agree(cuboid, cases):
    model = cases / "onnx_norms" / "model.onnx"
    cuboid.refuses(
        "export", model, "-o", "x.onnx", "--for=tensorrt-7.0", "--tolerance=0", saying=["off by"]
    )
