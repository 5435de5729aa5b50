"""A module with a past, as engines that take that past and return its next value."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn

from .._errors import UnsupportedError
from ._accuracy import as_reference, compare, made_up
from ._calling import Calling
from ._convert import reason_of
from ._module import CompiledModule
from ._packing import packed, unpacked
from ._past import Layout, NotKept, Past, counting, is_reached
from ._phases import Phases
from ._shapes import Dynamic, Openings, Tensors, resized, shapes_of
from ._snapshot import Snapshot, set_places
from ._state import State
from ._trees import Flattener, plain, tensors_in

_MOST_PHASES = 16  # each is an engine with all the weights
_EXTRA_CALLS = 3  # that are checked once the phases repeat

# Takes a step, its example, the names of its inputs and of its outputs, and its open axes.
Compile = Callable[[nn.Module, Tensors, list[str], list[str], Dynamic], CompiledModule]


@dataclasses.dataclass
class _Phase:
    """The calls that start from one layout."""

    layout: Layout
    tensors: list[torch.Tensor]
    following: int = 0


class _Step(nn.Module):
    """Takes the inputs and then the past. Returns the result and the next past, and keeps none."""

    def __init__(
        self, module: nn.Module, calling: Calling, past: Past, layouts: tuple[Layout, Layout]
    ) -> None:
        super().__init__()
        self.module, self.training = module, False
        self._setting = lambda: (calling, past, layouts)

    def forward(self, *tensors: torch.Tensor) -> tuple[Any, list[torch.Tensor]]:
        calling, past, (layout, following) = self._setting()
        count = len(calling.input_names)
        args, kwargs = calling.arguments_of(tensors[:count])
        before = [place.get() for place in past.places]
        try:
            past.put(layout, [unpacked(each).clone() for each in tensors[count:]])
            result = self.module(*args, **kwargs)
            left, kept = past.take()
        finally:
            set_places(past.places, before)
        if not is_reached(left, following):
            raise NotKept("what it keeps depends on the values or the sizes of its inputs")
        return result, [packed(each) for each in kept]


def _varied(inputs: Tensors) -> Iterator[list[torch.Tensor]]:
    for turn in itertools.count():
        yield [made_up(each, turn * len(inputs) + i).clone() for i, each in enumerate(inputs)]


class _Study:
    """Calls the module until it starts a call as it started an earlier one."""

    def __init__(self, module: nn.Module, calling: Calling) -> None:
        self._module, self._calling = module, calling
        self._state = State(module)
        self.past = Past(self._state.before)

    def step(self, phases: Sequence[_Phase], index: int) -> _Step:
        layouts = phases[index].layout, phases[phases[index].following].layout
        return _Step(self._module, self._calling, self.past, layouts)

    def call(self, step: _Step, inputs: Tensors, kept: Tensors) -> tuple[Any, list[torch.Tensor]]:
        before = Snapshot({"module": self._module})  # it may change what no place can hold
        try:
            with as_reference(inputs[0].device):
                return step.forward(*(each.clone() for each in inputs), *kept)
        finally:
            before.restore()

    def phases(self, inputs: Tensors) -> list[_Phase]:
        while True:
            try:
                if phases := self._phases_at_known_places(inputs):
                    return phases
            finally:
                self._state.restore()

    def _now(self) -> _Phase:
        layout, tensors = self.past.take()
        return _Phase(layout, [plain(each).clone() for each in tensors])

    def _phases_at_known_places(self, inputs: Tensors) -> list[_Phase] | None:
        """None if a call changes a further place, which is then known."""
        phases = [self._now()]
        # With a tensor of its own in each place, it shows when one moves to a further place.
        self.past.put(phases[0].layout, [each.clone() for each in phases[0].tensors])
        for tensors in itertools.islice(_varied(inputs), _MOST_PHASES):
            self._state.call(self._calling, tensors)
            if found := [each for each in self._state.changed() if each not in self.past.places]:
                self.past.places += found
                return None
            now = self._now()
            for index, phase in enumerate(phases):
                if shapes_of(phase.tensors) != shapes_of(now.tensors):
                    continue
                if phase.layout == now.layout:
                    phases[-1].following = index
                    return phases
                if index == len(phases) - 1 and self._only_counts(phases, now, tensors):
                    return phases
            phases[-1].following = len(phases)
            phases.append(now)
        last = zip(self.past.places, phases[-2].layout, phases[-1].layout, strict=True)
        changing = next((place.path for place, *items in last if items[0] != items[1]), None)
        raise NotKept(
            f"{changing or 'the shape of its past'} still changes after {_MOST_PHASES} calls"
        )

    def _only_counts(self, phases: list[_Phase], now: _Phase, inputs: Tensors) -> bool:
        """If later calls differ by counts that no longer matter, the last phase serves them all."""
        if (layout := counting(phases[-1].layout, now.layout)) is None:
            return False
        steady = _Phase(layout, phases[-1].tensors)
        try:
            self.call(self.step([steady], 0), inputs, list(map(packed, steady.tensors)))
        except Exception:  # whatever takes a number refuses the stand-in in its own way
            return False
        phases[-1] = dataclasses.replace(steady, following=len(phases) - 1)
        return True

    def check(self, phases: Sequence[_Phase], inputs: Tensors) -> None:
        """The steps part what the module may share, as when it keeps a tensor and a view of it."""
        calls = list(itertools.islice(_varied(inputs), len(phases) + _EXTRA_CALLS))
        try:
            results = (self._state.call(self._calling, [x.clone() for x in call]) for call in calls)
            wanted = [[plain(each).clone() for each in tensors_in(result)] for result in results]
        finally:
            self._state.restore()
        index, kept = 0, list(map(packed, phases[0].tensors))
        for turn, (call, outputs) in enumerate(zip(calls, wanted, strict=True), 1):
            result, kept = self.call(self.step(phases, index), call, kept)
            got, index = tensors_in(result), phases[index].following
            if len(got) != len(outputs) or compare([""] * len(got), got, outputs, "fp32").matters:
                raise NotKept(f"call {turn} depends on more than the tensors that it keeps")

    def open_axes(
        self, phases: Sequence[_Phase], inputs: Tensors, openings: Openings
    ) -> list[list[list[int]]]:
        """Of each phase's tensors, the axes that follow an open axis of the inputs."""
        found: list[list[list[int]]] = [[[] for _ in phase.tensors] for phase in phases]
        for axis in sorted({axis for _, axis in openings.places}):
            shapes = openings.scaled(shapes_of(inputs), lambda at, n: n * (1 + (at == axis)))  # noqa: B023
            index, kept = 0, list(map(packed, phases[0].tensors))
            for _ in phases:
                try:
                    _, kept = self.call(self.step(phases, index), resized(inputs, shapes), kept)
                except Exception:  # the user's code refuses a shape in its own way
                    break
                index = phases[index].following
                for axes, new, old in zip(found[index], kept, phases[index].tensors, strict=True):
                    pairs = enumerate(zip(new.shape, packed(old).shape, strict=True))
                    axes += [at for at, (a, b) in pairs if a != b and at not in axes]
        return found


