#!/usr/bin/env python3
"""Times `decode()` of autoencoders with `cuboid.torch.compile_vae`, beside their own.

Needs a GPU, diffusers and monai. The weights are random, so nothing is downloaded. Memory is all
that the decode holds on the GPU, with the weights; no other process may use that GPU meanwhile.
"""

import argparse
import copy
import dataclasses
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

import cuboid

HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def wan() -> Any:
    import diffusers

    return diffusers.AutoencoderKLWan()


def cogvideox() -> Any:
    import diffusers

    return diffusers.AutoencoderKLCogVideoX()


def maisi() -> Any:
    from monai.apps.generation.maisi.networks.autoencoderkl_maisi import AutoencoderKlMaisi

    return AutoencoderKlMaisi(
        3, 1, 1, [2, 2, 2], [64, 128, 256], [False] * 3, 4, num_splits=4, dim_split=1
    )


@dataclasses.dataclass
class Case:
    make: Callable[[], Any]
    latents: tuple[int, ...]
    result: str


CASES = {
    "wan": Case(wan, (1, 16, 21, 60, 104), "81x480x832"),
    "cogvideox": Case(cogvideox, (1, 16, 13, 60, 90), "49x480x720"),
    "maisi": Case(maisi, (1, 4, 48, 48, 48), "192x192x192"),
}


def decode(vae: Any, latents: torch.Tensor) -> torch.Tensor:
    result = vae.decode(latents)
    torch.cuda.synchronize()
    return getattr(result, "sample", result)


def seconds(vae: Any, latents: torch.Tensor, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        decode(vae, latents)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def bytes_outside_pytorch() -> int:
    free, total = torch.cuda.mem_get_info()
    return int(total - free - torch.cuda.memory_reserved())


def measure(
    vae: Any, latents: torch.Tensor, wanted: torch.Tensor, repeats: int
) -> dict[str, float]:
    outside = bytes_outside_pytorch()
    torch.cuda.reset_peak_memory_stats()
    first = seconds(vae, latents, 1)
    first_peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    later = seconds(vae, latents, repeats)
    peak, engines = torch.cuda.max_memory_allocated(), bytes_outside_pytorch() - outside
    frames = zip(decode(vae, latents).unbind(2), wanted.unbind(2), strict=True)
    errors = [(got - right.cuda()).norm() / right.cuda().norm() for got, right in frames]
    return {
        "seconds": later,
        "gigabytes": (peak + engines) / 1e9,
        "first_seconds": first,
        "first_gigabytes": (first_peak + engines) / 1e9,
        "worst_frame_error": float(torch.stack(errors).max()),
    }


@torch.no_grad()
def compare(case: Case, precision: str, repeats: int) -> dict[str, dict[str, float]]:
    torch.manual_seed(0)
    vae, latents = case.make().eval().cuda(), torch.randn(case.latents, device="cuda")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        wanted = decode(vae, latents).cpu()
    rows = {"pytorch default": measure(vae, latents, wanted, repeats)}
    half = copy.deepcopy(vae.cpu()).to("cuda", HALVES[precision])
    rows[f"pytorch {precision}"] = measure(half, latents.to(HALVES[precision]), wanted, repeats)
    del half
    fast = cuboid.torch.compile_vae(vae.cuda(), precision=precision)
    rows[f"cuboid {precision}"] = measure(fast, latents, wanted, repeats)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join(CASES), help="of %(default)s")
    parser.add_argument("--precision", choices=HALVES, default="fp16")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each model")
    arguments = parser.parse_args()
    names = arguments.models.split(",")
    if unknown := sorted(set(names) - CASES.keys()):
        parser.error(f"there is no model {unknown[0]}; choose from {', '.join(CASES)}")
    gpu = torch.cuda.get_device_name()
    for name in names:
        rows = compare(CASES[name], arguments.precision, arguments.repeats)
        if arguments.json:
            print(json.dumps({"model": name, "gpu": gpu, **rows}), flush=True)
            continue
        print(f"{name}, {CASES[name].result}, on {gpu}")
        for label, row in rows.items():
            print(
                "  {:16} {seconds:6.3f} s {gigabytes:5.1f} GB; at first {first_seconds:5.1f} s "
                "{first_gigabytes:5.1f} GB; error {worst_frame_error:.1e}".format(label, **row),
                flush=True,
            )


if __name__ == "__main__":
    main()
