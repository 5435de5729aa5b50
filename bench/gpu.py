#!/usr/bin/env python3
"""Times and checks cuboid and PyTorch on a GPU, and writes one results file.

Needs torch, torchvision, onnx and the package cuboid; the modern networks also need onnxscript and
the packages that define them. What the file already holds is not measured again.
docs/performance.md explains the columns, and bench/gpu_pages.py puts the results there.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path

from gpu_results import (
    COLUMNS,
    CUBOID_COLUMNS,
    HEADLINE,
    LARGEST_ERROR,
    MAIN,
    MODERN,
    NETWORKS,
    PYTORCH_COLUMNS,
    Cell,
    Results,
)
from gpu_workers import Message, Pool, Seats, Worker

BENCH = Path(__file__).resolve().parent
TIMING = {"warm_up_ms": 200, "repeats": 30}
METHOD = (
    f"Each time is the median of {TIMING['repeats']} runs between CUDA events, after "
    f"{TIMING['warm_up_ms']} ms of warm-up. L2 is not flushed between runs, in any column. One "
    "process at a time tunes or times on the GPU, while the others compile; they are stopped while "
    "PyTorch's plain calls are timed. Every result is held to PyTorch's in FP32 with TF32 off, and "
    f"one whose error is over {LARGEST_ERROR} gets no time."
)
THREADS_PER_BUILD = 4  # one NVRTC keeps about so many busy
EXPORTS_AT_ONCE = 8  # each runs its network in FP32, which takes gigabytes
SILENCE_S = 900
TURN_S = 600  # torch.compile takes minutes for the many graphs of Wan's decoder


def rank_of(network: str, column: str) -> int:
    """The order of work, should time run out: the headline's figures come first."""
    is_first = network in (HEADLINE if COLUMNS[column].acts_as else (*MAIN, *MODERN))
    place = list(CUBOID_COLUMNS).index(column) + 1 if column in CUBOID_COLUMNS else 0
    return place if is_first else len(COLUMNS) + place


