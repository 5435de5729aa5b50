"""A function of tensors as an ONNX file, by PyTorch's exporter or else by its tracer."""

import contextlib
import io
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch

from .. import _native
from .._commands import parse
from .._errors import Error, InvalidError, UnsupportedError
from .._options import LOG, Call, QuietCall, encode
from ._choices import DataAsDetach, choice_by_values, choices_while_tracing
from ._conditions import Condition, conditions_of
from ._pools import Pools, any_remainder, refuse_divisors

_OPSET = 20  # the first with GridSample in three dimensions
_LONGEST_REASON = 400


@dataclass
class Job:
    function: torch.nn.Module  # takes tensors, as *args, and returns a tuple of new ones
    examples: Sequence[torch.Tensor]
    input_names: Sequence[str]
    output_names: Sequence[str]
    open_axes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    may_close_axes: bool = False  # those that the function needs to be fixed

    def copies(self) -> tuple[torch.Tensor, ...]:
        """The function may write to them, and the exporter confuses inputs that are one tensor."""
        return tuple(example.clone() for example in self.examples)


@dataclass
class Exported:
    path: str
    conditions: list[Condition] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)  # the tracer drops unused ones
    frozen_choice: str | None = None  # where the tracer took a tensor's value for a constant


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """PyTorch's exporters print and warn freely, even when the other one will succeed."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(record=True),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
            # The tracer's log is written from C++, and cannot be turned off.
            mock.patch.object(torch._C, "_jit_onnx_log", create=True),
            torch.no_grad(),
        ):
            warnings.simplefilter("always")
            yield
    finally:
        logging.disable(level)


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


def _by_exporter(job: Job, path: str) -> Exported:
    from onnxscript import ir  # first, so that its absence shows before the slow part

    dim = torch.export.Dim.AUTO if job.may_close_axes else torch.export.Dim.DYNAMIC
    shapes = tuple(dict.fromkeys(job.open_axes.get(name, ()), dim) for name in job.input_names)
    with quietly(), any_remainder():
        program = torch.export.export(
            _Exportable(job),
            job.copies(),
            dynamic_shapes=(shapes,) if any(shapes) else None,
            strict=False,
        )
        conditions = conditions_of(program, job.input_names)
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
    return Exported(path, conditions)


def _by_tracer(job: Job, path: str) -> Exported:
    axes = {
        name: {axis: _axis_name(name, axis) for axis in open_axes}
        for name, open_axes in job.open_axes.items()
    }
    with quietly(), choices_while_tracing() as choices:
        frozen_choice = choice_by_values(job.function, job.copies())
        function = _Exportable(job)
        # The exporter's own tracing cannot call a scripted module from Python.
        if any(isinstance(each, torch.jit.ScriptModule) for each in function.modules()):
            function = torch.jit.trace(function, job.copies(), check_trace=False)
            refuse_divisors(function.inlined_graph)
        torch.onnx.export(
            function,
            job.copies(),
            path,
            dynamo=False,
            opset_version=_OPSET,
            input_names=list(job.input_names),
            output_names=list(job.output_names),
            dynamic_axes=axes,
        )
    if frozen_choice is None and any(axes.values()):  # fixed sizes may be taken for constants
        frozen_choice = next(iter(choices), None)
    return Exported(path, frozen_choice=frozen_choice)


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
    for way, export in _WAYS.items():
        with tempfile.TemporaryDirectory(prefix="cuboid-") as folder:
            try:
                exported = export(job, os.path.join(folder, "module.onnx"))
                exported.inputs = _inputs_if_supported(exported.path, options)
            except (MemoryError, torch.OutOfMemoryError):
                raise
            except Exception as error:  # the user's code runs here, so it may be of any class
                LOG.info("PyTorch's %s does not serve: %s", way, reason_of(error))
                failures[way] = error
                continue
            yield exported
    if len(failures) < len(_WAYS):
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
    _native.check_options(Call(dict(options, progress=None)))
