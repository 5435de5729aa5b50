"""Notices any change to weights, by comparing every byte with a copy.

PyTorch counts no write through `.data` or NumPy, to a norm's statistics, or in inference mode. A
checksum would save the copy, but those that its operators can make miss values that swap places.
"""

import collections
import weakref
from collections.abc import Callable, Iterator, Sequence

import torch

_WORDS = (torch.int64, torch.int32, torch.int16, torch.uint8)
# A launch takes as long as reading some megabytes, so smaller weights are joined first.
_MOST_JOINED_BYTES = 8 << 20
_MOST_GROUP_BYTES = 32 << 20


def _words(weight: torch.Tensor) -> torch.Tensor:
    """A view of its memory from first value to last, in the widest type that fits."""
    pairs = zip(weight.shape, weight.stride(), strict=True)
    size = (1 + sum((extent - 1) * stride for extent, stride in pairs)) * weight.itemsize
    start = weight.storage_offset() * weight.itemsize
    word = next(each for each in _WORDS if not (size | start | weight.data_ptr()) % each.itemsize)
    empty = torch.empty(0, dtype=word, device=weight.device)
    return empty.set_(weight.untyped_storage(), start // word.itemsize, (size // word.itemsize,))


def _groups(views: Sequence[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    joined: dict[torch.dtype, list[torch.Tensor]] = collections.defaultdict(list)
    sizes: collections.Counter[torch.dtype] = collections.Counter()
    for view in views:
        if view.nbytes > _MOST_JOINED_BYTES:
            yield [view]
            continue
        joined[view.dtype].append(view)
        sizes[view.dtype] += view.nbytes
        if sizes[view.dtype] > _MOST_GROUP_BYTES:
            del sizes[view.dtype]
            yield joined.pop(view.dtype)
    yield from joined.values()


def _joined(group: list[torch.Tensor]) -> torch.Tensor:
    return group[0] if len(group) == 1 else torch.cat(group)


class _Copy:
    """Of the weights on one device."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._groups = list(_groups([_words(each) for each in weights]))
        self._seen = [torch.cat(group) for group in self._groups]
        self._lengths = [len(each) for each in self._seen]
        self._device = weights[0].device

    def compare(self) -> Callable[[], bool]:
        pairs = zip(map(_joined, self._groups), self._seen, strict=True)
        if self._device.type != "cuda":
            differs = not all(torch.equal(*pair) for pair in pairs)
            return lambda: differs
        if len(self._seen) == 1:
            flags = torch.ne(*next(pairs))
        else:
            flags = torch.empty(sum(self._lengths), dtype=torch.bool, device=self._device)
            for pair, part in zip(pairs, flags.split(self._lengths), strict=True):
                torch.ne(*pair, out=part)
        flag = flags.any().to("cpu", non_blocking=True)
        done = torch.cuda.current_stream(self._device).record_event()

        def answer() -> bool:
            done.synchronize()
            return bool(flag)

        return answer


class Watch:
    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._weights = [weakref.ref(weight) for weight in weights]
        self._addresses = [weight.data_ptr() for weight in weights]
        by_device = collections.defaultdict(list)
        for weight in filter(torch.numel, weights):
            by_device[weight.device].append(weight)
        self._copies = [_Copy(each) for each in by_device.values()]

    def is_orphan(self) -> bool:
        return any(weight() is None for weight in self._weights)

    def compare(self, weights: Sequence[torch.Tensor]) -> Callable[[], bool]:
        """Starts to compare. The result says whether they have changed, and waits only for that.

        So an engine can be queued in between, and a GPU never waits for the host.
        """
        if [weight.data_ptr() for weight in weights] != self._addresses or self.is_orphan():
            return lambda: True
        answers = [copy.compare() for copy in self._copies]
        return lambda: any(answer() for answer in answers)
