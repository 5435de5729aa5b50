#!/usr/bin/env python3
"""The time that unet3d sustains for a window of 128, with its cutting, blending and arg-max.

Needs a GPU, torch, onnx, nibabel and the package cuboid. docs/performance.md explains the figure.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any, Literal

import nibabel
import numpy as np
import torch
import workloads

import cuboid

SCAN_KJI = (448, 384, 384)  # 150 windows
SCANS_AT_ONCE = 32  # a folder's reading and writing overlap with its windows


def prepare(folder: Path, precision: Literal["fp16", "int8"], batch: int) -> Path:
    """Writes the scans, and returns the engine."""
    warnings.simplefilter("ignore")
    (folder / "scans").mkdir(parents=True, exist_ok=True)
    model, inputs = workloads.load("unet3d")
    windows = inputs["x"].expand(batch, -1, -1, -1, -1)
    workloads.export("unet3d", model.cuda(), {"x": windows.cuda()}, folder / "model.onnx")
    smooth = torch.nn.functional.interpolate(
        torch.randn(1, 1, 16, 16, 16), SCAN_KJI, mode="trilinear"
    )[0, 0]
    voxels = smooth + 0.2 * torch.randn(SCAN_KJI)
    scan = folder / "scan.nii"
    nibabel.Nifti1Image((400 * voxels).to(torch.int16).numpy().T, np.eye(4)).to_filename(scan)
    for index in range(SCANS_AT_ONCE):
        link = folder / "scans" / f"{index:02}.nii"
        link.unlink(missing_ok=True)
        link.symlink_to(scan.resolve())

    options: dict[str, Any] = {"axes": "kji", "intensity": "zscore", "overlap": 0.5}
    if precision == "int8":
        # With random weights the labels are near ties, so only the relative error binds.
        crops = (voxels / voxels.std())[:256, :128, :128].reshape(2, 1, 1, 128, 128, 128)
        samples = [crop.expand_as(windows).numpy() for crop in crops]
        options |= {"calibrate": samples, "calibration": "percentile", "tolerance": 1}
    path = folder / f"{precision}.engine"
    engine = cuboid.build(
        folder / "model.onnx", device="cuda", precision=precision, blend="gaussian", **options
    )
    engine.save(path)
    if engine.calibration:
        print("layers kept in FP16:", len(engine.calibration["kept"]))
    return path


def sustain(engine: Path, scans: Path, seconds: float) -> None:
    job = cuboid.Job(engine, device="cuda")
    cases: list[dict[str, Any]] = []
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        with tempfile.TemporaryDirectory(dir=scans.parent) as labels:
            cases += job.segment(scans, labels)["cases"]
    elapsed_ms = 1e3 * (time.perf_counter() - start)
    windows, windows_ms, network_ms = (
        sum(case[key] for case in cases) for key in ("runs", "windows_ms", "network_ms")
    )
    print(f"{torch.cuda.get_device_name()}, {windows} windows in {elapsed_ms / 1e3:.1f} s")
    print(f"{windows_ms / windows:.3f} ms a window, {network_ms / windows:.3f} in the network")
    print(f"{elapsed_ms / windows:.3f} ms with reading, preparing and writing the scans")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=["fp16", "int8"], default="int8")
    parser.add_argument("--batch", type=int, default=1, help="windows in each run")
    parser.add_argument("--seconds", type=float, default=60, help="0 only builds")
    parser.add_argument("--built", action="store_true", help="takes the folder's last engine")
    parser.add_argument(
        "--folder", type=Path, default=Path(__file__).resolve().parents[1] / "build/bench/windows"
    )
    options = parser.parse_args()
    engine = options.folder / f"{options.precision}.engine"
    if not options.built:
        engine = prepare(options.folder, options.precision, options.batch)
    if options.seconds > 0:
        sustain(engine, options.folder / "scans", options.seconds)


if __name__ == "__main__":
    main()
