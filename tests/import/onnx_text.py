"""Models written in ONNX's text form."""

import numpy as np
import onnx
import onnx.parser


def parse(text, opset=18, **weights):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "my" : 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model


def save(cuboid, model):
    model = parse(model) if isinstance(model, str) else model
    (cuboid.folder / "model.onnx").write_bytes(model.SerializeToString())
    return "model.onnx"


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def run(cuboid, source, *flags, **inputs):
    np.savez(cuboid.folder / "in.npz", **inputs)
    cuboid("run", source, "--device=cpu", "--inputs=in.npz", "-o", "out.npz", *flags)
    return dict(np.load(cuboid.folder / "out.npz"))


def build(cuboid, model, *flags):
    cuboid("build", save(cuboid, model), "--device=cpu", "-o", "model.engine", *flags)
    return "model.engine"
