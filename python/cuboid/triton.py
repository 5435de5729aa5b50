"""The model of Triton's Python backend that `cuboid export --for triton` names."""

import json
import os
from collections import defaultdict
from typing import Any, TypeAlias

import numpy as np
import triton_python_backend_utils as backend

from . import Error, UnsupportedError, load

__all__ = ["TritonPythonModel"]

Arrays: TypeAlias = list[np.ndarray[Any, Any]]


def _check_numpy() -> None:
    """A backend that was built before NumPy 2 loads with it, but then garbles every tensor."""
    if int(np.__version__.partition(".")[0]) < 2:
        return
    sample = np.arange(6, dtype=np.float32).reshape(2, 3)
    if not np.array_equal(backend.Tensor.from_dlpack("sample", sample).as_numpy(), sample):
        raise UnsupportedError(
            f"this Triton's Python backend does not work with NumPy {np.__version__}; "
            'run `pip install "numpy<2"`'
        )


class TritonPythonModel:
    """Runs requests whose shapes agree as one batch. A bad one fails alone."""

    def initialize(self, args: dict[str, str]) -> None:
        _check_numpy()
        config = json.loads(args["model_config"])
        on_gpu = args["model_instance_kind"] == "GPU"
        engine = load(
            os.path.join(args["model_repository"], args["model_version"], "model.engine"),
            device=f"cuda:{args['model_instance_device_id']}" if on_gpu else "cpu",
            threads=config.get("parameters", {}).get("threads", {}).get("string_value"),
        )
        self._inputs, self._outputs = engine.inputs, engine.outputs
        self._context = engine.create_context()
        self._batches = config["max_batch_size"] > 0

    def execute(self, requests: list[Any]) -> list[Any]:
        feeds = [self._arrays_of(request) for request in requests]
        groups: dict[object, list[int]] = defaultdict(list)
        for index, arrays in enumerate(feeds):
            groups[tuple(array.shape[1:] for array in arrays) if self._batches else index].append(
                index
            )
        responses: dict[int, Any] = {}
        for indices in groups.values():
            responses.update(zip(indices, self._respond([feeds[i] for i in indices]), strict=True))
        return [responses[index] for index in range(len(requests))]

    def _arrays_of(self, request: Any) -> Arrays:
        arrays = []
        for port in self._inputs:
            array = backend.get_input_tensor_by_name(request, port.name).as_numpy()
            # Triton has no tensor without axes, so an item that has none comes as a list of one.
            arrays.append(array.reshape(array.shape[: len(port.shape)]))
        return arrays

    def _respond(self, feeds: list[Arrays]) -> list[Any]:
        try:
            together = (
                feeds[0] if len(feeds) == 1 else list(map(np.concatenate, zip(*feeds, strict=True)))
            )
            results = self._context(*together)
        except (Error, MemoryError) as error:
            if len(feeds) > 1:
                return [response for feed in feeds for response in self._respond([feed])]
            return [backend.InferenceResponse([], backend.TritonError(str(error)))]
        arrays = [results] if len(self._outputs) == 1 else results
        named = {port.name: array for port, array in zip(self._outputs, arrays, strict=True)}
        if not self._batches:
            return [self._response(named)]
        ends = np.cumsum([len(feed[0]) for feed in feeds])
        return [
            self._response({name: array[end - len(feed[0]) : end] for name, array in named.items()})
            for feed, end in zip(feeds, ends, strict=True)
        ]

    def _response(self, named: dict[str, Any]) -> Any:
        least_rank = 2 if self._batches else 1
        return backend.InferenceResponse(
            [
                backend.Tensor(name, array if array.ndim >= least_rank else array[..., None])
                for name, array in named.items()
            ]
        )
