"""The types and shapes of a network's tensors. cuboid's importer works them out."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .. import _native
from .._commands import Report, parse
from .._errors import Error, InvalidError
from .._options import QuietCall, Source
from ._graph import Facts, ILayer, ITensor
from ._writer import Writer, needed

if TYPE_CHECKING:
    from ._network import INetworkDefinition

_LONGEST_SHAPE = 32  # a longer vector is not taken to hold extents


def check(source: Source) -> Report:
    return parse(_native.check(source.path, QuietCall({}, source=source)))


def problem_text(problem: Mapping[str, Any]) -> str:
    return f'node "{problem["node"]}" ({problem["op"]}): {problem["reason"]}; {problem["advice"]}'


def facts_of_port(port: Mapping[str, Any]) -> Facts:
    return Facts(port["type"], tuple(-1 if isinstance(n, str) else n for n in port["shape"]))


def _learn(
    network: "INetworkDefinition", inputs: Sequence[ITensor], outputs: Sequence[ITensor]
) -> None:
    model = Writer(network._base, {each: each._facts() for each in inputs}, outputs).write()
    report = check(network._source_of(model))
    if report["problems"]:
        raise InvalidError("\n".join(map(problem_text, report["problems"])))
    for tensor, port in zip(outputs, report["outputs"], strict=True):
        tensor._inferred = facts_of_port(port)


def _nearest_inputs(layer: ILayer) -> list[ITensor]:
    """Its own, but a vector that may hold extents is traced back, since its values count."""
    found: dict[ITensor, bool] = {}
    waiting = list(filter(None, layer._inputs))
    while waiting:
        tensor = waiting.pop()
        if tensor in found:
            continue
        shape, maker = tensor._facts().shape, tensor._layer
        is_short = len(shape) <= 1 and 0 <= math.prod(shape) <= _LONGEST_SHAPE
        found[tensor] = not is_short or maker is None or maker._node is not None
        if maker is not None and not found[tensor]:
            waiting += filter(None, maker._inputs)
    return [tensor for tensor, is_input in found.items() if is_input]


def _learn_added(network: "INetworkDefinition", layer: ILayer) -> None:
    """From the layer alone where that can be done, so that a long network takes linear time."""
    outputs = list(filter(None, layer._outputs))
    try:
        _learn(network, _nearest_inputs(layer), outputs)
    except Error:
        _learn(network, network._inputs, outputs)


def _learn_parsed(network: "INetworkDefinition", tensor: ITensor) -> None:
    """Whoever asks about one inner tensor mostly asks about all."""
    if not network._is_rewired and not network._has_inferred_all:
        network._has_inferred_all = True
        ends = [each for each in (tensor, *network._outputs) if each._key is not None]
        made = [
            each for each in needed(ends, ()) if each._layer and (each._readers or each in ends)
        ]
        with contextlib.suppress(Error):
            return _learn(network, network._inputs, made)
    try:
        _learn(network, network._inputs, [tensor])
    except Error:
        if tensor._declared is None:
            raise
        tensor._inferred = tensor._declared  # a profile may yet give the shapes that it lacks


def infer(network: "INetworkDefinition", wanted: ITensor) -> Facts:
    path = {wanted: None}  # not by recursion, as networks are deep
    while path:
        tensor = next(reversed(path))
        layer = tensor._layer
        if layer is None or tensor._is_known():
            del path[tensor]
        elif layer._node is not None:
            _learn_parsed(network, tensor)
        elif unknown := [each for each in layer._inputs if each and not each._is_known()]:
            if unknown[0] in path:
                raise InvalidError(f'layer "{layer.name}" depends on its own output')
            path[unknown[0]] = None
        else:
            _learn_added(network, layer)
    return wanted._facts()
