"""INT8: calibrators, their caches, and dynamic ranges."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import InvalidError
from ._config import IBuilderConfig
from ._device import read_into
from ._enums import BuilderFlag, CalibrationAlgoType, LayerType
from ._interface import Interface
from ._logger import ILogger
from ._network import INetworkDefinition
from ._types import nptype

_METHODS = {
    CalibrationAlgoType.LEGACY_CALIBRATION: "percentile",
    CalibrationAlgoType.ENTROPY_CALIBRATION: "entropy",
    CalibrationAlgoType.ENTROPY_CALIBRATION_2: "entropy",
    CalibrationAlgoType.MINMAX_CALIBRATION: "max",
}


class IInt8Calibrator:
    """A subclass has `get_batch(names)`, which gives a batch's addresses, or None at the end."""

    _ALGORITHM = CalibrationAlgoType.ENTROPY_CALIBRATION_2

    def get_algorithm(self) -> Any:
        return self._ALGORITHM

    def get_batch_size(self) -> int:
        return 1

    def read_calibration_cache(self) -> Any:
        return None

    def write_calibration_cache(self, cache: memoryview) -> None:
        pass


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8EntropyCalibrator(IInt8Calibrator):
    _ALGORITHM = CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8MinMaxCalibrator(IInt8Calibrator):
    _ALGORITHM = CalibrationAlgoType.MINMAX_CALIBRATION


class IInt8LegacyCalibrator(IInt8Calibrator):
    _ALGORITHM = CalibrationAlgoType.LEGACY_CALIBRATION


def _batch_shapes(
    network: INetworkDefinition, config: IBuilderConfig, interface: Interface
) -> list[tuple[int, ...]]:
    shapes = [tuple(tensor.shape) for tensor in network._inputs]
    if interface.max_batch_size is not None:
        skipped = int(network._base is not None)  # a parsed model's own batch axis
        return [(config.int8_calibrator.get_batch_size(), *shape[skipped:]) for shape in shapes]
    profile = config._calibration_profile or next(iter(config._profiles), None)
    for index, tensor in enumerate(network._inputs):
        if -1 not in shapes[index]:
            continue
        if profile is None or tensor.name not in profile._shapes:
            raise InvalidError(f'to calibrate "{tensor.name}", call set_calibration_profile()')
        shapes[index] = tuple(profile._shapes[tensor.name][1])
    return shapes


def _batches(
    network: INetworkDefinition, config: IBuilderConfig, interface: Interface
) -> Iterator[tuple[np.ndarray, ...]]:
    names = [tensor.name for tensor in network._inputs]
    shapes = _batch_shapes(network, config, interface)
    while addresses := config.int8_calibrator.get_batch(names):
        if len(addresses) != len(names):
            raise InvalidError(
                f"get_batch() gave {len(addresses)} addresses for the inputs {names}"
            )
        yield tuple(
            read_into(np.empty(shape, nptype(tensor.dtype)), int(address))
            for tensor, shape, address in zip(network._inputs, shapes, addresses, strict=True)
        )


def _data_options(
    network: INetworkDefinition, config: IBuilderConfig, interface: Interface, logger: ILogger
) -> dict[str, object]:
    batches = _batches(network, config, interface)
    first = list(itertools.islice(batches, 2))
    splits = network._inputs[0].shape[:1] == (-1,)
    if len(first) == 1 and not (splits and len(first[0][0]) > 1):
        logger.log(
            ILogger.WARNING, "one batch cannot both calibrate and check INT8; it runs in FP16"
        )
        return {"precision": "fp16", "calibration_cache": None}
    method = _METHODS.get(config.int8_calibrator.get_algorithm())
    return {"calibrate": itertools.chain(first, batches), "calibration": method}


def _ranges(network: INetworkDefinition) -> dict[str, float]:
    made = (tensor for layer in network._layers for tensor in filter(None, layer._outputs))
    return {
        tensor.name: float(max(map(abs, tensor.dynamic_range)))
        for tensor in (*network._inputs, *made)
        if tensor.dynamic_range and any(tensor.dynamic_range)
    }


@contextlib.contextmanager
def int8_options(
    network: INetworkDefinition, config: IBuilderConfig, interface: Interface, logger: ILogger
) -> Iterator[dict[str, object]]:
    """Those of the build. The calibrator gets its new cache once the build has succeeded."""
    is_quantised = any(layer.type == LayerType.DEQUANTIZE for layer in network._layers)
    if is_quantised or not config.get_flag(BuilderFlag.INT8):
        yield {}
        return
    if (interface.max_batch_size or 1) > 1:
        logger.log(ILogger.WARNING, "INT8 needs EXPLICIT_BATCH or a batch of 1, so it runs in FP16")
        yield {"precision": "fp16"}
        return
    calibrator, ranges = config.int8_calibrator, _ranges(network)
    options: dict[str, object] = {"precision": "int8", "uncalibrated": "fp16"}
    if calibrator is None:
        yield options | {"ranges": ranges or None}
        return
    if ranges:
        logger.log(
            ILogger.WARNING, "the calibrator finds all ranges, so those that were set are unused"
        )
    with tempfile.TemporaryDirectory(prefix="cuboid-") as folder:
        options["calibration_cache"] = cache = Path(folder, "calibration cache")
        if saved := calibrator.read_calibration_cache():
            cache.write_bytes(saved.encode() if isinstance(saved, str) else saved)
        else:
            options |= _data_options(network, config, interface, logger)
        yield options
        if not saved and cache.exists():
            calibrator.write_calibration_cache(memoryview(cache.read_bytes()))
