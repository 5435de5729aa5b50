"""cuboid.torch.compile: a whole module as one engine."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import nn

from .._engine import build
from .._errors import InvalidError, UnsupportedError, warn
from .._options import Precision
from ._accuracy import Difference, are_identical, as_reference, compare, is_gross, nudged
from ._calling import Calling, describe_call
from ._convert import Exported, Job, NotExported, check_options, exports, reason_of
from ._module import CompiledModule, device_named
from ._trees import Flattener, Outline, plain, tensors_in

Dynamic: TypeAlias = bool | Sequence[int] | Mapping[str, Sequence[int]]
Tensors: TypeAlias = Sequence[torch.Tensor]


class _Flat(nn.Module):
    """The module as a function from tensors to tensors."""

    def __init__(self, module: nn.Module, calling: Calling) -> None:
        super().__init__()
        self.module, self.calling = module, calling
        self.training = False

    def result_of(self, tensors: Tensors) -> Any:
        args, kwargs = self.calling.arguments_of(tensors)
        return self.module(*args, **kwargs)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # An ONNX tensor has one name, so each output must be a tensor of its own.
        return tuple(output.clone() for output in tensors_in(self.result_of(tensors)))


@dataclasses.dataclass
class _Trial:
    """What the module gives for some inputs."""

    inputs: Tensors
    outline: Outline
    names: list[str]
    outputs: Tensors


def _try_module(flat: _Flat, inputs: Tensors) -> _Trial:
    flattener = Flattener(flat.calling.classes)
    with as_reference(inputs[0].device):
        outline = flattener.add(flat.result_of([each.clone() for each in inputs]), "output")
    outputs = [plain(output) for output in flattener.tensors]
    return _Trial(inputs, outline, flattener.names, outputs)


def _try_if_taken(flat: _Flat, inputs: Tensors) -> _Trial | None:
    try:
        return _try_module(flat, inputs)
    except Exception:  # the user's code refuses a shape in its own way
        return None


def _first_trial(flat: _Flat, inputs: Tensors) -> _Trial:
    """Refuses a module with a memory, which an engine would forget between calls."""
    module = flat.module
    before = {name: buffer.clone() for name, buffer in module.named_buffers()}
    trial = _try_module(flat, inputs)
    changed = []
    for name, buffer in module.named_buffers():
        old = before.get(name)
        if old is not None and old.shape == buffer.shape and not are_identical(old, buffer):
            changed.append(name)
            buffer.data.copy_(old)
    if changed:
        raise UnsupportedError(
            f"each call changes the module's buffers {changed}, but an engine keeps no state; pass "
            'them in and out, or use torch.compile(module, backend="cuboid")'
        )
    if not trial.outputs:
        raise InvalidError("the module returns no tensor")
    return trial


@contextlib.contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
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


def _open_axes(dynamic: Dynamic, inputs: Mapping[str, torch.Tensor]) -> dict[str, list[int]]:
    if dynamic is True:
        # An extent of 1 may be there to broadcast, unless it is every input's batch.
        is_one_item = all(tensor.shape[:1] in ((), (1,)) for tensor in inputs.values())
        return {
            name: [axis for axis, n in enumerate(each.shape) if n > 1 or (is_one_item and not axis)]
            for name, each in inputs.items()
        }
    if not isinstance(dynamic, Mapping):
        dynamic = {name: dynamic or () for name, tensor in inputs.items() if tensor.ndim > 0}
    axes = {}
    for name, listed in dynamic.items():
        if name not in inputs:
            raise InvalidError(f'`dynamic` names "{name}", but the inputs are {list(inputs)}')
        rank = inputs[name].ndim
        if not hasattr(listed, "__iter__") or any(a not in range(-rank, rank) for a in listed):
            raise InvalidError(
                f'`dynamic` gives {listed!r} for "{name}", but takes a list of its {rank} axes'
            )
        axes[name] = sorted({axis % rank for axis in listed})
    return axes


def _resized(job: Job, inputs: Tensors, rule: Callable[[int, int], int]) -> Tensors:
    """With `rule(axis, extent)` items on each open axis. The same list if that changes nothing."""
    resized = []
    for name, tensor in zip(job.input_names, inputs, strict=True):
        for axis in job.open_axes.get(name, ()):
            extent = tensor.shape[axis]
            if extent and (wanted := rule(axis, extent)) != extent:
                items = torch.arange(wanted, device=tensor.device) % extent
                tensor = tensor.index_select(axis, items)
        resized.append(tensor)
    return inputs if all(a is b for a, b in zip(inputs, resized, strict=True)) else resized


def _other_trials(flat: _Flat, job: Job) -> list[_Trial]:
    """At other shapes. Also grows the job's open extents of 1, which an export would fix."""
    inputs, trials = job.examples, []
    grown = _resized(job, inputs, lambda axis, extent: max(extent, 2))
    if grown is not inputs:
        try:
            trials.append(_try_module(flat, grown))
            job.examples = grown
        except Exception as error:
            if not job.may_close_axes:
                raise InvalidError(
                    "an axis of 1 is to stay open, but the module fails when it is 2: "
                    + reason_of(error)
                ) from error
    shapes = [[each.shape for each in inputs]]
    # Rule out the channels, which cannot shrink, by trying the later axes and then the batch alone.
    for rule in (
        lambda axis, extent: 1 if axis == 0 else extent if axis == 1 else (extent + 1) // 2,
        lambda axis, extent: 1 if axis == 0 else extent,
    ):
        shrunk = _resized(job, inputs, rule)
        if [each.shape for each in shrunk] not in shapes and (trial := _try_if_taken(flat, shrunk)):
            return [*trials, trial]
    return trials


