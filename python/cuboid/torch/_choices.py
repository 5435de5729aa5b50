"""Finds where a module takes something out of a tensor, which a trace would keep as a constant."""

import contextlib
import os
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ._trees import tensors_in

_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
_READERS = {
    *("__bool__", "__int__", "__index__", "__float__", "__complex__", "__contains__"),
    *("__array__", "__dlpack__", "item", "tolist", "numpy", "equal", "allclose", "is_nonzero"),
}
_MAKERS = {"tensor", "as_tensor", "asarray", "new_tensor"}  # they read the tensors of a list


def _place(frames: Sequence[traceback.FrameSummary]) -> str:
    """The innermost line of the user's own code."""
    frame = next((f for f in reversed(frames) if not f.filename.startswith(_LIBRARIES)), frames[-1])
    return f"{frame.filename}:{frame.lineno}"


def _storages(tree: object) -> set[StorageWeakRef]:
    tensors = (each for each in tensors_in(tree) if each.layout == torch.strided)
    return {StorageWeakRef(each.untyped_storage()) for each in tensors}


class _Flow(TorchDispatchMode):
    """Follows the inputs' values by storage, so that views and writes in place count."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._reached = _storages(inputs)
        self.reads: list[str] = []

    def note_read(self, tree: object) -> None:
        if not self.reads and self._reached & _storages(tree):
            self.reads.append(_place(traceback.extract_stack()))

    def __torch_dispatch__(
        self,
        operator: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result, given = operator(*args, **kwargs or {}), (args, kwargs)
        if operator is torch.ops.aten.index.Tensor:
            self.note_read([each for each in tensors_in(args[1]) if each.dtype == torch.bool])
        elif torch.Tag.dynamic_output_shape in operator.tags:
            self.note_read(given)  # the result's size tells of the values
        takes_only_sizes = operator.__name__.startswith("new_") or "_like" in operator.__name__
        if not takes_only_sizes and self._reached & _storages(given):
            self._reached |= _storages(result)
        return result


class _Reads(TorchFunctionMode):
    def __init__(self, flow: _Flow) -> None:
        super().__init__()
        self._flow = flow

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name in _READERS:
            self._flow.note_read(args)
        elif name in _MAKERS:
            self._flow.note_read([each for each in args if isinstance(each, list | tuple)])
        return function(*args, **kwargs or {})


class DataAsDetach(TorchFunctionMode):
    """Neither exporter follows a tensor through `.data`."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function == torch.Tensor.data.__get__ and not isinstance(args[0], torch.nn.Parameter):
            return args[0].detach()
        return function(*args, **kwargs or {})


def choice_by_values(function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> str | None:
    """The first line that reads what comes of the inputs' values. The tracer misses some."""
    flow = _Flow(inputs)
    with flow, _Reads(flow):
        function(*inputs)
    return next(iter(flow.reads), None)


@contextlib.contextmanager
def choices_while_tracing() -> Iterator[list[str]]:
    """The lines that the tracer warns of. To it a size is a tensor too."""
    places: list[str] = []

    def note(message: Warning | str, category: type, filename: str, line: int, *_: object) -> None:
        if category is not torch.jit.TracerWarning or "Converting a tensor" not in str(message):
            return
        # A warning names the innermost frame, which may be a mode that only passes the call on.
        frames = traceback.extract_stack()
        while frames and (frames[-1].filename, frames[-1].lineno) != (filename, line):
            frames.pop()
        while frames and frames[-1].name == "__torch_function__":
            frames.pop()
        if frames and not frames[-1].filename.startswith(_LIBRARIES):
            places.append(_place(frames))

    with mock.patch.object(warnings, "showwarning", note):
        yield places
