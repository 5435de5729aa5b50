"""Layers of arithmetic."""

from typing import Any

from .._errors import InvalidError, UnsupportedError
from ._enums import (
    ActivationType,
    DataType,
    ElementWiseOperation,
    LayerType,
    MatrixOperation,
    ReduceOperation,
    ScaleMode,
    TopKOperation,
    UnaryOperation,
)
from ._graph import ILayer, axes_in, only_axis
from ._types import TYPE_NAMES, Weights
from ._writer import Body, Value


def _ops(members: Any, **renamed: str) -> dict[Any, str]:
    return {member: renamed.get(member.name, member.name.title()) for member in members}


BINARY_OPS = _ops(ElementWiseOperation, SUM="Add", PROD="Mul")
UNARY_OPS = _ops(UnaryOperation, RECIP="Reciprocal", ISINF="IsInf", ISNAN="IsNaN")
REDUCE_OPS = {member: f"Reduce{op}" for member, op in _ops(ReduceOperation, AVG="Mean").items()}

# ONNX's operator, and its names for alpha and beta.
_ACTIVATIONS = {
    ActivationType.RELU: ["Relu"],
    ActivationType.SIGMOID: ["Sigmoid"],
    ActivationType.TANH: ["Tanh"],
    ActivationType.SOFTSIGN: ["Softsign"],
    ActivationType.GELU_ERF: ["Gelu"],
    ActivationType.LEAKY_RELU: ["LeakyRelu", "alpha"],
    ActivationType.ELU: ["Elu", "alpha"],
    ActivationType.THRESHOLDED_RELU: ["ThresholdedRelu", "alpha"],
    ActivationType.SELU: ["Selu", "alpha", "gamma"],
    ActivationType.HARD_SIGMOID: ["HardSigmoid", "alpha", "beta"],
}


class IActivationLayer(ILayer):
    """As in TensorRT, `type` is the kind of activation."""

    type = ActivationType.RELU
    alpha: float | None = None
    beta: float | None = None

    def _numbers(self, count: int) -> list[float]:
        given = [number for number in (self.alpha, self.beta)[:count] if number is not None]
        if len(given) < count:
            raise InvalidError(
                f"{self.type.name} needs its {' and '.join(['alpha', 'beta'][:count])}"
            )
        return list(map(float, given))

    def _write(self, body: Body, x: Value) -> Value:
        if self.type in _ACTIVATIONS:
            op, *names = _ACTIVATIONS[self.type]
            return body.add(op, x, **dict(zip(names, self._numbers(len(names)), strict=True)))
        if self.type == ActivationType.GELU_TANH:
            return body.add("Gelu", x, approximate="tanh")
        alpha, beta = (body.constant(number, x.type) for number in self._numbers(2))
        if self.type == ActivationType.CLIP:
            return body.add("Clip", x, alpha, beta)
        op = "Softplus" if self.type == ActivationType.SOFTPLUS else "Tanh"
        return body.add("Mul", body.add(op, body.add("Mul", x, beta)), alpha)


class IParametricReLULayer(ILayer):
    type = LayerType.PARAMETRIC_RELU

    def _write(self, body: Body, x: Value, slopes: Value) -> Value:
        return body.add("PRelu", x, body.cast(slopes, x.type))


class IElementWiseLayer(ILayer):
    type = LayerType.ELEMENTWISE
    op = ElementWiseOperation.SUM

    def _write(self, body: Body, first: Value, second: Value) -> Value:
        a, b = body.alike(first, second)
        if self.op != ElementWiseOperation.FLOOR_DIV:
            return body.add(BINARY_OPS[self.op], a, b)
        if "float" in a.type:
            return body.add("Floor", body.add("Div", a, b))
        return body.add("Div", body.add("Sub", a, body.add("Mod", a, b)), b)


class IUnaryLayer(ILayer):
    type = LayerType.UNARY
    op = UnaryOperation.EXP

    def _write(self, body: Body, x: Value) -> Value:
        return body.add(UNARY_OPS[self.op], x)


class ISelectLayer(ILayer):
    type = LayerType.SELECT

    def _write(self, body: Body, condition: Value, *choices: Value) -> Value:
        return body.add("Where", condition, *body.alike(*choices))


