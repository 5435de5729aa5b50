"""`cuboid selftest` where it cannot pass, and on a GPU. tests/cuda runs it in the emulator."""

import pytest


def test_without_a_gpu_it_says_what_to_do(cuboid, why_no_gpu):
    if "no NVIDIA driver" not in why_no_gpu:
        pytest.skip("needs a machine without the driver")
    cuboid.refuses("selftest", saying=["needs an NVIDIA GPU", "no NVIDIA driver", "nvidia-smi"])


def test_it_takes_neither_the_cpu_nor_a_model(cuboid):
    cuboid.refuses("selftest", "--device=cpu", saying=["is for a GPU", "cuboid bench"])
    cuboid.refuses("selftest", "model.onnx", saying=["model.onnx"], status=2)


def test_kernels_that_do_not_run_are_reported(cuboid, driver):
    driver()
    said = cuboid("selftest", "--precision=tf32", status=1).stdout
    assert [part for part in ["WRONG", "error 719", "bug report"] if part not in said] == []
    assert " right " not in said


def test_a_gpu_passes(cuboid, gpu):
    report = cuboid.json("selftest")
    assert {"fp32", "fp16"} <= {test["precision"] for test in report["tests"]}
    assert all(test["is_right"] and test["floor_ms"] > 0 for test in report["tests"])
