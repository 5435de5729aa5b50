"""What is written beside the labels, and a folder's run that resumes."""

import csv
import json
import os
import zipfile

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scan_files import LABELS, SPACING, TO_RAS, VOXELS, logits_of, nearest_level_model, refuses


def save(path, voxels=VOXELS, affine=TO_RAS):
    path.parent.mkdir(exist_ok=True)
    nibabel.Nifti1Image(voxels.T, affine).to_filename(path)


def load(path):
    return np.asarray(nibabel.load(path).dataobj).T


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def model(tmp_path):
    return nearest_level_model(tmp_path / "net.onnx")


def test_probabilities_are_the_softmax_and_background_outside_a_crop(cuboid, tmp_path, model):
    save(tmp_path / "in" / "a.nii", np.pad(VOXELS, 1))
    powers = np.exp(logits_of(VOXELS))
    right = np.zeros((4, 7, 8, 9))
    right[0] = 1
    right[:, 1:-1, 1:-1, 1:-1] = powers / powers.sum(0)
    words = ["segment", model, "in", "-o", "out", "--crop-nonzero", "--probabilities=out"]
    cuboid(*words)
    assert_allclose(load(tmp_path / "out" / "a_probabilities.nii.gz"), right, rtol=1e-4)
    for _ in range(2):
        cuboid(*words, "--scores-ending=.npz")
    assert zipfile.ZipFile(tmp_path / "out" / "a.npz").testzip() is None
    assert_allclose(np.load(tmp_path / "out" / "a.npz")["probabilities"], right, rtol=1e-4)
    np.savez(tmp_path / "own.npz", probabilities=[1], more=[2])
    refuses(cuboid, "in/a.nii", "--probabilities=own.npz", saying=["is there already"])


@pytest.mark.parametrize("then", [(), ("Sigmoid",)])
def test_regions_get_one_sigmoid(cuboid, tmp_path, then):
    save(tmp_path / "a.nii")
    model = nearest_level_model(tmp_path / "net.onnx", 1, *then)
    cuboid("segment", model, "a.nii", "-o", "l.nii", "--regions=1,2,3,4", "--probabilities=p.npy")
    assert_allclose(np.load(tmp_path / "p.npy"), 1 / (1 + np.exp(-logits_of(VOXELS))), atol=1e-5)


def test_probabilities_are_not_made_of_unknown_scores(cuboid, tmp_path):
    save(tmp_path / "a.nii")
    model = nearest_level_model(tmp_path / "net.onnx", 1, "Sin")
    words = ["segment", model, "a.nii", "-o", "l.nii", "--probabilities=p.npy"]
    cuboid.refuses(*words, saying=["--scores"])


def test_a_mask_for_each_label_under_a_harmless_name(cuboid, tmp_path, model):
    voxels = np.minimum(VOXELS, 300)
    save(tmp_path / "a.nii", voxels)
    (tmp_path / "names.json").write_text(json.dumps(["air", "../Up", "../up", "absent"]))
    cuboid("segment", model, "a.nii", "-o", "l.nii", "--masks=m", "--labels=names.json")
    names = ["_._Up.nii", "_._up_2.nii", "absent.nii"]
    assert sorted(os.listdir(tmp_path / "m")) == names
    for label, name in enumerate(names, 1):
        assert_array_equal(load(tmp_path / "m" / name), logits_of(voxels).argmax(0) == label)
    save(tmp_path / "m" / "label_1.nii")
    refuses(cuboid, "a.nii", "--masks=m", saying=["label_1.nii", "is there already"])


def test_no_mask_is_left_from_an_earlier_run(cuboid, tmp_path, model):
    for voxels in (VOXELS, np.minimum(VOXELS, 300)):
        save(tmp_path / "in" / "a.nii", voxels)
        cuboid("segment", model, "in", "-o", "out", "--masks=out")
        mask = load(tmp_path / "out" / "a" / "label_3.nii.gz")
        assert_array_equal(mask, logits_of(voxels).argmax(0) == 3)


