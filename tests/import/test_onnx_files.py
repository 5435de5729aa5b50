"""Reading the file: its kind, its tensors and its structure."""

import gzip
import io
import pickle
import subprocess
import zipfile

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_text import parse, random, run, save

ADD = "g (float[3] x) => (float[3] y) { y = Add(x, w) }"


def zipped(name):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(name, "x")
    return content.getvalue()


def refused(cuboid, model, *saying):
    cuboid.refuses("build", save(cuboid, model), "-o", "x", saying=["model.onnx", *saying])


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (zipped("archive/data.pkl"), "torch.onnx.export"),
        (zipped("config.json"), "Keras"),
        (zipped("model.onnx"), "unpack"),
        (pickle.dumps({}, 2), "pickle"),
        (gzip.compress(b"x"), "gzip"),
        (b"\x89HDF\r\n\x1a\n\0\0", "HDF5"),
        (b"ftrt\0\0\0\0", "TensorRT"),
        (b'node {\n  name: "x"', "text form"),
        (b"\x08\x07", "no graph"),
        (b"\x08\x07\x3a\x7f", "cut short"),
        (b"\x08\x07\x3f", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_says_what_a_file_is(cuboid, content, saying):
    (cuboid.folder / "model.onnx").write_bytes(content)
    cuboid.refuses("check", "model.onnx", saying=["model.onnx", saying])


def test_a_cut_or_changed_file_is_read_or_refused(cuboid):
    text = "g (float[1,2,5] x) => (float[] y) { y = Conv<pads=[1,1], strides=[2]>(x, w) }"
    whole = parse(text, w=random(1, 2, 2)).SerializeToString()
    for at in range(0, len(whole), 2):
        (cuboid.folder / "cut.onnx").write_bytes(whole[:at])
        changed = whole[:at] + bytes([whole[at] ^ 0x45]) + whole[at + 1 :]
        (cuboid.folder / "changed.onnx").write_bytes(changed)
        for name in ("cut.onnx", "changed.onnx"):
            words = [cuboid.program, "check", cuboid.folder / name]
            done = subprocess.run(words, capture_output=True, timeout=60)
            assert done.returncode in (0, 1), (name, at)
            assert b"internal error" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "int8", "uint16", "int32", "int64", "uint64", "bool"]
)
def test_values_in_typed_fields(cuboid, dtype):
    values = np.array([-3, 0, 100]).astype(dtype)
    model = parse("g (float[1] x) => (float[3] y) { y = Identity(w) }")
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(helper.make_tensor("w", code, [3], values))
    assert not model.graph.initializer[0].raw_data
    got = run(cuboid, save(cuboid, model), x=random(1))["y"]
    np.testing.assert_array_equal(got, values, strict=True)


def test_four_bit_weights_are_dequantised(cuboid):
    model = parse("g (float s) => (float[3] y) { y = DequantizeLinear(w, s) }", 21)
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [3], [-8, 7, -1]))
    assert run(cuboid, save(cuboid, model), s=np.float32(0.5))["y"].tolist() == [-4, 3.5, -0.5]


def with_external_weights(**entries):
    model = parse(ADD)
    tensor = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[3])
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def test_external_data_at_an_odd_offset(cuboid):
    (cuboid.folder / "data").mkdir()
    (cuboid.folder / "data/w.bin").write_bytes(b"." + random(3).tobytes() + b"...")
    model = save(cuboid, with_external_weights(location="data/w.bin", offset=1))
    np.testing.assert_array_equal(run(cuboid, model, x=random(3))["y"], 2 * random(3))


@pytest.mark.parametrize(
    ("entries", "saying"),
    [
        ({"location": "absent.bin"}, "absent.bin"),
        ({"location": "w.bin", "offset": 4}, "has only 12"),
        ({"location": "w.bin", "length": 8}, "takes 12"),
        ({"location": "w.bin", "offset": -1}, "not a size"),
    ],
)
def test_bad_external_data(cuboid, entries, saying):
    (cuboid.folder / "w.bin").write_bytes(bytes(12))
    refused(cuboid, with_external_weights(**entries), '"w"', saying)


