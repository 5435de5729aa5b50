#!/usr/bin/env python3
"""Times the whole of `cuboid segment` beside the same job in MONAI and PyTorch, on a GPU.

Needs torch, onnx, monai and nibabel. docs/performance.md explains the figures.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch
import workloads

BENCH = Path(__file__).resolve().parent
SCAN_KJI = (256, 384, 384)


def prepare(folder: Path, cuboid: Path) -> None:
    """A smooth int16 volume with noise on it, which packs about as well as a CT does."""
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    model, inputs = workloads.load("unet3d")
    torch.save(model.state_dict(), folder / "model.pt")
    workloads.export("unet3d", model.cuda(), {"x": inputs["x"].cuda()}, folder / "model.onnx")
    shapes = torch.nn.functional.interpolate(
        torch.randn(1, 1, 12, 16, 16), SCAN_KJI, mode="trilinear"
    )
    voxels = (400 * shapes[0, 0] + 10 * torch.randn(SCAN_KJI)).to(torch.int16).numpy()
    nibabel.Nifti1Image(voxels.T, np.eye(4)).to_filename(folder / "scan.nii.gz")
    recipe = ["--axes=kji", "--intensity=zscore", "--overlap=0.5", "--blend=gaussian"]
    words = ["build", "model.onnx", "-o", "net.engine", "--device=cuda", "--precision=fp16", "-q"]
    subprocess.run([cuboid, *words, *recipe], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def timed(command: list[str], folder: Path) -> dict[str, Any]:
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE)
    return {"whole_ms": 1e3 * (time.perf_counter() - start), **json.loads(done.stdout)}


def medians(runs: list[dict[str, Any]]) -> dict[str, float]:
    keys = [key for key in runs[0] if key.endswith("_ms")]
    return {key: round(statistics.median(run[key] for run in runs), 1) for key in keys}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuboid", type=Path, default=BENCH.parent / "build" / "bin" / "cuboid")
    parser.add_argument("--folder", type=Path, default=BENCH.parent / "build" / "bench" / "segment")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    folder, cuboid = arguments.folder, arguments.cuboid.resolve()
    prepare(folder, cuboid)

    commands = {
        "cuboid": [
            str(cuboid),
            "segment",
            "net.engine",
            "scan.nii.gz",
            "-o",
            "cuboid.nii.gz",
            "--json",
            "-q",
        ],
        "monai": [
            sys.executable,
            str(BENCH / "monai_peer.py"),
            "model.pt",
            "scan.nii.gz",
            "monai.nii.gz",
        ],
    }
    # The first round fills the caches of both.
    rounds = [
        {name: timed(command, folder) for name, command in commands.items()}
        for _ in range(arguments.repeats + 1)
    ][1:]
    ours, theirs = (medians([each[name] for each in rounds]) for name in commands)
    labels = [
        np.asarray(nibabel.Nifti1Image.from_filename(folder / f"{name}.nii.gz").dataobj)
        for name in commands
    ]
    print(rounds[0]["cuboid"]["device_name"])
    print("cuboid", ours)
    print("MONAI ", theirs)
    print(f"in the network: {ours['network_ms'] / (ours['prepare_ms'] + ours['windows_ms']):.1%}")
    print(f"speed-up of the whole command: {theirs['whole_ms'] / ours['whole_ms']:.1f}")
    print(f"without Python's start and imports: {theirs['job_ms'] / ours['whole_ms']:.1f}")
    print(f"equal labels: {np.mean(labels[0] == labels[1]):.3%}")


if __name__ == "__main__":
    main()
