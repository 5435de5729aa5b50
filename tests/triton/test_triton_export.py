"""What `export --for triton` writes and refuses. No server runs here."""

from functools import partial

import pytest
import served_models as models
from served_models import port

EXPORT = ["--for=triton", "-o", "models"]


@pytest.mark.parametrize(
    "write",
    [
        models.running_sum,
        partial(models.running_sum, reverse=1),
        models.faintly_mixed,
        models.scaled_if_large,
    ],
    ids=["earlier_items", "later_items", "faintly", "past_a_threshold"],
)
def test_items_that_mix_are_never_batched(cuboid, tmp_path, device, write):
    done = cuboid("export", write(tmp_path / "net.onnx"), *EXPORT, device)
    assert "will not be batched: an item's result depends on the others" in done.stderr
    config = (tmp_path / "models" / "net" / "config.pbtxt").read_text()
    assert "max_batch_size: 0" in config and "dynamic_batching" not in config


@pytest.mark.parametrize(
    "model",
    [
        "onnx_dynamic_shapes/model.onnx",
        "keras_v3_unet3d_any_size/model.keras",
        "keras_conv3d_classifier_h5/model.h5",
        "keras_timedistributed_lstm_h5/model.h5",
        "keras_resnet50_narrow_h5/model.h5",
    ],
)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_ordinary_networks_are_batched(cuboid, cases, device, model, precision):
    if (device, precision) == ("--device=cpu", "fp16"):
        device = "--threads=1"  # the CPU has one precision, but two ways to share out its work
    report = cuboid.json("export", cases / model, *EXPORT, device, "--precision", precision)
    assert report["max_batch_size"] == 8


def test_an_engine_with_gpu_plans_asks_for_a_gpu(cuboid, tmp_path):
    cuboid("build", models.volumes(tmp_path / "v.onnx"), "-o", "my côte.engine", "--target=sm_80")
    assert cuboid.json("export", "my côte.engine", *EXPORT)["model"] == "my_c__te"
    folder = tmp_path / "models" / "my_c__te"
    assert "KIND_GPU" in (folder / "config.pbtxt").read_text()
    engine = (tmp_path / "my côte.engine").read_bytes()
    assert (folder / "1" / "model.engine").read_bytes() == engine


def test_an_older_model_is_kept(cuboid, tmp_path):
    words = ["export", models.volumes(tmp_path / "v.onnx"), *EXPORT, "--device=cpu"]
    cuboid(*words)
    cuboid.refuses(*words, saying=["models/v", "is there already"])


@pytest.mark.parametrize("byte", [b"\0", b"\xff"])
def test_a_name_that_triton_cannot_carry_is_refused(cuboid, tmp_path, byte):
    model = models.copies(tmp_path / "net.onnx", [port("odd#name", "f4", [2])])
    model.write_bytes(model.read_bytes().replace(b"odd#", b"odd" + byte))
    cuboid.refuses("export", model, *EXPORT, "--device=cpu", saying=[f"odd\\{byte[0]:03o}name"])
    assert not (tmp_path / "models").exists()
