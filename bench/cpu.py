#!/usr/bin/env python3
"""Times cuboid on the CPU beside OpenVINO, ONNX Runtime and PyTorch, at batch 1.

Needs torch, torchvision, onnx, onnxruntime and openvino, and GNU time; and for --transformers also
monai, einops, onnxscript and transformers. docs/performance.md explains the columns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
import workloads
from cpu_peers import LEAST_MS

BENCH = Path(__file__).resolve().parent
WORKLOADS = list(workloads.WORKLOADS)[:9]
PEERS = ["openvino", "onnxruntime", "pytorch"]
EXACT_SIDE = 64  # FP64 is too slow for a larger volume


def relative_error(actual: Any, expected: Any) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def prepare(name: str, folder: Path) -> None:
    """Writes the model and its inputs, and the same for FP64's result, unless they are there."""
    is_transformer = name in workloads.TRANSFORMERS  # too slow in FP64, and of one size only
    if (folder / ("pytorch.npy" if is_transformer else "exact.npy")).exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    model, inputs = workloads.load(name)
    inputs = {key: value[:1] for key, value in inputs.items()}
    workloads.export(name, model, inputs, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **{key: value.numpy() for key, value in inputs.items()})
    np.save(folder / "pytorch.npy", model(*inputs.values()).numpy())
    if is_transformer:
        return
    if name in ("unet3d", "segresnet"):
        inputs = {"x": inputs["x"][..., :EXACT_SIDE, :EXACT_SIDE, :EXACT_SIDE]}
    np.savez(folder / "exact_inputs.npz", **{key: value.numpy() for key, value in inputs.items()})
    np.save(
        folder / "exact.npy", model.double()(*map(torch.Tensor.double, inputs.values())).numpy()
    )


def quantise(folder: Path) -> None:
    """Writes int8.onnx with ONNX Runtime: uint8 activations, and a scale for each filter."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter([dict(np.load(folder / "inputs.npz"))])

        def get_next(self) -> Any:
            return next(self.batches, None)

    if not (folder / "int8.onnx").exists():
        quantization.quantize_static(
            folder / "model.onnx",
            folder / "int8.onnx",
            Reader(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )


def measured(command: list[Any], folder: Path) -> tuple[float, float]:
    """Its median milliseconds, and its peak MiB."""
    timed = ["/usr/bin/time", "-f", "%M", "-o", "peak_kib", *map(str, command)]
    done = subprocess.run(timed, cwd=folder, check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout)["median_ms"], int((folder / "peak_kib").read_text()) / 1024


def errors(cuboid: Path, folder: Path, *flags: str) -> dict[str, float]:
    found = {}
    for expected, inputs in (("exact", "exact_inputs.npz"), ("pytorch", "inputs.npz")):
        if not (folder / inputs).exists():
            continue
        pins = [
            f"--shape={key}={'x'.join(map(str, value.shape))}"
            for key, value in np.load(folder / inputs).items()
        ]
        words = ["run", "model.onnx", "--inputs", inputs, *pins, "-o", "out.npy", "--device=cpu"]
        subprocess.run([cuboid, *words, *flags], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        found[expected] = relative_error(
            np.load(folder / "out.npy"), np.load(folder / f"{expected}.npy")
        )
    return found


def compare(
    name: str, model: Path, folder: Path, peers: list[str], options: argparse.Namespace
) -> float:
    words = ["bench", model, "--inputs=inputs.npz", "--device=cpu", "--json", "--quiet"]
    floats = "bf16" if options.bf16 else "f32"
    words += ["--precision=bf16"] if options.bf16 else []
    first_ms, first_mib = measured([options.cuboid, *words, "--repeats=1"], folder)
    repeats = max(options.repeats, round(LEAST_MS / first_ms))
    ms, mib = measured([options.cuboid, *words, f"--repeats={repeats}"], folder)
    mib = max(mib, first_mib)  # the first may have tuned
    line = f"{name:14} cuboid {ms:8.1f} ms {mib:5.0f} MiB"
    times = []
    for peer in peers:
        command = [
            sys.executable,
            BENCH / "cpu_peers.py",
            peer,
            name,
            model,
            options.repeats,
            floats,
        ]
        peer_ms, peer_mib = measured(command, folder)
        times.append(peer_ms)
        line += f" | {peer} {peer_ms:8.1f} ms {peer_mib:5.0f} MiB"
    print(f"{line} | {min(times) / ms:.2f}x", flush=True)
    return min(times) / ms


def growth(name: str, folder: Path, cuboid: Path) -> None:
    """Time and memory per voxel, up to ten times the smallest size."""
    channels = workloads.WORKLOADS[name].shapes["x"][1]
    for size in ((64, 96, 96), (128, 128, 96), (128, 160, 288)):
        shape = f"--shape=x=1x{channels}x{'x'.join(map(str, size))}"
        words = ["bench", "model.onnx", shape, "--device=cpu", "--json", "--quiet", "--repeats=1"]
        ms, mib = measured([cuboid, *words], folder)
        millions = float(np.prod(size)) / 1e6
        print(
            f"{name:14} {size}: {ms / millions:.0f} ms, {mib / millions:.0f} MiB per 1e6 voxels",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=WORKLOADS)
    parser.add_argument("--cuboid", type=Path, default=BENCH.parent / "build" / "bin" / "cuboid")
    parser.add_argument("--folder", type=Path, default=BENCH.parent / "build" / "bench" / "cpu")
    parser.add_argument("--peers", nargs="+", default=PEERS, choices=PEERS)
    parser.add_argument("--repeats", type=int, default=3, help="the fewest timed runs")
    parser.add_argument("--transformers", action="store_true", help="time those four instead")
    parser.add_argument("--meshnet", type=Path, help="also time this ONNX model on 256^3 voxels")
    parser.add_argument("--growth", action="store_true", help="also time the U-Nets at other sizes")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--int8", action="store_true", help="time one Q/DQ file, beside OpenVINO")
    kinds.add_argument("--bf16", action="store_true", help="time BF16, beside OpenVINO's")
    parser.add_argument("--no-errors", action="store_true", help="only time")
    options = parser.parse_args()
    options.cuboid = options.cuboid.resolve()
    warnings.simplefilter("ignore")
    print(f"{len(os.sched_getaffinity(0))} cores")

    gains = {}
    for name in workloads.TRANSFORMERS if options.transformers else options.names:
        folder = options.folder / name
        prepare(name, folder)
        if options.int8:
            quantise(folder)
            gains[name] = compare(name, Path("int8.onnx"), folder, ["openvino"], options)
            continue
        peers = ["openvino"] if options.bf16 else options.peers
        gains[name] = compare(name, Path("model.onnx"), folder, peers, options)
        if not options.no_errors:
            flags = ["--precision=bf16"] if options.bf16 else []
            print(f"{'':14} errors: {errors(options.cuboid, folder, *flags)}", flush=True)
        if options.growth and name in ("unet3d", "segresnet"):
            growth(name, folder, options.cuboid)
    in_3d = [gain for name, gain in gains.items() if name != "resnet50"]
    print(f"geometric mean over the 3D workloads: {statistics.geometric_mean(in_3d):.2f}x")
    if options.meshnet:
        folder = options.folder / "meshnet"
        folder.mkdir(exist_ok=True)
        np.savez(
            folder / "inputs.npz",
            input=np.random.default_rng(0).random((1, 1, 256, 256, 256), "f4"),
        )
        compare("meshnet", options.meshnet.resolve(), folder, ["openvino"], options)


if __name__ == "__main__":
    main()
