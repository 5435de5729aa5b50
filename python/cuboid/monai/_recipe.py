"""A bundle's network, and the recipe that does what its transforms and its inferer do."""

from typing import Any

import numpy as np
import torch

from .._errors import InvalidError, UnsupportedError
from ._after import labelling_of
from ._before import Preparation, preparation_of
from ._bundle import Bundle, running
from ._parts import Part, Refusals, spelled, unknown

_WHOLE_VOLUME = (64, 64, 64)  # the example where there is no window; networks can halve it often
_PADDINGS = {"constant": "zeros", "replicate": "edges"}


def _windows(inferer: object, preparation: Preparation) -> dict[str, Any]:
    if isinstance(inferer, Part) and inferer.name == "SimpleInferer":
        return {"window": preparation.size} if preparation.size else {}
    if not isinstance(inferer, Part) or inferer.name not in (
        "SlidingWindowInferer",
        "SlidingWindowInfererAdapt",
    ):
        raise unknown(inferer)
    inferer.ignore(
        "sw_batch_size",
        "sw_device",
        "progress",
        "cache_roi_weight_map",
        "cpu_thresh",
        "buffer_steps",
        "buffer_dim",
    )
    size, overlap = inferer["roi_size"], inferer["overlap"]
    window = [size] * 3 if np.ndim(size) == 0 else list(size)
    if len(window) != 3 or not all(each and each > 0 for each in window):
        raise inferer.refusal("roi_size", size)
    if np.ptp(overlap) != 0:
        raise inferer.refusal("overlap", overlap)
    if inferer["padding_mode"] not in _PADDINGS:
        raise inferer.refusal("padding_mode", inferer["padding_mode"])
    return {
        "window": [int(each) for each in window],
        "overlap": spelled(np.min(overlap)),
        "blend": str(inferer["mode"]),
        "pad": _PADDINGS[inferer["padding_mode"]],
    }


def _channels(bundle: Bundle, network: torch.nn.Module, preparation: Preparation) -> int:
    """The first that is stated. The network's trial run shows whether it is right."""
    first = next((each for each in network.modules() if isinstance(each, torch.nn.Conv3d)), None)
    stated = (
        bundle.in_channels(),
        getattr(first, "in_channels", None),
        bundle.stated("inputs", "image", "num_channels"),
    )
    channels = next((each for each in stated if isinstance(each, int)), None)
    if channels is None:
        raise InvalidError(
            "neither its network_def nor its metadata says how many channels it takes"
        )
    if preparation.scans not in (1, channels):
        raise UnsupportedError(
            f"it joins {preparation.scans} scans into {channels} channels, but each must be one"
        )
    return channels


def _classes(network: torch.nn.Module, example: torch.Tensor) -> int:
    with running(f"its network, on {list(example.shape)},"), torch.no_grad():
        scores = network(example)
    if not isinstance(scores, torch.Tensor) or scores.shape[2:] != example.shape[2:]:
        found = list(scores.shape) if isinstance(scores, torch.Tensor) else type(scores).__name__
        raise UnsupportedError(
            f"its network gives {found}, and not one tensor with scores for each voxel"
        )
    return int(scores.shape[1])


def _names(bundle: Bundle, classes: int, regions: list[int] | None) -> dict[str, Any]:
    """The metadata names channels, so it serves only where each channel is its own label."""
    names = bundle.stated("outputs", "pred", "channel_def")
    if not isinstance(names, dict) or regions not in (None, list(range(classes))):
        return {}
    is_whole = {*names, "0"} == {str(label) for label in range(max(classes, 2))}
    return (
        {"labels": names}
        if is_whole and all(isinstance(each, str) and each.strip() for each in names.values())
        else {}
    )


def _refuse_any(refusals: Refusals) -> None:
    if refusals:
        lines = "".join(f"\n  {line}" for line in refusals)
        raise UnsupportedError(
            f"a recipe cannot express:{lines}\n"
            "To keep those in MONAI and speed up the network alone, use cuboid.torch.compile"
        )


def translate(bundle: Bundle) -> tuple[torch.nn.Module, torch.Tensor, dict[str, Any]]:
    """The network, an input for it, and the recipe."""
    refusals, windows = Refusals(), {}
    preparation = preparation_of(refusals.flattened(bundle.preprocessing()), refusals)
    with refusals.at(inferer := bundle.inferer()):
        windows = _windows(inferer, preparation)
    after = refusals.flattened(bundle.postprocessing())
    _refuse_any(refusals)  # with those, the network might not take a plain scan

    network = bundle.network()
    shape = (1, _channels(bundle, network, preparation), *windows.get("window", _WHOLE_VOLUME))
    device = next((each.device for each in network.parameters()), "cpu")
    example = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(device)
    classes = _classes(network, example)
    labelling = labelling_of(after, preparation, classes, refusals)
    _refuse_any(refusals)
    recipe = {"format": 2, "rule": "monai", "axes": "ijk", "steps": preparation.steps}
    names = _names(bundle, classes, labelling.get("regions"))
    return network, example, recipe | preparation.keys | windows | labelling | names
