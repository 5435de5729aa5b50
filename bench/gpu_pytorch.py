"""The worker of bench/gpu.py that exports one network, and times and checks it in PyTorch."""

from __future__ import annotations

import contextlib
import copy
import functools
import statistics
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_peer
import torch
import workloads
from gpu_results import Cell, checked
from gpu_workers import Channel
from torch import Tensor, nn

LARGEST_FOLDING_ERROR = 1e-4


class Peer:
    """Whatever it gives the GPU has ended by the time that it gives the GPU back."""

    def __init__(self, channel: Channel) -> None:
        self.channel, self.job = channel, channel.job
        self.model, self.named = workloads.load(self.job["network"])
        self.folded = pytorch_peer.fold_batch_norm(copy.deepcopy(self.model))

    def prepare(self) -> None:
        """Writes the model, its inputs and its result in true FP32."""
        folder = Path(self.job["folder"])
        np.savez(folder / "inputs.npz", **{key: x.numpy() for key, x in self.named.items()})
        with self.channel.holding("share"):
            self.model, self.folded = self.model.cuda(), self.folded.cuda()
            self.inputs = [x.cuda() for x in self.named.values()]
            torch.backends.cudnn.allow_tf32 = False
            self.expected = self.model(*self.inputs).cpu()
            self.folding_error = self.error_of(self.folded(*self.inputs))
            torch.backends.cudnn.allow_tf32 = True
            named = dict(zip(self.named, self.inputs, strict=True))
            if self.job["exports"]:
                workloads.export(self.job["network"], self.model, named, folder / "model.onnx")
            self.forms = half_forms(self.folded, self.inputs)
            release_memory()
        np.save(folder / "expected.npy", self.expected.numpy())

    def error_of(self, result: Tensor) -> float:
        return float((result.cpu().float() - self.expected).norm() / self.expected.norm())

    def median_ms(self, run: Callable[[], object]) -> float:
        """As `cuboid bench` does it."""
        warm = time.perf_counter() + self.job["warm_up_ms"] / 1e3
        while time.perf_counter() < warm:
            run()
            torch.cuda.synchronize()
        events = [
            [torch.cuda.Event(enable_timing=True) for _ in range(2)]
            for _ in range(self.job["repeats"])
        ]
        for start, end in events:
            start.record()
            run()
            end.record()
        torch.cuda.synchronize()
        return float(statistics.median(start.elapsed_time(end) for start, end in events))

    def replay(self, model: nn.Module, inputs: list[Tensor]) -> Cell:
        for _ in range(3):
            result = model(*inputs)
        if not workloads.WORKLOADS[self.job["network"]].can_replay:
            with self.channel.holding("cores"):
                return checked(self.median_ms(lambda: model(*inputs)), self.error_of(result))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = model(*inputs)
        return checked(self.median_ms(graph.replay), self.error_of(result))

    def plain(self) -> Cell:
        with self.channel.holding("gpu"):
            error = self.error_of(self.model(*self.inputs))
            with self.channel.holding("cores"):  # plain calls wait for the host
                cell = checked(self.median_ms(lambda: self.model(*self.inputs)), error)
            release_memory()
        return cell

    def graph(self, model: nn.Module, inputs: list[Tensor]) -> Cell:
        with self.channel.holding("gpu"):
            cell = self.replay(model, inputs)
            release_memory()
        return cell

    def compiled(self, model: nn.Module, inputs: list[Tensor]) -> Cell:
        """The first call compiles and then tunes, and only the second part needs the GPU."""
        with contextlib.ExitStack() as turn:
            take_gpu = functools.cache(lambda: turn.enter_context(self.channel.holding("gpu")))

            def inductor_then_gpu(graph: Any, examples: Any) -> Any:
                code = torch._dynamo.lookup_backend("inductor")(graph, examples)
                take_gpu()
                return code

            torch.compiler.reset()
            compiled = torch.compile(model, backend=inductor_then_gpu, dynamic=False)
            cell = self.replay(compiled, inputs)
            release_memory()
        return cell

    def measure(self, column: str) -> Cell:
        if column == "pytorch":
            return self.plain()
        if not self.folding_error <= LARGEST_FOLDING_ERROR:
            return {"failure": f"folding batch norm gave an error of {self.folding_error:.3g}"}
        torch.backends.cudnn.benchmark = True
        timer = {"graph": self.graph, "compiled": self.compiled}[column]
        cells = [timer(model, inputs) for model, inputs in self.forms]
        return min(cells, key=lambda cell: cell.get("ms", float("inf")))


def channels_last(x: Tensor) -> Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return x.to(memory_format=formats.get(x.dim(), torch.preserve_format))


def half_forms(model: nn.Module, inputs: list[Tensor]) -> list[tuple[nn.Module, list[Tensor]]]:
    model, inputs = model.half(), [x.half() for x in inputs]
    moved = copy.deepcopy(model)
    for weights in moved.parameters():  # one network may have both 2D and 3D convolutions
        weights.data = channels_last(weights.data)
    return [(model, inputs), (moved, [channels_last(x) for x in inputs])]


def release_memory() -> None:
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def main() -> None:
    channel = Channel()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    peer = Peer(channel)
    peer.prepare()
    cudnn = torch.backends.cudnn.version()
    channel.send(
        setup={
            "PyTorch": str(torch.__version__),
            "cuDNN": f"{cudnn // 10000}.{cudnn % 10000 // 100}",
            "CUDA": torch.version.cuda,
        }
    )
    channel.send(input=" and ".join("x".join(map(str, x.shape)) for x in peer.inputs))
    for column in channel.job["columns"]:
        try:
            cell = peer.measure(column)
        except Exception as error:
            traceback.print_exc()
            cell = {"failure": repr(error)[:200]}
        channel.send(column=column, cell=cell)


if __name__ == "__main__":
    main()
