#!/usr/bin/env python3
"""Trains the demo's small 3D U-Net on one head scan, and writes it as ONNX.

A demonstration, trained on model-labelled data: the labels are what brainchop's MeshNet gives for
the scan. README.md beside this file has the commands. Needs torch, onnx and nibabel.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import nibabel
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

CLASSES = 3
WINDOW = 96
BATCH = 4


def pair(channels: int, filters: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(channels, filters, 3, stride, 1, bias=False),
        nn.BatchNorm3d(filters),
        nn.ReLU(),
        nn.Conv3d(filters, filters, 3, 1, 1, bias=False),
        nn.BatchNorm3d(filters),
        nn.ReLU(),
    )


class SmallUNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (8, 16, 24, 24, 24)) -> None:
        super().__init__()
        steps = list(pairwise(widths))
        self.down = nn.ModuleList([pair(1, widths[0]), *(pair(a, b, 2) for a, b in steps)])
        self.grow = nn.ModuleList(nn.ConvTranspose3d(b, a, 2, 2) for a, b in reversed(steps))
        self.up = nn.ModuleList(pair(a, a) for a, _ in reversed(steps))
        self.head = nn.Conv3d(widths[0], CLASSES, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for down in self.down:
            x = down(x)
            skips.append(x)
        for grow, up, skip in zip(self.grow, self.up, reversed(skips[:-1]), strict=True):
            x = up(grow(x) + skip)
        return self.head(x)


def read(path: Path) -> Tensor:
    """As [1, 1, k, j, i], the order that the recipe names."""
    voxels = np.asarray(nibabel.Nifti1Image.from_filename(path).dataobj, np.float32)
    return torch.from_numpy(voxels.T.copy())[None, None]


def varied_windows(scan: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """One head has to stand for all, so each window gets another shape, pose and contrast."""

    def spread(amount: float, *shape: int) -> Tensor:
        return amount * (2 * torch.rand(BATCH, *shape, device=scan.device) - 1)

    def smooth(amount: float, channels: int, knots: int) -> Tensor:
        field = spread(amount, channels, knots, knots, knots)
        return functional.interpolate(field, WINDOW, mode="trilinear")

    turn = (torch.eye(3, device=scan.device) + spread(0.15, 3, 3)) * WINDOW / scan.shape[-1]
    turn[:, 0] *= spread(1, 1).sign()  # left and right are alike
    size = [BATCH, 1, WINDOW, WINDOW, WINDOW]
    grid = functional.affine_grid(torch.cat([turn, spread(0.5, 3, 1)], 2), size, False)
    grid = grid + smooth(0.03, 3, 5).movedim(1, -1)

    def sampled(volume: Tensor, mode: str) -> Tensor:
        batch = volume.expand(BATCH, -1, -1, -1, -1)
        return functional.grid_sample(batch, grid, mode, align_corners=False)

    windows = sampled(scan, "bilinear")
    blurred = functional.avg_pool3d(windows, 3, 1, 1)
    windows = torch.lerp(windows, blurred, spread(1, 1, 1, 1, 1).clamp(0))
    windows = windows ** spread(0.35, 1, 1, 1, 1).exp()
    windows = windows * (spread(0.5, 1, 1, 1, 1) + smooth(0.15, 1, 3)).exp()
    noise = torch.randn_like(windows) * spread(0.03, 1, 1, 1, 1).clamp(0)
    return (windows + noise).clamp(0, 1), sampled(labels, "nearest")[:, 0].long()


def train(scan: Tensor, labels: Tensor, steps: int) -> nn.Module:
    model = SmallUNet().to(scan.device, memory_format=torch.channels_last_3d)
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    for step in range(steps):
        windows, truth = varied_windows(scan, labels)
        with torch.autocast(scan.device.type, torch.bfloat16):
            loss = functional.cross_entropy(model(windows), truth, reduction="none").mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
    return model.to("cpu", memory_format=torch.contiguous_format).eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path, help="a T1 head scan: LIA, 1 mm, 256 voxels each way")
    parser.add_argument("labels", type=Path, help="0, 1 (white matter) or 2 (grey), on its grid")
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    device = "cuda" if torch.cuda.is_available() else "cpu"
    scan = read(arguments.scan).to(device)
    scan = (scan - scan.min()) / (scan.max() - scan.min())
    torch.onnx.export(
        train(scan, read(arguments.labels).to(device), arguments.steps),
        (torch.zeros(1, 1, WINDOW, WINDOW, WINDOW),),
        arguments.output,
        dynamo=False,
        input_names=["scan"],
        output_names=["logits"],
    )


if __name__ == "__main__":
    main()
