"""GPU memory straight from the driver, for callers whose library has no allocator that we know."""

import contextlib
import ctypes
import weakref
from collections.abc import Iterator

from ._errors import DeviceError, OutOfMemoryError

_OUT_OF_MEMORY = 2


def call_driver(name: str, *arguments: object) -> None:
    status = getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)
    if status == _OUT_OF_MEMORY:
        raise OutOfMemoryError("the GPU has no memory left for the outputs; pass them as `out`")
    if status != 0:
        raise DeviceError(f"the NVIDIA driver's {name} failed with status {status}")


@contextlib.contextmanager
def _current(context: ctypes.c_void_p) -> Iterator[None]:
    call_driver("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        call_driver("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def _free(device: ctypes.c_int, context: ctypes.c_void_p, pointer: ctypes.c_uint64) -> None:
    with _current(context):
        call_driver("cuMemFree_v2", pointer)
    call_driver("cuDevicePrimaryCtxRelease", device)


def _retain(ordinal: int) -> tuple[ctypes.c_int, ctypes.c_void_p]:
    device, context = ctypes.c_int(), ctypes.c_void_p()
    call_driver("cuDeviceGet", ctypes.byref(device), ordinal)
    call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return device, context


def wait_for_gpu(ordinal: int) -> None:
    """For the work on all of its streams."""
    device, context = _retain(ordinal)
    try:
        with _current(context):
            call_driver("cuCtxSynchronize")
    finally:
        call_driver("cuDevicePrimaryCtxRelease", device)


class GpuMemory:
    def __init__(self, ordinal: int, size_bytes: int) -> None:
        (device, context), pointer = _retain(ordinal), ctypes.c_uint64()
        weakref.finalize(self, _free, device, context, pointer).atexit = False
        with _current(context):
            call_driver("cuMemAlloc_v2", ctypes.byref(pointer), ctypes.c_size_t(max(size_bytes, 1)))
        self.address = pointer.value
