"""Small bundles with the transforms of the model zoo's, and MONAI's own labels for them."""

import dataclasses
import json
import sys
from unittest import mock

import nibabel
import numpy as np
import torch
import yaml
from monai import transforms
from monai.bundle import ConfigParser

SCRIPTS = """
import numpy as np
import torch
from torch import nn

def network(in_channels, out_channels):
    return nn.Sequential(
        nn.Conv3d(in_channels, 6, 3, padding=1), nn.GroupNorm(2, 6), nn.Tanh(),
        nn.Conv3d(6, out_channels, 3, padding=1))

class Stack:
    def __init__(self, phases):
        self.phases = phases

    def __call__(self, case):
        return {**case, "image": np.concatenate([case[phase] for phase in self.phases])}

class FirstWins:
    def __call__(self, case):
        masks = torch.as_tensor(case["pred"])[1:]
        return {**case, "pred": ((masks.argmax(0) + 1) * masks.amax(0))[None]}

class Shifted:
    def __call__(self, case):
        return {**case, "pred": case["pred"][:1].roll(1, -1)}
"""
# Its axes are swapped, one is reversed, and no voxel lies midway between two of a bundle's.
AFFINE = np.array([[0, -0.83, 0, 9], [1.131, 0, 0, -4], [0, 0, 2.377, 2], [0, 0, 0, 1]])
PHASES = ["artery", "vein", "late"]


def step(name, /, keys="image", **arguments):
    return {"_target_": name, "keys": keys, **arguments}


def after(name, **arguments):
    return step(name, "pred", **arguments)


def loaded(keys="image", codes="RAS", **arguments):
    read = [step("LoadImaged", keys, **arguments), step("EnsureChannelFirstd", keys)]
    return [*read, step("Orientationd", keys, axcodes=codes)] if codes else read


def spacing(*pixdim, keys="image"):
    return step("Spacingd", keys, pixdim=list(pixdim), mode="bilinear")


def ct(low, high, to=(0, 1), clip=True, keys="image"):
    ranges = {"a_min": low, "a_max": high, "b_min": to[0], "b_max": to[1]}
    return step("ScaleIntensityRanged", keys, **ranges, clip=clip)


def inverted(nearest=False, source="image"):
    return after("Invertd", transform="@preprocessing", orig_keys=source, nearest_interp=nearest)


def windows(overlap, size=(16, 16, 16), **more):
    return {"_target_": "SlidingWindowInferer", "roi_size": size, "overlap": overlap, **more}


SOFTMAX, SIGMOID = after("Activationsd", softmax=True), after("Activationsd", sigmoid=True)
ARGMAX, HALF = after("AsDiscreted", argmax=True), after("AsDiscreted", threshold=0.5)
USUAL = [SOFTMAX, inverted(), ARGMAX]
TUMOUR = "$lambda m: torch.where(m[2:] > 0, 4, torch.where(m[:1] > 0, 1, 2 * m[1:2].long()))"
CROP = step("CropForegroundd", source_key="image")


@dataclasses.dataclass
class Design:
    before: list
    inferer: dict = dataclasses.field(default_factory=lambda: windows(0.25))
    after: list = dataclasses.field(default_factory=lambda: USUAL)
    channels: int = 1
    classes: int = 4
    air: float = -1000  # around the body
    ending: str = "json"
    network: dict | None = None
    items: dict = dataclasses.field(default_factory=dict)


# fmt: off
ZOO = {
    "spleen": Design([*loaded(), spacing(1.5, 1.5, 2), ct(-57, 164), step("EnsureTyped")],
                     windows(0.5), classes=2),
    "abdomen": Design([*loaded(reader="ITKReader"), spacing(1.5, 1.5, 2), ct(-175, 250)],
                      windows(0.5), classes=14),
    "pancreas": Design([*loaded(), spacing(1, 1, 1), ct(-87, 199)], windows(0.625), ending="yaml"),
    "organs": Design([*loaded(), spacing(1, 1, 1), ct(-500, 500)], windows(0.625), classes=8,
                     ending="yaml"),
    "kidney": Design([*loaded(), spacing(1, 1, 1), ct(-175, 250)], windows(0.5)),
    "children": Design(
        [*loaded(reader="ITKReader"), spacing(1.5, 1.5, 3), ct(-250, 400),
         CROP | {"mode": ["minimum"]}, step("CastToTyped", dtype="$torch.float32")],
        windows(0.75), ending="yaml"),
    "whole_body": Design(
        [*loaded(), spacing(1.5, 1.5, 1.5), step("NormalizeIntensityd", nonzero=True),
         step("ScaleIntensityd", minv=-1.0, maxv=1.0)],
        windows(0.25, (16, 32, 16), mode="gaussian", padding_mode="replicate"),
        [SOFTMAX, ARGMAX, inverted(nearest=True)], classes=21),
    "whole_brain": Design(
        [*loaded(codes=None), step("NormalizeIntensityd", nonzero="True", channel_wise="True")],
        windows(0.7), classes=33, air=0),
    "brain_tumour": Design(
        [step("LoadImaged"), step("NormalizeIntensityd", nonzero=True, channel_wise=True)],
        windows(0.5, (40, 40, 24)), [SIGMOID, inverted(), HALF, after("Lambdad", func=TUMOUR)],
        channels=4, classes=3, air=0),
    "prostate": Design(
        [*loaded(), spacing(0.9, 0.9, 0.9), step("ScaleIntensityd", minv=0, maxv=1),
         step("NormalizeIntensityd")],
        windows(0.5),
        [ARGMAX, after("KeepLargestConnectedComponentd", applied_labels=[1, 2]), inverted(True)],
        classes=3, air=0),
    "three_phases": Design(
        [*loaded(PHASES, "LPS"), spacing(0.8, 0.8, 0.8, keys=PHASES),
         {"_target_": "scripts.own.Stack", "phases": PHASES}, ct(-1000, 1000)],
        windows(0.25),
        [inverted(source="artery"), SIGMOID, HALF, {"_target_": "scripts.own.FirstWins"}],
        channels=3, classes=6),
    "template": Design([*loaded(codes=None), step("ScaleIntensityd")],
                       {"_target_": "SimpleInferer"}, [SOFTMAX, ARGMAX], ending="yaml"),
}
OTHERS = {
    "pooled": Design([*loaded(), step("NormalizeIntensityd"), step("ScaleIntensityd", minv=-2)],
                     after=[inverted(), ARGMAX], channels=2),
    "margins": Design(
        [*loaded(), CROP | {"margin": [2, 9, 1], "allow_smaller": False}, spacing(1.3, -1, 2),
         ct(-100, 300, (-1, 1), clip=False)], windows(0, mode="gaussian")),
    "one_mask": Design(
        [*loaded(), spacing(2, 2, 3), ct(-250, 400), CROP | {"margin": 1, "allow_smaller": True}],
        windows(0, (32, 32, 32)),
        [SIGMOID, inverted(), after("AsDiscreted", threshold=0.3),
         after("KeepLargestConnectedComponentd", connectivity=1)], classes=1),
    "joined": Design(
        [*loaded(PHASES, None), ct(-100, 200, keys="vein"),
         step("NormalizeIntensityd", ["late", "artery"]),
         step("ConcatItemsd", PHASES, name="image"),
         step("NormalizeIntensityd", subtrahend=[1, 2, 3], divisor=[2, 1, 3], channel_wise=True),
         step("ResizeWithPadOrCropd", spatial_size=[20, 48, 16])],
        {"_target_": "SimpleInferer"},
        [SOFTMAX, inverted(), ARGMAX], channels=3),
}
# fmt: on


