"""Layers that make, move or convert elements."""

from collections.abc import Sequence
from typing import Any

from .._errors import InvalidError, UnsupportedError
from ._enums import DataType, GatherMode, LayerType, SampleMode
from ._graph import ILayer
from ._types import TYPE_NAMES, Weights, integers
from ._writer import Body, Value

_BEFORE_THE_START = -(1 << 62)  # as the end of a slice, where -1 would count from the back
_PAD_MODES = {"FILL": "constant", "CLAMP": "edge", "REFLECT": "reflect", "WRAP": "wrap"}


class IConstantLayer(ILayer):
    type = LayerType.CONSTANT
    shape: Sequence[int] = ()
    weights: Any = None

    def _write(self, body: Body) -> Value:
        type_name, shape = TYPE_NAMES[Weights(self.weights).dtype], integers(self.shape)
        if 0 in shape:
            return body.add(
                "Reshape", body.constant([], type_name), body.constant(shape), allowzero=1
            )
        if (values := body.weights(self.weights, shape, type_name)) is None:
            raise InvalidError("it has no weights")
        return values


class IIdentityLayer(ILayer):
    """It casts, once its output is given a type."""

    type = LayerType.IDENTITY

    def _write(self, body: Body, x: Value) -> Value:
        output = self._outputs[0]
        wanted = self._output_types.get(0) or (output and output._outer_type)
        if wanted == DataType.INT8 and "float" in x.type:
            raise UnsupportedError("it cannot make int8 by a dynamic range; use add_quantize()")
        return body.cast(x, TYPE_NAMES[wanted]) if wanted else x


class ICastLayer(ILayer):
    type = LayerType.CAST
    to_type = DataType.FLOAT

    def _write(self, body: Body, x: Value) -> Value:
        return body.cast(x, TYPE_NAMES[self.to_type])


class IShapeLayer(ILayer):
    type = LayerType.SHAPE

    def _write(self, body: Body, x: Value) -> Value:
        return body.cast(body.add("Shape", x), "int32")


class IConcatenationLayer(ILayer):
    type = LayerType.CONCATENATION
    _axis: int | None = None

    @property
    def axis(self) -> int:
        return self._third_last_axis() if self._axis is None else self._axis

    @axis.setter
    def axis(self, axis: int) -> None:
        self._axis = axis

    def _write(self, body: Body, *parts: Value) -> Value:
        return body.add("Concat", *body.alike(*parts), axis=self.axis)


class IShuffleLayer(ILayer):
    type = LayerType.SHUFFLE
    _MOST_INPUTS = 2
    first_transpose: Sequence[int] = ()
    second_transpose: Sequence[int] = ()
    reshape_dims: Sequence[int] | None = None
    zero_is_placeholder = True

    @staticmethod
    def _transposed(body: Body, x: Value, given: Sequence[int], rank: int) -> Value:
        order = [*integers(given), *range(len(given), rank)][:rank]
        return x if order == list(range(rank)) else body.add("Transpose", x, perm=order)

    def _write(self, body: Body, x: Value, shape: Value | None = None) -> Value:
        y, rank = self._transposed(body, x, self.first_transpose, x.rank), x.rank
        if shape is None and self.reshape_dims is not None:
            shape = body.constant(integers(self.reshape_dims))
        if shape is not None:
            keeps_zero = int(not self.zero_is_placeholder)
            y = body.add("Reshape", y, body.cast(shape, "int64"), allowzero=keeps_zero)
            rank = shape.shape[0]
        return self._transposed(body, y, self.second_transpose, rank)


class ISqueezeLayer(ILayer):
    type = LayerType.SQUEEZE

    def _write(self, body: Body, x: Value, axes: Value) -> Value:
        listed = body.add("Reshape", body.cast(axes, "int64"), body.constant([-1]))
        return body.add(self.type.name.title(), x, listed)


class IUnsqueezeLayer(ISqueezeLayer):
    type = LayerType.UNSQUEEZE


