"""Just enough of the C API to run a model in this process."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping
from contextlib import ExitStack
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

# In the order of cuboid_type.
TYPES = [
    *(np.float32, np.float16, ml_dtypes.bfloat16, np.float64, np.int8, np.uint8, np.int16),
    *(np.uint16, np.int32, np.uint32, np.int64, np.uint64, np.bool_),
]
UNSUPPORTED = 2

Arrays = Mapping[str, NDArray[Any]]


class Shape(ctypes.Structure):
    _fields_ = (("extents", POINTER(c_int64)), ("rank", c_size_t))


class TensorInfo(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("type", c_int), ("shape", Shape), ("size_bytes", c_int64))


class CuboidError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Engine:
    """A model opened with libcuboid. Use it in a `with` statement."""

    def __init__(self, build: Path, model: Path, **options: str) -> None:
        self.api = ctypes.CDLL(str(build / "lib" / "libcuboid.so"))
        self.api.cuboid_last_error.restype = c_char_p
        with ExitStack() as self.handles:
            settings = self.create("options", "create")
            for key, value in options.items():
                self.call("options_set", settings, key.encode(), value.encode())
            self.engine = self.create("engine", "open", bytes(model), settings)
            self.context = self.create("context", "create", self.engine)
            self.handles = self.handles.pop_all()

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, *_: object) -> None:
        self.handles.close()

    def call(self, function: str, *arguments: object) -> None:
        if status := self.api[f"cuboid_{function}"](*arguments):
            raise CuboidError(status, self.api.cuboid_last_error().decode(errors="replace"))

    def create(self, kind: str, verb: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(f"{kind}_{verb}", *arguments, byref(handle))
        self.handles.callback(self.api[f"cuboid_{kind}_destroy"], handle)
        return handle

    def ports(self, side: str, owner: str, handle: c_void_p) -> list[TensorInfo]:
        count = self.api[f"cuboid_engine_{'input' if side == 'input' else 'output'}_count"]
        infos = [TensorInfo() for _ in range(count(self.engine))]
        for index, info in enumerate(infos):
            self.call(f"{owner}_{side}", handle, c_size_t(index), byref(info))
        return infos

    def run(self, feeds: Arrays) -> Arrays:
        inputs = [
            np.array(feeds[info.name.decode()], TYPES[info.type], order="C")
            for info in self.ports("input", "engine", self.engine)
        ]
        shapes = [Shape((c_int64 * array.ndim)(*array.shape), array.ndim) for array in inputs]
        count = c_size_t(len(inputs))
        self.call("context_bind", self.context, (Shape * len(shapes))(*shapes), count)
        outputs = {
            info.name.decode(): np.zeros(info.shape.extents[: info.shape.rank], TYPES[info.type])
            for info in self.ports("output", "context", self.context)
        }
        sources = (c_void_p * len(inputs))(*(array.ctypes.data for array in inputs))
        targets = (c_void_p * len(outputs))(*(array.ctypes.data for array in outputs.values()))
        self.call("context_run", self.context, sources, count, targets, c_size_t(len(outputs)))
        results = {}
        for info in self.ports("result", "context", self.context):
            shape = info.shape.extents[: info.shape.rank]
            name = info.name.decode()
            results[name] = outputs[name].reshape(-1)[: math.prod(shape)].reshape(shape)
        return results
