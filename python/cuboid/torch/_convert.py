"""A function of tensors as an ONNX file, by PyTorch's exporter or else by its tracer."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import _native
from .._commands import parse
from .._errors import Error, InvalidError, UnsupportedError
from .._options import LOG, Call, QuietCall, encode
from ._choices import DataAsDetach, choice_by_values, sizes_read
from ._conditions import Condition, Guards, all_broken, first_broken, guards_of, places_in
from ._memory import SHORTAGES
from ._pools import Pools, any_remainder, refuse_divisors
from ._quiet import quietly
from ._shapes import Shapes, resized, shapes_of, size_of, with_extents

_OPSET = 20  # the first with GridSample in three dimensions
_LONGEST_REASON = 400
_MOST_WIDENED_VALUES = 1 << 28


@dataclass
class Job:
    function: torch.nn.Module  # takes tensors, as *args, and returns a tuple of new ones
    examples: Sequence[torch.Tensor]
    input_names: Sequence[str]
    output_names: Sequence[str]
    open_axes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    may_close_axes: bool = False  # those that the function needs to be fixed
    restore: Callable[[], None] = lambda: None  # undoes what a call leaves in the function
    is_warm: bool = False  # whether the function is called first, to fill its caches

    @contextlib.contextmanager
    def copies(self, shapes: Shapes | None = None) -> Iterator[tuple[torch.Tensor, ...]]:
        """For one call. The exporter confuses inputs that are one tensor."""
        inputs = self.examples if shapes is None else resized(self.examples, shapes)
        try:
            if self.is_warm:
                self.function(*(each.clone() for each in inputs))
            yield tuple(each.clone() for each in inputs)
        finally:
            self.restore()

    def doubled(self, shapes: Shapes, axes: set[int]) -> Shapes:
        """On those of the axes that are open."""
        opened = enumerate(self.open_axes.get(name, ()) for name in self.input_names)
        places = ((index, axis) for index, each in opened for axis in each if axis in axes)
        return with_extents(shapes, {(i, axis): 2 * shapes[i][axis] for i, axis in places})


@dataclass
class Exported:
    path: str
    conditions: list[Condition] = field(default_factory=list)
    assumptions: list[Condition] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)  # the tracer drops unused ones
    is_widened: bool = False  # it was made from a larger example
    is_traced: bool = False


class _Exportable(torch.nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.function, self.has_open_axes = job.function, any(job.open_axes.values())
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> Any:
        with Pools(self.has_open_axes), DataAsDetach():
            return self.function(*tensors)


def _axis_name(input_name: str, axis: int) -> str:
    return f"{input_name}_{axis}"


def _program(job: Job, shapes: Shapes | None = None) -> tuple[Any, Guards]:
    dim = torch.export.Dim.AUTO if job.may_close_axes else torch.export.Dim.DYNAMIC
    dims = tuple(dict.fromkeys(job.open_axes.get(name, ()), dim) for name in job.input_names)
    with job.copies(shapes) as inputs:
        program = torch.export.export(
            _Exportable(job), inputs, dynamic_shapes=(dims,) if any(dims) else None, strict=False
        )
    return program, guards_of(program, job.input_names)


def _widened(job: Job, units: Sequence[Condition]) -> tuple[Any, Guards] | None:
    """An inner extent that the example brings down to 1 would stay 1, so a larger one is used."""
    shapes = example = shapes_of(job.examples)
    while held := [each for each in units if not first_broken([each], shapes)]:
        larger = job.doubled(shapes, {axis for each in held for _, axis in places_in(each["test"])})
        if size_of(larger) not in range(size_of(shapes) + 1, _MOST_WIDENED_VALUES):
            return None
        shapes = larger
    try:
        program, guards = _program(job, shapes)
    except Exception:  # the user's code refuses a shape in its own way
        return None
    return None if all_broken(guards.conditions, example) else (program, guards)


def _by_exporter(job: Job, path: str, may_widen: bool = True) -> Exported:
    from onnxscript import ir  # first, so that its absence shows before the slow part

    with quietly(), any_remainder():
        program, guards = _program(job)
        widened = _widened(job, guards.units) if may_widen and guards.units else None
        program, guards = widened or (program, guards)
        # cuboid folds constants itself, and in a fraction of the optimiser's time.
        converted = torch.onnx.export(
            program,
            dynamo=True,
            optimize=False,
            verbose=False,
            opset_version=_OPSET,
            input_names=job.input_names,
            output_names=job.output_names,
        )
        for value in converted.model.graph.inputs:
            value.shape = ir.Shape(
                extent if isinstance(extent, int) else _axis_name(value.name, axis)
                for axis, extent in enumerate(value.shape)
            )
        converted.save(path, external_data=True)
    return Exported(path, guards.conditions, guards.assumptions, is_widened=widened is not None)


def _choice_by_open_size(job: Job) -> str | None:
    """The first line that reads a size which changes when the open axes do."""
    axes = {axis for each in job.open_axes.values() for axis in each}
    if not axes:
        return None
    with job.copies() as inputs:
        read = sizes_read(job.function, inputs)
    if not any(read.values()):
        return None
    try:
        with job.copies(job.doubled(shapes_of(job.examples), axes)) as inputs:
            again = sizes_read(job.function, inputs)
    except Exception:  # the user's code refuses a shape in its own way
        again = {}
    for place, sizes in read.items():
        # Behind strides, an extent may be 1 at both sizes.
        if sizes and (again.get(place) != sizes or (1 in sizes and axes != {0})):
            return place
    return None


def _by_tracer(job: Job, path: str) -> Exported:
    axes = {
        name: {axis: _axis_name(name, axis) for axis in open_axes}
        for name, open_axes in job.open_axes.items()
    }
    with quietly():
        with job.copies() as inputs:
            place = choice_by_values(job.function, inputs)
        if place is not None:
            raise UnsupportedError(
                f"at {place} the module turns a tensor into a Python value, and an engine would "
                "keep the example's; write that with tensors, as with torch.where"
            )
        if (place := _choice_by_open_size(job)) is not None:
            raise UnsupportedError(
                f"at {place} the module turns an open size into a Python value, and an engine "
                "would keep the example's; leave that axis fixed"
            )
        function = _Exportable(job)
        # The exporter's own tracing cannot call a scripted module from Python.
        if any(isinstance(each, torch.jit.ScriptModule) for each in function.modules()):
            with job.copies() as inputs:
                function = torch.jit.trace(function, inputs, check_trace=False)
            refuse_divisors(function.inlined_graph)
        with job.copies() as inputs:
            torch.onnx.export(
                function,
                inputs,
                path,
                dynamo=False,
                opset_version=_OPSET,
                input_names=list(job.input_names),
                output_names=list(job.output_names),
                dynamic_axes=axes,
            )
    return Exported(path, is_traced=True)


def reason_of(error: BaseException) -> str:
    """The first line of the first cause, which PyTorch buries under pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0][:_LONGEST_REASON] or type(error).__name__


