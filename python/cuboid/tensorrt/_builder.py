"""From a network and a config to an engine."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .. import _native
from .._calibration import calibration_as_files
from .._commands import Report, parse
from .._errors import Error, InvalidError, UnsupportedError
from .._options import Progress, Source
from ._base import Closed
from ._calibration import int8_options
from ._config import IBuilderConfig, IOptimizationProfile, IProgressMonitor
from ._device import capability, device
from ._engine import ICudaEngine, Runtime
from ._enums import BuilderFlag, NetworkDefinitionCreationFlag
from ._graph import Facts, ITensor
from ._inference import facts_of_port
from ._interface import Interface, Profile
from ._logger import ILogger, LoggedCall, failed
from ._network import INetworkDefinition
from ._types import IHostMemory
from ._writer import Writer, add_batch, precision_mark

_EXPLICIT = (1 << NetworkDefinitionCreationFlag.EXPLICIT_BATCH) | (
    1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
)


def _checked_profiles(
    inputs: Sequence[ITensor], given: Sequence[IOptimizationProfile]
) -> list[Profile]:
    """With the open inputs alone. The others' shapes stand, whatever a profile says."""
    profiles: list[Profile] = [{} for _ in given]
    for tensor in (each for each in inputs if -1 in each.shape):
        for index, profile in enumerate(given):
            shapes = profile._shapes.get(tensor.name)
            if shapes is None:
                raise InvalidError(
                    f'profile {index} has no shapes for the input "{tensor.name}", {tensor.shape}; '
                    f"it names {list(profile._shapes)}"
                )
            _check_fits(tensor.name, tensor.shape, shapes)
            profiles[index][tensor.name] = shapes
    return profiles


def _check_fits(name: str, declared: Sequence[int], shapes: Sequence[Sequence[int]]) -> None:
    for shape in shapes:
        if len(shape) != len(declared) or any(
            fixed not in (-1, extent) for fixed, extent in zip(declared, shape, strict=True)
        ):
            raise InvalidError(
                f'a profile gives "{name}" the shape {tuple(shape)}, but the network takes only '
                f"{tuple(declared)}; narrow the profile, or export the model with that axis open"
            )


def _pinned(tensor: ITensor, profiles: Sequence[Profile]) -> Facts:
    """As in TensorRT, an extent that has one value in all profiles is built in."""
    facts = tensor._facts()
    shapes = [shape for profile in profiles for shape in profile.get(tensor.name, [])]
    if not shapes:
        return facts
    axes = zip(*shapes, strict=True)
    return Facts(facts.type, tuple(axis[0] if len(set(axis)) == 1 else -1 for axis in axes))


def _one_item(tensor: ITensor, has_own_axis: bool) -> Facts:
    kind, shape = tensor._facts()
    if has_own_axis and shape[:1] == (-1,):
        shape = (1, *shape[1:])
    if -1 in shape or (has_own_axis and shape[:1] != (1,)):
        raise InvalidError(
            f'with an implicit batch, the input "{tensor.name}" must be one item of a fixed shape, '
            f"not {shape}; create the network with the flag EXPLICIT_BATCH"
        )
    return Facts(kind, shape)


def _model_of(network: INetworkDefinition, inputs: Mapping[ITensor, Facts]) -> Any:
    """While it is written, the network has these inputs, as some layers need their extents."""
    narrowed = {each: each._facts() for each, facts in inputs.items() if facts != each._facts()}

    def declare(facts: Mapping[ITensor, Facts]) -> None:
        for tensor in narrowed:
            tensor._declared = facts[tensor]
            network._forget_all()

    declare(inputs)
    try:
        return Writer(network._base, inputs, network._outputs).write(outer_types=True)
    finally:
        declare(narrowed)


def _implicit_model(network: INetworkDefinition, most: int) -> Any:
    is_parsed = network._base is not None
    if is_parsed and any(layer._node is None for layer in network._layers):
        raise UnsupportedError("layers can join a parsed model only with the flag EXPLICIT_BATCH")
    inputs = {tensor: _one_item(tensor, is_parsed) for tensor in network._inputs}
    model = _model_of(network, inputs)
    if most > 1 or not is_parsed:
        add_batch(model, most, has_own_axis=is_parsed)
    return model


def _check_names(network: INetworkDefinition) -> list[str]:
    names = [tensor.name for tensor in (*network._inputs, *network._outputs)]
    if not network._outputs:
        raise InvalidError("the network has no output; call mark_output()")
    if twice := [name for name in names if names.count(name) > 1]:
        raise InvalidError(f'two of the inputs and outputs are named "{twice[0]}"; rename one')
    return names


def _check_built(report: Report, interface: Interface) -> None:
    """cuboid fixes an open extent where the graph allows it only one value."""
    for name, port in zip(interface.tensors, report["inputs"], strict=False):
        for profile in interface.profiles:
            _check_fits(name, facts_of_port(port).shape, profile.get(name, []))
    for port in report["outputs"] if interface.max_batch_size == 1 else []:
        if port["shape"][:1] != [1]:
            raise InvalidError(
                f'the output "{port["name"]}" is {port["shape"]}, which has no batch axis of 1; '
                "create the network with the flag EXPLICIT_BATCH"
            )


