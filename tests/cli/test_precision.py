"""The precision that nobody named. `compare` rounds as the first plan of an engine would."""

import models
import numpy as np
import pytest
from onnx import TensorProto, helper

HALF, BRAIN, FLOAT = TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT
SHAPE = [1, 16, 40]


@pytest.fixture(autouse=True)
def with_tf32(monkeypatch, tmp_path):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=SHAPE).astype("f4"))


def chain(folder, *steps):
    """Each step is a type to cast to, a factor, "conv" or "norm". Both ends are float32."""
    nodes, constants, element = [], {}, FLOAT

    def constant(value):
        name = f"c{len(constants)}"
        constants[name] = np.float32(value)
        nodes.append(helper.make_node("Cast", [name], [name + "t"], to=element))
        return name + "t"

    for i, step in enumerate([*steps, FLOAT]):
        if step == "conv":
            op, more = "Conv", [constant(np.random.default_rng(i).normal(0, 0.25, (16, 16, 1)))]
        elif step == "norm":
            op, more = "InstanceNormalization", [constant([2] * 16), constant([1] * 16)]
        elif isinstance(step, float):
            op, more = "Mul", [constant(step)]
        else:
            op, more, element = "Cast", [], step
        attributes = {"to": element} if op == "Cast" else {}
        nodes.append(helper.make_node(op, [f"x{i}", *more], [f"x{i + 1}"], f"n{i}", **attributes))
    ports = [models.port("x0", "f4", SHAPE)]
    return models.save(folder / "m.onnx", nodes, ports, nodes[-1].output, **constants)


def build(cuboid, model, *flags):
    report = cuboid.json("build", model, "-o", "net.engine", *flags)
    return [plan["precision"] for plan in report["plans"]]


def simulated(cuboid):
    return cuboid.json("compare", "net.engine", "--device=cpu", "--input=x.npy")


@pytest.mark.parametrize(
    "element, flags, wanted",
    [
        (FLOAT, [], ["fp32", "tf32"]),
        (FLOAT, ["--precision=fp32"], ["fp32", "fp32"]),
        (FLOAT, ["--precision=tf32"], ["fp32", "tf32"]),
        (FLOAT, ["--no-tf32"], ["fp32", "fp32"]),
        (HALF, [], ["fp16", "fp16"]),
        (HALF, ["--no-tf32"], ["fp16", "fp16"]),
        (HALF, ["--precision=fp32"], ["fp32", "fp32"]),
        (BRAIN, [], ["fp32", "bf16"]),
    ],
)
def test_each_plan_has_the_default_of_its_gpu(cuboid, tmp_path, element, flags, wanted):
    model = chain(tmp_path, element, "conv")
    assert build(cuboid, model, "--target=sm_75", "--target=sm_86", *flags) == wanted
    plans = cuboid.json("inspect", "net.engine")["plans"]
    assert [plan["precision"] for plan in plans] == wanted
    assert ("portable" in str(plans[1]["layers"])) == (wanted[1] == "fp32")


@pytest.mark.parametrize("flags, wanted", [([], "tf32"), (["--no-tf32"], "fp32")])
def test_an_engine_keeps_the_choice_for_another_device(cuboid, tmp_path, flags, wanted):
    cuboid("build", chain(tmp_path, "conv"), "-o", "cpu.engine", "--device=cpu", *flags)
    assert build(cuboid, "cpu.engine", "--target=sm_86") == [wanted]
    assert "applies to a GPU" not in cuboid("inspect", "net.engine", "--device=cpu").stderr


def test_nvidias_variable_is_heeded(cuboid, tmp_path, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert build(cuboid, chain(tmp_path, "conv"), "--target=sm_86") == ["fp32"]


@pytest.mark.parametrize(
    "steps",
    [
        [HALF, "conv", FLOAT, 1e6, "conv", 1e-6, HALF, "conv"],  # float32 beyond float16's range
        [HALF, 2e3, "conv", 1e-7, 2e3, "conv"],  # a scale that float16 weights cannot take in
    ],
)
def test_keeping_float16_narrows_nothing_else(cuboid, tmp_path, steps):
    assert build(cuboid, chain(tmp_path, *steps), "--target=sm_86") == ["fp16"]
    report = simulated(cuboid)
    assert report["precision"] == "fp16" and 1e-5 < report["outputs"][0]["error"] < 5e-3


@pytest.mark.parametrize(
    "op, attributes",
    [
        ("LRN", {"size": 3}),
        ("LpPool", {"kernel_shape": [2]}),
        ("GlobalLpPool", {}),
        ("LpNormalization", {}),
    ],
)
def test_squares_within_an_op_are_not_kept_in_float16(cuboid, tmp_path, op, attributes):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"]),
        helper.make_node(op, ["c"], ["y"], **attributes),
    ]
    ports = [models.port("x", "f2", SHAPE)]
    model = models.save(
        tmp_path / "m.onnx", nodes, ports, ["y"], w=np.eye(16, dtype="f2")[..., None]
    )
    np.save(tmp_path / "x.npy", np.full(SHAPE, 300, "f2"))
    assert build(cuboid, model, "--target=sm_86") == ["fp16"]
    assert simulated(cuboid)["outputs"][0]["error"] < 1e-3