def _inputs_if_supported(path: str, options: Mapping[str, object]) -> list[str]:
    report = parse(_native.check(encode(path), QuietCall({"plugin": options.get("plugin")})))
    reasons = {f"{problem['op']}: {problem['reason']}": None for problem in report["problems"]}
    if reasons:
        raise UnsupportedError("; ".join(reasons))
    return [port["name"] for port in report["inputs"]]


_WAYS: dict[str, Callable[[Job, str], Exported]] = {"exporter": _by_exporter, "tracer": _by_tracer}


class NotExported(UnsupportedError):
    """For this package's own use: the user gets a plain UnsupportedError."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason  # the exporter's alone


def exports(job: Job, options: Mapping[str, object]) -> Generator[Exported, None, None]:
    """Each file that cuboid can import, the better way first. It lasts until the next is asked for.

    Raises NotExported if there is none.
    """
    failures: dict[str, Exception] = {}
    ways = list(_WAYS.items())
    while ways:
        way, export = ways.pop(0)
        with tempfile.TemporaryDirectory(prefix="cuboid-") as folder:
            try:
                exported = export(job, os.path.join(folder, "module.onnx"))
                exported.inputs = _inputs_if_supported(exported.path, options)
            except SHORTAGES:
                raise
            except Exception as error:  # the user's code runs here, so it may be of any class
                LOG.info("PyTorch's %s does not serve: %s", way, reason_of(error))
                failures[way] = error
                continue
            if exported.is_widened:  # the larger example may take another path through the code
                ways.insert(0, ("first example", functools.partial(_by_exporter, may_widen=False)))
            yield exported
    if not failures.keys() >= _WAYS.keys():
        return
    try:
        import onnx  # noqa: F401
    except ImportError:
        raise Error("PyTorch's exporters need more packages: pip install onnx onnxscript") from None
    reasons = {way: reason_of(error) for way, error in failures.items()}
    lines = "".join(f"\n  by PyTorch's {way}: {reason}" for way, reason in reasons.items())
    raise NotExported(
        f"cuboid cannot take the whole module:{lines}\n"
        'torch.compile(module, backend="cuboid") leaves such parts in PyTorch',
        reasons["tracer" if isinstance(failures["exporter"], ImportError) else "exporter"],
    ) from failures["exporter"]


def check_options(options: Mapping[str, Any]) -> None:
    """Before the export, which is slow."""
    for name in ("shape", "outputs", "cut", "signature", "weights"):
        if name in options:
            raise InvalidError(f'the option "{name}" applies to a model file, not to a module')
    _native.check_options(Call(dict(options, progress=None, calibrate=None, ranges=None)))
