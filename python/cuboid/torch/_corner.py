"""A chunk that PyTorch lacks the memory to decode is checked on a corner of its picture."""

from typing import Any

import torch
from torch import nn

from ._memory import SHORTAGES
from ._trees import mapped, tensors_in

Example = tuple[torch.Tensor, dict[Any, Any]]

_RESULTS_HELD = 3  # by the checks of an engine, each with its inputs
_SHARE = 4  # of the height and of the width
_LEAST_RANK = 4  # of a picture with a batch


def can_check(chunk: nn.Module, example: Example) -> bool:
    runs = 1 if example[0].is_cpu else _RESULTS_HELD  # there they are slow, and memory swaps
    try:
        with torch.no_grad():
            held = [(mapped(torch.clone, example), chunk(*example)) for _ in range(runs)]
    except SHORTAGES:
        return False
    return bool(held)


def corner_of(example: Example) -> Example | None:
    """None unless all pictures among the caches, channels last, are multiples of the latents'."""
    latents, rest = example
    height, width = latents.shape[-2:]
    rows, columns = -(-height // _SHARE), -(-width // _SHARE)
    pictures = [each for each in tensors_in(rest) if each.ndim >= _LEAST_RANK]
    if any(each.shape[-3] % height or each.shape[-2] % width for each in pictures):
        return None

    def cut(cache: torch.Tensor) -> torch.Tensor:
        if cache.ndim < _LEAST_RANK:
            return cache
        bottom, right = cache.shape[-3] // height * rows, cache.shape[-2] // width * columns
        return cache[..., :bottom, :right, :].contiguous()

    return latents[..., :rows, :columns].contiguous(), mapped(cut, rest)
