"""Tensors, and what all layers share."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import InvalidError, UnsupportedError
from ._base import Closed
from ._enums import DataType, TensorFormat, TensorLocation
from ._types import STAND_INS, TYPE_NAMES, Dims, data_type, integers

if TYPE_CHECKING:
    from ._network import INetworkDefinition
    from ._writer import Value

_LINEAR = 1 << TensorFormat.LINEAR


class Facts(NamedTuple):
    type: str  # as NumPy names it
    shape: tuple[int, ...]  # -1 where it is open


class ITensor(Closed):
    name = ""
    dynamic_range: tuple[float, float] | None = None
    location = TensorLocation.DEVICE
    broadcast_across_batch = False
    is_shape_tensor = False
    is_execution_tensor = True

    def __init__(self, network: "INetworkDefinition", name: str, layer: "ILayer | None") -> None:
        self.name = name
        self._network, self._layer = network, layer
        self._key: str | None = None  # its name in the parsed model, if it is from there
        self._declared: Facts | None = None  # of an input or a weight; else the file's, as a hint
        self._inferred: Facts | None = None
        self._outer_type: DataType | None = None  # what the caller sees, if that was set
        self._readers: list[ILayer] = []

    def _facts(self) -> Facts:
        if self._layer is None and self._declared is not None:
            return self._declared
        return self._inferred or self._network._facts_of(self)

    def _is_known(self) -> bool:
        return self._layer is None or self._inferred is not None

    def _forget(self) -> None:
        """What was inferred for it, and for all that follows from it."""
        if self._network._is_rewired:
            self._network._forget_all()
        stale = [self]
        while stale:
            tensor = stale.pop()
            tensor._inferred = None
            made = (each for layer in tensor._readers for each in layer._outputs)
            stale += {each for each in made if each is not None and each._inferred is not None}

    @property
    def is_network_input(self) -> bool:
        return self in self._network._inputs

    @property
    def is_network_output(self) -> bool:
        return self in self._network._outputs

    @property
    def shape(self) -> Dims:
        return Dims(self._facts().shape)

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        if not self.is_network_input:
            raise InvalidError(f'only an input\'s shape can be set, and "{self.name}" is none')
        self._declared = Facts(self._facts().type, integers(shape))
        self._network._forget_all()

    @property
    def dtype(self) -> DataType:
        if self._outer_type is not None:
            return self._outer_type
        name = self._facts().type
        return data_type(STAND_INS.get(name, name))

    @dtype.setter
    def dtype(self, dtype: DataType) -> None:
        if self._key is None and self.is_network_input:
            self._declared = Facts(TYPE_NAMES[dtype], self._facts().shape)
        else:
            self._outer_type = dtype
        self._forget()

    @property
    def allowed_formats(self) -> int:
        return int(_LINEAR)

    @allowed_formats.setter
    def allowed_formats(self, formats: int) -> None:
        if not int(formats) & _LINEAR:
            raise UnsupportedError(
                f'"{self.name}" must allow TensorFormat.LINEAR, as cuboid\'s tensors are row-major'
            )

    def set_dynamic_range(self, min: float, max: float) -> bool:
        self.dynamic_range = min, max
        return True

    def reset_dynamic_range(self) -> None:
        self.dynamic_range = None

    def set_dimension_name(self, index: int, name: str) -> None:
        """cuboid finds by itself which extents must be equal."""

    def __repr__(self) -> str:
        return f"<ITensor {self.name!r}>"


def axes_in(mask: int) -> list[int]:
    return [axis for axis in range(int(mask).bit_length()) if mask >> axis & 1]


def only_axis(mask: int) -> int:
    if len(axes := axes_in(mask)) != 1:
        raise InvalidError(
            f"its axes are the mask {mask:#b}, which must have one bit, as 1 << axis"
        )
    return axes[0]


class ILayer(Closed):
    """A subclass declares its attributes, with their defaults, and writes itself as ONNX nodes."""

    type: Any = None
    name = ""
    metadata = ""
    _OUTPUTS = 1
    _MOST_INPUTS = 0  # where set_input() may add some
    _node: Any = None  # where it was parsed
    _captured: Sequence[ITensor] = ()  # what that node's subgraphs read
    _precision: DataType | None = None
    _write: Callable[..., "Value | Sequence[Value]"]  # of a Body, and a Value for each input

    def __init__(
        self, network: "INetworkDefinition", inputs: Sequence[ITensor | None], **attributes: Any
    ) -> None:
        self._network = network
        self._inputs = list(inputs)
        self._output_types: dict[int, DataType] = {}
        self._outputs: list[ITensor | None] = []
        kind = type(self).__name__.removeprefix("I").removesuffix("Layer")
        self.name = f"(Unnamed Layer* {network.num_layers}) [{kind}]"
        for name, value in attributes.items():
            setattr(self, name, value)
        for index in range(self._OUTPUTS):
            suffix = f"_{index + 1}" if self._OUTPUTS > 1 else ""
            self._outputs.append(ITensor(network, f"{self.name}_output{suffix}", self))
        for tensor in self._inputs:
            if tensor is not None:
                self._read(tensor)
        network._layers.append(self)

    def _read(self, tensor: ITensor) -> None:
        if not isinstance(tensor, ITensor) or tensor._network is not self._network:
            raise InvalidError(
                f"an input of {self.name} is {tensor!r}, but must be a tensor of its network, such "
                "as layer.get_output(0)"
            )
        tensor._readers.append(self)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if not name.startswith("_") and name not in ("name", "metadata", "precision"):
            self._changed()

    def _changed(self) -> None:
        for tensor in self._outputs:
            if tensor is not None:
                tensor._forget()

    def _third_last_axis(self) -> int:
        """The default axis of several layers: the channels of a picture."""
        assert self._inputs[0] is not None
        return max(len(self._inputs[0].shape) - 3, 0)

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    def get_input(self, index: int) -> ITensor | None:
        return self._inputs[index] if 0 <= index < len(self._inputs) else None

    def get_output(self, index: int) -> ITensor | None:
        return self._outputs[index] if 0 <= index < len(self._outputs) else None

    def set_input(self, index: int, tensor: ITensor) -> None:
        if not 0 <= index < max(len(self._inputs), self._MOST_INPUTS):
            raise UnsupportedError(f"{self.name} takes no input {index}")
        self._read(tensor)
        self._inputs += [None] * (index + 1 - len(self._inputs))
        self._inputs[index] = tensor
        self._changed()

    @property
    def precision(self) -> DataType:
        return self._precision or DataType.FLOAT

    @precision.setter
    def precision(self, precision: DataType) -> None:
        self._precision = precision

    @property
    def precision_is_set(self) -> bool:
        return self._precision is not None

    def reset_precision(self) -> None:
        self._precision = None

    def set_output_type(self, index: int, dtype: DataType) -> None:
        self._output_types[index] = dtype
        self._changed()

    def get_output_type(self, index: int) -> DataType | None:
        tensor = self.get_output(index)
        return None if tensor is None else self._output_types.get(index) or tensor.dtype

    def output_type_is_set(self, index: int) -> bool:
        return index in self._output_types

    def reset_output_type(self, index: int) -> None:
        self._output_types.pop(index, None)
        self._changed()

    def _pinned_precision(self) -> str | None:
        """A result that must be float32 is computed so too."""
        wants_float = DataType.FLOAT in self._output_types.values()
        precision = self._precision or (DataType.FLOAT if wants_float else None)
        names = {DataType.FLOAT: "fp32", DataType.HALF: "fp16", DataType.BF16: "bf16"}
        return None if precision is None else names.get(precision)
