"""Runtime, and the engines that it loads."""

import json
import operator
from collections.abc import Iterator
from typing import Any

from .. import _native
from .._commands import parse
from .._context import Loaded
from .._errors import Error, InvalidError
from .._files import ENGINE_MAGIC
from .._options import Source
from ._base import Closed
from ._device import device, has_gpu, keep_at_exit
from ._enums import (
    DataType,
    EngineCapability,
    LayerInformationFormat,
    ProfilingVerbosity,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
)
from ._execution import CALLERS_MEMORY_BYTES, IExecutionContext
from ._interface import Interface
from ._logger import ILogger, LoggedCall, failed
from ._ports import Ports
from ._types import Dims, IHostMemory, data_type

_PLAN_MAGICS = (b"ptrt", b"ftrt")
_READ_BYTES = 1 << 26


class IStreamReader:
    """A subclass has `read(size)`."""


class IStreamReaderV2:
    """A subclass has `read(size, stream)`."""


def _content_of(serialized: Any) -> bytes:
    if isinstance(serialized, IStreamReader | IStreamReaderV2):
        reader: Any = serialized
        stream = (0,) if isinstance(serialized, IStreamReaderV2) else ()
        return b"".join(iter(lambda: reader.read(_READ_BYTES, *stream), b""))
    return serialized if isinstance(serialized, bytes) else bytes(memoryview(serialized))


class Runtime(Closed):
    DLA_core = -1
    num_DLA_cores = 0
    max_threads = 1
    engine_host_code_allowed = False
    temporary_directory: str | None = None
    tempfile_control_flags = 0
    logger: Any = None

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger

    def deserialize_cuda_engine(self, serialized_engine: Any) -> "ICudaEngine | None":
        content = _content_of(serialized_engine)
        try:
            if content.startswith(_PLAN_MAGICS):
                raise InvalidError(
                    "this engine is NVIDIA TensorRT's, which only TensorRT can read; delete it, "
                    "and build it again from the model"
                )
            if not content.startswith(ENGINE_MAGIC):
                raise InvalidError(
                    f"these {len(content)} bytes are not a cuboid engine; build one from the model"
                )
            if not has_gpu():
                self.logger.log(ILogger.INFO, "with no GPU, the CPU runs it, on host addresses")
            source = Source(b"<memory>", content)
            call = LoggedCall(self.logger, {"device": device()}, source)
            return ICudaEngine(content, Loaded(_native.open_engine(source.path, call)), self.logger)
        except Error as error:
            failed(self.logger, error)
            return None


