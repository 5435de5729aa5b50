"""A network: its layers, inputs and outputs."""

from collections.abc import Sequence
from typing import Any

from .._errors import InvalidError
from .._options import Source
from . import _layers_math as math
from . import _layers_shape as shapes
from . import _layers_window as windows
from ._base import Flagged
from ._enums import DataType
from ._graph import Facts, ILayer, ITensor
from ._inference import infer
from ._types import TYPE_NAMES, integers

Extents = Sequence[int]


class INetworkDefinition(Flagged):
    name = "Unnamed Network 0"
    builder: Any = None
    has_explicit_precision = False

    def __init__(self, builder: object, flags: int) -> None:
        self.builder, self.flags = builder, flags
        self._layers: list[ILayer] = []
        self._inputs: list[ITensor] = []
        self._outputs: list[ITensor] = []
        self._base: Any = None  # the parsed model, less its nodes
        self._path = b"<network>"  # its external weights lie beside this
        self._is_rewired = False  # a parsed layer may read an added one
        self._has_inferred_all = False

    def _source_of(self, model: Any) -> Source:
        return Source(self._path, model.SerializeToString())

    def _facts_of(self, tensor: ITensor) -> Facts:
        if tensor._layer is None:
            raise InvalidError(f'nothing in the network makes the tensor "{tensor.name}"')
        return infer(self, tensor)

    def _forget_all(self) -> None:
        self._has_inferred_all = False
        for layer in self._layers:
            for tensor in filter(None, layer._outputs):
                tensor._inferred = None

    @property
    def has_implicit_batch_dimension(self) -> bool:
        return bool(self.builder._has_implicit_batch(self))

    @property
    def num_layers(self) -> int:
        return len(self._layers)

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    def get_layer(self, index: int) -> ILayer | None:
        return self._layers[index] if 0 <= index < len(self._layers) else None

    def get_input(self, index: int) -> ITensor | None:
        return self._inputs[index] if 0 <= index < len(self._inputs) else None

    def get_output(self, index: int) -> ITensor | None:
        return self._outputs[index] if 0 <= index < len(self._outputs) else None

    def __len__(self) -> int:
        return len(self._layers)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> ILayer:
        return self._layers[index]

    def mark_output(self, tensor: ITensor) -> None:
        if not isinstance(tensor, ITensor) or tensor._network is not self:
            raise InvalidError(f"an output must be a tensor of this network, not {tensor!r}")
        if tensor not in self._outputs:
            self._outputs.append(tensor)

    def unmark_output(self, tensor: ITensor) -> None:
        if tensor in self._outputs:
            self._outputs.remove(tensor)

    def add_input(self, name: str, dtype: DataType, shape: Extents) -> ITensor:
        tensor = ITensor(self, name, None)
        tensor._declared = Facts(TYPE_NAMES[dtype], integers(shape))
        self._inputs.append(tensor)
        return tensor

    # ---- Windows ----

    def add_convolution_nd(
        self,
        input: ITensor,
        num_output_maps: int,
        kernel_shape: Extents,
        kernel: Any,
        bias: Any = None,
    ) -> ILayer:
        sizes = {"num_output_maps": num_output_maps, "kernel_size": kernel_shape}
        return windows.IConvolutionLayer(self, [input], kernel=kernel, bias=bias, **sizes)

    def add_deconvolution_nd(
        self,
        input: ITensor,
        num_output_maps: int,
        kernel_shape: Extents,
        kernel: Any,
        bias: Any = None,
    ) -> ILayer:
        sizes = {"num_output_maps": num_output_maps, "kernel_size": kernel_shape}
        return windows.IDeconvolutionLayer(self, [input], kernel=kernel, bias=bias, **sizes)

    def add_pooling_nd(self, input: ITensor, type: Any, window_size: Extents) -> ILayer:
        return windows.IPoolingLayer(self, [input], type=type, window_size=window_size)

    add_convolution = add_convolution_nd
    add_deconvolution = add_deconvolution_nd
    add_pooling = add_pooling_nd

    def add_fully_connected(
        self, input: ITensor, num_outputs: int, kernel: Any, bias: Any = None
    ) -> ILayer:
        return windows.IFullyConnectedLayer(
            self, [input], num_output_channels=num_outputs, kernel=kernel, bias=bias
        )

    def add_lrn(self, input: ITensor, window: int, alpha: float, beta: float, k: float) -> ILayer:
        return windows.ILRNLayer(self, [input], window_size=window, alpha=alpha, beta=beta, k=k)

    def add_resize(self, input: ITensor) -> ILayer:
        return windows.IResizeLayer(self, [input])

    def add_grid_sample(self, input: ITensor, grid: ITensor) -> ILayer:
        return windows.IGridSampleLayer(self, [input, grid])

    def add_normalization(
        self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int
    ) -> ILayer:
        return windows.INormalizationLayer(self, [input, scale, bias], axes=axesMask)

    # ---- Arithmetic ----

    def add_activation(self, input: ITensor, type: Any) -> ILayer:
        return math.IActivationLayer(self, [input], type=type)

    def add_parametric_relu(self, input: ITensor, slopes: ITensor) -> ILayer:
        return math.IParametricReLULayer(self, [input, slopes])

    def add_elementwise(self, input1: ITensor, input2: ITensor, op: Any) -> ILayer:
        return math.IElementWiseLayer(self, [input1, input2], op=op)

    def add_unary(self, input: ITensor, op: Any) -> ILayer:
        return math.IUnaryLayer(self, [input], op=op)

    def add_select(self, condition: ITensor, then_input: ITensor, else_input: ITensor) -> ILayer:
        return math.ISelectLayer(self, [condition, then_input, else_input])

    def add_scale_nd(
        self,
        input: ITensor,
        mode: Any,
        shift: Any = None,
        scale: Any = None,
        power: Any = None,
        channel_axis: int | None = None,
    ) -> ILayer:
        weights = {"shift": shift, "scale": scale, "power": power}
        return math.IScaleLayer(self, [input], mode=mode, channel_axis=channel_axis, **weights)

    add_scale = add_scale_nd

    def add_softmax(self, input: ITensor) -> ILayer:
        return math.ISoftMaxLayer(self, [input])

    def add_reduce(self, input: ITensor, op: Any, axes: int, keep_dims: bool) -> ILayer:
        return math.IReduceLayer(self, [input], op=op, axes=axes, keep_dims=keep_dims)

    def add_topk(
        self, input: ITensor, op: Any, k: int, axes: int, indices_type: DataType = DataType.INT32
    ) -> ILayer:
        return math.ITopKLayer(self, [input], op=op, k=k, axes=axes, indices_type=indices_type)

    def add_matrix_multiply(self, input0: ITensor, op0: Any, input1: ITensor, op1: Any) -> ILayer:
        return math.IMatrixMultiplyLayer(self, [input0, input1], op0=op0, op1=op1)

    def add_einsum(self, inputs: Sequence[ITensor], equation: str) -> ILayer:
        return math.IEinsumLayer(self, inputs, equation=equation)

    def add_quantize(
        self, input: ITensor, scale: ITensor, output_type: DataType | None = None
    ) -> ILayer:
        return math.IQuantizeLayer(self, [input, scale], to_type=output_type)

    def add_dequantize(
        self, input: ITensor, scale: ITensor, output_type: DataType | None = None
    ) -> ILayer:
        return math.IDequantizeLayer(self, [input, scale], to_type=output_type)

    # ---- Shapes ----

    def add_constant(self, shape: Extents, weights: Any) -> ILayer:
        return shapes.IConstantLayer(self, [], shape=shape, weights=weights)

    def add_identity(self, input: ITensor) -> ILayer:
        return shapes.IIdentityLayer(self, [input])

    def add_cast(self, input: ITensor, to_type: DataType) -> ILayer:
        return shapes.ICastLayer(self, [input], to_type=to_type)

    def add_shape(self, input: ITensor) -> ILayer:
        return shapes.IShapeLayer(self, [input])

    def add_concatenation(self, inputs: Sequence[ITensor]) -> ILayer:
        return shapes.IConcatenationLayer(self, inputs)

    def add_shuffle(self, input: ITensor) -> ILayer:
        return shapes.IShuffleLayer(self, [input])

    def add_squeeze(self, input: ITensor, axes: ITensor) -> ILayer:
        return shapes.ISqueezeLayer(self, [input, axes])

    def add_unsqueeze(self, input: ITensor, axes: ITensor) -> ILayer:
        return shapes.IUnsqueezeLayer(self, [input, axes])

    def add_padding_nd(self, input: ITensor, pre_padding: Extents, post_padding: Extents) -> ILayer:
        return shapes.IPaddingLayer(
            self, [input], pre_padding=pre_padding, post_padding=post_padding
        )

    add_padding = add_padding_nd

    def add_slice(self, input: ITensor, start: Extents, shape: Extents, stride: Extents) -> ILayer:
        return shapes.ISliceLayer(self, [input], start=start, shape=shape, stride=stride)

    def add_gather(self, input: ITensor, indices: ITensor, axis: int) -> ILayer:
        return shapes.IGatherLayer(self, [input, indices], axis=axis)

    def add_gather_v2(self, input: ITensor, indices: ITensor, mode: Any) -> ILayer:
        return shapes.IGatherLayer(self, [input, indices], mode=mode)
