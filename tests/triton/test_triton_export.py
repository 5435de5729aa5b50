"""What `export --for triton` writes and refuses. No server runs here."""

from functools import partial

import onnx
import onnx.parser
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


def batches(cuboid, body, kind="float"):
    """Whether a model from x, which is [n, 4, 4], to y is batched."""
    model = onnx.parser.parse_model(
        f'<opset_import: ["" : 17]> g ({kind}[n,4,4] x) => (y) {{ {body} }}'
    )
    onnx.save(model, cuboid.folder / "net.onnx")
    return cuboid.json("export", "net.onnx", *EXPORT, "--device=cpu")["max_batch_size"] > 0


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>() "


SIZE = "n = Shape<end = 1>(x) "
MIXING = {
    "softmax": "y = Softmax<axis = 0>(x)",
    "count": SIZE + "f = Cast<to = 1>(n) y = Div(x, f)",
    "reversed": ints("a", -1) + ints("b", -(2**40)) + ints("c", 0) + "y = Slice(x, a, b, c, a)",
    "attention": "t = Transpose<perm = [1, 0, 2]>(x) u = Transpose<perm = [1, 2, 0]>(x) "
    "s = MatMul(t, u) v = MatMul(s, t) y = Transpose<perm = [1, 0, 2]>(v)",
    "shuffled": "s = Shape(x) t = Transpose<perm = [1, 0, 2]>(x) y = Reshape(t, s)",
    "pooled": "t = Transpose<perm = [1, 2, 0]>(x) "
    "p = MaxPool<kernel_shape = [3], pads = [1, 1]>(t) y = Transpose<perm = [2, 0, 1]>(p)",
    "gathered": "i = Cast<to = 7>(x) y = GatherElements<axis = 0>(x, i)",
    "recurrent": "w = Constant<value = float[1,1,4] {1,2,3,4}>() "
    "r = Constant<value = float[1,1,1] {1}>() y = RNN<hidden_size = 1>(x, w, r)",
}
INDEPENDENT = {
    "attention": "t = Transpose<perm = [0, 2, 1]>(x) s = MatMul(x, t) y = Softmax(s)",
    "folded_frames": ints("rows", -1, 4)
    + ints("back", 4, -1, 4)
    + "t = Transpose<perm = [1, 0, 2]>(x) f = Reshape(t, rows) s = Softmax(f) "
    "u = Reshape(s, back) y = Transpose<perm = [1, 0, 2]>(u)",
    "table": "w = Constant<value_floats = [1.0, 2.0]>() i = Cast<to = 7>(x) y = Gather(w, i)",
    "recurrent": "w = Constant<value = float[1,1,4] {1,2,3,4}>() "
    "r = Constant<value = float[1,1,1] {1}>() y = RNN<hidden_size = 1, layout = 1>(x, w, r)",
}


@pytest.mark.parametrize("name", MIXING)
def test_the_graph_shows_that_items_mix(cuboid, name):
    assert not batches(cuboid, MIXING[name])


@pytest.mark.parametrize("name", INDEPENDENT)
def test_the_graph_shows_that_items_are_independent(cuboid, name):
    assert batches(cuboid, INDEPENDENT[name])


def test_integer_items_that_mix_are_not_batched(cuboid):
    body = "f = Cast<to = 1>(x) m = ReduceMax<keepdims = 0>(f) y = Div(f, m)"
    assert not batches(cuboid, body, "int16")


def test_a_stripped_engine_shows_nothing(cuboid, tmp_path):
    cuboid("build", models.volumes(tmp_path / "v.onnx"), "-o", "e", "--target=sm_80", "--strip")
    assert "will not be batched: --strip" in cuboid("export", "e", *EXPORT).stderr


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
def test_ordinary_networks_are_batched(cuboid, cases, model):
    assert cuboid.json("export", cases / model, *EXPORT, "--device=cpu")["max_batch_size"] == 8


def test_an_engine_with_gpu_plans_asks_for_a_gpu(cuboid, tmp_path):
    cuboid("build", models.volumes(tmp_path / "v.onnx"), "-o", "my côte.engine", "--target=sm_80")
    assert cuboid.json("export", "my côte.engine", *EXPORT)["model"] == "my_c__te"
    folder = tmp_path / "models" / "my_c__te"
    assert "KIND_GPU" in (folder / "config.pbtxt").read_text()
    engine = (tmp_path / "my côte.engine").read_bytes()
    assert (folder / "1" / "model.engine").read_bytes() == engine


def test_another_precision_is_not_ignored(cuboid, tmp_path):
    cuboid("build", models.volumes(tmp_path / "v.onnx"), "-o", "v.engine", "--precision=fp16")
    cuboid.refuses("export", "v.engine", *EXPORT, "--outputs=peak", saying=["v.engine"])
    cuboid.refuses("export", "v.engine", *EXPORT, "--precision=fp32", saying=["cuboid build"])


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
