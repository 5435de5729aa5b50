"""The first inputs of each fuzzer, made from the other tests' models."""

import gzip
import io
import itertools
import json
import pickle
import struct
import subprocess
import sys
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path

import h5py
import nibabel
import numpy as np
import onnx
import pydicom

TESTS = Path(__file__).resolve().parent.parent
sys.path += [str(TESTS / name) for name in ("import", "jobs", "onnx_backend", "scans")]

from backend_cases import node_cases  # noqa: E402
from label_files import AMBIGUOUS, READABLE  # noqa: E402
from onnx_text import parse  # noqa: E402
from scan_files import VOXELS, enhanced, slices  # noqa: E402
from tensorflow_graphs import field, fields, node  # noqa: E402

# ---- ONNX ----


def with_constant_inputs(case, first):
    """An input that gives a shape or an axis must be constant. If all are, the node is folded."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port, value in list(zip(model.graph.input, case.inputs, strict=False))[first:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
    del model.graph.input[first:]
    for port in model.graph.output:
        port.type.tensor_type.ClearField("shape")
    return model


def with_open_extents(model):
    for port in model.graph.input:
        for axis, extent in enumerate(port.type.tensor_type.shape.dim):
            if axis != 1:
                extent.dim_param = f"d{axis}"
    return model


def onnx_models(build):
    for case in node_cases(build / "onnx-backend"):
        if "_expanded" in case.name or not case.has_ordinary_types():
            continue
        if sum(value.size for value in case.inputs) < 1000:
            yield with_constant_inputs(case, 0)
            yield with_constant_inputs(case, 1)
            yield with_open_extents(with_constant_inputs(case, 1))
    external = parse("m (float[4] x) => (y) { y = Add(x, w) }", w=np.ones(4, np.float32))
    onnx.external_data_helper.set_external_data(external.graph.initializer[0], "weights.bin", 8, 16)
    external.graph.initializer[0].ClearField("raw_data")
    yield external
    yield parse("""m (float[n] x) => (y) { y = my.Twice(x) }
        <domain: "my", opset_import: ["" : 18]> Twice (a) => (b) { b = Add(a, a) }""")


def onnx_seeds(build):
    yield from (model.SerializeToString() for model in onnx_models(build))
    yield from (path.read_bytes() for path in TESTS.glob("cases/*/model.onnx"))


# ---- TensorFlow ----


def take_varint(stream):
    (byte,) = stream.read(1)
    return byte if byte < 128 else byte - 128 + (take_varint(stream) << 7)


def parts_of(message, tag):
    stream = io.BytesIO(message)
    while stream.tell() < len(message):
        key, number = take_varint(stream), take_varint(stream)
        value = stream.read(number) if key % 8 == 2 else number
        if key >> 3 == tag:
            yield value


def text_of(message, tag):
    return next(parts_of(message, tag), b"")


def tensorflow_files(name):
    yield from TESTS.glob(f"cases/*/{name}")
    yield from TESTS.glob(f"cases/*/*/{name}")
    for path in sorted(TESTS.glob("import/tensorflow/models/*.zip")):
        for member in zipfile.ZipFile(path).namelist():
            if member.rpartition("/")[2] == name:
                yield zipfile.Path(path, member)


def ancestries(nodes, arguments=()):
    """Each node with those that it reads, since a small graph is fuzzed many times as fast."""
    by_name = {text_of(node, 1): node for node in (*arguments, *nodes)}
    for last in nodes:
        kept, names = {}, [text_of(last, 1)]
        while names and len(kept) <= 16:
            name = names.pop()
            if name in by_name and name not in kept:
                kept[name] = by_name[name]
                names += [read.split(b":")[0] for read in parts_of(kept[name], 3)]
        if not names and text_of(last, 2) not in (b"Const", b"Identity"):
            yield list(kept.values())


def as_graph_node(node):
    """A function's node reads "name:output:0", where a graph's reads "name:0"."""
    reads = [b":".join(read.split(b":")[::2]) for read in parts_of(node, 3)]
    head = field(1, text_of(node, 1)) + field(2, text_of(node, 2))
    return head + fields(3, reads) + fields(5, parts_of(node, 5))


def placeholders_for(function):
    """An argument's shape is the first of its attribute _output_shapes."""
    shapes = {}
    for entry in parts_of(function, 7):
        for attribute in parts_of(text_of(entry, 2), 1):
            if text_of(attribute, 1) == b"_output_shapes":
                shapes[text_of(entry, 1) or 0] = text_of(text_of(text_of(attribute, 2), 1), 7)
    for index, argument in enumerate(parts_of(text_of(function, 1), 2)):
        if index in shapes:
            yield node(
                text_of(argument, 1),
                "Placeholder",
                dtype=field(6, text_of(argument, 3)),
                shape=field(7, shapes[index]),
            )


