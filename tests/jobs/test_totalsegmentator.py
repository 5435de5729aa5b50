"""`cuboid totalsegmentator` on folders with random weights: against the tool itself where it is
installed, and everywhere against its steps done with SciPy and nnU-Net."""

import json
import os
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import nibabel
import numpy as np
import pytest
import torch
from scipy import ndimage
from small_networks import load, save, smooth_volume

pytest.importorskip("nnunetv2")
from nnunet_folders import nnunet_labels, plans_with, summing_in, write_results

pytestmark = pytest.mark.filterwarnings("ignore:Detected old nnU-Net plans")
FILES = Path(__file__).resolve().parents[2] / "cli" / "medical" / "tasks"
TASKS = {path.stem: json.loads(path.read_text()) for path in FILES.glob("*.json")}


class Weights:
    """The folders of the tasks' models, each made when it is first needed."""

    def __init__(self, root):
        self.root = root

    def parts(self, task, speed):
        models = TASKS[task]["models"][speed]
        for part in models["parts"]:
            name, (first, last) = part["dataset"], part["labels"]
            if not (self.root / name).exists():
                plans = plans_with([models["spacing"]] * 3, (8, 12, 12), "CT", old=True)
                plans["image_reader_writer"] = "NibabelIOWithReorient"
                labels = {f"part_{n}": n for n in range(1, last - first + 2)}
                dataset = {"labels": {"background": 0, **labels}}
                settings = {"trainer": models["trainer"], "name": name, "seed": int(name[7:10])}
                self.favour_background(write_results(self.root, plans, dataset, **settings))
            yield next((self.root / name).iterdir()), first

    @staticmethod
    def favour_background(folder):
        """So that a later part leaves something of an earlier one."""
        path = folder / "fold_0" / "checkpoint_final.pth"
        checkpoint = torch.load(path, weights_only=False)
        bias = checkpoint["network_weights"]["decoder.seg_layers.1.bias"]
        bias[0] += 0.5 * (len(bias) > 3)
        torch.save(checkpoint, path)


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return Weights(tmp_path_factory.mktemp("weights"))


