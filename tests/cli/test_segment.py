"""`cuboid segment`, with nibabel as the judge of what a NIfTI file means."""

import gzip
import struct

import models
import nibabel
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("as_stored")

LABELS = np.random.default_rng(0).integers(0, 4, (5, 6, 7))
OBLIQUE = np.array([[0, 0.8, 1.8, -20], [-1.5, 0, 0, 31], [0, -0.6, 2.4, 7], [0, 0, 0, 1]])
FIRST, LAST = ["n", 1, "d", "h", "w"], ["n", "d", "h", "w", 1]
OUT = ["-o", "labels.nii.gz", "--device=cpu"]


def nearest(folder, levels=(0, 1, 2, 3), shape=FIRST, then=()):
    """A model that labels each voxel with the index of the nearest level."""
    levels = np.reshape(levels, (-1, 1, 1, 1) if shape[1] == 1 else -1)
    return models.affine(folder, shape, 2 * levels, -(levels**2), *then)


def scan(folder, data=None, name="scan.nii"):
    data = LABELS.astype("u1") if data is None else data
    nibabel.Nifti1Image(data, OBLIQUE).to_filename(folder / name)
    return folder / name


def patch(path, offset, form, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(form, content, offset, *values)
    path.write_bytes(content)


def segment(cuboid, model, *words):
    cuboid("segment", model, *words, *OUT)
    return np.asarray(nibabel.load(cuboid.folder / "labels.nii.gz").dataobj)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize(
    "kind, name",
    [
        (nibabel.Nifti1Image, "scan.nii"),
        (nibabel.Nifti2Image, "scan.nii.gz"),
        (nibabel.Nifti1Pair, "scan.hdr"),
        (nibabel.Nifti1Pair, "scan.img.gz"),
        (nibabel.Nifti2Pair, "scan.img"),
        (nibabel.AnalyzeImage, "scan.hdr"),
    ],
)
def test_containers(cuboid, tmp_path, kind, name, byte_order):
    image = kind(LABELS.astype("i2"), OBLIQUE, kind.header_class(endianness=byte_order))
    image.set_data_dtype("i2")
    image.to_filename(tmp_path / name)
    np.testing.assert_array_equal(segment(cuboid, nearest(tmp_path), name), LABELS)
    source, labels = (nibabel.load(tmp_path / each) for each in (name, "labels.nii.gz"))
    np.testing.assert_array_equal(labels.affine, source.affine)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"])
def test_voxel_types(cuboid, tmp_path, dtype):
    nibabel.Nifti1Image(LABELS.astype(dtype), OBLIQUE, dtype=dtype).to_filename(tmp_path / "s.nii")
    np.testing.assert_array_equal(segment(cuboid, nearest(tmp_path), "s.nii"), LABELS)


@pytest.mark.parametrize("codes", [(1, 0), (0, 2), (1, 4), (0, 0)])
def test_both_forms_are_kept_as_they_are(cuboid, tmp_path, codes):
    image = nibabel.Nifti1Image(LABELS.astype("u1"), None)
    image.set_qform(np.diag([-1, 2, 3, 1]), codes[0])
    image.set_sform(OBLIQUE, codes[1])
    image.header.set_xyzt_units("micron")
    image.to_filename(tmp_path / "scan.nii")
    cuboid("segment", nearest(tmp_path), "scan.nii", "-o", "labels.nii")
    source, labels = (nibabel.load(tmp_path / name).header for name in ("scan.nii", "labels.nii"))
    for field in ("qform_code", "sform_code", "pixdim", "xyzt_units"):
        np.testing.assert_array_equal(labels[field], source[field])
    np.testing.assert_array_equal(labels.get_qform(), source.get_qform())
    np.testing.assert_array_equal(labels.get_sform(), source.get_sform())


@pytest.mark.parametrize(
    "slope, intercept, expected", [(-1, 3, 3 - LABELS), (0, 2, LABELS), (np.nan, np.nan, LABELS)]
)
def test_scaling(cuboid, tmp_path, slope, intercept, expected):
    patch(scan(tmp_path), 112, "<ff", slope, intercept)
    np.testing.assert_array_equal(segment(cuboid, nearest(tmp_path), "scan.nii"), expected)


def test_an_extension_a_trailing_axis_and_two_gzip_members(cuboid, tmp_path):
    image = nibabel.Nifti1Image(LABELS.astype("u1")[..., None], OBLIQUE)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a note" * 50))
    content = image.to_bytes()
    (tmp_path / "s.nii.gz").write_bytes(gzip.compress(content[:100]) + gzip.compress(content[100:]))
    np.testing.assert_array_equal(segment(cuboid, nearest(tmp_path), "s.nii.gz"), LABELS)


@pytest.mark.parametrize("classes", [2, 256])
def test_gzip_of_many_pieces_that_pack_well_or_not_at_all(cuboid, tmp_path, classes):
    labels = np.random.default_rng(0).integers(0, classes, (200, 210, 220), "u1")
    labels[..., :50] = 0
    path = scan(tmp_path, labels, "s.nii.gz")
    model = models.identity(tmp_path, "f4", FIRST)
    found = segment(cuboid, model, path, "--scores=labels", "--threads=1")
    np.testing.assert_array_equal(found, labels)
    gzip.decompress((tmp_path / "labels.nii.gz").read_bytes())  # which holds it to its checksum
    patch(path, path.stat().st_size - 6, "B", path.read_bytes()[-6] ^ 1)
    cuboid.refuses("segment", model, path, "--scores=labels", *OUT, saying=["checksum"])


@pytest.mark.parametrize("shape", [FIRST, LAST, [1, 1, 7, 6, 5], [1, 7, 6, 5, 1]])
def test_layouts_with_models_and_engines(cuboid, tmp_path, shape):
    model = nearest(tmp_path, shape=shape)
    cuboid("build", model, "-o", "net.engine", "--device=cpu")
    for source in (model, "net.engine"):
        np.testing.assert_array_equal(segment(cuboid, source, scan(tmp_path)), LABELS)


@pytest.mark.parametrize("shape", [[1, 3, "d", "h", "w"], [1, "d", "h", "w", 3]])
def test_channels_come_from_several_scans_or_a_further_axis(cuboid, tmp_path, shape):
    data = np.random.default_rng(1).random((5, 6, 7, 3), "f4")
    model = models.identity(tmp_path, "f4", shape)
    singles = [scan(tmp_path, data[..., i], f"{i}.nii") for i in range(3)]
    for scans in (singles, [scan(tmp_path, data[:, :, :, None])]):
        np.testing.assert_array_equal(segment(cuboid, model, *scans), data.argmax(-1))
    cuboid.refuses("segment", model, singles[0], *OUT, saying=["3 channel", "has 1"])
    patch(singles[1], 292, "<f", OBLIQUE[0, 3] + 0.05)  # a twentieth of a voxel
    np.testing.assert_array_equal(segment(cuboid, model, *singles), data.argmax(-1))
    patch(singles[1], 292, "<f", OBLIQUE[0, 3] + 0.5)
    cuboid.refuses("segment", model, *singles, *OUT, saying=["1.nii", "resample"])


def test_a_thin_last_axis_is_not_taken_for_the_channels(cuboid, tmp_path):
    data = np.random.default_rng(1).random((2, 6, 7, 1, 3), "f4")
    nodes = [models.helper.make_node("Conv", ["x", "w"], ["y"])]
    ports, weights = [models.port("x", "f4", [1, 3, 7, 6, 2])], np.eye(4, 3, dtype="f4")
    model = models.save(tmp_path / "m.onnx", nodes, ports, ["y"], w=weights[..., None, None, None])
    labels = segment(cuboid, model, scan(tmp_path, data))
    np.testing.assert_array_equal(labels, data.argmax(-1)[..., 0])


def test_slices_are_not_taken_for_missing_channels(cuboid, tmp_path):
    model = models.identity(tmp_path, "f4", [1, 7, "d", "h", "w"])
    cuboid.refuses("segment", model, scan(tmp_path), *OUT, saying=["7 channel"])


@pytest.mark.parametrize("rule", ["minmax", "zscore"])
def test_intensity(cuboid, tmp_path, rule):
    values = np.arange(4)
    levels = values / 3 if rule == "minmax" else (values - LABELS.mean()) / LABELS.std()
    path = scan(tmp_path, (1000 + 50 * LABELS).astype("i2"))
    # The neighbours win unless the normalised value is right to within 0.005.
    model = nearest(tmp_path, np.concatenate([levels, levels - 0.01, levels + 0.01]))
    np.testing.assert_array_equal(segment(cuboid, model, path, "--intensity", rule), LABELS)


def test_nan_voxels_need_a_value(cuboid, tmp_path):
    model, path = nearest(tmp_path), scan(tmp_path, np.where(LABELS == 2, np.nan, LABELS))
    cuboid.refuses("segment", model, path, *OUT, saying=["scan.nii", "NaN", "--nan-as"])
    np.testing.assert_array_equal(segment(cuboid, model, path, "--nan-as=2"), LABELS)


def test_a_time_series_is_refused(cuboid, tmp_path):
    path = scan(tmp_path, np.ones((5, 6, 7, 9), "u1"))
    cuboid.refuses("segment", nearest(tmp_path), path, *OUT, saying=["time series of 9"])


def test_one_channel_of_unknown_meaning_needs_a_threshold(cuboid, tmp_path):
    model, path = models.affine(tmp_path, FIRST, 1, 0.25), scan(tmp_path)
    cuboid.refuses("segment", model, path, *OUT, saying=["--scores logits", "--threshold"])
    np.testing.assert_array_equal(segment(cuboid, model, path, "--threshold=3"), LABELS == 3)
    np.testing.assert_array_equal(segment(cuboid, model, path, "--scores=logits"), LABELS >= 0)
    np.testing.assert_array_equal(
        segment(cuboid, model, path, "--scores=probabilities"), LABELS > 0
    )
    cuboid.refuses("segment", model, path, *OUT, "--scores=labels", saying=["whole numbers"])


@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_model_may_give_labels_itself(cuboid, tmp_path, keepdims):
    model = nearest(tmp_path, then=[("ArgMax", {"axis": 1, "keepdims": keepdims})])
    np.testing.assert_array_equal(segment(cuboid, model, scan(tmp_path)), LABELS)


def test_more_than_256_classes(cuboid, tmp_path):
    path = scan(tmp_path, (99 * LABELS).astype("i2"))
    np.testing.assert_array_equal(segment(cuboid, nearest(tmp_path, range(300)), path), 99 * LABELS)


def test_the_report_counts_the_labels(cuboid, tmp_path):
    report = cuboid.json("segment", nearest(tmp_path), scan(tmp_path), *OUT)
    assert report["size"] == [5, 6, 7]
    assert [entry["voxels"] for entry in report["labels"]] == np.bincount(LABELS.ravel()).tolist()


def test_a_fixed_size_is_the_window_unless_the_shape_is_given(cuboid, tmp_path):
    model, path = nearest(tmp_path, shape=[1, 1, 4, 8, 4]), scan(tmp_path)
    np.testing.assert_array_equal(segment(cuboid, model, path), LABELS)
    cuboid.refuses("segment", model, path, *OUT, "--window=7x6x5", saying=["--shape x=1x1x7x6x5"])
    np.testing.assert_array_equal(segment(cuboid, model, path, "--shape=x=1x1x7x6x5"), LABELS)


def test_a_model_that_does_not_segment_is_refused(cuboid, tmp_path):
    path = scan(tmp_path)
    cuboid.refuses(
        "segment", models.identity(tmp_path, "f4", [1, 3]), path, *OUT, saying=["rank 5"]
    )
    pooled = nearest(tmp_path, then=[("GlobalAveragePool", {})])
    cuboid.refuses("segment", pooled, path, *OUT, saying=["[1,4,1,1,1]", "--outputs"])
    cuboid.refuses("segment", nearest(tmp_path, [0, np.nan]), path, *OUT, saying=["NaN"])


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz"])
def test_a_truncated_scan_is_refused(cuboid, tmp_path, name):
    path, model = scan(tmp_path, name=name), nearest(tmp_path)
    whole = path.read_bytes()
    for size in (20, len(whole) * 5 // 8, len(whole) - 1):
        path.write_bytes(whole[:size])
        cuboid.refuses("segment", model, name, *OUT, saying=[name, "truncated"])


@pytest.mark.parametrize(
    "change, word",
    [
        ((0, "<i", 7), "not a NIfTI"),
        ((40, "<h", 9), "9 axes"),
        ((42, "<h", -5), "-5"),
        ((40, "<5h", 4, 32767, 32767, 32767, 32767), "truncated"),
        ((40, "<6h", 5, 5, 6, 1, 2, 3), "one volume"),
        ((70, "<h", 128), "RGB"),
        ((70, "<h", 32), "complex"),
        ((108, "<f", np.nan), "damaged"),
        ((344, "4s", b"ni1"), ".hdr"),
    ],
)
def test_an_odd_header_is_refused(cuboid, tmp_path, change, word):
    patch(scan(tmp_path), *change)
    cuboid.refuses("segment", nearest(tmp_path), "scan.nii", *OUT, saying=["scan.nii", word])


def test_other_bad_input(cuboid, tmp_path):
    model, path = nearest(tmp_path), scan(tmp_path, np.ones((2, 2, 2), "u1"))
    cuboid.refuses("segment", model, path, *OUT, "--intensity=minmax", saying=["every voxel is 1"])
    cuboid.refuses("segment", model, path, "-o", "labels.png", saying=[".nii.gz"])
    cuboid.refuses("segment", model, path, "-o", "scan.nii", saying=["also an input"])
    cuboid.refuses("segment", model, "absent.nii", *OUT, saying=["absent.nii", "No such file"])
    nibabel.Nifti1Pair(LABELS.astype("u1"), OBLIQUE).to_filename(tmp_path / "pair.hdr")
    (tmp_path / "pair.img").unlink()
    cuboid.refuses("segment", model, "pair.hdr", *OUT, saying=["pair.img", "missing"])