def graphdef_seeds(build):
    for file in tensorflow_files("model.pb"):
        yield file.read_bytes()
        yield from (fields(1, part) for part in ancestries(list(parts_of(file.read_bytes(), 1))))
    for file in tensorflow_files("saved_model.pb"):
        library = text_of(text_of(text_of(file.read_bytes(), 2), 2), 2)
        for function in parts_of(library, 1):
            nodes = [as_graph_node(node) for node in parts_of(function, 3)]
            for part in ancestries(nodes, list(placeholders_for(function))):
                yield fields(1, part)


def index_entries(index):
    """Of the first block, which is the only one in a small checkpoint."""
    block = index[: take_varint(io.BytesIO(index[-48:])) - 5]
    restarts = int.from_bytes(block[-4:], "little")
    stream, key = io.BytesIO(block), b""
    while stream.tell() < len(block) - 4 * (restarts + 1):
        shared, added, size = (take_varint(stream) for _ in range(3))
        key = key[:shared] + stream.read(added)
        yield field(1, key) + field(2, stream.read(size))


def saved_model_seeds(build):
    for file in tensorflow_files("saved_model.pb"):
        folder = file.parent / "variables"
        if not (folder / "variables.index").exists():
            yield field(1, file.read_bytes())
            continue
        index = (folder / "variables.index").read_bytes()
        shard = (folder / "variables.data-00000-of-00001").read_bytes()
        checkpoint = fields(2, index_entries(index)) + field(3, shard)
        yield field(1, file.read_bytes()) + checkpoint
        yield checkpoint + field(4, index)
        yield checkpoint + field(5, b"\0\1\2a\x08\x01\1\1\0b")


# ---- Keras ----

TRAINING_SETTINGS = ("_initializer", "_regularizer", "_constraint")


def strings_of(value):
    items = np.atleast_1d(value).tolist()
    return [item.decode() if isinstance(item, bytes) else str(item) for item in items]


def hdf5_objects(file):
    objects = {}

    def note(path, item):
        if isinstance(item, h5py.Dataset):
            objects[path] = item.shape
        else:
            names = [name for name in item.attrs if name.endswith("_names")]
            objects[path] = {name: strings_of(item.attrs[name]) for name in names}

    note("", file)
    file.visititems(note)
    return objects


def without_training_settings(settings):
    return {key: value for key, value in settings.items() if not key.endswith(TRAINING_SETTINGS)}


def keras_parts(content):
    if zipfile.is_zipfile(io.BytesIO(content)):
        archive = zipfile.ZipFile(io.BytesIO(content))
        version = json.loads(archive.read("metadata.json"))["keras_version"]
        architecture = archive.read("config.json")
        file = h5py.File(io.BytesIO(archive.read("model.weights.h5")))
    else:
        file = h5py.File(io.BytesIO(content))
        (version,) = strings_of(file.attrs.get("keras_version", ""))
        (architecture,) = strings_of(file.attrs.get("model_config", "{}"))
    architecture = json.loads(architecture, object_hook=without_training_settings)
    return {"version": version, "architecture": architecture, "objects": hdf5_objects(file)}


def names_in(value, names):
    if isinstance(value, str):
        return {value} & names
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return set().union(*(names_in(item, names) for item in items))


def small_models(parts):
    """Each layer with those that it reads. Weights must be stored by name, as in an .h5 file."""
    config = parts["architecture"].get("config")
    if not isinstance(config, dict) or "input_layers" not in config:
        return
    layers = {layer["name"]: layer for layer in config["layers"]}
    for last in layers:
        kept = {last}
        for _ in range(4):
            kept |= names_in([layers[name]["inbound_nodes"] for name in kept], set(layers))
        if len(kept) > 4:
            continue
        chosen = [layer for name, layer in layers.items() if name in kept]
        inputs = [[layer["name"], 0, 0] for layer in chosen if not layer["inbound_nodes"]]
        ports = {"layers": chosen, "input_layers": inputs, "output_layers": [[last, 0, 0]]}
        objects = {
            path: listing
            for path, listing in parts["objects"].items()
            if path.removeprefix("model_weights/").partition("/")[0] in kept
        }
        objects["model_weights"] = {"layer_names": sorted(kept)}
        architecture = parts["architecture"] | {"config": config | ports}
        yield parts | {"architecture": architecture, "objects": objects}


