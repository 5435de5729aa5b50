"""Recipes in files and engines, and the other files that people type."""

import json

import numpy as np
import pytest
from PIL import Image
from small_networks import export, load, save, segmenter, smooth_volume

FLAGS = [
    "--orient=LIA",
    "--spacing=1.5",
    "--intensity=ct:-100,400,50,80",
    "--window=8",
    "--mirror=1",
]
# As format 1 was first released. It must keep its meaning.
FORMAT_1 = """{
  "format": 1,
  "intensity": "ct:-100,400,50,80",
  "mirror": "1",
  "orient": "LIA",
  "spacing": "1.5",
  "window": "8",
  "labels": {
    "0": "air",
    "1": "côte"
  }
}
"""
AS_SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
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
    (tmp_path / "names.txt").write_text("air\ncôte\n")
    expected = segment(*FLAGS, "--labels=names.txt", "--save-recipe=saved.json")
    assert (tmp_path / "saved.json").read_text() == FORMAT_1
    assert segment("--recipe=saved.json") == expected
    cuboid("build", "net.onnx", "-o", "net.engine", "--device=cpu", "--recipe=saved.json")
    assert "--orient=LIA" in cuboid("inspect", "net.engine").stdout
    cuboid("build", "net.engine", "-o", "again.engine", "--device=cpu")
    assert segment(model="again.engine") == expected
    changed = segment("--mirror=false", model="again.engine")
    assert changed == segment(*FLAGS[:-1], "--labels=names.txt") != expected


@pytest.mark.parametrize("how", AS_SAVED)
def test_typed_files_read_the_same_however_they_are_saved(tmp_path, segment, how):
    (tmp_path / "plain.json").write_text(FORMAT_1)
    (tmp_path / "typed.json").write_bytes(AS_SAVED[how](FORMAT_1))
    (tmp_path / "names").write_bytes(AS_SAVED[how]("air\ncôte\n"))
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
        results.append(segment("--plans=plans.json"))
    assert results[0] == results[1] and "côte" in str(results[0][1])


def test_a_recipe_may_use_json_values_comments_and_a_last_comma(tmp_path, segment):
    typed = '{"spacing": [1.5, 1, 2], // mm\n "mirror": true, "window": 8, "orient": " ras ",}'
    (tmp_path / "typed.json").write_text(typed)
    flags = ["--spacing=1.5x1x2", "--mirror", "--window=8", "--orient=RAS"]
    assert segment("--recipe=typed.json") == segment(*flags)


@pytest.mark.parametrize(
    "names",
    [
        '["a", "b, c"]',
        '{"b, c": 1, "a": 0}',
        'id,name\n1,"b, c"\n0,a',
        "0\ta\n1\tb, c",
        "a\nb, c",
        "0,a\n1,b, c",
        "1 b, c\n0  a",
        'name,id\n"b, c",1\na,0',
        "b, c: 1\na: 0",
        'id,name\n0.0,a\n1.0,"b, c"',
        'id,name,\n0,a,\n,,\n1,"b, c",',
        "id;colour;Class name\n0;red;a\n1;blue;b, c",
        "organ;id;seen\na;0;yes\nb, c;1;no",
    ],
)
def test_forms_of_label_lists(tmp_path, segment, names):
    (tmp_path / "names").write_text(names)
    assert [label["name"] for label in segment("--labels=names")[1]] == ["a", "b, c", None, None]


def test_numbers_within_names_are_not_labels(tmp_path, segment):
    names = ["9 ball", "rib, 1", ",", 'a 5" nail']
    (tmp_path / "names").write_text("\n".join(names))
    assert [label["name"] for label in segment("--labels=names")[1]] == names


@pytest.mark.parametrize(
    "content, words",
    [
        ('{"format": 2}', ["format 2", "update"]),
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
        cuboid("build", "net.onnx", "-o", name, "--device=cpu", "--spacing", spacing)
    alone = segment(model="a")[2]
    assert segment("--ensemble=same", "--ensemble=net.onnx", model="a")[2] == alone
    assert segment("--ensemble=coarse", "--spacing=1.5", model="a")[2] == alone
    words = ["segment", "a", "scan.nii", "-o", "l.nii", "--ensemble=coarse"]
    cuboid.refuses(*words, saying=['"a" and "coarse" differ in "spacing"'])


def test_mirrored_axes_after_a_space_are_not_taken_for_a_scan(cuboid, segment):
    words = ["segment", "net.onnx", "scan.nii", "-o", "l.nii", "--mirror", "0,2"]
    cuboid.refuses(*words, saying=["--mirror=0,2"])


def test_volumes_are_in_millilitres(segment):
    for label in segment()[1]:
        assert label["ml"] == pytest.approx(label["voxels"] * 0.002)


def test_the_preview_shows_labels_where_they_lie(cuboid, tmp_path):
    import torch

    voxels = np.zeros((40, 40, 20), "f4")
    voxels[2:12, 28:38, 2:7] = 3  # i points left, so this is right, in front and low
    save(tmp_path / "scan.nii", voxels, (-1, 1, 2))
    model = export(torch.nn.ReLU(), tmp_path / "same.onnx", (1, 1, 20, 40, 40))
    cuboid("segment", model, "scan.nii", "-o", "l.nii", "--preview=p.png")
    pixels = np.asarray(Image.open(tmp_path / "p.png")).astype(int)
    panels = np.split(np.ptp(pixels, axis=-1) > 0, 3, axis=1)
    centres = [np.argwhere(panel).mean(0) / len(panel) for panel in panels]
    np.testing.assert_allclose(centres, [[0.175, 0.825], [0.775, 0.825], [0.775, 0.825]], atol=0.01)
