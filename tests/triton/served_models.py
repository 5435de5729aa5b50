"""Small ONNX models for the server, each with its result in NumPy."""

import sys
from pathlib import Path

import numpy as np
from onnx.helper import make_node

sys.path.insert(0, str(Path(__file__).parents[1] / "cli"))
from models import port, save

WEIGHTS = np.random.default_rng(0).normal(size=(3, 2, 3, 3, 3)).astype("f4")
TABLE = np.float32([10, 20, 30, 40])
TYPES = ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"]
AWKWARD_NAMES = [
    'x" } backend: "other',
    "back\\slash\\",
    "two\nlines # and a comment",
    "'''); raise SystemExit #",
    "côte/体积:1",
    "{0} %s ${HOME}",
    " self ",
]


def volumes(path):
    """A convolution of any size, plus an entry of a table, whose index may be out of range."""
    nodes = [
        make_node("Conv", ["scan", "weights"], ["filtered"]),
        make_node("Gather", ["table", "index"], ["offset"]),
        make_node("Add", ["filtered", "offset"], ["scores"]),
        make_node("ReduceMax", ["scores"], ["peak"], axes=[1, 2, 3, 4], keepdims=0),
    ]
    inputs = [port("scan", "f4", ["n", 2, "d", "h", "w"]), port("index", "i8", ["n"])]
    table = TABLE.reshape(-1, 1, 1, 1, 1)
    return save(path, nodes, inputs, ["scores", "peak"], weights=WEIGHTS, table=table)


def scores_of(scan, index):
    windows = np.lib.stride_tricks.sliding_window_view(scan, (3, 3, 3), (2, 3, 4))
    return (
        np.einsum("ncdhwijk,fcijk->nfdhw", windows, WEIGHTS) + TABLE[index][..., None, None, None]
    )


def copies(path, inputs):
    """Each input comes back as "NAME out"."""
    nodes = [make_node("Identity", [given.name], [f"{given.name} out"]) for given in inputs]
    return save(path, nodes, inputs, [node.output[0] for node in nodes])


def running_sum(path, reverse=0):
    """Its first axis is open, but is time."""
    nodes = [make_node("CumSum", ["x", "axis"], ["y"], reverse=reverse)]
    return save(path, nodes, [port("x", "f4", ["t", 3])], ["y"], axis=np.int64(0))


def faintly_mixed(path):
    """An item takes in a millionth of the others."""
    nodes = [
        make_node("ReduceMean", ["x"], ["mean"], axes=[0]),
        make_node("Mul", ["mean", "share"], ["little"]),
        make_node("Add", ["x", "little"], ["y"]),
    ]
    return save(path, nodes, [port("x", "f4", ["n", 3])], ["y"], share=np.float32(1e-6))


def scaled_if_large(path):
    """Divides by 255 if any value of the whole batch is above 100."""
    nodes = [
        make_node("ReduceMax", ["x"], ["peak"]),
        make_node("Greater", ["peak", "limit"], ["is_large"]),
        make_node("Div", ["x", "levels"], ["scaled"]),
        make_node("Where", ["is_large", "scaled", "x"], ["y"]),
    ]
    constants = {"limit": np.float32(100), "levels": np.float32(255)}
    return save(path, nodes, [port("x", "f4", ["n", 8])], ["y"], **constants)