def test_the_table_of_volumes_keeps_text_as_text(cuboid, tmp_path, model):
    for name in ("=a", 'b, "c"'):
        save(tmp_path / "in" / f"{name}.nii")
    (tmp_path / "names.json").write_text(json.dumps(["air", "@fat", 'x, "y"', "bone"]))
    cuboid("segment", model, "in", "-o", "out", "--volumes=out/v.csv", "--labels=names.json")
    rows = rows_of(tmp_path / "out" / "v.csv")
    assert [row["file"] for row in rows] == 4 * ["'=a.nii.gz"] + 4 * ['b, "c".nii.gz']
    assert [row["name"] for row in rows] == 2 * ["air", "'@fat", 'x, "y"', "bone"]
    for row in rows:
        count = (int(row["label"]) == LABELS).sum()
        assert int(row["voxels"]) == count
        assert float(row["ml"]) == pytest.approx(count * SPACING.prod() / 1000)
    cuboid("segment", model, "in/=a.nii", "-o", "l.nii", "--volumes=one.csv")
    assert [row["ml"] for row in rows_of(tmp_path / "one.csv")] == [row["ml"] for row in rows[:4]]
    (tmp_path / "own.csv").write_text("id,age\n")
    refuses(cuboid, "in/=a.nii", "--volumes=own.csv", saying=["is there already"])


def test_a_run_resumes_with_what_is_missing_or_out_of_date(cuboid, tmp_path, model):
    for shift, name in enumerate("abcde"):
        save(tmp_path / "in" / f"{name}.nii", VOXELS + np.int16(50 * shift))
    words = ["segment", model, "in", "-o", "out", "--volumes=v.csv", "--preview=out"]

    def segmented(*flags):
        return "".join(case["scans"][0][3] for case in cuboid.json(*words, *flags)["cases"])

    assert segmented() == "abcde"
    whole = (tmp_path / "v.csv").read_text()
    assert segmented("--part=1/2") == "bd"
    assert segmented("--resume") == "ace"  # their rows were missing
    assert segmented("--resume") == ""
    (tmp_path / "out" / "a.nii.gz").unlink()
    (tmp_path / "out" / "b.png").unlink()
    os.utime(tmp_path / "out" / "d.nii.gz", (0, 0))
    assert segmented("--resume") == "abd"
    assert (tmp_path / "v.csv").read_text() == whole
    assert "0 scans segmented, 5 kept from before, 0 failed" in cuboid(*words, "--resume").stdout
    refuses(cuboid, "in/a.nii", "--resume", saying=["for a folder"])


def test_the_preview_marks_the_sides_and_names_the_labels(cuboid, tmp_path, model):
    voxels = np.full((9, 9, 9), -600, "i2")
    voxels[4, 4, 4] = 200
    save(tmp_path / "a.nii", voxels, np.eye(4))
    np.save(tmp_path / "a.npy", voxels)
    (tmp_path / "names.txt").write_text("air\nfat\nleft kidney\nbone\n")

    def preview(*words):
        cuboid("segment", model, *words, "-o", "l.nii", "--preview=p.png")
        return np.asarray(Image.open(tmp_path / "p.png")).astype(int)

    marked, bare = preview("a.nii", "--labels=names.txt"), preview("a.npy")
    white = (marked == 255).all(-1)
    left, right = white[150:170, :20], white[150:170, 300:320]
    # An L has a foot and no head, and an R has a head.
    left, right = (letter[letter.any(1)].sum(1) for letter in (left, right))
    assert left[0] < left[-1] and right[0] > left[0]
    assert not bare[150:170, :20].any()  # an array has no sides
    legend = marked[320:]
    [swatch] = np.unique(legend[np.ptp(legend, axis=-1) > 0], axis=0)
    assert_allclose(marked[160, 160], 0.55 * 255 + 0.45 * swatch, atol=2)
    assert white[320:].sum() > 3 * (bare[320:] == 255).all(-1).sum() > 0