class IPaddingLayer(ILayer):
    type = LayerType.PADDING
    pre_padding_nd: Sequence[int] = ()
    post_padding_nd: Sequence[int] = ()
    pre_padding = property(
        lambda self: self.pre_padding_nd, lambda self, v: setattr(self, "pre_padding_nd", v)
    )
    post_padding = property(
        lambda self: self.post_padding_nd, lambda self, v: setattr(self, "post_padding_nd", v)
    )

    def _write(self, body: Body, x: Value) -> Value:
        sides = self.pre_padding_nd, self.post_padding_nd
        pads = [pad for side in sides for pad in (*[0] * (x.rank - len(side)), *side)]
        return body.add("Pad", x, body.constant(pads))


class ISliceLayer(ILayer):
    """Inputs 1 to 3 take the place of start, shape and stride. Input 4 is what FILL fills with."""

    type = LayerType.SLICE
    _MOST_INPUTS = 5
    start: Sequence[int] = ()
    shape: Sequence[int] = ()
    stride: Sequence[int] = ()
    mode = SampleMode.STRICT_BOUNDS

    def _write(self, body: Body, x: Value, *others: Value | None) -> Value:
        *given, fill = [*others, None, None, None, None][:4]
        if not any(given):
            return self._write_fixed(body, x, fill)
        if self.mode != SampleMode.STRICT_BOUNDS:
            raise UnsupportedError(f"{self.mode.name} needs a fixed start, shape and stride")
        starts, sizes, steps = (
            body.cast(tensor, "int64") if tensor else body.constant(integers(fixed))
            for tensor, fixed in zip(given, (self.start, self.shape, self.stride), strict=True)
        )
        ends = body.add("Add", starts, body.add("Mul", sizes, steps))
        if given[2] or min(self.stride) < 0:
            is_before = body.add("Less", ends, body.constant(0))
            ends = body.add("Where", is_before, body.constant(_BEFORE_THE_START), ends)
        return body.add("Slice", x, starts, ends, body.constant(range(x.rank)), steps)

    def _write_fixed(self, body: Body, x: Value, fill: Value | None) -> Value:
        """What lies outside is padded first."""
        if {len(self.start), len(self.shape), len(self.stride)} != {x.rank}:
            raise InvalidError(f"its start, shape and stride must each have {x.rank} numbers")
        is_strict = self.mode == SampleMode.STRICT_BOUNDS
        if not is_strict and -1 in x.shape:
            raise UnsupportedError(f"{self.mode.name} needs an input of fixed shape")
        before, after, starts, ends = [], [], [], []
        for start, size, step, extent in zip(
            self.start, self.shape, self.stride, x.shape, strict=True
        ):
            low, high = sorted([start, start + max(size - 1, 0) * step])
            before.append(max(-low, 0))
            after.append(max(high + 1 - extent, 0) if extent >= 0 and size else 0)
            starts.append(start + before[-1])
            end = starts[-1] + size * step
            ends.append(end if end >= 0 else _BEFORE_THE_START)
        if any(before + after):
            if is_strict:
                raise InvalidError(f"it reads outside its input, {x.shape}")
            filler = (
                [body.add("Reshape", body.cast(fill, x.type), body.constant([]))] if fill else []
            )
            pads = body.constant(before + after)
            x = body.add("Pad", x, pads, *filler, mode=_PAD_MODES[self.mode.name])
        numbers = starts, ends, range(len(starts)), integers(self.stride)
        return body.add("Slice", x, *map(body.constant, numbers))


class IGatherLayer(ILayer):
    type = LayerType.GATHER
    axis = 0
    mode = GatherMode.DEFAULT
    num_elementwise_dims = 0

    def _write(self, body: Body, x: Value, indices: Value) -> Value:
        if self.mode == GatherMode.ND:
            wide = body.cast(indices, "int64")
            return body.add("GatherND", x, wide, batch_dims=self.num_elementwise_dims)
        if self.num_elementwise_dims:
            raise UnsupportedError("num_elementwise_dims needs GatherMode.ND")
        op = "Gather" if self.mode == GatherMode.DEFAULT else "GatherElements"
        return body.add(op, x, indices, axis=self.axis)
