"""`segment` against MONAI's own transforms and sliding window."""

import subprocess

import nibabel
import numpy as np
import pytest
import torch
from monai import transforms
from monai.inferers import sliding_window_inference
from small_networks import export, load, save, segmenter, smooth_volume

pytestmark = pytest.mark.usefixtures("as_stored")

WINDOW = (12, 16, 10)
TILTED = np.array([[0, -0.8, 0.15, 9], [1.1, 0, 0, -4], [0, 0.04, 3, 2], [0, 0, 0, 1]])


@pytest.fixture
def model(tmp_path):
    return export(segmenter(), tmp_path / "net.onnx", (1, 1, *WINDOW), open_axes=(2, 3, 4))


def scores_of(cuboid, model, voxels, *flags):
    np.save(cuboid.folder / "scan.npy", voxels)
    report = cuboid.json("segment", model, "scan.npy", "-o", "l.npy", "--logits=s.npy", *flags)
    scores = np.load(cuboid.folder / "s.npy")
    if len(scores) > 1:
        np.testing.assert_array_equal(np.load(cuboid.folder / "l.npy"), scores.argmax(0))
    return scores, report


def monai_scores(network, voxels, **settings):
    batch = torch.from_numpy(voxels).reshape(1, -1, *voxels.shape[-3:])
    return sliding_window_inference(batch, WINDOW, 1, network, **settings)[0].numpy()


@pytest.mark.parametrize("shape", [(31, 37, 23), (5, 41, 7), (12, 16, 10), (13, 9, 160)])
@pytest.mark.parametrize("overlap, blend", [(0.25, "constant"), (0.6, "gaussian"), (0, "gaussian")])
def test_windows(cuboid, model, device, shape, overlap, blend):
    voxels = smooth_volume(shape) / 100
    flags = ["--window=12x16x10", f"--overlap={overlap}", f"--blend={blend}", device]
    expected = monai_scores(segmenter(), voxels, overlap=overlap, mode=blend)
    np.testing.assert_allclose(scores_of(cuboid, model, voxels, *flags)[0], expected, atol=1e-4)


def test_mirrors_and_models_are_averaged(cuboid, tmp_path, model, device):
    other = export(segmenter(seed=1), tmp_path / "other.onnx", (3, 1, *WINDOW))

    def both(x):
        flips = [(), (2,), (4,), (2, 4)]
        return sum(segmenter(seed=s)(x.flip(f)).flip(f) for f in flips for s in (0, 1)) / 8

    voxels = smooth_volume((17, 13, 23)) / 100
    flags = ["--window=12x16x10", "--mirror=0,2", "--ensemble", other, device]
    scores, report = scores_of(cuboid, model, voxels, *flags)
    np.testing.assert_allclose(scores, monai_scores(both, voxels), atol=1e-4)
    assert report["runs"] == 8 * report["windows"]