@pytest.fixture(autouse=True)
def environment(weights, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TOTALSEG_WEIGHTS_PATH", str(weights.root))
    monkeypatch.setenv("TOTALSEG_HOME_DIR", str(tmp_path_factory.mktemp("home")))


def write_scan(tmp_path, spacing):
    """Its axes point back, down and left."""
    affine = np.eye(4)
    affine[:3, :3] = np.array([[0, 0, -1], [-1, 0, 0], [0, -1, 0]]) * spacing
    return save(tmp_path / "ct.nii.gz", smooth_volume((25, 21, 23)), affine=affine)


def by_hand(weights, image, task, speed, folder, cleanup=lambda labels: labels):
    upright = nibabel.as_closest_canonical(image)
    spacing = TASKS[task]["models"][speed]["spacing"]
    factors = np.array(upright.header.get_zooms()) / np.float64(spacing)
    voxels = ndimage.zoom(upright.get_fdata(), factors, order=1, mode="nearest").astype(np.int32)
    scan = save(folder / "case_0000.nii.gz", voxels, [spacing] * 3)
    labels = np.zeros(voxels.shape, np.uint8)
    settings = {"tile_step_size": 1 - TASKS[task]["overlap"], "use_mirroring": False}
    for model, first in weights.parts(task, speed):
        own = load(nnunet_labels(model, scan, folder / "part", sums=torch.half, **settings))
        labels[own > 0] = own[own > 0] + first - 1
    factors = np.divide(upright.shape, labels.shape)
    labels = ndimage.zoom(cleanup(labels), factors, order=0, mode="nearest")
    turn = nibabel.orientations.ornt_transform(
        *map(nibabel.io_orientation, (upright.affine, image.affine))
    )
    return nibabel.apply_orientation(labels, turn)


def without_pieces(labels, chosen, up_to):
    """`up_to` gives the largest size to drop, from the sizes of a label's pieces."""
    for label in chosen:
        pieces = ndimage.label(labels == label)[0]
        sizes = np.bincount(pieces.ravel())[1:]
        labels[np.isin(pieces, 1 + np.flatnonzero(sizes <= up_to(sizes)))] = 0
    return labels


def test_parts_are_merged_and_cleaned(cuboid, tmp_path, weights, device):
    scan = write_scan(tmp_path, (1.1, 1.7, 0.9))
    expected = by_hand(
        weights,
        nibabel.load(scan),
        "total_mr",
        "usual",
        tmp_path,
        lambda labels: without_pieces(labels, range(1, 51), lambda sizes: 2),
    )
    assert {0, 1, 2} == set(np.digitize(expected.ravel(), [1, 30]))
    place = "cpu" if device == "--device=cpu" else "gpu"
    flags = ["--task", "total_mr", "--remove_small_blobs", "7"]
    cuboid("totalsegmentator", "-i", scan, "-o", "out/all.nii.gz", "--ml", "-d", place, *flags)
    ours = load(tmp_path / "out" / "all.nii.gz")
    assert np.mean(ours != expected) <= (0.001 if place == "cpu" else 0.02)
    (table,) = nibabel.load(tmp_path / "out" / "all.nii.gz").header.extensions
    named = ElementTree.fromstring(table.content).findall("VolumeInformation/LabelTable/Label")
    names = dict(enumerate(TASKS["total_mr"]["labels"], 1))
    assert {int(label.get("Key")): label.text for label in named} == names

    cuboid("totalsegmentator", "--save_task", "task.json", *flags)
    cuboid("build", "task.json", "-o", "net.engine", device, "--no-tune")
    cuboid("segment", "net.engine", scan, "-o", "l.nii", device)
    assert np.mean(load(tmp_path / "l.nii") != ours) <= (0.001 if place == "cpu" else 0.02)
    cuboid.refuses("segment", "net.engine", scan, "-o", "l.nii", "--logits=s.npy", saying=["parts"])


def test_a_subset_is_found_within_a_coarse_models_box(cuboid, tmp_path, weights):
    image = nibabel.load(write_scan(tmp_path, (4.3, 5.2, 3.9)))
    coarse = by_hand(weights, image, "total", "fastest", tmp_path)
    margins = (20 / np.array(image.header.get_zooms())).astype(int)
    boxes = {
        label: tuple(
            slice(max(axis.start - margin, 0), axis.stop + margin)
            for axis, margin in zip(box, margins, strict=True)
        )
        for label, box in enumerate(ndimage.find_objects(coarse), 1)
        if box
    }
    label = min(boxes, key=lambda label: coarse[boxes[label]].size)
    box = boxes[label]
    assert coarse[box].size < coarse.size / 2
    part = nibabel.Nifti1Image(image.get_fdata()[box].astype(np.int32), image.affine)
    expected = np.zeros_like(coarse)
    expected[box] = by_hand(weights, part, "total", "fast", tmp_path)

    names = TASKS["total"]["labels"]
    absent = [n for n in np.argsort(-np.bincount(expected.ravel())) if n and n not in boxes][:3]
    assert np.any(expected == absent[0])
    subset = {names[n - 1]: n for n in (label, *absent)}
    words = ["totalsegmentator", "-i", "ct.nii.gz", "-o", "out", "-f", "-d", "cpu", "--roi_subset"]
    cuboid(*words, *subset)
    assert sorted(os.listdir(tmp_path / "out")) == sorted(f"{name}.nii.gz" for name in subset)
    for name, n in subset.items():
        assert np.sum(load(tmp_path / "out" / f"{name}.nii.gz") != (expected == n)) <= 1
    cuboid(*words, names[absent[0] - 1])
    assert not load(tmp_path / "out" / f"{names[absent[0] - 1]}.nii.gz").any()


def test_the_body_with_its_skin_and_statistics(cuboid, tmp_path, weights):
    def cleanup(labels):
        without_pieces(labels, [1], lambda sizes: sizes.max() - 1)
        return without_pieces(labels, [2], lambda sizes: 50_000 / 6**3)

    image = nibabel.load(write_scan(tmp_path, (5, 7, 4)))
    expected = by_hand(weights, image, "body", "fast", tmp_path, cleanup)
    assert expected.any()
    words = ["totalsegmentator", "-i", "ct.nii.gz", "-o", "out", "-ta", "body", "-d", "cpu", "-s"]
    cuboid(*words, "--fast")
    masks = {path.name[:-7]: load(path) for path in (tmp_path / "out").glob("*.nii.gz")}
    labels = masks["body_trunc"] + 2 * masks["body_extremities"]
    assert np.mean(labels != expected) <= 0.001
    np.testing.assert_array_equal(masks["body"], labels > 0)
    outer, voxels = ndimage.binary_dilation(labels), image.get_fdata()
    skin = outer & ~ndimage.binary_erosion(outer, iterations=3) & (voxels > -200) & (voxels < 250)
    np.testing.assert_array_equal(masks["skin"], without_pieces(skin, [1], lambda sizes: 5))
    figures = json.loads((tmp_path / "out" / "statistics.json").read_text())
    assert figures["body_trunc"] == {"volume": 0, "intensity": 0}  # it reaches the border

    list(weights.parts("body", "usual"))
    voxels = load(write_scan(tmp_path, (1.2, 1.5, 1)))
    cuboid(*words, "--stats_include_incomplete")
    figures = json.loads((tmp_path / "out" / "statistics.json").read_text())["body_trunc"]
    inside = voxels[load(tmp_path / "out" / "body_trunc.nii.gz") > 0].astype(int)
    assert figures == pytest.approx({"volume": 1.8 * inside.size, "intensity": inside.mean()})


def test_refusals(cuboid, tmp_path, weights):
    words = ["totalsegmentator", "-i", write_scan(tmp_path, (3, 3, 3)), "-o", "out"]
    cuboid.refuses(*words, "-ta", "teeth", saying=["teeth", "total_mr"], status=2)
    cuboid.refuses(*words, "-rs", "livre", saying=["livre"], status=2)
    cuboid.refuses(*words, "--radiomics", saying=["--radiomics"], status=2)
    home = {"HOME": "/nobody"}
    cuboid.refuses(*words, env=home, saying=["/nobody/.totalseg", "totalseg_download_weights"])
    list(weights.parts("body", "fast"))
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "skin.nii.gz").write_bytes(words[2].read_bytes())
    cuboid.refuses(*words, "-ta", "body", "-f", saying=["skin.nii.gz"])


