"""NRRD, MetaImage and MGZ, against SimpleITK and nibabel."""

import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from scan_files import (
    DIRECTIONS,
    LABELS,
    ORIGIN,
    SPACING,
    TO_LPS,
    TO_RAS,
    VOXELS,
    conv_model,
    decimals,
    nearest_level_model,
    read,
    refuses,
)

RAW = VOXELS.tobytes()
NRRD = "NRRD0004\ntype: short\ndimension: 3\nsizes: 7 6 5\nendian: little\n"
META = "ObjectType = Image\nNDims = 3\nDimSize = 7 6 5\nElementType = MET_SHORT\n"


def oblique(voxels=VOXELS):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(SPACING)
    image.SetOrigin(ORIGIN)
    image.SetDirection(DIRECTIONS.ravel())
    return image


def write_with_itk_as_dicom(image, folder, compressor):
    folder.mkdir()
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    writer.SetImageIO("GDCMImageIO")
    writer.SetUseCompression(bool(compressor))
    writer.SetCompressor(compressor)
    for k in range(image.GetDepth()):
        plane = image[:, :, k]
        tags = {
            "0008|0060": "CT",
            "0008|0018": f"2.25.4{k}",
            "0020|000e": "2.25.2",
            "0020|0032": "\\".join(decimals(image.TransformIndexToPhysicalPoint((0, 0, k)))),
            "0020|0037": "\\".join(decimals(DIRECTIONS.T[:2].ravel())),
        }
        for tag, value in tags.items():
            plane.SetMetaData(tag, value)
        writer.SetFileName(folder / f"{k}.dcm")
        writer.Execute(plane)


