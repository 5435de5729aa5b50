#!/usr/bin/env python3
"""Exports the workloads, checks cuboid's FP16 result against PyTorch in FP32, and times both.

Needs a GPU, and torch, torchvision and onnx. docs/performance.md explains the columns.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_peer
import torch
import workloads

ROOT = Path(__file__).resolve().parent.parent
REPEATS = 30
LARGEST_ERROR = 3e-3
COLUMNS = {
    "ms": ".3f",
    "pytorch_ms": ".3f",
    "untuned_ms": ".3f",
    "error": ".1e",
    "same_bits": "",
    "activation_mb": ".0f",
    "build_s": ".1f",
    "rebuild_s": ".1f",
}


def prepare(name: str, folder: Path) -> None:
    """Writes the model, its inputs and PyTorch's FP32 result, unless they are there."""
    if (folder / "expected.npy").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    model, inputs = workloads.load(name)
    np.savez(folder / "inputs.npz", **{key: value.numpy() for key, value in inputs.items()})
    model, inputs = model.cuda(), {key: value.cuda() for key, value in inputs.items()}
    workloads.export(name, model, inputs, folder / "model.onnx")
    np.save(folder / "expected.npy", model(*inputs.values()).cpu().numpy())


@dataclass(frozen=True)
class Cuboid:
    """The command, in one workload's folder."""

    program: Path
    folder: Path
    cache: Path
    shapes: dict[str, tuple[int, ...]]

    def __call__(self, *words: str) -> Any:
        done = subprocess.run(
            [self.program, *words, "--device=cuda", "--json", "--quiet"],
            cwd=self.folder,
            env={**os.environ, "CUBOID_CACHE_DIR": str(self.cache)},
            stdout=subprocess.PIPE,
            check=True,
        )
        return json.loads(done.stdout)

    def build_seconds(self, engine: str, *flags: str) -> float:
        sizes = [f"--tune-shape={k}={'x'.join(map(str, v))}" for k, v in self.shapes.items()]
        start = time.perf_counter()
        self("build", "model.onnx", "-o", engine, "--precision=fp16", *sizes, *flags)
        return time.perf_counter() - start

    def bench(self, engine: str, *flags: str) -> Any:
        return self("bench", engine, "--inputs=inputs.npz", f"--repeats={REPEATS}", *flags)

    def result(self, engine: str) -> Any:
        self("run", engine, "--inputs=inputs.npz", "-o", "result.npy")
        return np.load(self.folder / "result.npy")


def measure(name: str, options: argparse.Namespace) -> dict[str, Any]:
    folder = options.folder / name
    shapes = workloads.WORKLOADS[name].shapes
    cuboid = Cuboid(options.cuboid.resolve(), folder, options.cache or folder / "cache", shapes)
    row: dict[str, Any] = {"build_s": cuboid.build_seconds("tuned.engine")}
    report = cuboid.bench("tuned.engine", "--profile")
    result, expected = cuboid.result("tuned.engine"), np.load(folder / "expected.npy")
    row |= {
        "device": report["device_name"],
        "ms": report["median_ms"],
        "activation_mb": report["activation_bytes"] / 1e6,
        "error": float(np.linalg.norm(result - expected) / np.linalg.norm(expected)),
        "layers": report["layers"],
    }
    if options.quick:
        return row
    row["same_bits"] = cuboid.result("tuned.engine").tobytes() == result.tobytes()
    row["rebuild_s"] = cuboid.build_seconds("tuned.engine")
    cuboid.build_seconds("untuned.engine", "--no-tune")
    row["untuned_ms"] = cuboid.bench("untuned.engine")["median_ms"]
    model, inputs = workloads.load(name)
    row["pytorch_ms"] = pytorch_peer.graph_ms(model, list(inputs.values()), REPEATS)
    return row


def print_line(first: str, cells: list[str]) -> None:
    print(f"{first:18}", *(f"{cell:>13}" for cell in cells), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(workloads.WORKLOADS)}")
    parser.add_argument("--cuboid", type=Path, default=ROOT / "build/bin/cuboid")
    parser.add_argument(
        "--folder",
        type=lambda text: Path(text).resolve(),
        default=ROOT / "build/bench",
        help="for models, engines, caches and results.json; builds are cold in a new one",
    )
    parser.add_argument("--cache", type=Path, help="one cuboid cache for all workloads")
    parser.add_argument("--quick", action="store_true", help="only cuboid's time and error")
    options = parser.parse_intermixed_args()
    names = options.names or list(workloads.WORKLOADS)
    if unknown := set(names) - set(workloads.WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(prepare, names, [options.folder / name for name in names]))

    rows: dict[str, dict[str, Any]] = {}
    print_line("workload", list(COLUMNS))
    for name in names:
        try:
            rows[name] = row = measure(name, options)
        except subprocess.CalledProcessError as error:
            print_line(name, [f"cuboid {error.cmd[1]} failed"])
            continue
        print_line(
            name, [format(row[key], form) if key in row else "" for key, form in COLUMNS.items()]
        )
        (options.folder / "results.json").write_text(json.dumps(rows, indent=1))
    sound = [row["error"] <= LARGEST_ERROR and row.get("same_bits", True) for row in rows.values()]
    return 0 if sum(sound) == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
