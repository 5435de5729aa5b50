"""Finds out whether a module has a memory, which one engine would forget between calls.

It is called twice. It has no memory if it leaves its arguments alone, if the second call reads
nothing that came of the first one's inputs and does the same to its own, and if both leave the same
behind. None of that depends on what the inputs hold, and a cache of constants passes.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import _disable_current_modes

from .._errors import UnsupportedError
from ._accuracy import as_reference
from ._calling import Calling
from ._choices import Reads
from ._flow import Flow, storages_in, takes_only_sizes, written_by
from ._snapshot import SCALARS, Place, Snapshot
from ._trees import leaves_in, plain

Backups: TypeAlias = dict[StorageWeakRef, tuple[torch.UntypedStorage, torch.UntypedStorage]]
Digests: TypeAlias = dict[StorageWeakRef, dict[object, bytes]]

_OVERWRITES = ("copy_.", "fill_.", "zero_.")
_BACKEND = 'use torch.compile(module, backend="cuboid")'


def _place_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


def _is_whole(tensor: torch.Tensor) -> bool:
    return bool(tensor.nbytes == tensor.untyped_storage().nbytes())


class _Call(Flow):
    """Records what one call does to its inputs, and keeps a copy of what else it writes to."""

    def __init__(
        self, inputs: object, stale: set[StorageWeakRef], backups: Backups, digests: Digests
    ) -> None:
        super().__init__(inputs)
        self.stale = stale  # what came of an earlier call's inputs
        self.remembered: list[StorageWeakRef] = []  # those of them that it read
        self.steps: list[object] = []
        self._backups, self._digests = backups, digests
        self._made = set(storages_in(inputs))

    def perform(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name, given = operator.__name__, (args, kwargs)
        targets = written_by(operator, args, kwargs)
        self._back_up(targets)
        is_overwrite = name.startswith(_OVERWRITES) and targets and _is_whole(targets[0])
        if not takes_only_sizes(operator):
            self.note(name, (args[1:], targets[0].shape) if is_overwrite else given, operator)
        for storage in storages_in(targets):
            self._digests.pop(storage, None)
            if is_overwrite:
                self.stale.discard(storage)
        result = operator(*args, **kwargs)
        if name.startswith(("empty", "new_empty")) and not result.is_quantized:
            result.zero_()  # or two calls would differ by what the memory held
        self._made.update(set(storages_in(result)) - set(storages_in(given)))
        return result

    def _back_up(self, tensors: Sequence[torch.Tensor]) -> None:
        for tensor in tensors:
            for storage in storages_in(tensor):
                if storage not in self._made and storage not in self._backups:
                    memory = tensor.untyped_storage()
                    self._backups[storage] = memory, memory.clone()

    def on_read(self, name: str, tensors: list[torch.Tensor]) -> None:
        """What is shared with NumPy can be written with no operator."""
        if name in ("numpy", "__array__", "__dlpack__"):
            with _disable_current_modes():
                self._back_up(tensors)

    def note(self, name: str, operands: object, operator: object = None) -> None:
        if not getattr(operator, "is_view", False):
            self.remembered += [each for each in storages_in(operands) if each in self.stale]
        if self.is_reached(operands):
            self.steps.append((name, [self._operand(each) for each in leaves_in(operands)]))

    def _operand(self, value: Any) -> object:
        if isinstance(value, torch.Tensor) and self.is_reached(value):
            return self.reached[storages_in(value)[0]], _place_of(value)
        return self.described(value)

    def described(self, value: Any) -> object:
        """A constant by its values, and what comes of inputs by its shape."""
        if issubclass(type(value), SCALARS):
            return value if isinstance(value, bytes) else repr(value)
        if not issubclass(type(value), torch.Tensor):
            return type(value).__name__
        if not storages_in(value) or value.is_meta or value.is_quantized:
            return "tensor"
        [storage] = storages_in(value)
        if storage in self.reached or storage in self.stale:
            return value.dtype, value.shape
        known, place = self._digests.setdefault(storage, {}), _place_of(value)
        if place not in known or storage in self._backups:
            dense = torch.empty(value.shape, dtype=value.dtype, device="cpu").copy_(plain(value))
            known[place] = hashlib.blake2b(dense.view(-1).view(torch.uint8).numpy()).digest()
        return value.dtype, value.shape, known[place]


class _Record(NamedTuple):
    call: _Call
    left: dict[str, object]  # what the module held afterwards, by path
    holders: dict[StorageWeakRef, str]


class Remembers(UnsupportedError):
    """For this package's own use: the user gets `refusal()`."""

    def refusal(self, besides: str = "") -> UnsupportedError:
        return UnsupportedError(
            f"{self}{besides and ', and '}{besides}; an engine can keep only tensors of fixed "
            "shapes, and settings that stop changing or repeat. Keep the past so, take it as an "
            f"argument and return its new value, or {_BACKEND}"
        )


