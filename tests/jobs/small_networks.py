"""Networks whose result depends on where a voxel lies in its window, so that no rule hides."""

import warnings

import nibabel
import numpy as np
import torch
from torch import nn


class Applies(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def segmenter(channels=1, classes=4, seed=0, rank=3):
    torch.manual_seed(seed)
    conv, norm = {2: (nn.Conv2d, nn.InstanceNorm2d), 3: (nn.Conv3d, nn.InstanceNorm3d)}[rank]
    layers = [conv(channels, 6, 3, padding=1), norm(6), nn.Tanh(), conv(6, classes, 3, padding=1)]
    return nn.Sequential(*layers).eval().requires_grad_(False)


def export(model, path, *shapes, open_axes=(), dtype=torch.float32):
    names = ["x", "y"][: len(shapes)]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(torch.zeros(shape, dtype=dtype) for shape in shapes),
            path,
            dynamo=False,
            input_names=names,
            dynamic_axes={name: {axis: f"{name}{axis}" for axis in open_axes} for name in names},
        )
    return path


def smooth_volume(shape, seed=0):
    torch.manual_seed(seed)
    coarse = torch.randn(1, 1, *(max(extent // 4, 2) for extent in shape))
    fine = nn.functional.interpolate(coarse, shape, mode="trilinear")[0, 0]
    return (300 * fine + 20 * torch.randn(shape) + 100).numpy()


def save(path, voxels, spacing=(1, 1, 1), affine=None):
    affine = np.diag([*spacing, 1]) if affine is None else affine
    nibabel.Nifti1Image(voxels, affine).to_filename(path)
    return path


def load(path):
    return np.asarray(nibabel.load(path).dataobj)
