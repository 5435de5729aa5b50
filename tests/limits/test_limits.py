"""Each limit of docs/limits.md, passed by a small file, with 2 GB of memory and little time."""

import gzip
import json
import resource
import struct
import sys
import zipfile
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest

sys.path.append(str(Path(__file__).resolve().parent.parent / "import"))

from onnx_text import parse
from tensorflow_graphs import call, constant, field, function, graph, node, placeholder

GIB = 2**30
OPSET = field(8, field(2, 18))
RELU = "m (float[1, 1, d, h, w] x) => (y) { y = Relu(x) }"
SEGMENT = ("segment", "relu.onnx", "scan.nii.gz", "-o", "labels.nii", "--device=cpu", "--threads=1")
SEGMENT += ("--axes=kji", "--intensity=none", "--scores=logits")
RUN = ("--device=cpu", "--threads=1", "--inputs=in.npz", "-o", "out.npz")


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def write(cuboid, content, name="model"):
    content = content if isinstance(content, bytes) else content.SerializeToString()
    (cuboid.folder / name).write_bytes(content)
    return name


def refuses(cuboid, *words, saying):
    done = cuboid(*words, status=1, preexec_fn=cap)
    assert [part for part in saying if part not in done.stdout + done.stderr] == [], done.stderr


def run(cuboid, model, x):
    np.savez(cuboid.folder / "in.npz", x=x)
    cuboid("run", write(cuboid, model), *RUN, preexec_fn=cap)
    (y,) = np.load(cuboid.folder / "out.npz").values()
    return y


def onnx_graph(content):
    return field(1, 10) + field(7, content) + OPSET


def keras(*layers):
    first = {"class_name": "InputLayer", "config": {"batch_input_shape": [None, 4, 4]}}
    return json.dumps({"class_name": "Sequential", "config": [first, *layers]}).encode()


def claim_size(path, size):
    """Of the archive's one member, in the 64-bit field of its directory."""
    with zipfile.ZipFile(path, "a") as archive:
        archive.infolist()[-1].file_size = size
        archive.comment = b"rewritten"


# ---- Files, and what they unpack to ----


@pytest.mark.parametrize("words", [["check", "huge"], ["run", "relu.onnx", "--inputs=huge"]])
def test_file_size(cuboid, words):
    write(cuboid, parse(RELU), "relu.onnx")
    with open(cuboid.folder / "huge", "wb") as sparse:
        sparse.truncate(257 * GIB)
    more = ["-o", "out.npz"] if words[0] == "run" else []
    refuses(cuboid, *words, *more, saying=['"huge"', "257 GiB", "limit is 256 GiB"])
    (cuboid.folder / "huge").unlink()


@pytest.mark.parametrize(("size", "saying"), [(65 * GIB, "limit is 64.0 GiB"), (GIB, "damaged")])
def test_unpacked_size_of_arrays(cuboid, size, saying):
    np.savez_compressed(cuboid.folder / "in.npz", x=np.zeros(3))
    claim_size(cuboid.folder / "in.npz", size)
    refuses(cuboid, "run", write(cuboid, parse(RELU)), *RUN, saying=["in.npz", saying])


