"""What a segmenting model's outputs are taken for: logits, probabilities or labels."""

import numpy as np
import pytest
import torch
from small_networks import Applies, export, load, save, smooth_volume
from torch.nn import functional

pytestmark = pytest.mark.usefixtures("as_stored")

WORDS = ["scan.nii", "-o", "l.nii"]


def layer(x, *biases):
    """A convolution that adds each bias to its input."""
    return functional.conv3d(x, torch.ones(len(biases), 1, 1, 1, 1), torch.tensor(biases))


def model_of(cuboid, function, name="net.onnx"):
    return export(Applies(function), cuboid.folder / name, (1, 1, 8, 8, 8))


def segment(cuboid, function, *flags):
    report = cuboid.json("segment", model_of(cuboid, function), *WORDS, *flags)
    return report["labelling"], load(cuboid.folder / "l.nii")


@pytest.fixture
def voxels(tmp_path):
    volume = smooth_volume((17, 15, 19)).astype("f4")
    volume = np.round((volume - volume.mean()) / volume.std(), 1) + np.float32(0.05)
    save(tmp_path / "scan.nii", volume)
    return volume


ENDINGS = {
    "convolution": (lambda y: y, "logits"),
    "scaled": (lambda y: (y / 2).clamp(-9, 9), "logits"),
    "sigmoid": (torch.sigmoid, "probabilities"),
    "sigmoid spelled out": (lambda y: 1 / (1 + torch.exp(-y)), "probabilities"),
    "mean of sigmoids": (lambda y: (y.sigmoid() + (2 * y).sigmoid()) / 2, "probabilities"),
    "part of a softmax": (lambda y: torch.cat([-y, y], 1).softmax(1)[:, 1:], "probabilities"),
    "mask": (lambda y: (y > 0).float(), "probabilities"),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_one_channel_is_cut_by_its_graph_and_not_its_values(cuboid, tmp_path, device, name):
    ending, kind = ENDINGS[name]
    for corner in (-0.01, 0.01):
        volume = np.full((8, 8, 8), 0.3, "f4")
        volume[0, 0, 0] = corner
        save(tmp_path / "scan.nii", volume)
        rule, labels = segment(cuboid, lambda x: ending(layer(x, 0.0)), device)
        assert kind in rule
        np.testing.assert_array_equal(labels, volume > 0)


@pytest.mark.parametrize(
    "ending",
    [
        torch.relu,
        torch.tanh,
        lambda y: torch.cat([-y, y], 1).log_softmax(1)[:, 1:],
        lambda y: (y.sigmoid() * 255).round().to(torch.uint8),
    ],
)
def test_what_the_graph_does_not_show_is_asked_for(cuboid, voxels, ending):
    model = model_of(cuboid, lambda x: ending(layer(x, 0.0)))
    cuboid.refuses("segment", model, *WORDS, saying=["--scores logits", "--threshold"])


def test_a_stripped_engine_keeps_what_its_scores_are(cuboid):
    model = model_of(cuboid, lambda x: layer(x, 0.0).sigmoid())
    report = cuboid.json("build", model, "-o", "net.engine", "--target=sm_80", "--strip")
    assert '"scores": "probabilities"' in report["recipe"]


@pytest.mark.parametrize("last, cut", [(torch.sigmoid, "0.5"), (torch.clone, "0")])
def test_regions_are_cut_as_probabilities_or_logits(cuboid, voxels, device, last, cut):
    def nested(x):
        return last(layer(x, 1.0, 0.0, -1.0))

    rule, labels = segment(cuboid, nested, "--regions=1,2,4", device)
    assert rule == f"3 regions, above {cut}"
    np.testing.assert_array_equal(labels, np.array([0, 1, 2, 4])[np.digitize(voxels, [-1, 0, 1])])


@pytest.mark.parametrize("flags", [["--blend=gaussian"], ["--spacing=2.2"], ["--spacing=0.7"]])
def test_labels_in_floats_are_never_averaged(cuboid, voxels, device, flags):
    _, expected = segment(cuboid, lambda x: (x > 0).long() * 7, *flags, device)
    rule, labels = segment(cuboid, lambda x: (x > 0).float() * 7, *flags, device)
    assert rule == "the model's own labels" and np.unique(labels).tolist() == [0, 7]
    np.testing.assert_array_equal(labels, expected)


def test_an_ensemble_has_one_kind_of_scores(cuboid, voxels):
    endings = {"logits": torch.clone, "softmax": lambda y: y.softmax(1), "relu": torch.relu}
    for name, ending in endings.items():
        model_of(cuboid, lambda x, ending=ending: ending(layer(x, 1.0, 0.0)), f"{name}.onnx")
    words = ["segment", "logits.onnx", *WORDS]
    for flags in ([], ["--scores=logits"]):
        cuboid.refuses(*words, "--ensemble=softmax.onnx", *flags, saying=["cannot be averaged"])
    cuboid.refuses(*words, "--ensemble=relu.onnx", saying=["relu.onnx", "--scores"])
    cuboid(*words, "--ensemble=relu.onnx", "--scores=logits")
    mixed = ["segment", "relu.onnx", *WORDS, "--ensemble=softmax.onnx", "--scores=logits"]
    cuboid.refuses(*mixed, saying=["cannot be averaged"])
    for kind in ("logits", "probabilities"):
        cuboid("build", "relu.onnx", "-o", kind, "--scores", kind, *cuboid.segment_flags)
    for other in ("probabilities", "relu.onnx"):
        cuboid.refuses("segment", "logits", *WORDS, "--ensemble", other, saying=["be averaged"])


@pytest.mark.parametrize("name", ["s.npy", "s.nii.gz"])
@pytest.mark.parametrize(
    "function, flags, probabilities, expected",
    [
        (lambda x: layer(x, 0.0, 1.0, 2.0), [], lambda s: s.softmax(0), [1, 0, 0]),
        (lambda x: layer(x, 0.0, 1.0, 2.0).softmax(1), [], lambda s: s, [1, 0, 0]),
        (lambda x: layer(x, 0.0, 1.0), ["--regions=1,2"], torch.sigmoid, [0, 0]),
        (lambda x: layer(x, 1.0), [], torch.sigmoid, [0]),
        (lambda x: layer(x, 1.0).sigmoid(), [], lambda s: s, [0]),
    ],
)
def test_scores_outside_a_crop_say_background(
    cuboid, tmp_path, device, name, function, flags, probabilities, expected
):
    volume = np.pad(np.ones((3, 4, 5), "f4"), 2)
    save(tmp_path / "scan.nii", volume)
    segment(cuboid, function, "--crop-nonzero", "--logits", name, *flags, device)
    scores = np.load(tmp_path / name) if name == "s.npy" else load(tmp_path / name).T.copy()
    outside = probabilities(torch.from_numpy(scores[:, volume.T == 0])).numpy()
    np.testing.assert_allclose(outside.T, np.broadcast_to(expected, outside.T.shape), atol=1e-30)
    inside = function(torch.ones(1, 1, 1, 1, 1)).flatten().numpy()
    np.testing.assert_allclose(scores[:, 3, 3, 3], inside, atol=1e-6)
