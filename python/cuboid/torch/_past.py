"""What a module keeps between calls, as tensors that can be passed in and out.

A layout says where those tensors lie, and holds all else that calls change: flags, counts and the
lengths of lists. Calls that start from one layout do the same, and so are one engine.
"""

import collections
import copy
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import torch

from ._snapshot import ABSENT, SCALARS, Place, Snapshot, set_places

_DEEPEST = 32


class NotKept(Exception):
    """What the module holds cannot be told by a layout."""


@dataclasses.dataclass(frozen=True)
class AtLeast:
    """Stands in for a count of calls that has passed every number it is compared with."""

    least: int

    def __add__(self, other: object) -> "AtLeast":
        if type(other) is not int or other < 0:
            raise NotKept("a count is used as a number")
        return AtLeast(self.least + other)

    __radd__ = __add__

    def _compared(self, relation: Callable[[Any, Any], bool], other: object) -> bool:
        if other is None and relation in (operator.eq, operator.ne):
            return relation(self.least, None)
        if isinstance(other, int | float):
            answers = {relation(count, other) for count in (self.least, float("inf"))}
            if len(answers) == 1 and other <= self.least:
                return answers.pop()
        raise NotKept("a count is compared with one that it has not passed")

    def __bool__(self) -> bool:
        return self._compared(operator.ne, 0)

    def _as_text(self, *_: object) -> str:
        raise NotKept("a count is used as text")

    __str__ = __format__ = _as_text


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(
        AtLeast,
        f"__{_name}__",
        functools.partialmethod(AtLeast._compared, getattr(operator, _name)),
    )


@dataclasses.dataclass(frozen=True)
class _Item:
    """One value. Those that are equal stand for values that a call treats alike."""

    kind: str
    facts: Any = None
    parts: tuple[tuple[Any, "_Item"], ...] = ()
    original: Any = dataclasses.field(default=None, compare=False)


Layout: TypeAlias = tuple[_Item, ...]  # one for each place


def _emptied(container: Any) -> Any:
    blank = copy.copy(container)
    (blank if isinstance(blank, list | dict | collections.deque) else vars(blank)).clear()
    return blank


def _thawed(item: _Item, tensors: Iterator[torch.Tensor]) -> Any:
    if item.kind == "tensor":
        return next(tensors)
    if item.kind == "count":
        return AtLeast(item.facts)
    if item.kind in ("constant", "held"):
        return item.original
    members = {key: _thawed(part, tensors) for key, part in item.parts}
    if item.kind == "tuple":
        return getattr(item.facts, "_make", item.facts)(members.values())
    value = _emptied(item.original)
    if item.kind == "list":
        value.extend(members.values())
    else:
        (value if item.kind == "dict" else vars(value)).update(members)
    return value


def counting(layout: Layout, later: Layout) -> Layout | None:
    """With each integer that grew as a count, if the two differ in nothing else."""

    def merged(item: _Item, other: _Item) -> _Item:
        if item == other:
            return item
        numbers = item.original, other.original
        if {type(each) for each in numbers} == {int} and numbers[0] < numbers[1]:
            return _Item("count", numbers[0])
        has_passed = (
            type(other.original) is int and item.kind == "count" and other.original >= item.facts
        )
        if has_passed or item.kind == other.kind == "count":
            return item
        keys = [[key for key, _ in each.parts] for each in (item, other)]
        if (item.kind, item.facts, keys[0]) != (other.kind, other.facts, keys[1]):
            raise NotKept
        pairs = zip(item.parts, other.parts, strict=True)
        parts = tuple((key, merged(part, match)) for (key, part), (_, match) in pairs)
        return dataclasses.replace(item, parts=parts)

    try:
        return tuple(map(merged, layout, later))
    except NotKept:
        return None


def is_reached(found: Layout, expected: Layout) -> bool:
    """Whether a call has left what is expected, of which a count says only its least."""
    return counting(expected, found) == expected


class Past:
    """The places in a module that its calls change."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.places: list[Place] = []

    def take(self) -> tuple[Layout, list[torch.Tensor]]:
        tensors: list[torch.Tensor] = []
        return tuple(self._frozen(each.get(), each.path, tensors) for each in self.places), tensors

    def put(self, layout: Layout, tensors: Sequence[torch.Tensor]) -> None:
        remaining = iter(tensors)
        set_places(self.places, [_thawed(item, remaining) for item in layout])

    def _frozen(self, value: Any, path: str, tensors: list[torch.Tensor], depth: int = 0) -> _Item:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            return _Item("tensor", (value.dtype, value.ndim))
        if isinstance(value, AtLeast):
            return _Item("count", value.least)
        if isinstance(value, SCALARS):
            return _Item("constant", (type(value), repr(value)), original=value)
        cls = type(value)
        is_container = isinstance(value, list | tuple | dict | collections.deque)
        if value is ABSENT or (self._snapshot.holds(value) and not is_container):
            return _Item("held", id(value), original=value)
        if isinstance(value, dict):
            kind, members = "dict", dict(value)
        elif is_container:
            kind, members = "tuple" if isinstance(value, tuple) else "list", dict(enumerate(value))
        elif self._snapshot.is_plain_object(value):
            kind, members = "object", vars(value)
        else:
            raise NotKept(f"a call leaves a {cls.__name__} in {path}")
        if depth > _DEEPEST:
            raise NotKept(f"{path} holds itself")
        parts = tuple(
            (key, self._frozen(member, path, tensors, depth + 1)) for key, member in members.items()
        )
        return _Item(kind, cls, parts, None if kind == "tuple" else _emptied(value))
