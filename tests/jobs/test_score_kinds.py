"""What a model's outputs are taken for: logits, probabilities or labels."""

import numpy as np
import pytest
import torch
from small_networks import export, load, save, smooth_volume
from videos import counting_frames, write_video

CLIPS = ["--scale=1", "--mean=0", "--std=1", "--resize=8", "--device=cpu", "--top=9"]


class Applies(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture
def voxels(tmp_path):
    volume = smooth_volume((17, 15, 19)).astype("f4")
    volume = np.round((volume - volume.mean()) / volume.std(), 1) + np.float32(0.05)
    save(tmp_path / "scan.nii", volume)
    return volume


def segment(cuboid, function, *flags):
    export(Applies(function), cuboid.folder / "net.onnx", (1, 1, 8, 8, 8))
    report = cuboid.json("segment", "net.onnx", "scan.nii", "-o", "l.nii", *flags)
    return report["labelling"], load(cuboid.folder / "l.nii")


@pytest.mark.parametrize("last, cut", [(torch.sigmoid, "0.5"), (torch.clone, "0")])
def test_regions_are_cut_as_probabilities_or_logits(cuboid, voxels, device, last, cut):
    def nested(x):
        return last(torch.cat([x + 1, x, x - 1], 1))

    rule, labels = segment(cuboid, nested, "--regions=1,2,4", device)
    assert rule == f"3 regions, above {cut}"
    np.testing.assert_array_equal(labels, np.array([0, 1, 2, 4])[np.digitize(voxels, [-1, 0, 1])])


@pytest.mark.parametrize("flags", [["--blend=gaussian"], ["--spacing=2.2"], ["--spacing=0.7"]])
def test_labels_in_floats_are_never_averaged(cuboid, voxels, device, flags):
    _, expected = segment(cuboid, lambda x: (x > 0).long() * 7, *flags, device)
    rule, labels = segment(cuboid, lambda x: (x > 0).float() * 7, *flags, device)
    assert rule == "the model's own labels" and np.unique(labels).tolist() == [0, 7]
    np.testing.assert_array_equal(labels, expected)


def scores_of(cuboid, function, *flags):
    write_video(cuboid.folder / "v.mkv", counting_frames(16))
    export(Applies(function), cuboid.folder / "net.onnx", (1, 3, 4, 8, 8))
    cuboid("build", "net.onnx", "-o", "net.engine", "--device=cpu")
    reports = [
        cuboid.json("classify", m, "v.mkv", *CLIPS, *flags) for m in ("net.onnx", "net.engine")
    ]
    assert reports[0]["top"] == reports[1]["top"]
    return [each["score"] for each in sorted(reports[0]["top"], key=lambda each: each["label"])]


def head(*logits):
    """A linear layer that gives these logits for any clip."""
    weights, bias = torch.full((len(logits), 3), 1e-12), torch.tensor(logits)
    return lambda clip: torch.nn.functional.linear(clip.mean((2, 3, 4)), weights, bias)


@pytest.mark.parametrize("average", ["probabilities", "logits"])
def test_a_sigmoid_for_each_class_is_left_as_it_is(cuboid, average):
    scores = scores_of(cuboid, lambda x: head(4.0, 4.0, -6.0)(x).sigmoid(), "--average", average)
    np.testing.assert_allclose(scores, torch.tensor([4.0, 4, -6]).sigmoid(), atol=1e-5)


@pytest.mark.parametrize("logits", [(0.25,), (0.25, 0.5), (3.0, -1.0)])
def test_logits_are_not_taken_for_probabilities(cuboid, logits):
    given = torch.tensor(logits)
    expected = given.sigmoid() if len(logits) == 1 else given.softmax(0)
    np.testing.assert_allclose(scores_of(cuboid, head(*logits)), expected, atol=1e-5)


def test_outputs_that_may_be_either_are_warned_of(cuboid):
    scores_of(cuboid, lambda x: head(0.9, 0.8)(x).clamp(0, 1))
    assert "taken as logits" in cuboid("classify", "net.onnx", "v.mkv", *CLIPS).stderr
