"""The networks and columns of the GPU benchmark, and the file that holds its results."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).resolve().with_name("gpu_results.json")
MODERN_RESULTS = RESULTS.with_name("gpu_modern_results.json")
LARGEST_ERROR = 5e-3
LARGEST_INT8_ERROR = 0.1

HEADLINE = (
    "i3d",
    "c3d",
    "r3d_18",
    "r2plus1d_18",
    "x3d_m",
    "slowfast_r50",
    "unet3d",
    "segresnet",
)
INT8_HEADLINE = ("i3d", "c3d", "r3d_18", "r2plus1d_18", "unet3d", "segresnet")
MAIN = (*HEADLINE, "resnet50")
OTHERS = ("s3d", "mc3_18", "mednext", "i3d_batch_3", "unet3d_96x160x160", "unet3d_any_size")
NETWORKS = (*MAIN, *OTHERS)
# Timed only when named. Compiled in FP16, MViT gives NaN, so it is in no mean.
MODERN_HEADLINE = {
    "swin_unetr": "SwinUNETR",
    "swin3d_t": "Video Swin",
    "videomae_b": "VideoMAE",
    "resenc_unet": "nnU-Net's ResEnc",
    "wan_decoder": "Wan's video decoder",
}
OTHER_TRANSFORMERS = ("unetr", "timesformer", "vivit", "vjepa2_l")
MODERN = (*MODERN_HEADLINE, "mvit_v2_s", *OTHER_TRANSFORMERS)


@dataclass(frozen=True)
class Column:
    title: str
    networks: tuple[str, ...] = (*NETWORKS, *MODERN)
    precision: str | None = None
    acts_as: str = ""


CUBOID_COLUMNS = {
    "fp16": Column("cuboid, FP16", precision="fp16"),
    "int8": Column("cuboid, INT8", MAIN, precision="int8"),
    "default": Column("cuboid, no flag"),
    "sm_86": Column("As sm_86", precision="fp16", acts_as="sm_86"),
    "int8_86": Column("INT8 as sm_86", MAIN, precision="int8", acts_as="sm_86"),
    "sm_75": Column("As sm_75", MAIN, precision="fp16", acts_as="sm_75"),
}
PYTORCH_COLUMNS = {
    "pytorch": Column("PyTorch, no flag"),
    "graph": Column("PyTorch graph"),
    "compiled": Column("torch.compile", (*MAIN, *MODERN)),
}
COLUMNS = CUBOID_COLUMNS | PYTORCH_COLUMNS

# One network in one column: `ms` and `error`, or a `failure`.
Cell = dict[str, Any]


def checked(ms: float, error: float, largest_error: float = LARGEST_ERROR) -> Cell:
    """A wrong result has no time."""
    if error <= largest_error:
        return {"ms": round(ms, 4), "error": float(f"{error:.3g}")}
    return {"failure": f"the result is wrong: its error is {error:.3g}"}


class Results:
    """Saved after each change, so that a run that is cut short loses nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.content: dict[str, Any] = (
            json.loads(path.read_text()) if path.exists() else {"setup": {}, "networks": {}}
        )

    def cell(self, network: str, column: str) -> Cell:
        return dict(self.content["networks"].get(network, {}).get(column, {}))

    def set(self, network: str, key: str, value: object) -> None:
        self.content["networks"].setdefault(network, {})[key] = value
        self._save()

    def describe(self, setup: dict[str, Any]) -> None:
        """Refuses to mix cards, versions or methods."""
        for key, value in setup.items():
            if (old := self.content["setup"].setdefault(key, value)) != value:
                raise SystemExit(
                    f'{self.path} was measured with the {key} "{old}", and this run has '
                    f'"{value}"; name another file with --results'
                )
        self._save()

    def _save(self) -> None:
        partial = self.path.with_suffix(".partial")
        partial.write_text(json.dumps(self.content, indent=1, sort_keys=True) + "\n")
        partial.replace(self.path)
