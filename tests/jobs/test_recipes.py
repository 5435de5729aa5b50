"""Recipes in files and engines, and the other files that people type."""

import json

import numpy as np
import pytest
from PIL import Image
from small_networks import export, load, save, segmenter, smooth_volume

FLAGS = [
    "--axes=ijk",
    "--orient=LIA",
    "--spacing=1.5",
    "--intensity=ct:-100,400,50,80",
    "--window=8",
    "--mirror=1",
]
NAMES = "air\ncôte\nliver\nspleen\n"
# As format 2 was first released. It must keep its meaning.
FORMAT_2 = """{
  "format": 2,
  "axes": "ijk",
  "intensity": "ct:-100,400,50,80",
  "mirror": "1",
  "orient": "LIA",
  "spacing": "1.5",
  "window": "8",
  "labels": {
    "0": "air",
    "1": "côte",
    "2": "liver",
    "3": "spleen"
  }
}
"""
PLAIN = ["--axes=kji", "--intensity=none"]
AS_SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "spaces": lambda text: ("\n " + text.replace("\n", " \t\n ") + "\n").encode(),
}


@pytest.fixture
def segment(cuboid, tmp_path):
    export(segmenter(), tmp_path / "net.onnx", (1, 1, 8, 8, 8), open_axes=(2, 3, 4))
    save(tmp_path / "scan.nii", smooth_volume((17, 15, 9)), (1, 1, 2))

    def run(*flags, model="net.onnx"):
        report = cuboid.json("segment", model, "scan.nii", "-o", "l.nii", "--device=cpu", *flags)
        return report["applied"], report["labels"], load(tmp_path / "l.nii").tolist()

    return run


def test_a_recipe_is_saved_and_stored(cuboid, tmp_path, segment):
    (tmp_path / "names.txt").write_text(NAMES)
    expected = segment(*FLAGS, "--labels=names.txt", "--save-recipe=saved.json")
    assert (tmp_path / "saved.json").read_text() == FORMAT_2
    assert segment("--recipe=saved.json") == expected
    cuboid("build", "net.onnx", "-o", "net.engine", "--device=cpu", "--recipe=saved.json")
    assert "--orient=LIA" in cuboid("inspect", "net.engine").stdout
    cuboid("build", "net.engine", "-o", "again.engine", "--device=cpu")
    assert segment(model="again.engine") == expected
    changed = segment("--mirror=false", model="again.engine")
    assert changed == segment(*FLAGS[:-1], "--labels=names.txt") != expected


@pytest.mark.parametrize("how", AS_SAVED)
def test_typed_files_read_the_same_however_they_are_saved(tmp_path, segment, how):
    (tmp_path / "plain.json").write_text(FORMAT_2)
    (tmp_path / "typed.json").write_bytes(AS_SAVED[how](FORMAT_2))
    (tmp_path / "names").write_bytes(AS_SAVED[how](NAMES))
    expected = segment("--recipe=plain.json")
    assert segment("--recipe=typed.json") == segment(*FLAGS, "--labels=names") == expected


@pytest.mark.parametrize("how", AS_SAVED)
def test_plans_read_the_same_however_they_are_saved(tmp_path, segment, how):
    configuration = {
        "patch_size": [8, 8, 8],
        "spacing": [1.5, 1, 1],
        "normalization_schemes": ["ZScoreNormalization"],
        "use_mask_for_norm": [False],
    }
    files = {
        "plans.json": {
            "transpose_forward": [0, 1, 2],
            "configurations": {"3d_fullres": configuration},
        },
        "dataset.json": {"labels": {"background": 0, "côte": 1, "liver": 2, "spleen": 3}},
    }
    results = []
    for encode in (str.encode, AS_SAVED[how]):
        for name, content in files.items():
            (tmp_path / name).write_bytes(encode(json.dumps(content, indent=1, ensure_ascii=False)))
        results.append(segment("--plans=plans.json", "--mirror"))
    assert results[0] == results[1] and "côte" in str(results[0][1])


def test_a_recipe_may_use_json_values_comments_and_a_last_comma(tmp_path, segment):
    typed = '{"spacing": [1.5, 1, 2], // mm\n "mirror": true, "window": 8, "orient": " ras ",}'
    (tmp_path / "typed.json").write_text(typed)
    flags = ["--spacing=1.5x1x2", "--mirror", "--window=8", "--orient=RAS"]
    assert segment("--recipe=typed.json", *PLAIN) == segment(*flags, *PLAIN)


@pytest.mark.parametrize("flag", ["--recipe", "--plans", "--labels"])
@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_refused(cuboid, tmp_path, segment, flag, encoding):
    (tmp_path / "typed").write_bytes(FORMAT_2.encode(encoding))
    words = ["segment", "net.onnx", "scan.nii", "-o", "l.nii", flag, "typed"]
    cuboid.refuses(*words, saying=["save it as UTF-8"])