@contextlib.contextmanager
def _progress_for(monitor: IProgressMonitor | None) -> Iterator[Progress]:
    phases: list[str] = []

    def tell(stage: str, done: int, total: int) -> None:
        if monitor is None:
            return
        if phases != [stage]:
            if phases:
                monitor.phase_finish(phases.pop())
            phases.append(stage)
            monitor.phase_start(stage, None, max(total, 1))
        if not monitor.step_complete(stage, max(done - 1, 0)):
            raise Error("the progress monitor has stopped the build")

    try:
        yield tell
    finally:
        if monitor is not None and phases:
            monitor.phase_finish(phases.pop())


class Builder(Closed):
    logger: Any = None
    max_threads = 1
    num_DLA_cores = max_DLA_batch_size = 0
    # Before TensorRT 8, these stood in the place of a config.
    fp16_mode = int8_mode = strict_type_constraints = refittable = debug_sync = False
    int8_calibrator: Any = None
    max_workspace_size = 0
    min_find_iterations = average_find_iterations = 1
    _max_batch_size: int | None = None

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger

    @property
    def max_batch_size(self) -> int:
        return self._max_batch_size or 1

    @max_batch_size.setter
    def max_batch_size(self, size: int) -> None:
        self._max_batch_size = int(size)

    @property
    def platform_has_fast_fp16(self) -> bool:
        return capability() >= (5, 3) and capability() != (6, 1)

    @property
    def platform_has_fast_int8(self) -> bool:
        return capability() >= (7, 5)

    @property
    def platform_has_tf32(self) -> bool:
        return capability() >= (8, 0)

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self, int(flags))

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig()

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def reset(self) -> None:
        logger = self.logger
        vars(self).clear()
        self.logger = logger

    def build_serialized_network(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> IHostMemory | None:
        return self._serialized(network, config, self._has_implicit_batch(network))

    def build_engine(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> ICudaEngine | None:
        # Only TensorRT 6 parsed into a network with an implicit batch and built it with this.
        is_implicit = self._has_implicit_batch(network, is_old_call=network._base is None)
        return self._loaded(self._serialized(network, config, is_implicit))

    def build_engine_with_config(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> ICudaEngine | None:
        return self._loaded(self.build_serialized_network(network, config))

    def build_cuda_engine(self, network: INetworkDefinition) -> ICudaEngine | None:
        is_implicit = self._has_implicit_batch(network, is_old_call=True)
        return self._loaded(self._serialized(network, IBuilderConfig(), is_implicit))

    def _has_implicit_batch(self, network: INetworkDefinition, is_old_call: bool = False) -> bool:
        """No flag meant it until TensorRT 10, so it takes a spelling that 10 has dropped too."""
        return not network.flags & _EXPLICIT and (is_old_call or self._max_batch_size is not None)

    def _loaded(self, serialized: IHostMemory | None) -> ICudaEngine | None:
        if serialized is None:
            return None
        return Runtime(self.logger).deserialize_cuda_engine(serialized)

    def _serialized(
        self, network: INetworkDefinition, config: IBuilderConfig, is_implicit: bool
    ) -> IHostMemory | None:
        config = copy.copy(config)
        config.flags |= self.fp16_mode << int(BuilderFlag.FP16)
        config.flags |= self.int8_mode << int(BuilderFlag.INT8)
        config.int8_calibrator = config.int8_calibrator or self.int8_calibrator
        try:
            return IHostMemory(self._build(network, config, is_implicit))
        except Error as error:
            failed(self.logger, error)
            return None

    def _build(
        self, network: INetworkDefinition, config: IBuilderConfig, is_implicit: bool
    ) -> bytes:
        config._check(self.logger)
        interface = Interface(network.name, _check_names(network))
        if is_implicit:
            interface.max_batch_size = self.max_batch_size
            model = _implicit_model(network, self.max_batch_size)
        else:
            interface.profiles = _checked_profiles(network._inputs, config._profiles)
            inputs = {tensor: _pinned(tensor, interface.profiles) for tensor in network._inputs}
            model = _model_of(network, inputs)
        source = network._source_of(model)
        del model
        options = {
            "device": device(),
            "precision": config._half_precision(),
            "tf32": config.get_flag(BuilderFlag.TF32),
            "tune": config.builder_optimization_level > 0,
            "tune_shape": {
                name: shapes[1]
                for profile in interface.profiles[:1]
                for name, shapes in profile.items()
                if "," not in name
            },
            "metadata": interface.to_metadata(),
        }
        pinned = {layer._pinned_precision() for layer in network._layers}
        with (
            int8_options(network, config, interface, self.logger) as int8,
            calibration_as_files(source, options | int8) as spelled,
            _progress_for(config.progress_monitor) as progress,
        ):
            content, report = self._compile(source, spelled, pinned, progress)
        _check_built(report, interface)
        return content

    def _compile(
        self,
        source: Source,
        options: Mapping[str, object],
        pinned: set[str | None],
        progress: Progress,
    ) -> tuple[bytes, Report]:
        patterns = {name: f"*{precision_mark(name)}*" for name in sorted(filter(None, pinned))}
        while True:
            entries = [f"{pattern}:{name}" for name, pattern in patterns.items()]
            call = LoggedCall(
                self.logger, {**options, "layer_precisions": entries}, source, progress
            )
            try:
                content, report = _native.build_bytes(source.path, call)
            except InvalidError as error:
                # The layers of one precision may all have been folded away.
                idle = [name for name, pattern in patterns.items() if f'"{pattern}"' in str(error)]
                if not idle:
                    raise
                del patterns[idle[0]]
            else:
                return content, parse(report)
