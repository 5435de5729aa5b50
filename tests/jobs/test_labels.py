"""Files of labels' names."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from label_files import AMBIGUOUS, NAMES, READABLE

sys.path.append(str(Path(__file__).parents[1] / "cli"))
import models

pytestmark = pytest.mark.usefixtures("as_stored")


@pytest.fixture
def words(tmp_path):
    """A model gives the labels 0 to 3."""
    levels = np.arange(4).reshape(4, 1, 1, 1)
    model = models.affine(tmp_path, [1, 1, "d", "h", "w"], 2 * levels, -(levels**2))
    np.save(tmp_path / "scan.npy", np.float32(levels[..., 0]))
    return ["segment", model, "scan.npy", "-o", "l.npy", "--labels=names", "--device=cpu"]


def names_in(cuboid, words, content):
    (cuboid.folder / "names").write_bytes(content.encode())
    return [label["name"] for label in cuboid.json(*words)["labels"]]


@pytest.mark.parametrize("form", READABLE)
def test_each_format_gives_the_same_names(cuboid, words, form):
    assert names_in(cuboid, words, READABLE[form])[1:] == NAMES
    assert names_in(cuboid, words, "\ufeff" + READABLE[form].replace("\n", "\r\n"))[1:] == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["9 ball", "rib, 1", ",", 'a 5" nail'],
        ["air", "rib 1", "rib 2", "rib 3"],
        ["[none]", "3d printing", "a; b", "[other]"],
        ["7", "5", "3", "1"],
    ],
)
def test_a_list_keeps_its_text(cuboid, words, names):
    assert names_in(cuboid, words, "\n".join(names)) == names


@pytest.mark.parametrize("content, cause", AMBIGUOUS)
def test_a_file_that_could_mislead_is_refused(cuboid, tmp_path, words, content, cause):
    (tmp_path / "names").write_text(content)
    cuboid.refuses(*words, saying=['"names"', cause])


def test_every_region_needs_a_name(cuboid, words):
    words = [*words, "--regions=1,2,3,4", "--scores=logits"]
    (cuboid.folder / "names").write_text("a\nb\nc\nd")
    cuboid.refuses(*words, saying=["label 4", "background"])
    assert names_in(cuboid, words, "air\na\nb\nc\nd") == ["air", "b", "d"]


def test_a_long_list_of_objects_is_refused(cuboid, tmp_path, words):
    (tmp_path / "names").write_text(json.dumps([{}] * 2_000_000))
    cuboid.refuses(*words, saying=["list of names"])


def test_build_checks_the_count_too(cuboid, tmp_path, words):
    (tmp_path / "names").write_text("air\nliver")
    cuboid.refuses("build", words[1], "-o", "net.engine", "--labels=names", saying=["4 classes"])
