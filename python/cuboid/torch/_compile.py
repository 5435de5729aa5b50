"""cuboid.torch.compile: a whole module as one engine."""

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from .._calibration import MOST_BATCHES
from .._errors import InvalidError, UnsupportedError, warn
from .._options import Precision
from ._accuracy import allows_tf32
from ._calling import Calling, describe_call
from ._candidates import Conversion
from ._conditions import all_broken, extent_is
from ._convert import check_options
from ._module import CompiledModule, device_named
from ._past import NotKept
from ._shapes import Dynamic, Openings, Shapes, Tensors, resized, shapes_of
from ._state import Remembers
from ._stateful import compile_with_past
from ._trees import plain, tensors_in
from ._trials import Flat, Trial

_MOST_PATHS = 8  # through a module's code, in one range; each is an engine with all the weights
_TRIALS_OF_A_PATH = 3  # before it counts as one that the module refuses too


@contextlib.contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    training = [layer for layer in module.modules() if getattr(layer, "training", False)]
    by_mode = (nn.modules.batchnorm._BatchNorm, nn.modules.dropout._DropoutNd)
    if any(isinstance(layer, by_mode) for layer in training):
        warn("the module is in training mode, and is compiled as it would be after .eval()")
    for layer in training:
        layer.training = False
    try:
        yield
    finally:
        for layer in training:
            layer.training = True


class _Compiler:
    def __init__(
        self, flat: Flat, openings: Openings, may_close_axes: bool, options: dict[str, Any]
    ) -> None:
        self._flat, self._openings, self._may_close_axes = flat, openings, may_close_axes
        self._tune_shape, self._options = options.pop("tune_shape", None) or {}, options
        self._refusals: collections.Counter[object] = collections.Counter()

    def whole_range(self, first: Trial) -> CompiledModule:
        """With an engine for each path that the declared shapes take through the code."""
        paths = [self._one_path(first, self._tune_shape)]
        example = shapes_of(first.inputs)
        for shapes in self._openings.across_ranges(example):
            if (trial := self._trial_if_new(paths, first.inputs, shapes)) is None:
                continue
            if len(paths) == _MOST_PATHS:
                raise UnsupportedError(
                    f"the declared shapes take more than {_MOST_PATHS} paths through the module's "
                    f"code, as {list(map(list, shapes))} shows; narrow the range, keep to the "
                    "example's path with cuboid.torch.compile(module, example, dynamic=[axes]), or "
                    'use torch.compile(module, backend="cuboid")'
                )
            paths.append(self._one_path(trial, {}))
        return CompiledModule._joining(paths)

    def _trial_if_new(
        self, paths: Sequence[CompiledModule], inputs: Tensors, shapes: Shapes
    ) -> Trial | None:
        broken = tuple(all_broken(path._filled()[0].calling.conditions, shapes) for path in paths)
        if not all(broken) or self._refusals[broken] == _TRIALS_OF_A_PATH:
            return None
        trial = self._flat.trial_if_taken(resized(inputs, shapes))
        self._refusals[broken] += trial is None
        return trial

    def _one_path(self, trial: Trial, tune_shape: Mapping[str, Any]) -> CompiledModule:
        flat, openings, shapes = self._flat, self._openings, shapes_of(trial.inputs)
        if len(trial.outputs) != len(flat.calling.output_names):
            raise UnsupportedError(
                f"for inputs of {list(map(list, shapes))} the module returns {trial.names}, not "
                f"{flat.calling.output_names}; narrow the range of shapes"
            )
        flat.calling = dataclasses.replace(flat.calling, result=trial.outline)
        names = flat.calling.input_names
        tuned = {**dict(zip(names, shapes, strict=True)), **tune_shape}
        ones = [(index, axis) for index, axis in openings.ranges if shapes[index][axis] == 1]
        conversion = Conversion(flat, trial, openings, self._may_close_axes)
        try:
            return conversion.compile(tuned, self._options)
        except (InvalidError, UnsupportedError):
            if not ones:
                raise
        # An extent of 1 may have a path of its own, which an export takes only if it is fixed.
        rest = Openings(
            [place for place in openings.places if place not in ones],
            {place: each for place, each in openings.ranges.items() if place not in ones},
        )
        pinned = [extent_is(1, place, names) for place in ones]
        tuned = dict(zip(names, shapes, strict=True))
        return Conversion(flat, trial, rest, False, pinned).compile(tuned, self._options)


