"""DICOM series and enhanced files, against pydicom; DICOM SEG, against highdicom."""

import shutil
import warnings
from pathlib import Path

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid
from scan_files import (
    LABELS,
    TO_RAS,
    VOXELS,
    enhanced,
    item,
    nearest_level_model,
    picture,
    read,
    refuses,
    save_series,
    slices,
)

pytestmark = pytest.mark.usefixtures("gdcm")

# Those in its wheel. get_testdata_file() would download the others.
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
# pydicom needs a further package for JPEG of 12 bits.
UNCOMPARED = ["JPEG-lossy", "JPGExtended"]


def affine_of_labels(cuboid):
    return nibabel.load(cuboid.folder / "l.nii").affine


@pytest.mark.filterwarnings("ignore")
def test_pydicoms_samples_are_read_as_it_reads_them_or_refused(cuboid, tmp_path):
    model = nearest_level_model(tmp_path / "net.onnx")
    causes = ["colour", "no scan", "truncated", "damaged", "is not a NumPy"]
    taken = []
    for path in sorted(SAMPLES.glob("*.dcm")):
        done = cuboid("segment", model, path, "-o", "l.nii", "--dump-prepared=x.npy", status=None)
        if done.returncode != 0:
            assert done.returncode == 1 and any(cause in done.stderr for cause in causes), path
            continue
        taken.append(path.stem)
        if path.stem in UNCOMPARED:
            continue
        sample = pydicom.dcmread(path)
        right = pydicom.pixels.apply_modality_lut(sample.pixel_array, sample)
        assert_array_equal(np.load(tmp_path / "x.npy").squeeze(), right, path.name)
    assert len(taken) == 18, taken


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGLSLossless,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_series_and_enhanced_files_in_each_syntax(cuboid, tmp_path, syntax):
    stored = (VOXELS + 1024).astype("u2")
    series, whole = slices(stored, RescaleIntercept=-1024, RescaleSlope=1), enhanced(stored)
    for each in (*series, whole):
        if syntax.is_compressed:
            each.compress(syntax)
        else:
            each.file_meta.TransferSyntaxUID = syntax
    save_series(tmp_path / "series", series)
    [path] = save_series(tmp_path / "enhanced", [whole])
    for scan, voxels in {"series": VOXELS, "enhanced": stored, path: stored}.items():
        assert_array_equal(read(cuboid, scan)[0], voxels)
        assert_allclose(affine_of_labels(cuboid), TO_RAS, atol=1e-4)
    path.write_bytes(path.read_bytes()[:-30])
    refuses(cuboid, path, saying=["truncated"])


def test_each_slice_has_its_own_scale(cuboid, tmp_path):
    slopes = (1, 0.5, 2, 0.25, 3)
    series = slices(Modality="PT", Units="BQML")
    for each, slope in zip(series, slopes, strict=True):
        each.update({"RescaleSlope": slope, "RescaleIntercept": 0})
    save_series(tmp_path / "enhanced", [enhanced(slopes=slopes)])
    save_series(tmp_path / "series", series)
    for scan in ("enhanced", "series"):
        assert_array_equal(read(cuboid, scan)[0], VOXELS * np.reshape(slopes, (5, 1, 1)))
    assert "not as SUV" in cuboid.said


def test_bits_that_are_not_stored_are_dropped(cuboid, tmp_path):
    save_series(tmp_path / "series", slices(VOXELS & 0xFFF | 0x5000, BitsStored=12, HighBit=11))
    assert_array_equal(read(cuboid, "series")[0], VOXELS)


def test_many_slices_are_shared_among_processes(cuboid, tmp_path):
    voxels = np.random.default_rng(2).integers(0, 900, (11, 512, 768)).astype("i2")
    save_series(tmp_path / "series", slices(voxels))
    assert_array_equal(read(cuboid, "series", "--threads=3")[0], voxels)


def test_a_folder_as_an_archive_exports_it(cuboid, tmp_path):
    study = tmp_path / "export" / "PA1" / "ST1"
    paths = save_series(study / "SE2", slices())
    shutil.copy(paths[0], study / "SE2" / "a copy")
    bare = pydicom.dcmread(paths[1])
    bare.preamble, bare.file_meta = None, pydicom.dataset.FileMetaDataset()
    bare.save_as(paths[1], implicit_vr=True)
    scout = slices(VOXELS[:2], SeriesInstanceUID="2.25.8", ImageType=["ORIGINAL", "", "LOCALIZER"])
    save_series(study / "SE1", [*scout, picture(VOXELS[0], SeriesInstanceUID="2.25.9")])
    for name in ("rtplan.dcm", "test-SR.dcm", "rtdose.dcm", "dicomdirtests/DICOMDIR"):
        shutil.copy(SAMPLES / name, tmp_path / "export")
    (study / "README.txt").write_text("text")
    (study / "SE2" / "LOCKFILE").touch()
    assert_array_equal(read(cuboid, "export")[0], VOXELS)
    assert "not 2 scout(s)" in cuboid.said and "ITK's order, LPS" in cuboid.said
    assert_array_equal(read(cuboid, "export", "--orient=LAS")[0], VOXELS[:, ::-1])
    assert "ITK's order" not in cuboid.said


