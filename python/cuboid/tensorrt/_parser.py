"""The ONNX parser. Each node becomes a layer."""

import os
from collections.abc import Iterator
from typing import Any

from .._commands import Report
from .._errors import Error, InvalidError
from .._options import Path, Source, encode
from ._base import Closed, Flagged, lacking
from ._enums import ElementWiseOperation, ErrorCode, LayerType, OnnxParserFlag
from ._graph import Facts, ILayer, ITensor
from ._inference import check, facts_of_port, problem_text
from ._layers_math import BINARY_OPS, REDUCE_OPS, UNARY_OPS
from ._logger import ILogger, failed
from ._network import INetworkDefinition
from ._writer import onnx, subgraphs

_OPERATIONS: dict[str, Any] = {
    op: member for table in (BINARY_OPS, UNARY_OPS, REDUCE_OPS) for member, op in table.items()
} | {"Sum": ElementWiseOperation.SUM}
_OPS_BY_TYPE = {
    "ACTIVATION": "Celu Clip Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Sigmoid "
    "Softplus Softsign Tanh ThresholdedRelu",
    "CAST": "Cast CastLike",
    "CONCATENATION": "Concat",
    "CONSTANT": "Constant",
    "CONVOLUTION": "Conv",
    "DECONVOLUTION": "ConvTranspose",
    "DEQUANTIZE": "DequantizeLinear",
    "EINSUM": "Einsum",
    "ELEMENTWISE": " ".join([*BINARY_OPS.values(), "GreaterOrEqual LessOrEqual Mean Mod Sum"]),
    "FILL": "ConstantOfShape Range",
    "GATHER": "Gather GatherElements GatherND",
    "GRID_SAMPLE": "GridSample",
    "IDENTITY": "Dropout Identity",
    "LRN": "LRN",
    "MATRIX_MULTIPLY": "Gemm MatMul",
    "NMS": "NonMaxSuppression",
    "NON_ZERO": "NonZero",
    "NORMALIZATION": "GroupNormalization InstanceNormalization LayerNormalization",
    "PARAMETRIC_RELU": "PRelu",
    "POOLING": "AveragePool MaxPool",
    "QUANTIZE": "QuantizeLinear",
    "REDUCE": " ".join([*REDUCE_OPS.values(), "GlobalAveragePool GlobalMaxPool ReduceL1 ReduceL2"]),
    "RESIZE": "Resize Upsample",
    "SCALE": "BatchNormalization",
    "SCATTER": "ScatterElements ScatterND",
    "SELECT": "Where",
    "SHAPE": "Shape Size",
    "SHUFFLE": "DepthToSpace Flatten Reshape SpaceToDepth Squeeze Transpose Unsqueeze",
    "SLICE": "Expand Pad Slice Split Tile",
    "SOFTMAX": "LogSoftmax Softmax",
    "TOPK": "ArgMax ArgMin TopK",
    "UNARY": " ".join(UNARY_OPS.values()),
}
_TYPES = {op: LayerType[kind] for kind, ops in _OPS_BY_TYPE.items() for op in ops.split()}


class ParsedLayer(ILayer):
    """Its precision, inputs and outputs can be changed, but not its node's attributes."""

    _OUTPUTS = 0

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "__class__":  # TensorRT's way to cast a layer, which would lose its node
            super().__setattr__(name, value)

    @property
    def op(self) -> Any:
        if self._node.op_type not in _OPERATIONS:
            raise lacking(f"op for a parsed {self._node.op_type}")
        return _OPERATIONS[self._node.op_type]

    def set_input(self, index: int, tensor: ITensor) -> None:
        self._network._is_rewired = True
        super().set_input(index, tensor)


def _names_read_within(node: Any) -> Iterator[str]:
    for graph in subgraphs(node):
        yield from (port.name for port in graph.output)
        for inner in graph.node:
            yield from inner.input
            yield from _names_read_within(inner)


def _type_name(data_type: int) -> str:
    name = str(onnx().TensorProto.DataType.Name(data_type)).lower()
    return {"float": "float32", "double": "float64"}.get(name, name)


def _hint(port: Any) -> Facts | None:
    tensor = port.type.tensor_type
    if not tensor.elem_type:
        return None
    extents = (dim.dim_value if dim.dim_value > 0 else -1 for dim in tensor.shape.dim)
    return Facts(
        _type_name(tensor.elem_type), tuple(extents) if tensor.HasField("shape") else (-1,)
    )


