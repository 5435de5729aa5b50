"""Finds where a module takes something out of a tensor, which a trace would keep as a constant."""

import collections
import copy
import os
import pickle
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch.overrides import TorchFunctionMode

from ._flow import Flow
from ._trees import tensors_in

Sizes: TypeAlias = dict[str, list[int]]  # those that each line has read

_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
_COPYING = (copy.__file__, pickle.__file__)
_READERS = {
    *("__bool__", "__int__", "__index__", "__float__", "__complex__", "__contains__"),
    *("__array__", "__dlpack__", "item", "tolist", "numpy", "equal", "allclose", "is_nonzero"),
    *("__deepcopy__", "__reduce_ex__", "data_ptr"),
}
_MAKERS = {"tensor", "as_tensor", "asarray", "new_tensor"}  # they read the tensors of a list


def _users_frame() -> traceback.FrameSummary:
    frames = [each for each in traceback.extract_stack() if each.filename not in _COPYING]
    return next((f for f in reversed(frames) if not f.filename.startswith(_LIBRARIES)), frames[-1])


def _place(frame: traceback.FrameSummary) -> str:
    return f"{frame.filename}:{frame.lineno}"


class Reads(TorchFunctionMode):
    """Tells of each call that makes Python values of tensors."""

    def __init__(self, on_read: Callable[[str, list[torch.Tensor]], None]) -> None:
        super().__init__()
        self._on_read = on_read
        self.is_in_call = False  # from Python, and so not from TorchScript

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name in _READERS or name == "__len__":
            self._on_read(name, tensors_in(args))
        elif name in _MAKERS:
            self._on_read(name, tensors_in([a for a in args if isinstance(a, list | tuple)]))
        self.is_in_call = True
        try:
            return function(*args, **kwargs or {})
        finally:
            self.is_in_call = False


class _ValueReads(Flow):
    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__(inputs)
        self.reads = Reads(self.note)
        self.first: str | None = None

    def note(self, name: str, tensors: object) -> None:
        if self.first is None and name != "__len__" and self.is_reached(tensors):
            self.first = _place(_users_frame())

    def perform(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if operator is torch.ops.aten.index.Tensor:
            self.note("", [each for each in tensors_in(args[1]) if each.dtype == torch.bool])
        elif operator is torch.ops.aten._local_scalar_dense.default and self.reads.is_in_call:
            # A tensor in a number's place. The tracer follows only integers there.
            self.note("", [each for each in args if each.is_floating_point()])
        elif torch.Tag.dynamic_output_shape in getattr(operator, "tags", ()):
            self.note("", (args, kwargs))  # the result's size tells of the values
        return operator(*args, **kwargs)


def choice_by_values(function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> str | None:
    """The first line that reads what comes of the inputs' values. The tracer misses some."""
    flow = _ValueReads(inputs)
    with flow, flow.reads:
        function(*inputs)
    return flow.first


def _sizes_behind(tensor: torch.Tensor) -> list[int]:
    """To the tracer a size is a tensor too, so its graph tells which sizes a value comes of."""
    sizes: list[int] = []
    seen, waiting = set(), [torch._C._get_value_trace(tensor)]
    while waiting:
        value = waiting.pop()
        if value.unique() in seen:
            continue
        seen.add(value.unique())
        operands = list(value.node().inputs())
        if value.node().kind() in ("aten::size", "aten::numel"):
            shape = operands[0].type().sizes()
            sizes += [shape[operands[1].toIValue()]] if operands[1:] else shape
        elif value.node().kind() == "prim::Param":
            sizes += value.type().sizes() or []
        else:
            waiting += operands
    return sizes


def sizes_read(function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> Sizes:
    """The sizes that a trace would keep. An assertion has no other path, so it does not count."""
    sizes: Sizes = collections.defaultdict(list)

    def note(name: str, tensors: list[torch.Tensor]) -> None:
        relays = ("__torch_function__", "handle_torch_function", name)
        frames = reversed(traceback.extract_stack(limit=8)[:-1])
        frame = next(each for each in frames if each.name not in relays)
        is_assertion = (frame.line or "").startswith("assert ")
        if not frame.filename.startswith(_LIBRARIES) and not is_assertion:
            for tensor in tensors:
                read = [int(tensor.shape[0])] if name == "__len__" else _sizes_behind(tensor)
                sizes[_place(frame)] += read

    class Watched(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.function = function

        def forward(self, *tensors: torch.Tensor) -> Any:
            with Reads(note):
                return self.function(*tensors)

    torch.jit.trace(Watched(), tuple(inputs), check_trace=False)
    return sizes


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