def test_several_series_are_listed_and_chosen_from(cuboid, tmp_path):
    folder = tmp_path / "study"
    save_series(folder, slices(SeriesDescription="T1 axial"))
    other = {"SeriesInstanceUID": "2.25.7", "SeriesNumber": 10, "SeriesDescription": "for J. ROE"}
    for echo in (1, 2):
        save_series(folder, slices(VOXELS + echo, EchoNumbers=echo, **other), f"E{echo}_")
    lines = ['--series 2: CT, 7x6x5, "T1 axial"\n', "--series 10.2: CT, 7x6x5, EchoNumbers 2\n"]
    refuses(cuboid, "study", saying=["3 volumes", *lines])
    refuses(cuboid, "study", "--series=3", saying=['no series "3"', *lines])
    refuses(cuboid, "study", "--series=10", saying=["2 volumes"])
    assert_array_equal(read(cuboid, "study", "--series=2.25.2")[0], VOXELS)
    both = read(cuboid, "study", "study", "--series=10.2", "--series=T1 axial", channels=2)
    assert_array_equal(both, [VOXELS + 2, VOXELS])


def test_the_patient_is_in_no_report_and_no_other_format(cuboid, tmp_path):
    save_series(tmp_path / "in" / "a", slices())
    for prefix in ("1", "2"):
        series = slices(SeriesInstanceUID=f"2.25.{prefix}", SeriesDescription="p4711 Jane")
        save_series(tmp_path / "in" / "b", series, prefix)
    model = nearest_level_model(tmp_path / "net.onnx")
    flags = ["--output-ending=.nii", "--volumes=out/v.csv", "--json"]
    done = cuboid("segment", model, "in", "-o", "out", *flags, status=1)
    written = [(tmp_path / "out" / name).read_text("latin1") for name in ("a.nii", "v.csv")]
    assert "--series 2.2" in done.stdout
    for content in (done.stdout, done.stderr, *written):
        assert not any(part in content for part in ("Jane", "Roe", "p4711", "P4711"))


@pytest.mark.parametrize(
    "places, saying",
    [
        ([(0, 0, k) for k in (0, 1, 2, 5, 6)], ["a gap", "2 mm apart", "2 are missing"]),
        ([(0, 0, k) for k in (0, 1, 2, 3.6, 5.2)], ["uneven", "from 2 to 3.2 mm"]),
        ([(0, 0, k) for k in (0, 1, 1, 2, 3)], ["several of its slices lie at"]),
        ([(k % 2, 0, k) for k in range(5)], ["lie on no line"]),
    ],
)
def test_slices_that_make_no_grid_are_refused(cuboid, tmp_path, places, saying):
    save_series(tmp_path / "series", slices(places=places))
    refuses(cuboid, "series", saying=saying)


def test_a_tilted_gantry_keeps_its_shear(cuboid, tmp_path):
    save_series(tmp_path / "series", slices(places=[(0, k, k) for k in range(5)]))
    assert_array_equal(read(cuboid, "series")[0], VOXELS)
    assert "sheared by 24.2 degrees" in cuboid.said
    shear = np.eye(4)
    shear[1, 2] = 1
    assert_allclose(affine_of_labels(cuboid), TO_RAS @ shear, atol=1e-4)


@pytest.mark.parametrize(
    "attributes, saying",
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"]}, "mosaic"),
        ({"ModalityLUTSequence": [item()]}, "from a table"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "right angle"),
        ({"ImageOrientationPatient": None}, "make no volume"),
        ({"PixelSpacing": [1, 2, 3]}, "must be 2 number(s)"),
        ({"Rows": 60}, "not of the size"),
    ],
)
def test_what_would_be_read_wrongly_is_refused(cuboid, tmp_path, attributes, saying):
    save_series(tmp_path / "series", slices(**attributes))
    refuses(cuboid, "series", saying=[saying])


