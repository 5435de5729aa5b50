"""A driver or an NVRTC that is missing, broken or old. `auto` then takes the CPU, and says why."""

import os
import sysconfig
from pathlib import Path

import numpy as np
import pytest

RUN = ["--inputs=in.npz", "-o", "out.npz"]


def check_both_ways(cuboid, source, words):
    cuboid.refuses("run", source, *RUN, "--device=cuda", saying=words)
    said = cuboid("run", source, *RUN).stderr
    assert [word for word in ["using the CPU", *words] if word not in said] == [], said
    np.testing.assert_array_equal(np.load(cuboid.folder / "out.npz")["product"], np.full((4, 3), 6))


def test_no_driver(cuboid, small_model, why_no_gpu):
    if "no NVIDIA driver" not in why_no_gpu:
        pytest.skip("needs a machine without the driver")
    check_both_ways(cuboid, small_model, ["no NVIDIA driver is installed"])


def test_a_driver_that_does_not_load(cuboid, small_model, tmp_path, monkeypatch):
    (tmp_path / "libcuda.so.1").write_text("half an update")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    check_both_ways(cuboid, small_model, ["cannot be loaded", str(tmp_path / "libcuda.so.1")])


def test_a_driver_that_lacks_a_call(cuboid, small_model, driver):
    driver("ancient_driver")
    check_both_ways(cuboid, small_model, ["too old", "update it"])


@pytest.mark.parametrize(
    "status, words", [(100, "sees no GPU"), (803, "error 803"), (802, "nvidia-fabricmanager")]
)
def test_a_driver_that_does_not_start(cuboid, small_model, driver, status, words):
    driver(init_status=status)
    check_both_ways(cuboid, small_model, [words])


def test_a_gpu_that_the_environment_hides(cuboid, small_model, driver, monkeypatch):
    driver(init_status=100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    check_both_ways(cuboid, small_model, ['is "3"', "`unset CUDA_VISIBLE_DEVICES`"])


def test_a_driver_older_than_the_engine_and_nvrtc(cuboid, small_model, driver):
    cuboid("build", small_model, "-o", "net.engine", "--target=sm_80")
    cuboid("build", small_model, "-o", "stripped.engine", "--target=sm_80", "--strip")
    driver(version=11040)
    check_both_ways(
        cuboid,
        "net.engine",
        [
            "this driver is for CUDA 11",
            "newer than the driver",
            "`pip install nvidia-cuda-nvrtc-cu11",
        ],
    )
    cuboid.refuses("run", "stripped.engine", *RUN, saying=["driver is for CUDA 11", "--strip"])


def test_a_gpu_that_another_process_holds(cuboid, small_model, driver):
    driver(context_status=46)
    cuboid.refuses("run", small_model, *RUN, saying=["creating a context", "error 46"])


def test_a_kernel_that_fails_gives_no_result(cuboid, small_model, driver):
    driver()
    cuboid.refuses("run", small_model, *RUN, saying=["driver failed", "error 719"])


def test_the_nvrtc_that_fits_the_driver_or_the_gpu_is_taken(cuboid, small_model, driver):
    for target in ("sm_60", "sm_70", "sm_100", "sm_120"):
        assert target in cuboid("build", small_model, "-o", "x", f"--target={target}").stdout
    driver(version=12000)
    cuboid("build", small_model, "-o", "net.engine", "--no-tune", "--strip")
    assert cuboid.json("inspect", "net.engine", "--device=cuda")["loaded"]["device"] == "cuda:0"


def test_no_nvrtc(cuboid, small_model, driver, monkeypatch):
    cuboid("build", small_model, "-o", "net.engine", "--target=sm_80")
    driver()
    monkeypatch.setenv("CUBOID_NVRTC", "/nowhere/libnvrtc.so")
    words = ["unset CUBOID_NVRTC", '"/nowhere/libnvrtc.so"']
    check_both_ways(cuboid, small_model, words)
    cuboid.refuses("build", small_model, "-o", "x", "--target=sm_80", saying=words)
    # An engine that fits needs none.
    assert cuboid.json("inspect", "net.engine", "--device=cuda")["loaded"]["device"] == "cuda:0"


def test_nvrtc_is_found_in_a_folder_of_any_name(cuboid, small_model, tmp_path):
    packages = Path(sysconfig.get_path("purelib")).parents[1]
    odd = tmp_path / "my [côté] venv\\"
    odd.mkdir()
    (odd / "lib").symlink_to(packages)
    environment = {"VIRTUAL_ENV": str(odd), "LD_DEBUG": "files", "PATH": os.environ["PATH"]}
    said = cuboid("build", small_model, "-o", "x", "--target=sm_80", env=environment).stderr
    assert f"file={odd}/lib/" in said