def _takes_unbatched(flat: _Flat, trials: Sequence[_Trial]) -> bool:
    """Whether the module, like nn.Conv3d, treats inputs without a batch axis as a batch of one."""
    for trial in trials:
        if all(each.shape[:1] == (1,) for each in (*trial.inputs, *trial.outputs)):
            single = _try_if_taken(flat, [each[0] for each in trial.inputs])
            if single is None or single.outline != trial.outline:
                return False
            wanted = [each[0] for each in trial.outputs]
            return not compare(trial.names, single.outputs, wanted, "fp32").matters
    return False


def _difference(compiled: CompiledModule, flat: _Flat, trials: Sequence[_Trial]) -> Difference:
    engine, worst = compiled.engine, Difference()
    for trial in trials:
        try:
            got = compiled._run([each.to(engine.device) for each in trial.inputs])
            engine.synchronize()
        except InvalidError as error:
            if trial is not trials[0]:
                continue  # to refuse another shape is no wrong answer
            found = Difference(float("inf"), str(error))
        else:
            if trial.outline == flat.calling.result:
                weights = list(flat.module.parameters())
                found = compare(trial.names, got, trial.outputs, engine.precision, weights)
            else:
                found = Difference(float("inf"), "its result has other items or constants")
        shapes = ", ".join(str(list(each.shape)) for each in trial.inputs)
        worst = max(worst, Difference(found.excess, f"for inputs of {shapes}, {found.words}"))
    return worst


def _is_wrong(exact: CompiledModule, flat: _Flat, trials: Sequence[_Trial]) -> bool:
    """Whether an FP32 engine computes something else than the module."""
    for trial in trials:
        try:
            got = exact._run([each.to(exact.engine.device) for each in trial.inputs])
            exact.engine.synchronize()
        except InvalidError:
            if trial is trials[0]:
                return True
            continue
        tried = (_try_if_taken(flat, inputs) for inputs in nudged(trial.inputs))
        neighbours = (each.outputs for each in tried if each is not None)
        weights = list(flat.module.parameters())
        if len(got) != len(trial.outputs) or is_gross(got, trial.outputs, neighbours, weights):
            return True
    return False


@dataclasses.dataclass
class _Candidate:
    compiled: CompiledModule
    difference: Difference
    is_wrong: bool
    frozen_choice: str | None

    def beats(self, earlier: "_Candidate") -> bool:
        if self.is_wrong != earlier.is_wrong:
            return earlier.is_wrong
        return self.difference.excess < earlier.difference.excess / 2


