"""Where engines run, and so what an address means: the caller's GPU, or else the host."""

import atexit
import ctypes
import functools
import weakref
from typing import Any

import numpy as np

from .._gpu_memory import call_driver

_MAJOR, _MINOR = 75, 76  # the driver's attributes
_in_use: "weakref.WeakSet[Any]" = weakref.WeakSet()


@functools.cache
def has_gpu() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return (
        not (driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))) and count.value > 0
    )


def device() -> str:
    """Never "auto", which may settle for the CPU though the caller's addresses are a GPU's."""
    return "cuda:current" if has_gpu() else "cpu"


def capability() -> tuple[int, int]:
    """Of the current GPU, or the first. The host has (0, 0)."""
    if not has_gpu():
        return 0, 0
    ordinal, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuCtxGetDevice(ctypes.byref(ordinal))  # fails without a context
    call_driver("cuDeviceGetAttribute", ctypes.byref(major), _MAJOR, ordinal)
    call_driver("cuDeviceGetAttribute", ctypes.byref(minor), _MINOR, ordinal)
    return major.value, minor.value


def read_into(array: np.ndarray, address: int) -> np.ndarray:
    if has_gpu():
        call_driver("cuCtxSynchronize")  # the caller may have filled it on any stream
        target, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
        call_driver("cuMemcpyDtoH_v2", target, ctypes.c_uint64(address), size)
    else:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)
    return array


def stream_of(handle: Any) -> int:
    """Takes a number, cuda-python's wrapper, or a stream of PyTorch, pycuda or CuPy."""
    for name in ("cuda_stream", "handle", "ptr"):
        handle = getattr(handle, name, handle)
    return int(handle or 0)


def keep_at_exit(owner: object) -> None:
    """pycuda destroys its context before Python frees what is left, so that is never freed."""
    if has_gpu():
        _in_use.add(owner)


@atexit.register
def _keep_for_good() -> None:
    for owner in _in_use:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
