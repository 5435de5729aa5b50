"""What torch.export assumed of the open extents. ONNX drops that, so we keep and check it.

A condition is {"test": expression, "text": words}. An expression is a number,
["extent", input, axis], or an operation's name and then its operands.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import sympy
import torch

Condition: TypeAlias = dict[str, Any]

# By the names of SymPy's and PyTorch's classes.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "And": lambda *tests: all(tests),
    "Or": lambda *tests: any(tests),
    "Not": operator.not_,
    "Max": max,
    "Min": min,
    "Abs": abs,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
    "ToFloat": float,
    "TruncToInt": math.trunc,
    "FloorToInt": math.floor,
    "CeilToInt": math.ceil,
    "RoundToInt": round,
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], operator.truediv),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], math.pow),
}
_IS_1 = [("==", 1), ("<=", 1), ("<", 2)]
_IS_NOT_1 = [("!=", 1), (">", 1), (">=", 2)]


def _stored(expression: Any, places: Mapping[Any, tuple[int, int]]) -> Any:
    if expression.is_Number:
        return int(expression) if expression.is_Integer else float(expression)
    if expression.is_Symbol:
        return ["extent", *places[expression]]
    name = type(expression).__name__
    if name not in _OPERATIONS:
        raise KeyError(name)
    return [name, *(_stored(operand, places) for operand in expression.args)]


@dataclass
class Guards:
    """An export asks of each extent whether it is 1, mostly to settle strides."""

    conditions: list[Condition] = field(default_factory=list)
    assumptions: list[Condition] = field(default_factory=list)  # that an extent is not 1
    units: list[Condition] = field(default_factory=list)  # the conditions that an extent is 1


def guards_of(program: torch.export.ExportedProgram, names: Sequence[str]) -> Guards:
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    places, hints, shapes, guards = {}, {}, None, Guards()
    for index, name in enumerate(program.graph_signature.user_inputs):
        for axis, extent in enumerate(values[name].shape):
            if isinstance(extent, torch.SymInt):
                symbol, shapes = extent.node._expr, extent.node.shape_env  # before substitutions
                places[symbol], hints[symbol] = (index, axis), extent.node.hint
    if shapes is None:
        return guards
    labels = {
        symbol: sympy.Symbol(f"{names[index]}.shape[{axis}]")
        for symbol, (index, axis) in places.items()
    }
    unspoken = [sympy.Ne(symbol, 1, evaluate=False) for symbol in places]
    for test in dict.fromkeys([*unspoken, *(guard.expr for guard in shapes.guards)]):
        if not test.free_symbols or not test.free_symbols <= places.keys():
            continue
        turned = test.reversed if test.is_Relational and test.lhs.is_Number else test
        form = (turned.rel_op, turned.rhs) if turned.is_Relational else None
        is_assumed, is_unit = form in _IS_NOT_1, form in _IS_1
        try:
            stored = _stored(test, places)
        except KeyError:  # we cannot evaluate it, but it holds for the example
            if is_assumed:
                continue
            test = sympy.And(*(sympy.Eq(symbol, hints[symbol]) for symbol in test.free_symbols))
            stored = _stored(test, places)
        with sympy.evaluate(False):
            condition = {"test": stored, "text": str(test.xreplace(labels))}
        (guards.assumptions if is_assumed else guards.conditions).append(condition)
        guards.units += [condition] * is_unit
    return guards


def extent_is(extent: int, place: tuple[int, int], names: Sequence[str]) -> Condition:
    text = f"Eq({names[place[0]]}.shape[{place[1]}], {extent})"
    return {"test": ["Equality", ["extent", *place], extent], "text": text}


def places_in(expression: Any) -> set[tuple[int, int]]:
    if not isinstance(expression, list):
        return set()
    if expression[0] == "extent":
        return {(expression[1], expression[2])}
    return {place for operand in expression[1:] for place in places_in(operand)}


def _value(expression: Any, shapes: Sequence[Sequence[int]]) -> Any:
    if not isinstance(expression, list):
        return expression
    name, *operands = expression
    if name == "extent":
        return shapes[operands[0]][operands[1]]
    return _OPERATIONS[name](*(_value(operand, shapes) for operand in operands))


def first_broken(conditions: Sequence[Condition], shapes: Sequence[Sequence[int]]) -> str | None:
    for condition in conditions:
        try:
            holds = _value(condition["test"], shapes)
        except ArithmeticError:
            holds = False
        except IndexError:  # a wrong rank, which the engine words better
            return None
        if not holds:
            return str(condition["text"])
    return None


def all_broken(conditions: Sequence[Condition], shapes: Sequence[Sequence[int]]) -> tuple[str, ...]:
    return tuple(filter(None, (first_broken([each], shapes) for each in conditions)))