def test_a_channels_last_model_of_half_floats(cuboid, tmp_path, device):
    class Last(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = segmenter(2)

        def forward(self, x):
            return self.inner(x.float().movedim(-1, 1)).movedim(1, -1).half()

    model = export(Last(), tmp_path / "last.onnx", (1, *WINDOW, 2), dtype=torch.float16)
    voxels = np.stack([smooth_volume((19, 20, 21), seed) / 100 for seed in (0, 1)])
    expected = monai_scores(segmenter(2), voxels.astype("f2").astype("f4"))
    np.testing.assert_allclose(scores_of(cuboid, model, voxels, device)[0], expected, atol=2e-3)
    np.save(tmp_path / "bright.npy", voxels * 1e5)
    cuboid.refuses("segment", model, "bright.npy", "-o", "l.npy", device, saying=["float16"])


def test_labels_from_the_model_are_not_averaged(cuboid, tmp_path, device):
    class Labels(torch.nn.Module):
        def forward(self, x):
            return torch.where(x[:, 0] > x.mean(), 9, 1)

    model = export(Labels(), tmp_path / "labels.onnx", (1, 1, *WINDOW))
    save(tmp_path / "scan.nii", smooth_volume((30, 31, 32)))
    cuboid("segment", model, "scan.nii", "-o", "l.nii", "--overlap=0.5", "--spacing=1.3", device)
    assert set(np.unique(load(tmp_path / "l.nii"))) == {1, 9}
    cuboid.refuses("segment", model, "scan.nii", "-o", "m.nii", "--mirror", saying=["averaged"])


@pytest.mark.parametrize(
    "flag, intensity",
    [
        ("zscore", transforms.NormalizeIntensity()),
        ("zscore:nonzero", transforms.NormalizeIntensity(nonzero=True)),
        ("minmax", transforms.ScaleIntensity()),
        ("ct:-175,250", transforms.ScaleIntensityRange(-175, 250, 0, 1, clip=True)),
    ],
)
def test_a_whole_pipeline_on_thick_slices(cuboid, tmp_path, model, device, flag, intensity):
    voxels = smooth_volume((29, 37, 9))
    if "nonzero" not in flag:
        spacing, resample = "1.5x1.3x2", [transforms.Spacing((1.5, 1.3, 2))]
    else:  # what is exactly 0 after resampling depends on rounding
        spacing, resample = "none", []
        voxels[:9] = 0
    path = save(tmp_path / "scan.nii.gz", voxels, affine=TILTED)
    geometry = transforms.Compose([transforms.Orientation("RAS"), *resample])
    resampled = geometry(transforms.LoadImage(ensure_channel_first=True)(path))
    prepared = intensity(resampled.as_tensor()).numpy()
    scores = torch.from_numpy(monai_scores(segmenter(), prepared, overlap=0.5, mode="gaussian"))
    expected = geometry.inverse(type(resampled)(scores).copy_meta_from(resampled)).numpy()

    recipe = ["--orient=RAS", "--axes=ijk", f"--spacing={spacing}", f"--intensity={flag}"]
    windows = ["--window=12x16x10", "--overlap=0.5", "--blend=gaussian"]
    files = ["-o", "l.nii", "--logits=s.nii.gz", "--dump-prepared=p.npy"]
    cuboid("segment", model, path, *recipe, *windows, *files, device)
    np.testing.assert_allclose(np.load(tmp_path / "p.npy")[0], prepared, atol=1e-4)
    actual = load(tmp_path / "s.nii.gz")
    np.testing.assert_allclose(np.moveaxis(actual, -1, 0), expected, atol=1e-3)
    np.testing.assert_array_equal(load(tmp_path / "l.nii"), actual.argmax(-1))


def test_a_spacing_within_monais_tolerance_stays(cuboid, tmp_path, model):
    path = save(tmp_path / "scan.nii", smooth_volume((60, 20, 12)), (1.5008, 1.4993, 1.2))
    expected = transforms.Spacing(1.5)(transforms.LoadImage(ensure_channel_first=True)(path))
    flags = ["--axes=ijk", "--spacing=1.5", "--dump-prepared=p.npy"]
    cuboid("segment", model, path, "-o", "l.nii", *flags)
    np.testing.assert_allclose(np.load(tmp_path / "p.npy")[0], expected, atol=0.01)


def test_size_pads_and_crops_about_the_centre(cuboid, model, device):
    voxels = smooth_volume((15, 11, 20))
    resize = transforms.ResizeWithPadOrCrop((10, 16, 13))
    prepared = resize(torch.from_numpy(voxels)[None])
    scores = segmenter()(prepared.as_tensor()[None])[0]
    expected = resize.inverse(type(prepared)(scores).copy_meta_from(prepared)).numpy()
    dropped = (expected == 0).all(0)
    expected[1:, dropped] = -100
    actual, _ = scores_of(cuboid, model, voxels, "--size=10x16x13", "--crop-to-size", device)
    np.testing.assert_allclose(actual, expected, atol=1e-4)

    words = ["segment", model, "scan.npy", "-o", "l.npy", "--size=10x16x13", device]
    cuboid.refuses(*words, saying=["would drop", "--crop-to-size"])
    voxels[dropped] = 0
    actual, _ = scores_of(cuboid, model, voxels, "--size=10x16x13", device)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def variants(image):
    """The same voxels in the world, in every orientation, and in turn in every kind of file."""
    kinds = [
        (nibabel.Nifti1Image, "nii", "sform"),
        (nibabel.Nifti2Image, "nii.gz", "qform"),
        (nibabel.Nifti1Pair, "hdr", "both"),
        (nibabel.Nifti2Pair, "hdr.gz", "sform"),
        (nibabel.Nifti1Image, "nii.gz", "qform"),
    ]
    orders = [(0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)]
    for number in range(48):
        flips = [1 - 2 * (number >> axis & 1) for axis in range(3)]
        turned = image.as_reoriented(np.array([orders[number // 8], flips]).T)
        kind, ending, form = kinds[number % len(kinds)]
        stored = np.asarray(turned.dataobj)[(..., None) if number % 7 == 0 else ...]
        header = kind.header_class(endianness="<>"[number // 3 % 2])
        saved = kind((stored - 8) * 2, None, header, dtype=["i2", "f8", "i4"][number % 3])
        saved.header.set_slope_inter(0.5, 8)
        saved.set_qform(np.eye(4) if form == "both" else turned.affine, int(form != "sform"))
        saved.set_sform(turned.affine, int(form != "qform"))
        yield f"{number}", ending, saved


def test_every_variant_and_orientation_gives_the_same_labels(cuboid, tmp_path, model, device):
    image = nibabel.Nifti1Image(smooth_volume((21, 26, 9)).astype("i2"), TILTED)
    (tmp_path / "scans").mkdir()
    for name, ending, variant in variants(image):
        variant.to_filename(tmp_path / "scans" / f"{name}.{ending}")
    flags = ["--orient=LIA", "--spacing=1.25", "--intensity=zscore", "--window=12", device]
    flags.append("--reader=sform")  # some have a qform that says something else
    assert len(cuboid.json("segment", model, "scans", "-o", "labels", *flags)["cases"]) == 48
    first, *others = (
        nibabel.as_closest_canonical(nibabel.load(path)) for path in (tmp_path / "labels").iterdir()
    )
    assert len(np.unique(first.dataobj)) == 4
    for other in others:
        np.testing.assert_allclose(other.affine, first.affine, atol=1e-3)
        np.testing.assert_array_equal(other.dataobj, first.dataobj)


def test_tiles_do_not_change_the_result(cuboid, tmp_path, device):
    model = export(segmenter(classes=40), tmp_path / "many.onnx", (1, 1, *WINDOW))
    save(tmp_path / "scan.nii", smooth_volume((150, 141, 22)), (0.9, 1.2, 1.1))
    words = ["segment", model, "scan.nii", "--overlap=0.5", "--spacing=1", device]
    whole = cuboid.json(*words, "-o", "whole.nii")
    memory = whole["peak_bytes"] - 6_000_000
    tiled = cuboid.json(*words, "-o", "tiled.nii", f"--memory={memory}")
    assert whole["runs"] == whole["windows"] < tiled["runs"]
    assert tiled["peak_bytes"] <= memory
    np.testing.assert_array_equal(load(tmp_path / "tiled.nii"), load(tmp_path / "whole.nii"))
    cuboid.refuses(*words, "-o", "no.nii", "--memory=1M", saying=["--memory", "more is needed"])


def test_tiles_take_the_softmax_once(cuboid, tmp_path, device):
    model = export(segmenter(classes=40), tmp_path / "many.onnx", (1, 1, *WINDOW))
    save(tmp_path / "scan.nii", smooth_volume((60, 61, 30)), (0.9, 1.2, 1.1))
    words = ["segment", model, "scan.nii", "--spacing=1", "--invert=probabilities", device]
    whole = cuboid.json(*words, "-o", "whole.nii")
    tiled = cuboid.json(*words, "-o", "tiled.nii", f"--memory={whole['peak_bytes'] - 1_500_000}")
    assert whole["runs"] < tiled["runs"]
    np.testing.assert_array_equal(load(tmp_path / "tiled.nii"), load(tmp_path / "whole.nii"))


@pytest.mark.parametrize(
    "flags, saying",
    [
        (["--intensity=ct:0,9:pooled"], ":pooled only after"),
        (["--intensity=minmax:1,1"], "minmax:LOW,HIGH"),
        (["--crop-foreground=-1"], "a margin in voxels"),
        (["--steps=intensity; intensity ct:-2,-1,0,1; crop-foreground 0"], "no voxel is above 0"),
        (["--regions=1,2,3,4", "--region-order=0,1,2,2"], "each of the 4 --regions once"),
        (["--invert=cleaned-labels", "--logits=s.npy"], "--invert labels"),
    ],
)
def test_steps_for_bundles_refuse_what_has_no_meaning(cuboid, tmp_path, model, flags, saying):
    save(tmp_path / "scan.nii", smooth_volume(WINDOW))
    done = cuboid("segment", model, "scan.nii", "-o", "l.nii", *flags, status=None)
    assert done.returncode != 0
    assert saying in done.stderr


def test_a_flat_scan_holds_no_more_than_a_tall_one(cuboid, tmp_path):
    model = export(segmenter(), tmp_path / "net.onnx", (1, 1, 8, 8, 8))
    peaks = []
    for shape in ((40, 8, 400), (40, 400, 8)):
        scan = save(tmp_path / "scan.nii", smooth_volume(shape))
        peaks.append(cuboid.json("segment", model, scan, "-o", "l.nii")["peak_bytes"])
    assert peaks[1] == pytest.approx(peaks[0], abs=100_000)


def test_the_process_stays_within_its_memory(cuboid, tmp_path):
    # All the scores would take 1.7 GB, and one layer of windows 220 MB.
    model = export(torch.nn.Conv3d(1, 100, 1), tmp_path / "many.onnx", (1, 1, 32, 32, 32))
    save(tmp_path / "scan.nii.gz", smooth_volume((256, 256, 64)).astype("i2"))
    words = ["segment", model, "scan.nii.gz", "-o", "l.nii.gz", "--memory=200M", "--device=cpu"]
    measure = ["/usr/bin/time", "-f", "%M", "-o", tmp_path / "kib"]
    subprocess.run(
        [*measure, cuboid.program, *words, *cuboid.segment_flags], cwd=tmp_path, check=True
    )
    assert int((tmp_path / "kib").read_text()) <= 200 * 1024