class ICudaEngine(Closed):
    """A tensor is given by its name or its binding's index, whichever the method is named for."""

    name = ""
    refittable = False
    device_memory_size = device_memory_size_v2 = CALLERS_MEMORY_BYTES
    max_workspace_size = streamable_weights_size = num_aux_streams = 0
    engine_capability = EngineCapability.STANDARD
    profiling_verbosity = ProfilingVerbosity.DETAILED

    def __init__(self, content: bytes, loaded: Loaded, logger: ILogger) -> None:
        interface = Interface.from_metadata(loaded.metadata)
        self._content, self._loaded, self._logger = content, loaded, logger
        self._ports = Ports(loaded, interface)
        self.name = interface.name
        keep_at_exit(self)

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._content)

    def create_execution_context(self, strategy: Any = None) -> IExecutionContext | None:
        try:
            return IExecutionContext(self, self._loaded, self._ports, self._logger)
        except Error as error:
            failed(self._logger, error)
            return None

    create_execution_context_without_device_memory = create_execution_context

    def get_device_memory_size_for_profile(self, profile_index: int) -> int:
        return CALLERS_MEMORY_BYTES

    get_device_memory_size_for_profile_v2 = get_device_memory_size_for_profile

    def create_engine_inspector(self) -> "EngineInspector":
        return EngineInspector(self)

    def _layers(self) -> list[dict[str, str]]:
        return list(parse(self._loaded.handle.describe())["layers"])

    @property
    def num_layers(self) -> int:
        return len(self._layers())

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._ports.profiles)

    @property
    def has_implicit_batch_dimension(self) -> bool:
        return self._ports.max_batch_size is not None

    @property
    def max_batch_size(self) -> int:
        return self._ports.max_batch_size or 1

    # ---- By name ----

    @property
    def num_io_tensors(self) -> int:
        return len(self._ports.names)

    def get_tensor_name(self, index: int) -> str | None:
        return self._ports.names[index] if 0 <= index < self.num_io_tensors else None

    def get_tensor_mode(self, name: str) -> Any:
        if name not in self._ports.places:
            return TensorIOMode.NONE
        return TensorIOMode.INPUT if self.binding_is_input(name) else TensorIOMode.OUTPUT

    def get_tensor_shape(self, name: str) -> Dims:
        return Dims(self._ports.shapes[self._ports.place(name)])

    def get_tensor_dtype(self, name: str) -> DataType:
        return data_type(self._ports.types[self._ports.place(name)])

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        ports, place = self._ports, self._ports.place(name)
        if place >= ports.input_count:
            raise InvalidError(
                f'"{ports.names[place]}" is an output, and only inputs have profiles'
            )
        if -1 not in ports.shapes[place]:
            return [Dims(ports.shapes[place]) for _ in range(3)]
        shapes = ports.range_of(place, profile_index)
        if shapes is None:
            raise InvalidError(
                f'the engine was built with no profile, so "{ports.names[place]}" has no largest '
                "shape; build it with one, or with `cuboid trtexec --minShapes --maxShapes`"
            )
        return [Dims(shape) for shape in shapes]

    def get_tensor_location(self, name: str) -> Any:
        return TensorLocation.DEVICE

    def get_tensor_format(self, name: str, profile_index: int = 0) -> Any:
        return TensorFormat.LINEAR

    def get_tensor_format_desc(self, name: str, profile_index: int = 0) -> str:
        return f"Row major linear {self.get_tensor_dtype(name).name} format"

    def get_tensor_vectorized_dim(self, name: str, profile_index: int = 0) -> int:
        return -1

    def get_tensor_components_per_element(self, name: str, profile_index: int = 0) -> int:
        return 1

    def get_tensor_bytes_per_component(self, name: str, profile_index: int = 0) -> int:
        return self.get_tensor_dtype(name).itemsize

    def is_shape_inference_io(self, name: str) -> bool:
        return False

    def is_debug_tensor(self, name: str) -> bool:
        return False

    # ---- By index. Each profile has its own bindings. ----

    @property
    def num_bindings(self) -> int:
        return len(self._ports.binding_names)

    def get_binding_index(self, name: str) -> int:
        return self._ports.bindings.get(name, -1)

    def get_binding_name(self, index: int) -> str | None:
        return self._ports.binding_names[index] if 0 <= index < self.num_bindings else None

    def binding_is_input(self, index: int | str) -> bool:
        return self._ports.place(index) < self._ports.input_count

    def get_binding_shape(self, index: Any) -> Dims:
        return self.get_tensor_shape(index)

    def get_binding_dtype(self, index: Any) -> DataType:
        return self.get_tensor_dtype(index)

    def get_profile_shape(self, profile_index: int, binding: Any) -> list[Dims]:
        return self.get_tensor_profile_shape(binding, profile_index)

    def is_execution_binding(self, binding: int) -> bool:
        return True

    def is_shape_binding(self, binding: int) -> bool:
        return False

    get_location = get_tensor_location
    get_binding_format = get_tensor_format
    get_binding_format_desc = get_tensor_format_desc
    get_binding_vectorized_dim = get_tensor_vectorized_dim
    get_binding_components_per_element = get_tensor_components_per_element
    get_binding_bytes_per_component = get_tensor_bytes_per_component

    def __len__(self) -> int:
        return self.num_io_tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._ports.names)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self.get_binding_index(key)
        index = operator.index(key)
        return (self._ports.names if index < 0 else self._ports.binding_names)[index]


class EngineInspector(Closed):
    execution_context: IExecutionContext | None = None

    def __init__(self, engine: ICudaEngine) -> None:
        self._tensors = list(engine)
        self._layers = [
            {"Name": layer["nodes"], "LayerType": layer["op"], "TacticName": layer["tactic"]}
            for layer in engine._layers()
        ]

    def get_layer_information(self, layer_index: int, format: Any) -> str:
        layer = self._layers[layer_index]
        if format == LayerInformationFormat.JSON:
            return json.dumps(layer)
        return ", ".join(f"{key}: {value}" for key, value in layer.items())

    def get_engine_information(self, format: Any) -> str:
        if format == LayerInformationFormat.JSON:
            return json.dumps({"Layers": self._layers, "Bindings": self._tensors}, indent=2)
        lines = [self.get_layer_information(index, format) for index in range(len(self._layers))]
        return "\n".join(["Layers:", *lines, "", "Bindings:", *self._tensors])
