"""The benchmark workloads: networks with seeded random weights, and the size of their inputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import networks
import torch
from torch import Tensor, nn


def _torchvision(name: str) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        import torchvision

        return torchvision.models.get_model(name, weights=None)

    return make


def _swin_unetr() -> nn.Module:
    from monai.networks.nets.swin_unetr import SwinUNETR

    return SwinUNETR(in_channels=1, out_channels=14, feature_size=48)


def _unetr() -> nn.Module:
    from monai.networks.nets.unetr import UNETR

    return UNETR(in_channels=1, out_channels=14, img_size=96)


class _VideoClassifier(nn.Module):
    """One of transformers' families, at its usual size, with the classes of Kinetics."""

    def __init__(self, family: str) -> None:
        from transformers import AutoConfig, AutoModelForVideoClassification

        super().__init__()
        config = AutoConfig.for_model(family, num_labels=400)
        self.classifier = AutoModelForVideoClassification.from_config(config)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(x).logits


def _transformers(family: str) -> Callable[[], nn.Module]:
    return lambda: _VideoClassifier(family)


def _resenc_unet() -> nn.Module:
    """nnU-Net's residual-encoder preset, with as many classes as a whole-body CT model."""
    from dynamic_network_architectures.architectures.unet import ResidualEncoderUNet

    return ResidualEncoderUNet(
        input_channels=1,
        n_stages=6,
        features_per_stage=[32, 64, 128, 256, 320, 320],
        conv_op=nn.Conv3d,
        kernel_sizes=3,
        strides=[1, 2, 2, 2, 2, 2],
        n_blocks_per_stage=[1, 3, 4, 6, 6, 6],
        num_classes=118,
        n_conv_per_stage_decoder=[1] * 5,
        conv_bias=True,
        norm_op=nn.InstanceNorm3d,
        norm_op_kwargs={"eps": 1e-5, "affine": True},
        nonlin=nn.LeakyReLU,
        nonlin_kwargs={"inplace": True},
    )


class _WanDecoder(nn.Module):
    def __init__(self) -> None:
        from diffusers import AutoencoderKLWan

        super().__init__()
        self.autoencoder: Any = AutoencoderKLWan()

    def forward(self, x: Tensor) -> Tensor:
        return self.autoencoder.decode(x, return_dict=False)[0]


@dataclass(frozen=True)
class Workload:
    make: Callable[[], nn.Module]
    shapes: dict[str, tuple[int, ...]]
    has_open_extents: bool = False
    needs_dynamo: bool = False  # the peers cannot run the tracer's file
    can_replay: bool = True  # a CUDA graph cannot hold a call that copies from the host


WORKLOADS = {
    "i3d": Workload(networks.i3d, {"x": (1, 3, 64, 224, 224)}),
    "c3d": Workload(networks.c3d, {"x": (8, 3, 16, 112, 112)}),
    "r3d_18": Workload(_torchvision("r3d_18"), {"x": (1, 3, 16, 112, 112)}),
    "r2plus1d_18": Workload(_torchvision("r2plus1d_18"), {"x": (8, 3, 16, 112, 112)}),
    "x3d_m": Workload(networks.x3d_m, {"x": (8, 3, 16, 224, 224)}),
    "slowfast_r50": Workload(
        networks.SlowFast, {"slow": (4, 3, 8, 256, 256), "fast": (4, 3, 32, 256, 256)}
    ),
    "unet3d": Workload(networks.UNet3d, {"x": (1, 1, 128, 128, 128)}),
    "segresnet": Workload(networks.SegResNet, {"x": (1, 4, 128, 128, 128)}),
    "resnet50": Workload(_torchvision("resnet50"), {"x": (1, 3, 224, 224)}),
    # Other networks and sizes, to see that the gain carries.
    "s3d": Workload(_torchvision("s3d"), {"x": (1, 3, 64, 224, 224)}),
    "mc3_18": Workload(_torchvision("mc3_18"), {"x": (8, 3, 16, 112, 112)}),
    "mednext": Workload(networks.MedNeXt, {"x": (1, 1, 128, 128, 128)}),
    "i3d_batch_3": Workload(networks.i3d, {"x": (3, 3, 64, 224, 224)}),
    "unet3d_96x160x160": Workload(networks.UNet3d, {"x": (1, 1, 96, 160, 160)}),
    "unet3d_any_size": Workload(networks.UNet3d, {"x": (1, 1, 128, 128, 128)}, True),
}
# As their own packages define and initialise them: MONAI, torchvision and transformers.
TRANSFORMERS = {
    "swin_unetr": Workload(_swin_unetr, {"x": (1, 1, 96, 96, 96)}),
    "swin3d_t": Workload(_torchvision("swin3d_t"), {"x": (1, 3, 32, 224, 224)}),
    "videomae_b": Workload(
        _transformers("videomae"), {"x": (4, 16, 3, 224, 224)}, can_replay=False
    ),
    "mvit_v2_s": Workload(
        _torchvision("mvit_v2_s"), {"x": (1, 3, 16, 224, 224)}, needs_dynamo=True, can_replay=False
    ),
}
MODERN = TRANSFORMERS | {
    "resenc_unet": Workload(_resenc_unet, {"x": (1, 1, 128, 128, 128)}),
    "wan_decoder": Workload(_WanDecoder, {"x": (1, 16, 3, 60, 104)}, needs_dynamo=True),
    # Other transformers, to see that the gain carries.
    "unetr": Workload(_unetr, {"x": (1, 1, 96, 96, 96)}),
    "timesformer": Workload(_transformers("timesformer"), {"x": (4, 8, 3, 224, 224)}),
    # In a capture, transformers gives it a mask, which costs far more than the host's calls.
    "vivit": Workload(_transformers("vivit"), {"x": (1, 32, 3, 224, 224)}, can_replay=False),
    "vjepa2_l": Workload(_transformers("vjepa2"), {"x": (1, 16, 3, 256, 256)}),
}
WORKLOADS |= MODERN


def load(name: str, seed: int = 0) -> tuple[nn.Module, dict[str, Tensor]]:
    """The network in eval mode, with weights that keep activations in a trained network's range."""
    torch.manual_seed(seed)
    model = WORKLOADS[name].make().eval()
    norms = (nn.BatchNorm2d, nn.BatchNorm3d, nn.InstanceNorm3d, nn.GroupNorm)
    for layer in () if name in MODERN else model.modules():
        if isinstance(layer, (nn.Conv2d, nn.Conv3d, nn.Linear)):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, norms):
            nn.init.uniform_(layer.weight, 0.5, 1.0)
            nn.init.normal_(layer.bias, 0.0, 0.2)
        if isinstance(layer, (nn.BatchNorm2d, nn.BatchNorm3d)):
            layer.running_mean.normal_(0.0, 0.2)
            layer.running_var.uniform_(0.5, 1.5)
    inputs = {key: torch.randn(shape) for key, shape in WORKLOADS[name].shapes.items()}
    return model.requires_grad_(False), inputs


def export(name: str, model: nn.Module, inputs: dict[str, Tensor], path: Path) -> None:
    extents = {2: "depth", 3: "height", 4: "width"}
    torch.onnx.export(
        model,
        tuple(inputs.values()),
        path,
        dynamo=WORKLOADS[name].needs_dynamo,
        opset_version=20 if WORKLOADS[name].needs_dynamo else 17,
        verbose=False,
        input_names=list(inputs),
        output_names=["y"],
        dynamic_axes=dict.fromkeys(inputs, extents) if WORKLOADS[name].has_open_extents else None,
    )