def load(path):
    """The labels [k, j, i] and their affine to RAS, as the format's usual tool reads them."""
    if path.suffix in (".mgz", ".mgh"):
        image = nibabel.MGHImage.from_bytes(
            gzip.decompress(path.read_bytes()) if path.suffix == ".mgz" else path.read_bytes()
        )
        return np.asarray(image.dataobj).T, image.affine
    image = sitk.ReadImage(path)
    to_lps = np.eye(4)
    to_lps[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    to_lps[:3, 3] = image.GetOrigin()
    return sitk.GetArrayFromImage(image), np.diag([-1, -1, 1, 1]) @ to_lps


def test_one_oblique_scan_gives_one_label_map_in_every_format(cuboid, tmp_path, gdcm):
    random = np.random.default_rng(1)
    voxels = random.integers(-900, 900, (15, 18, 21)).astype("i2")
    model = conv_model(tmp_path / "net.onnx", random.normal(size=(4, 1, 3, 3, 3)), np.zeros(4))
    scans = tmp_path / "in"
    scans.mkdir()
    expected = {"mgh.mgz", "mgz.mgz"}
    for ending in ("mgh", "mgz"):  # SimpleITK has no MGZ
        nibabel.MGHImage(voxels.T, TO_RAS).to_filename(scans / f"{ending}.{ending}")
    endings = {"nii": "nii.gz", "nrrd": "nrrd", "nhdr": "nrrd", "mha": "mha", "mhd": "mha"}
    for ending, written in endings.items():
        for packed in (False, True):
            sitk.WriteImage(oblique(voxels), scans / f"{ending}{packed}.{ending}", packed)
            expected.add(f"{ending}{packed}.{written}")
    for compressor in ("", "JPEG", "JPEG2000"):
        write_with_itk_as_dicom(oblique(voxels), scans / f"dicom{compressor}", compressor)
        expected.add(f"dicom{compressor}.nii.gz")

    flags = ["--axes=ijk", "--orient=RAS", "--spacing=1.2", "--intensity=zscore"]
    report = cuboid.json("segment", model, "in", "-o", "out", *flags)
    assert {path.name for path in (tmp_path / "out").iterdir()} == expected
    right, _ = load(tmp_path / "out" / "niiFalse.nii.gz")
    assert len(np.unique(right)) == 4
    for case in report["cases"]:
        labels, affine = load(tmp_path / case["output"])
        assert_array_equal(labels, right, case["output"])
        assert_allclose(affine, TO_RAS, atol=1e-4, err_msg=case["output"])
        ml = sum(label["ml"] for label in case["labels"])
        assert ml == pytest.approx(voxels.size * SPACING.prod() / 1000)


@pytest.mark.parametrize("ending", ["nii", "nrrd", "mha", "mgz", "mgh"])
@pytest.mark.parametrize("source", ["nii", "nrrd"])
def test_labels_land_on_their_scan_in_any_format(cuboid, tmp_path, source, ending):
    """The scan is left-handed, and its labels need 16 bits."""
    image = oblique(VOXELS + 900)
    image.SetDirection((DIRECTIONS * [1, -1, 1]).ravel())
    sitk.WriteImage(image, tmp_path / f"scan.{source}")
    model = conv_model(tmp_path / "same.onnx", np.ones((1, 1, 1, 1, 1)), [0])
    for _ in range(2):  # the second replaces the first
        cuboid("segment", model, f"scan.{source}", "-o", f"l.{ending}", "--scores=labels")
    labels, affine = load(tmp_path / f"l.{ending}")
    assert_array_equal(labels, VOXELS + 900)
    assert_allclose(affine, TO_RAS * [1, -1, 1, 1], atol=1e-4)
    if ending == "nii":
        assert_allclose(nibabel.load(tmp_path / "l.nii").get_qform(), affine, atol=1e-4)


@pytest.mark.parametrize("ending", ["nrrd", "mha", "mgz"])
def test_labels_never_replace_another_scan(cuboid, tmp_path, ending):
    np.save(tmp_path / "scan.npy", VOXELS)
    if ending == "mgz":
        nibabel.MGHImage(VOXELS.astype("u1"), TO_RAS).to_filename(tmp_path / "other.mgz")
    else:
        sitk.WriteImage(oblique(VOXELS.astype("u1")), tmp_path / f"other.{ending}")
    refuses(cuboid, "scan.npy", output=f"other.{ending}", saying=["is there already"])


@pytest.mark.parametrize(
    "content",
    [
        f"{NRRD}encoding: raw\n\n".replace("\n", "\r\n").encode() + RAW,
        f"{NRRD}encoding: raw\n\n".replace("little", "big").encode() + VOXELS.byteswap().tobytes(),
        f"{NRRD}encoding: raw\n# a: comment\nsizes:=its own\nline skip: 2\n\na\nb\n".encode() + RAW,
        f"{NRRD}encoding: raw\nbyte skip: -1\n\nanything".encode() + RAW,
        f"{NRRD}encoding: gz\nbyteskip: 3\n\n".encode() + gzip.compress(b"abc" + RAW, mtime=0),
        f"{NRRD}encoding: ASCII\n\n{' '.join(map(str, VOXELS.ravel()))}\n".encode(),
        f"{META}ElementByteOrderMSB = True\nElementDataFile = LOCAL\n".encode()
        + VOXELS.byteswap().tobytes(),
        f"{META}HeaderSize = -1\nElementDataFile = Local\nanything".encode() + RAW,
        f"{META}BinaryData = False\nElementDataFile = LOCAL\n".encode()
        + " ".join(map(str, VOXELS.ravel())).encode(),
    ],
    ids=range(9),
)
def test_the_ways_to_store_voxels(cuboid, tmp_path, content):
    (tmp_path / "scan").write_bytes(content)
    assert_array_equal(read(cuboid, "scan")[0], VOXELS)


@pytest.mark.parametrize("space, signs", [("RAS", [-1, -1, 1]), ("LAS", [1, -1, 1])])
def test_nrrd_in_other_spaces_and_units(cuboid, tmp_path, space, signs):
    vectors = [str(tuple(map(float, 1000 * column * signs))) for column in TO_LPS[:3].T]
    fields = (
        f"space: {space}\nspace directions: {' '.join(vectors[:3])}\nspace origin: {vectors[3]}\n"
        'space units: "microns" "microns" "microns"\nencoding: raw\n\n'
    )
    (tmp_path / "scan.nrrd").write_bytes((NRRD + fields).encode() + RAW)
    read(cuboid, "scan.nrrd")
    assert_allclose(nibabel.load(tmp_path / "l.nii").affine, TO_RAS, atol=1e-4)
    cuboid("segment", "levels.onnx", "scan.nrrd", "-o", "l.nrrd")
    assert_allclose(load(tmp_path / "l.nrrd")[1], load(tmp_path / "scan.nrrd")[1])


@pytest.mark.parametrize("ending", ["nrrd", "mha"])
def test_vectors_and_times_become_channels(cuboid, tmp_path, ending):
    parts = [oblique(), oblique(VOXELS[::-1])]
    for image in (sitk.Compose(parts), sitk.JoinSeries(parts)):
        sitk.WriteImage(image, tmp_path / f"scan.{ending}")
        assert_array_equal(read(cuboid, f"scan.{ending}", channels=2), [VOXELS, VOXELS[::-1]])
        assert ("time series" in cuboid.said) == (image.GetDimension() == 4)
        assert_allclose(load(tmp_path / "l.nii")[1], TO_RAS, atol=1e-4)
    sitk.WriteImage(oblique()[:, :, 1], tmp_path / f"flat.{ending}")
    assert_array_equal(read(cuboid, f"flat.{ending}")[0], VOXELS[1:2])


def test_channels_may_differ_in_format_but_not_in_place(cuboid, tmp_path):
    image = oblique()
    sitk.WriteImage(image, tmp_path / "a.nrrd")
    sitk.WriteImage(image, tmp_path / "b.nii")
    image.SetOrigin(ORIGIN + 1)
    sitk.WriteImage(image, tmp_path / "c.mha")
    read(cuboid, "a.nrrd", "b.nii", channels=2)
    assert_array_equal(load(tmp_path / "l.nii")[0], LABELS)
    cuboid.refuses("segment", "levels.onnx", "a.nrrd", "c.mha", "-o", "l.nii", saying=["apart"])


def test_what_a_header_does_not_say_is_not_made_up(cuboid, tmp_path):
    (tmp_path / "bare.nrrd").write_bytes(f"{NRRD}encoding: raw\n\n".encode() + RAW)
    (tmp_path / "spaced.nrrd").write_bytes(
        f"{NRRD}encoding: raw\nspacings: 1 2 3\n\n".encode() + RAW
    )
    refuses(cuboid, "bare.nrrd", "--spacing=2", saying=["no orientation or spacing"])
    refuses(cuboid, "spaced.nrrd", "--orient=RAS", saying=["gives no orientation"])
    for name, ml in {"bare.nrrd": None, "spaced.nrrd": 0.006 * (LABELS == 0).sum()}.items():
        report = cuboid.json("segment", "levels.onnx", name, "-o", "l.nrrd")
        assert report["labels"][0]["ml"] == pytest.approx(ml)


@pytest.mark.parametrize(
    "start", [f"{NRRD}encoding: raw\ndata file: ", f"{META}ElementDataFile = "], ids=["nrrd", "mhd"]
)
def test_a_header_reaches_only_the_files_beside_it(cuboid, tmp_path, start):
    folder = tmp_path / "download"
    (folder / "inner").mkdir(parents=True)
    for path in ("private", "download/inner/private", "download/.private", "download/the voxels"):
        (tmp_path / path).write_bytes(RAW)
    (folder / "link").symlink_to(tmp_path / "private")
    for name in ("../private", tmp_path / "private", "inner/private", ".private", "link"):
        (folder / "scan").write_text(f"{start}{name}\n")
        refuses(cuboid, "download/scan", saying=["outside the header's folder"])
    (folder / "scan").write_text(f"{start}./the voxels\n")
    assert_array_equal(read(cuboid, "download/scan")[0], VOXELS)


@pytest.mark.parametrize(
    "content, saying",
    [
        (f"{NRRD}encoding: raw\n\n".encode() + RAW[:-1], "truncated"),
        (f"{NRRD}encoding: gzip\n\n".encode() + gzip.compress(RAW)[:-9], "truncated"),
        (f"{NRRD}encoding: gzip\n\n".encode(), "nothing follows"),
        (f"{NRRD}encoding: bzip2\n\n".encode(), "raw, gzip or ascii"),
        (f"{NRRD}encoding: raw\nsizes: 5 6 7\n\n".encode() + RAW, "two different values"),
        (f"{NRRD}encoding: raw\ndata file: LIST\na.raw\n".encode(), "list of files"),
        (f"{NRRD}encoding: gzip\n\n".replace("7 6 5", "9999 9999 9999").encode(), "the limit"),
        (NRRD.encode() + b"#" * 2**24, "the limit of 16"),
        (f"{META}CompressedData = True\nElementDataFile = LOCAL\n".encode() + RAW, "damaged"),
        (f"{META}ElementSpacing = 1 1\nElementDataFile = LOCAL\n".encode() + RAW, "3 numbers"),
        (META.encode(), "ElementDataFile"),
        (nibabel.MGHImage(VOXELS, TO_RAS).to_bytes()[:400], "truncated"),
        (b"GIF89a", "not a NumPy, NIfTI, NRRD, MetaImage, DICOM or MGZ file"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_told_its_fault(cuboid, tmp_path, content, saying):
    (tmp_path / "scan").write_bytes(content)
    refuses(cuboid, "scan", saying=[saying])


def test_a_folders_labels_take_another_format_on_request(cuboid, tmp_path):
    (tmp_path / "in").mkdir()
    for channel in range(2):
        sitk.WriteImage(oblique(), tmp_path / "in" / f"case_{channel:04}.mha")
    model = nearest_level_model(tmp_path / "net.onnx", 2)
    cuboid("segment", model, "in", "-o", "out", "--output-ending=nrrd")
    assert_array_equal(load(tmp_path / "out" / "case.nrrd")[0], LABELS)
    cuboid.refuses("segment", model, "in", "-o", "out", "--output-ending=.mhd", saying=[".mha"])
