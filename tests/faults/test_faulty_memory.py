"""Too little memory, on the host or the GPU: the error says how much was needed."""

import os
import re
import resource
import subprocess
import sys

import models
import nibabel
import numpy as np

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


def test_no_room_for_a_thread(cuboid, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (GIB, GIB))
        resource.setrlimit(resource.RLIMIT_STACK, (GIB, GIB))  # the size of each thread's stack

    nibabel.Nifti1Image(np.ones((4, 4, 4), "f4"), np.eye(4)).to_filename(tmp_path / "scan.nii")
    model = models.affine(tmp_path, [1, 1, "d", "h", "w"], 1, 0)
    words = ["segment", model, "scan.nii", "-o", "l.nii", "--device=cpu"]
    cuboid.refuses(*words, saying=["cannot start a thread", "ulimit"], preexec_fn=limit)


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
