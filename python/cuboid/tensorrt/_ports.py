"""An engine's inputs and outputs, as TensorRT's API shows them."""

import operator

from .._context import Loaded
from .._errors import InvalidError
from ._interface import Interface


class Ports:
    """A tensor's place counts the inputs, then the outputs. An implicit batch is in no shape."""

    def __init__(self, loaded: Loaded, interface: Interface) -> None:
        own = [*loaded.inputs, *loaded.outputs]
        self.input_count = len(loaded.inputs)
        self.names = interface.tensors or [port.name for port in own]
        self.types = [port.dtype for port in own]
        self.max_batch_size = interface.max_batch_size
        self.hidden_axes = int(interface.max_batch_size is not None)
        self.counted_axes = [
            [i for i, extent in enumerate(shape) if str(extent).startswith("<=")]
            for shape in (port.shape[self.hidden_axes :] for port in own)
        ]
        self.shapes = [
            tuple(-1 if isinstance(extent, str) else extent for extent in shape)
            for shape in (port.shape[self.hidden_axes :] for port in own)
        ]
        self.profiles = interface.profiles or [{}]
        self.places = {f"{name}:0": place for place, name in enumerate(self.names)}
        self.places |= {name: place for place, name in enumerate(self.names)}
        self.binding_names = [
            f"{name} [profile {profile}]" if profile else name
            for profile in range(len(self.profiles))
            for name in self.names
        ]
        self.bindings = self.places | {name: i for i, name in enumerate(self.binding_names)}

    def place(self, tensor: int | str) -> int:
        """Of a name, or of a binding's index."""
        index = self.bindings.get(tensor, -1) if isinstance(tensor, str) else operator.index(tensor)
        if not 0 <= index < len(self.binding_names):
            raise InvalidError(f"the engine has no tensor {tensor!r}; it has {self.names}")
        return index % len(self.names)

    def range_of(self, place: int, profile: int) -> list[list[int]] | None:
        if not 0 <= profile < len(self.profiles):
            raise InvalidError(
                f"there is no profile {profile}; the engine has {len(self.profiles)}"
            )
        return self.profiles[profile].get(self.names[place])

    def check_shape(self, place: int, shape: tuple[int, ...], profile: int) -> None:
        """The engine could exceed the profile, but callers size their buffers by it."""
        name, declared = self.names[place], self.shapes[place]
        if len(shape) != len(declared) or any(
            extent < 0 or fixed not in (-1, extent)
            for extent, fixed in zip(shape, declared, strict=True)
        ):
            raise InvalidError(f'"{name}" cannot have the shape {shape}; it must be {declared}')
        if (limits := self.range_of(place, profile)) is None:
            return
        least, _, most = limits
        if not all(low <= size <= high for low, size, high in zip(least, shape, most, strict=True)):
            raise InvalidError(
                f'"{name}" cannot have the shape {shape}; profile {profile} goes from '
                f"{tuple(least)} to {tuple(most)}"
            )