def _examples_for_state(inputs: Tensors, openings: Openings) -> list[Tensors]:
    """Twice the same, and again after other shapes, which a module may remember too."""
    shapes = shapes_of(inputs)
    others = openings.scaled(shapes, lambda axis, n: 2 if n == 1 else n if axis == 1 else n // 2)
    return [inputs, inputs] + ([] if others == shapes else [resized(inputs, others), inputs])


def _renamed(names: list[str], given: Sequence[str] | None, role: str) -> list[str]:
    if given is not None and len(set(given)) != len(names):
        raise InvalidError(f"{role}_names is {given}, but must name the tensors {names}")
    return names if given is None else list(given)


def _first_trial(
    flat: Flat, inputs: Tensors, openings: Openings, output_names: Sequence[str] | None
) -> Trial:
    """Raises Remembers if the module is no function."""
    calling = flat.calling
    flat.state.refuse_memory(calling, _examples_for_state(inputs, openings))
    first = flat.trial(inputs)
    if not first.outputs:
        raise InvalidError("the module returns no tensor")
    calling.output_names = _renamed(first.names, output_names, "output")
    if taken := set(calling.input_names) & set(calling.output_names):
        raise InvalidError(f"{sorted(taken)} name inputs and outputs; pass other input_names")
    return first


def _compile_function(
    module: nn.Module,
    calling: Calling,
    inputs: Tensors,
    dynamic: Dynamic,
    output_names: Sequence[str] | None,
    options: Mapping[str, Any],
) -> CompiledModule:
    """Raises Remembers if it is none."""
    openings = Openings.of(dynamic, dict(zip(calling.input_names, inputs, strict=True)))
    flat = Flat(module, calling)
    first = _first_trial(flat, inputs, openings, output_names)
    return _Compiler(flat, openings, dynamic is True, dict(options)).whole_range(first)


def compile_checked_on(
    module: nn.Module, smaller: tuple[Any, ...], example: tuple[Any, ...], options: dict[str, Any]
) -> CompiledModule:
    """For an example that PyTorch itself cannot run. The two differ only in their shapes."""
    calling, inputs = describe_call(module, smaller, {})
    options = {"tf32": allows_tf32(), "device": str(inputs[0].device), **options}
    flat, fixed = Flat(module, calling), Openings([], {})
    with evaluating(module):
        try:
            first = _first_trial(flat, inputs, fixed, None)
        except Remembers as error:
            raise error.refusal() from None
        calling.result = first.outline
        conversion = Conversion(flat, first, fixed, False)
        conversion.compile({}, dict(options, tune=False))
        return conversion.repeat_for([each.contiguous() for each in tensors_in(example)], options)


def compile(
    module: nn.Module,
    example_inputs: Any = (),
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    precision: Precision | None = None,
    dynamic: Dynamic = False,
    device: "str | torch.device | None" = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    **options: Any,
) -> CompiledModule:
    """Makes an engine of `module`, and checks it on the example.

    A difference is a warning if rounding or ties can explain it, and an UnsupportedError if not. So
    is a module that writes to an argument. One that keeps tensors for its next call gives a module
    that does the same, starting from what it holds now; `reset()` goes back to that.

    `example_inputs` is one argument, a tuple of them, or a dict of keyword arguments. `dynamic`
    says which axes stay open: True for all that can, a list such as [0] for those of every input,
    or a dict of such lists by input. In place of a list, {axis: (least, most)} declares a range
    that must work throughout. `device` is the example's by default. The other options are those of
    `cuboid.build`.
    """
    if not isinstance(module, nn.Module):
        raise InvalidError(f"the module is a {type(module).__name__}, but must be an nn.Module")
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)  # inside torch.compile's wrapper
    if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        raise InvalidError(
            "the module has lazy layers with no weights yet; load them, or call it once"
        )
    calling, tensors = describe_call(module, example_inputs, example_kwargs or {})
    inputs = [plain(tensor).contiguous() for tensor in tensors]
    calling.input_names = _renamed(calling.input_names, input_names, "input")
    if device is None:
        device = next((each.device for each in inputs if not each.is_cpu), "cpu")
    options["precision"] = precision
    options.setdefault("tf32", allows_tf32())
    options["device"] = "auto" if device == "auto" else str(device_named(device))
    check_options(options)
    if isinstance(data := options.get("calibrate"), Iterator):  # there may be several builds
        options["calibrate"] = list(itertools.islice(data, MOST_BATCHES))

    with evaluating(module), torch.inference_mode(False):
        try:
            return _compile_function(module, calling, inputs, dynamic, output_names, options)
        except Remembers as error:
            memory = error

        def compile_step(
            step: nn.Module, example: Tensors, names: list[str], outputs: list[str], opened: Dynamic
        ) -> CompiledModule:
            own, _ = describe_call(step, tuple(example), {})
            own.input_names = _renamed(own.input_names, names, "input")
            return _compile_function(step, own, example, opened, outputs, options)

        try:
            return compile_with_past(module, calling, inputs, dynamic, output_names, compile_step)
        except NotKept as error:
            raise memory.refusal(str(error)) from error.__cause__
        except Remembers as error:
            raise error.refusal() from None
