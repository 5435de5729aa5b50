"""Headers whose sform, qform and pixdim disagree, against the tools that train models."""

import nibabel
import numpy as np
import pytest
import SimpleITK
from monai import transforms
from nnunetv2.imageio.nibabel_reader_writer import NibabelIOWithReorient
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIOWithReorient
from small_networks import export, segmenter

SHAPE = (20, 21, 22)
QFORM = np.diag([-1.0, 2, 3, 1])
SHEARED = np.array([[1.0, 0, 0, 0], [0, -2, 1.5, 0], [0, 0, 3, 0], [0, 0, 0, 1]])
SFORMS = {
    "flipped": np.diag([1.0, -2, 3, 1]),
    "scaled": np.diag([1.2, -2.4, 3.3, 1]),
    "scaled and RAS": np.diag([1.2, 2.4, 3.3, 1]),
    "sheared": SHEARED,
}
HEADERS = [(name, *codes, "mm") for name in SFORMS for codes in [(1, 1), (1, 2), (0, 2)]]
HEADERS += [("flipped", 0, 0, "mm"), ("flipped", 1, 0, "micron"), ("flipped", 1, 1, "meter")]


def by_nnunet(reader):
    def read(path):
        voxels, facts = reader().read_images([str(path)])
        return voxels[0].T, facts["spacing"][::-1]

    return read


def by_monai(path):
    image = transforms.Orientation("RAS")(transforms.LoadImage(ensure_channel_first=True)(path))
    return image[0].numpy(), image.pixdim.numpy()


READERS = {
    "monai": by_monai,
    "nibabel": by_nnunet(NibabelIOWithReorient),
    "simpleitk": by_nnunet(SimpleITKIOWithReorient),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "net.onnx"
    return export(segmenter(), path, (1, 1, 4, 4, 4), open_axes=(2, 3, 4))


def write(path, name, qform_code, sform_code, units):
    image = nibabel.Nifti1Image(np.arange(np.prod(SHAPE), dtype="f4").reshape(SHAPE), None)
    image.header.set_qform(QFORM, qform_code)
    image.header.set_sform(SFORMS[name], sform_code)
    image.header.set_xyzt_units(units)
    image.to_filename(path)
    return path


def prepared(cuboid, model, *flags):
    words = ["segment", model, "scan.nii", "-o", "l.nii", "--dump-prepared=p.npy", "--device=cpu"]
    report = cuboid.json(*words, "--no-tune", "--axes=ijk", "--intensity=none", *flags)
    voxel_ml = sum(label["ml"] for label in report["labels"]) / np.prod(SHAPE)
    return np.load(cuboid.folder / "p.npy")[0, 0], voxel_ml


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("header", HEADERS, ids=str)
def test_each_reader_is_followed(cuboid, tmp_path, model, reader, header):
    SimpleITK.ProcessObject_SetGlobalWarningDisplay(False)
    if (reader, *header[:2]) == ("simpleitk", "sheared", 0):
        pytest.skip("SimpleITK refuses it")
    voxels, spacing = READERS[reader](write(tmp_path / "scan.nii", *header))
    # At the tool's own spacing, nothing is resampled.
    flags = [f"--reader={reader}", "--orient=RAS", "--spacing", "x".join(map(str, spacing))]
    ours, voxel_ml = prepared(cuboid, model, *flags, "--rule=nnunet")
    np.testing.assert_array_equal(ours, voxels)
    if header[-1] == "mm" and header[1] > 0:
        assert voxel_ml == pytest.approx(np.prod(spacing) / 1000)


def test_a_rule_names_its_tool(cuboid, tmp_path, model):
    write(tmp_path / "scan.nii", "flipped", 1, 0, "micron")
    for flags in (["--rule=monai", "--spacing=1x2x3"], ["--spacing=0.001x0.002x0.003"]):
        voxels, voxel_ml = prepared(cuboid, model, *flags)
        assert voxels.shape == SHAPE and voxel_ml == pytest.approx(6e-12)
    write(tmp_path / "scan.nii", "scaled", 1, 2, "mm")
    for flags in (["--rule=monai"], ["--rule=nnunet"], []):
        assert prepared(cuboid, model, "--spacing=1x2x3", *flags)[0].shape == SHAPE


def test_a_missing_orientation_is_not_made_up(cuboid, tmp_path, model):
    write(tmp_path / "scan.nii", "flipped", 0, 0, "mm")
    words = ["segment", model, "scan.nii", "-o", "l.nii", "--axes=ijk", "--intensity=none"]
    cuboid.refuses(*words, "--orient=RAS", saying=["no orientation", "--reader nibabel"])


def test_a_sheared_scan_is_not_resampled_in_monais_name(cuboid, tmp_path, model):
    image = nibabel.Nifti1Image(np.ones(SHAPE, "f4"), SHEARED)
    image.to_filename(tmp_path / "scan.nii")
    words = ["segment", model, "scan.nii", "-o", "l.nii", "--axes=ijk", "--intensity=none"]
    flags = ["--rule=monai", "--spacing=2x2x2"]
    cuboid.refuses(*words, *flags, saying=["right angles", "--reader nibabel"])
    assert prepared(cuboid, model, *flags, "--reader=nibabel")[0].shape[0] == 10
