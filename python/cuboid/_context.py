"""One caller's working memory, and the checks of each call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from . import _native
from ._arrays import Library, Shape, Unfit, View, first_elements, library_for, size_bytes
from ._commands import parse
from ._errors import InvalidError
from ._turns import Turns

Arrays: TypeAlias = Any  # one array, a list or tuple in the engine's order, or a mapping by name


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. An open extent is a string."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]
    time_axis: int | None = field(default=None, repr=False)  # in a derived stream
    delay: int = field(default=0, repr=False)  # its frames, or else runs, before the first real one


def _info(port: Mapping[str, Any]) -> TensorInfo:
    shape = tuple(port["shape"])
    return TensorInfo(
        port["name"], port["type"], shape, port.get("time_axis"), port.get("delay", 0)
    )


class Loaded:
    """An engine on its device."""

    def __init__(self, handle: _native.Engine) -> None:
        report = parse(handle.describe())
        self.handle = handle
        self.device: str = report["device"]
        self.precision: str = report["precision"]
        self.metadata: str = report["metadata"]
        self.has_counts = any("counted_axes" in port for port in report["outputs"])
        self.inputs, self.outputs, self.states = (
            tuple(map(_info, report[role])) for role in ("inputs", "outputs", "states")
        )


def _listed(ports: Sequence[TensorInfo]) -> str:
    return ", ".join(f'"{port.name}" {port.dtype}{list(port.shape)}' for port in ports)


def _in_order(arrays: Arrays, ports: Sequence[TensorInfo], role: str) -> Sequence[Any]:
    if isinstance(arrays, Mapping):
        names = [port.name for port in ports]
        named = {
            key if key in names else str(key).removesuffix(":0"): array
            for key, array in arrays.items()
        }
        faults = [f'there is no {role} "{key}"' for key in named if key not in names]
        faults += [f'{role} "{name}" is missing' for name in names if name not in named]
        if faults:
            raise InvalidError(f"{', and '.join(faults)}; the {role}s are {_listed(ports)}")
        return [named[name] for name in names]
    listed = arrays if isinstance(arrays, list | tuple) else (arrays,)
    if len(listed) != len(ports):
        raise InvalidError(f"{len(listed)} {role}s came, but the engine has {_listed(ports)}")
    return listed


def _stream_handle(stream: object) -> int:
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or handle < 0:
        raise InvalidError(
            f"the stream is {stream!r}, but must be PyTorch's, CuPy's, or a CUDA handle as an int"
        )
    return handle


class Context:
    """The working memory and states for one engine's runs. `Engine.create_context()` makes one.

    Calls from several threads take turns; give each thread its own to run at once.
    """

    def __init__(self, engine: Loaded) -> None:
        self._engine = engine
        self._native = _native.create_context(engine.handle)
        self._ordinal = int(engine.device.partition(":")[2] or -1)
        self._turns = Turns()
        self._input_shapes: list[Shape] | None = None
        self._output_shapes: list[Shape] = []
        self._busy_stream: int | None = None  # where a run may still be going
        self._early = [port.delay for port in engine.outputs]  # what push() has yet to drop

    def run(self, inputs: Arrays, *, out: Arrays = None, stream: object = None) -> dict[str, Any]:
        """Takes one array, a list of them or a dict by name, and returns the outputs by name.

        `out` holds arrays to write the outputs into. `stream` is the CUDA stream for inputs on
        the GPU; PyTorch's tensors use their current one without it.
        """
        ports = self._engine.outputs
        arrays = _in_order(inputs, self._engine.inputs, "input")
        targets = None if out is None else _in_order(out, ports, "output")
        is_used = stream is not None and self._ordinal >= 0
        outputs = self._run(arrays, targets, _stream_handle(stream) if is_used else None)
        return {port.name: output for port, output in zip(ports, outputs, strict=True)}

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Takes inputs by position or name. Returns the output, or a tuple if there are more."""
        ports = self._engine.inputs
        inputs: Arrays = arrays
        if len(arrays) == 1 and isinstance(arrays[0], dict):
            inputs = {**arrays[0], **named}
        elif named:
            inputs = {port.name: array for port, array in zip(ports, arrays, strict=False)}
            if twice := [name for name in named if name in inputs]:
                raise InvalidError(f'input "{twice[0]}" came both by position and by name')
            inputs.update(named)
        if inputs is not arrays or len(arrays) != len(ports):
            inputs = _in_order(inputs, ports, "input")
        outputs = self._run(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def push(self, /, *arrays: Any, **named: Any) -> Any:
        """A call of a derived stream, without the frames that come before the clip's first.

        With `stream_step`, it returns None until the first clip is whole.
        """
        early = self._early
        outputs, ports = self(*arrays, **named), self._engine.outputs
        if not any(early):
            return outputs
        if all(port.time_axis is None for port in ports):
            return None
        real = [
            output
            if port.time_axis is None
            else output[(slice(None),) * port.time_axis + (slice(count, None),)]
            for port, output, count in zip(
                ports, outputs if len(ports) > 1 else [outputs], early, strict=True
            )
        ]
        return tuple(real) if len(ports) > 1 else real[0]

    def reset(self) -> None:
        """Forgets the past of an engine with states, so that the next run starts a new stream."""
        with self._turns.lock:
            self._native.reset()
            self._early = [port.delay for port in self._engine.outputs]

    def _count_run(self) -> None:
        triples = zip(self._engine.outputs, self._output_shapes, self._early, strict=True)
        self._early = [
            max(early - (1 if port.time_axis is None else shape[port.time_axis]), 0)
            for port, shape, early in triples
        ]

    def synchronize(self) -> None:
        """Waits for this context's runs on the GPU, and raises the fault of one that failed."""
        with self._turns.lock:
            self._wait()

    def _wait(self) -> None:
        stream, self._busy_stream = self._busy_stream, None
        if stream is not None:
            self._native.finish(stream)

    def _run(
        self, arrays: Sequence[Any], out: Sequence[Any] | None = None, stream: int | None = None
    ) -> Sequence[Any]:
        library = library_for(type(arrays[0]) if arrays else object)
        is_chosen = stream is not None
        may_outlast = (is_chosen and out is not None) or (
            library.follows_streams
            and (len(arrays) == 1 or all(library_for(type(x)).follows_streams for x in arrays))
        )
        if not is_chosen and self._ordinal >= 0 and arrays and getattr(arrays[0], "is_cuda", False):
            stream = library.current_stream(self._ordinal)
        views = self._views(arrays, self._engine.inputs, "input", stream, None)
        device = views[0][4] if views else "cpu"
        stream = stream or 0
        with self._turns.lock:
            if self._turns.was_cut_short:
                self._native = _native.create_context(self._engine.handle)
                self._input_shapes, self._busy_stream = None, None
                self._turns.was_cut_short = False
            if self._busy_stream != stream:
                self._wait()  # two streams must not share the working memory
            self._bind([view[2] for view in views])
            if out is None and is_chosen and device != "cpu":
                with library.on_stream(stream, device):
                    out, targets = self._allocate(library, device)
            elif out is None:
                out, targets = self._allocate(library, device)
            else:
                given = self._views(out, self._engine.outputs, "output", stream, device)
                self._check_outputs(views, given)
                targets = [view[1] for view in given]
            sources = [view[1] for view in views]
            if device == "cpu":
                self._native.run(sources, targets)
            else:
                self._native.enqueue(sources, targets, stream)
                self._busy_stream = stream
                if not may_outlast or self._engine.has_counts:
                    self._wait()
            if self._engine.has_counts:
                shapes = self._native.results()
                out = [
                    first_elements(x, tuple(s), stream) for x, s in zip(out, shapes, strict=True)
                ]
            if any(self._early):
                self._count_run()
        return out

    def _views(
        self,
        arrays: Sequence[Any],
        ports: Sequence[TensorInfo],
        role: str,
        stream: int | None,
        device: str | None,
    ) -> list[View]:
        """All must lie on one device: the host or the engine's."""
        views = []
        for array, port in zip(arrays, ports, strict=True):
            try:
                view = library_for(type(array)).view(array, stream, role == "output")
                if view[3] != port.dtype:
                    raise Unfit(f"has type {view[3]}, but the model needs {port.dtype}; convert it")
                place = view[4]
                if place != self._engine.device and place != "cpu":
                    raise Unfit(
                        f"is on {place}, but the engine is on {self._engine.device}; move it, or "
                        "load the engine on that device"
                    )
                if device is not None and place != device:
                    first = self._engine.inputs[0].name
                    raise Unfit(f'is on {place}, but must be on {device}, as "{first}" is')
            except Unfit as reason:
                raise InvalidError(f'{role} "{port.name}" {reason}') from reason.__cause__
            device = place
            views.append(view)
        return views

    def _bind(self, shapes: list[Shape]) -> None:
        if shapes != self._input_shapes:
            self._input_shapes = None
            self._output_shapes = [tuple(shape) for shape in self._native.bind(shapes)]
            self._input_shapes = shapes

    def _allocate(self, library: Library, device: str) -> tuple[list[Any], list[int]]:
        arrays, addresses = [], []
        for port, shape in zip(self._engine.outputs, self._output_shapes, strict=True):
            try:
                array, address = library.empty(shape, port.dtype, device)
            except Unfit as reason:
                raise InvalidError(f'output "{port.name}" {reason}') from None
            arrays.append(array)
            addresses.append(address)
        return arrays, addresses

    def _check_outputs(self, inputs: list[View], outputs: list[View]) -> None:
        others = list(zip(self._engine.inputs, inputs, strict=True))
        for port, view, shape in zip(
            self._engine.outputs, outputs, self._output_shapes, strict=True
        ):
            if view[2] != shape:
                raise InvalidError(
                    f'output "{port.name}" has shape {list(view[2])}, but must have {list(shape)}'
                )
            for other_port, other in others:
                end = min(view[1] + size_bytes(view), other[1] + size_bytes(other))
                if max(view[1], other[1]) < end:
                    raise InvalidError(
                        f'output "{port.name}" overlaps "{other_port.name}"; give it its own memory'
                    )
            others.append((port, view))
