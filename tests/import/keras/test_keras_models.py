"""Models that Keras wrote, against Keras's results."""

import nibabel
import numpy as np
import pytest


@pytest.mark.parametrize("archive", ["current", "keras_3.15", "keras_3.3"])
def test_models(run_cases, models, archive):
    run_cases(models / archive)


def test_engines(run_cases, models):
    run_cases(models / "current", "--engine")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_on_a_gpu(gpu, run_cases, models, precision):
    flags = ["--device", "cuda", "--precision", precision, "--timeout", "600"]
    run_cases(models / "current", "*_keras", "*_2_h5", *flags)


@pytest.mark.parametrize(
    "case",
    ["unet3d_h5", "resnet50_narrow_h5", "mobilenet2d_h5", "v3_unet3d_any_size", "v3_convlstm2d"],
)
def test_a_channels_last_model_has_no_transposes(cuboid, cases, case):
    (model,) = (cases / f"keras_{case}").glob("model.*")
    layers = cuboid.json("inspect", model)["loaded"]["layers"]
    assert any(layer["op"].startswith("Conv") for layer in layers)
    assert [layer for layer in layers if "Transpose" in layer["op"].replace("ConvT", "")] == []


def test_published_meshnet(real, cuboid):
    scan = np.asarray(nibabel.load(real / "t1-head" / "t1_crop.nii.gz").dataobj).T
    window = scan[None, None, 96:160, 80:144, 96:160].astype(np.float32) / 255
    np.save(cuboid.folder / "window.npy", window)
    model = real / "meshnet-keras" / "model30_3class.h5"
    cuboid("run", model, "--input", "window.npy", "-o", "logits.npy")
    logits = np.load(cuboid.folder / "logits.npy")[0, :, ::3, ::3, ::3]
    expected = np.load(real / "meshnet-keras" / "window_logits_every3.npy")
    assert np.abs(logits - expected).max() <= 1e-3 * np.abs(expected).max()
