"""Makes room on a device that PyTorch and the engines share."""

import gc
from collections.abc import Callable
from typing import TypeVar

import torch

Result = TypeVar("Result")

SHORTAGES = (MemoryError, torch.OutOfMemoryError)


def with_room(work: Callable[[], Result], evict: Callable[[], bool] = lambda: False) -> Result:
    """Tries again once PyTorch's cache is freed, and after each engine that `evict` gives up."""
    is_freed = False
    while True:
        try:
            return work()
        except SHORTAGES:
            if is_freed and not evict():
                raise
        gc.collect()  # here the exception no longer holds the failed attempt's tensors
        torch.cuda.empty_cache()
        is_freed = True
