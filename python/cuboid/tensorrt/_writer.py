"""A network, or a part of it, as an ONNX model.

Each layer that was added by hand becomes a function with an opset of its own, so it can join a
parsed model of any opset.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays import numpy_type
from .._errors import Error, InvalidError, UnsupportedError
from ._graph import Facts, ILayer, ITensor
from ._types import TYPE_NAMES, Weights

_OPSET = 20
_DOMAIN = "cuboid.tensorrt"
_BY_WIDTH = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


@functools.cache
def onnx() -> Any:
    """Only building needs it."""
    try:
        import onnx
    except ImportError:
        raise Error("building a network needs another package: pip install onnx") from None
    return onnx


def onnx_type(name: str) -> int:
    names = {"float32": "FLOAT", "float64": "DOUBLE"}
    return int(onnx().TensorProto.DataType.Value(names.get(name, name.upper())))


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g


def precision_mark(precision: str) -> str:
    """In a node's name, so that one pattern finds all such nodes, whatever is folded away."""
    return f" <{precision}>"


class Value(NamedTuple):
    """In a layer's body. Only the layer's inputs have their type and shape."""

    name: str
    type: str = ""
    shape: tuple[int, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.shape)


class Body:
    """The nodes of one layer."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self._names = (f"<{number}>" for number in itertools.count())

    def several(self, op: str, count: int, *inputs: Value | None, **attributes: Any) -> list[Value]:
        sources = [value.name if value else "" for value in inputs]
        names = [next(self._names) for _ in range(count)]
        self.nodes.append(onnx().helper.make_node(op, sources, names, op, **attributes))
        return [Value(name) for name in names]

    def add(self, op: str, *inputs: Value | None, **attributes: Any) -> Value:
        return self.several(op, 1, *inputs, **attributes)[0]

    def constant(self, values: Any, type_name: str = "int64") -> Value:
        array = np.asarray(values, numpy_type(type_name))
        name = self.add("Constant", value=onnx().numpy_helper.from_array(array)).name
        return Value(name, type_name, array.shape)

    def weights(self, given: Any, shape: Sequence[int], type_name: str) -> Value | None:
        """None if they are empty."""
        flat = np.empty(0) if given is None else Weights(given).numpy()
        if flat.size == 0:
            return None
        if flat.size != math.prod(shape):
            raise InvalidError(f"it has {flat.size} weights where it needs {tuple(shape)}")
        return self.constant(flat.reshape(shape), type_name)

    def cast(self, value: Value, type_name: str) -> Value:
        if value.type == type_name:
            return value
        return Value(self.add("Cast", value, to=onnx_type(type_name)).name, type_name, value.shape)

    def alike(self, *values: Value) -> list[Value]:
        """TensorRT mixes widths where ONNX does not."""
        widest = max((value.type for value in values), key=_BY_WIDTH.index)
        return [self.cast(value, widest) for value in values]


def _rename(graph: Any, names: Mapping[str, str]) -> None:
    for item in itertools.chain(graph.initializer, graph.input, graph.output):
        item.name = names.get(item.name, item.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            _rename(inner, names)


def _value_info(name: str, type_name: str, shape: Sequence[int] | None) -> Any:
    extents = None if shape is None else [None if extent < 0 else extent for extent in shape]
    return onnx().helper.make_tensor_value_info(name, onnx_type(type_name), extents)


def needed(outputs: Iterable[ITensor], inputs: Iterable[ITensor]) -> dict[ITensor, None]:
    """The tensors from `inputs` to `outputs`, as a set with an order."""
    found, waiting = dict.fromkeys(inputs), list(outputs)
    while waiting:
        tensor = waiting.pop()
        if tensor in found:
            continue
        found[tensor] = None
        if layer := tensor._layer:
            waiting += filter(None, [*layer._inputs, *layer._captured, *layer._outputs])
    return found


class Writer:
    """Writes what leads from `inputs` to `outputs`. `base` is the parsed model, less its nodes."""

    def __init__(
        self, base: Any, inputs: Mapping[ITensor, Facts], outputs: Sequence[ITensor]
    ) -> None:
        self._inputs, self._outputs = inputs, outputs
        self._taken: set[str] = set()
        tensors = needed(outputs, inputs)
        self._names = {each: self._fresh(each.name) for each in dict.fromkeys([*inputs, *outputs])}
        self.model = onnx().helper.make_model(
            onnx().GraphProto(), opset_imports=[onnx().helper.make_opsetid("", _OPSET)]
        )
        if any(each._key is not None and each not in inputs for each in tensors):
            self.model.CopyFrom(base)
        self._graph = self.model.graph
        for tensor in tensors:
            if tensor not in self._names:
                self._names[tensor] = self._fresh(tensor.name)
        self._layers = dict.fromkeys(t._layer for t in tensors if t._layer and t not in inputs)

    def _fresh(self, name: str) -> str:
        while not name or name in self._taken:
            name += "'"
        self._taken.add(name)
        return name

    def write(self, outer_types: bool = False) -> Any:
        """With `outer_types`, the inputs and outputs have the types that the caller sees."""
        for tensor, facts in self._inputs.items():
            name = self._names[tensor]
            outer = self._outer_type(tensor, facts.type) if outer_types else facts.type
            self._graph.input.append(_value_info(name, outer, facts.shape))
            if outer != facts.type:
                self._names[tensor] = self._fresh(name)
                self._cast(name, self._names[tensor], facts.type)
        for tensor in self._outputs:
            name = self._names[tensor]
            self._graph.output.add().name = name
            if not outer_types:
                continue
            own = tensor._facts().type
            if (outer := self._outer_type(tensor, own)) != own:
                self._names[tensor] = self._fresh(name)
                self._cast(self._names[tensor], name, outer)
        keys = {each._key: name for each, name in self._names.items() if each._key is not None}
        for weight in self._graph.initializer:
            weight.name = keys.get(weight.name) or self._fresh(weight.name)
        for layer in self._layers:
            mark = layer._pinned_precision()
            node = self._node_of(layer, keys)
            node.name = layer.name + (precision_mark(mark) if mark else "")
            node.input[:] = [self._names[each] if each else "" for each in layer._inputs]
            node.output[:] = [self._output_name(each) for each in layer._outputs]
        return self.model

    def _output_name(self, tensor: ITensor | None) -> str:
        if tensor is None:
            return ""
        return self._fresh(tensor.name) if tensor in self._inputs else self._names[tensor]

    @staticmethod
    def _outer_type(tensor: ITensor, own: str) -> str:
        outer = TYPE_NAMES[tensor.dtype]
        if outer == "int8" and "float" in own:
            raise UnsupportedError(
                f'"{tensor.name}" cannot be int8 by a dynamic range; keep it {own}, or quantise it '
                "with a layer"
            )
        return outer

    def _cast(self, source: str, target: str, type_name: str) -> None:
        node = onnx().helper.make_node("Cast", [source], [target], to=onnx_type(type_name))
        self._graph.node.append(node)

    def _node_of(self, layer: ILayer, keys: Mapping[str, str]) -> Any:
        node = self._graph.node.add()
        if layer._node is not None:
            node.CopyFrom(layer._node)
            for inner in subgraphs(node):
                _rename(inner, keys)
            return node
        body, names = Body(), [f"in{index}" for index in range(layer.num_inputs)]
        pairs = zip(names, layer._inputs, strict=True)
        values = [tensor and Value(name, *tensor._facts()) for name, tensor in pairs]
        try:
            made = layer._write(body, *values)
        except Error as error:
            raise type(error)(f'layer "{layer.name}": {error}') from None
        results = [
            body.add("Identity", v).name for v in ([made] if isinstance(made, Value) else made)
        ]
        node.domain, node.op_type = _DOMAIN, f"{type(layer).__name__}{len(self.model.functions)}"
        opsets = [onnx().helper.make_opsetid("", _OPSET)]
        self.model.functions.append(
            onnx().helper.make_function(_DOMAIN, node.op_type, names, results, body.nodes, opsets)
        )
        return node


def add_batch(model: Any, most: int, has_own_axis: bool) -> None:
    """Gives an implicit batch its axis, and runs the network, as it is, for each item.

    `has_own_axis` says that the network's inputs and outputs start with an axis of 1 already.
    """
    helper, graph = onnx().helper, model.graph
    inputs, outputs = ([port.name for port in ports] for ports in (graph.input, graph.output))
    weights = [weight.name for weight in graph.initializer]
    model.functions.append(
        helper.make_function(
            _DOMAIN, "item", inputs + weights, outputs, graph.node, model.opset_import
        )
    )
    del model.opset_import[:], graph.node[:]
    model.opset_import.append(helper.make_opsetid("", _OPSET))

    step = Body()
    first = step.constant([0])
    items = [Value(f"{name} (item)") for name in inputs]
    given = [step.add("Unsqueeze", item, first) for item in items] if has_own_axis else items
    made = step.several("item", len(outputs), *given, *map(Value, weights), domain=_DOMAIN)
    made = [step.add("Squeeze", each, first) for each in made] if has_own_axis else made
    ends = ([onnx().ValueInfoProto(name=each.name) for each in side] for side in (items, made))
    body = helper.make_graph(step.nodes, "item", *ends)
    graph.node.append(
        helper.make_node("Scan", inputs, outputs, "batch", body=body, num_scan_inputs=len(inputs))
    )
    for port in graph.input:
        tensor = port.type.tensor_type
        item = [dim.dim_value for dim in tensor.shape.dim][int(has_own_axis) :]
        shape = [1 if most == 1 else "batch", *item]
        port.CopyFrom(helper.make_tensor_value_info(port.name, tensor.elem_type, shape))
