"""segment() on an array with its affine."""

import nibabel
import numpy as np
import pytest
from onnx import helper, numpy_helper

import cuboid

AFFINE = np.array([[0, -0.8, 0.1, 9], [1.1, 0, 0, -4], [0, 0.04, 2, 2], [0, 0, 0, 1]])
RECIPE = {"axes": "ijk", "orient": "RAS", "spacing": 1.3, "intensity": "zscore", "reader": "sform"}


@pytest.fixture(scope="module")
def job():
    weights = np.random.default_rng(0).normal(size=(4, 2, 3, 3, 3)).astype("f4")
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], ["y"], auto_pad="SAME_UPPER")],
        "test",
        [helper.make_tensor_value_info("x", 1, [1, 2, 8, 8, 8])],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    return cuboid.Job(model, device="cpu", tune=False, **RECIPE)


@pytest.mark.parametrize("dtype", [">i2", "f2", "f8", "?"])
def test_an_array_gives_the_labels_of_its_files(job, tmp_path, dtype):
    scan = np.random.default_rng(1).integers(0, 9, (2, 9, 12, 7)).astype(dtype)
    paths = [tmp_path / f"{channel}.nii" for channel in range(2)]
    for channel, path in zip(scan, paths, strict=True):
        nibabel.Nifti1Image(channel.astype("f4"), AFFINE).to_filename(path)
    job.segment(paths, tmp_path / "right.nii")
    right = np.asarray(nibabel.load(tmp_path / "right.nii").dataobj)
    assert len(np.unique(right)) == 4
    np.testing.assert_array_equal(job.segment(scan, affine=AFFINE), right)
    report = job.segment(scan, tmp_path / "l.nii", affine=AFFINE)
    assert report["size"] == [9, 12, 7]
    np.testing.assert_allclose(nibabel.load(tmp_path / "l.nii").affine, AFFINE, atol=1e-6)


@pytest.mark.parametrize(
    "shape, affine, saying",
    [
        ((8, 8), AFFINE, "must be real numbers"),
        ((2, 8, 8, 8), AFFINE.T, "last row"),
        ((2, 8, 8, 8), np.diag([1, 0, 1, 1]), "flat"),
        ((8, 8, 8), AFFINE, "the scan has 1"),
    ],
)
def test_what_is_no_scan_is_refused(job, shape, affine, saying):
    with pytest.raises(cuboid.InvalidError, match=saying):
        job.segment(np.ones(shape), affine=affine)
