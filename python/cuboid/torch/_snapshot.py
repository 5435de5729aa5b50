"""What some Python objects hold, however deeply, so that a change can be seen and undone."""

import collections
import contextlib
import dis
import enum
import functools
import logging
import operator
import re
import site
import sys
import sysconfig
import threading
import types
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch

from ._flow import storages_in

Members: TypeAlias = dict[Any, Any]

SCALARS = (
    type(None),
    int,
    float,
    complex,
    str,
    bytes,
    enum.Enum,
    np.generic,
    torch.dtype,
    torch.device,
)
_LIBRARIES = {*sys.stdlib_module_names, "cuboid", "numpy", "torch"} - {"__main__"}
_HOLDERS = (torch.nn.Module, types.SimpleNamespace, types.FunctionType, Mapping)
_CALLABLES = (types.MethodType, functools.partial, staticmethod, classmethod, property)
# They are large, or change by themselves.
_OUTSIDERS = (threading.Thread, logging.Filterer, np.memmap, torch.utils.data.Dataset)
_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
ABSENT = object()


@dataclass(eq=False)
class _Part:
    """One way in which an object holds others."""

    read: Callable[[], Members]
    write: Callable[[Members], object] | None  # None if it cannot change
    label: str = "{}.{}"
    holds_objects: bool = True  # and not an array's values

    def path_of(self, key: object, owner: str) -> str:
        is_short = isinstance(key, (*SCALARS, tuple))  # a tensor or a module may be a key too
        return self.label.format(owner, key if is_short else id(key))


@dataclass
class Place:
    """One attribute or item of one object."""

    part: _Part
    key: Any
    path: str

    def get(self) -> Any:
        return self.part.read().get(self.key, ABSENT)


def set_places(places: Sequence[Place], values: Sequence[Any]) -> None:
    """Those of one container at once, since a list's items move up when one goes."""
    changes: dict[_Part, Members] = {}
    for place, value in zip(places, values, strict=True):
        changes.setdefault(place.part, {})[place.key] = value
    for part, changed in changes.items():
        assert part.write is not None
        members = {**part.read(), **changed}
        part.write({key: each for key, each in members.items() if each is not ABSENT})


def _is_libraries(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] in _LIBRARIES and cls.__name__ != "Namespace"


def _attributes(owner: Any, names: Callable[[], Any], space: Any = None) -> _Part:
    def read() -> Members:
        if space is not None:  # where a look-up runs no code
            return {name: space[name] for name in names() if name in space}
        found = ((name, getattr(owner, name, ABSENT)) for name in names())
        return {name: value for name, value in found if value is not ABSENT}

    def write(members: Members) -> None:
        now = read()
        for name in now.keys() - members.keys():
            space.pop(name) if isinstance(space, dict) else delattr(owner, name)
        for name, value in members.items():
            if now.get(name, ABSENT) is value:
                continue
            if isinstance(space, dict):
                space[name] = value
            else:
                setattr(owner, name, value)

    return _Part(read, write)


def _items(container: Any) -> _Part:
    def write(members: Members) -> None:
        container.clear()
        if isinstance(container, dict):
            for key, value in members.items():
                container[key] = value
        else:
            (container.update if isinstance(container, set) else container.extend)(members.values())

    if isinstance(container, dict):
        return _Part(lambda: dict(container.items()), write, "{}[{!r}]")
    is_fixed = isinstance(container, tuple | frozenset)
    return _Part(lambda: dict(enumerate(container)), None if is_fixed else write, "{}[{}]")


def _names_in(code: types.CodeType, use: str) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    own = (each.argval for each in dis.get_instructions(code) if re.search(use, each.opname))
    return [*own, *(name for each in inner for name in _names_in(each, use))]


def _function_parts(function: types.FunctionType) -> Iterator[_Part]:
    code = function.__code__
    closure = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    held = {**closure, "defaults": function.__defaults__, "keywords": function.__kwdefaults__}
    yield _Part(lambda: held, None)
    # An installed package's globals are its registries, which must not be turned back.
    if not code.co_filename.startswith(_INSTALLED):
        names = _names_in(code, "_GLOBAL$")
        yield _attributes(None, lambda: names, function.__globals__)
        for module in map(function.__globals__.get, names):
            file = vars(module).get("__file__") if type(module) is types.ModuleType else None
            if file and not file.startswith(_INSTALLED):
                used = _names_in(code, "_(ATTR|METHOD)$")
                yield _attributes(None, used.copy, vars(module))


def _script_names(script: Any) -> list[str]:
    return [name for name, _ in torch._C._jit_debug_module_iterators(script)["named_attributes"]]


def _array_part(array: Any) -> _Part:
    def write(members: Members) -> None:
        array[...] = np.frombuffer(members["values"], array.dtype).reshape(array.shape)

    return _Part(lambda: {"values": array.tobytes()}, write, holds_objects=False)


def _tensor_part(tensor: torch.Tensor) -> _Part:
    """Where its values lie, which `.data = ` changes. Writes to the values are operators."""
    alias = tensor.detach()

    def read() -> Members:
        place = tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype
        return {"data": repr((tensor.untyped_storage()._cdata, place))}

    return _Part(read, lambda _: setattr(tensor, "data", alias), holds_objects=False)


