"""Small models and scans, for tests of what is read and written."""

import numpy as np
import onnx
import pydicom
from onnx import helper, numpy_helper
from pydicom import uid

VOXELS = np.random.default_rng(0).integers(-900, 900, (5, 6, 7)).astype("i2")  # k, j, i
LEVELS = np.array([-600, -200, 200, 600], "f4")
# From i, j, k to LPS: a rotation about two axes.
DIRECTIONS = np.array([[0.8, -0.48, 0.36], [0.6, 0.64, -0.48], [0, 0.6, 0.8]])
SPACING = np.array([0.8, 0.9, 2.0])
ORIGIN = np.array([-12.5, 31.25, 7.0])
TO_LPS = np.vstack([np.c_[DIRECTIONS * SPACING, ORIGIN], [0, 0, 0, 1]])
TO_RAS = np.diag([-1, -1, 1, 1]) @ TO_LPS


def conv_model(path, weights, bias, *then):
    nodes = [helper.make_node("Conv", ["x", "w", "b"], ["y0"], auto_pad="SAME_UPPER")]
    nodes += [helper.make_node(op, [f"y{i}"], [f"y{i + 1}"]) for i, op in enumerate(then)]
    x = helper.make_tensor_value_info("x", 1, [1, weights.shape[1], "d", "h", "w"])
    constants = [
        numpy_helper.from_array(np.asarray(value, "f4"), name)
        for name, value in {"w": weights, "b": bias}.items()
    ]
    y = onnx.ValueInfoProto(name=f"y{len(then)}")
    graph = helper.make_graph(nodes, "test", [x], [y], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def nearest_level_model(path, channels=1, *then):
    """Its logits are logits_of() the first channel."""
    weights = np.zeros((len(LEVELS), channels, 1, 1, 1))
    weights[:, 0, 0, 0, 0] = LEVELS / 2**16
    return conv_model(path, weights, -(LEVELS**2 / 2 + LEVELS / 4) / 2**16, *then)


def logits_of(voxels):
    levels = LEVELS.reshape(-1, 1, 1, 1).astype("f8")
    return (levels * voxels - levels**2 / 2 - levels / 4) / 2**16


LABELS = logits_of(VOXELS).argmax(0)


def read(cuboid, *words, channels=1):
    """The voxels that a model gets, [channels, k, j, i]. The labels are left in l.nii."""
    model = nearest_level_model(cuboid.folder / "levels.onnx", channels)
    cuboid.said = cuboid("segment", model, *words, "-o", "l.nii", "--dump-prepared=x.npy").stderr
    return np.load(cuboid.folder / "x.npy")[0]


def refuses(cuboid, *words, saying, output="refused.nii"):
    model = nearest_level_model(cuboid.folder / "levels.onnx")
    cuboid.refuses("segment", model, *words, "-o", output, saying=saying)


def item(**attributes):
    result = pydicom.Dataset()
    result.update(attributes)
    return result


def decimals(values):
    return [f"{value:.6f}" for value in values]


def picture(pixels, **attributes):
    """A CT of [rows, columns] or [frames, rows, columns]."""
    result = item(
        SOPClassUID=uid.CTImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="CT",
        PatientName="Roe^Jane",
        PatientID="P4711",
        StudyInstanceUID="2.25.1",
        SeriesInstanceUID="2.25.2",
        FrameOfReferenceUID="2.25.3",
        SeriesNumber=2,
    )
    result.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    result.update(attributes)
    return result


def slices(voxels=VOXELS, places=None, **attributes):
    """`places` are each slice's i, j and k."""
    places = places or [(0, 0, k) for k in range(len(voxels))]
    plane = {
        "ImageOrientationPatient": decimals(DIRECTIONS.T[:2].ravel()),
        "PixelSpacing": decimals(SPACING[1::-1]),
        "SliceThickness": 3,
    }
    return [
        picture(
            pixels,
            ImagePositionPatient=decimals((TO_LPS @ [*place, 1])[:3]),
            InstanceNumber=len(voxels) - k,
            **plane | attributes,
        )
        for k, (pixels, place) in enumerate(zip(voxels, places, strict=True))
    ]


def enhanced(voxels=VOXELS, slopes=(1, 1, 1, 1, 1), order=(3, 0, 4, 1, 2)):
    flat = slices(voxels)
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=flat[0].ImageOrientationPatient)],
        PixelMeasuresSequence=[item(PixelSpacing=flat[0].PixelSpacing, SliceThickness=3)],
    )
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=flat[k].ImagePositionPatient)],
            PixelValueTransformationSequence=[item(RescaleSlope=slopes[k], RescaleIntercept=0)],
        )
        for k in order
    ]
    return picture(
        voxels[list(order)],
        SOPClassUID=uid.EnhancedCTImageStorage,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
    )


def save_series(folder, pictures, prefix="IM"):
    """Under names that are out of order, and have no ending."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{prefix}{7 * (k + 1) % 31}" for k in range(len(pictures))]
    for each, path in zip(pictures, paths, strict=True):
        each.save_as(path, enforce_file_format=True)
    return paths
