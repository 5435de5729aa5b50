"""Code cannot be read as a recipe. Two kinds of it do so little that trials show what it is."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from ._parts import Inexpressible, Part

_MOST_MASKS = 12  # each combination of them is tried


def _called(item: Any, arrays: dict[str, np.ndarray], result: str) -> np.ndarray | None:
    case: dict[str, Any] = {key: MetaTensor(torch.tensor(each)) for key, each in arrays.items()}
    case.update({f"{key}_meta_dict": case[key].meta for key in arrays})
    try:
        transform: Callable[[Any], Any] = item.made() if isinstance(item, Part) else item
        return np.asarray(transform(case)[result])
    except Exception:  # the bundle's code needs something else, so it is not of this kind
        return None


def joined_keys(item: object, keys: Sequence[str], result: str) -> list[str]:
    """The keys whose channels `item` joins into `result`, in order. Empty if it does not."""
    random, orders = np.random.default_rng(0), []
    for shape in ((1, 5, 6, 7), (1, 33, 20, 9)):
        scans = {key: random.normal(0, 3000, shape).astype("f4") for key in keys}
        joined = _called(item, scans, result)
        if joined is None or joined.shape[1:] != shape[1:] or len(joined) < 2:
            return []
        orders.append(
            [key for channel in joined for key in keys if np.array_equal(channel, scans[key][0])]
        )
        if len(orders[-1]) != len(joined):
            return []
    return orders[0] if orders[0] == orders[1] else []


def merged_regions(item: object, key: str, channels: int) -> tuple[list[int], list[int]]:
    """The label that `item` gives each channel's mask, and the channels with the winner last."""
    if channels > _MOST_MASKS:
        raise Inexpressible(f"it takes {channels} masks, and only {_MOST_MASKS} can be tried")
    cases = np.arange(1 << channels)  # a bit for each mask
    table = np.full(len(cases), np.nan)
    # Scattered and in runs, so that a rule about neighbours or sizes shows.
    runs = np.repeat(cases, 60)
    for layout in (
        np.random.default_rng(0).permutation(runs).reshape(-1, 6, 5),
        runs.reshape(-1, 3, 5),
    ):
        masks = np.stack([layout >> channel & 1 for channel in range(channels)]).astype("f4")
        labels = _called(item, {key: masks}, key)
        if labels is None or labels.shape not in (layout.shape, (1, *layout.shape)):
            raise Inexpressible("it does not make one label map of the masks")
        if np.isnan(table).all():
            table[layout.ravel()] = labels.ravel()
        if not np.array_equal(table[layout.ravel()], labels.ravel()):
            raise Inexpressible("a voxel's label depends on more than its own masks")
    regions = [table[1 << channel] for channel in range(channels)]
    # A channel wins over the rest if it decides every voxel at which it and only those are set.
    order: list[int] = []
    while len(order) < channels:
        rest = cases[cases & sum(1 << channel for channel in order) == 0]
        winners = (
            channel
            for channel in reversed(range(channels))
            if channel not in order
            and (table[rest[rest >> channel & 1 == 1]] == regions[channel]).all()
        )
        if (winner := next(winners, None)) is None:
            raise Inexpressible("where masks overlap, it does not let one of them win")
        order.insert(0, winner)
    if table[0] != 0 or any(label != int(label) or not 0 <= label <= 0xFFFF for label in regions):
        raise Inexpressible("its labels are not whole numbers with 0 for the background")
    return [int(label) for label in regions], order