def keras_files():
    for pattern in ("cases/*/model.h5", "cases/*/model.keras"):
        yield from (path.read_bytes() for path in TESTS.glob(pattern))
    for path in TESTS.glob("import/keras/*.tar.xz"):
        with tarfile.open(path) as archive:
            for member in archive:
                if member.name.endswith(("model.h5", "model.keras")):
                    yield archive.extractfile(member).read()


def keras_seeds(build):
    for content in keras_files():
        parts = keras_parts(content)
        smaller = small_models(parts) if "model_weights" in parts["objects"] else ()
        for model in (parts, *smaller):
            yield json.dumps(model, separators=(",", ":")).encode()
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", method) as archive:
            archive.writestr(zipfile.ZipInfo("m/config.json"), '{"class_name": NaN}', method)
        yield packed.getvalue()


# ---- Arrays, scans and engines ----


def saved(save, *arguments, **keywords):
    stream = io.BytesIO()
    save(stream, *arguments, **keywords)
    return stream.getvalue()


def arrays_seeds(build):
    values = np.arange(12).reshape(2, 3, 2)
    for code, order in itertools.product(("<f2", ">f4", "f8", "u1", ">i2", "i8", "?"), "CF"):
        yield saved(np.save, values.astype(code, order))
    for version in ((2, 0), (3, 0)):
        yield saved(np.lib.format.write_array, values, version)
    for save in (np.savez, np.savez_compressed):
        yield saved(save, x=values.astype("f4"), empty=np.zeros((0, 3)), scalar=np.int8(1))


def nifti_seeds():
    kinds = (nibabel.Nifti1Image, nibabel.Nifti2Image, nibabel.Nifti1Pair, nibabel.AnalyzeImage)
    shapes = ((2, 3, 4), (2, 2, 2, 3), (2, 1, 2, 1, 2))
    for kind, shape, order in itertools.product(kinds, shapes, "<>"):
        header = kind.header_class(endianness=order)
        image = kind(np.ones(shape, np.int16), np.diag([1, -2, 3, 1]), header)
        files = {name: nibabel.FileHolder(fileobj=io.BytesIO()) for name, _ in kind.files_types}
        image.to_file_map(files)
        content = files.get("header", files["image"]).fileobj.getvalue()
        yield content
        yield gzip.compress(content[:100], mtime=0) + gzip.compress(content[100:], mtime=0)
    yield saved(np.save, np.ones((1, 2, 2, 2, 2), np.float32))


def text_header_seeds():
    raw = bytes(range(48))
    nrrd = b"NRRD0004\ntype: short\nendian: big\ndimension: 4\nsizes: 2 2 3 2\n"
    placed = (
        b"space: RAS\nspace directions: none (1,0,0) (0,2,0) (0,1,3)\nspace origin: (1,2,3)\n"
        b'space units: "m" "m" "m"\n'
    )
    spaced = b"kinds: domain domain time domain\nspacings: 1 2 nan 3\n"
    yield nrrd + placed + b"encoding: gzip\nline skip: 1\n\n\n" + gzip.compress(raw, mtime=0)
    yield nrrd + placed + b"encoding: raw\nbyte skip: -1\ndata file: scan.img\n"
    yield nrrd + spaced + b"encoding: ascii\n\n" + b"1.5 " * 24
    meta = (
        b"NDims = 3\nDimSize = 2 3 2\nElementType = MET_SHORT\nElementNumberOfChannels = 2\n"
        b"ElementSpacing = 1 2 3\nOffset = 1 2 3\nTransformMatrix = 0 1 0 1 0 0 0 0 1\n"
    )
    yield meta + b"CompressedData = True\nElementDataFile = LOCAL\n" + zlib.compress(raw)
    yield meta + b"HeaderSize = 9\nElementDataFile = scan.img\n"


def scans_seeds(build):
    yield from nifti_seeds()
    yield from text_header_seeds()
    mgh = nibabel.MGHImage(np.ones((2, 3, 2, 2), np.int16), np.diag([1, -2, 3, 1])).to_bytes()
    yield from (mgh, gzip.compress(mgh, mtime=0))
    voxels = VOXELS[:, :2, :3]
    packed = slices(voxels)[0]
    packed.compress(pydicom.uid.RLELossless)
    for picture in (enhanced(voxels, slopes=(1, 2, 3, 4, 5)), packed):
        picture.SOPInstanceUID = "2.25.4"
        yield saved(picture.save_as, enforce_file_format=True)


