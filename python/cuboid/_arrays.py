"""What a run needs from each library of arrays: NumPy, PyTorch, and any other with DLPack."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np

from . import _native
from ._gpu_memory import GpuMemory, wait_for_gpu

Shape: TypeAlias = tuple[int, ...]
# What keeps the memory alive, its address, the shape, and the names of the type and the device.
# A plain tuple, since one is made for each tensor of each call.
View: TypeAlias = tuple[Any, int, Shape, str, str]

_GPU_ALIGNMENT_BYTES = 16
_DLPACK_DEVICES = {1: "cpu", 2: "cuda", 3: "cpu", 13: "cuda"}  # 3 is pinned, 13 managed
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DLPACK_TYPES = {
    (code, bits): f"{kind}{bits}"
    for code, kind in _DLPACK_KINDS.items()
    for bits in (8, 16, 32, 64, 128)
} | {(6, 8): "bool"}
_DLPACK_CODES = {name: code for code, name in _DLPACK_TYPES.items()}
_NOT_DENSE = "is not contiguous and aligned, and cannot be copied here; pass one that is"


class Unfit(Exception):
    """Why an array cannot be used. The words follow its name."""


class Library(Protocol):
    # Whether its allocator keeps freed memory for the work that is queued on the stream.
    follows_streams: bool

    def view(self, array: Any, stream: int | None, is_written: bool) -> View:
        """A dense view. Only an array that is not written may be copied for it.

        What is queued on `stream` from now on comes after the work that makes the array.
        """

    def empty(self, shape: Shape, type_name: str, device: str) -> tuple[Any, int]:
        """A new array, and its address."""

    def current_stream(self, ordinal: int) -> int: ...

    def on_stream(self, stream: int, device: str) -> contextlib.AbstractContextManager[object]: ...


def _ordered_capsule(array: Any, stream: int | None, ordinal: int) -> object:
    try:
        return array.__dlpack__(stream=stream or 1)  # DLPack calls the default stream 1
    except (RuntimeError, TypeError, ValueError):
        # TensorFlow takes no stream, and does not tell which one it works on.
        capsule = array.__dlpack__()
    wait_for_gpu(ordinal)
    return capsule


class _Generic:
    """NumPy on the host, and DLPack on the GPU."""

    follows_streams = False

    def view(self, array: Any, stream: int | None, is_written: bool) -> View:
        if not isinstance(array, np.ndarray):
            if hasattr(array, "__dlpack_device__") and hasattr(array, "__dlpack__"):
                return self._view_dlpack(array, stream, is_written)
            if is_written or not hasattr(array, "__array__"):
                raise Unfit(
                    f"is a {type(array).__name__}, but must be a NumPy array or have DLPack"
                )
            array = np.asarray(array)
        if is_written and not array.flags.writeable:
            raise Unfit("is read-only")
        if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
            if is_written:
                raise Unfit(_NOT_DENSE)
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
        return array, array.ctypes.data, array.shape, _name_of(array.dtype), "cpu"

    def _view_dlpack(self, array: Any, stream: int | None, is_written: bool) -> View:
        code, ordinal = array.__dlpack_device__()
        device = _DLPACK_DEVICES.get(int(code), f"DLPack device {int(code)}")
        try:
            if device == "cuda":
                capsule, device = _ordered_capsule(array, stream, ordinal), f"cuda:{ordinal}"
            else:
                capsule = array.__dlpack__()
        except BufferError as error:  # as for a read-only array
            if device != "cpu":
                raise Unfit(f"cannot be shared by DLPack: {error}") from error
            return self.view(np.from_dlpack(array), stream, is_written)
        owner, address, shape, kind, bits, is_dense = _native.from_capsule(capsule)
        if not is_dense:
            if is_written or device != "cpu":
                raise Unfit(_NOT_DENSE)
            return self.view(np.from_dlpack(array), stream, is_written)
        type_name = _DLPACK_TYPES.get((kind, bits), f"DLPack type {kind} of {bits} bits")
        return owner, address, tuple(shape), type_name, device

    def empty(self, shape: Shape, type_name: str, device: str) -> tuple[Any, int]:
        if device == "cpu":
            array = np.empty(shape, numpy_type(type_name))
            return array, array.ctypes.data
        code, bits = _DLPACK_CODES[type_name]
        ordinal = int(device.partition(":")[2])
        memory = GpuMemory(ordinal, math.prod(shape) * bits // 8)
        return _native.gpu_array(memory, memory.address, shape, code, bits, ordinal), memory.address

    def current_stream(self, ordinal: int) -> int:
        return 0

    def on_stream(self, stream: int, device: str) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()


class _Torch:
    """Tensors are read directly, which is several times quicker than through DLPack."""

    follows_streams = True

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self._device_named = functools.cache(self._torch.device)
        self._raw_stream = getattr(self._torch._C, "_cuda_getCurrentRawStream", None)

    def view(self, array: Any, stream: int | None, is_written: bool) -> View:
        if array.layout is not self._torch.strided or array.is_nested:
            raise Unfit("is a sparse or nested tensor, but must be a dense one")
        address = array.data_ptr()
        is_misaligned = address % _GPU_ALIGNMENT_BYTES and array.is_cuda
        if is_misaligned or not array.is_contiguous() or array.is_neg():
            if is_written:
                raise Unfit(_NOT_DENSE)
            array = array.detach().clone(memory_format=self._torch.contiguous_format)
            address = array.data_ptr()
        if array.is_cuda and (stream or 0) != self.current_stream(array.get_device()):
            reader = self._stream(stream or 0, array.device)
            reader.wait_stream(self._torch.cuda.current_stream(array.device))
            array.record_stream(reader)  # or its memory could be given out again during the run
        return array, address, array.shape, _name_of(array.dtype), _name_of(array.device)

    def empty(self, shape: Shape, type_name: str, device: str) -> tuple[Any, int]:
        dtype = getattr(self._torch, type_name)
        tensor = self._torch.empty(shape, dtype=dtype, device=self._device_named(device))
        return tensor, tensor.data_ptr()

    def current_stream(self, ordinal: int) -> int:
        if self._raw_stream is None:
            return int(self._torch.cuda.current_stream(ordinal).cuda_stream)
        return int(self._raw_stream(ordinal))  # makes no Stream object, which takes microseconds

    def on_stream(self, stream: int, device: str) -> contextlib.AbstractContextManager[object]:
        chosen = self._stream(stream, device)
        manager: contextlib.AbstractContextManager[object] = self._torch.cuda.stream(chosen)
        return manager

    def _stream(self, handle: int, device: object) -> Any:
        cuda = self._torch.cuda
        return cuda.ExternalStream(handle, device) if handle else cuda.default_stream(device)


@functools.cache
def _name_of(type_or_device: object) -> str:
    return str(type_or_device).removeprefix("torch.")


def numpy_type(name: str) -> Any:
    if name != "bfloat16":
        return name
    try:
        import ml_dtypes
    except ImportError:
        raise Unfit("is bfloat16, which NumPy has only after `pip install ml_dtypes`") from None
    return ml_dtypes.bfloat16


def _library_for(kind: type) -> Library:
    torch = sys.modules.get("torch")
    return _Torch() if torch is not None and issubclass(kind, torch.Tensor) else _Generic()


library_for: Callable[[type], Library] = functools.lru_cache(maxsize=64)(_library_for)


def first_elements(array: Any, shape: Shape, stream: int) -> Any:
    """A view of the start of a dense array."""
    _, address, whole, type_name, device = library_for(type(array)).view(array, stream, True)
    if shape == whole:
        return array
    if hasattr(array, "reshape"):
        return array.reshape(-1)[: math.prod(shape)].reshape(shape)
    if device == "cpu":
        return first_elements(np.from_dlpack(array), shape, stream)
    ordinal = int(device.partition(":")[2])
    return _native.gpu_array(array, address, shape, *_DLPACK_CODES[type_name], ordinal)


def size_bytes(view: View) -> int:
    return math.prod(view[2]) * _DLPACK_CODES[view[3]][1] // 8
