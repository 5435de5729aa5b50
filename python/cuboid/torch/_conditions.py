"""What torch.export assumed of the open extents. ONNX drops that, so we keep and check it.

A condition is {"test": expression, "text": words}. An expression is a number,
["extent", input, axis], or an operation's name and then its operands.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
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


def _stored(expression: Any, places: Mapping[Any, tuple[int, int]]) -> Any:
    if expression.is_Number:
        return int(expression) if expression.is_Integer else float(expression)
    if expression.is_Symbol:
        return ["extent", *places[expression]]
    name = type(expression).__name__
    if name not in _OPERATIONS:
        raise KeyError(name)
    return [name, *(_stored(operand, places) for operand in expression.args)]


def conditions_of(program: torch.export.ExportedProgram, names: Sequence[str]) -> list[Condition]:
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    places, hints, tests, shapes = {}, {}, [], None
    for index, name in enumerate(program.graph_signature.user_inputs):
        for axis, extent in enumerate(values[name].shape):
            if isinstance(extent, torch.SymInt):
                symbol, shapes = extent.node._expr, extent.node.shape_env  # before substitutions
                places[symbol], hints[symbol] = (index, axis), extent.node.hint
    if shapes is None:
        return []
    for guard in shapes.guards:
        # The exporter also assumes that open extents are not 1, to settle strides.
        is_about_strides = isinstance(guard.expr, sympy.Ne) and guard.expr.rhs == 1
        symbols = guard.expr.free_symbols
        if symbols and symbols <= places.keys() and not is_about_strides:
            tests.append(guard.expr)
    labels = {
        symbol: sympy.Symbol(f"{names[index]}.shape[{axis}]")
        for symbol, (index, axis) in places.items()
    }
    conditions = []
    for test in dict.fromkeys(tests):
        try:
            stored = _stored(test, places)
        except KeyError:  # we cannot evaluate it, but it holds for the example
            test = sympy.And(*(sympy.Eq(symbol, hints[symbol]) for symbol in test.free_symbols))
            stored = _stored(test, places)
        with sympy.evaluate(False):
            conditions.append({"test": stored, "text": str(test.xreplace(labels))})
    return conditions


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
