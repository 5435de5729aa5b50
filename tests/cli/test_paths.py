"""Every command takes awkward names, for what it reads and what it writes."""

import shutil
import subprocess

import models
import nibabel
import numpy as np
import pytest

STEMS = [
    "a b",
    "côte 体积",
    "-dash",
    "--two",
    "a:b,c",
    'it\'s "$x" [1]*;\\',
    "50%d",
    "[x]",
    "caf\udce9",
]


@pytest.fixture(params=STEMS, ids=ascii)
def stem(request):
    return request.param


def renamed(path, name):
    return path.rename(path.with_name(name)).name


@pytest.fixture
def model(tmp_path, stem):
    """Its two classes score -x and x."""
    path = models.affine(tmp_path, [1, 1, 3, 4, 5], np.reshape([-1, 1], (2, 1, 1, 1)), 0)
    return renamed(path, stem)


@pytest.fixture
def x(tmp_path, stem):
    values = np.random.default_rng(0).normal(size=(1, 1, 3, 4, 5)).astype("f4")
    np.save(tmp_path / f"{stem}.npy", values)
    np.savez(tmp_path / f"{stem}.npz", x=values)
    return values


def test_engines_and_arrays(cuboid, tmp_path, stem, model, x):
    engine, expected = f"{stem}.engine", np.concatenate([-x, x], 1)
    cuboid("build", "-o", engine, "--device=cpu", "--", model)
    cuboid("export", "-o", f"{stem}.onnx", "--", engine)
    cuboid("export", "--for=triton", "-o", f"{stem} models", "--", engine)
    assert len(list((tmp_path / f"{stem} models").glob("*/1/model.engine"))) == 1
    for source in (engine, f"{stem}.onnx"):
        cuboid("check", "--", source)
        cuboid("inspect", "--json", "--", source)
    cuboid("bench", "--repeats=1", "--inputs", f"{stem}.npz", "--", engine)
    cuboid("run", "--input", f"x={stem}.npy", "-o", f"{stem} y.npy", "--", engine)
    np.testing.assert_array_equal(np.load(tmp_path / f"{stem} y.npy"), expected)
    cuboid("run", "--inputs", f"{stem}.npz", f"--output={stem} y.npz", "--", f"{stem}.onnx")
    np.testing.assert_array_equal(np.load(tmp_path / f"{stem} y.npz")["y0"], expected)
    cuboid("compare", "--inputs", f"{stem}.npz", "--expected", f"{stem} y.npz", "--", model)


def test_tensorrts_tools(cuboid, tmp_path, stem, model):
    cuboid("trtexec", f"--onnx={model}", f"--saveEngine={stem}.trt", "--skipInference")
    cuboid("trtexec", f"--loadEngine={stem}.trt", "--skipInference")
    cuboid("onnx2trt", "-o", f"{stem}.plan", "--", model)
    assert (tmp_path / f"{stem}.plan").read_bytes().startswith(b"\x89CUBOID")


@pytest.mark.parametrize(
    "model",
    [
        "onnx_norms/model.onnx",  # with its weights in another file
        "keras_channels_first_h5/model.h5",
        "keras_v2_archive/model.keras",
        "tf_savedmodel_tfkeras/saved_model",
    ],
)
def test_each_format(cuboid, tmp_path, cases, stem, model):
    case, name = model.split("/")
    shutil.copytree(cases / case, tmp_path / stem)
    cuboid("check", "--", f"{stem}/{name}")


def test_segment(cuboid, tmp_path, stem, model, x):
    folder = tmp_path / f"{stem} scans"
    folder.mkdir()
    nibabel.Nifti1Image(x[0, 0].T, np.eye(4)).to_filename(folder / f"{stem}.nii.gz")
    (tmp_path / f"{stem}.txt").write_text("air\nbone\n")
    flags = ["--labels", f"{stem}.txt", "--preview", f"{stem}.png", "--save-recipe", f"{stem}.json"]
    flags += ["--axes=kji", "--intensity=none"]
    scan = f"{folder.name}/{stem}.nii.gz"
    assert "bone" in cuboid("segment", *flags, "-o", f"{stem}.nii", "--", model, scan).stdout
    assert (tmp_path / f"{stem}.png").exists()
    cuboid("segment", "--recipe", f"{stem}.json", "-o", f"{stem} out", "--", model, folder.name)
    for labels in (f"{stem}.nii", f"{stem} out/{stem}.nii.gz"):
        np.testing.assert_array_equal(nibabel.load(tmp_path / labels).dataobj, x[0, 0].T > 0)


@pytest.mark.parametrize("ending", ["", ".mkv"])
def test_classify(cuboid, tmp_path, stem, ending):
    green = "-f lavfi -i color=green:size=16x16:duration=0.2 -c:v png"
    subprocess.run(f"ffmpeg -v error {green} -f matroska made".split(), cwd=tmp_path, check=True)
    video = renamed(tmp_path / "made", stem + ending)
    mean = models.helper.make_node("ReduceMean", ["x"], ["y"], axes=[2, 3, 4], keepdims=0)
    models.save(tmp_path / "m.onnx", [mean], [models.port("x", "f4", [1, 3, 2, 8, 8])], ["y"])
    (tmp_path / f"{stem}.txt").write_text("red\ngreen\nblue\n")
    said = cuboid(
        "classify",
        "--labels",
        f"{stem}.txt",
        "--top=1",
        "--preset=raw",
        "--scores=logits",
        "--",
        "m.onnx",
        video,
    ).stdout
    assert "green" in said and "blue" not in said
