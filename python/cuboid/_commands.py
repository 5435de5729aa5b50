"""The commands. Options are their flags, and each returns its JSON report as a dict."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from . import _native
from ._models import Model, as_source
from ._options import Call, Path, Precision, Progress, Shapes, encode

Report: TypeAlias = dict[str, Any]


def parse(report: bytes) -> Report:
    parsed: Report = json.loads(report.decode(errors="replace"))
    return parsed


def _report(
    command: Callable[..., bytes],
    model: Model,
    *files: object,
    options: Mapping[str, object],
    progress: Progress | None = None,
) -> Report:
    with as_source(model, options) as source:
        return parse(command(source.path, *files, Call(options, progress, source)))


def check(model: Model, *, shape: Shapes | None = None, **options: object) -> Report:
    """Says whether the model is `supported`, and lists its `problems`, node by node."""
    return _report(_native.check, model, options=dict(options, shape=shape))


def inspect(model: Model, *, shape: Shapes | None = None, **options: object) -> Report:
    """Describes the inputs, outputs and layers of a model or an engine."""
    return _report(_native.inspect, model, options=dict(options, shape=shape))


def bench(
    model: Model,
    *,
    device: str | None = None,
    precision: Precision | None = None,
    progress: Progress | None = None,
    **options: object,
) -> Report:
    """Times a model or an engine, with its inputs and outputs on the device."""
    options.update(device=device, precision=precision)
    return _report(_native.bench, model, options=options, progress=progress)


def compare(model: Model, *, progress: Progress | None = None, **options: object) -> Report:
    """Says whether a precision `agrees` with FP32, its `first` bad layer, and a `remedy`."""
    return _report(_native.compare, model, options=options, progress=progress)


def export(model: Model, output: Path, *, for_: str | None = None, **options: object) -> Report:
    """Writes standard ONNX, `for_` a version of TensorRT if one is named; or for Triton."""
    return _report(_native.export, model, encode(output), options=dict(options, for_=for_))