def compile_with_past(
    module: nn.Module,
    calling: Calling,
    inputs: Tensors,
    dynamic: Dynamic,
    output_names: Sequence[str] | None,
    compile_step: Compile,
) -> CompiledModule:
    """Raises NotKept if the module's past is more than tensors and a few settings."""
    names = calling.input_names
    openings = Openings.of(dynamic, dict(zip(names, inputs, strict=True)))
    study = _Study(module, calling)
    try:
        phases = study.phases(inputs)
        if not study.past.places:
            raise NotKept
        study.check(phases, inputs)
    except (NotKept, UnsupportedError):
        raise
    except Exception as error:  # the user's code runs here, so it may be of any class
        raise NotKept(f"a later call fails: {reason_of(error)}") from error
    opened = dynamic if isinstance(dynamic, dict) else openings.by_name(names)
    steps = []
    for index, axes in enumerate(study.open_axes(phases, inputs, openings)):
        step, example = study.step(phases, index), (*inputs, *map(packed, phases[index].tensors))
        past_names = [f"past_{number}" for number in range(len(axes))]
        result, kept = study.call(step, inputs, example[len(inputs) :])
        flattener = Flattener({})
        flattener.add(result, "output")
        own = flattener.names if output_names is None or not flattener.names else output_names
        calling.output_names = list(own)
        steps.append(
            compile_step(
                step,
                example,
                [*names, *past_names],
                [*own, *(f"next_{number}" for number in range(len(kept)))],
                dynamic is True or {**opened, **dict(zip(past_names, axes, strict=True))},
            )
        )
    following = [phase.following for phase in phases]
    return CompiledModule._with(
        Phases(calling, steps, following, list(map(packed, phases[0].tensors)))
    )
