"""Shapes, element types, weights and buffers."""

import ctypes
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._arrays import Unfit, numpy_type
from .._errors import InvalidError, UnsupportedError
from ._base import Scoped
from ._enums import DataType


class _TypeNames(dict[DataType, str]):
    def __missing__(self, dtype: object) -> str:
        raise UnsupportedError(f"cuboid has no type {dtype}; use one of {', '.join(self.values())}")


# As cuboid and NumPy spell them.
TYPE_NAMES = _TypeNames(
    {
        DataType.FLOAT: "float32",
        DataType.HALF: "float16",
        DataType.BF16: "bfloat16",
        DataType.INT8: "int8",
        DataType.UINT8: "uint8",
        DataType.INT32: "int32",
        DataType.INT64: "int64",
        DataType.BOOL: "bool",
    }
)
_TYPES = {name: member for member, name in TYPE_NAMES.items()}
# A network's inputs and outputs of the types that the API lacks are cast to these.
STAND_INS = {
    "float64": "float32",
    "int16": "int32",
    "uint16": "int32",
    "uint32": "int64",
    "uint64": "int64",
}


def data_type(name: str) -> DataType:
    if name not in _TYPES:
        raise UnsupportedError(
            f"TensorRT's API has no {name}; use one of {', '.join(_TYPES)}, or cuboid.Engine"
        )
    return _TYPES[name]


def nptype(trt_type: DataType) -> Any:
    try:
        return np.dtype(numpy_type(TYPE_NAMES[trt_type])).type
    except Unfit as reason:
        raise TypeError(f"the type {reason}") from None


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


def integers(values: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(operator.index, values))


class Dims(list[int]):
    """Can be changed like a list, and compares, prints and slices like a tuple."""

    MAX_DIMS = 8

    def __init__(self, shape: Iterable[int] = ()) -> None:
        super().__init__(integers(shape))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __add__(self, other: Any) -> Any:
        return [*self, *other] if isinstance(other, list) else (*self, *other)

    def __radd__(self, other: Any) -> Any:
        return [*other, *self] if isinstance(other, list) else (*other, *self)

    def __repr__(self) -> str:
        return repr(tuple(self))


class _FixedRank(Dims):
    _RANK = 0

    def __init__(self, *extents: Any, **named: int) -> None:
        given: list[Any] = [*extents, *(named[axis] for axis in "nchw" if axis in named)]
        super().__init__(given[0] if len(given) == 1 else given or [0] * self._RANK)
        if len(self) != self._RANK:
            raise InvalidError(f"{type(self).__name__} takes {self._RANK} extents, not {self}")


class Dims2(_FixedRank):
    _RANK = 2


class Dims3(_FixedRank):
    _RANK = 3


class Dims4(_FixedRank):
    _RANK = 4


def _axis(index: int) -> property:
    return property(lambda dims: dims[index], lambda dims, value: dims.__setitem__(index, value))


class DimsHW(Dims2):
    h, w = _axis(0), _axis(1)


class DimsCHW(Dims3):
    c, h, w = _axis(0), _axis(1), _axis(2)


class DimsNCHW(Dims4):
    n, c, h, w = _axis(0), _axis(1), _axis(2), _axis(3)


class Permutation(Dims):
    pass


class Weights:
    """Refers to an array, or to `count` values at an address. Nothing is copied before a build."""

    def __init__(self, a: Any = DataType.FLOAT, ptr: int = 0, count: int = 0, **named: Any) -> None:
        a = named.pop("type", a)
        if named:
            raise TypeError(f"Weights takes no {', '.join(named)}")
        if isinstance(a, DataType):
            memory: Any = (ctypes.c_char * (count * a.itemsize)).from_address(ptr) if count else b""
            a = np.frombuffer(memory, nptype(a))
        self._array: np.ndarray = a.numpy() if isinstance(a, Weights) else np.asarray(a)

    @property
    def dtype(self) -> DataType:
        return data_type(STAND_INS.get(self._array.dtype.name, self._array.dtype.name))

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def nbytes(self) -> int:
        return self._array.nbytes

    def numpy(self) -> np.ndarray:
        return self._array.reshape(-1)

    def __len__(self) -> int:
        return self.size


class IHostMemory(bytes, Scoped):
    dtype = DataType.INT8

    @property
    def nbytes(self) -> int:
        return len(self)

    def __bool__(self) -> bool:
        return True
