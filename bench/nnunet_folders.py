"""Full-size nnU-Net results folders with random weights, and scans for them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch

FEATURES = [32, 64, 128, 256, 320, 320]
PATCH = [128, 128, 128]


@dataclass(frozen=True)
class Model:
    channels: int
    classes: int
    spacing_mm: float
    is_ct: bool
    trainer: str = "nnUNetTrainer"
    folds: int = 1


def plans_of(model: Model) -> dict[str, Any]:
    """What nnU-Net's planner gives for isotropic scans that are larger than its patch."""
    stages = len(FEATURES)
    scheme = "CTNormalization" if model.is_ct else "ZScoreNormalization"
    configuration: dict[str, Any] = {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": PATCH,
        "spacing": [model.spacing_mm] * 3,
        "normalization_schemes": [scheme] * model.channels,
        "use_mask_for_norm": [not model.is_ct] * model.channels,
        "architecture": {
            "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
            "arch_kwargs": {
                "n_stages": stages,
                "features_per_stage": FEATURES,
                "conv_op": "torch.nn.Conv3d",
                "kernel_sizes": [[3] * 3] * stages,
                "strides": [[1] * 3] + [[2] * 3] * (stages - 1),
                "n_conv_per_stage": [2] * stages,
                "n_conv_per_stage_decoder": [2] * (stages - 1),
                "conv_bias": True,
                "norm_op": "torch.nn.InstanceNorm3d",
                "norm_op_kwargs": {"eps": 1e-5, "affine": True},
                "nonlin": "torch.nn.LeakyReLU",
                "nonlin_kwargs": {"inplace": True},
            },
            "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
        },
    }
    for what, order in {"data": 3, "seg": 1, "probabilities": 1}.items():
        configuration[f"resampling_fn_{what}"] = "resample_data_or_seg_to_shape"
        configuration[f"resampling_fn_{what}_kwargs"] = {
            "is_seg": what == "seg",
            "order": order,
            "order_z": 0,
            "force_separate_z": None,
        }
    figures = {"mean": 0.0, "std": 400.0, "percentile_00_5": -1000.0, "percentile_99_5": 1200.0}
    return {
        "plans_name": "nnUNetPlans",
        "image_reader_writer": "NibabelIOWithReorient",
        "transpose_forward": [0, 1, 2],
        "transpose_backward": [0, 1, 2],
        "foreground_intensity_properties_per_channel": {
            str(channel): figures for channel in range(model.channels)
        },
        "configurations": {"3d_fullres": configuration},
    }


def random_weights(model: Model, seed: int) -> dict[str, torch.Tensor]:
    """Those of PlainConvUNet, by name, so that a machine without nnU-Net can make them."""
    generator = torch.Generator().manual_seed(seed)
    weights = {}

    def add(name: str, shape: tuple[int, ...], outputs: int) -> None:
        weight = torch.randn(shape, generator=generator)
        weights[f"{name}.weight"] = weight * (2 * outputs / weight.numel()) ** 0.5
        weights[f"{name}.bias"] = torch.zeros(outputs)

    def add_stage(name: str, inputs: int, outputs: int) -> None:
        for i, channels in enumerate((inputs, outputs)):
            unit = f"{name}.convs.{i}"
            add(f"{unit}.conv", (outputs, channels, 3, 3, 3), outputs)
            weights[f"{unit}.norm.weight"] = torch.ones(outputs)
            weights[f"{unit}.norm.bias"] = torch.zeros(outputs)
            for part in ("weight", "bias"):
                for place, layer in enumerate(("conv", "norm")):
                    own = weights[f"{unit}.{layer}.{part}"]
                    weights[f"{unit}.all_modules.{place}.{part}"] = own

    for i, features in enumerate(FEATURES):
        add_stage(f"encoder.stages.{i}.0", [model.channels, *FEATURES][i], features)
    weights |= {f"decoder.{name}": weight for name, weight in weights.items()}
    for i, (below, features) in enumerate(zip(FEATURES[:0:-1], FEATURES[-2::-1], strict=True)):
        add(f"decoder.transpconvs.{i}", (below, features, 2, 2, 2), features)
        add_stage(f"decoder.stages.{i}", 2 * features, features)
        add(f"decoder.seg_layers.{i}", (model.classes, features, 1, 1, 1), model.classes)
    return weights


def write_results(dataset_folder: Path, model: Model, seed: int = 0) -> Path:
    folder = dataset_folder / f"{model.trainer}__nnUNetPlans__3d_fullres"
    if (folder / "dataset.json").exists():
        return folder
    plans = plans_of(model)
    dataset = {
        "channel_names": {str(channel): "any" for channel in range(model.channels)},
        "labels": {"background": 0} | {f"class_{i}": i for i in range(1, model.classes)},
        "file_ending": ".nii.gz",
    }
    for fold in range(model.folds):
        (folder / f"fold_{fold}").mkdir(parents=True, exist_ok=True)
        checkpoint = {
            "network_weights": random_weights(model, seed + fold),
            "init_args": {"plans": plans, "configuration": "3d_fullres", "dataset_json": dataset},
            "trainer_name": model.trainer,
            "inference_allowed_mirroring_axes": None if "NoMirror" in model.trainer else (0, 1, 2),
        }
        torch.save(checkpoint, folder / f"fold_{fold}" / "checkpoint_final.pth")
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps(dataset))
    return folder


def write_scan(path: Path, ijk: tuple[int, ...], spacing_mm: tuple[float, ...], seed: int) -> None:
    """A smooth int16 volume with noise on it, which packs about as well as a CT does."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.randn((1, 1, 12, 16, 16), generator=generator)
    voxels = 400 * torch.nn.functional.interpolate(coarse, ijk[::-1], mode="trilinear")[0, 0]
    voxels += 10 * torch.randn(ijk[::-1], generator=generator)
    affine = np.diag([*spacing_mm, 1])
    nibabel.Nifti1Image(voxels.to(torch.int16).numpy().T, affine).to_filename(path)
