#!/usr/bin/env python3
"""Times two full-size detectors, each as one engine, beside PyTorch with no flag on either side.

Needs torch, torchvision, monai, onnx and the package cuboid.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import networks
import torch
from monai.apps.detection.networks import retinanet_detector, retinanet_network
from monai.apps.detection.utils.anchor_utils import AnchorGeneratorWithAnchorShape
from monai.networks.nets.resnet import ResNet
from torch import Tensor, nn
from torchvision.ops import RoIAlign

import cuboid

Found = tuple[Tensor, Tensor]  # which boxes, and a row of numbers for each


class Actions(nn.Module):
    """SlowFast-R50, with the head that scores 80 actions for each person's box."""

    def __init__(self) -> None:
        super().__init__()
        self.net = networks.SlowFast()
        self.align = RoIAlign(7, 1 / 32, 0, aligned=True)
        self.classes = nn.Linear(self.net.head.in_features, 80)

    def forward(self, slow: Tensor, fast: Tensor, boxes: Tensor) -> Found:
        features = torch.cat([each.mean(2) for each in self.net.features(slow, fast)], 1)
        return boxes[:, 1], self.classes(self.align(features, boxes).amax((2, 3)))


def actions() -> tuple[nn.Module, tuple[Tensor, ...]]:
    corners = 128 * torch.rand(8, 2)
    boxes = torch.cat([torch.zeros(8, 1), corners, corners + 40 + 80 * torch.rand(8, 2)], 1)
    clip = torch.randn(1, 3, 32, 256, 256)
    return Actions(), (clip[:, :, ::4].contiguous(), clip, boxes)


class Nodules(nn.Module):
    """MONAI's RetinaNet as its lung bundle shapes it. It gives the boxes that score enough."""

    def __init__(self, scan: Tensor) -> None:
        super().__init__()
        widths = [64, 128, 256, 512]
        backbone = ResNet("bottleneck", [3, 4, 6, 3], widths, 3, 1, conv1_t_stride=(2, 2, 1))
        features = retinanet_network.resnet_fpn_feature_extractor(backbone, 3, False, [1, 2])
        self.net = retinanet_network.RetinaNet(3, 1, 3, features, size_divisible=[16, 16, 8])
        self.net.eval().to(scan.device)
        shapes = AnchorGeneratorWithAnchorShape([1, 2, 4], [[6, 8, 4], [8, 6, 5], [10, 10, 6]])
        self.detector = retinanet_detector.RetinaNetDetector(self.net, shapes)
        levels = self.net(scan)["classification"]
        self.anchors = shapes(scan, levels)[0]
        # Random weights find nothing at a usual threshold.
        self.least = float(self.detector._reshape_maps(levels).flatten().topk(300).values[-1])

    def forward(self, scan: Tensor) -> Found:
        heads = {key: self.detector._reshape_maps(maps)[0] for key, maps in self.net(scan).items()}
        boxes = self.detector.box_coder.decode_single(heads["box_regression"], self.anchors)
        places = torch.where(heads["classification"][:, 0] > self.least)[0]
        return places, torch.cat([boxes, heads["classification"].sigmoid()], 1)[places]


def nodules(device: str) -> tuple[nn.Module, tuple[Tensor, ...]]:
    scan = torch.randn(1, 1, 192, 192, 80, device=device)
    return Nodules(scan), (scan,)


def median_ms(call: Callable[[], Found], repeats: int) -> float:
    times = []
    for _ in range(2 * repeats):
        start = time.perf_counter()
        call()[1].cpu()
        times.append(time.perf_counter() - start)
    return statistics.median(times[repeats:]) * 1e3


def agreement(ours: Found, theirs: Found) -> str:
    mine, others = (ours[0][:, None] == theirs[0]).nonzero().T
    error = (ours[1][mine] - theirs[1][others]).norm() / theirs[1][others].norm()
    return f"{len(ours[0])} and {len(theirs[0])} boxes, {len(mine)} in both, error {error:.1e}"


def compare(name: str, device: str, repeats: int) -> None:
    torch.manual_seed(0)
    module, inputs = actions() if name == "slowfast" else nodules(device)
    module, inputs = module.eval().to(device), tuple(each.to(device) for each in inputs)
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(module, inputs, Path(folder, "net.onnx"), dynamo=False)
        engine = cuboid.build(Path(folder, "net.onnx"), device=device)
    ours = median_ms(lambda: engine(*inputs), repeats)
    theirs = median_ms(lambda: module(*inputs), repeats)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        equal = agreement(engine(*inputs), module(*inputs))
    print(f"{name}: cuboid {ours:.2f} ms, PyTorch {theirs:.2f} ms; {equal}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detectors", nargs="+", choices=["slowfast", "retinanet"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--repeats", type=int, default=20)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    for name in options.detectors:
        compare(name, options.device, options.repeats)


if __name__ == "__main__":
    main()
