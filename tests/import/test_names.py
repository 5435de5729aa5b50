"""Control characters in names stay text."""

import unicodedata

import onnx
import pytest
from onnx import helper

NAME = "a\nforged\r\x1b[8m\x7f\u009b\u202e é"
SHOWN = r"a\nforged\x0d\x1b[8m\x7f\u009b\u202e é"


def write(cuboid, op):
    nodes = [helper.make_node(op, [NAME], [f"{NAME}{i}"], f"{NAME}{i}") for i in range(2)]
    given = helper.make_tensor_value_info(NAME, onnx.TensorProto.FLOAT, [1, 4])
    results = [onnx.ValueInfoProto(name=node.output[0]) for node in nodes]
    graph = helper.make_graph(nodes, "g", [given], results)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, cuboid.folder / "m.onnx")


@pytest.mark.parametrize(
    "op, words",
    [
        ("Unique", ["check", "m.onnx"]),
        ("Unique", ["build", "m.onnx", "-o", "e"]),
        ("Unique", ["trtexec", "--onnx=m.onnx"]),
        ("Relu", ["inspect", "m.onnx"]),
        ("Relu", ["inspect", "m.onnx", "--shape=other=1"]),
        ("Relu", ["bench", "m.onnx", "--profile", "--repeats=1", "--device=cpu"]),
        ("Relu", ["compare", "m.onnx", "--device=cpu"]),
        ("Relu", ["onnx2trt", "m.onnx", "-l"]),
        ("Relu", ["trtexec", "--onnx=m.onnx", "--duration=0", "--warmUp=0", "--dumpOutput"]),
        ("Relu", ["trtexec", "--onnx=m.onnx", "--shapes=other:1"]),
        ("Relu", ["check", NAME]),
        ("Relu", [NAME]),
    ],
)
def test_a_name_stays_on_its_line(cuboid, op, words):
    write(cuboid, op)
    done = cuboid(*words, status=None)
    said = done.stdout + done.stderr
    assert SHOWN in said and said.count("forged") == said.count(SHOWN)
    assert {c for c in said if unicodedata.category(c) in ("Cc", "Cf")} == {"\n"}


def test_a_list_keeps_its_lines(cuboid):
    write(cuboid, "Unique")
    lines = cuboid("build", "m.onnx", "-o", "e", status=1).stderr.splitlines()
    assert [line.startswith('  node "') for line in lines] == [False, True, True]


def test_json_holds_the_name_itself(cuboid):
    write(cuboid, "Relu")
    assert cuboid.json("check", "m.onnx")["inputs"][0]["name"] == NAME
    assert cuboid("check", "m.onnx", "--json").stdout.strip().isprintable()
