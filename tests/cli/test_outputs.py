"""An output replaces only an older result of its kind, and a failure replaces nothing."""

import os
import resource
import shutil
import stat

import models
import nibabel
import numpy as np
import onnx
import pytest

pytestmark = pytest.mark.usefixtures("as_stored")

VOXELS = np.random.default_rng(0).integers(0, 2, (4, 5, 6)).astype("u1")
SEGMENT = "segment m.onnx scan.nii -o l.nii"
WRITERS = {
    "net.engine": "build m.onnx -o {}",
    "out.npy": "run m.onnx --input x.npy -o {}",
    "out.npz": "run m.onnx --input x.npy -o {}",
    "plain.onnx": "export m.onnx -o {}",
    "labels.nii.gz": "segment m.onnx scan.nii -o {}",
    "labels.npy": "segment m.onnx scan.nii -o {}",
    "scores.nii": SEGMENT + " --logits {}",
    "scores.npy": SEGMENT + " --logits {}",
    "view.png": SEGMENT + " --preview {}",
    "dump.npy": SEGMENT + " --dump-prepared {}",
    "recipe.json": SEGMENT + " --save-recipe {}",
}


@pytest.fixture(autouse=True)
def files(tmp_path):
    levels = np.reshape([-1, 1], (2, 1, 1, 1))
    model = models.affine(tmp_path, [1, 1, "d", "h", "w"], levels, -levels / 2)
    external = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    onnx.save(onnx.load(model), tmp_path / "m.onnx", **external)
    np.save(tmp_path / "x.npy", np.float32(VOXELS)[None, None])
    np.save(tmp_path / "raw.npy", VOXELS)
    nibabel.Nifti1Image(VOXELS, np.eye(4)).to_filename(tmp_path / "scan.nii")
    nibabel.Nifti1Pair(VOXELS, np.eye(4)).to_filename(tmp_path / "pair.hdr")
    (tmp_path / "r.json").write_text('{"format": 2, "intensity": "none"}')
    (tmp_path / "names.txt").write_text("a\nb\n")


@pytest.mark.parametrize("name", WRITERS)
def test_an_older_result_is_replaced_and_keeps_its_permissions(cuboid, tmp_path, name):
    words = [*WRITERS[name].format(name).split(), "--device=cpu"]
    cuboid(*words)
    for mode in (0o600, 0o664):
        (tmp_path / name).chmod(mode)
        with open(tmp_path / name) as older:
            cuboid(*words)
            assert os.fstat(older.fileno()).st_nlink == 0
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == mode


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("other", ["scan.nii", "raw.npy", "affine.onnx", "pair.img"])
def test_a_file_of_another_kind_is_never_replaced(cuboid, tmp_path, name, other):
    shutil.copy(tmp_path / other, tmp_path / name)
    words = [*WRITERS[name].format(name).split(), "--device=cpu"]
    cuboid.refuses(*words, saying=[name, "is there already"])


@pytest.mark.parametrize(
    "line",
    [
        "build m.onnx -o m.data",
        "export m.onnx -o m.data",
        "run m.onnx --input x.npy -o m.data",
        "run m.onnx --input x.npy -o x.npy",
        "build m.onnx --recipe r.json -o r.json",
        "build m.onnx --labels names.txt -o names.txt",
        SEGMENT + " --labels names.txt --save-recipe names.txt",
        SEGMENT + " --recipe r.json --save-recipe ./r.json",
        SEGMENT + " --ensemble affine.onnx --scores logits --save-recipe affine.onnx",
        "segment m.onnx pair.hdr -o l.nii --save-recipe pair.img",
        SEGMENT + " --save-recipe l.nii",
        SEGMENT + " --logits ./l.nii",
        SEGMENT + " --logits s.npy --dump-prepared here/s.npy",
    ],
)
def test_an_output_is_neither_an_input_nor_another_output(cuboid, tmp_path, line):
    (tmp_path / "here").symlink_to(".")
    cuboid.refuses(*line.split(), "--device=cpu", saying=[line.split()[-1], "name"])


def test_weights_in_an_array_are_an_input_too(cuboid, tmp_path):
    np.save(tmp_path / "weights.npy", np.fromfile(tmp_path / "m.data", "f4"))
    model = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = "weights.npy"
        elif entry.key == "offset":
            entry.value = str(128 + int(entry.value))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    files = cuboid.json("check", "m.onnx")["files"]
    assert sorted(map(os.path.normpath, files)) == ["m.onnx", "weights.npy"]
    cuboid.refuses("run", "m.onnx", "--input=x.npy", "-o", "weights.npy", saying=["also an input"])


def test_a_failure_replaces_none_of_the_results(cuboid, tmp_path):
    extras = ["--preview=p.png", "--save-recipe=saved.json", "--device=cpu"]
    cuboid("segment", "m.onnx", "raw.npy", "-o", "l.npy", *extras)
    np.save(tmp_path / "large.npy", np.ones((64, 64, 64), "u1"))

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    words = ["segment", "m.onnx", "large.npy", "-o", "l.npy", *extras, "--window=32"]
    cuboid.refuses(*words, saying=["l.npy", "too large"], preexec_fn=limit)


@pytest.mark.parametrize("name", ["downloaded.onnx", "model.H5", "graph.pb"])
def test_an_engine_cannot_pass_for_a_model(cuboid, tmp_path, name):
    cuboid.refuses("build", "m.onnx", "-o", name, saying=[name, ".engine"])
    cuboid("build", "m.onnx", "-o", "net.engine", "--device=cpu")
    (tmp_path / "net.engine").rename(tmp_path / name)
    for words in (["check"], ["run", "--input=x.npy", "-o", "y.npy"], ["export", "-o", "p.onnx"]):
        cuboid.refuses(words[0], name, *words[1:], saying=[name, "named as a model"])