@pytest.mark.parametrize("location", ["../w.bin", "link.bin", "{folder}/w.bin"])
def test_external_data_stays_in_the_models_folder(cuboid, location):
    inner = cuboid.folder / "inner"
    inner.mkdir()
    (cuboid.folder / "w.bin").write_bytes(bytes(12))
    (inner / "link.bin").symlink_to("../w.bin")
    model = with_external_weights(location=location.format(folder=cuboid.folder))
    (inner / "model.onnx").write_bytes(model.SerializeToString())
    cuboid.refuses("check", "inner/model.onnx", saying=["outside the model's folder"])


def test_a_model_and_its_data_may_both_be_links_into_a_cache(cuboid):
    blobs, snapshot = cuboid.folder / "blobs", cuboid.folder / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    (blobs / "a").write_bytes(with_external_weights(location="w.bin").SerializeToString())
    (blobs / "b").write_bytes(bytes(12))
    (snapshot / "model.onnx").symlink_to("../blobs/a")
    (snapshot / "w.bin").symlink_to("../blobs/b")
    np.testing.assert_array_equal(run(cuboid, "snapshot/model.onnx", x=random(3))["y"], random(3))


def test_unsorted_nodes_and_dead_unsupported_ones(cuboid):
    text = "g (float[3] x) => (float[3] y) { y = Neg(a) dead = my.Op(a) a = Relu(x) }"
    got = run(cuboid, save(cuboid, text), x=random(3))["y"]
    np.testing.assert_array_equal(got, -np.maximum(random(3), 0))


@pytest.mark.parametrize(
    ("body", "saying"),
    [
        ("y = Neg(a) a = Add(x, b) b = Relu(a)", "cycle"),
        ("y = Neg(x) y = Relu(x)", "both write"),
        ("y = Add(x, nowhere)", '"nowhere"'),
        ("a = Neg(x)", '"y"'),
    ],
)
def test_broken_structure(cuboid, body, saying):
    refused(cuboid, "g (float[3] x) => (float[3] y) {" + body + "}", saying)


@pytest.mark.parametrize("opset", [5, 30])
def test_opsets_out_of_range(cuboid, opset):
    refused(cuboid, parse(ADD, opset, w=random(3)), f"opset {opset}", "version_converter")


def test_functions_are_inlined_with_their_attributes(cuboid):
    text = """
        g (float[9] x) => (float[9] y) { a = my.Outer<slope = 0.5>(x) y = my.Outer(a) }
        <domain: "my", opset_import: ["" : 18, "my" : 1]>
        Outer <slope: float = 0.25> (x) => (y) { y = my.Inner<k: float = @slope>(x) }
        <domain: "my", opset_import: ["" : 18]>
        Inner <k> (x) => (y) { y = LeakyRelu<alpha: float = @k>(x) }"""
    x = random(9)
    np.testing.assert_allclose(run(cuboid, save(cuboid, text), x=x)["y"], np.where(x < 0, x / 8, x))


def test_a_function_that_calls_itself(cuboid):
    text = """
        g (float[3] x) => (float[3] y) { y = my.F(x) }
        <domain: "my", opset_import: ["my" : 1]> F (x) => (y) { a = my.F(x) y = my.F(a) }"""
    refused(cuboid, text, "call themselves")


def test_subgraphs_nest_only_so_deep(cuboid):
    def field(tag, content):
        size = bytes([len(content) & 0x7F | 0x80, len(content) >> 7])
        return bytes([tag << 3 | 2]) + size + content

    graph = b""
    for _ in range(1000):
        graph = field(1, field(5, field(6, graph)))
    (cuboid.folder / "model.onnx").write_bytes(b"\x08\x07" + field(7, graph))
    cuboid.refuses("check", "model.onnx", saying=["nest more than"])


def test_tensorflow_names_lose_their_suffix(cuboid):
    model = parse(
        'g (float[n] "x:0") => (float[n] "y:0") { "a:0" = Neg("x:0") "y:0" = Abs("a:0") }'
    )
    path = save(cuboid, model)
    assert list(run(cuboid, path, x=random(3))) == ["y"]
    assert list(run(cuboid, path, "--outputs=a,y:0", "--shape=x:0=3", x=random(3))) == ["a", "y"]
    cuboid.refuses("check", path, "--outputs=b", saying=['"b"', "its outputs are: y"])
    cuboid.refuses("check", path, "--shape=z=3", saying=['"z"', "inputs are: x"])
