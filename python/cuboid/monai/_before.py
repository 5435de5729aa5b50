"""A bundle's preprocessing as a recipe's steps."""

import dataclasses
from collections.abc import Callable

import monai
import numpy as np

from ._parts import Inexpressible, Part, Refusals, name_of, spelled, touches, unknown
from ._probes import joined_keys

IMAGE = "image"  # the key that an evaluator gives the network
_READERS = {"nibabel": "monai", "itk": "simpleitk"}
_CROPS = ("CropForegroundd", "ResizeWithPadOrCropd")
GEOMETRY = ("Orientationd", "Spacingd", *_CROPS)


@dataclasses.dataclass
class Preparation:
    """What happens to one key of MONAI's dictionary."""

    keys: dict[str, str] = dataclasses.field(default_factory=dict)
    steps: list[str] = dataclasses.field(default_factory=list)
    geometry: list[Part] = dataclasses.field(default_factory=list)
    scans: int = 1  # that were joined into it

    @property
    def crops(self) -> bool:
        return any(part.name in _CROPS for part in self.geometry)

    @property
    def size(self) -> list[int] | None:
        """Of the prepared volume, if every scan gets the same."""
        if not self.geometry or self.geometry[-1].name != "ResizeWithPadOrCropd":
            return None
        return [int(each) for each in np.broadcast_to(self.geometry[-1]["spatial_size"], 3)]

    @property
    def resamples(self) -> bool:
        return any(part.name == "Spacingd" for part in self.geometry)


def _load(part: Part, key: str, into: Preparation) -> None:
    part.require_floats(key)
    part.ignore("image_only", "ensure_channel_first", "simple_keys", "overwriting", "expanduser")
    reader = part["reader"]
    if isinstance(reader, Part):
        reader.check_the_rest()
    name = "nibabel" if reader is None else name_of(reader)
    name = name.removeprefix("monai.data.").lower().removesuffix("reader")
    if name not in _READERS:
        raise part.refusal("reader", reader)
    into.keys["reader"] = _READERS[name]


def _channels_first(part: Part, key: str, into: Preparation) -> None:
    part.ignore("strict_check")
    if part["channel_dim"] not in (None, "no_channel", -1, 3):
        raise part.refusal("channel_dim", part["channel_dim"])


def _cast(part: Part, key: str, into: Preparation) -> None:
    part.ignore("data_type", "wrap_sequence", "non_blocking")
    part.require_floats(key)
    if part["track_meta"] is not None and not part["track_meta"]:
        raise part.refusal("track_meta", False)  # the geometry would be lost


def _orient(part: Part, key: str, into: Preparation) -> None:
    if into.geometry:
        raise Inexpressible(f"it follows {into.geometry[-1].name}, and a recipe turns a scan first")
    if part["labels"] is not None and np.ravel(part["labels"]).tolist() != list("LRPAIS"):
        raise part.refusal("labels", part["labels"])
    codes = part["axcodes"]
    into.keys["orient"] = "RAS" if part["as_closest_canonical"] else "".join(codes)


def _spacing(part: Part, key: str, into: Preparation) -> None:
    if into.resamples:
        raise Inexpressible("it comes twice, and a recipe resamples once")
    part.require("mode", key, "bilinear", "trilinear")
    part.require("padding_mode", key, "border")
    part.require("align_corners", key, False, None)
    part.require_floats(key)
    part.ignore("ensure_same_shape")
    pixdim = list(np.atleast_1d(part["pixdim"]))[:3]
    pixdim += pixdim[-1:] * (3 - len(pixdim))
    into.steps.append(f"spacing {spelled([max(each or 0, 0) for each in pixdim], 3)}")


def _linear(shift: float, divisor: float) -> str:
    if not divisor > 0:
        raise Inexpressible("it does not keep brighter voxels brighter")
    return spelled([shift, divisor], 2)


def _scale_range(part: Part, key: str, into: Preparation) -> None:
    part.require_floats(key)
    low, high, to_low, to_high = (part[name] for name in ("a_min", "a_max", "b_min", "b_max"))
    if part["clip"] and None in (to_low, to_high):
        raise Inexpressible("it clips without both b_min and b_max")
    to_low, to_high = (0, 1) if None in (to_low, to_high) else (to_low, to_high)
    if not (low < high and to_low < to_high):
        raise Inexpressible("a range of it is empty or reversed")
    divisor = (high - low) / (to_high - to_low)
    linear = _linear(low - to_low * divisor, divisor)
    rule = f"ct:{spelled([low, high], 2)},{linear}" if part["clip"] else f"zscore:{linear}"
    into.steps.append(f"intensity {rule}")


def _pooled(part: Part) -> str:
    return "" if part["channel_wise"] else ":pooled"


