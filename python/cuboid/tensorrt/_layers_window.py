"""Layers that slide a window, or sample their input."""

import math
from collections.abc import Sequence
from typing import Any

from .._errors import InvalidError, UnsupportedError
from ._enums import (
    DataType,
    InterpolationMode,
    LayerType,
    PaddingMode,
    PoolingType,
    ResizeCoordinateTransformation,
    ResizeRoundMode,
    ResizeSelector,
    SampleMode,
)
from ._graph import ILayer, axes_in
from ._types import Dims, Weights, integers
from ._writer import Body, Value

_SAME = PaddingMode.SAME_UPPER, PaddingMode.SAME_LOWER


def _per_axis(name: str, default: int) -> Any:
    def get(layer: "_WindowLayer") -> Dims:
        return Dims(vars(layer).get(f"_{name}") or [default] * len(layer._window))

    return property(get, lambda layer, value: setattr(layer, f"_{name}", integers(value)))


class _WindowLayer(ILayer):
    _window: tuple[int, ...] = ()
    padding_mode = PaddingMode.EXPLICIT_ROUND_DOWN
    stride = stride_nd = _per_axis("stride", 1)
    pre_padding = _per_axis("pre_padding", 0)
    post_padding = _per_axis("post_padding", 0)

    @property
    def padding_nd(self) -> Any:
        return self.pre_padding

    @padding_nd.setter
    def padding_nd(self, padding: Sequence[int]) -> None:
        self.pre_padding = self.post_padding = padding

    padding = padding_nd

    def _attributes(self) -> dict[str, Any]:
        attributes: dict[str, Any] = {"kernel_shape": self._window, "strides": list(self.stride)}
        if self.padding_mode in _SAME:
            return attributes | {"auto_pad": self.padding_mode.name}
        if self.padding_mode.name.startswith("CAFFE"):
            raise UnsupportedError("Caffe's padding modes are not supported; use an explicit one")
        return attributes | {"pads": [*self.pre_padding, *self.post_padding]}

    def _write(self, body: Body, x: Value, *others: Value | None) -> Value:
        if x.rank != len(self._window) + 1:
            return self._write_batch(body, x, *others)
        first = body.constant([0])  # an item of an implicit batch
        batch = Value(body.add("Unsqueeze", x, first).name, x.type, (1, *x.shape))
        return body.add("Squeeze", self._write_batch(body, batch, *others), first)

    def _write_batch(self, body: Body, x: Value, *others: Any) -> Value:
        raise NotImplementedError


class _FilterLayer(_WindowLayer):
    _MOST_INPUTS = 3
    num_output_maps = 0
    num_groups = 1
    kernel: Any = None
    bias: Any = None
    kernel_size = kernel_size_nd = _per_axis("window", 1)
    dilation = dilation_nd = _per_axis("dilation", 1)

    def _spans(self) -> list[int]:
        return [(n - 1) * gap + 1 for n, gap in zip(self._window, self.dilation, strict=True)]

    def _filter(
        self, body: Body, x: Value, given: Sequence[Value | None], pair: Sequence[int], **more: Any
    ) -> Value:
        """`pair` is the weights' first two extents. `given` are tensors in the weights' place."""
        kernel, bias = [*given, None, None][:2]
        kernel = kernel or body.weights(self.kernel, [*pair, *self._window], x.type)
        bias = bias or body.weights(self.bias, [self.num_output_maps], x.type)
        if kernel is None:
            raise InvalidError("it has no kernel")
        op = "Conv" if self.type == LayerType.CONVOLUTION else "ConvTranspose"
        attributes = self._attributes() | {
            "group": self.num_groups,
            "dilations": list(self.dilation),
        }
        return body.add(op, x, kernel, *filter(None, [bias]), **attributes | more)

    def _channels(self, x: Value) -> int:
        if x.rank != len(self._window) + 2 or x.shape[1] < 0:
            raise InvalidError(
                f"its input is {x.shape}, but needs a batch, fixed channels and "
                f"{len(self._window)} more axes"
            )
        return x.shape[1]