class IScaleLayer(ILayer):
    """(x * scale + shift) ** power"""

    type = LayerType.SCALE
    mode = ScaleMode.UNIFORM
    shift: Any = None
    scale: Any = None
    power: Any = None
    _channel_axis: int | None = None

    @property
    def channel_axis(self) -> int:
        return self._third_last_axis() if self._channel_axis is None else self._channel_axis

    @channel_axis.setter
    def channel_axis(self, axis: int) -> None:
        self._channel_axis = axis

    def _write(self, body: Body, x: Value) -> Value:
        shape = list(x.shape[self.channel_axis :]) if self.mode != ScaleMode.UNIFORM else []
        if self.mode == ScaleMode.CHANNEL:
            shape[1:] = [1] * (len(shape) - 1)
        is_linear = self.power is None or (Weights(self.power).numpy() == 1).all()
        y = x
        for op, given in ("Mul", self.scale), ("Add", self.shift), ("Pow", self.power):
            if not (op == "Pow" and is_linear) and (weights := body.weights(given, shape, x.type)):
                y = body.add(op, y, weights)
        return y


class ISoftMaxLayer(ILayer):
    type = LayerType.SOFTMAX
    _axes: int | None = None

    @property
    def axes(self) -> int:
        return 1 << self._third_last_axis() if self._axes is None else self._axes

    @axes.setter
    def axes(self, mask: int) -> None:
        self._axes = mask

    def _write(self, body: Body, x: Value) -> Value:
        return body.add("Softmax", x, axis=only_axis(self.axes))


class IReduceLayer(ILayer):
    type = LayerType.REDUCE
    op = ReduceOperation.SUM
    axes = 0
    keep_dims = True

    def _write(self, body: Body, x: Value) -> Value:
        axes, keeps = body.constant(axes_in(self.axes)), int(self.keep_dims)
        return body.add(REDUCE_OPS[self.op], x, axes, keepdims=keeps, noop_with_empty_axes=1)


class ITopKLayer(ILayer):
    type = LayerType.TOPK
    _OUTPUTS = _MOST_INPUTS = 2
    op = TopKOperation.MAX
    k = 1
    axes = 0
    indices_type = DataType.INT32

    def _write(self, body: Body, x: Value, k: Value | None = None) -> list[Value]:
        count = body.cast(k, "int64") if k else body.constant(self.k)
        count = body.add("Reshape", count, body.constant([1]))
        attributes = {"axis": only_axis(self.axes), "largest": int(self.op == TopKOperation.MAX)}
        values, indices = body.several("TopK", 2, x, count, **attributes)
        return [values, body.cast(indices, TYPE_NAMES[self.indices_type])]


class IMatrixMultiplyLayer(ILayer):
    type = LayerType.MATRIX_MULTIPLY
    op0 = op1 = MatrixOperation.NONE

    def _write(self, body: Body, *operands: Value) -> Value:
        matrices, added = [], []
        for x, op, axis in zip(body.alike(*operands), (self.op0, self.op1), (-2, -1), strict=True):
            if op == MatrixOperation.TRANSPOSE:
                x = body.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
            elif op == MatrixOperation.VECTOR:
                x = body.add("Unsqueeze", x, body.constant([axis]))
                added.append(axis)
            matrices.append(x)
        product = body.add("MatMul", *matrices)
        return body.add("Squeeze", product, body.constant(added)) if added else product


class IEinsumLayer(ILayer):
    type = LayerType.EINSUM
    equation = ""

    def _write(self, body: Body, *operands: Value) -> Value:
        return body.add("Einsum", *body.alike(*operands), equation=self.equation)


class _QuantisingLayer(ILayer):
    _MOST_INPUTS = 3
    axis = -1
    to_type: DataType | None = None

    def _convert(self, body: Body, op: str, x: Value, scale: Value, zero: Value | None) -> Value:
        if self.axis < 0 and any(extent != 1 for extent in scale.shape):
            raise InvalidError("it has several scales, so it needs its axis")
        flat = body.constant([] if self.axis < 0 else [-1])
        zero = zero or body.constant(0, "int8")
        zeros = body.add("Expand", body.cast(zero, "int8"), body.add("Shape", scale))
        numbers = (body.add("Reshape", each, flat) for each in (scale, zeros))
        return body.add(op, x, *numbers, axis=max(self.axis, 0))


class IQuantizeLayer(_QuantisingLayer):
    type = LayerType.QUANTIZE

    def _write(self, body: Body, x: Value, scale: Value, zero: Value | None = None) -> Value:
        if (self.to_type or self._output_types.get(0, DataType.INT8)) != DataType.INT8:
            raise UnsupportedError("it can quantise only to INT8")
        return self._convert(body, "QuantizeLinear", x, body.cast(scale, x.type), zero)


class IDequantizeLayer(_QuantisingLayer):
    type = LayerType.DEQUANTIZE

    def _write(self, body: Body, x: Value, scale: Value, zero: Value | None = None) -> Value:
        scale = body.cast(scale, TYPE_NAMES[self.to_type or DataType.FLOAT])
        return self._convert(body, "DequantizeLinear", x, scale, zero)