def _refuse(what: str) -> NoReturn:
    raise Remembers(what)


def _is_symbolic(value: object, must_be_data: bool) -> bool:
    if not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return False
    return not value.node.has_hint() if must_be_data else bool(value.node.expr.free_symbols)


class State:
    """All that a module holds, as it was before cuboid first called it."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._roots = {"module": module}
        self.before = Snapshot(self._roots)
        self._backups: Backups = {}
        self._digests: Digests = {}
        self.has_caches = False  # whether a call leaves anything behind

    def restore(self) -> None:
        with torch.no_grad():
            for storage, backup in self._backups.values():
                if storage.nbytes() != backup.nbytes():
                    storage.resize_(backup.nbytes())
                storage.copy_(backup)
        self.before.restore()

    def call(self, calling: Calling, inputs: Sequence[torch.Tensor]) -> Any:
        """One that `restore()` undoes."""
        return self._perform(_Call(inputs, set(), self._backups, self._digests), calling, inputs)

    def changed(self) -> list[Place]:
        def is_written(tensor: torch.Tensor) -> bool:
            return any(each in self._backups for each in storages_in(tensor))

        return list(self.before.changed_places(is_written))

    def refuse_numbers(self, result: object) -> None:
        """In an export, where a Python number that comes of the inputs is a symbol."""
        if any(_is_symbolic(each, must_be_data=False) for each in leaves_in(result)):
            raise UnsupportedError("it returns a number that can change; return it as a tensor")
        for path, value in Snapshot(self._roots, sees_data=False).members():
            if _is_symbolic(value, must_be_data=True):
                raise Remembers(f"each call leaves a value of its input in {path}").refusal()

    def refuse_memory(self, calling: Calling, examples: Sequence[Sequence[torch.Tensor]]) -> None:
        """Calls it with each of `examples`, and compares the calls that have the first."""
        stale: set[StorageWeakRef] = set()
        digests: Digests = {}
        first: _Record | None = None
        try:
            for turn, inputs in enumerate(examples):
                copies = [each.clone() for each in inputs]
                call = _Call(copies, stale, self._backups, digests)
                try:
                    self._perform(call, calling, copies)
                except Exception as error:
                    if first is None or isinstance(error, UnsupportedError):
                        raise
                    if inputs is examples[0]:
                        _refuse(f"a later call fails ({error}) where the first did not")
                    return  # it does not take that shape
                stale.update(call.reached)
                if first is None:
                    first = self._record(call)
                    self.has_caches = bool(self._backups or self.before.first_change())
                elif inputs is examples[0]:
                    # Other shapes in between may have added to a cache.
                    later = self._record(call) if turn == 1 else first._replace(call=call)
                    self._compare(first, later)
        finally:
            self.restore()

    def _record(self, call: _Call) -> _Record:
        held = dict(Snapshot(self._roots, sees_data=False).members())
        tensors = ((path, each) for path, each in held.items() if torch.is_tensor(each))
        holders = {storage: path for path, each in tensors for storage in storages_in(each)}
        return _Record(call, {path: call.described(each) for path, each in held.items()}, holders)

    def _perform(self, call: _Call, calling: Calling, inputs: Sequence[torch.Tensor]) -> Any:
        args, kwargs = calling.arguments_of(inputs)
        arguments = Snapshot(dict(zip(calling.positions, args, strict=False), **kwargs))
        with as_reference(inputs[0].device):
            with call, Reads(call.on_read):
                result = self._roots["module"](*args, **kwargs)
            call.note("return", result)
        pairs = zip(calling.input_names, inputs, strict=True)
        written = (name for name, tensor in pairs if call.has_written(tensor))
        if path := arguments.first_change() or next(written, None):
            raise UnsupportedError(
                f'the module writes to its argument "{path}", but an engine only reads its inputs; '
                f"work on a copy, as in x.clone(), and return what the caller needs, or {_BACKEND}"
            )
        return result

    def _compare(self, first: _Record, later: _Record) -> None:
        for storage in later.call.remembered:
            holder = first.holders.get(storage, "a tensor")
            _refuse(f"each call reads what the one before left in {holder}")
        for path in (*first.left, *later.left):
            if first.left.get(path) != later.left.get(path):
                _refuse(f"each call changes {path}")
        if first.call.steps != later.call.steps:
            changed = self.before.first_change() or "something outside the module"
            _refuse(f"a later call computes something else than the first, which changed {changed}")
