"""Too little memory, on the host or the GPU: the error says how much was needed."""

import os
import re
import resource
import shutil
import subprocess
import sys

import h5py
import models
import nibabel
import numpy as np
import pytest

GIB = 1 << 30
GOES_ON = """
import sys, numpy as np, cuboid
engine = cuboid.load("outer.onnx", device=sys.argv[1])
for side in (3, 1 << 20, 3):
    try:
        print(engine(np.ones((side, 1), "f4"), np.ones((1, side), "f4")).sum().round())
    except cuboid.OutOfMemoryError as error:
        print(error)
"""


def limited(kind, size):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (size, size))}


def outer_model(folder):
    """Small inputs and a small output, around a tensor of rows times columns."""
    nodes = [
        models.helper.make_node("Mul", ["a", "b"], ["outer"]),
        models.helper.make_node("Softmax", ["outer"], ["shares"]),
        models.helper.make_node("ReduceSum", ["shares", "axes"], ["y"]),
    ]
    inputs = [models.port("a", "f4", ["rows", 1]), models.port("b", "f4", [1, "columns"])]
    return models.save(folder / "outer.onnx", nodes, inputs, ["y"], axes=np.int64([1]))


def run_outer(folder, side):
    np.savez(folder / "in.npz", a=np.ones((side, 1), "f4"), b=np.ones((1, side), "f4"))
    return ["run", outer_model(folder), "--inputs=in.npz", "-o", "out.npz"]


def test_more_than_the_machine_has(cuboid, tmp_path, device):
    cuboid.refuses(*run_outer(tmp_path, 500_000), device, saying=["out of memory", "iB is needed"])


def test_more_than_the_process_may_have(cuboid, tmp_path):
    words = [*run_outer(tmp_path, 1 << 14), "--device=cpu", "--threads=1"]
    limit = limited(resource.RLIMIT_AS, GIB)
    cuboid.refuses(*words, saying=["out of host memory", "GiB more was needed"], **limit)


def test_a_file_too_large_to_map(cuboid, tmp_path):
    with open(tmp_path / "model.onnx", "wb") as file:
        file.truncate(GIB)
    said = cuboid("check", "model.onnx", status=1, **limited(resource.RLIMIT_AS, GIB)).stderr
    assert 'out of host memory: 1.0 GiB more was needed to map "model.onnx"' in said


@pytest.mark.usefixtures("as_stored")
@pytest.mark.parametrize("job", [("segment", "scan.nii", "-o", "l.nii"), ("bench",)])
def test_no_room_for_a_thread(cuboid, tmp_path, job):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (GIB, GIB))
        resource.setrlimit(resource.RLIMIT_STACK, (GIB, GIB))  # the size of each thread's stack

    nibabel.Nifti1Image(np.ones((4, 4, 4), "f4"), np.eye(4)).to_filename(tmp_path / "scan.nii")
    model = models.affine(tmp_path, [1, 1, "d", "h", "w"], 1, 0, ("Sigmoid", {}))
    words = [job[0], model, *job[1:], "--device=cpu", "--threads=2"]
    cuboid.refuses(*words, saying=["cannot start a thread", "ulimit"], preexec_fn=limit)


@pytest.mark.parametrize("model", ["onnx_monai_unet/model.onnx", "keras_unet3d_h5/model.h5"])
def test_every_limit_gives_a_result_or_says_that_memory_ran_out(cuboid, cases, model):
    def attempt(mebibytes, *words):
        return cuboid(*words, status=None, **limited(resource.RLIMIT_AS, mebibytes << 20))

    starts = next(n for n in range(32, 4096, 4) if attempt(n, "--version").returncode == 0)
    inputs = (cases / model).with_name("inputs.npz")
    words = [
        "run",
        cases / model,
        "--inputs",
        inputs,
        "-o",
        "out.npz",
        "--device=cpu",
        "--threads=2",
    ]
    for mebibytes in range(starts + 1, starts + 512):
        done = attempt(mebibytes, *words)
        if done.returncode == 0:
            break
        assert done.returncode == 1 and re.search("error: .*out of (host )?memory", done.stderr)
    assert done.returncode == 0


def test_weights_that_unpack_to_more_than_there_is_are_not_called_damaged(cuboid, cases, tmp_path):
    shutil.copy(cases / "keras_unet3d_h5" / "model.h5", tmp_path)
    with h5py.File(tmp_path / "model.h5", "a") as file:
        file.create_dataset("large", data=np.ones(GIB // 2, "u1"), compression=1, chunks=(1 << 20,))
    limit = limited(resource.RLIMIT_AS, GIB // 2)
    cuboid.refuses("check", "model.h5", saying=["out of host memory"], **limit)


def test_a_small_gpu(cuboid, tmp_path, driver):
    driver(memory_bytes=GIB)
    words = ["Stand-in is out of memory", "GiB is needed", "1.0 GiB of 1.0 GiB is free"]
    cuboid.refuses(*run_outer(tmp_path, 1 << 15), saying=words)


def test_an_engine_goes_on_after_a_shape_too_large(build, tmp_path, device):
    outer_model(tmp_path)
    lines = subprocess.check_output(
        [sys.executable, "-c", GOES_ON, device.partition("=")[2]],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(build / "python")},
        text=True,
    ).splitlines()
    assert lines[::2] == ["3.0", "3.0"] and re.search(r"[\d.]+ TiB is needed", lines[1])