class IConvolutionLayer(_FilterLayer):
    type = LayerType.CONVOLUTION

    def _write_batch(self, body: Body, x: Value, *given: Value | None) -> Value:
        pair = self.num_output_maps, self._channels(x) // self.num_groups
        further = self._rounding_up(x, self._spans())
        after = [sum(both) for both in zip(self.post_padding, further, strict=True)]
        more = {"pads": [*self.pre_padding, *after]} if any(further) else {}
        return self._filter(body, x, given, pair, **more)

    def _rounding_up(self, x: Value, spans: Sequence[int]) -> list[int]:
        """The further padding after each axis that makes room for a last, partial window."""
        if self.padding_mode != PaddingMode.EXPLICIT_ROUND_UP:
            return [0] * len(spans)
        if -1 in x.shape[2:]:
            raise UnsupportedError("EXPLICIT_ROUND_UP needs fixed extents here")
        axes = x.shape[2:], self.pre_padding, self.post_padding, spans, self.stride
        return [
            (span - n - pre - post) % step for n, pre, post, span, step in zip(*axes, strict=True)
        ]


class IDeconvolutionLayer(_FilterLayer):
    type = LayerType.DECONVOLUTION

    def _write_batch(self, body: Body, x: Value, *given: Value | None) -> Value:
        spans = zip(self._spans(), self.stride, strict=True)
        if self.padding_mode in _SAME and any(span < step for span, step in spans):
            raise UnsupportedError(
                "TensorRT's versions differ on SAME padding where the stride exceeds the kernel; "
                "give explicit padding"
            )
        pair = self._channels(x), self.num_output_maps // self.num_groups
        return self._filter(body, x, given, pair)


class IPoolingLayer(_WindowLayer):
    """As in TensorRT, `type` is the kind of pool."""

    type = PoolingType.MAX
    window_size = window_size_nd = _per_axis("window", 1)
    blend_factor = 0.0
    average_count_excludes_padding = True

    def _write_batch(self, body: Body, x: Value, *others: Any) -> Value:
        attributes = self._attributes()
        attributes["ceil_mode"] = int(self.padding_mode == PaddingMode.EXPLICIT_ROUND_UP)
        if self.type == PoolingType.MAX:
            return body.add("MaxPool", x, **attributes)
        counts_padding = int(not self.average_count_excludes_padding)
        mean = body.add("AveragePool", x, count_include_pad=counts_padding, **attributes)
        if self.type == PoolingType.AVERAGE:
            return mean
        most = body.add("MaxPool", x, **attributes)
        share = body.constant(self.blend_factor, x.type)
        return body.add("Add", most, body.add("Mul", body.add("Sub", mean, most), share))


class IFullyConnectedLayer(ILayer):
    type = LayerType.FULLY_CONNECTED
    num_output_channels = 0
    kernel: Any = None
    bias: Any = None

    def _write(self, body: Body, x: Value) -> Value:
        if x.rank < 3 or -1 in x.shape[-3:]:
            raise InvalidError(f"its input is {x.shape}, but must end in three fixed extents")
        width, count = math.prod(x.shape[-3:]), self.num_output_channels
        rows = body.add("Reshape", x, body.constant([0] * (x.rank - 3) + [width]))
        if Weights(self.kernel).size == 0:
            raise InvalidError("it has no kernel")
        kernel = body.weights(self.kernel, [count, width], x.type)
        y = body.add("MatMul", rows, body.add("Transpose", kernel))
        if bias := body.weights(self.bias, [count], x.type):
            y = body.add("Add", y, bias)
        return body.add("Unsqueeze", y, body.constant([-2, -1]))


class ILRNLayer(ILayer):
    type = LayerType.LRN
    window_size = 1
    alpha = beta = k = 0.0

    def _write(self, body: Body, x: Value) -> Value:
        numbers = {"alpha": float(self.alpha), "beta": float(self.beta), "bias": float(self.k)}
        if x.rank != 3:
            return body.add("LRN", x, size=self.window_size, **numbers)
        first = body.constant([0])
        y = body.add("LRN", body.add("Unsqueeze", x, first), size=self.window_size, **numbers)
        return body.add("Squeeze", y, first)


