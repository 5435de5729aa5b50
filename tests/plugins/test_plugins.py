import os

import numpy as np
import onnx
import pytest

HEADER = '<ir_version: 9, opset_import: ["": 17, "com.example": 1, "test": 1]>'
SHIFTED_CONV = """
net (float[N, 4, T, 5, 6] x) => (float y) <float[12, 4, 1, 1, 1] w, float[12] gain> {
  wide = Conv(x, w)
  last = Transpose<perm = [0, 2, 3, 4, 1]>(wide)
  moved = com.example.TemporalShift<fold = 4>(last, gain)
  y = Relu(moved)
}"""
PEAK = """
net (float[N, 3] x) => (float y, int64 n) {
  flat, n = test.Peak(x)
  y = Concat<axis = 0>(flat, flat)
}"""
random = np.random.default_rng(5)
WEIGHTS = {
    "w": random.normal(size=(12, 4, 1, 1, 1)).astype("f"),
    "gain": random.normal(size=12).astype("f"),
}


def shifted(x, gain, fold):
    moved, y = x.shape[-1] // fold, x.copy()
    y[..., : 2 * moved] = 0
    y[:, :-1, ..., :moved] = x[:, 1:, ..., :moved]
    y[:, 1:, ..., moved : 2 * moved] = x[:, :-1, ..., moved : 2 * moved]
    return y * gain


@pytest.fixture
def example(build):
    return f"--plugin={build}/lib/libtemporal_shift.so"


@pytest.fixture
def operators(build):
    return f"--plugin={build}/lib/libtest_operators.so"


@pytest.fixture
def save(tmp_path):
    def save(text):
        model = onnx.parser.parse_model(HEADER + text)
        for info in model.graph.value_info:
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(WEIGHTS[info.name], info.name)
            )
        onnx.save(model, tmp_path / "m.onnx")

    return save


@pytest.fixture
def run(cuboid, tmp_path):
    def run(model, x, *flags):
        np.save(tmp_path / "x.npy", x)
        cuboid("run", model, "--input=x.npy", "-o", "out.npz", *flags)
        return dict(np.load(tmp_path / "out.npz"))

    return run


@pytest.fixture(params=["cpu fp32", "cuda fp32", "cuda fp16"])
def place(request):
    device, precision = request.param.split()
    if device == "cuda":
        request.getfixturevalue("gpu")
    return f"--device={device}", f"--precision={precision}"


def test_the_example_runs_between_layers_at_any_size(cuboid, save, run, example, place):
    save(SHIFTED_CONV)
    cuboid("build", "m.onnx", "-o", "m.engine", example, *place)
    needed = [example] if "--device=cpu" in place else []  # an engine holds the GPU code
    for batch, frames in [(1, 1), (2, 7)]:
        x = random.normal(size=(batch, 4, frames, 5, 6)).astype("f")
        wide = np.einsum("ncthw,kc->nthwk", x, WEIGHTS["w"].reshape(12, 4))
        np.testing.assert_allclose(
            run("m.engine", x, *place, *needed)["y"],
            np.maximum(shifted(wide, WEIGHTS["gain"], 4), 0),
            atol=3e-2 if "--precision=fp16" in place else 1e-5,
        )


def test_launches_run_in_order_with_scratch_and_two_outputs(cuboid, save, run, operators, place):
    save(PEAK)
    cuboid("build", "m.onnx", "-o", "m.engine", operators, *place)
    x = random.normal(size=(50, 3)).astype("f")
    result = run("m.engine", x, operators, *place)
    np.testing.assert_array_equal(result["y"], np.tile(x.ravel() - x.max(), 2))
    assert result["n"] == 150


def test_a_half_model_keeps_its_type(save, run, operators):
    save(PEAK.replace("float", "float16"))
    y = run("m.onnx", np.array([[1, 4, 2]], "e"), operators)["y"]
    assert (y.dtype, y.tolist()) == (np.float16, [-3, 0, -2] * 2)


