"""A disk that is full or read-only, a kill in the middle of a write, and a flipped bit."""

import os
import signal

import models
import nibabel
import numpy as np
import pytest

WRITERS = {
    "net.engine": "build {r3d} -o {file}",
    "out.npz": "run affine.onnx --input x.npy -o {file}",
    "out.npy": "run affine.onnx --input x.npy -o {file}",
    "plain.onnx": "export {r3d} -o {file}",
    "labels.nii": "segment affine.onnx scan.nii -o {file}",
    "labels.nii.gz": "segment affine.onnx scan.nii -o {file}",
    "logits.nii": "segment affine.onnx scan.nii -o l.nii --logits {file}",
    "logits.nii.gz": "segment affine.onnx scan.nii -o l.nii --logits {file}",
    "preview.png": "segment affine.onnx scan.nii -o l.nii --preview {file}",
    "prepared.npy": "segment affine.onnx scan.nii -o l.nii --dump-prepared {file}",
}


@pytest.fixture
def r3d(cases):
    return cases / "onnx_r3d" / "model.onnx"


@pytest.mark.usefixtures("as_stored")
@pytest.mark.parametrize("name", WRITERS)
def test_a_disk_that_fills_up_keeps_the_older_file(cuboid, tmp_path, disk, r3d, name):
    voxels = np.random.default_rng(0).normal(size=(48, 48, 48)).astype("f4")
    np.save(tmp_path / "x.npy", voxels[None, None])
    nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(tmp_path / "scan.nii")
    models.affine(tmp_path, [1, 1, "d", "h", "w"], np.reshape([-1, 1], (2, 1, 1, 1)), 0)
    (disk.path / name).write_text("older")
    disk.fill(free_bytes=4096)
    before = disk.contents()
    words = [word.format(r3d=r3d, file=disk.path / name) for word in WRITERS[name].split()]
    cuboid.refuses(*words, "--device=cpu", saying=[name, "No space left on device"])
    assert disk.contents() == before


def test_a_full_disk_leaves_no_part_of_a_triton_model(cuboid, disk, r3d):
    disk.fill(free_bytes=4096)
    words = ["export", r3d, "--for=triton", "--device=cpu", "-o", disk.path / "models"]
    cuboid.refuses(*words, saying=["No space left on device"])
    assert [path.name for path in disk.contents()] == ["filler"]


def test_a_read_only_disk_is_named(cuboid, disk, r3d):
    disk.remount("ro")
    cuboid.refuses("build", r3d, "-o", disk.path / "net.engine", saying=["net.engine", "Read-only"])


def test_a_full_standard_output_is_a_failure(cuboid, small_model):
    def redirect():
        os.dup2(os.open("/dev/full", os.O_WRONLY), 1)

    cuboid.refuses("inspect", small_model, saying=["standard output"], preexec_fn=redirect)


@pytest.mark.parametrize("command", ["build", "export"])
def test_a_kill_while_writing_keeps_the_older_file(cuboid, killed, r3d, tmp_path, command):
    cuboid(command, r3d, "-o", "result", "--device=cpu")
    size = (tmp_path / "result").stat().st_size
    older = (tmp_path / "result").read_bytes()[:100]
    (tmp_path / "result").write_bytes(older)
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_RDWR))
        names = "*"
    except OSError:  # such a file system keeps a hidden part
        names = "[!.]*"
    for written in (0, size // 2, size - 1):
        assert killed(command, written, r3d, "result", "device=cpu") == -signal.SIGXFSZ
        assert {path.name: path.read_bytes() for path in tmp_path.glob(names)} == {"result": older}
    assert killed(command, size, r3d, "result", "device=cpu") == 0
    assert cuboid.json("check", "result")["supported"]


@pytest.mark.parametrize("flag", ["--device=cpu", "--target=sm_80"])
def test_a_flipped_bit_in_an_engine_is_never_run(cuboid, small_model, tmp_path, flag):
    cuboid("build", small_model, "-o", "net.engine", flag)
    whole = (tmp_path / "net.engine").read_bytes()
    # The first 8 bytes say that it is an engine, and the next 4 which format it has.
    for place in [*range(0, 48, 4), *np.linspace(48, len(whole) - 1, 30, dtype=int)]:
        flipped = bytearray(whole)
        flipped[place] ^= 1 << place % 8
        (tmp_path / "net.engine").write_bytes(flipped)
        words = ["net.engine", "damaged"] if place >= 12 else ["net.engine"]
        cuboid.refuses("run", "net.engine", "--inputs=in.npz", "-o", "out.npz", saying=words)