def test_without_gdcm_only_dicom_is_refused(cuboid, tmp_path, build, tmp_path_factory):
    tree = tmp_path_factory.mktemp("tree")
    for name in ("bin/cuboid", "lib/libcuboid.so.0"):
        (tree / name).parent.mkdir()
        shutil.copy(build / name, tree / name)
    cuboid.program = tree / "bin" / "cuboid"
    save_series(tmp_path / "series", slices())
    refuses(cuboid, "series", saying=["has no GDCM", "libgdcm-dev"])
    np.save(tmp_path / "scan.npy", VOXELS)
    assert_array_equal(read(cuboid, "scan.npy")[0], VOXELS)


def test_slices_are_not_channels(cuboid, tmp_path):
    paths = save_series(tmp_path / "series", slices())
    refuses(cuboid, *paths, saying=["give the folder"])


def test_a_last_slice_that_is_cut_anywhere_is_noticed(cuboid, tmp_path):
    content = save_series(tmp_path / "whole", slices())[-1].read_bytes()
    for size in range(len(content)):
        shutil.copytree(tmp_path / "whole", tmp_path / "in" / str(size))
        (tmp_path / "in" / str(size) / "IM4").write_bytes(content[:size])
    model = nearest_level_model(tmp_path / "net.onnx")
    report = cuboid.json("segment", model, "in", "-o", "out", status=1)
    assert report["cases"] == []
    assert all('"IM4"' in failure["error"] for failure in report["failures"])


def test_damage_never_crashes_the_caller(cuboid, tmp_path):
    """GDCM aborts on some of these."""
    random = np.random.default_rng(3)
    content = (SAMPLES / "MR_small_jpeg_ls_lossless.dcm").read_bytes()
    for case in range(60):
        damaged = np.frombuffer(content, "u1").copy()
        damaged[random.integers(132, 1600, 6)] = random.integers(0, 256, 6)
        (tmp_path / "in" / str(case)).mkdir(parents=True)
        damaged.tofile(tmp_path / "in" / str(case) / "slice")
    model = nearest_level_model(tmp_path / "net.onnx")
    report = cuboid.json("segment", model, "in", "-o", "out", status=1)
    assert len(report["cases"]) + len(report["failures"]) == 60
    assert any("GDCM cannot read it" in failure["error"] for failure in report["failures"])


@pytest.mark.parametrize("is_enhanced", [False, True])
def test_highdicom_reads_the_seg(cuboid, tmp_path, is_enhanced):
    series = [enhanced()] if is_enhanced else slices()
    for each in series:
        each.update({"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Röe^Jane"})
    save_series(tmp_path / "series", series)
    (tmp_path / "names.json").write_text('["air", "fat", "a\\\\b", "côte 肋"]', "utf-8")
    model = nearest_level_model(tmp_path / "net.onnx")
    for _ in range(2):  # the first result then lies among the slices
        cuboid("segment", model, "series", "-o", "series/seg.dcm", "--labels=names.json")

    with warnings.catch_warnings(action="error"):
        seg = highdicom.seg.segread(tmp_path / "series" / "seg.dcm")
        names = [seg.get_segment_description(n).segment_label for n in seg.segment_numbers]
    assert names == ["fat", "a/b", "côte 肋"]
    assert (seg.PatientName, seg.StudyInstanceUID) == ("Röe^Jane", "2.25.1")
    instances = [each.SOPInstanceUID for each in series]
    if is_enhanced:
        frames = [2, 4, 5, 1, 3]
        labels = seg.get_pixels_by_source_frame(instances[0], frames, combine_segments=True)
    else:
        labels = seg.get_pixels_by_source_instance(instances, combine_segments=True)
    assert_array_equal(labels, LABELS)
    volume = seg.get_volume(combine_segments=True)
    ijk = np.linalg.inv(TO_RAS) @ volume.get_affine("RAS")
    indices = np.indices(volume.array.shape).reshape(3, -1)
    i, j, k = np.rint(ijk[:3, :3] @ indices + ijk[:3, 3:]).astype(int)
    assert_array_equal(volume.array.ravel(), LABELS[k, j, i])


def test_a_seg_may_be_empty_but_needs_dicom_and_replaces_none(cuboid, tmp_path):
    series = slices(np.full_like(VOXELS, -600))
    shutil.copy(save_series(tmp_path / "series", series)[0], tmp_path / "slice.dcm")
    np.save(tmp_path / "scan.npy", VOXELS)
    refuses(cuboid, "scan.npy", output="seg.dcm", saying=["this scan is none"])
    refuses(cuboid, "series", output="slice.dcm", saying=["is there already"])
    cuboid("segment", "levels.onnx", "series", "-o", "out", "--output-ending=.dcm")
    assert not highdicom.seg.segread(tmp_path / "out" / "series.dcm").pixel_array.any()
