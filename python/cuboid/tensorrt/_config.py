"""Builder configs and optimisation profiles."""

from collections.abc import Sequence
from typing import Any

from .._errors import InvalidError, UnsupportedError
from ._base import Closed, Flagged
from ._enums import (
    BuilderFlag,
    DeviceType,
    EngineCapability,
    HardwareCompatibilityLevel,
    MemoryPoolType,
    ProfilingVerbosity,
    Severity,
    TilingOptimizationLevel,
)
from ._logger import ILogger
from ._types import Dims, IHostMemory, integers

_NO_LIMIT = 1 << 40


class IOptimizationProfile(Closed):
    extra_memory_target = 0.0

    def __init__(self) -> None:
        self._shapes: dict[str, list[list[int]]] = {}

    def set_shape(
        self, input: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]
    ) -> None:
        shapes = [list(integers(shape)) for shape in (min, opt, max)]
        if len(set(map(len, shapes))) > 1 or not all(
            0 <= low <= usual <= high for low, usual, high in zip(*shapes, strict=True)
        ):
            raise InvalidError(
                f'the shapes of "{input}" are {shapes}, but must have one rank, and '
                "0 <= min <= opt <= max on each axis"
            )
        self._shapes[input] = shapes

    def get_shape(self, input: str) -> list[Dims]:
        return [Dims(shape) for shape in self._shapes.get(input, [])]


class ITimingCache(Closed):
    """Holds nothing: cuboid keeps its timings in a cache of its own, on disk."""

    def serialize(self) -> IHostMemory:
        return IHostMemory()

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool) -> bool:
        return True

    def reset(self) -> bool:
        return True


class IProgressMonitor:
    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        pass

    def step_complete(self, phase_name: str, step: int) -> bool:
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass


class IBuilderConfig(Flagged):
    flags = 1 << BuilderFlag.TF32
    builder_optimization_level = 3
    int8_calibrator: Any = None
    progress_monitor: IProgressMonitor | None = None
    default_device_type = DeviceType.GPU
    engine_capability = EngineCapability.STANDARD
    # These only steer TensorRT's search or its reports, so they are kept and no more.
    DLA_core = -1
    avg_timing_iterations = min_timing_iterations = 1
    max_aux_streams = max_num_tactics = l2_limit_for_tiling = -1
    profile_stream: Any = 0
    quantization_flags = 0
    profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
    hardware_compatibility_level = HardwareCompatibilityLevel.NONE
    tiling_optimization_level = TilingOptimizationLevel.NONE

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        vars(self).clear()
        self._profiles: list[IOptimizationProfile] = []
        self._calibration_profile: IOptimizationProfile | None = None
        self._timing_cache: ITimingCache | None = None
        self._pools: dict[Any, int] = {}
        self._features: dict[Any, bool] = {}
        self._tactic_sources = 0

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        self._calibration_profile = profile
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._calibration_profile

    def set_memory_pool_limit(self, pool: Any, pool_size: int) -> None:
        self._pools[pool] = int(pool_size)

    def get_memory_pool_limit(self, pool: Any) -> int:
        return self._pools.get(pool, _NO_LIMIT)

    @property
    def max_workspace_size(self) -> int:
        return self.get_memory_pool_limit(MemoryPoolType.WORKSPACE)

    @max_workspace_size.setter
    def max_workspace_size(self, size: int) -> None:
        self.set_memory_pool_limit(MemoryPoolType.WORKSPACE, size)

    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        return ITimingCache()

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        self._timing_cache = cache
        return True

    def get_timing_cache(self) -> ITimingCache | None:
        return self._timing_cache

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        self._tactic_sources = int(tactic_sources)
        return True

    def get_tactic_sources(self) -> int:
        return self._tactic_sources

    def set_preview_feature(self, feature: Any, enable: bool) -> None:
        self._features[feature] = enable

    def get_preview_feature(self, feature: Any) -> bool:
        return self._features.get(feature, False)

    def set_quantization_flag(self, flag: Any) -> None:
        self.quantization_flags |= 1 << int(flag)

    def clear_quantization_flag(self, flag: Any) -> None:
        self.quantization_flags &= ~(1 << int(flag))

    def get_quantization_flag(self, flag: Any) -> bool:
        return bool(self.quantization_flags >> int(flag) & 1)

    def can_run_on_DLA(self, layer: object) -> bool:
        return False

    def _check(self, logger: ILogger) -> None:
        """Refuses what promises something that cuboid does not give."""
        if self.get_flag(BuilderFlag.SAFETY_SCOPE) or int(self.engine_capability) != 0:
            raise UnsupportedError("cuboid has no safety or DLA runtime; build a standard engine")
        if self.get_flag(BuilderFlag.STRIP_PLAN):
            raise UnsupportedError("cuboid cannot refit an engine, so clear the flag STRIP_PLAN")
        if self.default_device_type == DeviceType.DLA:
            if not self.get_flag(BuilderFlag.GPU_FALLBACK):
                raise UnsupportedError("cuboid does not use the DLA; set the flag GPU_FALLBACK")
            logger.log(Severity.WARNING, "cuboid does not use the DLA, so all layers fall back")

    def _half_precision(self) -> str | None:
        if self.get_flag(BuilderFlag.FP16):
            return "fp16"
        return "bf16" if self.get_flag(BuilderFlag.BF16) else None
