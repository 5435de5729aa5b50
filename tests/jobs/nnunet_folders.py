"""Tiny nnU-Net results folders with random weights, and what nnU-Net's predictor makes of them."""

import copy
import functools
import json
from unittest import mock

import numpy as np
import torch
from nnunetv2.inference import predict_from_raw_data
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.training.nnUNetTrainer.variants.network_architecture.nnUNetTrainerBN import (
    nnUNetTrainerBN,
)
from nnunetv2.utilities.label_handling.label_handling import determine_num_input_channels
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

ORGANS = {"labels": {"background": 0, "liver": 1, "spleen": 2}}
REGIONS = {
    "labels": {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3},
    "regions_class_order": [2, 1],
}


def layers(rank, residual=False, old=False, **settings):
    name = "ResidualEncoderUNet" if residual else "PlainConvUNet"
    kernels = [[1, 3, 3][-rank:], [3] * rank, [3] * rank]
    strides = [[1] * rank, [1, 2, 2][-rank:], [2] * rank]
    if old:
        return {
            "UNet_class_name": name,
            "UNet_base_num_features": 4,
            "unet_max_num_features": 8,
            "n_conv_per_stage_encoder": [1, 2, 1],
            "n_conv_per_stage_decoder": [1, 2],
            "num_pool_per_axis": [1, 2, 2][-rank:],
            "pool_op_kernel_sizes": strides,
            "conv_kernel_sizes": kernels,
        }
    arguments = {
        "n_stages": 3,
        "features_per_stage": [4, 8, 8],
        "conv_op": f"torch.nn.Conv{rank}d",
        "kernel_sizes": kernels,
        "strides": strides,
        "n_blocks_per_stage" if residual else "n_conv_per_stage": [1, 2, 1],
        "n_conv_per_stage_decoder": [1, 2],
        "conv_bias": True,
        "norm_op": f"torch.nn.InstanceNorm{rank}d",
        "norm_op_kwargs": {"eps": 1e-5, "affine": True},
        "nonlin": "torch.nn.LeakyReLU",
        "nonlin_kwargs": {"inplace": True},
        **settings,
    }
    return {
        "architecture": {
            "network_class_name": f"dynamic_network_architectures.architectures.unet.{name}",
            "arch_kwargs": arguments,
            "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
        }
    }


def plans_with(spacing=(1.3, 1.1, 1.1), patch=(8, 16, 12), scheme="ZScore", torch_z=..., **network):
    """`torch_z` chooses PyTorch's resampler, and is its force_separate_z."""
    full = {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": list(patch),
        "spacing": list(spacing),
        "normalization_schemes": [f"{scheme}Normalization"],
        "use_mask_for_norm": [False],
        **layers(len(patch), **network),
    }
    for what, order in {"data": 3, "seg": 1, "probabilities": 1}.items():
        name, own = "resample_torch_fornnunet", {"force_separate_z": torch_z}
        if torch_z is ...:
            name, own = "resample_data_or_seg_to_shape", {"order": order, "force_separate_z": None}
        full[f"resampling_fn_{what}"] = name
        full[f"resampling_fn_{what}_kwargs"] = {"is_seg": what == "seg", **own}
    figures = {"mean": 90.0, "std": 80.0, "percentile_00_5": -150.0, "percentile_99_5": 400.0}
    return {
        "plans_name": "nnUNetPlans",
        "image_reader_writer": "SimpleITKIO",
        "transpose_forward": [0, 1, 2],
        "transpose_backward": [0, 1, 2],
        "foreground_intensity_properties_per_channel": {"0": figures},
        "configurations": {
            "3d_fullres": full,
            "3d_lowres": {**full, "spacing": [1.7 * each for each in spacing]},
            "3d_cascade_fullres": {"inherits_from": "3d_fullres", "previous_stage": "3d_lowres"},
        },
    }


def trainer_named(name):
    return nnUNetTrainerBN if name == "nnUNetTrainerBN" else nnUNetTrainer


def random_weights(plans, dataset, configuration, trainer, seed):
    manager = PlansManager(copy.deepcopy(plans))
    chosen = manager.get_configuration(configuration)
    channels = determine_num_input_channels(manager, chosen, dataset)
    heads = manager.get_label_manager(dataset).num_segmentation_heads
    torch.manual_seed(seed)
    network = trainer_named(trainer).build_network_architecture(manager, chosen, channels, heads)
    weights = network.state_dict()
    for name, values in weights.items():
        if name.endswith(("norm.weight", "running_var")):
            values.uniform_(0.5, 1.5)
        elif name.endswith(("bias", "running_mean")):
            values.normal_(0, 0.1)
        elif "seg_layers" in name:  # so that no class wins everywhere
            values -= values.mean(1, keepdim=True)
    return weights


def write_results(
    root,
    plans=None,
    dataset=ORGANS,
    configuration="3d_fullres",
    trainer="nnUNetTrainer",
    folds=(0,),
    mirror=(1,),
    name="Dataset007_Tiny",
    seed=0,
):
    plans = plans or plans_with()
    dataset = {**dataset, "channel_names": {"0": "any"}, "file_ending": ".nii.gz"}
    folder = root / name / f"{trainer}__nnUNetPlans__{configuration}"
    for i, fold in enumerate(folds):
        (folder / f"fold_{fold}").mkdir(parents=True)
        checkpoint = {
            "network_weights": random_weights(plans, dataset, configuration, trainer, seed + i),
            "logging": {"dice": [np.float32(0.5), np.float64("nan")]},
            "init_args": {
                "plans": plans,
                "configuration": configuration,
                "dataset_json": dataset,
                "device": torch.device("cuda"),
            },
            "trainer_name": trainer,
            "inference_allowed_mirroring_axes": mirror,
        }
        torch.save(checkpoint, folder / f"fold_{fold}" / "checkpoint_final.pth")
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps(dataset))
    return folder


def edit_checkpoint(folder, change, fold=0):
    path = folder / f"fold_{fold}" / "checkpoint_final.pth"
    checkpoint = torch.load(path, weights_only=False)
    change(checkpoint)
    torch.save(checkpoint, path)
    return path


def summing_in(sums):
    """In nnU-Net's float16, the weights near a window's edges are mostly rounding."""
    weights = predict_from_raw_data.compute_gaussian
    typed = functools.partial(weights, dtype=sums)
    typed.cache_clear = weights.cache_clear
    return mock.patch.multiple(
        predict_from_raw_data,
        compute_gaussian=typed,
        recursive_find_trainer_class_by_name=trainer_named,
    )


def nnunet_labels(folder, scan, output, folds=(0,), previous=None, sums=torch.float32, **settings):
    """`scan` is named CASE_0000.nii.gz. Gives the file that nnU-Net wrote in `output`."""
    with summing_in(sums), mock.patch.object(torch, "half", sums):
        predictor = predict_from_raw_data.nnUNetPredictor(
            device=torch.device("cpu"), allow_tqdm=False, **settings
        )
        predictor.initialize_from_trained_model_folder(str(folder), folds)
        output.mkdir(exist_ok=True)
        predictor.predict_from_files_sequential(
            [[str(scan)]], str(output), folder_with_segs_from_prev_stage=previous and str(previous)
        )
    return output / scan.name.replace("_0000", "")
