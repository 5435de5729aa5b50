"""Folders of scans."""

import numpy as np
from small_networks import export, load, save, segmenter, smooth_volume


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
