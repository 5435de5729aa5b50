"""A published model on a real head scan."""

import nibabel
import numpy as np


def labels_and_reference(real, cuboid, *flags):
    scan, model = real / "t1-head" / "t1_crop.nii.gz", real / "meshnet-onnx" / "model.onnx"
    cuboid(
        "segment", model, scan, "-o", "labels.nii.gz", "--axes=kji", "--intensity=minmax", *flags
    )
    labels = nibabel.load(cuboid.folder / "labels.nii.gz")
    np.testing.assert_array_equal(labels.affine, nibabel.load(scan).affine)
    return np.asarray(labels.dataobj), np.asarray(
        nibabel.load(model.parent / "labels.nii.gz").dataobj
    )


def test_cpu(real, cuboid):
    labels, reference = labels_and_reference(real, cuboid, "--device", "cpu")
    assert np.sum(labels != reference) <= 200


def test_gpu_in_fp32(gpu, real, cuboid):
    labels, reference = labels_and_reference(real, cuboid, "--device", "cuda")
    assert np.sum(labels != reference) <= 200


def test_gpu_in_fp16(gpu, real, cuboid):
    labels, reference = labels_and_reference(
        real, cuboid, "--device", "cuda", "--precision", "fp16"
    )
    for label in range(3):
        found, wanted = labels == label, reference == label
        assert 2 * np.sum(found & wanted) / (found.sum() + wanted.sum()) >= 0.999
