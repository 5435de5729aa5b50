"""Which axes of a module's inputs stay open, and the other shapes that are worth a trial."""

import math
import numbers
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from .._errors import InvalidError
from ._conditions import Condition, first_broken

Axes: TypeAlias = Sequence[int] | Mapping[int, tuple[int, int]]
Dynamic: TypeAlias = bool | Sequence[int] | Mapping[str, Axes]
Tensors: TypeAlias = Sequence[torch.Tensor]
Shapes: TypeAlias = tuple[tuple[int, ...], ...]  # one for each input
Place: TypeAlias = tuple[int, int]  # an input's number, and its axis

_MOST_STEPS = 256  # along one axis of a range
_RANDOM_SHAPES = 512


def shapes_of(inputs: Tensors) -> Shapes:
    return tuple(tuple(each.shape) for each in inputs)


def size_of(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes))


def with_extents(shapes: Shapes, extents: Mapping[Place, int]) -> Shapes:
    return tuple(
        tuple(extents.get((index, axis), extent) for axis, extent in enumerate(shape))
        for index, shape in enumerate(shapes)
    )


def resized(inputs: Tensors, shapes: Shapes) -> list[torch.Tensor]:
    """By repeating or dropping items, so that the values stay valid."""
    results = []
    for tensor, shape in zip(inputs, shapes, strict=True):
        for axis, (extent, wanted) in enumerate(zip(tensor.shape, shape, strict=True)):
            if extent and wanted != extent:
                tensor = tensor.index_select(
                    axis, torch.arange(wanted, device=tensor.device) % extent
                )
        results.append(tensor)
    return results


def _checked_range(name: str, axis: int, extent: int, given: Any) -> range:
    is_pair = isinstance(given, Sequence) and len(given) == 2
    if not is_pair or not all(isinstance(each, numbers.Integral) for each in given):
        raise InvalidError(
            f'`dynamic` gives {given!r} for axis {axis} of "{name}", not (least, most)'
        )
    if not 1 <= given[0] <= extent <= given[1]:
        raise InvalidError(
            f'`dynamic` gives {given!r} for axis {axis} of "{name}", but the range must start at 1 '
            f"or more and hold the example's {extent}"
        )
    return range(given[0], given[1] + 1)


@dataclass
class Openings:
    """`ranges` holds the open axes that the user has given bounds for."""

    places: list[Place]
    ranges: dict[Place, range]

    @classmethod
    def of(cls, dynamic: Dynamic, inputs: Mapping[str, torch.Tensor]) -> "Openings":
        if dynamic is True:
            # An extent of 1 may be there to broadcast, unless it is every input's batch.
            is_one_item = all(tensor.shape[:1] in ((), (1,)) for tensor in inputs.values())
            dynamic = {
                name: [i for i, n in enumerate(each.shape) if n > 1 or (is_one_item and not i)]
                for name, each in inputs.items()
            }
        if not isinstance(dynamic, Mapping):
            dynamic = {name: dynamic or () for name, tensor in inputs.items() if tensor.ndim > 0}
        places, ranges = set(), {}
        for name, listed in dynamic.items():
            if name not in inputs:
                raise InvalidError(f'`dynamic` names "{name}", but the inputs are {list(inputs)}')
            shape, rank = inputs[name].shape, inputs[name].ndim
            if not hasattr(listed, "__iter__") or any(a not in range(-rank, rank) for a in listed):
                raise InvalidError(
                    f'`dynamic` gives {listed!r} for "{name}", but takes a list of its {rank} axes'
                )
            for axis in listed:
                places.add(place := (list(inputs).index(name), int(axis) % rank))
                if isinstance(listed, Mapping):
                    ranges[place] = _checked_range(name, axis, shape[axis], listed[axis])
        return cls(sorted(places), ranges)

    def by_name(self, names: Sequence[str]) -> dict[str, list[int]]:
        return {
            name: [axis for index, axis in self.places if index == number]
            for number, name in enumerate(names)
        }

    def scaled(self, shapes: Shapes, rule: Callable[[int, int], int]) -> Shapes:
        """With `rule(axis, extent)` items on each open axis."""
        extents = {(i, axis): shapes[i][axis] for i, axis in self.places if shapes[i][axis]}
        return with_extents(shapes, {at: rule(at[1], extent) for at, extent in extents.items()})

    def is_declared(self, shapes: Shapes) -> bool:
        bounds = self.ranges.items()
        return bool(bounds) and all(shapes[i][axis] in extents for (i, axis), extents in bounds)

    def _groups(self, shapes: Shapes) -> list[list[Place]]:
        """Each open axis alone, then with those that the module may well need to be equal."""
        groups = [[place] for place in self.places]
        for is_by_axis in (True, False):
            for index, axis in self.places:
                peers = [(i, a) for i, a in self.places if shapes[i][a] == shapes[index][axis]]
                peers = [(i, a) for i, a in peers if a == axis or not is_by_axis]
                if peers not in groups:
                    groups.append(peers)
        return groups

    def breaking(
        self, assumption: Condition, conditions: Sequence[Condition], example: Shapes
    ) -> Shapes | None:
        """Shapes near the example that meet the conditions, but not the assumption."""
        if first_broken([assumption], example):
            return example
        for group in self._groups(example):
            index, axis = group[0]
            for extent in range(example[index][axis] - 1, 0, -1):
                shapes = with_extents(example, dict.fromkeys(group, extent))
                if first_broken([assumption], shapes) and not first_broken(conditions, shapes):
                    return shapes
        return None

    def neighbours(self, example: Shapes) -> Iterator[Shapes]:
        """Small shapes in the ranges, among which each axis differs from the example's."""
        least = with_extents(example, {at: extents[0] for at, extents in self.ranges.items()})
        yield least
        for axis in sorted({a for i, a in self.ranges if least[i][a] == example[i][a]}):
            bounds = ((at, extents) for at, extents in self.ranges.items() if at[1] == axis)
            yield with_extents(least, {at: min(2 * each[0], each[-1]) for at, each in bounds})

    def across_ranges(self, example: Shapes) -> list[Shapes]:
        """Along each axis, along the diagonal and at random; the smallest first."""
        return sorted(set(self._across_ranges(example)), key=lambda each: (size_of(each), each))

    def _across_ranges(self, example: Shapes) -> Iterator[Shapes]:
        def between(share: float) -> Shapes:
            pairs = self.ranges.items()
            return with_extents(example, {at: r[round(share * (len(r) - 1))] for at, r in pairs})

        yield from (between(step / _MOST_STEPS) for step in range(_MOST_STEPS + 1))
        groups = [each for each in self._groups(example) if set(each) <= self.ranges.keys()]
        for base in (between(0), example, between(1)):
            for group in groups:
                for extent in self.ranges[group[0]][:_MOST_STEPS]:
                    if self.is_declared(shapes := with_extents(base, dict.fromkeys(group, extent))):
                        yield shapes
        draw = random.Random(0).random
        for _ in range(_RANDOM_SHAPES):
            shares = {axis: draw() for _, axis in self.ranges}
            pairs = self.ranges.items()
            yield with_extents(example, {at: r[int(shares[at[1]] * len(r))] for at, r in pairs})
