"""Usage, statuses, and the reports of check, inspect and bench."""

import resource
from pathlib import Path

import models
import numpy as np
import pytest


@pytest.fixture
def model(tmp_path):
    return models.sum_and_product(tmp_path)


def test_help_and_version(cuboid):
    assert "segment" in cuboid("--help").stdout
    assert "--tune-shape" in cuboid("build", "--help").stdout
    assert cuboid("--version").stdout.startswith("cuboid 0.")
    cuboid.refuses(saying=["Usage"], status=2)


@pytest.mark.parametrize(
    "words, word",
    [
        (["convert", "m"], "convert"),
        (["build", "m"], "--output"),
        (["bench", "m", "--fast"], "--fast"),
        (["bench", "m", "--device", "tpu"], "cuda:N"),
        (["bench", "m", "--device", "cuda:-1"], "cuda:N"),
        (["bench", "m", "--precision", "int4"], "fp16"),
        (["bench", "m", "--shape", "1x3"], "video=1x3"),
        (["bench", "m", "--shape", "a=1,3"], "video=1x3"),
        (["bench", "m", "--shape", "a=-1x3"], "video=1x3"),
        (["bench", "m", "--threads", "many"], "threads"),
        (["bench", "m", "--repeats", "0"], "repeats"),
        (["build", "m", "-o", "e", "--target", "hopper"], "sm_90"),
        (["segment", "m", "s", "-o", "l.nii", "--intensity", "ct"], "zscore"),
    ],
)
def test_wrong_usage_has_status_2(cuboid, words, word):
    cuboid.refuses(*words, saying=[word], status=2)


@pytest.mark.parametrize("command", ["check", "inspect", "bench"])
def test_a_missing_model_is_named(cuboid, command):
    cuboid.refuses(command, "absent.onnx", saying=["absent.onnx", "No such file"])


def test_an_output_that_cannot_be_written_is_named(cuboid, model, tmp_path):
    (tmp_path / "folder").mkdir()
    cuboid.refuses("build", model, "-o", "no/such/net.engine", saying=["no/such/net.engine"])
    cuboid.refuses("build", model, "-o", "folder", saying=["folder", "directory"])
    cuboid.refuses("build", model, "-o", model.name, saying=["also an input"])


def test_a_failed_write_keeps_the_older_file(cuboid, cases, tmp_path):
    (tmp_path / "net.engine").write_text("older")
    cuboid.refuses(
        *["build", cases / "onnx_r3d" / "model.onnx", "--device=cpu", "-o", "net.engine"],
        saying=["net.engine", "too large"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )


def test_a_shape_for_an_unknown_input_is_refused(cuboid, model):
    for flag in ("--shape", "--tune-shape"):
        cuboid.refuses("bench", model, flag, "c=1x3", saying=['"c"'])


def test_asking_for_a_missing_gpu_fails(cuboid, model):
    cuboid("bench", model, "--device", "cuda:99", status=1)


def test_check_lists_every_unsupported_node(cuboid, cases):
    model = cases / "refuse_onnx_unknown_ops" / "model.onnx"
    report = cuboid.json("check", model, status=1)
    assert report["supported"] is False
    assert len(report["problems"]) == 3
    text = cuboid("check", model, status=1).stdout
    for problem in report["problems"]:
        assert problem["node"] in text and problem["op"] in text and problem["advice"] in text


def test_check_passes_a_good_model(cuboid, model):
    assert "Every node is supported" in cuboid("check", model).stdout


def test_inspect_shows_ports_and_layers(cuboid, model):
    report = cuboid.json("inspect", model)
    assert report["inputs"][1] == {"name": "b", "type": "float32", "shape": ["n", 3]}
    assert [port["name"] for port in report["outputs"]] == ["sum", "product"]
    assert any("adder" in layer["nodes"] for layer in report["loaded"]["layers"])
    text = cuboid("inspect", model, "--shape", "a=4x3,b=4x3").stdout
    assert "float32[4,3]" in text and "multiplier" in text


def test_bench_reports_times_and_memory(cuboid, model):
    report = cuboid.json("bench", model, "--device=cpu", "--tune-shape=a=5x3", "--repeats=7")
    assert (report["device"], report["precision"], report["repeats"]) == ("cpu", "fp32", 7)
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"] <= report["max_ms"]
    assert report["inputs"][1]["shape"] == [5, 3]
    assert report["peak_bytes"] >= 4 * 5 * 3 * 4


def test_bench_takes_given_inputs(cuboid, model, tmp_path):
    np.savez(tmp_path / "in.npz", a=np.ones((6, 3), "f4"), b=np.ones((6, 3), "f4"))
    report = cuboid.json("bench", model, "--inputs", "in.npz", "--repeats=1")
    assert report["outputs"][0]["shape"] == [6, 3]


def test_a_profile_names_the_layers(cuboid, cases):
    bench = ["bench", cases / "onnx_c3d" / "model.onnx", "--profile", "--repeats=1"]
    heaviest = max(cuboid.json(*bench)["layers"], key=lambda layer: layer["flops"])
    assert "Conv" in heaviest["op"] and heaviest["tactic"] and heaviest["nodes"]
    assert heaviest["tflop_per_s"] == pytest.approx(heaviest["flops"] / heaviest["ms"] / 1e9)
    assert "TFLOP/s" in cuboid(*bench).stdout


def test_the_cpu_takes_bf16_or_says_that_it_cannot(cuboid, model):
    bench = ["bench", model, "--device=cpu", "--precision=bf16", "--repeats=1"]
    is_native = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    assert cuboid.json(*bench)["precision"] == ("bf16" if is_native else "fp32")
    assert ("computes in FP32" in cuboid(*bench).stderr) != is_native


def test_the_cpu_says_that_it_ignores_the_precision(cuboid, model):
    bench = ["bench", model, "--device=cpu", "--precision=fp16", "--repeats=1"]
    assert "the CPU computes in FP32" in cuboid(*bench).stderr
    assert cuboid.json(*bench)["precision"] == "fp32"
    assert cuboid(*bench, "--quiet").stderr == ""


def test_auto_says_which_device_it_took(cuboid, model):
    assert "note: using " in cuboid("bench", model, "--repeats=1").stderr
