"""TensorRT's command lines, as people have typed them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

QUICK = ["--duration=0", "--warmUp=0"]
STATISTICS = "".join(
    rf"{name} = \S+ ms, " for name in ("min", "max", "mean", "median", r"percentile\(90%\)")
)


@pytest.fixture
def typed(build, cases, tmp_path):
    """Runs a line in a shell, with links of the tools' names on PATH."""
    (tmp_path / "bin").mkdir()
    for tool in ("trtexec", "onnx2trt"):
        (tmp_path / "bin" / tool).symlink_to(build / "bin" / "cuboid")

    def run(line, case, name="model.onnx"):
        shutil.copy(cases / case / "model.onnx", tmp_path / name)
        settings = {**os.environ, "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
        done = subprocess.run(
            line, shell=True, cwd=tmp_path, env=settings, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


def test_onnx2trt(typed, cuboid, tmp_path):
    done = typed("onnx2trt model.onnx -o model.trt -b 1 -d 16", "keras_resnet50_opset7_onnx")
    assert "cuboid engine" in done.stdout and "-b has no effect" in done.stderr
    assert cuboid.json("inspect", "model.trt")["precision"] == "fp16"
    assert (
        "Conv" in cuboid("onnx2trt", "-l", "-m", "plain.onnx", "-t", "m.txt", "model.onnx").stdout
    )
    assert (
        cuboid.json("check", "plain.onnx")["supported"]
        and "Conv" in (tmp_path / "m.txt").read_text()
    )
    cuboid.refuses("onnx2trt", "model.onnx", "-o", "x", "-d", "8", saying=["32 or 16"], status=2)


def test_the_performance_summary(typed):
    line = "trtexec --onnx=model.onnx --verbose --iterations=100 --fp16"
    lines = typed(line, "tf2onnx_maxpool3d_passthrough").stdout.splitlines()
    for verdict, index in (("RUNNING", 0), ("PASSED", -1)):
        assert re.fullmatch(
            rf"&&&& {verdict} TensorRT.trtexec \[cuboid [\d.]+\] # {line}", lines[index]
        )
    stamped = [
        re.fullmatch(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[[IV]\] (.*)", line)[1]
        for line in lines[1:-1]
    ]
    assert int(re.search(r"Timing trace has (\d+)", "\n".join(stamped))[1]) >= 100
    names = ["Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency"]
    patterns = [
        r"Throughput: \S+ qps",
        *(f"{name}: {STATISTICS}" for name in names),
        "Total Host Walltime",
        "Total GPU",
    ]
    summary = stamped[stamped.index("=== Performance summary ===") + 1 :]
    assert all(re.match(pattern, line) for pattern, line in zip(patterns, summary, strict=True))


def test_old_flags_are_explained(typed):
    done = typed(
        "trtexec --onnx=i3d.onnx --explicitBatch --workspace=4096 --fp16",
        "onnx_i3d_explicit_pads",
        "i3d.onnx",
    )
    assert done.stderr.count("--explicitBatch has no effect") == 1 and "4096 MiB" in done.stderr


@pytest.mark.parametrize("size", ["4096", "4096MiB", "4G", "4g", "4194304K", "4096.0"])
def test_workspace_spellings(cuboid, cases, size):
    model = cases / "onnx_conv1d" / "model.onnx"
    said = cuboid(
        "trtexec", f"--onnx={model}", f"--memPoolSize=workspace:{size},dlaSRAM:1", "--fp8", *QUICK
    ).stderr
    assert "workspace of 4096 MiB" in said and "--fp8 runs in FP16" in said


def test_open_dims_need_no_shape(cuboid, cases):
    model = cases / "onnx_dynamic_shapes" / "model.onnx"
    said = cuboid("trtexec", f"--onnx={model}", "--saveEngine=e", *QUICK).stdout
    assert re.search(r"Created input binding for \w+ with dimensions 1x\d+x\d+x\d+x\d+", said)
    assert any(
        isinstance(extent, str) for extent in cuboid.json("inspect", "e")["inputs"][0]["shape"]
    )


def test_profiles_inputs_and_exports(cuboid, cases, tmp_path):
    case = cases / "onnx_dynamic_shapes"
    ((name, data),) = np.load(case / "inputs.npz").items()
    data.tofile(tmp_path / "in:put.raw")
    shape, batch = "x".join(map(str, data.shape[1:])), len(data)
    profile = [
        f"--{kind}Shapes={name}:{n}x{shape}" for kind, n in (("min", 1), ("opt", 3), ("max", 9))
    ]
    cuboid(
        "trtexec",
        f"--onnx={case / 'model.onnx'}",
        *profile,
        "--noTF32",
        "--saveEngine=e",
        "--buildOnly",
    )
    assert f"dimensions 3x{shape}" in cuboid("trtexec", "--loadEngine=e", *QUICK).stdout

    exports = [
        f"--export{kind}={kind}.json" for kind in ("Output", "Times", "Profile", "LayerInfo")
    ]
    words = [
        "trtexec",
        "--loadEngine=e",
        f"--shapes=*:{batch}x{shape}",
        f"--loadInputs='{name}':in:put.raw",
        *QUICK,
    ]
    said = cuboid(*words, *exports, "--iterations=7", "--dumpProfile").stdout
    outputs, times, layers, _ = (
        json.loads((tmp_path / flag.partition("=")[2]).read_text()) for flag in exports
    )
    for output in outputs:
        expected = np.load(case / "expected.npz")[output["name"]]
        assert output["dimensions"] == "x".join(map(str, expected.shape))
        np.testing.assert_allclose(output["values"], expected.ravel(), atol=1e-4)
    assert len(times) == 7 and all(run["latencyMs"] >= run["computeMs"] > 0 for run in times)
    assert layers[0] == {"count": 7} and "=== Profile (7 iterations ) ===" in said
    assert sum(layer["percentage"] for layer in layers[1:]) == pytest.approx(100)
    data[:, :1, :1].tofile(tmp_path / "in:put.raw")
    assert f"which is {data.nbytes}" in cuboid(*words, status=1).stderr


@pytest.mark.parametrize(
    "words, reason",
    [
        (["--onnx=absent.onnx"], "No such file"),
        (["--onnx=m.onnx", "--fp17"], "Unknown option: --fp17"),
        (["--onnx", "m.onnx"], "after ="),
        (["--onnx=m.onnx", "--shapes=nope:1x2"], "the inputs are wave"),
        (["--onnx=m.onnx", "--workspace=4X"], "4096MiB"),
        (
            ["--onnx=m.onnx", "--inputIOFormats=fp16:dhwc8", "--loadInputs=wave:x"],
            "cannot be honoured",
        ),
        (["--uff=m.uff", "--uffInput=x,3,4,5"], "--onnx=model.pb"),
    ],
)
def test_failures(cuboid, cases, tmp_path, words, reason):
    shutil.copy(cases / "onnx_conv1d" / "model.onnx", tmp_path / "m.onnx")
    done = cuboid("trtexec", *words, status=1)
    assert (
        done.stdout.splitlines()[-1].startswith("&&&& FAILED TensorRT.trtexec")
        and reason in done.stderr
    )


def test_the_script_in_the_docs(build, cases, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "tensorrt.md").read_text()
    (script,) = (
        block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "cuboid" in block
    )
    case = cases / "onnx_c3d"
    shutil.copy(case / "model.onnx", tmp_path)
    np.save(tmp_path / "clip.npy", *np.load(case / "inputs.npz").values())
    settings = {**os.environ, "PYTHONPATH": str(build / "python")}
    subprocess.run(
        [sys.executable, "-c", script + "np.save('y', scores)"],
        cwd=tmp_path,
        env=settings,
        check=True,
    )
    outputs = np.load(case / "expected.npz")
    expected = np.stack([outputs["logits"], outputs["probabilities"]])
    np.testing.assert_allclose(
        np.load(tmp_path / "y.npy"), expected, atol=2e-2 * np.abs(expected).max()
    )