def run_the_tool(words):
    """In this process, with no download and no usage statistics."""
    pytest.importorskip("totalsegmentator.nnunet")  # first, since it patches nnU-Net's predictor
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
    from totalsegmentator import python_api as api
    from totalsegmentator.bin import TotalSegmentator

    def predict(predictor, scans, output, **_):
        predictor.predict_from_files_sequential(scans, output)

    with (
        summing_in(torch.half),
        mock.patch.dict(os.environ),
        mock.patch.multiple(api, download_pretrained_weights=mock.DEFAULT),
        mock.patch.multiple(api, send_usage_stats=mock.DEFAULT),
        mock.patch.object(nnUNetPredictor, "predict_from_files", predict),
        mock.patch("sys.argv", ["TotalSegmentator", *map(str, words), "-ns", "1"]),
    ):
        TotalSegmentator.main()


@pytest.mark.parametrize(
    "task, flags",
    [
        ("total", "--statistics -sii"),
        ("total", "--ml --remove_small_blobs 10"),
        ("total", "--fast --statistics -sii --remove_small_blobs"),
        ("total", "--fastest --ml --statistics"),
        ("total", "--roi_subset"),
        ("total_mr", "--statistics"),
        ("total_mr", "--fast --ml --roi_subset"),
        ("body", "--statistics -sii"),
        ("body", "--fast --remove_small_blobs 2000"),
    ],
)
def test_beside_the_tool_itself(cuboid, tmp_path, weights, task, flags):
    pytest.importorskip("totalsegmentator")
    for speed in TASKS[task]["models"]:
        list(weights.parts(task, speed))
    is_coarse = "--fast" in flags
    scan = write_scan(tmp_path, (4.3, 5.2, 3.9) if is_coarse else (1.1, 1.7, 0.9))
    words = ["-i", scan, "--task", task, "--device", "cpu", "--quiet", *flags.split()]
    if flags.endswith("--roi_subset"):
        words += TASKS[task]["labels"][:60:2]
    name = "all.nii.gz" if "--ml" in flags else ""
    run_the_tool([*words, "-o", tmp_path / "theirs" / name])
    cuboid("totalsegmentator", *words, "-o", tmp_path / "ours" / name)
    assert sorted(os.listdir(tmp_path / "ours")) == sorted(os.listdir(tmp_path / "theirs"))
    pairs = [(path, tmp_path / "ours" / path.name) for path in (tmp_path / "theirs").glob("*.gz")]
    assert any(load(theirs).any() for theirs, _ in pairs)
    differing = np.any([load(theirs) != load(ours) for theirs, ours in pairs], 0)
    assert differing.mean() <= 0.001
    np.testing.assert_allclose(*(nibabel.load(path).affine for path in pairs[0]), atol=1e-5)
    if "--statistics" in flags and not differing.any():
        theirs, ours = (
            json.loads((tmp_path / side / "statistics.json").read_text())
            for side in ("theirs", "ours")
        )
        assert list(ours) == list(theirs)
        assert ours == {name: pytest.approx(theirs[name], rel=1e-5, abs=0.2) for name in theirs}
