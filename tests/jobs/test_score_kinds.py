"""What a classifier's outputs are taken for: logits or probabilities."""

import numpy as np
import pytest
import torch
from small_networks import Applies, export
from videos import counting_frames, write_video

CLIPS = ["--preset=raw", "--device=cpu", "--top=9"]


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


@pytest.mark.parametrize("logits", [(0.25,), (0.25, 0.75), (3.0, -1.0)])
def test_logits_are_not_taken_for_probabilities(cuboid, logits):
    given = torch.tensor(logits)
    expected = given.sigmoid() if len(logits) == 1 else given.softmax(0)
    np.testing.assert_allclose(scores_of(cuboid, head(*logits)), expected, atol=1e-5)


def test_outputs_that_may_be_either_are_asked_about(cuboid):
    def either(x):
        return head(0.25, 0.75)(x).sin().asin()

    scores = scores_of(cuboid, either, "--scores=probabilities")
    np.testing.assert_allclose(scores, [0.25, 0.75], atol=1e-5)
    scores = scores_of(cuboid, either, "--scores=logits")
    np.testing.assert_allclose(scores, torch.tensor([0.25, 0.75]).softmax(0), atol=1e-5)
    cuboid.refuses("classify", "net.onnx", "v.mkv", *CLIPS, saying=["--scores logits"])


def test_a_kind_that_cannot_be_so_is_refused(cuboid):
    words = ["classify", "net.onnx", "v.mkv", *CLIPS]
    scores_of(cuboid, head(3.0, -1.0))
    cuboid.refuses(*words, "--scores=probabilities", saying=["-1", "no probability"])
    scores_of(cuboid, lambda x: head(3.0, -1.0)(x).softmax(1))
    cuboid.refuses(*words, "--scores=logits", saying=["only probabilities"])
