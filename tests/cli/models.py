"""Tiny ONNX models whose results are plain to see."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def port(name, dtype, shape):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def save(path, nodes, inputs, outputs, opset=17, **constants):
    weights = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes, "test", inputs, results, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), path)
    return path


def identity(folder, dtype, shape):
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    return save(folder / "identity.onnx", nodes, [port("x", dtype, shape)], ["y"])


def sum_and_product(folder):
    nodes = [
        helper.make_node("Add", ["a", "b"], ["sum"], "adder"),
        helper.make_node("Mul", ["a", "b"], ["product"], "multiplier"),
    ]
    inputs = [port(name, np.float32, ["n", 3]) for name in "ab"]
    return save(folder / "two.onnx", nodes, inputs, ["sum", "product"])


def affine(folder, shape, scale, offset, *then):
    """x * scale + offset, and then the given ops."""
    nodes = [
        helper.make_node("Mul", ["x", "scale"], ["scaled"]),
        helper.make_node("Add", ["scaled", "offset"], ["y0"]),
    ]
    for step, (op, attributes) in enumerate(then):
        nodes.append(helper.make_node(op, [f"y{step}"], [f"y{step + 1}"], **attributes))
    inputs, outputs = [port("x", np.float32, shape)], [f"y{len(then)}"]
    constants = {"scale": np.float32(scale), "offset": np.float32(offset)}
    return save(folder / "affine.onnx", nodes, inputs, outputs, **constants)
