"""Keyword arguments as the C API's options, and its messages as logging and warnings."""

import logging
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from ._errors import InvalidError, warn

Path: TypeAlias = "str | os.PathLike[str]"
Precision: TypeAlias = Literal["fp32", "tf32", "fp16", "bf16", "int8"]
Shapes: TypeAlias = Mapping[str, Sequence[int]]
Progress: TypeAlias = Callable[[str, int, int], object]

LOG = logging.getLogger("cuboid")


def encode(text: Path) -> bytes:
    if not isinstance(text, str | bytes | os.PathLike):
        raise InvalidError(f"a file's path is needed, not {type(text).__name__}")
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise InvalidError(f"{text!r} holds a null character")
    return encoded


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _spell(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Iterable) and _is_list(value):
        return "x".join(map(_spell, value))
    return str(value)


def _values(value: object) -> list[str]:
    """What the command would be given, one flag at a time."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            if _is_list(item) and not all(isinstance(each, numbers.Integral) for each in item):
                raise InvalidError(
                    f'"{name}" must be a shape or a file\'s path; save an array as .npy'
                )
        return [f"{name}={_spell(item)}" for name, item in value.items()]
    if isinstance(value, Iterable) and _is_list(value):
        items = list(value)
        if items and all(isinstance(item, numbers.Real) for item in items):
            return [_spell(items)]
        return [_spell(item) for item in items]
    return [_spell(value)]


class Source(NamedTuple):
    """A model or an engine, for the library. If it has `content`, its path only names it."""

    path: bytes
    content: bytes | None = None


class Call:
    """The options of one call of the library, and the receiver of what it says."""

    def __init__(
        self,
        options: Mapping[str, object],
        progress: Progress | None = None,
        source: Source | None = None,
    ) -> None:
        self._progress = progress
        self.held = [] if source is None or source.content is None else [source]
        self.on_result: Callable[[bytes], object] | None = None
        self.pairs = [
            (encode(name.rstrip("_").replace("_", "-")), encode(text))
            for name, value in options.items()
            if value is not None
            for text in _values(value)
        ]

    def on_message(self, is_warning: bool, message: bytes) -> None:
        (warn if is_warning else LOG.info)(message.decode(errors="replace"))

    def on_progress(self, stage: bytes, done: int, total: int) -> None:
        if self._progress is not None:
            self._progress(stage.decode(errors="replace"), done, total)


class QuietCall(Call):
    """For a trial, whose messages the real call will give."""

    def on_message(self, is_warning: bool, message: bytes) -> None:
        pass
