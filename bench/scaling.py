#!/usr/bin/env python3
"""Shows how the CPU time of reading and building a model grows with its nodes. Needs onnx and h5py.

`check` is the import alone. `build` adds the passes, the CPU's lowering and the engine file.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import onnx

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests" / "import"))

import tensorflow_graphs as tf  # noqa: E402

CHANNELS = 4


class Node(NamedTuple):
    name: str
    op: str  # input, relu, tanh, add, concat, shift (by a constant of its own) or conv
    inputs: tuple[str, ...]


class Network:
    """Its outputs are the nodes that nothing reads. The batch and both extents are open."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def add(self, op: str, *inputs: str) -> str:
        self.nodes.append(Node(f"n{len(self.nodes)}", op, inputs))
        return self.nodes[-1].name

    def outputs(self) -> list[str]:
        read = {name for node in self.nodes for name in node.inputs}
        return [node.name for node in self.nodes if node.name not in read]


def chain(net: Network, x: str, count: int) -> None:
    for i in range(count):
        x = net.add("tanh" if i % 2 else "relu", x)


def constants(net: Network, x: str, count: int) -> None:
    for _ in range(count):
        x = net.add("shift", x)


def residual(net: Network, x: str, count: int) -> None:
    for _ in range(count // 4):
        x = net.add("relu", net.add("add", x, net.add("shift", net.add("conv", x))))


def fan(net: Network, x: str, count: int) -> None:
    net.add("concat", *[net.add("shift", x) for _ in range(count)])


def outputs(net: Network, x: str, count: int) -> None:
    for _ in range(count):
        net.add("shift", x)


def inputs(net: Network, x: str, count: int) -> None:
    for _ in range(count // 2):
        x = net.add("add", x, net.add("input"))


def weights_of(node: Node, *shape: int) -> Any:
    """They differ, so that no two nodes are merged."""
    return np.full(shape, 1 + int(node.name[1:]), np.float32)


def write_onnx(net: Network, path: Path) -> None:
    ops = {"relu": "Relu", "tanh": "Tanh", "concat": "Concat", "conv": "Conv"}
    settings: dict[str, dict[str, Any]] = {"concat": {"axis": 1}, "conv": {"pads": [1] * 4}}
    shapes = {"shift": (CHANNELS, 1, 1), "conv": (CHANNELS, CHANNELS, 3, 3)}
    opset = onnx.helper.make_opsetid("", 18)
    model = onnx.helper.make_model(onnx.GraphProto(), opset_imports=[opset])
    for node in net.nodes:
        name, op, inputs = node
        if op == "input":
            shape = ("n", CHANNELS, "h", "w")
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, shape))
            continue
        if op in shapes:
            inputs = (*inputs, f"{name}_w")
            tensor = onnx.numpy_helper.from_array(weights_of(node, *shapes[op]), inputs[-1])
            model.graph.initializer.append(tensor)
        made = onnx.helper.make_node(ops.get(op, "Add"), inputs, [name], **settings.get(op, {}))
        model.graph.node.append(made)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in net.outputs())
    path.write_bytes(model.SerializeToString())


def write_graphdef(net: Network, path: Path) -> None:
    ops = {"relu": "Relu", "tanh": "Tanh", "concat": "ConcatV2", "conv": "Conv2D"}
    window = {"strides": tf.field(1, tf.fields(3, [1] * 4)), "padding": tf.field(2, "SAME")}
    shapes = {"shift": (CHANNELS,), "conv": (3, 3, CHANNELS, CHANNELS)}
    nodes = [tf.constant("axis", [3], dtype=tf.INT32)]
    for node in net.nodes:
        name, op, inputs = node
        if op == "input":
            nodes.append(tf.placeholder(name, -1, -1, -1, CHANNELS))
            continue
        if op in shapes:
            inputs = (*inputs, f"{name}_w")
            nodes.append(tf.constant(inputs[-1], weights_of(node, 1).tolist(), *shapes[op]))
        if op == "concat":
            inputs = (*inputs, "axis")
        nodes.append(tf.node(name, ops.get(op, "AddV2"), *inputs, **window if op == "conv" else {}))
    path.write_bytes(tf.graph(*nodes))


def write_keras(net: Network, path: Path) -> None:
    conv = {"filters": CHANNELS, "kernel_size": [3, 3], "padding": "same", "use_bias": False}
    classes: dict[str, tuple[str, dict[str, Any]]] = {
        "input": ("InputLayer", {"batch_input_shape": [None, None, None, CHANNELS]}),
        "relu": ("ReLU", {}),
        "tanh": ("Activation", {"activation": "tanh"}),
        "add": ("Add", {}),
        "concat": ("Concatenate", {"axis": -1}),
        "shift": ("Rescaling", {"scale": 1}),
        "conv": ("Conv2D", conv),
    }
    layers = []
    with h5py.File(path, "w", libver="latest") as file:
        group = file.create_group("model_weights")
        for node in net.nodes:
            kind, config = classes[node.op]
            if node.op == "shift":
                config = config | {"offset": weights_of(node, CHANNELS).tolist()}
            if node.op == "conv":
                group[f"{node.name}/kernel"] = weights_of(node, 3, 3, CHANNELS, CHANNELS)
                group[node.name].attrs["weight_names"] = ["kernel"]
            calls = [[[name, 0, 0, {}] for name in node.inputs]] if node.inputs else []
            layer = {"name": node.name, "class_name": kind, "config": config}
            layers.append(layer | {"inbound_nodes": calls})
        config = {
            "layers": layers,
            "input_layers": [[node.name, 0, 0] for node in net.nodes if node.op == "input"],
            "output_layers": [[name, 0, 0] for name in net.outputs()],
        }
        group.attrs["layer_names"] = [*group] or ["n0"]
        file.attrs["keras_version"] = "2.15.0"
        file.attrs["model_config"] = json.dumps({"class_name": "Functional", "config": config})


NETWORKS = {make.__name__: make for make in (chain, constants, residual, fan, outputs, inputs)}
FORMATS: dict[str, Callable[[Network, Path], None]] = {
    "onnx": write_onnx,
    "graphdef": write_graphdef,
    "keras": write_keras,
}


def cpu_seconds(*command: str | Path) -> float:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode != 0:
        sys.exit(f"this failed: {' '.join(map(str, command))}")
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuboid", type=Path, default=ROOT / "build" / "bin" / "cuboid")
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    options = parser.parse_args()

    print(f"{'format':9}{'network':10}{'nodes':>8}{'check s':>9}{'build s':>9}{'us/node':>9}")
    with tempfile.TemporaryDirectory() as folder:
        model, engine = Path(folder, "model"), Path(folder, "engine")
        for case in itertools.product(options.formats, options.networks, options.nodes):
            kind, network, count = case
            net = Network()
            NETWORKS[network](net, net.add("input"), count)
            FORMATS[kind](net, model)
            check = cpu_seconds(options.cuboid, "check", model)
            build = cpu_seconds(options.cuboid, "build", model, "--device=cpu", "-o", engine)
            times = f"{check:9.2f}{build:9.2f}{build / count * 1e6:9.0f}"
            print(f"{kind:9}{network:10}{count:8}{times}", flush=True)


if __name__ == "__main__":
    main()
