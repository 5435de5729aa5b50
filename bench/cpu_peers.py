"""Times one peer on inputs.npz for bench/cpu.py, in a process that imports nothing else."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

THREADS = len(os.sched_getaffinity(0))
LEAST_MS = 1000  # of the runs in all, so that a short disturbance does not decide a median


def openvino(
    name: str, model: str, inputs: dict[str, Any], floats: str = "f32"
) -> Callable[[], object]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would call home
    from openvino import Core

    core = Core()
    graph = core.read_model(model)
    graph.reshape({key: list(value.shape) for key, value in inputs.items()})
    settings = {"INFERENCE_PRECISION_HINT": floats, "INFERENCE_NUM_THREADS": THREADS}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    del graph
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)


def onnxruntime(name: str, model: str, inputs: dict[str, Any]) -> Callable[[], object]:
    from onnxruntime import InferenceSession, SessionOptions

    options = SessionOptions()
    options.intra_op_num_threads = THREADS
    session = InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def pytorch(name: str, model: str, inputs: dict[str, Any]) -> Callable[[], object]:
    """Channels-last, with batch norms folded."""
    import pytorch_peer
    import torch
    import workloads

    torch.set_grad_enabled(False)
    tensors = [torch.from_numpy(value) for value in inputs.values()]
    layout = torch.channels_last_3d if tensors[0].dim() == 5 else torch.channels_last
    network = pytorch_peer.fold_batch_norm(workloads.load(name)[0]).to(memory_format=layout)
    tensors = [tensor.contiguous(memory_format=layout) for tensor in tensors]
    return lambda: network(*tensors)


def main(peer: str, name: str, model: str, repeats: str, floats: str) -> None:
    makers: dict[str, Callable[..., Callable[[], object]]] = {
        "openvino": partial(openvino, floats=floats),
        "onnxruntime": onnxruntime,
        "pytorch": pytorch,
    }
    run = makers[peer](name, model, dict(np.load("inputs.npz")))
    run()
    times: list[float] = []
    while len(times) < int(repeats) or sum(times) < LEAST_MS:
        start = time.perf_counter()
        run()
        times.append(1e3 * (time.perf_counter() - start))
    print(json.dumps({"median_ms": statistics.median(times)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
