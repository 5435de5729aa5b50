"""Videos made by ffmpeg, and models that show what they were given."""

import subprocess

import numpy as np
from onnx import TensorProto, helper, save

LOGITS = ["--scores=logits", "--device=cpu"]
LEVELS = ["--scale=1", "--mean=0", "--std=1"]
RAW = ["--preset=raw", *LOGITS]


def ffmpeg(*words, **settings):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **settings).stdout


def write_video(path, frames, *words, rate=30):
    size = f"{frames.shape[2]}x{frames.shape[1]}"
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", rate, "-i", "-"]
    ffmpeg(*source, *(words or ["-c:v", "png"]), f"file:{path}", input=frames.tobytes())
    return path


def counting_frames(count):
    """Every level of frame n is n."""
    return np.broadcast_to(np.arange(count, dtype="u1")[:, None, None, None], (count, 16, 24, 3))


def noise_frames(count, height, width):
    return np.random.default_rng(0).integers(0, 256, (count, height, width, 3), "u1")


def reducer(path, shapes, axes, kind=TensorProto.FLOAT, softmax=False):
    """Its scores are the means of its inputs over `axes`, side by side."""
    names = ["x", "y"][: len(shapes)]
    nodes = []
    for name in names:
        nodes.append(helper.make_node("Cast", [name], [f"{name}f"], to=TensorProto.FLOAT))
        nodes.append(
            helper.make_node("ReduceMean", [f"{name}f"], [f"{name}m"], axes=axes, keepdims=0)
        )
    nodes.append(helper.make_node("Concat", [f"{name}m" for name in names], ["all"], axis=1))
    nodes.append(helper.make_node("Softmax" if softmax else "Identity", ["all"], ["scores"]))
    inputs = [helper.make_tensor_value_info(n, kind, s) for n, s in zip(names, shapes, strict=True)]
    graph = helper.make_graph(nodes, "g", inputs, [helper.make_empty_tensor_value_info("scores")])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def means_model(folder, frames=4, side=8):
    """Its scores are the mean level of each frame."""
    return reducer(folder / "means.onnx", [(1, 3, frames, side, side)], (1, 3, 4))


def colours_model(folder, height=8, width=None):
    """Its scores are the softmax of the mean red, green and blue."""
    shape = (1, 3, 2, height, width or height)
    return reducer(folder / "colours.onnx", [shape], (2, 3, 4), softmax=True)


def given(cuboid, model, video, *flags):
    """What the model got, and the report."""
    report = cuboid.json("classify", model, video, "--dump-prepared=given.npy", *flags)
    return np.load(cuboid.folder / "given.npy"), report


def frames_shown(cuboid, video, *flags, frames=4):
    """Of a counting video: the frames that the model really got, for each clip."""
    if not any(flag.startswith("--preset") for flag in flags):
        flags = ("--preset=torchvision", *flags)
    model = means_model(cuboid.folder, frames)
    clips, report = given(cuboid, model, video, *LEVELS, *LOGITS, "--crops=1", *flags)
    return clips[:, 0, :, 0, 0].round().astype(int).tolist(), report
