"""The worker of bench/gpu.py that builds, times and checks one engine."""

from __future__ import annotations

import contextlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from gpu_results import CUBOID_COLUMNS, LARGEST_ERROR, LARGEST_INT8_ERROR, checked
from gpu_workers import Channel

import cuboid

TUNING = "timing tactics"


class Compiled(Exception):
    """Ends a build that has its kernels."""


def fill_kernel_cache(model: Path, options: dict[str, Any]) -> None:
    """Lowers the priority of its thread for good, so that compiling yields to timing."""

    def stop_at_tuning(stage: str, done: int, total: int) -> None:
        if stage == TUNING:
            raise Compiled

    os.nice(19)
    with contextlib.suppress(Compiled):
        cuboid.build(model, progress=stop_at_tuning, **options)


def main() -> None:
    channel = Channel()
    job, folder = channel.job, Path(channel.job["folder"])
    model, column = folder / "model.onnx", job["column"]
    inputs, expected = dict(np.load(folder / "inputs.npz")), np.load(folder / "expected.npy")
    options = {
        "device": "cuda",
        "precision": CUBOID_COLUMNS[column].precision,
        "tune_shape": {name: array.shape for name, array in inputs.items()},
        "threads": job["threads"],
        "strip": True,
    }
    is_int8 = options["precision"] == "int8"
    if is_int8:
        # With random weights, labels and classes are near ties, so only the relative error binds.
        generator = np.random.default_rng(1)
        samples = [
            {name: generator.standard_normal(x.shape, np.float32) for name, x in inputs.items()}
            for _ in range(2)
        ]
        options |= {"calibrate": samples, "calibration": "percentile", "tolerance": 1}
    channel.send(setup={"cuboid": cuboid.__version__})
    with ThreadPoolExecutor(1) as thread:
        thread.submit(fill_kernel_cache, model, options).result()
    channel.send(compiled=True)

    with contextlib.ExitStack() as turn:

        def tune_alone(stage: str, done: int, total: int) -> None:
            if stage == TUNING and done == 0:
                turn.enter_context(channel.holding("gpu"))
            elif stage == TUNING and done == total:
                turn.close()

        engine = cuboid.build(model, progress=tune_alone, **options)
    with channel.holding("gpu"), channel.holding("cores"):  # a busy host starts runs late
        report = cuboid.bench(
            engine,
            device="cuda",
            inputs=folder / "inputs.npz",
            repeats=job["repeats"],
            warm_up_ms=job["warm_up_ms"],
            profile=True,
        )
        result = np.array(engine(**inputs))
        again = engine(**inputs)

    (folder / f"{column}-profile.json").write_text(json.dumps(report["layers"], indent=1))
    error = float(np.linalg.norm(result - expected) / np.linalg.norm(expected))
    cell = checked(report["median_ms"], error, LARGEST_INT8_ERROR if is_int8 else LARGEST_ERROR)
    if result.tobytes() != again.tobytes():
        cell = {"failure": "two runs gave different bits"}
    cell |= {"precision": report["precision"], "activation_bytes": report["activation_bytes"]}
    if engine.calibration:
        cell["kept_layers"] = len(engine.calibration["kept"])
    channel.send(column=column, cell=cell)


if __name__ == "__main__":
    main()
