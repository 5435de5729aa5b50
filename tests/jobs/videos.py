"""Videos made by ffmpeg, and models that show what they were given."""

import subprocess

import numpy as np
import torch
from small_networks import export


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


class Means(torch.nn.Module):
    """Its scores are the mean level of each frame of each input."""

    def __init__(self, axes=(1, 3, 4)):
        super().__init__()
        self.axes = axes

    def forward(self, *clips):
        return torch.cat([clip.mean(self.axes) for clip in clips], 1)


def means_model(folder, frames=4, side=8):
    return export(Means(), folder / "means.onnx", (1, 3, frames, side, side))