def _scale(part: Part, key: str, into: Preparation) -> None:
    part.require_floats(key)
    low, high, factor, pooled = part["minv"], part["maxv"], part["factor"], _pooled(part)
    if low is None and high is None:
        into.steps.append(f"intensity zscore:{_linear(0, 1 / (1 + (factor or 0)))}")
        return
    if None in (low, high) or not low < high:
        raise Inexpressible(f"its arguments minv={low}, maxv={high}")
    into.steps.append(f"intensity minmax:{spelled([low, high], 2)}{pooled}")


def _normalise(part: Part, key: str, into: Preparation) -> None:
    part.require_floats(key)
    shift, divisor, pooled = part["subtrahend"], part["divisor"], _pooled(part)
    if shift is None and divisor is None:
        into.steps.append(f"intensity zscore{':nonzero' if part['nonzero'] else ''}{pooled}")
        return
    if shift is None or divisor is None or part["nonzero"]:
        raise Inexpressible("it takes subtrahend and divisor only together, and without nonzero")
    if np.ndim(shift) != np.ndim(divisor) or np.ndim(shift) != (0 if pooled else 1):
        raise part.refusal("subtrahend", shift)
    pairs = zip(np.atleast_1d(shift), np.atleast_1d(divisor), strict=True)
    into.steps.append("intensity " + "/".join(f"zscore:{_linear(*pair)}" for pair in pairs))


def _crop_foreground(part: Part, key: str, into: Preparation) -> None:
    if part["source_key"] != key:
        raise part.refusal("source_key", part["source_key"])
    if part["select_fn"] is not monai.transforms.utils.is_positive:
        raise part.refusal("select_fn", part["select_fn"])
    part.ignore("start_coord_key", "end_coord_key")
    pads = not part["allow_smaller"] and np.any(part["margin"])
    if pads:
        part.require("mode", key, "constant")
    part.ignore("mode")
    into.steps.append(f"crop-foreground {spelled(part['margin'], 3)}{':pad' if pads else ''}")


def _pad_or_crop(part: Part, key: str, into: Preparation) -> None:
    part.require("mode", key, "constant")
    if np.min(part["spatial_size"]) < 1:
        raise part.refusal("spatial_size", part["spatial_size"])
    into.keys["crop-to-size"] = "true"
    into.steps.append(f"size {spelled(part['spatial_size'], 3)}")


_TRANSLATIONS: dict[str, Callable[[Part, str, Preparation], None]] = {
    "LoadImaged": _load,
    "EnsureChannelFirstd": _channels_first,
    "AddChanneld": _channels_first,
    "AsChannelFirstd": _channels_first,
    "EnsureTyped": _cast,
    "CastToTyped": _cast,
    "ToTensord": _cast,
    "ToDeviced": _cast,
    "Identityd": _cast,
    "Orientationd": _orient,
    "Spacingd": _spacing,
    "ScaleIntensityRanged": _scale_range,
    "ScaleIntensityd": _scale,
    "NormalizeIntensityd": _normalise,
    "CropForegroundd": _crop_foreground,
    "ResizeWithPadOrCropd": _pad_or_crop,
}


def _follow(items: list[object], key: str, into: Preparation, refusals: Refusals) -> Preparation:
    for item in items:
        if not touches(item, [key]):
            continue
        with refusals.at(item):
            if not isinstance(item, Part) or item.name not in _TRANSLATIONS:
                raise unknown(item)
            _TRANSLATIONS[item.name](item, key, into)
            if item.name in GEOMETRY:
                into.geometry.append(item)
    return into


def _joined(scans: list[Preparation]) -> Preparation:
    """Each scan is one channel, so its intensity rule is that channel's."""
    whole = Preparation(scans[0].keys, geometry=scans[0].geometry, scans=len(scans))
    differ = Inexpressible("the scans that it joins are not prepared alike")
    if any(each.keys != whole.keys or len(each.steps) != len(scans[0].steps) for each in scans):
        raise differ
    for steps in zip(*(each.steps for each in scans), strict=True):
        if all(step.startswith("intensity ") for step in steps):
            rules = (step.removeprefix("intensity ").removesuffix(":pooled") for step in steps)
            whole.steps.append("intensity " + "/".join(rules))
        elif len(set(steps)) == 1 and not steps[0].startswith("crop-foreground"):
            whole.steps.append(steps[0])
        else:
            raise differ
    return whole


def preparation_of(items: list[object], refusals: Refusals) -> Preparation:
    loads = [item for item in items if isinstance(item, Part) and item.name == "LoadImaged"]
    loaded = [key for part in loads for key in part.keys]
    for at, item in enumerate(items):
        may_join = not isinstance(item, Part) or item.name == "ConcatItemsd"
        if may_join and len(loaded) > 1 and (keys := joined_keys(item, loaded, IMAGE)):
            whole = Preparation()
            with refusals.at(item):
                whole = _joined([_follow(items[:at], key, Preparation(), refusals) for key in keys])
            return _follow(items[at + 1 :], IMAGE, whole, refusals)
    if IMAGE not in loaded:
        refusals.append(f'the preprocessing: no LoadImaged reads the key "{IMAGE}"')
    return _follow(items, IMAGE, Preparation(), refusals)