def write_scans(folder, design, shape=(40, 32, 24)):
    """A body in air, as one file for each channel."""
    paths = []
    for channel in range(design.channels):
        torch.manual_seed(channel)
        coarse = torch.randn(1, 1, *(extent // 4 for extent in shape))
        body = torch.nn.functional.interpolate(coarse, shape, mode="trilinear")[0, 0]
        voxels = np.full(shape, design.air, "f4")
        inside = np.s_[7:-4, 3:-8, 2:-3]
        voxels[inside] = (1 + channel) * (250 * body + 20 * torch.randn(shape) + 100)[inside]
        paths.append(folder / f"scan_{channel}.nii.gz")
        nibabel.Nifti1Image(voxels, AFFINE).to_filename(paths[-1])
    return paths


def config_of(design):
    channels = {"in_channels": design.channels, "out_channels": design.classes}
    return {
        "bundle_root": "/where/it/was/trained",
        "network_def": design.network or {"_target_": "scripts.own.network", **channels},
        "network": "$@network_def.to('cpu')",
        "preprocessing": {"_target_": "Compose", "transforms": design.before},
        "dataset": {
            "_target_": "Dataset",
            "data": "$open('absent')",
            "transform": "@preprocessing",
        },
        "dataloader": {"_target_": "DataLoader", "dataset": "@dataset"},
        "inferer": design.inferer,
        "postprocessing": {"_target_": "Compose", "transforms": design.after},
        "handlers": [
            {
                "_target_": "CheckpointLoader",
                "load_path": "$@bundle_root + '/models/trained.pt'",
                "load_dict": {"model": "@network"},
            }
        ],
        "evaluator": {
            "_target_": "SupervisedEvaluator",
            "val_data_loader": "@dataloader",
            **{name: f"@{name}" for name in ("network", "inferer", "postprocessing")},
            "val_handlers": "@handlers",
        },
        **design.items,
    }


def write_bundle(root, design):
    """Gives MONAI's parser of it, whose network has the saved weights."""
    for folder in ("configs", "models", "scripts"):
        (root / folder).mkdir(parents=True)
    (root / "scripts" / "__init__.py").touch()
    (root / "scripts" / "own.py").write_text(SCRIPTS)
    text = json.dumps(config_of(design))
    written = text if design.ending == "json" else yaml.safe_dump(json.loads(text))
    (root / "configs" / f"inference.{design.ending}").write_text(written)
    names = {str(label): f"organ {label}" for label in range(design.classes)}
    metadata = {"network_data_format": {"outputs": {"pred": {"channel_def": names}}}}
    (root / "configs" / "metadata.json").write_text(json.dumps(metadata))

    own = type(sys)("own_code")
    exec(SCRIPTS, vars(own))
    sys.modules["own_code"] = own
    # ITK is not among the tests' packages, and reads these scans as nibabel does.
    text = text.replace("scripts.own.", "own_code.").replace("ITKReader", "NibabelReader")
    parser = ConfigParser(json.loads(text))
    torch.manual_seed(0)
    network = parser.get_parsed_content("network").eval().requires_grad_(False)
    if design.network is None:
        network[-1].weight *= 12  # scores as far apart as a trained network's
    state = network.state_dict()
    torch.save({"model": state} if design.ending == "yaml" else state, root / "models/trained.pt")
    return parser


def monai_labels(parser, scans):
    part = parser.get_parsed_content
    case = dict(zip(PHASES, scans, strict=False), image=scans if len(scans) > 1 else scans[0])
    case = part("preprocessing")(case)
    case["pred"] = part("inferer")(torch.as_tensor(case["image"])[None], part("network"))[0]

    def geometry_only(self, image):
        self.pop_transform(image)
        return image

    with mock.patch.object(transforms.NormalizeIntensity, "inverse", geometry_only):
        return np.asarray(part("postprocessing")(case)["pred"])[0]