class IResizeLayer(ILayer):
    type = LayerType.RESIZE
    _MOST_INPUTS = 2
    _shape: tuple[int, ...] = ()
    _scales: tuple[float, ...] = ()
    resize_mode = InterpolationMode.NEAREST
    coordinate_transformation = ResizeCoordinateTransformation.ASYMMETRIC
    selector_for_single_pixel = ResizeSelector.FORMULA
    nearest_rounding = ResizeRoundMode.FLOOR
    cubic_coeff = -0.75
    exclude_outside = False

    @property
    def shape(self) -> Dims:
        return Dims(self._shape)

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        self._shape, self._scales = integers(shape), ()

    @property
    def scales(self) -> list[float]:
        return list(self._scales)

    @scales.setter
    def scales(self, scales: Sequence[float]) -> None:
        self._shape, self._scales = (), tuple(map(float, scales))

    @property
    def align_corners(self) -> bool:
        return bool(self.coordinate_transformation.name == "ALIGN_CORNERS")

    @align_corners.setter
    def align_corners(self, is_aligned: bool) -> None:
        name = "ALIGN_CORNERS" if is_aligned else "ASYMMETRIC"
        self.coordinate_transformation = ResizeCoordinateTransformation[name]

    def _write(self, body: Body, x: Value, shape: Value | None = None) -> Value:
        transformation = self.coordinate_transformation.name.lower()
        if transformation == "half_pixel" and self.selector_for_single_pixel.name == "UPPER":
            transformation = "pytorch_half_pixel"
        rounding = {"HALF_UP": "round_prefer_ceil", "HALF_DOWN": "round_prefer_floor"}
        attributes = {
            "mode": self.resize_mode.name.lower(),
            "coordinate_transformation_mode": transformation,
            "nearest_mode": rounding.get(self.nearest_rounding.name)
            or self.nearest_rounding.name.lower(),
            "cubic_coeff_a": float(self.cubic_coeff),
            "exclude_outside": int(self.exclude_outside),
        }
        if shape is None and not self._shape:
            scales = body.constant(self._scales or [1] * x.rank, "float32")
            if all(scale.is_integer() for scale in self._scales):
                return body.add("Resize", x, None, scales, **attributes)
            # TensorRT maps coordinates by the ratio of the extents, where ONNX would by the scale.
            extents = body.cast(body.add("Shape", x), "float32")
            shape = body.add("Floor", body.add("Mul", extents, scales))
        sizes = body.cast(shape, "int64") if shape else body.constant(self._shape)
        return body.add("Resize", x, None, None, sizes, **attributes)


class IGridSampleLayer(ILayer):
    type = LayerType.GRID_SAMPLE
    interpolation_mode = InterpolationMode.LINEAR
    align_corners = False
    sample_mode = SampleMode.FILL

    def _write(self, body: Body, x: Value, grid: Value) -> Value:
        outside = {"FILL": "zeros", "CLAMP": "border", "REFLECT": "reflection"}
        if self.sample_mode.name not in outside:
            raise UnsupportedError(f"its sample_mode must be one of {', '.join(outside)}")
        return body.add(
            "GridSample",
            x,
            grid,
            mode=self.interpolation_mode.name.lower(),
            padding_mode=outside[self.sample_mode.name],
            align_corners=int(self.align_corners),
        )


class INormalizationLayer(ILayer):
    type = LayerType.NORMALIZATION
    axes = 0
    epsilon = 1e-5
    num_groups = 1
    compute_precision = DataType.FLOAT  # cuboid's norms always sum in FP32

    def _write(self, body: Body, x: Value, scale: Value, bias: Value) -> Value:
        scale, bias = body.cast(scale, x.type), body.cast(bias, x.type)
        if self.num_groups == 1:
            axes = axes_in(self.axes)
            return body.add("Add", body.add("Mul", self._normalised(body, x, axes), scale), bias)
        grouped = body.add("Reshape", x, body.constant([0, self.num_groups, -1]))
        y = self._normalised(body, Value(grouped.name, x.type), [2])
        if is_per_group := scale.shape[1] == self.num_groups:
            column = body.constant([self.num_groups, 1])
            scale, bias = body.add("Reshape", scale, column), body.add("Reshape", bias, column)
        else:
            y = body.add("Reshape", y, body.add("Shape", x))
        y = body.add("Add", body.add("Mul", y, scale), bias)
        return body.add("Reshape", y, body.add("Shape", x)) if is_per_group else y

    def _normalised(self, body: Body, x: Value, axes: Sequence[int]) -> Value:
        over = body.constant(axes)
        centred = body.add("Sub", x, body.add("ReduceMean", x, over))
        variance = body.add("ReduceMean", body.add("Mul", centred, centred), over)
        spread = body.add("Sqrt", body.add("Add", variance, body.constant(self.epsilon, x.type)))
        return body.add("Div", centred, spread)
