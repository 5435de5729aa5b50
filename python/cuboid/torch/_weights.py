"""Notices that weights have changed, at a cost that suits every call."""

import collections
import math
import weakref
from collections.abc import Sequence

import torch

from ._trees import plain

_MOST_SAMPLES = 64  # of one weight


def _marks(weights: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    return [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in weights]


def _sample(weight: torch.Tensor) -> torch.Tensor:
    """A view, so that it shows later writes."""
    line = plain(weight).permute(sorted(range(weight.ndim), key=weight.stride, reverse=True))
    while line.ndim > 1 and not line.is_contiguous():
        line = line[0]
    line = line.view(-1)
    step = math.ceil(len(line) / _MOST_SAMPLES)
    if step == 1:
        return line
    while math.gcd(step, len(line)) > 1:  # or it might meet the same corner of every filter
        step += 1
    # Through a value that is not zero, since scaling a pruned weight changes no other.
    return line[int((line != 0).byte().argmax()) % step :: step]


class Watch:
    """PyTorch counts the writes to a tensor, but not those through `.data`, to a norm's statistics,
    or to a tensor made in inference mode. Those show only in the values.
    """

    def __init__(self, weights: Sequence[torch.Tensor], reads_values: bool) -> None:
        self._weights = [weakref.ref(weight) for weight in weights]
        self._marks = _marks(weights)
        self._samples: dict[torch.device, dict[torch.dtype, list[torch.Tensor]]]
        self._samples = collections.defaultdict(lambda: collections.defaultdict(list))
        for weight in weights:
            if reads_values and weight.numel():
                self._samples[weight.device][weight.dtype].append(_sample(weight))
        self._seen = {device: self._read(device) for device in self._samples}

    def _read(self, device: torch.device) -> torch.Tensor:
        """As bytes, in which a NaN equals itself and all types share one wait for the GPU."""
        groups = [torch.cat(group).view(torch.uint8) for group in self._samples[device].values()]
        return groups[0] if len(groups) == 1 else torch.cat(groups)

    def sees_change(self, weights: Sequence[torch.Tensor]) -> bool:
        if _marks(weights) != self._marks or any(weight() is None for weight in self._weights):
            return True
        return any(
            not torch.equal(self._read(device), seen)
            for device, seen in self._seen.items()
            # A wait would break the capture of a CUDA graph.
            if not (seen.is_cuda and torch.cuda.is_current_stream_capturing())
        )