def test_a_preparation_is_never_guessed(cuboid, tmp_path, segment):
    cuboid("build", "net.onnx", "-o", "net.engine", "--device=cpu")
    (tmp_path / "r.json").write_text('{"spacing": 2}')
    for model in ("net.onnx", "net.engine"):
        words = ["segment", model, "scan.nii", "-o", "l.nii", "--recipe=r.json"]
        cuboid.refuses(*words, saying=["--axes ijk", "MONAI", "--axes kji", "--intensity zscore"])
        cuboid.refuses(*words, "--intensity=zscore", saying=["--axes ijk"])
        cuboid.refuses(*words, "--axes=ijk", saying=["--intensity zscore"])


@pytest.mark.parametrize(
    "content, words",
    [
        ('{"format": 3}', ["format 3", "update"]),
        ('{"window": [8, 8], "mirror": 1}', ['no "format"']),
        ('{"spaceing": 1}', ["spaceing", "spacing"]),
        ('{"overlap": 1.5}', ["overlap", "1.5"]),
        ('{"size": 8, "size": 9}', ["twice"]),
        ("{\n'size': 8}", ["line 2"]),
        (json.dumps({"configurations": {}}), ["--plans"]),
    ],
)
def test_a_bad_recipe_is_refused(cuboid, tmp_path, segment, content, words):
    (tmp_path / "bad.json").write_text(content)
    command = ["segment", "net.onnx", "scan.nii", "-o", "l.nii", "--recipe=bad.json"]
    cuboid.refuses(*command, saying=["bad.json", *words])


def test_an_ensemble_has_one_recipe(cuboid, segment):
    for name, spacing in [("a", "1.5"), ("same", "1.50x1.5x1.5"), ("coarse", "3")]:
        cuboid("build", "net.onnx", "-o", name, "--device=cpu", *PLAIN, "--spacing", spacing)
    alone = segment(model="a")[2]
    assert segment("--ensemble=same", "--ensemble=net.onnx", model="a")[2] == alone
    assert segment("--ensemble=coarse", "--spacing=1.5", model="a")[2] == alone
    words = ["segment", "a", "scan.nii", "-o", "l.nii", "--ensemble=coarse"]
    cuboid.refuses(*words, saying=['"a" and "coarse" differ in "spacing"'])


def test_mirrored_axes_after_a_space_are_not_taken_for_a_scan(cuboid, segment):
    words = ["segment", "net.onnx", "scan.nii", "-o", "l.nii", "--mirror", "0,2"]
    cuboid.refuses(*words, saying=["--mirror=0,2"])


def test_volumes_are_in_millilitres(segment):
    for label in segment(*PLAIN)[1]:
        assert label["ml"] == pytest.approx(label["voxels"] * 0.002)


def test_the_preview_shows_labels_where_they_lie(cuboid, tmp_path):
    import torch

    voxels = np.zeros((40, 40, 20), "f4")
    voxels[2:12, 28:38, 2:7] = 3  # i points left, so this is right, in front and low
    save(tmp_path / "scan.nii", voxels, (-1, 1, 2))
    model = export(torch.nn.ReLU(), tmp_path / "same.onnx", (1, 1, 20, 40, 40))
    cuboid(
        "segment", model, "scan.nii", "-o", "l.nii", "--preview=p.png", "--scores=labels", *PLAIN
    )
    pixels = np.asarray(Image.open(tmp_path / "p.png")).astype(int)[:320]  # above the legend
    panels = np.split(np.ptp(pixels, axis=-1) > 0, 3, axis=1)
    centres = [np.argwhere(panel).mean(0) / len(panel) for panel in panels]
    np.testing.assert_allclose(centres, [[0.175, 0.825], [0.775, 0.825], [0.775, 0.825]], atol=0.01)


def test_steps_run_in_their_order(cuboid, tmp_path, segment):
    voxels = load(tmp_path / "scan.nii").copy()
    voxels[:4] = voxels[:, -3:] = -500
    save(tmp_path / "scan.nii", voxels)
    steps = ["intensity ct:-100,400", "crop-nonzero", "intensity", "size 15x12x9"]
    recipe = {"axes": "ijk", "steps": steps, "intensity": "minmax", "crop-to-size": True}
    (tmp_path / "r.json").write_text(json.dumps(recipe))
    segment(
        "--recipe=r.json", "--intensity=zscore", "--dump-prepared=p.npy", "--save-recipe=s.json"
    )
    kept = voxels[4:, :-3].clip(-100, 400)
    expected = np.pad((kept - kept.mean()) / kept.std(), [(1, 1), (0, 0), (0, 0)])
    np.testing.assert_allclose(np.load(tmp_path / "p.npy")[0, 0], expected, atol=1e-5)
    labels = load(tmp_path / "l.nii")
    assert labels[4:, :-3].any() and not labels[:4].any() and not labels[:, -3:].any()
    assert json.loads((tmp_path / "s.json").read_text())["steps"] == steps

    words = ["segment", "net.onnx", "scan.nii", "-o", "l.nii", "--recipe=r.json"]
    cuboid.refuses(*words, "--spacing=2", saying=['"spacing"', '"steps"'])
    cuboid.refuses(*words, "--steps=intensity; size", saying=['"size" has no value'])
    cuboid.refuses(*words, "--steps=spacing 1; spacing 2", saying=["once"], status=2)
    cuboid.refuses(*words, "--steps=blur", saying=["crop-nonzero"], status=2)
