"""Building and running, as scripts for TensorRT 5 to 11 spell it."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import helper
from scripting import (
    DEVICE,
    addresses,
    dense,
    dense_model,
    empty,
    engine_of,
    noise,
    parse,
    run,
    same,
)

import cuboid as package
from cuboid import tensorrt as trt
from cuboid.torch import TRTModule

RANGE = (1, 4), (2, 4), (5, 4)


@pytest.mark.parametrize("opset", [7, 17])
@pytest.mark.parametrize("most, file_batch", [(1, 1), (6, 1), (6, "n")])
def test_an_implicit_batch_is_in_no_shape(builder, log, opset, most, file_batch):
    with builder, builder.create_network() as network:
        builder.max_batch_size, builder.max_workspace_size = most, 1 << 20
        parse(network, dense_model(file_batch, opset=opset))
        saved = builder.build_cuda_engine(network).serialize()
    engine = trt.Runtime(log).deserialize_cuda_engine(saved)
    assert engine.has_implicit_batch_dimension and engine.max_batch_size == most
    assert [engine.get_binding_shape(name) for name in engine] == [(4,), (3,)]
    x, context = noise(most, 4).to(DEVICE), engine.create_execution_context()
    for count in (most, 1):
        y = empty((most, 3))
        assert context.execute(batch_size=count, bindings=addresses(x, y))
        same(y, torch.cat([dense(x.cpu())[:count], torch.zeros(most - count, 3)]))
    assert log.errors + log.warnings == []
    assert not context.execute(most + 1, addresses(x, y))


def test_no_flag_means_an_explicit_batch_to_a_newer_script(builder):
    network = builder.create_network()
    parse(network, dense_model(2))
    assert engine_of(network).get_tensor_shape("x") == (2, 4)


def test_a_profile_survives_saving_and_bounds_the_shapes(network, log):
    parse(network, dense_model())
    engine = engine_of(network, RANGE)
    assert engine.get_tensor_shape("y") == (-1, 3)
    assert engine.get_profile_shape(0, 0) == engine.get_tensor_profile_shape("x", 0) == list(RANGE)
    for count in (1, 5):
        same(*run(engine, noise(count, 4)), dense(noise(count, 4)))
    context = engine.create_execution_context()
    assert context.infer_shapes() == ["x"] and context.get_binding_shape(1) == (-1, 3)
    assert context.set_binding_shape(0, (2, 4)) and context.get_binding_shape(1) == (2, 3)
    assert not context.set_binding_shape(0, (6, 4)) and "(5, 4)" in log.errors[0]
    # A script that overlooks the refusal must not get the result of the earlier shape.
    assert not context.execute_v2(addresses(empty((6, 4)), empty((6, 3))))


def test_each_profile_has_its_own_bindings(network):
    parse(network, dense_model())
    engine = engine_of(network, RANGE, [(8, 4)] * 3)
    assert (engine.num_bindings, engine.num_io_tensors) == (4, 2)
    assert engine.get_binding_index("x [profile 1]") == 2 and engine.binding_is_input(2)
    context, x, y = engine.create_execution_context(), noise(8, 4).to(DEVICE), empty((8, 3))
    assert not context.set_binding_shape(0, x.shape)
    assert context.set_optimization_profile_async(1, 0) and context.set_binding_shape(2, x.shape)
    assert context.execute_v2([0, 0, *addresses(x, y)])
    same(y, dense(x.cpu()))


def test_a_profile_that_the_graph_cannot_meet_fails_the_build(network, log):
    parse(network, dense_model())
    network.get_input(0).shape = -1, -1
    assert engine_of(network, [(1, 4), (2, 4), (2, 6)]) is None and "(-1, 4)" in log.errors[0]


def test_a_node_that_needs_the_shapes_gets_them_from_the_profile(network):
    model = dense_model()
    model.graph.node[2].output[0] = "whole"
    model.graph.node.append(helper.make_node("SplitToSequence", ["whole"], ["rows"]))
    model.graph.node.append(helper.make_node("ConcatFromSequence", ["rows"], ["y"], axis=0))
    model.graph.output[0].ClearField("type")
    assert not package.check(model)["supported"]
    parse(network, model)
    same(*run(engine_of(network, [(2, 4)] * 3), noise(2, 4)), dense(noise(2, 4)))


def test_an_engine_of_trtexec_has_its_profile(cuboid, tmp_path, log):
    onnx.save(dense_model(), tmp_path / "m.onnx")
    shapes = "--minShapes=x:1x4", "--optShapes=x:2x4", "--maxShapes=x:5x4"
    cuboid("trtexec", "--onnx=m.onnx", "--saveEngine=m.plan", "--skipInference", *shapes)
    engine = trt.Runtime(log).deserialize_cuda_engine((tmp_path / "m.plan").read_bytes())
    assert engine.get_tensor_profile_shape("x", 0) == list(RANGE)


def test_engines_pass_between_the_two_apis(network, log):
    x = noise(3, 4)
    engine = trt.Runtime(log).deserialize_cuda_engine(package.build(dense_model()).serialize())
    same(*run(engine, x), dense(x))
    with pytest.raises(ValueError, match="no profile"):
        engine.get_tensor_profile_shape("x", 0)
    parse(network, dense_model(names=("in:0", "out:0")))
    engine = engine_of(network, RANGE)
    assert list(engine) == ["in:0", "out:0"] and engine["out:0"] == 1
    same(package.load(engine.serialize())(x), dense(x))
    same(TRTModule(engine, ["in:0"], ["out:0"]).cpu()(x), dense(x))


def test_a_parsed_network_can_be_edited(network):
    parse(network, dense_model(opset=9))
    source, old = network.get_input(0), network.get_output(0)
    source.shape, source.dtype, source.name = (2, 4), trt.float16, "product"
    inner = network[1].get_output(0)
    assert (inner.shape, network[1].type) == ((2, 3), trt.LayerType.ACTIVATION)
    network[0].set_input(0, network.add_unary(source, trt.UnaryOperation.NEG).get_output(0))
    best = network.add_topk(old, trt.TopKOperation.MAX, 1, 1 << 1).get_output(1)
    network.unmark_output(old)
    best.name, inner.dtype = "y", trt.float16
    network.mark_output(best)
    network.mark_output(inner)
    x = noise(2, 4).half()
    labels, active = run(engine_of(network), x)
    same(labels, dense(-x.float()).argmax(1, keepdim=True).int())
    assert active.dtype == torch.float16 and active.shape == (2, 3)


def test_a_subgraph_follows_a_renamed_tensor(network):
    model, info = dense_model(2), onnx.ValueInfoProto(name="chosen")
    branch = helper.make_graph([helper.make_node("Neg", ["x"], ["chosen"])], "b", [], [info])
    truth = onnx.numpy_helper.from_array(np.array(True))
    model.graph.node.append(helper.make_node("Constant", [], ["yes"], value=truth))
    model.graph.node.append(
        helper.make_node("If", ["yes"], ["minus"], then_branch=branch, else_branch=branch)
    )
    model.graph.node[0].input[0] = "minus"
    parse(network, model)
    network.get_input(0).name = "w"
    same(*run(engine_of(network), noise(2, 4)), dense(-noise(2, 4)))


def test_flags_and_layers_choose_the_precision(network, builder, monkeypatch):
    monkeypatch.setattr("cuboid.tensorrt._builder.device", lambda: "cpu")
    real, given = package._native.build_bytes, []
    monkeypatch.setattr(
        package._native, "build_bytes", lambda path, call: given.append(call) or real(path, call)
    )
    parse(network, dense_model(2))
    network[2].__class__ = trt.ISoftMaxLayer
    network[2].precision = trt.float32
    unused = network.add_identity(network.get_output(0))
    unused.precision = trt.bfloat16
    config = builder.create_builder_config()
    config.set_flag(trt.BuilderFlag.FP16)
    config.clear_flag(trt.BuilderFlag.TF32)
    plan = builder.build_serialized_network(network, config)
    assert package.inspect(plan)["precision"] == "fp16"
    assert {(b"tf32", b"false"), (b"layer-precisions", b"* <fp32>*:fp32")} <= set(given[-1].pairs)
    inspector = trt.Runtime(builder.logger).deserialize_cuda_engine(plan).create_engine_inspector()
    layers = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))["Layers"]
    assert any("softmax <fp32>" in layer["Name"] for layer in layers)


def test_external_weights_lie_beside_the_path(builder, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(dense_model(2), path, save_as_external_data=True, size_threshold=0, location="w.bin")
    network = builder.create_network()
    parser = trt.OnnxParser(network, builder.logger)
    assert not parser.parse(path.read_bytes()) and "w.bin" in parser.get_error(0).desc()
    assert parser.parse(path.read_bytes(), path=str(path))
    same(*run(engine_of(network), noise(2, 4)), dense(noise(2, 4)))


def test_the_parser_lists_what_it_cannot_take(network, log):
    model, parser = dense_model(), trt.OnnxParser(network, log)
    model.graph.node[2].op_type = "Hardly"
    assert not parser.parse(model.SerializeToString())
    error = parser.get_error(0)
    assert (error.code(), error.node()) == (trt.ErrorCode.UNSUPPORTED_NODE, 2)
    assert "Hardly" in str(error) and network.num_layers == 0
    assert not parser.parse(b"<html>") and not parser.parse_from_file("absent.onnx")
    assert parser.num_errors == 3 and "absent.onnx" in parser.get_error(2).desc()


@pytest.mark.parametrize(
    "content, saying", [(b"ftrt" + bytes(99), "NVIDIA"), (b"", "not a cuboid engine")]
)
def test_another_engine_gives_none_and_says_to_build(log, content, saying):
    assert trt.Runtime(log).deserialize_cuda_engine(content) is None
    assert saying in log.errors[0] and "from the model" in log.errors[0]


def test_what_is_lacking_says_so(builder, network, log):
    config = builder.create_builder_config()
    for owner, name in (trt, "Refitter"), (trt.BuilderFlag, "NEW"), (network, "add_loop"):
        with pytest.raises(AttributeError, match=f"cuboid's tensorrt has no .*{name}"):
            getattr(owner, name)
    with pytest.raises(AttributeError, match="algorithm_selector"):
        config.algorithm_selector = object()
    parse(network, dense_model(1))
    with pytest.raises(NotImplementedError, match="LINEAR"):
        network.get_input(0).allowed_formats = 1 << int(trt.TensorFormat.CHW4)
    config.set_flag(trt.BuilderFlag.STRIP_PLAN)
    assert engine_of(network, config=config) is None and "refit" in log.errors[0]


class Allocator(trt.IOutputAllocator):
    def reallocate_output(self, tensor_name, memory, size, alignment):
        self.memory = empty(size, trt.uint8)
        return self.memory.data_ptr()

    def notify_shape(self, tensor_name, shape):
        self.shape = tuple(shape)


def test_an_allocator_gets_the_output(network, log):
    parse(network, dense_model())

    class Reader(io.BytesIO, trt.IStreamReader):
        pass

    engine = trt.Runtime(log).deserialize_cuda_engine(Reader(engine_of(network, RANGE).serialize()))
    context, x, allocator = engine.create_execution_context(), noise(3, 4).to(DEVICE), Allocator()
    context.set_input_shape("x", x.shape)
    context.set_tensor_address("x", x.data_ptr())
    assert not context.execute_async_v3(0) and '"y" is null' in log.errors[0]
    assert context.set_output_allocator("y", allocator) and context.execute_async_v3(0)
    same(allocator.memory.view(torch.float32).reshape(allocator.shape), dense(x.cpu()))


def test_an_allocator_learns_how_many_boxes_are_kept(network, log, cases):
    folder = cases / "onnx_nms_people"
    assert trt.OnnxParser(network, log).parse_from_file(str(folder / "model.onnx"))
    context, allocator = engine_of(network).create_execution_context(), Allocator()
    inputs = {k: torch.from_numpy(v).to(DEVICE) for k, v in np.load(folder / "inputs.npz").items()}
    for name, value in inputs.items():
        context.set_tensor_address(name, value.data_ptr())
    assert context.get_tensor_shape("out") == (-1, 3)
    assert context.set_output_allocator("out", allocator) and context.execute_async_v3(0)
    wanted = np.load(folder / "expected.npz")["out"]
    assert allocator.shape == wanted.shape == tuple(context.get_tensor_shape("out"))
    assert allocator.memory.view(torch.int64)[: wanted.size].tolist() == wanted.ravel().tolist()


def test_a_monitor_can_stop_a_build(network, builder, log):
    class Monitor(trt.IProgressMonitor):
        def step_complete(self, phase_name, step):
            return False

    parse(network, dense_model(1))
    config = builder.create_builder_config()
    config.progress_monitor = Monitor()
    assert engine_of(network, config=config) is None and "stopped" in log.errors[0]


def test_a_run_is_captured_into_the_callers_graph(network, gpu):
    parse(network, dense_model(2))
    context, x, y = engine_of(network).create_execution_context(), empty((2, 4)), empty((2, 3))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        assert context.execute_async_v2(addresses(x, y), torch.cuda.current_stream().cuda_stream)
    x.copy_(noise(2, 4))
    graph.replay()
    same(y, dense(noise(2, 4)))


ON_A_STAND_IN = """
import ctypes, types
import tensorrt as trt
driver = ctypes.CDLL("libcuda.so.1")
variable = lambda name: ctypes.c_void_p.in_dll(driver, name)
variable("current_context").value = 0x55
builder = trt.Builder(trt.Logger())
assert builder.platform_has_tf32
network, config = builder.create_network(1), builder.create_builder_config()
config.builder_optimization_level = 0
x = network.add_input("x", trt.float32, (4,))
network.mark_output(network.add_unary(x, trt.UnaryOperation.NEG).get_output(0))
context = builder.build_engine(network, config).create_execution_context()
class Wrapped(int): pass
for stream in 7, Wrapped(7), types.SimpleNamespace(handle=7), types.SimpleNamespace(cuda_stream=7):
    variable("launched_stream").value = variable("entered_context").value = 0
    assert context.execute_async_v2([Wrapped(256), 512], stream)
    assert (variable("launched_stream").value, variable("entered_context").value) == (7, 0x55)
"""


def test_import_tensorrt_runs_in_the_callers_context_and_stream(build):
    alias = Path(__file__).parents[3] / "python" / "tensorrt"
    settings = {
        "LD_LIBRARY_PATH": str(build / "tests" / "faults" / "faulty_driver"),
        "PYTHONPATH": os.pathsep.join([str(alias), os.environ["PYTHONPATH"]]),
        "FAULTY_LAUNCH_STATUS": "0",
    }
    subprocess.run(
        [sys.executable, "-B", "-c", ON_A_STAND_IN], env=os.environ | settings, check=True
    )
