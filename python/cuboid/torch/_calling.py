"""How a module is called: from its arguments to a list of tensors, and from such a list back."""

import dataclasses
import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .._context import TensorInfo
from .._engine import Engine
from .._errors import InvalidError, UnsupportedError
from ._conditions import Condition
from ._trees import CONSTANTS, Flattener, Outline, gather, rebuild

_FORMAT = 1
_Parameter = inspect.Parameter


def _places(names: Sequence[str] | None, ports: Sequence[TensorInfo], role: str) -> list[int]:
    own = [port.name for port in ports]
    plain = own if names is None else [n if n in own else n.removesuffix(":0") for n in names]
    if not set(plain) <= set(own) or (role == "input" and sorted(plain) != sorted(own)):
        raise InvalidError(f"{role}_names is {plain}, but the engine's {role}s are {own}")
    return [own.index(name) for name in plain]


@dataclass
class Calling:
    """It is saved beside the engine, as JSON."""

    positions: list[str]  # the arguments that may come by position
    arguments: dict[str, Outline]  # those of the example
    by_position: int  # how many of those the module was given so
    defaults: dict[str, Any]  # of those that may be left out, where JSON can hold them
    input_names: list[str]
    result: Outline = field(default_factory=dict)
    output_names: list[str] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    unbatched_ranks: list[int] | None = None  # inputs of these ranks are a batch of one
    device: str = "cpu"
    classes: dict[str, type] = field(default_factory=dict)  # not saved

    @classmethod
    def of_engine(
        cls, engine: Engine, input_names: Sequence[str] | None, output_names: Sequence[str] | None
    ) -> "Calling":
        """Tensors by position, and a tensor or a tuple back."""
        inputs = [engine.inputs[i].name for i in _places(input_names, engine.inputs, "input")]
        places = _places(output_names, engine.outputs, "output")
        results = [{"tensor": place} for place in places]
        return cls(
            positions=inputs,
            arguments={name: {"tensor": index} for index, name in enumerate(inputs)},
            by_position=len(inputs),
            defaults={},
            input_names=inputs,
            result=results[0] if len(results) == 1 else {"tuple": results},
            output_names=[engine.outputs[place].name for place in places],
        )

    def tensors_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        given = dict(zip(self.positions, args, strict=False))
        if len(args) > len(self.positions):
            raise InvalidError(f"{len(args)} arguments came, but the module takes {self.positions}")
        for name, value in kwargs.items():
            if name in given:
                raise InvalidError(f'input "{name}" came both by position and by name')
            given[name] = value
        tensors: list[Any] = [None] * len(self.input_names)
        for name, outline in self.arguments.items():
            if name not in given and name not in self.defaults:
                raise InvalidError(f'input "{name}" is missing')
            gather(outline, given.pop(name, self.defaults.get(name)), name, tensors)
        for name, value in given.items():
            if name not in self.defaults:
                raise InvalidError(
                    f'input "{name}" was not in the example, which had {list(self.arguments)}'
                )
            gather({"value": self.defaults[name]}, value, name, tensors)
        return tensors

    def arguments_of(self, tensors: Sequence[torch.Tensor]) -> tuple[list[Any], dict[str, Any]]:
        kwargs = {
            name: rebuild(outline, tensors, self.classes)
            for name, outline in self.arguments.items()
        }
        return [kwargs.pop(name) for name in self.positions[: self.by_position]], kwargs

    def to_json(self) -> str:
        saved = {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}
        return json.dumps(dict(saved, classes={}, format=_FORMAT))

    @classmethod
    def from_json(cls, text: bytes | str) -> "Calling":
        try:
            saved = json.loads(text)
            if saved.pop("format") > _FORMAT:
                raise UnsupportedError("a newer cuboid saved this module; upgrade to load it")
            return cls(**saved)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InvalidError("the saved module is damaged; compile it again") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return Calling.from_json, (self.to_json(),)


def _signature_of(module: torch.nn.Module) -> inspect.Signature:
    if isinstance(module.forward, torch.ScriptMethod):
        return inspect.Signature(
            [
                _Parameter(
                    argument.name,
                    _Parameter.POSITIONAL_OR_KEYWORD,
                    default=(
                        argument.default_value if argument.has_default_value() else _Parameter.empty
                    ),
                )
                for argument in module.forward.schema.arguments[1:]
            ]
        )
    try:
        return inspect.signature(module.forward)
    except ValueError:  # a built-in function has none
        return inspect.signature(lambda *args, **kwargs: None)


def _fits(signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def describe_call(
    module: torch.nn.Module, example: Any, kwargs: Mapping[str, Any]
) -> tuple[Calling, list[torch.Tensor]]:
    """A tuple, list or dict is the arguments if `forward` can take it so, and else is one."""
    signature = _signature_of(module)
    args: Sequence[Any] = (example,)
    if isinstance(example, Mapping) and _fits(signature, (), {**example, **kwargs}):
        args, kwargs = (), {**example, **kwargs}
    elif type(example) in (list, tuple) and _fits(signature, example, kwargs):
        args = example
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InvalidError(f"the example does not fit forward{signature}: {error}") from None

    parameters = signature.parameters.values()
    positions = [each.name for each in parameters if each.kind <= _Parameter.POSITIONAL_OR_KEYWORD]
    positions += [f"input_{index}" for index in range(len(positions), len(args))]
    classes: dict[str, type] = {}
    flattener = Flattener(classes)
    given = dict(zip(positions, args, strict=False), **kwargs)
    calling = Calling(
        positions=positions,
        arguments={name: flattener.add(value, name) for name, value in given.items()},
        by_position=len(args),
        defaults={
            each.name: each.default for each in parameters if isinstance(each.default, CONSTANTS)
        },
        input_names=flattener.names,
        classes=classes,
    )
    if not flattener.tensors:
        raise InvalidError("the example holds no tensor")
    return calling, flattener.tensors
