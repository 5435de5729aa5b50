"""Folders of scans."""

import csv
import gzip

import nibabel
import numpy as np
import pytest
from small_networks import export, load, save, segmenter, smooth_volume

pytestmark = pytest.mark.usefixtures("as_stored")


def test_a_bad_file_does_not_stop_the_others(cuboid, tmp_path, device):
    model = export(segmenter(), tmp_path / "net.onnx", (1, 1, 8, 8, 8), open_axes=(2, 3, 4))
    scans = tmp_path / "les scans é"
    scans.mkdir()
    for name, shape in {"-a": (9, 8, 7), "c": (5, 11, 6), "e": (6, 6, 13)}.items():
        save(scans / f"{name}.nii.gz", smooth_volume(shape))
    (scans / "b.nii.gz").write_bytes((scans / "c.nii.gz").read_bytes()[:500])
    save(scans / "d.nii", np.full((4, 4, 4), np.nan, "f4"))
    (scans / "notes.txt").write_text("not a scan")

    words = ["segment", model, scans, "-o", "out/labels", "--preview=out/pictures", device]
    report = cuboid.json(*words, status=1)
    truncated, nan = (failure["error"] for failure in report["failures"])
    assert "truncated" in truncated and "NaN" in nan
    assert sorted(path.name for path in (tmp_path / "out" / "pictures").iterdir()) == [
        "-a.png",
        "c.png",
        "e.png",
    ]
    for name in ("-a", "c", "e"):
        cuboid("segment", model, scans / f"{name}.nii.gz", "-o", "alone.nii", device)
        batched = load(tmp_path / "out" / "labels" / f"{name}.nii.gz")
        np.testing.assert_array_equal(batched, load(tmp_path / "alone.nii"))
    assert "3 scans segmented, 2 failed" in cuboid(*words, status=1).stdout


@pytest.mark.parametrize("flags", [[], ["--memory=1G"]])
def test_a_result_that_cannot_be_written_is_its_own_cases_failure(cuboid, tmp_path, flags):
    model = export(segmenter(), tmp_path / "net.onnx", (1, 1, 8, 8, 8))
    (tmp_path / "in").mkdir()
    for seed, name in enumerate("abcd"):
        save(tmp_path / "in" / f"{name}.nii", smooth_volume((8, 8, 8), seed))
    (tmp_path / "in" / "c.nii").write_bytes(b"lost")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "b.nii.gz").symlink_to("/dev/full")
    words = ["segment", model, "in", "-o", "out", "--output-ending=.nii.gz", "--volumes=ml.csv"]
    report = cuboid.json(*words, *flags, status=1)
    assert [case["scans"] for case in report["cases"]] == [["in/a.nii"], ["in/d.nii"]]
    assert [case["scans"] for case in report["failures"]] == [["in/b.nii"], ["in/c.nii"]]
    assert "No space" in report["failures"][0]["error"]
    _, *rows = csv.reader((tmp_path / "ml.csv").read_text().splitlines())
    assert {row[0] for row in rows} == {"a.nii.gz", "d.nii.gz"}


def test_nnunet_names_are_channels(cuboid, tmp_path):
    model = export(segmenter(2), tmp_path / "net.onnx", (1, 2, 8, 8, 8))
    (tmp_path / "in").mkdir()
    paths = [
        save(tmp_path / "in" / f"liver_7_{i:04}.nii.gz", smooth_volume((9, 9, 9), i))
        for i in (0, 1)
    ]
    cuboid("segment", model, "in", "-o", "out")
    cuboid("segment", model, *paths, "-o", "alone.nii")
    np.testing.assert_array_equal(
        load(tmp_path / "out" / "liver_7.nii.gz"), load(tmp_path / "alone.nii")
    )


def test_results_never_replace_the_scans(cuboid, tmp_path):
    model = export(segmenter(), tmp_path / "net.onnx", (1, 1, 8, 8, 8))
    (tmp_path / "in").mkdir()
    cuboid.refuses("segment", model, "in", "-o", "out", saying=["holds no"])
    save(tmp_path / "in" / "a.nii.gz", smooth_volume((9, 9, 9)))
    cuboid.refuses("segment", model, "in", "-o", "./in/", saying=["replace the scans"])
    cuboid.refuses("segment", model, "in", "-o", "l.nii.gz", saying=["must name a folder"])


def test_every_file_that_could_be_a_scan_is_accounted_for(cuboid, tmp_path):
    model = export(segmenter(), tmp_path / "net.onnx", (1, 1, 8, 8, 8))
    folder, voxels = tmp_path / "in", smooth_volume((9, 9, 9))
    for inner in ("series", "notes"):
        (folder / inner).mkdir(parents=True)
    content = save(folder / "a.nii", voxels).read_bytes()
    (folder / "b.NII.GZ").write_bytes(gzip.compress(content))
    nibabel.Nifti1Pair(voxels, np.eye(4)).to_filename(folder / "c.hdr")
    for ending in ("hdr", "img"):
        (folder / f"c.{ending}").rename(folder / f"c.{ending.upper()}")
    strays = [".hidden.nii", "IM0001", "d.mnc", "e.VTK", "f.img", "g.nii.bak", "series/1.dcm"]
    for name in [*strays, "._a.nii", "a.png", ".DS_Store"]:
        (folder / name).write_bytes(content)
    for name in ("README", "a.json", "a.bval", "notes/seen.md"):
        (folder / name).write_text("text")

    for _ in range(2):  # the results of the first run lie among the scans
        report = cuboid.json("segment", model, "in", "-o", "in/out", status=1)
        named = [failure["scans"] for failure in report["failures"]]
        assert named == [[f"in/{name.split('/')[0]}"] for name in strays]
    first, *others = (load(folder / "out" / f"{name}.nii.gz") for name in "abc")
    assert all((other == first).all() for other in others)


def test_a_result_replaces_neither_another_nor_what_is_no_label_map(cuboid, tmp_path):
    model = export(segmenter(), tmp_path / "net.onnx", (1, 1, 8, 8, 8))
    for name in ("in/a.nii", "in/a_logits.nii", "in/b.nii", "out/b.nii.gz"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        save(tmp_path / name, smooth_volume((9, 9, 9)))
    report = cuboid.json("segment", model, "in", "-o", "out", "--logits=out", status=1)
    twice, taken = (failure["error"] for failure in report["failures"])
    assert "two results" in twice and "is there already" in taken
    assert load(tmp_path / "out" / "a_logits.nii.gz").shape == (9, 9, 9, 4)
    np.testing.assert_array_equal(load(tmp_path / "out" / "b.nii.gz"), smooth_volume((9, 9, 9)))
