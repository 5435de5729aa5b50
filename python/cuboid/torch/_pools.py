"""The pools that PyTorch's exporters refuse or get wrong, spelled with operators that they know."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from .._errors import UnsupportedError
from ._quiet import replaced

Size = Any  # an int, or an open one: a SymInt in an export, a tensor in a trace


def _per_axis(value: Any, rank: int) -> list[Any]:
    items = list(value) if isinstance(value, Sequence) else [value]
    return items * rank if len(items) == 1 else items


def _divided_pool(
    rank: int,
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> torch.Tensor | None:
    """Both exporters drop the divisor. With explicit zeros, every window is whole."""
    if divisor_override is None:
        return None
    kernel = _per_axis(kernel_size, rank)
    strides = _per_axis(stride or kernel, rank)
    pads: list[int] = []
    for size, step, pad in zip(kernel, strides, _per_axis(padding, rank), strict=True):
        # Rounding up adds a window, unless that would start beyond the input.
        pads = [pad, min(pad + step - 1, size - 1) if ceil_mode else pad, *pads]
    padded = F.pad(input, pads) if any(pads) else input
    mean = getattr(F, f"avg_pool{rank}d")(padded, kernel, strides)
    return mean * (math.prod(kernel) / divisor_override)


def _bins(x: torch.Tensor, axis: int, extent: Size, count: Size) -> tuple[torch.Tensor, ...]:
    """Each bin's positions on the axis, as [count, longest], and which of them are its own.

    A shorter bin repeats its last position.
    """
    index = torch.arange(count, device=x.device)[:, None]
    starts, lasts = index * extent // count, ((index + 1) * extent - 1) // count
    positions = starts + torch.arange((extent + 2 * count - 2) // count, device=x.device)
    is_own = positions <= lasts
    return torch.where(is_own, positions, lasts), is_own[(..., *[None] * (x.ndim - axis - 1))]


def _take(x: torch.Tensor, axis: int, positions: torch.Tensor) -> torch.Tensor:
    taken = x.index_select(axis, positions.flatten())
    return taken.reshape(*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :])


def _mean_by_bins(x: torch.Tensor, axis: int, extent: Size, count: Size) -> torch.Tensor:
    positions, is_own = _bins(x, axis, extent, count)
    # Means, since a sum may overflow 16 bits.
    mean = _take(x, axis, positions).masked_fill(~is_own, 0).mean(axis + 1)
    return mean / is_own.to(x.dtype).mean(1)


def _max_by_bins(x: torch.Tensor, axis: int, extent: Size, count: Size) -> torch.Tensor:
    return _take(x, axis, _bins(x, axis, extent, count)[0]).amax(axis + 1)


class Pools(torch.overrides.TorchFunctionMode):
    """While it is entered, calls of those pools are replaced. A handler's None keeps the call."""

    def __init__(self, has_open_axes: bool) -> None:
        super().__init__()
        self._has_open_axes = has_open_axes
        self._handlers: dict[object, Callable[..., Any]] = {F.interpolate: self._interpolate}
        for rank in (1, 2, 3):
            by_name: dict[str, Callable[..., Any]] = {
                f"avg_pool{rank}d": _divided_pool,
                f"adaptive_avg_pool{rank}d": self._adaptive_mean,
                f"adaptive_max_pool{rank}d": self._adaptive_max_with_indices,
            }
            for name, handler in by_name.items():
                aten = getattr(torch.ops.aten, name)
                builtin = getattr(torch if rank == 1 else torch._C._nn, name)
                for function in (getattr(F, name), builtin, aten, aten.default):
                    self._handle(function, handler, rank)
            name = f"adaptive_max_pool{rank}d"
            self._handle(getattr(F, f"{name}_with_indices"), self._adaptive_max_with_indices, rank)
            self._handle(getattr(F, name), self._adaptive_max, rank)

    def _handle(self, function: object, handler: Callable[..., Any], rank: int) -> None:
        self._handlers[function] = functools.partial(handler, rank)

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        handler, kwargs = self._handlers.get(function), kwargs or {}
        result = None if handler is None else handler(*args, **kwargs)
        return function(*args, **kwargs) if result is None else result

    def _axes(self, rank: int, x: torch.Tensor, output_size: Any) -> list[tuple[int, Size, Size]]:
        """Each pooled axis, with its extent and its number of bins."""
        axes = []
        for axis, wanted in enumerate(_per_axis(output_size, rank), x.ndim - rank):
            extent = x.shape[axis]
            count = extent if wanted is None else wanted
            if not self._has_open_axes:  # the tracer makes tensors of fixed sizes too
                extent, count = int(extent), int(count)
            axes.append((axis, extent, count))
        return axes

    def _adaptive(self, rank: int, x: torch.Tensor, output_size: Any, is_max: bool) -> torch.Tensor:
        """Axis by axis, since a bin is a box. Plain pools and reductions are faster than bins."""
        kernel, whole, uneven = [1] * rank, [], []
        for index, (axis, extent, count) in enumerate(self._axes(rank, x, output_size)):
            if isinstance(count, int) and count == 1:
                whole.append(axis)
            elif isinstance(count, int) and isinstance(extent, int) and extent % count == 0:
                kernel[index] = extent // count
            elif count is not extent:
                uneven.append((axis, extent, count))
        if whole:
            x = x.amax(whole, keepdim=True) if is_max else x.mean(whole, keepdim=True)
        if max(kernel) > 1:
            x = getattr(F, f"{'max' if is_max else 'avg'}_pool{rank}d")(x, kernel, kernel)
        for axis, extent, count in uneven:
            x = (_max_by_bins if is_max else _mean_by_bins)(x, axis, extent, count)
        return x

    def _adaptive_mean(self, rank: int, input: torch.Tensor, output_size: Any) -> torch.Tensor:
        return self._adaptive(rank, input, output_size, is_max=False)

    def _adaptive_max(
        self, rank: int, input: torch.Tensor, output_size: Any, return_indices: bool = False
    ) -> torch.Tensor:
        return self._adaptive(rank, input, output_size, is_max=True)

    def _adaptive_max_with_indices(
        self, rank: int, input: torch.Tensor, output_size: Any, return_indices: bool = True
    ) -> tuple[torch.Tensor, torch.Tensor]:
        axes = self._axes(rank, input, output_size)
        extents = [extent for _, extent, _ in axes]
        indices = torch.arange(math.prod(extents), device=input.device).reshape(extents)
        x, indices = input, indices.expand_as(input)
        # From the last axis, so that the first of equal values wins, as in PyTorch.
        for axis, extent, count in reversed(axes):
            positions = _bins(x, axis, extent, count)[0]
            x, best = _take(x, axis, positions).max(axis + 1)
            indices = _take(indices, axis, positions).gather(axis + 1, best.unsqueeze(axis + 1))
            indices = indices.squeeze(axis + 1)
        return x, indices

    def _interpolate(
        self,
        input: torch.Tensor,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        *others: Any,
        **named: Any,
    ) -> torch.Tensor | None:
        """It calls the pool where a mode cannot see it."""
        if mode != "area":
            return None
        rank = input.ndim - 2
        if size is None:
            pairs = zip(input.shape[2:], _per_axis(scale_factor, rank), strict=True)
            scaled = (extent * scale for extent, scale in pairs)
            size = [n.long() if torch.is_tensor(n) else torch.sym_int(n) for n in scaled]
        return self._adaptive_mean(rank, input, size)


def any_remainder() -> contextlib.AbstractContextManager[object]:
    """PyTorch 2.11 branches on what a pool's stride leaves over, which binds an export to that."""
    if torch.__version__ >= "2.14":
        return contextlib.nullcontext()
    return replaced(torch._meta_registrations, "div_rtn", operator.floordiv)


def refuse_divisors(graph: torch.Graph) -> None:
    """Of TorchScript, whose calls `Pools` does not see."""
    for kind in ("aten::avg_pool2d", "aten::avg_pool3d"):
        for node in graph.findAllNodes(kind):
            if list(node.inputs())[-1].toIValue() is not None:
                raise UnsupportedError("it drops the divisor_override of a scripted pool")
