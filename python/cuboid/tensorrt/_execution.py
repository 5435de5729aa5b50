"""Execution contexts. Tensors are bare addresses, on the GPU if there is one."""

import math
import threading
from collections.abc import Sequence
from typing import Any

from .. import _native
from .._context import Loaded
from .._errors import Error, InvalidError
from ._base import Closed
from ._device import keep_at_exit, stream_of
from ._logger import ILogger, failed
from ._ports import Ports
from ._types import Dims, data_type, integers

# A context has its own memory, and uses none of the caller's. Some allocators refuse a size of 0.
CALLERS_MEMORY_BYTES = 256
_ALIGNMENT_BYTES = 256


class IOutputAllocator:
    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> Any:
        raise NotImplementedError("a subclass of IOutputAllocator must have reallocate_output()")

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> Any:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class IDebugListener:
    """Never called, since no tensor can be marked for debugging."""


class IExecutionContext(Closed):
    name = ""
    engine: Any = None
    debug_sync = False
    device_memory: Any = None
    enqueue_emits_profile = True
    nvtx_verbosity: Any = None
    persistent_cache_limit = 0
    all_shape_inputs_specified = True

    def __init__(self, engine: object, loaded: Loaded, ports: Ports, logger: ILogger) -> None:
        self.engine = engine
        self._ports, self._logger = ports, logger
        self._native = _native.create_context(loaded.handle)
        self._is_on_host = loaded.device == "cpu"
        self._has_counts = loaded.has_counts
        self._results: list[list[int]] | None = None  # of the latest run, if the data decides them
        self._lock = threading.Lock()
        self._profile = 0
        self._batch = (1,) * ports.hidden_axes
        # None until it is set, and after a refusal, so that no run goes on at an earlier shape.
        self._input_shapes = [
            None if -1 in shape else shape for shape in ports.shapes[: ports.input_count]
        ]
        self._output_shapes: list[list[int]] | None = None  # those of the latest bind, if it holds
        self._addresses = [0] * len(ports.names)
        self._allocators: dict[int, Any] = {}
        self._debug_listener: IDebugListener | None = None
        keep_at_exit(self)

    # ---- Shapes ----

    @property
    def active_optimization_profile(self) -> int:
        return self._profile

    @active_optimization_profile.setter
    def active_optimization_profile(self, index: int) -> None:
        if not 0 <= index < len(self._ports.profiles):
            count = len(self._ports.profiles)
            raise InvalidError(f"there is no profile {index}; the engine has {count}")
        self._profile = index
        for place, shape in enumerate(self._input_shapes):
            if shape is not None and self._why_refused(place, shape):
                self._input_shapes[place] = self._output_shapes = None

    def set_optimization_profile_async(self, profile_index: int, stream_handle: Any) -> bool:
        try:
            self.active_optimization_profile = profile_index
        except Error as error:
            return failed(self._logger, error)
        return True

    def _why_refused(self, place: int, shape: tuple[int, ...]) -> Error | None:
        try:
            self._ports.check_shape(place, shape, self._profile)
        except Error as error:
            return error
        return None

    def set_input_shape(self, name: Any, shape: Sequence[int]) -> bool:
        try:
            place, extents = self._ports.place(name), integers(shape)
        except Error as error:
            return failed(self._logger, error)
        if place >= self._ports.input_count:
            return failed(self._logger, f'"{self._ports.names[place]}" is not an input')
        if extents == self._input_shapes[place]:
            return True
        refusal = self._why_refused(place, extents)
        self._input_shapes[place], self._output_shapes = None if refusal else extents, None
        return refusal is None or failed(self._logger, refusal)

    def set_binding_shape(self, binding: int, shape: Sequence[int]) -> bool:
        return self.set_input_shape(binding, shape)

    def _unshaped(self) -> list[str]:
        pairs = zip(self._ports.names, self._input_shapes, strict=False)
        return [name for name, shape in pairs if shape is None]

    @property
    def all_binding_shapes_specified(self) -> bool:
        return None not in self._input_shapes

    def _bind(self) -> list[list[int]]:
        if self._output_shapes is None:
            if unshaped := self._unshaped():
                raise InvalidError(f"{unshaped} have no valid shape; call set_input_shape()")
            with self._lock:
                shapes = [self._batch + (shape or ()) for shape in self._input_shapes]
                self._output_shapes = self._native.bind(shapes)
                self._results = None
        return self._output_shapes

    def infer_shapes(self) -> list[str]:
        """The inputs that still need a shape."""
        if not (unshaped := self._unshaped()):
            self._bind()
        return unshaped

    def get_tensor_shape(self, name: Any) -> Dims:
        ports, place = self._ports, self._ports.place(name)
        declared = ports.shapes[place]
        if place < ports.input_count:
            return Dims(self._input_shapes[place] or declared)
        if -1 not in declared or not self.all_binding_shapes_specified:
            return Dims(declared)
        try:
            bounds = self._bind()
        except Error as error:
            failed(self._logger, error)
            return Dims(declared)
        shape = (self._results or bounds)[place - ports.input_count][ports.hidden_axes :]
        unknown = () if self._results else ports.counted_axes[place]
        return Dims(-1 if axis in unknown else extent for axis, extent in enumerate(shape))

    def get_binding_shape(self, binding: int) -> Dims:
        return self.get_tensor_shape(binding)

    def get_tensor_strides(self, name: Any) -> Dims:
        shape = self.get_tensor_shape(name)
        return Dims(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))

    get_strides = get_tensor_strides

    def get_max_output_size(self, name: Any) -> int:
        ports, place = self._ports, self._ports.place(name)
        if place < ports.input_count or not self.all_binding_shapes_specified:
            return -1
        shape = self._bind()[place - ports.input_count]
        return math.prod(shape) * data_type(ports.types[place]).itemsize

    # ---- Memory ----

    def set_tensor_address(self, name: str, memory: Any) -> bool:
        try:
            self._addresses[self._ports.place(name)] = int(memory or 0)
        except Error as error:
            return failed(self._logger, error)
        return True

    def get_tensor_address(self, name: str) -> int:
        return self._addresses[self._ports.place(name)]

    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator | None) -> bool:
        place = self._ports.places.get(name, -1)
        if place < self._ports.input_count:
            return failed(self._logger, f'the engine has no output "{name}"')
        self._allocators[place] = output_allocator
        if output_allocator is None:
            del self._allocators[place]
        return True

    def get_output_allocator(self, name: str) -> Any:
        return self._allocators.get(self._ports.place(name))

    def set_device_memory(self, memory: Any, size: int = 0) -> None:
        self.device_memory = memory

    def update_device_memory_size_for_shapes(self) -> int:
        return CALLERS_MEMORY_BYTES

    def set_debug_listener(self, listener: IDebugListener) -> bool:
        self._debug_listener = listener
        return True

    def get_debug_listener(self) -> IDebugListener | None:
        return self._debug_listener

    # ---- Runs ----

    def execute_async_v3(self, stream_handle: Any) -> bool:
        return self._execute(self._addresses, stream_handle)

    def execute_async_v2(self, bindings: Sequence[Any], stream_handle: Any) -> bool:
        return self._execute(self._addresses_in(bindings), stream_handle)

    def execute_v2(self, bindings: Sequence[Any]) -> bool:
        return self._execute(self._addresses_in(bindings), 0, waits=True)

    def execute_async(
        self, batch_size: int = 1, bindings: Sequence[Any] = (), stream_handle: Any = 0
    ) -> bool:
        return self._set_batch(batch_size) and self.execute_async_v2(bindings, stream_handle)

    def execute(self, batch_size: int = 1, bindings: Sequence[Any] = ()) -> bool:
        return self._set_batch(batch_size) and self.execute_v2(bindings)

    def _set_batch(self, size: int) -> bool:
        """An explicit batch is in the shapes, and this size means nothing."""
        most = self._ports.max_batch_size
        if most is None or (size,) == self._batch:
            return True
        if not 1 <= size <= most:
            return failed(self._logger, f"the batch size is {size}, but must be 1 to {most}")
        self._batch, self._output_shapes = (size,), None
        return True

    def _addresses_in(self, bindings: Sequence[Any]) -> list[int]:
        count = len(self._addresses)
        first = count * self._profile if len(bindings) > count else 0
        return [int(address or 0) for address in bindings[first : first + count]]

    def _execute(self, addresses: list[int], stream: Any, waits: bool = False) -> bool:
        if type(stream) is not int:
            stream = stream_of(stream)
        count = self._ports.input_count
        try:
            if self._output_shapes is None:
                self._bind()
            outputs = self._allocated(addresses, stream) if self._allocators else addresses[count:]
            with self._lock:
                self._native.enqueue(addresses[:count], outputs, stream)
                if waits or self._is_on_host or self._has_counts:
                    self._native.finish(stream)
                if self._has_counts:
                    self._results = self._native.results()
        except Error as error:
            return failed(self._logger, error)
        for place, allocator in self._allocators.items():
            name = self._ports.names[place]
            allocator.notify_shape(name, self.get_tensor_shape(name))
        return True

    def _allocated(self, addresses: list[int], stream: int) -> list[int]:
        addresses = addresses.copy()
        for place, allocator in self._allocators.items():
            name = self._ports.names[place]
            size = max(self.get_max_output_size(name), 1)
            given = allocator.reallocate_output_async(
                name, addresses[place], size, _ALIGNMENT_BYTES, stream
            )
            addresses[place] = int(given or 0)
        return addresses[self._ports.input_count :]
