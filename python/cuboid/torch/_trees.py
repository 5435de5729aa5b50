"""Nested arguments and results, as a list of tensors and an outline that JSON can hold.

An outline is one of {"tensor": index}, {"value": constant}, {"list": outlines},
{"tuple": outlines} and {"dict": [key, outline] pairs}. A named tuple, a dataclass or a subclass of
dict is the last, with the "class" and its "kind".
"""

import collections
import dataclasses
import functools
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from .._errors import InvalidError, UnsupportedError

Outline: TypeAlias = dict[str, Any]

CONSTANTS = (type(None), bool, int, float, str)


def as_python(value: Any) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_) else value


def _kind_of(cls: type) -> str | None:
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "namedtuple"
    if dataclasses.is_dataclass(cls):
        return "dataclass"
    return "dict" if issubclass(cls, Mapping) else None


def _members(value: Any) -> dict[Any, Any] | None:
    kind = _kind_of(type(value))
    if kind == "dataclass":
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if kind == "namedtuple":
        return dict(value._asdict())
    return dict(value) if kind == "dict" else None


class Flattener:
    """Gathers the tensors of values, and names each by its path."""

    def __init__(self, classes: dict[str, type]) -> None:
        self.tensors: list[torch.Tensor] = []
        self.names: list[str] = []
        self._classes = classes

    def add(self, value: Any, path: str) -> Outline:
        if isinstance(value, torch.Tensor):
            return {"tensor": self._add_tensor(value, path)}
        if isinstance(number := as_python(value), CONSTANTS):
            return {"value": number}
        members = _members(value)
        if members is not None and all(isinstance(key, CONSTANTS) for key in members):
            pairs = [[key, self.add(item, f"{path}.{key}")] for key, item in members.items()]
            cls = type(value)
            if cls is dict:
                return {"dict": pairs}
            name = f"{cls.__module__}:{cls.__qualname__}"
            self._classes[name] = cls
            return {"dict": pairs, "class": name, "kind": _kind_of(cls)}
        if isinstance(value, list | tuple):
            items = [self.add(item, f"{path}.{index}") for index, item in enumerate(value)]
            return {"list" if isinstance(value, list) else "tuple": items}
        raise UnsupportedError(
            f'"{path}" is a {type(value).__name__}, but must be a tensor, a number, a string or '
            "None, or a list, tuple, dict or dataclass of those; wrap the module to convert it"
        )

    def _add_tensor(self, tensor: torch.Tensor, path: str) -> int:
        while path in self.names:
            path += "_"
        self.tensors.append(tensor)
        self.names.append(path)
        return len(self.tensors) - 1


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """Without a gradient, or a subclass such as MONAI's MetaTensor."""
    return tensor.detach().as_subclass(torch.Tensor)


def leaves_in(value: Any) -> list[Any]:
    """In a Flattener's order."""
    members = None if isinstance(value, torch.Tensor) else _members(value)
    items = value if members is None else list(members.values())
    if not isinstance(items, list | tuple):
        return [value]
    return [leaf for item in items for leaf in leaves_in(item)]


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves_in(value) if isinstance(leaf, torch.Tensor)]


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Outputs", fields)


def _instance(outline: Outline, members: dict[Any, Any], classes: Mapping[str, type]) -> Any:
    """Nothing is imported for a saved name: a class that is not loaded gets a plain stand-in."""
    kind = outline["kind"]
    cls: Any = classes.get(outline["class"])
    if cls is None:
        module, _, path = outline["class"].partition(":")
        found: Any = sys.modules.get(module)
        for name in path.split("."):
            found = vars(found).get(name) if hasattr(found, "__dict__") else None
        cls = found if isinstance(found, type) and _kind_of(found) == kind else None
    if kind == "namedtuple":
        return (cls or _named_tuple(tuple(members)))(**members)
    if kind == "dataclass":
        # Its __init__ has already run, in the module, so only the fields are set.
        result: Any = types.SimpleNamespace() if cls is None else cls.__new__(cls)
        for name, member in members.items():
            object.__setattr__(result, name, member)
            if isinstance(result, dict) and member is not None:  # as Transformers' outputs are
                result[name] = member
        return result
    if cls is None or not issubclass(cls, dict):
        return members
    result = cls.__new__(cls)
    result.update(members)
    return result


def rebuild(outline: Outline, tensors: Sequence[Any], classes: Mapping[str, type]) -> Any:
    if "tensor" in outline:
        return tensors[outline["tensor"]]
    if "value" in outline:
        return outline["value"]
    if "list" in outline:
        return [rebuild(item, tensors, classes) for item in outline["list"]]
    if "tuple" in outline:
        return tuple(rebuild(item, tensors, classes) for item in outline["tuple"])
    members = {key: rebuild(item, tensors, classes) for key, item in outline["dict"]}
    return _instance(outline, members, classes) if "class" in outline else members


def mapped(change: Callable[[torch.Tensor], torch.Tensor], tree: Any) -> Any:
    """A copy, down to its tensors."""
    classes: dict[str, type] = {}
    flattener = Flattener(classes)
    outline = flattener.add(tree, "argument")
    return rebuild(outline, list(map(change, flattener.tensors)), classes)


def _described(value: Any) -> str:
    if isinstance(as_python(value), CONSTANTS):
        return repr(as_python(value))
    if (members := _members(value)) is not None:
        return f"a {type(value).__name__} with the keys {list(members)}"
    length = f" of {len(value)}" if isinstance(value, list | tuple) else ""
    return f"a {type(value).__name__}{length}"


def gather(outline: Outline, value: Any, path: str, tensors: list[Any]) -> None:
    """Puts the tensors of `value` in their places. All else must be as it was in the example."""
    if "tensor" in outline:
        if isinstance(value, torch.Tensor):
            tensors[outline["tensor"]] = value
            return
        needed = "a tensor"
    elif "value" in outline:
        if isinstance(as_python(value), CONSTANTS) and value == outline["value"]:
            return
        needed = repr(outline["value"])
    elif "dict" in outline:
        members, keys = _members(value), [key for key, _ in outline["dict"]]
        if members is not None and members.keys() == set(keys):
            for key, item in outline["dict"]:
                gather(item, members[key], f"{path}.{key}", tensors)
            return
        needed = f"the keys {keys}"
    else:
        items = outline["list" if "list" in outline else "tuple"]
        if isinstance(value, list | tuple) and len(value) == len(items):
            for index, item in enumerate(items):
                gather(item, value[index], f"{path}.{index}", tensors)
            return
        needed = f"a list or tuple of {len(items)}"
    raise InvalidError(
        f'input "{path}" is {_described(value)}, but the module was compiled for {needed}'
    )