def _candidate(
    exported: Exported, flat: _Flat, trials: Sequence[_Trial], options: Mapping[str, Any]
) -> _Candidate:
    def built(**changes: Any) -> CompiledModule:
        calling = dataclasses.replace(flat.calling, conditions=exported.conditions)
        return CompiledModule._of(build(exported.path, **{**options, **changes}), calling)

    compiled, is_wrong = built(), False
    difference = _difference(compiled, flat, trials)
    if difference.matters:
        # Fewer bits can explain any difference, by an overflow, so FP32 decides.
        is_exact = compiled.engine.precision == "fp32"
        exact = compiled if is_exact else built(precision="fp32", tune=False)
        is_wrong = _is_wrong(exact, flat, trials)
    return _Candidate(compiled, difference, is_wrong, exported.frozen_choice)


def _exports(job: Job, options: Mapping[str, Any]) -> Generator[Exported, None, None]:
    try:
        yield from exports(job, options)
    except NotExported as error:
        raise UnsupportedError(str(error)) from error.__cause__


def _renamed(names: list[str], given: Sequence[str] | None, role: str) -> list[str]:
    if given is not None and len(set(given)) != len(names):
        raise InvalidError(f"{role}_names is {given}, but must name the tensors {names}")
    return names if given is None else list(given)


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

    A difference is a warning if rounding or ties can explain it, and an UnsupportedError if not.

    `example_inputs` is one argument, a tuple of them, or a dict of keyword arguments. `dynamic`
    says which axes stay open: True for all that can, a list such as [0] for those of every input,
    or a dict of such lists by input. `device` is the example's by default. The other options are
    those of `cuboid.build`.
    """
    if not isinstance(module, nn.Module):
        raise InvalidError(f"the module is a {type(module).__name__}, but must be an nn.Module")
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)  # inside torch.compile's wrapper
    calling, tensors = describe_call(module, example_inputs, example_kwargs or {})
    inputs = [plain(tensor).contiguous() for tensor in tensors]
    names = calling.input_names = _renamed(calling.input_names, input_names, "input")
    if device is None:
        device = next((each.device for each in inputs if not each.is_cpu), "cpu")
    options["precision"] = precision
    options["device"] = "auto" if device == "auto" else str(device_named(device))
    check_options(options)
    open_axes = _open_axes(dynamic, dict(zip(names, inputs, strict=True)))
    sizes = {name: list(each.shape) for name, each in zip(names, inputs, strict=True)}
    sizes.update(options.pop("tune_shape", None) or {})

    flat = _Flat(module, calling)
    with _evaluating(module), torch.inference_mode(False):
        first = _first_trial(flat, inputs)
        calling.result = first.outline
        calling.output_names = _renamed(first.names, output_names, "output")
        if taken := set(names) & set(calling.output_names):
            raise InvalidError(f"{sorted(taken)} name inputs and outputs; pass other input_names")
        job = Job(flat, inputs, names, calling.output_names, open_axes, dynamic is True)
        trials = [first, *_other_trials(flat, job)]
        if _takes_unbatched(flat, trials):
            calling.unbatched_ranks = [each.ndim - 1 for each in inputs]

        best: _Candidate | None = None
        with contextlib.closing(_exports(job, options)) as files:
            for exported in files:
                tuned = {name: sizes[name] for name in exported.inputs if open_axes.get(name)}
                candidate = _candidate(exported, flat, trials, dict(options, tune_shape=tuned))
                if best is None or candidate.beats(best):
                    best = candidate
                if not candidate.difference.matters:
                    break

    assert best is not None
    if best.frozen_choice is not None:
        warn(
            f"at {best.frozen_choice} the module turns a tensor or a size into a Python value, and "
            "the engine keeps what the example gave; if that can change, use "
            'torch.compile(module, backend="cuboid")'
        )
    if best.is_wrong:
        raise UnsupportedError(
            f"the engine differs from the module by more than rounding: {best.difference.words}; "
            'torch.compile(module, backend="cuboid") leaves such a graph in PyTorch'
        )
    if best.difference.matters:
        advice = "" if best.compiled.engine.precision == "fp32" else '; try precision="fp32"'
        warn(f"the engine differs from the module: {best.difference.words}{advice}")
    return best.compiled