@pytest.mark.parametrize("file", ["m.keras", "m.h5"])
def test_a_custom_keras_layer_gets_its_settings_and_weights(
    cuboid, run, example, tmp_path, monkeypatch, file
):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    keras = pytest.importorskip("keras")

    class TemporalShift(keras.layers.Layer):
        def __init__(self, fold, **settings):
            super().__init__(**settings)
            self.fold = fold

        def build(self, shape):
            self.gain = self.add_weight(shape=shape[-1:], initializer="random_normal", name="gain")

        def call(self, x):
            return x * self.gain  # only its shape matters here

    inner = keras.Sequential([keras.Input((5, 9)), TemporalShift(4)])
    model = keras.Sequential([keras.Input((5, 2)), keras.layers.Dense(9), TemporalShift(3), inner])
    model.save(tmp_path / file)
    kernel, bias, first, second = model.get_weights()
    x = random.normal(size=(2, 5, 2)).astype("f")
    cuboid.refuses("build", file, "-o", "x", saying=["TemporalShift", "--plugin"])
    (y,) = run(file, x, example, "--device=cpu").values()
    np.testing.assert_allclose(
        y, shifted(shifted(x @ kernel + bias, first, 3), second, 4), atol=1e-7
    )


def test_an_engine_names_the_plugin_that_it_needs(cuboid, save, operators):
    save(PEAK)
    cuboid.refuses("build", "m.onnx", "-o", "m.engine", saying=["Peak", "--plugin"])
    cuboid("build", "m.onnx", "-o", "m.engine", operators, "--device=cpu")
    assert cuboid.json("inspect", "m.engine")["plugins"] == [
        {"op": "test::Peak", "version": 1, "library": "libtest_operators.so"}
    ]
    assert "test::Peak" in cuboid("inspect", "m.engine").stdout
    bench = "bench", "m.engine", "--device=cpu"
    cuboid.refuses(*bench, saying=["--plugin libtest_operators.so"])
    newer = os.environ | {"PEAK_VERSION": "2"}
    cuboid.refuses(*bench, operators, saying=["version 1", "version 2"], env=newer)


def test_an_engine_is_lowered_for_a_gpu_without_the_library(cuboid, save, example):
    save(SHIFTED_CONV)
    cuboid("build", "m.onnx", "-o", "cpu.engine", example, "--device=cpu")
    report = cuboid.json("build", "cpu.engine", "-o", "gpu.engine", "--target=sm_75,sm_90")
    for plan in report["plans"]:
        assert "plugin" in [layer["tactic"] for layer in plan["layers"]]


@pytest.mark.parametrize(
    ("old", "new", "saying"),
    [
        ("fold = 4", "fold = 1", "2 or more"),
        ("fold = 4", "fold = 4, wrap = 1", '"wrap"'),
        ("(last, gain)", "(x, gain)", "channels"),
    ],
)
def test_a_node_that_does_not_suit_the_plugin_is_refused(cuboid, save, example, old, new, saying):
    save(SHIFTED_CONV.replace(old, new))
    cuboid.refuses("build", "m.onnx", "-o", "x", example, saying=["TemporalShift", saying])


@pytest.mark.parametrize(
    ("fault", "flag", "saying"),
    [
        ("dim", "--device=cpu", "did not get from this node"),
        ("division", "--device=cpu", "zero"),
        ("null", "--device=cpu", "null"),
        ("no outputs", "--device=cpu", "no outputs"),
        ("threads", "--device=cpu", "4096 threads"),
        ("source", "--target=sm_90", "test::Faulty(1)"),
        ("no launch", "--target=sm_90", "no CUDA code"),
    ],
)
def test_a_plugins_mistake_is_named(cuboid, save, operators, fault, flag, saying):
    save(f'net (float[3] x) => (float y) {{ y = test.Faulty<fault = "{fault}">(x) }}')
    cuboid.refuses("build", "m.onnx", "-o", "x", operators, flag, saying=[saying])


def test_cpu_code_may_fail_or_be_absent(cuboid, save, operators):
    save('net (float[3] x) => (float y) { y = test.Faulty<fault = "run">(x) }')
    cuboid.refuses("bench", "m.onnx", operators, "--device=cpu", saying=["too sad"])
    save(PEAK.replace("Peak", "PeakOnGpu"))
    cuboid.refuses("bench", "m.onnx", operators, "--device=cpu", saying=["no CPU code"])


def test_a_file_that_is_no_plugin_is_refused(cuboid, save, operators, build):
    save(PEAK)
    cuboid.refuses("check", "m.onnx", "--plugin=absent.so", saying=["cannot load", "absent.so"])
    other = f"--plugin={build}/lib/libcuboid_runtime.so"
    cuboid.refuses("check", "m.onnx", other, saying=["cuboid_get_plugin"])
    later = os.environ | {"PLUGIN_INTERFACE": "99"}
    cuboid.refuses("check", "m.onnx", operators, saying=["interface 99"], env=later)