def test_indices_from_a_float_product_stay_exact(cuboid, tmp_path):
    nodes = [
        helper.make_node("MatMul", ["x", "strides"], ["m"]),
        helper.make_node("Cast", ["m"], ["y"], to=TensorProto.INT64),
    ]
    strides = np.float32([[37200], [155], [1]])
    model = models.save(
        tmp_path / "m.onnx", nodes, [models.port("x", "f4", [64, 3])], ["y"], strides=strides
    )
    np.save(tmp_path / "x.npy", np.random.default_rng(0).integers(0, 150, (64, 3)).astype("f4"))
    assert build(cuboid, model, "--target=sm_86") == ["tf32"]
    assert simulated(cuboid)["outputs"][0]["error"] == 0


def test_a_float32_norm_between_float16_layers_is_still_fused(cuboid, tmp_path):
    model = chain(tmp_path, HALF, "conv", FLOAT, "norm", HALF, "conv")

    def layers(*flags):
        report = cuboid.json("build", model, "-o", "net.engine", "--target=sm_86", *flags)
        return [layer["op"] for layer in report["plans"][0]["layers"]]

    assert layers() == layers("--precision=fp16")


@pytest.mark.parametrize(
    "element, flags, count",
    [(FLOAT, [], 1), (FLOAT, ["--precision=fp32"], 0), (FLOAT, ["--no-tf32"], 0), (HALF, [], 0)],
)
def test_fp16_is_mentioned_once_where_it_would_gain(cuboid, tmp_path, element, flags, count):
    words = ["build", chain(tmp_path, element, "conv"), "-o", "e", "--target=sm_75,sm_86", *flags]
    assert cuboid(*words).stderr.count("fp16 is usually faster") == count


def test_an_engine_with_tf32_is_not_served_as_exact(cuboid, tmp_path):
    build(cuboid, chain(tmp_path, "conv"), "--target=sm_75", "--target=sm_86")
    export = ["export", "net.engine", "--for=triton", "-o", "models"]
    cuboid.refuses(*export, "--precision=fp32", saying=["tf32, not fp32"])
    cuboid.refuses(*export, "--no-tf32", saying=["TF32"])


@pytest.mark.parametrize(
    "words, wanted",
    [
        (["trtexec", "--onnx=m.onnx", "--skipInference", "--saveEngine=e"], "tf32"),
        (["trtexec", "--onnx=m.onnx", "--skipInference", "--saveEngine=e", "--noTF32"], "fp32"),
        (["onnx2trt", "m.onnx", "-o", "e"], "tf32"),
    ],
)
def test_tensorrts_tools_have_its_default(cuboid, tmp_path, words, wanted):
    for element, precision in ((FLOAT, wanted), (HALF, "fp16")):
        chain(tmp_path, element, "conv")
        cuboid(*words)
        assert build(cuboid, "e", "--target=sm_86") == [precision]


@pytest.mark.parametrize("element, most", [(FLOAT, 3e-3), (HALF, 5e-3), (BRAIN, 3e-2)])
def test_the_default_runs_on_a_gpu(gpu, cuboid, tmp_path, element, most):
    model = chain(tmp_path, element, "conv", FLOAT, 1e6, "conv")
    [precision] = build(cuboid, model, "--device=cuda")

    def run(*flags):
        report = cuboid.json("run", "net.engine", "--input=x.npy", "-o", "y.npy", *flags)
        return report["precision"], np.load(tmp_path / "y.npy")

    (ran, y), (exact, wanted) = run(), run("--precision=fp32")
    assert (ran, exact) == (precision, "fp32")
    assert np.abs(y - wanted).max() <= most * np.abs(wanted).max()


@pytest.mark.parametrize("dtype, target", [("f4", "sm_75"), ("f4", "sm_90"), ("f2", "sm_86")])
def test_each_quantised_convolution_is_one_layer(cuboid, tmp_path, dtype, target):
    """As ModelOpt writes them: a pair before each operand, and float weights."""
    nodes, random = [], np.random.default_rng(0)
    constants = {"step": np.array(0.02, dtype), "zero": np.int8(0), "bias": np.ones(64, dtype)}
    constants |= {"steps": np.full(64, 0.003, dtype), "zeros": np.zeros(64, "i1")}

    def paired(name, *parameters):
        for op, x, y in (("Quantize", name, name + "q"), ("Dequantize", name + "q", name + "d")):
            nodes.append(helper.make_node(op + "Linear", [x, *parameters], [y], axis=0))
        return name + "d"

    for i in range(2):
        constants[f"w{i}"] = random.normal(0, 0.1, (64, 64, 3)).astype(dtype)
        inputs = [paired(f"x{i}", "step", "zero"), paired(f"w{i}", "steps", "zeros"), "bias"]
        nodes.append(helper.make_node("Conv", inputs, [f"c{i}"], pads=[1, 1]))
        nodes.append(helper.make_node("Relu", [f"c{i}"], [f"x{i + 1}"]))
    nodes.append(helper.make_node("QuantizeLinear", ["x2", "step", "zero"], ["y"]))
    ports = [models.port("x0", dtype, [1, 64, 50])]
    model = models.save(tmp_path / "m.onnx", nodes, ports, ["y"], opset=19, **constants)
    [plan] = cuboid.json("build", model, "-o", "e", "--target", target)["plans"]
    *at_the_input, first, second = (layer["tactic"].split()[0] for layer in plan["layers"])
    assert (set(at_the_input), first, second) == ({"map"}, "int8", "int8")
