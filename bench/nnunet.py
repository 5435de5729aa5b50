#!/usr/bin/env python3
"""Times whole nnU-Net jobs: on the CPU beside nnUNetv2_predict, and TotalSegmentator's on a GPU.

Needs torch, nibabel and GNU time, and nnunetv2 for the peer. docs/performance.md explains the jobs.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nnunet_folders import Model, write_results, write_scan

BENCH = Path(__file__).resolve().parent
ORGANS = Model(1, 25, 1.5, is_ct=True, trainer="nnUNetTrainerNoMirroring")
TUMOURS = Model(4, 4, 1.0, is_ct=False)


@dataclass(frozen=True)
class Job:
    model: Model
    ijk: tuple[int, int, int]
    spacing_mm: tuple[float, float, float]


JOBS = {
    "ct": Job(ORGANS, (512, 512, 100), (0.7, 0.7, 1.9)),
    "mri": Job(TUMOURS, (128, 160, 128), (1, 1, 1)),
    "folds": Job(replace(ORGANS, folds=5), (256, 256, 100), (0.75, 1.1, 1.9)),
}


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mib: float
    printed: str


def measured(command: list[Any], folder: Path, **variables: str) -> Run:
    timed = ["/usr/bin/time", "-f", "%M", "-o", "peak_kib", *map(str, command)]
    start = time.perf_counter()
    done = subprocess.run(
        timed, cwd=folder, env=os.environ | variables, text=True, capture_output=True
    )
    seconds = time.perf_counter() - start
    if done.returncode != 0:
        sys.exit(done.stderr)
    return Run(seconds, int((folder / "peak_kib").read_text()) / 1024, done.stdout)


def prepare(job: Job, folder: Path, scans: str = "scans") -> Path:
    for channel in range(job.model.channels):
        write_scan(folder / scans / f"case_{channel:04}.nii.gz", job.ijk, job.spacing_mm, channel)
    return write_results(folder / "Dataset001_Bench", job.model)


def by_cuboid(cuboid: Path, results: Path, folder: Path, scans: str = "scans") -> Run:
    return measured(
        [cuboid, "segment", results, scans, "-o", f"cuboid_{scans}", "--device=cpu"], folder
    )


def compare(name: str, folder: Path, cuboid: Path) -> None:
    job = JOBS[name]
    results = prepare(job, folder)
    ours = by_cuboid(cuboid, results, folder)
    model = ["-d=1", "-c=3d_fullres", "-tr", job.model.trainer, "-f", *range(job.model.folds)]
    # With no workers it holds least, and imports only once.
    flags = ["-i", "scans", "-o", "nnunet", "-device=cpu", "-npp=0", "-nps=0"]
    peer = [sys.executable, BENCH / "nnunet_peer.py", *model, *flags]
    theirs = measured(peer, folder, nnUNet_results=str(folder))
    job_seconds = json.loads(theirs.printed)["job_s"]
    first, second = (
        np.asarray(nibabel.Nifti1Image.from_filename(folder / each / "case.nii.gz").dataobj)
        for each in ("cuboid_scans", "nnunet")
    )
    print(
        f"{name:6} cuboid {ours.seconds:6.1f} s {ours.peak_mib:5.0f} MiB"
        f" | nnU-Net {job_seconds:6.1f} s {theirs.peak_mib:5.0f} MiB"
        f" | {job_seconds / ours.seconds:.1f} times as fast"
        f" in {ours.peak_mib / theirs.peak_mib:.2f} of the memory"
        f" | equal labels {np.mean(first == second):.2%}",
        flush=True,
    )


def growth(folder: Path, cuboid: Path) -> None:
    for slices in (100, 1000):
        job = Job(ORGANS, (256, 256, slices), (0.75, 0.75, 1.9))
        scans = f"slices_{slices}"
        run = by_cuboid(cuboid, prepare(job, folder, scans), folder, scans)
        print(f"{slices:5} slices of 256x256: {run.seconds:6.1f} s {run.peak_mib:5.0f} MiB")


def gpu_peak_mib(work: Callable[[], object]) -> int:
    """What `work` adds to the memory in use on the first GPU, its context included."""
    query = ["--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=10"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as watcher:
        assert watcher.stdout
        idle = int(watcher.stdout.readline())
        try:
            work()
        finally:
            watcher.terminate()
        return max(map(int, watcher.stdout.read().split())) - idle


def total(folder: Path, cuboid: Path, repeats: int) -> None:
    task = json.loads((BENCH.parent / "cli" / "medical" / "tasks" / "total.json").read_text())
    for seed, part in enumerate(task["models"]["usual"]["parts"]):
        first, last = part["labels"]
        model = replace(ORGANS, classes=last - first + 2)
        write_results(folder / "weights" / part["dataset"], model, seed)
    write_scan(folder / "ct.nii.gz", (512, 512, 280), (0.8, 0.8, 1.5), 0)
    shutil.rmtree(folder / "cache", ignore_errors=True)

    def run(*flags: str) -> Run:
        command = [cuboid, "totalsegmentator", "-i", "ct.nii.gz", "--device=gpu", *flags]
        return measured(command, folder, TOTALSEG_WEIGHTS_PATH="weights", CUBOID_CACHE_DIR="cache")

    label_map = ["-o", "labels.nii.gz", "--ml"]
    print(f"the very first run: {run(*label_map).seconds:.1f} s", flush=True)
    for name, flags in {
        "one label map": label_map,
        "a file for each label": ["-o", "masks"],
    }.items():
        runs = [run(*flags) for _ in range(repeats)]
        seconds = statistics.median(each.seconds for each in runs)
        print(f"{name}: {seconds:.2f} s, {max(each.peak_mib for each in runs):.0f} MiB of the host")
    print(f"{gpu_peak_mib(lambda: run(*label_map))} MiB of the GPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=[*JOBS, "growth", "total"])
    parser.add_argument("--cuboid", type=Path, default=BENCH.parent / "build" / "bin" / "cuboid")
    parser.add_argument("--folder", type=Path, default=BENCH.parent / "build" / "bench" / "nnunet")
    parser.add_argument("--repeats", type=int, default=3, help="of total")
    options = parser.parse_args()
    cuboid, root = options.cuboid.resolve(), options.folder.resolve()
    print(f"{len(os.sched_getaffinity(0))} cores")
    for name in options.jobs:
        if name == "total":
            total(root / name, cuboid, options.repeats)
        elif name == "growth":
            growth(root / "ct", cuboid)
        else:
            compare(name, root / name, cuboid)


if __name__ == "__main__":
    main()