def with_misaligned_vectors(engine):
    """The description moves by 4 bytes, which FlatBuffers' verifier allows."""
    size, root = struct.unpack_from("<I16xI", engine, 12)
    end = 32 + size
    assert engine[end : end + 4] == bytes(4) and end % 256 != 0
    header = engine[:12] + struct.pack("<I", size + 4) + engine[16:32]
    return header + struct.pack("<II", root + 4, 0) + engine[36:end] + engine[end + 4 :]


def engine_seeds(build):
    first_format = (TESTS / "cli" / "format_1.engine").read_bytes()
    yield first_format
    yield with_misaligned_vectors(first_format)
    one_of_each_op = {}
    for model in onnx_models(build):
        if len(model.graph.node) == 1 and model.graph.input:
            is_open = "dim_param" in str(model.graph.input[0])
            one_of_each_op.setdefault((model.graph.node[0].op_type, is_open), model)
    for_cpu = [(model, ["--device=cpu"]) for model in one_of_each_op.values()]
    conv = parse(
        "m (float[n, 32, d, 8, 8] x) => (y) { y = Conv<pads = [1, 1, 1, 1, 1, 1]>(x, w) }",
        w=np.ones((16, 32, 3, 3, 3), np.float32),
    )
    # Where there is no NVRTC, these two fail as the unsupported ops do.
    for_gpu = ["--target=sm_90", "--precision=fp16", "--strip"]
    with tempfile.TemporaryDirectory() as folder:
        source, engine = Path(folder, "model.onnx"), Path(folder, "engine")
        for model, flags in (*for_cpu, (conv, for_gpu), (one_of_each_op["GRU", True], for_gpu)):
            onnx.save(model, source)
            command = [build / "bin" / "cuboid", "build", source, "-o", engine, *flags]
            if subprocess.run(command, capture_output=True).returncode == 0:
                yield engine.read_bytes()


def checkpoint_seeds(build):
    from nnunet_folders import REGIONS, plans_with, write_results

    folders = (
        {},
        {"plans": plans_with(residual=True, old=True), "dataset": REGIONS},
        {"plans": plans_with((1, 1), (8, 8), "CT", torch_z=None), "trainer": "nnUNetTrainerBN"},
    )
    for settings in folders:
        with tempfile.TemporaryDirectory() as root:
            (path,) = write_results(Path(root), **settings).glob("fold_0/*.pth")
            with zipfile.ZipFile(path) as archive:
                yield archive.read("checkpoint_final/data.pkl")
    steps = (
        ["remove_all_but_largest_component_from_segmentation"],
        [{"labels_or_regions": [np.int64(200), (1, 2)], "other": {frozenset(), 2**70, b"x"}}],
    )
    yield from (pickle.dumps(steps, protocol) for protocol in (2, 5))


def typed_seeds(build):
    yield from (text.encode() for text in (*READABLE.values(), *(pair[0] for pair in AMBIGUOUS)))
    yield (TESTS.parent / "examples" / "demo" / "recipe.json").read_bytes()
    yield b'{"format": 1, "mirror": [0, 2], "size": 8, "intensity": ["ct:0,1", "zscore"],}'
    yield b'{"steps": ["spacing 2", "size"], "size": 8, "cleanup": ["keep-largest 1-3"]}'
    yield b'{"previous": {"network": 1}, "parts": [{"relabel": "2-4"}], "crop-to-labels": [1, 2]}'
    yield b'{"image_processor_type": "VideoMAEImageProcessor", "size": {"shortest_edge": 224}}'


def calibration_seeds(build):
    yield b"TRT-8600-EntropyCalibration2\ninput:0: 3c010204\n(Unnamed Layer* 1) [Relu]_output: 0\n"
    yield b"\xef\xbb\xbfTRT-7000-MinMaxCalibration\r\nx: 3F800000\r\n\r\ny: 7f800000\0"


SEEDS = {
    "arrays": arrays_seeds,
    "calibration": calibration_seeds,
    "checkpoint": checkpoint_seeds,
    "engine": engine_seeds,
    "graphdef": graphdef_seeds,
    "keras": keras_seeds,
    "scans": scans_seeds,
    "onnx": onnx_seeds,
    "saved_model": saved_model_seeds,
    "typed": typed_seeds,
}
