"""PyTorch's exporters print, log and warn freely, even when the other one will succeed."""

import contextlib
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

import torch

_TALKERS = ("torch", "onnx", "onnx_ir", "onnxscript")
_thread = threading.local()


def _is_quiet() -> bool:
    return getattr(_thread, "is_quiet", False)


class _WhileQuiet(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_quiet()


class _OfQuietThread(Warning, metaclass=_WhileQuiet):
    """Filters of warnings are the whole process's. This category matches in one thread only."""


class _Stream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return len(text) if _is_quiet() else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _handlers() -> set[logging.Handler]:
    loggers = [
        each for each in [*logging.root.manager.loggerDict.values()] if hasattr(each, "handlers")
    ]
    found = (handler for each in (logging.root, *loggers) for handler in each.handlers)
    return {*found, *filter(None, [logging.lastResort])}


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """An attribute, for a while, if the owner has one of that name."""
    with contextlib.ExitStack() as stack:
        if (before := getattr(owner, name, None)) is not None:
            stack.callback(setattr, owner, name, before)
            setattr(owner, name, value)
        yield


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Other threads, and other packages' loggers, are still heard."""

    def is_heard(record: logging.LogRecord) -> bool:
        return not (_is_quiet() and record.name.partition(".")[0] in _TALKERS)

    with contextlib.ExitStack() as stack:
        stack.callback(setattr, _thread, "is_quiet", _is_quiet())
        _thread.is_quiet = True
        for handler in _handlers():
            handler.addFilter(is_heard)
            stack.callback(handler.removeFilter, is_heard)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", _OfQuietThread)
        for name in ("stdout", "stderr"):
            stack.enter_context(replaced(sys, name, _Stream(getattr(sys, name))))
        # The tracer's log is written from C++, and no version lets it be turned off.
        stack.enter_context(replaced(torch._C, "_jit_onnx_log", lambda *words: None))
        stack.enter_context(torch.no_grad())
        yield