class Run:
    def __init__(self, options: argparse.Namespace, results: Results) -> None:
        self.folder, self.results = options.folder.resolve(), results
        wanted = [
            (network, column)
            for network in options.networks
            for column in options.columns
            if network in COLUMNS[column].networks
        ]
        self.open = [cell for cell in wanted if "ms" not in results.cell(*cell)]
        self.failed: list[tuple[str, str]] = []
        self.prepared = {network: asyncio.Event() for network, _ in self.open}
        self.exported: set[str] = set()
        self.pool = Pool(EXPORTS_AT_ONCE, SILENCE_S, TURN_S)
        # One more than fit, since a build has serial parts.
        self.builders = Seats(len(os.sched_getaffinity(0)) // THREADS_PER_BUILD + 1)
        self.start = time.monotonic()

    def record(self, network: str, column: str, cell: Cell) -> None:
        if (network, column) not in self.open:
            return
        self.open.remove((network, column))
        self.results.set(network, column, cell)
        if "failure" in cell:
            self.failed.append((network, column))
        said = cell.get("failure") or f"{cell['ms']:8.3f} ms  error {cell['error']:.1e}"
        print(f"{time.monotonic() - self.start:4.0f} s  {network:18}{column:9}{said}", flush=True)

    def work(
        self,
        name: str,
        network: str,
        rank: int,
        job: Message,
        environment: dict[str, str],
        on_ready: Callable[[Message], None],
    ) -> Awaitable[str]:
        def on_message(message: Message) -> None:
            if "setup" in message:
                self.results.describe(message["setup"])
            elif "cell" in message:
                self.record(network, message["column"], message["cell"])
            else:
                on_ready(message)

        folder = self.folder / network
        folder.mkdir(parents=True, exist_ok=True)
        job = {**job, **TIMING, "network": network, "folder": str(folder)}
        script = BENCH / ("gpu_cuboid.py" if name in CUBOID_COLUMNS else "gpu_pytorch.py")
        log = folder / f"{name}.log"
        return self.pool.run(Worker(script, job, log, rank, on_message, environment))

    async def run_pytorch(self, network: str) -> None:
        def on_exported(message: Message) -> None:
            self.results.set(network, "input", message["input"])
            self.exported.add(network)
            self.prepared[network].set()

        columns = [column for column in PYTORCH_COLUMNS if (network, column) in self.open]
        environment = {
            "TORCHINDUCTOR_CACHE_DIR": str(self.folder / "inductor"),
            "TORCHINDUCTOR_COMPILE_THREADS": str(THREADS_PER_BUILD),
            "OMP_NUM_THREADS": "1",
        }
        rank = rank_of(network, "pytorch")
        exports = any((network, column) in self.open for column in CUBOID_COLUMNS)
        job = {"columns": columns, "exports": exports}
        ending = await self.work("pytorch", network, rank, job, environment, on_exported)
        for column in columns if network in self.exported else COLUMNS:
            self.record(network, column, {"failure": ending})
        self.prepared[network].set()

    async def run_cuboid(self, network: str, column: str) -> None:
        rank = rank_of(network, column)
        await self.prepared[network].wait()
        if network not in self.exported:
            return
        environment = {
            "CUBOID_CACHE_DIR": str(self.folder / "cache"),
            "CUBOID_ACT_AS": CUBOID_COLUMNS[column].acts_as,
            "OMP_NUM_THREADS": "1",
        }
        job = {"column": column, "threads": THREADS_PER_BUILD}
        with contextlib.ExitStack() as seat:
            await self.builders.take(rank)
            seat.callback(self.builders.give)
            ending = await self.work(
                column, network, rank, job, environment, lambda _: seat.close()
            )
        self.record(network, column, {"failure": ending})

    async def allow_timing(self) -> None:
        for event in self.prepared.values():
            await event.wait()
        self.pool.may_time.set()

    async def run(self, seconds: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds), asyncio.TaskGroup() as tasks:
                tasks.create_task(self.allow_timing())
                for network in self.prepared:
                    tasks.create_task(self.run_pytorch(network))
                for network, column in sorted(self.open, key=lambda cell: rank_of(*cell)):
                    if column in CUBOID_COLUMNS:
                        tasks.create_task(self.run_cuboid(network, column))


def some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(names):
            raise argparse.ArgumentTypeError(f"{min(unknown)} is none of {', '.join(names)}")
        return [name for name in names if name in text.split(",")]

    return parse


def describe_machine() -> Message:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        card, driver = subprocess.check_output(query, text=True).splitlines()[0].split(", ")
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"this benchmark needs an NVIDIA GPU: {error}") from None
    return {"card": card, "driver": driver, "cores": len(os.sched_getaffinity(0))}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, usual, more in (("--networks", NETWORKS, MODERN), ("--columns", COLUMNS, ())):
        names = (*usual, *more)
        parser.add_argument(
            flag, type=some_of(names), default=list(usual), help=f"some of {','.join(names)}"
        )
    parser.add_argument(
        "--folder",
        type=Path,
        default=BENCH.parent / "build/bench",
        help="for models, caches, logs and each engine's profile",
    )
    parser.add_argument("--results", type=Path, help="the default is results.json in the folder")
    parser.add_argument("--seconds", type=float, help="ends the run after this time")
    options = parser.parse_args()

    setup = describe_machine() | {"method": METHOD}
    options.folder.mkdir(parents=True, exist_ok=True)
    results = Results(options.results or options.folder / "results.json")
    results.describe(setup)
    run = Run(options, results)
    asyncio.run(run.run(options.seconds))
    for title, cells in (("failed", run.failed), ("not reached", run.open)):
        if cells:
            print(f"{title}:", ", ".join(map(" ".join, cells)))
    print(f"the results are in {results.path}, and the logs in {run.folder}")
    return 1 if run.failed or run.open else 0


if __name__ == "__main__":
    sys.exit(main())
