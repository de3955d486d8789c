"""An executable's table of sizes, as Python source and as values."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from graphkiln.v1.executable_pb2 import Size

# What joins the operands, or else the name of a function; and what does the same to SymInts too.
_OPERATORS: dict[int, tuple[str, Callable[..., Any]]] = {
    Size.OPERATOR_ADD: (" + ", operator.add),
    Size.OPERATOR_MULTIPLY: (" * ", operator.mul),
    Size.OPERATOR_FLOOR_DIVIDE: (" // ", operator.floordiv),
    Size.OPERATOR_MODULO: (" % ", operator.mod),
    Size.OPERATOR_DIVIDE: (" / ", operator.truediv),
    Size.OPERATOR_POWER: (" ** ", operator.pow),
    Size.OPERATOR_MIN: ("min", torch.sym_min),
    Size.OPERATOR_MAX: ("max", torch.sym_max),
    Size.OPERATOR_FLOOR: ("math.floor", math.floor),
    Size.OPERATOR_CEILING: ("math.ceil", math.ceil),
    Size.OPERATOR_TRUNCATE: ("math.trunc", math.trunc),
    Size.OPERATOR_ROUND: ("round", round),
}


def write_operation(operation: Size.Operation, operands: Sequence[str]) -> str:
    sign, _ = _OPERATORS[operation.operator]
    return sign.join(operands) if sign.startswith(" ") else f"{sign}({', '.join(operands)})"


def symbol_variables(sizes: Sequence[Size]) -> dict[int, str]:
    """The variables that hold symbols, with their names."""
    return {size.symbol.variable: size.symbol.name for size in sizes if size.symbol.HasField("variable")}


def evaluator(
    sizes: Sequence[Size], symbols: Mapping[int, Any], named: Mapping[str, int] | None = None
) -> Callable[[int], Any]:
    """Gives a size from the values of those variables, or of `named` symbols. None if it depends on data."""

    @functools.cache
    def evaluate(number: int) -> Any:
        size = sizes[number]
        if size.HasField("operation"):
            _, function = _OPERATORS[size.operation.operator]
            operands = list(map(evaluate, size.operation.operands))
            if any(operand is None for operand in operands):
                return None
            return functools.reduce(function, operands) if operands[1:] else function(*operands)
        if named and size.symbol.name in named:
            return named[size.symbol.name]
        if size.symbol.HasField("definition"):
            return evaluate(size.symbol.definition)
        if size.HasField("symbol"):
            return symbols.get(size.symbol.variable) if size.symbol.HasField("variable") else None
        return size.real if size.HasField("real") else size.integer

    return evaluate
