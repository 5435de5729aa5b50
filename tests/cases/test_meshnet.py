"""A published model on a real head scan. Neither is ours, so they lie beside the checkout."""

from pathlib import Path

import nibabel
import numpy as np
import pytest

REAL = Path(__file__).resolve().parents[3] / "shared" / "real"
SCAN = REAL / "t1-head" / "t1_crop.nii.gz"
MESHNET = REAL / "meshnet-onnx"

pytestmark = pytest.mark.skipif(not MESHNET.is_dir(), reason="needs ../shared/real")


def labels_and_reference(cuboid, *flags):
    model = MESHNET / "model.onnx"
    cuboid(
        "segment", model, SCAN, "-o", "labels.nii.gz", "--axes=kji", "--intensity=minmax", *flags
    )
    labels = nibabel.load(cuboid.folder / "labels.nii.gz")
    np.testing.assert_array_equal(labels.affine, nibabel.load(SCAN).affine)
    return np.asarray(labels.dataobj), np.asarray(nibabel.load(MESHNET / "labels.nii.gz").dataobj)


def test_cpu(cuboid):
    labels, reference = labels_and_reference(cuboid, "--device", "cpu")
    assert np.sum(labels != reference) <= 200


def test_gpu_in_fp32(gpu, cuboid):
    labels, reference = labels_and_reference(cuboid, "--device", "cuda")
    assert np.sum(labels != reference) <= 200


def test_gpu_in_fp16(gpu, cuboid):
    labels, reference = labels_and_reference(cuboid, "--device", "cuda", "--precision", "fp16")
    for label in range(3):
        found, wanted = labels == label, reference == label
        assert 2 * np.sum(found & wanted) / (found.sum() + wanted.sum()) >= 0.999