@pytest.mark.parametrize(
    ("member", "size", "limit"),
    [("config.json", GIB, "256 MiB"), ("model.weights.h5", 65 * GIB, "64.0 GiB")],
)
def test_unpacked_size_of_a_keras_archive(cuboid, member, size, limit):
    with zipfile.ZipFile(cuboid.folder / "model", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in dict.fromkeys(["config.json", member]):
            archive.writestr(name, keras())
    claim_size(cuboid.folder / "model", size)
    refuses(cuboid, "check", "model", saying=[f"limit is {limit}"])


def write_scan(cuboid, extents, zero_gibs):
    write(cuboid, parse(RELU), "relu.onnx")
    scan = bytearray(nibabel.Nifti1Image(np.ones((4, 4, 4), np.uint8), np.eye(4)).to_bytes())
    struct.pack_into("<3h", scan, 42, *extents)
    zeros = gzip.compress(bytes(GIB // 64)) * 64 * zero_gibs
    write(cuboid, gzip.compress(scan) + zeros, "scan.nii.gz")


@pytest.mark.parametrize(
    ("extents", "saying"),
    [
        ((4096, 4096, 4160), ["65.0 GiB", "limit is 64.0 GiB"]),
        ((4, 4, 4), ["1.0 GiB beyond what its header gives"]),
        ((1024, 1024, 3072), ["out of host memory", "3.0 GiB"]),
    ],
)
def test_unpacked_size_of_a_scan(cuboid, extents, saying):
    write_scan(cuboid, extents, zero_gibs=3)
    refuses(cuboid, *SEGMENT, saying=["scan.nii.gz", *saying])


def test_the_checksum_is_compared_behind_surplus_bytes(cuboid):
    write_scan(cuboid, (4, 4, 2), zero_gibs=0)
    cuboid(*SEGMENT, preexec_fn=cap)
    packed = bytearray((cuboid.folder / "scan.nii.gz").read_bytes())
    packed[-8] ^= 1
    write(cuboid, bytes(packed), "scan.nii.gz")
    refuses(cuboid, *SEGMENT, saying=["damaged"])


# ---- Nodes, and their description ----


def test_onnx_nodes(cuboid):
    model = write(cuboid, onnx_graph(field(1, b"") * 20_000_000))
    refuses(cuboid, "check", model, saying=["more than 1000000 nodes"])


def test_graphdef_nodes(cuboid):
    model = write(cuboid, field(1, node("a", "B")) * 3_000_000)
    refuses(cuboid, "check", model, saying=["more than 1000000 nodes"])


def doubling_functions(last):
    """f0 calls the last 2**25 times."""
    bodies = [f"t = my.f{i + 1}(a) b = my.f{i + 1}(t)" for i in range(25)]
    head = '<domain: "my", opset_import: ["" : 18, "my" : 1]>'
    functions = [f"{head} f{i} (a) => (b) {{ {body} }}" for i, body in enumerate([*bodies, last])]
    return parse("m (float[64] x) => (y) { y = my.f0(x) }" + "\n".join(functions))


def test_onnx_nodes_count_at_each_call(cuboid):
    values = ", ".join(["1.0"] * 64_000)
    last = f"""c = Constant<value = float[1000, 64] {{{values}}}>() p = Mul(a, c)
        b = ReduceMax<keepdims = 0>(p)"""
    refuses(cuboid, "check", write(cuboid, doubling_functions(last)), saying=["1000000 nodes"])


def test_the_ops_that_nodes_make(cuboid):
    parts = ", ".join(f"p{i}" for i in range(64))
    last = f"{parts} = Split<num_outputs = 64>(a) b = Concat<axis = 0>({parts})"
    model = write(cuboid, doubling_functions(last))
    refuses(cuboid, "check", model, saying=["more than 2000000 of cuboid's ops"])


def test_graphdef_nodes_count_at_each_call(cuboid):
    functions = [
        function(
            f"f{i}", [call("a", f"f{i + 1}", "x"), call("b", f"f{i + 1}", "a:y:0")], "b:output:0"
        )
        for i in range(25)
    ]
    weights = constant("c", [1.0, 2.0] * 32_000, 64_000)
    functions.append(function("f25", [weights, node("s", "Add", "x", "c:output:0")], "s:z:0"))
    model = graph(placeholder("x", 64_000), call("y", "f0", "x"), functions=functions)
    refuses(cuboid, "check", write(cuboid, model), saying=["more than 1000000 nodes"])


def test_graphdef_outputs_count_as_nodes(cuboid):
    splits = [node(f"s{i}", "Unpack", "x", num=field(3, 65_000)) for i in range(1000)]
    model = write(cuboid, graph(placeholder("x", 65_000), *splits))
    refuses(cuboid, "check", model, saying=["more than 1000000 nodes"])


def test_a_node_that_fails_is_not_tried_again_for_each_output(cuboid):
    splits = [node(f"s{i}", "Unpack", "x", num=field(3, 65_000)) for i in range(5)]
    model = write(cuboid, graph(placeholder("x", 2), *splits))
    refuses(cuboid, "check", model, saying=["are 65000 and 2", "5 nodes cannot be imported"])


def test_a_negative_count_of_outputs_does_not_wrap_round(cuboid):
    parts = node("y", "Unpack", "x", num=field(3, -(2**31) - 1))
    model = write(cuboid, graph(placeholder("x", 3), parts))
    refuses(cuboid, "check", model, saying=["no outputs"])


def test_keras_layers_count_at_each_call(cuboid):
    inner = {"class_name": "ReLU", "config": {}}
    for _ in range(25):
        calls = [[["x", 0, 0]], [["inner", 0, 0]]]
        layers = [
            {"class_name": "InputLayer", "name": "x", "config": {}},
            inner | {"name": "inner", "inbound_nodes": calls},
        ]
        ports = {"input_layers": [["x", 0, 0]], "output_layers": [["inner", 1, 0]]}
        inner = {"class_name": "Functional", "config": {"layers": layers} | ports}
    refuses(cuboid, "check", write(cuboid, keras(inner)), saying=["more than 1000000 nodes"])


def test_keras_directions_do_not_double_at_each_level(cuboid):
    inner = {"class_name": "LSTM", "config": {"units": 1}}
    for _ in range(40):
        inner = {"class_name": "Bidirectional", "config": {"layer": inner}}
    refuses(cuboid, "check", write(cuboid, keras(inner)), saying=["wraps another Bidirectional"])


DESCRIPTIONS = {
    "onnx_attributes": lambda: onnx_graph(field(1, field(5, b"") * 20_000_000)),
    "onnx_initializers": lambda: onnx_graph(field(5, b"") * 20_000_000),
    "graphdef_fields": lambda: field(1, node("a", "B") + field(3, "") * 60_000_000),
    "keras_values": lambda: b'{"class_name": [' + b"0," * 30_000_000 + b"0]}",
}


@pytest.mark.parametrize("kind", DESCRIPTIONS)
def test_the_memory_of_a_description(cuboid, kind):
    refuses(cuboid, "check", write(cuboid, DESCRIPTIONS[kind]()), saying=["limit of 768 MiB"])
    (cuboid.folder / "model").unlink()


# ---- Nesting ----


def test_onnx_nesting(cuboid):
    inner = b""
    for _ in range(5000):
        inner = field(1, field(5, field(6, inner)))
    refuses(cuboid, "check", write(cuboid, onnx_graph(inner)), saying=["nest more than 32 deep"])


def test_graphdef_nesting(cuboid):
    functions = [function(f"f{i}", [call("a", f"f{i + 1}", "x")], "a:y:0") for i in range(5000)]
    model = graph(placeholder("x", 1), call("y", "f0", "x"), functions=functions)
    refuses(cuboid, "check", write(cuboid, model), saying=["nest more than 64 deep"])


def test_keras_nesting(cuboid):
    model = write(cuboid, b'{"class_name": ' + b"[" * 1_000_000)
    refuses(cuboid, "check", model, saying=["nests more than 200 deep"])


def test_hdf5_nesting(cuboid):
    with h5py.File(cuboid.folder / "model", "w") as file:
        file["loop"] = file["/"]
    refuses(cuboid, "check", "model", saying=["HDF5", "damaged"])


# ---- Tensors ----

THIRTEEN = ", ".join("1" * 13)
RANK_13 = {
    "onnx_input": parse(f"m (float[{THIRTEEN}] x) => (y) {{ y = Relu(x) }}"),
    "onnx_weights": parse("m (double[1] x) => (y) { y = Add(x, w) }", w=np.ones([1] * 13)),
    "onnx_result": parse("m (float[1] x) => (y) { y = Reshape(x, s) }", s=np.ones(13, np.int64)),
    "graphdef": graph(
        placeholder("x", 1), constant("c", [1.0], *[1] * 13), node("y", "Add", *"xc")
    ),
    "keras": keras({"class_name": "Reshape", "config": {"target_shape": [16] + [1] * 11}}),
}


@pytest.mark.parametrize("kind", RANK_13)
def test_rank(cuboid, kind):
    is_stored = kind in ("onnx_input", "onnx_weights")
    saying = "rank 13, and the limit is 12" if is_stored else "13 axes, but at most 12"
    refuses(cuboid, "check", write(cuboid, RANK_13[kind]), saying=[saying])


def test_the_rank_of_an_array(cuboid):
    header = f"{{'descr': '<f4', 'fortran_order': True, 'shape': ({'1,' * 1_000_000})}}".encode()
    write(cuboid, b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header + bytes(4), "in.npz")
    refuses(cuboid, "run", write(cuboid, parse(RELU)), *RUN, saying=["in.npz", "64 axes"])


def test_the_size_of_a_tensor(cuboid):
    model = parse("m (float[1] x) => (y) { y = Expand(x, s) }", s=np.array([2**20, 2**20]))
    refuses(cuboid, "check", write(cuboid, model), saying=["4.0 TiB", "limit is 1.0 TiB"])


# ---- Folded constants: past the limit they are computed at each run ----


def test_a_chain_of_folds_that_would_take_3_gb(cuboid):
    weights = np.arange(2**20, dtype=np.float32)
    steps = " ".join(f"w{i + 1} = Add(w{i}, one)" for i in range(750))
    source = f"m (float[1] x) => (y) {{ {steps} y = Add(x, w750) }}"
    y = run(cuboid, parse(source, w0=weights, one=np.float32(1)), np.ones(1, np.float32))
    np.testing.assert_array_equal(y, weights + 751)


def test_scales_that_would_copy_shared_weights_for_3_gb(cuboid):
    steps = " ".join(f"m{i} = MatMul(x{i}, w) x{i + 1} = Mul(m{i}, s{i % 2})" for i in range(750))
    source = f"m (float[1, 1024] x0) => (x750) {{ {steps} }}".replace("x0", "x")
    constants = {"w": np.eye(1024, dtype="f4")[::-1], "s0": np.float32(4), "s1": np.float32(0.25)}
    x = np.arange(1024, dtype=np.float32)[None]
    np.testing.assert_array_equal(run(cuboid, parse(source, **constants), x), x)


def test_constants_that_repeat_their_last_value_for_2_gb(cuboid):
    nodes = [placeholder("x", 1)]
    for i in range(3):
        nodes += [constant(f"c{i}", [1.0, 2.0 + i], 2**29), node(f"y{i}", "Add", "x", f"c{i}")]
    report = cuboid("check", write(cuboid, graph(*nodes)), "--json", preexec_fn=cap).stdout
    assert [port["shape"] for port in json.loads(report)["outputs"]] == [[2**29]] * 3


@pytest.mark.parametrize("rows", [3, 3000, 3_000_000])
def test_a_repeated_last_value_is_right_whether_folded_or_not(cuboid, rows):
    nodes = [placeholder("x", 1), constant("c", [1.0, 2.0, 3.0], rows, 2), node("y", "Add", *"xc")]
    y = run(cuboid, graph(*nodes), np.ones(1, np.float32))
    np.testing.assert_array_equal(y, np.minimum(np.arange(rows * 2) + 2, 4).reshape(rows, 2))
