"""What `check --for` says of each version's parser."""

import json
import math

import onnx
import pytest

VERSIONS = ["5.1", "7.0", "7.2", "8.2", "8.6", "10"]
VOLUME = "float[1,2,4,6,6] x"


def refusing(cuboid, model):
    """For each version that refuses the model, its problems."""
    reports = {}
    for version in VERSIONS:
        done = cuboid("check", model, f"--for=tensorrt-{version}", "--json", status=None)
        reports[version] = json.loads(done.stdout)["problems"]
        assert done.returncode == bool(reports[version])
    return {version: problems for version, problems in reports.items() if problems}


def weights(*shape):
    count = math.prod(shape)
    return f"float[{','.join(map(str, shape))}] w = {{{','.join(['0.5'] * count)}}}"


RULES = {
    "depth_pad": (11, VOLUME, "int64[10] p = {0,0,1,0,0,0,0,1,0,0}", "Pad(x, p)", "7.2", True),
    "plane_pad": (11, VOLUME, "int64[10] p = {0,0,0,1,1,0,0,0,1,1}", "Pad(x, p)", "7.0", True),
    "channels_last_pad": (9, "float[1,4,4,3] x", "", "Pad<pads=[0,1,1,0,0,1,1,0]>(x)", "7.2", True),
    "wrap_pad": (
        19,
        "float[2,4] x",
        "int64[4] p = {0,1,0,1}",
        'Pad<mode="wrap">(x, p)',
        "8.6",
        True,
    ),
    "dilated_pool": (
        11,
        VOLUME,
        "",
        "MaxPool<kernel_shape=[2,2,2], dilations=[1,2,2]>(x)",
        "10",
        True,
    ),
    "uneven_average": (
        11,
        VOLUME,
        "",
        "AveragePool<kernel_shape=[3,3,3], pads=[1,1,1,0,0,0]>(x)",
        "8.2",
        True,
    ),
    "unet_upsampler": (
        11,
        VOLUME,
        weights(2, 1, 3, 3, 3),
        "ConvTranspose<strides=[2,2,2], pads=[1,1,1,1,1,1], output_padding=[1,1,1]>(x, w)",
        "8.2",
        True,
    ),
    "even_upsampler": (
        11,
        VOLUME,
        weights(2, 1, 2, 2, 2),
        "ConvTranspose<strides=[2,2,2]>(x, w)",
        "5.1",
        False,
    ),
    "instance_norm": (11, VOLUME, weights(2), "InstanceNormalization(x, w, w)", "7.2", True),
    "trilinear": (
        11,
        VOLUME,
        "float[0] r = {}, float[5] s = {1,1,2,2,2}",
        'Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, r, s)',
        "7.2",
        True,
    ),
    "hard_swish": (14, VOLUME, "", "HardSwish(x)", "8.2", True),
    "int64": (11, "int64[3] x", "", "Add(x, x)", "8.6", True),
    "grid_sample": (20, VOLUME + ", float[1,2,2,2,3] g", "", "GridSample(x, g)", "10", False),
}


@pytest.mark.parametrize("name", RULES)
def test_a_rule_holds_up_to_its_version(cuboid, tmp_path, name):
    opset, inputs, constants, node, last, mendable = RULES[name]
    header = f'<ir_version: 8, opset_import: ["" : {opset}]>'
    text = f"{header} g ({inputs}) => (y) <{constants}> {{ y = {node} }}"
    onnx.save(onnx.parser.parse_model(text.replace(" <> ", " ")), tmp_path / "m.onnx")
    found = refusing(cuboid, "m.onnx")
    assert list(found) == VERSIONS[: VERSIONS.index(last) + 1]
    assert {problem["mendable"] for problem in found[last]} == {mendable}
    status = 0 if mendable else 1
    cuboid("export", "m.onnx", "-o", "plain.onnx", f"--for=tensorrt-{last}", status=status)


@pytest.mark.parametrize(
    "name, version, words",
    [
        ("onnx_i3d_explicit_pads", "7.0", "(Pad)"),
        ("onnx_unbatched_maxpool3d", "8.2", "batch axis"),
        ("tf2onnx_maxpool3d_passthrough", "10", "no MaxPool3D"),
        ("keras_resnet50_opset7_onnx", "5.1", "channels-last"),
    ],
)
def test_the_failures_that_users_report(cuboid, cases, name, version, words):
    said = cuboid(
        "check", cases / name / "model.onnx", f"--for=tensorrt-{version}", status=1
    ).stdout
    assert words in said and f"cuboid export --for tensorrt-{version} mends it" in said


def test_another_format_needs_exporting(cuboid, cases):
    model = cases / "keras_unet3d_h5" / "model.h5"
    (problem,) = cuboid.json("check", model, "--for=tensorrt-8.2", status=1)["problems"]
    assert "only ONNX" in problem["reason"] and problem["mendable"]
