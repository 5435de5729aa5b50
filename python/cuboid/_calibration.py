"""The library reads files, so calibration arrays and ranges are written to temporary ones."""

import contextlib
import math
import os
import struct
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from . import _native
from ._commands import parse
from ._errors import Error, InvalidError
from ._options import QuietCall, Source

_LARGEST_LEVEL = 127
MOST_BATCHES = 1024
_READING = ("shape", "outputs", "cut", "signature", "weights", "plugin", "folds", "checkpoint")


def _is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _as_numpy(array: Any) -> Any:
    if hasattr(array, "detach"):  # PyTorch's
        array = array.detach().cpu()
        array = array.float() if "bfloat16" in str(array.dtype) else array
    result = np.asarray(array.get() if type(array).__module__.startswith("cupy") else array)
    if result.dtype.kind not in "biuf":
        raise InvalidError(f"calibrate holds a {type(array).__name__}, but takes paths or arrays")
    return result


def _batches(data: Any, input_count: int) -> Iterable[Any]:
    is_one = (
        _is_path(data)
        or hasattr(data, "shape")
        or isinstance(data, Mapping)
        or (isinstance(data, tuple) and len(data) == input_count)
    )
    if is_one:
        return [data]
    if hasattr(data, "__iter__"):
        batches: Iterable[Any] = data
        return batches
    if hasattr(data, "__getitem__") and hasattr(data, "__len__"):  # PyTorch's Dataset
        return (data[index] for index in range(len(data)))
    raise InvalidError(f"calibrate is a {type(data).__name__}, but takes paths or arrays")


def _write_batch(batch: Any, names: list[str], path: str) -> None:
    if not isinstance(batch, Mapping):
        # What follows the inputs is a loader's labels.
        batch = dict(
            zip(names, batch if isinstance(batch, list | tuple) else [batch], strict=False)
        )
    # numpy.savez would take an input named "file" for its own argument.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in batch.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _as_numpy(array))


def _data_files(data: Any, source: Source, options: Mapping[str, object], folder: str) -> list[Any]:
    if _is_path(data):
        return [data]
    call = QuietCall({name: options.get(name) for name in _READING}, source=source)
    names = [port["name"] for port in parse(_native.check(source.path, call))["inputs"]]
    files = []
    # A generator may be endless.
    for index, batch in zip(range(MOST_BATCHES), _batches(data, len(names)), strict=False):
        files.append(batch if _is_path(batch) else os.path.join(folder, f"batch {index}.npz"))
        if not _is_path(batch):
            _write_batch(batch, names, files[-1])
    if not files:
        raise InvalidError("calibrate is empty; give some dozens of samples")
    return files


def _write_ranges(ranges: Any, path: str) -> None:
    if not isinstance(ranges, Mapping):
        raise InvalidError("ranges must map tensors' names to their largest magnitudes")
    with open(path, "w", encoding="utf-8") as cache:
        cache.write("TRT-8600-MinMaxCalibration\n")
        for name, given in ranges.items():
            largest = max(
                abs(float(end)) for end in (given if isinstance(given, Iterable) else [given])
            )
            if not (math.isfinite(largest) and 0 < largest < 1e38):
                raise InvalidError(
                    f'the range of "{name}" is {given}, but must be finite, and not 0'
                )
            cache.write(f"{name}: {struct.pack('>f', largest / _LARGEST_LEVEL).hex()}\n")


@contextlib.contextmanager
def calibration_as_files(
    source: Source, given: Mapping[str, object]
) -> Iterator[dict[str, object]]:
    """The options, with paths for `calibrate`, and a cache in place of `ranges`."""
    options = dict(given)
    data, ranges = options.pop("calibrate", None), options.pop("ranges", None)
    if data is None and ranges is None:
        yield options
        return
    if ranges is not None and options.get("calibration_cache") is not None:
        raise InvalidError("give ranges or calibration_cache, not both")
    with tempfile.TemporaryDirectory(prefix="cuboid-") as folder:
        if ranges is not None:
            options["calibration_cache"] = path = os.path.join(folder, "ranges")
            _write_ranges(ranges, path)
        if data is not None:
            options["calibrate"] = _data_files(data, source, options, folder)
        try:
            yield options
        except Error as error:
            error.args = (str(error).replace(folder + os.sep, ""),)
            raise
