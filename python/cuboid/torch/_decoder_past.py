"""What a decoder holds that changes between chunks, as an argument of its engines.

The past stays in its attributes, since the autoencoder sets flags and clears caches there.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from .._errors import UnsupportedError
from ._past import Layout, NotKept, Past
from ._snapshot import SCALARS, Place, Snapshot, set_places

PAST = "cuboid_past"  # the keyword
_IGNORED = ("training", "forward")  # which compiling itself changes
# Weights and hooks, which are most of what a module holds.
_FIXED = vars(nn.Module()).keys() - {"_buffers", "_modules"}
_BACKEND = 'use torch.compile(vae.decoder, backend="cuboid")'


def watch(decoder: nn.Module) -> Snapshot:
    return Snapshot({"decoder": decoder}, sees_data=False, skips=_FIXED)


def refill(holder: Any, content: Any) -> None:
    """In place, since the autoencoder holds it too."""
    if not isinstance(holder, list | dict | collections.deque):
        holder, content = vars(holder), vars(content)
    holder.clear()
    (holder.update if isinstance(holder, dict) else holder.extend)(content)


def _changed_since(first: Snapshot) -> Past:
    past = Past(first)
    past.places = [place for place in first.replaced_places() if place.key not in _IGNORED]
    return past


def _taken(past: Past) -> tuple[Layout, list[torch.Tensor]]:
    try:
        return past.take()
    except NotKept as error:
        raise UnsupportedError(
            f"{error}, but engines can hand on only tensors, numbers and containers of those"
        ) from None


class Turn:
    """One kind of call: how the decoder differs from `first` before it, and after it."""

    def __init__(self, first: Snapshot) -> None:
        self._first, self._given = first, _changed_since(first)
        self._layout = _taken(self._given)[0]
        self._left: tuple[Past, Layout] | None = None
        holders: dict[int, str] = {}
        for place in self._given.places:
            value = place.get()
            if self._is_copied(value) and holders.setdefault(id(value), place.path) != place.path:
                raise UnsupportedError(
                    f"{holders[id(value)]} and {place.path} are one {type(value).__name__}, which "
                    f"engines would part; give each its own, or {_BACKEND}"
                )

    def _is_copied(self, value: object) -> bool:
        """Whether a layout gives a copy of it, in which the autoencoder has no share."""
        if isinstance(value, list | dict | collections.deque):
            return True
        is_object = Snapshot.is_plain_object(value) and not isinstance(
            value, (torch.Tensor, *SCALARS)
        )
        return is_object and not self._first.holds(value)

    @property
    def has_past(self) -> bool:
        return bool(self._given.places or (self._left and self._left[0].places))

    @property
    def kind(self) -> tuple[tuple[str, ...], Layout]:
        return tuple(place.path for place in self._given.places), self._layout

    def tensors(self) -> list[torch.Tensor]:
        return self._given.take()[1]

    def run(self, call: Callable[[], Any], tensors: list[torch.Tensor]) -> Any:
        """Starts from `tensors`, and puts there what the call left. The decoder stays as it was."""
        before = [place.get() for place in self._given.places]
        self._given.put(self._layout, [each.clone() for each in tensors])
        # The first run is PyTorch's own. In an export, all the buffers would seem to have changed.
        left = self._left[0] if self._left else Past(self._first)
        try:
            result = call() if self._left else self._find_places(call, left)
            layout, tensors[:] = _taken(left)
            self._left = left, layout
            return result
        finally:
            set_places(left.places, [self._first.held_at(place) for place in left.places])
            set_places(self._given.places, before)

    def _find_places(self, call: Callable[[], Any], left: Past) -> Any:
        held = {path: each for path, each in self._first.members() if torch.is_tensor(each)}
        versions = {path: each._version for path, each in held.items() if not each.is_inference()}
        given = [(place, self._content(place)) for place in self._given.places]
        try:
            result = call()
        finally:
            # What it only reads, such as a buffer that was moved, must not come back rounded.
            changed = _changed_since(self._first).places
            left.places = [place for place in changed if place not in self._given.places]
            left.places += [place for place, old in given if self._content(place)[0] != old[0]]
        for path, version in versions.items():
            if held[path]._version != version:
                raise UnsupportedError(
                    f"the decoder writes into {path}, which engines cannot follow; assign a new "
                    f"tensor to it, or {_BACKEND}"
                )
        return result

    def _content(self, place: Place) -> tuple[object, list[torch.Tensor]]:
        """What changes with any write, and the tensors that keep its ids apart."""
        past = Past(self._first)
        past.places = [place]
        layout, tensors = _taken(past)
        return (layout, [(id(each), each._version) for each in tensors]), tensors

    def leave(self, tensors: Sequence[torch.Tensor]) -> None:
        """Puts what an engine gave where the decoder's own code would have."""
        assert self._left is not None
        past, layout = self._left
        before = [place.get() for place in past.places]
        past.put(layout, tensors)
        for place, old in zip(past.places, before, strict=True):
            new = place.get()
            is_lent = self._is_copied(old) and not self._first.holds(old)
            if is_lent and self._is_copied(new) and type(new) is type(old):
                refill(old, new)
                set_places([place], [old])


class WithPast(nn.Module):
    """Takes the past as one more cache, and keeps none."""

    def __init__(self, decoder: nn.Module, turn: Turn) -> None:
        super().__init__()
        self.decoder, self._turn = decoder, turn

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors = kwargs.pop(PAST)
        return self._turn.run(lambda: self.decoder.forward(*args, **kwargs), tensors)
