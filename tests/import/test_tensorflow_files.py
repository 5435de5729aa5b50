"""Frozen graphs that are odd or broken."""

import numpy as np
import pytest
from tensorflow_graphs import (
    BOOL,
    INT32,
    STRING,
    call,
    constant,
    field,
    function,
    graph,
    node,
    placeholder,
)

X = placeholder("x", -1, 3)
DATA = np.float32([[1, -2, 3], [-4, 5, 6]])


def write(cuboid, *nodes, **more):
    (cuboid.folder / "model.pb").write_bytes(graph(*nodes, **more))
    return "model.pb"


def run(cuboid, model, *flags, **inputs):
    np.savez(cuboid.folder / "in.npz", **(inputs or {"x": DATA}))
    done = cuboid("run", model, *flags, "--inputs", "in.npz", "-o", "out.npz", "--device", "cpu")
    return dict(np.load(cuboid.folder / "out.npz")), done.stderr


def names(report, ports):
    return [port["name"] for port in report[ports]]


def test_inputs_and_outputs_are_found_in_the_order_of_the_file(cuboid):
    model = write(
        cuboid,
        placeholder("b", 3),
        X,
        placeholder("idle", 1),
        constant("spare", [1.0]),
        node("spare/read", "Identity", "spare"),
        node("z", "Sub", "x", "b"),
        node("log", "ScalarSummary", "spare", "x"),
        node("y", "Unpack", "x", num=field(3, 3), axis=field(3, 1)),
        node("init", "NoOp"),
    )
    report = cuboid.json("inspect", model)
    assert names(report, "inputs") == ["b", "x"]
    assert names(report, "outputs") == ["z", "y", "y:1", "y:2"]
    assert names(cuboid.json("inspect", model, "--outputs", "y:2,x:0"), "inputs") == ["x"]


def test_a_short_list_repeats_its_last_value(cuboid):
    parts = [constant("a", [1.0, 2.0], 3), constant("b", [5.0], 2, 3), constant("c", [], 3)]
    results, _ = run(cuboid, write(cuboid, X, *parts, node("y", "AddN", "x", "a", "b", "c")))
    np.testing.assert_array_equal(results["y"], DATA + np.float32([6, 7, 7]))


def test_ops_that_tensorflow_no_longer_runs(cuboid):
    statistics = {"mean": [1.0], "variance": [3.0], "beta": [5.0], "gamma": [6.0]}
    norm = node(
        "y",
        "BatchNormWithGlobalNormalization",
        "x",
        *statistics,
        variance_epsilon=field(4, 1.0),
        scale_after_normalization=field(5, 1),
    )
    constants = [constant(name, values, 3) for name, values in statistics.items()]
    results, _ = run(
        cuboid, write(cuboid, X, *constants, norm, node("top", "TopK", "x", k=field(3, 2)))
    )
    np.testing.assert_allclose(results["y"], (DATA - 1) * 3 + 5)
    np.testing.assert_array_equal(results["top:1"], [[2, 0], [2, 1]])


def test_a_long_chain(cuboid):
    chain = [node(f"n{i + 1}", "Identity", f"n{i}") for i in range(100_000)]
    results, _ = run(cuboid, write(cuboid, X, node("n0", "Neg", "x"), *chain))
    np.testing.assert_array_equal(results["n100000"], -DATA)


def test_a_default_is_kept_unless_the_placeholder_is_fed_or_cut(cuboid):
    gain = [constant("two", [2.0]), placeholder("gain", default="two")]
    model = write(cuboid, X, *gain, node("y", "Mul", "x", "gain"))
    results, said = run(cuboid, model)
    np.testing.assert_array_equal(results["y"], DATA * 2)
    assert '"gain" keeps its default' in said
    np.testing.assert_array_equal(run(cuboid, model, x=DATA, gain=np.float32(3))[0]["y"], DATA * 3)
    assert names(cuboid.json("inspect", model, "--cut", "gain"), "inputs") == ["gain", "x"]


def switched(flag):
    return [
        node("switch", "Switch", "x", flag),
        node("negated", "Neg", "switch:1"),
        node("y", "Merge", "switch", "negated"),
    ]


def test_a_bool_that_is_no_training_flag_stays_an_input(cuboid):
    model = write(cuboid, X, placeholder("mirror", dtype=BOOL), *switched("mirror"))
    for mirror in (False, True):
        results, said = run(cuboid, model, x=DATA, mirror=np.array(mirror))
        np.testing.assert_array_equal(results["y"], -DATA if mirror else DATA)
        assert "training" not in said


def test_a_training_flag_that_was_frozen_true(cuboid):
    model = write(cuboid, X, constant("is_training", [1], dtype=BOOL), *switched("is_training"))
    results, said = run(cuboid, model)
    np.testing.assert_array_equal(results["y"], DATA)
    assert 'the training flag "is_training" is set to false' in said
    cuboid.refuses("inspect", model, "--outputs", "negated", saying=["branch that is not taken"])


