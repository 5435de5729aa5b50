"""What trtexec and onnx2trt replace, and what they leave behind."""

import os
import re
import shutil
import signal
import subprocess

import numpy as np
import onnx
import pytest

TRTEXEC = ["trtexec", "--onnx=m.onnx", "--duration=0", "--warmUp=0"]
EXPORTS = [f"--export{kind}" for kind in ("Times", "Output", "Profile", "LayerInfo")]
WRITERS = [[*TRTEXEC, f"{flag}={{}}"] for flag in [*EXPORTS, "--saveEngine"]]
WRITERS += [["onnx2trt", "m.onnx", flag, "{}"] for flag in ("-o", "-m", "-t")]
IDS = [" ".join(words[-2:]) for words in WRITERS]


@pytest.fixture(autouse=True)
def files(cases, tmp_path):
    model = onnx.load(cases / "onnx_conv1d" / "model.onnx")
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    shutil.copy(cases / "onnx_conv1d" / "inputs.npz", tmp_path / "scan")
    (tmp_path / "link").symlink_to("m.onnx")
    (tmp_path / "labels.json").write_text('{"labels": {"count": 1}}')


def fails(cuboid, words, reason):
    before = cuboid.contents()
    assert reason in cuboid(*words, status=1).stderr
    assert cuboid.contents() == before


@pytest.mark.parametrize("words", WRITERS, ids=IDS)
def test_no_input_or_other_kind_is_replaced(cuboid, words):
    for victim in "m.onnx", "link":
        fails(cuboid, [word.format(victim) for word in words], "is also an input")
    for victim in "m.data", "scan", "labels.json":
        fails(cuboid, [word.format(victim) for word in words], "a file that is not")


@pytest.mark.parametrize("words", WRITERS, ids=IDS)
def test_its_own_kind_is_replaced_with_the_same_permissions(cuboid, tmp_path, words):
    words, path = [word.format("out") for word in words], tmp_path / "out"
    cuboid(*words)
    path.chmod(0o640)
    before = path.stat().st_ino
    cuboid(*words)
    assert path.stat().st_ino != before and path.stat().st_mode & 0o777 == 0o640


def test_two_outputs_need_two_files(cuboid):
    fails(cuboid, [*TRTEXEC, "--saveEngine=a", "--exportTimes=./a"], "another output")
    fails(cuboid, ["onnx2trt", "m.onnx", "-o", "a", "-t", "a"], "another output")
    cuboid(*TRTEXEC, "--exportTimes=/dev/null", "--exportOutput=/dev/null")


def test_an_engine_is_not_named_as_a_model(cuboid):
    fails(cuboid, [*TRTEXEC, "--saveEngine=new.onnx"], '"new.onnx"')
    fails(cuboid, ["onnx2trt", "m.onnx", "-o", "new.onnx"], '"new.onnx"')


def test_a_failure_replaces_nothing(cuboid):
    words = [*TRTEXEC, "--saveEngine=e", "--exportLayerInfo=layers"]
    cuboid(*words)
    fails(cuboid, [*words, "--fp16", "--loadInputs=wave:scan"], "with no header")
    fails(cuboid, ["onnx2trt", "m.onnx", "-d", "16", "-o", "e", "-t", "absent/t"], "cannot write")


def test_dumped_tensors(cuboid, tmp_path):
    words = [*TRTEXEC, "--dumpRawBindingsToFile"]
    cuboid(*words)
    (given,) = tmp_path.glob("*.input.*.raw")
    np.ones(given.stat().st_size // 4, "f4").tofile(given)
    cuboid(*words, f"--loadInputs=wave:{given.name}")
    assert (np.fromfile(given, "f4") == 1).all()
    fails(cuboid, [*words, f"--loadInputs=wave:{given}", "--inputIOFormats=int32:chw"], "honoured")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_endless_run_leaves_nothing_when_stopped(cuboid, tmp_path, stop):
    (tmp_path / "tmp").mkdir()
    with subprocess.Popen(
        [cuboid.program, *TRTEXEC, "--duration=-1", "--exportTimes=times"],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(tmp_path / "tmp")},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    ) as process:
        assert any("until it is stopped" in line for line in process.stderr)
        held = list((tmp_path / "tmp").glob("*/*"))
        process.send_signal(stop)
        assert process.wait() == -stop
    assert held and list((tmp_path / "tmp").iterdir()) == [] and (tmp_path / "times").exists()


def test_rarer_flags(cuboid):
    flags = ["--explicitPrecision", "--markDebug=a,b", "--layerPrecisions=/norm*:fp32,*:fp16"]
    done = cuboid(*TRTEXEC, "--timeDeserialize", *flags)
    assert re.search(r"deserialization time = \S+ milliseconds", done.stdout)
    assert "Throughput" not in done.stdout
    for part in "--explicitPrecision has no", "--markDebug has no", '"/norm*", which no node':
        assert part in done.stderr
