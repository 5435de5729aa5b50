"""Engines and a recipe of format 1, with the labels that their release gave. Never remake them."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
from videos import noise_frames, write_video

STORED = Path(__file__).parent / "format_1"
LABELS = np.load(STORED / "labels.npz")
SCORES = np.load(STORED / "scores.npz")


def labels_by(cuboid, model, *flags):
    report = cuboid.json("segment", model, STORED / "scan.nii.gz", "-o", "l.nii.gz", *flags)
    return np.asarray(nibabel.load(cuboid.folder / "l.nii.gz").dataobj), report


@pytest.mark.parametrize("name", LABELS)
def test_an_engine_gives_the_same_labels_and_so_does_one_built_from_it(cuboid, device, name):
    old = STORED / f"{name}.engine"
    assert cuboid.json("build", old, "-o", "new.engine", device)["format"].endswith("format 2")
    assert cuboid.json("check", old)["format"].endswith("format 1")
    for engine in (old, "new.engine"):
        np.testing.assert_array_equal(labels_by(cuboid, engine, device)[0], LABELS[name])


def test_a_recipe_keeps_its_meaning_when_it_is_saved_again(cuboid):
    for flags in (["--recipe", STORED / "resampled.json", "--save-recipe=r"], ["--recipe=r"]):
        labels, report = labels_by(cuboid, STORED / "bare.engine", *flags)
        np.testing.assert_array_equal(labels, LABELS["resampled"])
        assert [label["name"] for label in report["labels"]] == ["air", "côte", None, None]


def test_what_a_recipe_leaves_out_comes_from_below_before_its_defaults(cuboid, tmp_path):
    (tmp_path / "r.json").write_text('{"format": 1}')
    labels, _ = labels_by(cuboid, STORED / "one_channel.engine", "--recipe=r.json")
    np.testing.assert_array_equal(labels, LABELS["one_channel"])


@pytest.mark.parametrize("name", SCORES)
def test_a_classifier_sees_the_same_clips(cuboid, tmp_path, name):
    video = write_video(tmp_path / "v.mkv", noise_frames(8, 24, 32))
    report = cuboid.json("classify", STORED / f"{name}.engine", video, "--device=cpu")
    np.testing.assert_allclose(report["logits"], SCORES[name], rtol=1e-4)
