"""A bundle's postprocessing as a recipe's keys."""

import math
from typing import Any

import numpy as np

from .._errors import warn
from ._before import GEOMETRY, Preparation
from ._parts import Inexpressible, Part, Refusals, spelled, touches, unknown
from ._probes import merged_regions

_PRED = "pred"  # the key under which an evaluator leaves the network's output
_NEIGHBOURS = {None: "26", 3: "26", 1: "6"}  # by MONAI's connectivity


class _Labelling:
    """Follows the prediction from scores, through probabilities or masks, to labels."""

    def __init__(self, preparation: Preparation, classes: int, refusals: Refusals) -> None:
        self._preparation, self._classes, self._refusals = preparation, classes, refusals
        self._holds = "scores"  # or "softmax", "sigmoid", "masks", "labels"
        self._inverted: str | None = None  # what it held then
        self._interpolates = False
        self._cleanup: list[str] = []
        self._keys: dict[str, Any] = {}

    @property
    def has_labels(self) -> bool:
        return self._holds == "labels" or (self._holds == "masks" and self._classes == 1)

    def _expect(self, *kinds: str) -> None:
        if self._holds not in kinds:
            raise Inexpressible(f"it is given {self._holds}")

    def take(self, item: object) -> None:
        name = item.name if isinstance(item, Part) else None
        if self._holds == "masks" and name in (None, "Lambdad"):
            return self._merge(item)
        ways = {
            "Activationsd": self._activate,
            "AsDiscreted": self._discretise,
            "Invertd": self._invert,
            "KeepLargestConnectedComponentd": self._keep_largest,
            "SaveImaged": self._save,
            **dict.fromkeys(
                ("EnsureTyped", "CastToTyped", "ToTensord", "ToDeviced", "Identityd"), self._cast
            ),
        }
        if not isinstance(item, Part) or item.name not in ways:
            raise unknown(item)
        return ways[item.name](item)

    def _cast(self, part: Part) -> None:
        part.ignore("data_type", "wrap_sequence", "non_blocking", "track_meta")
        if self._holds in ("masks", "labels"):
            part.ignore("dtype")
        else:
            part.require_floats(_PRED)

    def _activate(self, part: Part) -> None:
        for name in ("sigmoid", "softmax"):
            if not part.for_key(name, _PRED):
                continue
            self._expect("scores")
            if name == "softmax" and self._classes == 1:
                raise Inexpressible("the softmax of one channel is always 1")
            self._holds, self._keys["scores"] = name, "logits"

    def _discretise(self, part: Part) -> None:
        threshold, is_argmax = part.for_key("threshold", _PRED), part.for_key("argmax", _PRED)
        part.ignore("dtype")
        if is_argmax:
            self._expect("scores", "softmax", "sigmoid")
            self._holds = "labels"
            if self._classes == 1:
                raise Inexpressible("the arg-max of one channel is always 0")
            if self._inverted == "sigmoid" and self._interpolates:
                raise Inexpressible("it takes the arg-max of resampled sigmoids")
        if threshold is None:
            return
        held, self._holds = self._holds, "masks"
        if held not in ("scores", "sigmoid") or (held == "sigmoid" and not 0 < threshold < 1):
            raise Inexpressible(f"its argument threshold={threshold}, on {held}")
        # A recipe's threshold is one on the network's own output.
        cut = math.log(threshold / (1 - threshold)) if held == "sigmoid" else threshold
        if self._inverted == "scores" and self._preparation.crops and cut <= 0:
            raise Inexpressible("it would label all that lies beyond the crop")
        self._keys["threshold"] = spelled(cut)

    def _merge(self, item: object) -> None:
        self._holds = "labels"
        regions, order = merged_regions(item, _PRED, self._classes)
        self._keys.update({"regions": regions, "region-order": order})

    def _invert(self, part: Part) -> None:
        part.ignore("orig_meta_keys", "to_tensor")
        source, is_nearest = (
            part.for_key("orig_keys", _PRED) or _PRED,
            part.for_key("nearest_interp", _PRED),
        )
        undone = [
            each
            for each in self._refusals.flattened(part["transform"])
            if isinstance(each, Part) and each.name in GEOMETRY and source in each.keys
        ]
        if not undone:
            return
        done = self._preparation.geometry
        if self._inverted or [each.name for each in undone] != [each.name for each in done]:
            raise Inexpressible("it undoes only some of the geometry, or some of it again")
        self._inverted = "cleaned-labels" if self._cleanup else self._holds
        self._interpolates = self._preparation.resamples and not is_nearest
        if self._interpolates and self._holds in ("masks", "labels"):
            raise Inexpressible(
                f"its argument nearest_interp=False makes fractions of {self._holds}; for the "
                f"nearest, add --set {part.id}::nearest_interp=true"
            )

    def _keep_largest(self, part: Part) -> None:
        if not self.has_labels:
            self._expect("labels")
        if part["is_onehot"]:
            raise part.refusal("is_onehot", True)
        if (neighbours := _NEIGHBOURS.get(part["connectivity"])) is None:
            raise part.refusal("connectivity", part["connectivity"])
        if (
            self._keys.setdefault("neighbours", neighbours) != neighbours
            or self._inverted == "cleaned-labels"
        ):
            raise Inexpressible("it comes again, with other neighbours or on another grid")
        labels = part["applied_labels"]
        if labels is None:
            labels = sorted(set(self._keys.get("regions", range(max(self._classes, 2)))) - {0})
        labels = [str(int(label)) for label in np.atleast_1d(labels)]
        self._holds = "labels"
        self._cleanup += [
            f"keep-largest {each}"
            for each in (labels if part["independent"] else [",".join(labels)])
        ]

    def _save(self, part: Part) -> None:
        """Only the file's name and type are left to the user."""
        resamples, mode, scale = part["resample"], part["mode"], part["scale"]
        part.ignore_the_rest()
        if scale is not None:
            raise part.refusal("scale", scale)
        if resamples and not self._inverted and self._preparation.resamples and mode != "nearest":
            raise part.refusal("mode", mode)

    def keys(self) -> dict[str, Any]:
        if self._holds == "masks" and self._classes > 1:
            raise Inexpressible(
                f"it leaves {self._classes} masks that may overlap, and not one label map"
            )
        if self._holds not in ("masks", "labels"):
            raise Inexpressible("no AsDiscreted makes labels of the scores")
        keys = dict(self._keys, cleanup=self._cleanup) if self._cleanup else dict(self._keys)
        if self._preparation.geometry and not self._inverted:
            warn(
                "the bundle leaves its labels on the network's grid; `segment` gives each voxel "
                "of the scan the nearest of them"
            )
            self._inverted = "cleaned-labels" if self._cleanup else "labels"
        if self._interpolates:
            keys["invert"] = "scores" if self._inverted == "scores" else "probabilities"
        elif self._preparation.resamples:  # the nearest scores give the nearest labels
            keys["invert"] = "cleaned-labels" if self._inverted == "cleaned-labels" else "labels"
        return keys


def labelling_of(
    items: list[object], preparation: Preparation, classes: int, refusals: Refusals
) -> dict[str, Any]:
    labelling = _Labelling(preparation, classes, refusals)
    for item in items:
        if not touches(item, [_PRED]):
            continue
        with refusals.at(item):
            labelling.take(item)
        if isinstance(item, Part) and item.name == "SaveImaged" and labelling.has_labels:
            break  # what follows is not in the bundle's file
    if not refusals:
        with refusals.at("the postprocessing"):
            return labelling.keys()
    return {}