def _parts(value: Any, sees_data: bool) -> Iterator[_Part]:
    cls = type(value)
    if issubclass(cls, _OUTSIDERS):
        return
    if issubclass(cls, torch.Tensor):
        if sees_data and storages_in(value):
            yield _tensor_part(value)
        return
    if issubclass(cls, type):
        if not _is_libraries(value):
            yield _attributes(value, lambda: _without_dunders(vars(value)), vars(value))
            yield _Part(lambda: dict(enumerate(value.__bases__)), None, "{}")
        return
    if issubclass(cls, dict | list | tuple | set | frozenset | collections.deque):
        yield _items(value)
    elif issubclass(cls, np.ndarray) and value.flags.writeable and not value.dtype.hasobject:
        yield _array_part(value)
    elif cls is types.FunctionType:
        yield from _function_parts(value)
    elif cls is types.CellType:
        yield _cell_part(value)
    elif cls is torch._C.ScriptModule:
        yield _attributes(value, lambda: _script_names(value))
    elif issubclass(cls, _CALLABLES):
        names = ("__self__", "__func__", "func", "args", "keywords", "fget")
        yield _Part(_attributes(value, lambda: names).read, None)
    if issubclass(cls, _HOLDERS) or not _is_libraries(cls):
        if isinstance(space := getattr(value, "__dict__", None), dict):
            yield _Part(space.copy, _attributes(value, space.keys, space).write)
        members = (
            each for base in cls.__mro__ if not _is_libraries(base) for each in vars(base).values()
        )
        if slots := [each.__name__ for each in members if type(each) is types.MemberDescriptorType]:
            yield _attributes(value, lambda: slots)
        yield _attributes(value, lambda: ["__class__"])  # a lazy layer changes it


def _without_dunders(space: Mapping[str, Any]) -> list[str]:
    return [name for name in space if not name.startswith("__") or name == "__call__"]


def _cell_part(cell: types.CellType) -> _Part:
    def read() -> Members:
        with contextlib.suppress(ValueError):  # it is empty
            return {"cell_contents": cell.cell_contents}
        return {}

    def write(members: Members) -> None:
        cell.cell_contents = members.get("cell_contents")

    return _Part(read, write, "{}")


def _is_same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    return type(first) is type(second) and isinstance(first, SCALARS) and bool(first == second)


def _changed_keys(old: Members, new: Members) -> list[Any]:
    if list(old) == list(new) and all(map(operator.is_, old.values(), new.values())):
        return []  # quickly, since a decoder's thousands of parts are compared for each chunk
    keys = {**old, **new}
    return [key for key in keys if not _is_same(old.get(key, ABSENT), new.get(key, ABSENT))]


def _readable(path: str) -> str:
    """Without the dicts that an nn.Module hides."""
    for hidden in ("_modules", "_parameters", "_buffers"):
        head, *tails = path.split(f".{hidden}['")
        path = ".".join([head, *(tail.replace("']", "", 1) for tail in tails)])
    return path


class Snapshot:
    """It follows containers, attributes, classes, closures, defaults and the user's globals."""

    def __init__(
        self, roots: Mapping[str, Any], sees_data: bool = True, skips: Container[object] = ()
    ) -> None:
        """`sees_data` is whether it also notes which memory each tensor has. It does not look
        into what lies under the names of `skips`."""
        self._parts: list[tuple[str, _Part, Members]] = []
        self._seen: dict[int, Any] = {}
        waiting = collections.deque(roots.items())
        while waiting:
            path, value = waiting.popleft()
            if issubclass(type(value), SCALARS) or id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            for part in _parts(value, sees_data):
                members = part.read()
                self._parts.append((path, part, members))
                followed = (key for key in members if not (type(key) is str and key in skips))
                waiting.extend((part.path_of(key, path), members[key]) for key in followed)

    def members(self) -> Iterator[tuple[str, Any]]:
        """Everything that was held, by its path."""
        for path, part, members in self._parts:
            for key, value in members.items():
                yield _readable(part.path_of(key, path)), value

    def _changes(self) -> Iterator[tuple[list[Place], Members]]:
        for path, part, members in self._parts:
            if part.write is not None and (keys := _changed_keys(members, part.read())):
                yield (
                    [Place(part, key, _readable(part.path_of(key, path))) for key in keys],
                    members,
                )

    def held_at(self, place: Place) -> Any:
        members = next(members for _, part, members in self._parts if part is place.part)
        return members.get(place.key, ABSENT)

    def replaced_places(self) -> list[Place]:
        """Those that hold something else by now."""
        return [each for places, _ in self._changes() for each in places if each.part.holds_objects]

    def holds(self, value: object) -> bool:
        return id(value) in self._seen

    @staticmethod
    def is_plain_object(value: object) -> bool:
        """Whether its attributes are all that it holds."""
        cls = type(value)
        is_own = cls is types.SimpleNamespace or not _is_libraries(cls)
        return is_own and not isinstance(value, torch.nn.Module) and hasattr(value, "__dict__")

    def changed_places(self, is_written: Callable[[torch.Tensor], bool]) -> Iterator[Place]:
        """Those that hold something else by now, or a tensor whose values or memory changed."""
        moved = {first.path for (first, *_), _ in self._changes() if not first.part.holds_objects}
        for path, part, members in self._parts:
            if part.write is None or not part.holds_objects:
                continue
            now = part.read()
            for key in {**members, **now}:
                old, place = members.get(key, ABSENT), _readable(part.path_of(key, path))
                is_tensor = isinstance(old, torch.Tensor)
                if not _is_same(old, now.get(key, ABSENT)) or (
                    is_tensor and (is_written(old) or f"{place}.data" in moved)
                ):
                    yield Place(part, key, place)

    def first_change(self) -> str | None:
        return next((places[0].path for places, _ in self._changes()), None)

    def restore(self) -> None:
        for places, members in self._changes():
            write = places[0].part.write
            assert write is not None
            write(members)
