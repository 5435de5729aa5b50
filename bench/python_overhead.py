#!/usr/bin/env python3
"""Times what a call from Python adds to an engine's own time on a GPU. Needs torch and onnx."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable

import torch

import cuboid

REPEATS = 2000


def median_us(call: Callable[[], object], waits: bool) -> float:
    times = []
    for _ in range(REPEATS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        if waits:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def main() -> None:
    layers = [each for _ in range(4) for each in (torch.nn.Conv3d(16, 16, 3), torch.nn.ReLU())]
    x = torch.randn(1, 16, 32, 32, 32, device="cuda")
    module = torch.nn.Sequential(*layers).cuda().requires_grad_(False)
    fast = cuboid.torch.compile(module, x, precision="fp16")
    by_backend = torch.compile(module, backend="cuboid", options={"precision": "fp16"})
    by_backend(x)
    engine = fast.engine
    own_us = cuboid.bench(engine, device="cuda")["median_ms"] * 1e3
    print(f"{torch.cuda.get_device_name()}: the engine takes {own_us:.1f} us")
    for name, function in {"engine": engine, "module": fast, "back end": by_backend}.items():
        call = functools.partial(function, x)
        returns_us, added_us = median_us(call, False), median_us(call, True) - own_us
        print(f"{name} returns in {returns_us:.1f} us; with the wait, it adds {added_us:.1f} us")
    time_weight_check(x)


def time_weight_check(x: torch.Tensor) -> None:
    """The back end compares the weights with a copy in each call, so their size counts."""
    widths = [16, *[256] * 20]
    layers = [torch.nn.Conv3d(*pair, 3, padding=1) for pair in itertools.pairwise(widths)]
    module, x = (
        torch.nn.Sequential(*layers).cuda().requires_grad_(False),
        x[..., :4, :4, :4].clone(),
    )
    fast = cuboid.torch.compile(module, x, precision="fp16")
    by_backend = torch.compile(module, backend="cuboid", options={"precision": "fp16"})
    by_backend(x)
    added_us = median_us(lambda: by_backend(x), True) - median_us(lambda: fast(x), True)
    size_mb = sum(weight.nbytes for weight in module.parameters()) / 1e6
    print(f"with {size_mb:.0f} MB of weights, the back end adds {added_us:.1f} us to the module")


if __name__ == "__main__":
    main()