def _adopt(network: INetworkDefinition, model: Any, report: Report) -> None:
    graph = model.graph
    tensors: dict[str, ITensor] = {}

    def tensor(name: str) -> ITensor:
        if name not in tensors:
            tensors[name] = ITensor(network, name, None)
            tensors[name]._key = name
        return tensors[name]

    for port in (*graph.value_info, *graph.output):
        tensor(port.name)._declared = _hint(port)
    weights = {weight.name: weight for weight in graph.initializer}
    for name, weight in weights.items():
        tensor(name)._declared = Facts(_type_name(weight.data_type), tuple(weight.dims))
    inputs = [tensor(port.name) for port in graph.input if port.name not in weights]
    for each, port in zip(inputs, report["inputs"], strict=True):
        each._declared = facts_of_port(port)
    layers = []
    for index, node in enumerate(graph.node):
        layer = ParsedLayer(network, [tensor(name) if name else None for name in node.input])
        layer.name = node.name or f"{node.op_type}_{index}"
        layer.type = _TYPES.get(node.op_type, LayerType.PLUGIN_V2)
        layer._node = onnx().NodeProto()
        layer._node.CopyFrom(node)
        layer._outputs = [tensor(name) if name else None for name in node.output]
        for made in filter(None, layer._outputs):
            made._layer = layer
        layers.append(layer)
    for layer in layers:
        names = dict.fromkeys(_names_read_within(layer._node))
        layer._captured = [tensors[name] for name in names if name in tensors]
    outputs = list(dict.fromkeys(tensor(port.name) for port in graph.output))
    for each, port in zip(outputs, report["outputs"], strict=False):
        each._inferred = facts_of_port(port)
    network._inputs += inputs
    network._outputs += outputs
    del graph.node[:], graph.input[:], graph.output[:], graph.value_info[:]
    network._base = model


class ParserError(Closed):
    def __init__(self, code: Any, text: str, node: int = -1, name: str = "", op: str = "") -> None:
        self._code, self._text, self._node, self._name, self._op = code, text, node, name, op

    def code(self) -> Any:
        return self._code

    def desc(self) -> str:
        return self._text

    def node(self) -> int:
        return self._node

    def node_name(self) -> str:
        return self._name

    def node_operator(self) -> str:
        return self._op

    def file(self) -> str:
        return ""

    func = file

    def line(self) -> int:
        return 0

    def __repr__(self) -> str:
        return f"{self._code.name}: {self._text}"


def _errors_in(report: Report, model: Any) -> list[ParserError]:
    """A node that only lacks the inputs' shapes is no error yet: the build may be given them."""
    is_open = any(-1 in facts_of_port(port).shape for port in report["inputs"])
    numbers = {node.name: index for index, node in enumerate(model.graph.node)}
    return [
        ParserError(
            ErrorCode.UNSUPPORTED_NODE,
            problem_text(problem),
            numbers.get(problem["node"], -1),
            problem["node"],
            problem["op"],
        )
        for problem in report["problems"]
        if not (is_open and "--shape" in problem["reason"] + problem["advice"])
    ]


class OnnxParser(Flagged):
    flags = 1 << OnnxParserFlag.NATIVE_INSTANCENORM

    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        self._network, self._logger = network, logger
        self._errors: list[ParserError] = []

    def parse(self, model: Any, path: "Path | None" = None) -> bool:
        """External weights lie beside `path`, or else in the current folder."""
        content = model if isinstance(model, bytes) else bytes(memoryview(model))
        source = Source(os.path.abspath(encode(path or "<model>")), content)
        try:
            errors = self._parse(source)
        except Error as error:
            errors = [ParserError(ErrorCode.MODEL_DESERIALIZE_FAILED, str(error))]
        return self._note(errors)

    parse_with_weight_descriptors = parse

    def parse_from_file(self, model: Path) -> bool:
        try:
            with open(model, "rb") as file:
                content = file.read()
        except OSError as error:
            reason = f'cannot read "{os.fsdecode(model)}": {error.strerror}'
            return self._note([ParserError(ErrorCode.INVALID_VALUE, reason)])
        return self.parse(content, model)

    def _parse(self, source: Source) -> list[ParserError]:
        if self._network._base is not None:
            raise InvalidError("the network holds a parsed model already; create another for this")
        report = check(source)
        if not report["format"].startswith("ONNX"):
            raise InvalidError(f"this is not ONNX, but {report['format']}; use cuboid.build()")
        model = onnx().load_model_from_string(source.content)
        if not (errors := _errors_in(report, model)):
            self._network._path = source.path
            _adopt(self._network, model, report)
        return errors

    def _note(self, errors: list[ParserError]) -> bool:
        self._errors += errors
        for error in errors:
            failed(self._logger, error.desc())
        return not errors

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError | None:
        return self._errors[index] if 0 <= index < len(self._errors) else None

    def clear_errors(self) -> None:
        self._errors.clear()

    def get_used_vc_plugin_libraries(self) -> list[str]:
        return []
