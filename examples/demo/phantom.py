"""The demo's scan and model, and the check of its result.

    phantom.py make FOLDER     writes scan.nii.gz, truth.nii.gz and tissues.onnx
    phantom.py score FOLDER    compares labels.nii.gz with the truth

The scan is a noisy synthetic head of three tissues. The network's weights are designed, not
trained: three 3D convolutions average the noise away, and a fourth scores each tissue by how near
the result is to that tissue's brightness.
"""

import argparse
import sys
from pathlib import Path

import nibabel
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

TISSUES = {"background": 0.15, "outer": 0.4, "inner": 0.62, "lesion": 0.85}
BRIGHTNESS = np.array(list(TISSUES.values()), np.float32)
SIZE = (96, 112, 80)
NOISE = 0.1
LEAST_DICE = 0.9


def make_truth() -> NDArray[np.uint8]:
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, extent) for extent in SIZE), indexing="ij")
    radius = np.sqrt(x**2 + y**2 + z**2)
    folds = 0.05 * np.sin(9 * x) * np.sin(9 * y) * np.sin(9 * z)
    truth = np.zeros(SIZE, np.uint8)
    truth[radius < 0.9] = 1
    truth[radius + folds < 0.65] = 2
    truth[(x - 0.2) ** 2 + (y + 0.15) ** 2 + z**2 < 0.25**2] = 3
    return truth


def make_model() -> onnx.ModelProto:
    taps = np.array([0.25, 0.5, 0.25], np.float32)
    weights = {
        "blur": np.einsum("i,j,k->ijk", taps, taps, taps)[None, None],
        # The nearest brightness b has the largest 2bx - b^2.
        "slope": 2 * BRIGHTNESS.reshape(-1, 1, 1, 1, 1),
        "offset": -(BRIGHTNESS**2),
    }
    nodes, last = [], "scan"
    for name in ("blur1", "blur2", "blur3"):
        nodes.append(helper.make_node("Conv", [last, "blur"], [name], name, pads=[1] * 6))
        last = f"{name}_relu"
        nodes.append(helper.make_node("Relu", [name], [last], last))
    nodes.append(helper.make_node("Conv", [last, "slope", "offset"], ["scores"], "classify"))

    def volume(name: str, channels: int) -> onnx.ValueInfoProto:
        shape: list[str | int] = ["batch", channels, "depth", "height", "width"]
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    initializers = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(
        nodes, "tissues", [volume("scan", 1)], [volume("scores", len(TISSUES))], initializers
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def make(folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    truth = make_truth()
    noisy = BRIGHTNESS[truth] + np.random.default_rng(0).normal(0, NOISE, SIZE)
    scan = np.round(1000 * noisy.clip(0, 1)).astype(np.int16)
    affine = np.diag([1.5, 1.5, 2.0, 1.0])
    nibabel.Nifti1Image(scan, affine).to_filename(folder / "scan.nii.gz")
    nibabel.Nifti1Image(truth, affine).to_filename(folder / "truth.nii.gz")
    onnx.save(make_model(), folder / "tissues.onnx")
    print(f"Made a synthetic scan and a small 3D network in {folder}")
    return 0


def score(folder: Path) -> int:
    labels, truth = (
        nibabel.Nifti1Image.from_filename(folder / name).get_fdata()
        for name in ("labels.nii.gz", "truth.nii.gz")
    )
    worst = 1.0
    for label, tissue in enumerate(TISSUES):
        found, wanted = labels == label, truth == label
        dice = 2 * np.sum(found & wanted) / (found.sum() + wanted.sum())
        print(f"{tissue:<10}  Dice {dice:.3f} against the truth")
        worst = min(worst, dice)
    return 0 if worst >= LEAST_DICE else 1


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("step", choices=["make", "score"])
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    return make(options.folder) if options.step == "make" else score(options.folder)


if __name__ == "__main__":
    sys.exit(main())
