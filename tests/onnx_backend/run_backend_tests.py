#!/usr/bin/env python3
"""Runs ONNX's backend tests through libcuboid. Each must pass, or be refused by name."""

from __future__ import annotations

import argparse
import fnmatch
import multiprocessing
import os
import re
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from backend_cases import Case, all_nodes, converted_cases, node_cases
from library import UNSUPPORTED, CuboidError, Engine
from numpy.typing import NDArray

# Error allowed beyond a test's own, as a share of the largest expected value.
PRECISION_SLACK = {"fp32": 2e-6, "tf32": 1e-2, "fp16": 2e-2, "bf16": 1e-1}
# The expected values of these types were rounded at every step, and ours are not.
TYPE_SLACK = {"float16": 2e-3, "bfloat16": 2e-2}


@dataclass
class Outcome:
    verdict: Literal["passed", "refused", "failed"]
    detail: str = ""


def difference(got: NDArray[Any], want: NDArray[Any], case: Case, slack: float) -> str | None:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if want.dtype.kind in "iub":
        close = got == want
    else:
        slack = max(slack, TYPE_SLACK.get(want.dtype.name, 0))
        got, want = got.astype(np.float64), want.astype(np.float64)
        atol = max(case.atol, slack * np.abs(want[np.isfinite(want)]).max(initial=0))
        close = np.isclose(got, want, case.rtol, atol, equal_nan=True)
    if close.all():
        return None
    first = int(np.argmin(close))
    return f"has {got.flat[first]} at {first}, not {want.flat[first]} ({np.sum(~close)} differ)"


def inputs_behind(graph: onnx.GraphProto, tensors: set[str]) -> set[str]:
    """The names whose values, and not only whose shapes, these tensors depend on."""
    sources = {}
    for node in all_nodes(graph):
        read = {"Shape": 0, "Size": 0, "CastLike": 1}.get(node.op_type, len(node.input))
        branches = [port.name for attribute in node.attribute for port in attribute.g.output]
        sources.update(dict.fromkeys(node.output, (*node.input[:read], *branches)))
    needed = set(tensors)
    while more := {source for name in needed for source in sources.get(name, ())} - needed - {""}:
        needed |= more
    return needed


@dataclass
class Runner:
    build: Path
    device: str = "cpu"
    precision: str = "fp32"

    def __call__(self, case: Case) -> Outcome:
        try:
            return self.compare(case)
        except CuboidError as error:
            by_name = re.search(r'node ".*" \(\w+\)', str(error))
            refused = error.status == UNSUPPORTED and by_name
            return Outcome("refused" if refused else "failed", str(error).partition(": ")[2])

    def compare(self, case: Case) -> Outcome:
        graph = case.model.graph
        stored = {tensor.name for tensor in graph.initializer}
        names = [port.name for port in graph.input if port.name not in stored]
        feeds = dict(zip(names, case.inputs, strict=False))
        with tempfile.TemporaryDirectory() as folder, self.open(case, feeds, folder) as engine:
            results = engine.run(feeds)
        for port, want in zip(graph.output, case.outputs, strict=True):
            if wrong := difference(results[port.name], want, case, PRECISION_SLACK[self.precision]):
                return Outcome("failed", f"{port.name} {wrong}")
        return Outcome("passed")

    def open(self, case: Case, feeds: dict[str, Any], folder: str) -> Engine:
        """The tests feed shapes and axes as inputs. Those that cuboid asks for become constants."""
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        path = Path(folder, "model.onnx")
        free = {name for name, value in feeds.items() if isinstance(value, np.ndarray)}
        while True:
            onnx.save(model, path)
            try:
                return Engine(self.build, path, device=self.device, precision=self.precision)
            except CuboidError as error:
                asked = set(re.findall(r'\("([^"]*)"\) must be known before a run', str(error)))
                if not (bound := inputs_behind(model.graph, asked) & free):
                    raise
            free -= bound
            model.graph.initializer.extend(onnx.numpy_helper.from_array(feeds[n], n) for n in bound)

    def run_all(self, cases: list[Case], jobs: int) -> dict[str, Outcome]:
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            outcomes = pool.map(self, cases, chunksize=8)
            return {case.name: outcome for case, outcome in zip(cases, outcomes, strict=True)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of test names")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--cache", type=Path, help="for the tests' data [BUILD/onnx-backend]")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32", choices=PRECISION_SLACK)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--refusals", action="store_true", help="print them too")
    options = parser.parse_args()

    cache = options.cache or options.build / "onnx-backend"
    cases = node_cases(cache) + converted_cases(cache)
    cases = [c for c in cases if any(fnmatch.fnmatch(c.name, p) for p in options.patterns)]
    runner = Runner(options.build.resolve(), options.device, options.precision)
    outcomes = runner.run_all(cases, options.jobs)
    for name, outcome in outcomes.items():
        if outcome.verdict == "failed" or (outcome.verdict == "refused" and options.refusals):
            print(f"{outcome.verdict} {name}: {outcome.detail}")
    counts = Counter(outcome.verdict for outcome in outcomes.values())
    print(f"{counts['passed']} passed, {counts['refused']} refused, {counts['failed']} failed")
    return 1 if counts["failed"] or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
