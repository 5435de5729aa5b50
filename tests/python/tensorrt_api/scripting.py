"""What scripts do, with tensors on the GPU if there is one."""

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper

from cuboid import tensorrt as trt

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


WEIGHTS = noise(4, 3)


def dense_model(batch="n", names=("x", "y"), opset=17):
    """softmax(relu(x @ WEIGHTS)), as ONNX."""
    nodes = [
        helper.make_node("MatMul", [names[0], "w"], ["product"], "dense"),
        helper.make_node("Relu", ["product"], ["active"]),
        helper.make_node("Softmax", ["active"], [names[1]], "softmax", axis=1),
    ]
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, width])]
        for name, width in zip(names, (4, 3), strict=True)
    ]
    graph = helper.make_graph(nodes, "g", *ports, [numpy_helper.from_array(WEIGHTS.numpy(), "w")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def dense(x):
    return (x @ WEIGHTS).relu().softmax(1)


def parse(network, model):
    parser = trt.OnnxParser(network, network.builder.logger)
    assert parser.parse(model.SerializeToString()), parser.get_error(0)


def engine_of(network, *profiles, config=None):
    """Each profile is the three shapes of the first input."""
    builder = network.builder
    config = config or builder.create_builder_config()
    for shapes in profiles:
        profile = builder.create_optimization_profile()
        profile.set_shape(network.get_input(0).name, *shapes)
        config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    return plan and trt.Runtime(builder.logger).deserialize_cuda_engine(bytearray(plan))


def empty(shape, dtype=trt.float32):
    return torch.from_numpy(np.zeros(shape, trt.nptype(dtype))).to(DEVICE)


def addresses(*tensors):
    return [tensor.data_ptr() for tensor in tensors]


def run(engine, *inputs):
    context = engine.create_execution_context()
    tensors = [x.to(DEVICE).contiguous() for x in inputs]
    for name, x in zip(engine, inputs, strict=False):
        assert context.set_input_shape(name, x.shape)
    for name in list(engine)[len(inputs) :]:
        tensors.append(empty(context.get_tensor_shape(name), engine.get_tensor_dtype(name)))
    for name, address in zip(engine, addresses(*tensors), strict=True):
        assert context.set_tensor_address(name, address)
    assert context.execute_async_v3(stream_handle=0)
    return [tensor.cpu() for tensor in tensors[len(inputs) :]]


def same(found, expected):
    torch.testing.assert_close(found.cpu(), expected, rtol=1e-4, atol=1e-4)