def test_a_cut_leaves_out_what_is_unsupported(cuboid):
    model = write(
        cuboid,
        placeholder("file", dtype=STRING),
        node("image", "DecodeJpeg", "file"),
        node("real", "Cast", "image", DstT=field(6, 1)),
        node("y", "Relu", "real"),
    )
    cuboid.refuses("inspect", model, saying=['"file"', '"image" (DecodeJpeg)', "--cut", "graph: y"])
    cuboid.refuses("inspect", model, "--cut", "real", saying=["rank", "--shape"])
    results, _ = run(cuboid, model, "--cut", "real:0", real=DATA)
    np.testing.assert_array_equal(results["y"], np.maximum(DATA, 0))


def test_one_output_of_a_node_can_be_cut(cuboid):
    rows = node("rows", "Unpack", "x", num=field(3, 2))
    model = write(cuboid, X, rows, node("y", "Sub", "rows", "rows:1"))
    results, _ = run(cuboid, model, "--cut", "rows:1", **{"x": DATA, "rows:1": DATA[0] + 1})
    np.testing.assert_array_equal(results["y"], [-1, -1, -1])


@pytest.mark.parametrize(
    ("nodes", "saying"),
    [
        ([node("y", "Relu", "ghost")], ['"ghost"', "damaged"]),
        ([node("x", "Relu", "x")], ["two nodes", '"x"']),
        ([node("a", "Add", "x", "b"), node("b", "Neg", "a"), node("y", "Neg", "b")], ["itself"]),
        ([node("y", "Relu", "x", leak=field(4, 0.5))], ['"y" (Relu)', '"leak"']),
        ([node("y", "LeakyRelu", "x", alpha=field(2, "a"))], ['"alpha"', "wrong type"]),
        ([node("y", "Add", "x")], ['"y" (Add)', "input is missing"]),
        ([node("a", "Neg", "x"), node("y", "Neg", "a:3")], ["output 3"]),
        ([constant("c", [1.0] * 4, 3), node("y", "Add", "x", "c")], ['"c"', "16 bytes"]),
        ([constant("c", [], 2**40, 2**20, 3), node("y", "Add", "x", "c")], ['"c"']),
        ([constant("c", [0, 0], 2, dtype=INT32), node("y", "Transpose", "x", "c")], ["twice"]),
        ([node("y", "Merge", "x", "x")], ["two sides of one Switch"]),
        ([node("y", "Exit", "x")], ["tf.while_loop"]),
        ([call("y", "absent", "x")], ['"absent"', "library"]),
        ([call("y", "endless", "x")], ["call themselves"]),
        ([call("y", "double0", "x")], ["more than 1000000 nodes"]),
        ([node("y", "TRTEngineOp", "x")], ["TensorRT plan", "TF-TRT"]),
        ([], ["no outputs", "--outputs"]),
    ],
)
def test_bad_graphs(cuboid, nodes, saying):
    doubling = [
        function(
            f"double{i}",
            [call("a", f"double{i + 1}", "x"), call("b", f"double{i + 1}", "a:output:0")],
            "b:output:0",
        )
        for i in range(40)
    ]
    endless = function("endless", [call("a", "endless", "x")], "a:output:0")
    functions = [*doubling, function("double40", [], "x"), endless]
    cuboid.refuses("inspect", write(cuboid, X, *nodes, functions=functions), saying=saying)


def test_wrong_names(cuboid):
    model = write(cuboid, X, node("y", "Neg", "x"))
    cuboid.refuses("inspect", model, "--outputs", "z", saying=['"z"', "outputs are: y"])
    cuboid.refuses("inspect", model, "--cut", "y:z", saying=['"y:z"'])
    cuboid.refuses("inspect", model, "--shape", "y=2x3", saying=['"y"', "inputs are: x"])


def test_a_file_that_is_cut_short(cuboid, cases):
    whole = (cases / "tf_conv3d_classifier_frozen" / "model.pb").read_bytes()
    (cuboid.folder / "half.pb").write_bytes(whole[: len(whole) // 2])
    cuboid.refuses("inspect", "half.pb", saying=["half.pb", "cut short", "download"])


def test_an_lstm_for_an_amd_gpu_is_refused(cuboid):
    def lstm(*gates):
        return write(
            cuboid,
            placeholder("x", 2, 1, 1),
            constant("axis", [0], dtype=INT32),
            constant("state", [0.0], 1, 1, 1),
            constant("kernel", [1.0, 2.0, 3.0, 4.0], 4),
            constant("rest", [0.0], 12),
            node("gates", "Split", "axis", "kernel", num_split=field(3, 4)),
            node("all", "ConcatV2", *(f"gates:{i}" for i in gates), "rest", "axis"),
            node("y", "CudnnRNN", "x", "state", "state", "all"),
        )

    assert cuboid.json("check", lstm(0, 1, 2, 3))["supported"]
    cuboid.refuses("inspect", lstm(0, 1, 3, 2), saying=["MIOpen", "no GPU in sight"])
