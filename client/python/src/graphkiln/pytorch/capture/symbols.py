"""Symbolic sizes as the server reads them. Its dimensions are polynomials with quotients by a number. Any
other part, such as the lesser of two sizes, is one more symbol to it, which the request then defines."""

import functools
import itertools
import json
import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import sympy

from graphkiln.pytorch.compat import FloorDiv
from graphkiln.v1.executable_pb2 import Size

_MOST_TERMS = 8
# By the names of sympy's and PyTorch's classes.
_OPERATORS = {
    name: operator
    for names, operator in {
        "Add": Size.OPERATOR_ADD,
        "Mul": Size.OPERATOR_MULTIPLY,
        "Min": Size.OPERATOR_MIN,
        "Max": Size.OPERATOR_MAX,
        "FloorDiv CleanDiv": Size.OPERATOR_FLOOR_DIVIDE,
        "Mod PythonMod": Size.OPERATOR_MODULO,
        "IntTrueDiv FloatTrueDiv": Size.OPERATOR_DIVIDE,
        "Pow PowByNatural FloatPow": Size.OPERATOR_POWER,
        "floor FloorToInt": Size.OPERATOR_FLOOR,
        "ceiling CeilToInt": Size.OPERATOR_CEILING,
        "TruncToInt": Size.OPERATOR_TRUNCATE,
        "RoundToInt": Size.OPERATOR_ROUND,
    }.items()
    for name in names.split()
}


@functools.lru_cache(maxsize=4096)
def dimension(size: Any) -> str:
    """The text of a sympy expression."""
    return "+".join("*".join(map(_factor, sympy.Mul.make_args(term))) for term in _terms_of(size))


def server_symbols(sizes: Iterable[Any]) -> dict[str, Any]:
    """The parts of them that the server takes for symbols, by its names for those."""
    return {str(part): part for size in sizes for part in _symbols_in(size)}


def has_floats(size: Any) -> bool:
    return any(not part.is_integer for part in sympy.preorder_traversal(size))


def define(symbols: Iterable[Any], given: Collection[Any]) -> list[Size]:
    """A table that defines each of the server's symbols that a run can work out from the given ones."""
    table: list[Size] = []

    def add(**fields: Any) -> int:
        table.append(Size(**fields))
        return len(table) - 1

    @functools.cache
    def entry(part: Any) -> int:
        if part.is_Symbol:
            return add(symbol={"name": str(part)})
        if part.is_Number:
            return add(integer=int(part)) if part.is_Integer else add(real=float(part))
        kind, operands = type(part).__name__, list(map(entry, part.args))
        if kind == "ToFloat":
            kind, operands = "Mul", [*operands, add(real=1.0)]
        return add(operation={"operator": _OPERATORS[kind], "operands": operands})

    def is_computable(part: Any) -> bool:
        if part.is_Symbol or part.is_Number:
            return part in given or bool(part.is_Number and abs(part) < 2**63)
        return type(part).__name__ in (*_OPERATORS, "ToFloat") and all(map(is_computable, part.args))

    for symbol in symbols:
        if not symbol.is_Symbol and symbol.is_integer and is_computable(symbol):
            add(symbol={"name": str(symbol), "definition": entry(symbol)})
    return table


def _without_fractions(size: Any) -> Any:
    """PyTorch writes s0/2 where it knows that s0 is even."""
    return size if size.is_integer else FloorDiv(*sympy.fraction(sympy.together(size)))


def _terms_of(size: Any) -> Iterator[Any]:
    """A product of a few sums is multiplied out, so that the server can tell that it is their product."""
    for term in sympy.Add.make_args(_without_fractions(size)):
        choices = [sympy.Add.make_args(factor) for factor in sympy.Mul.make_args(term)]
        is_short = math.prod(map(len, choices)) <= _MOST_TERMS
        yield from (sympy.Mul(*factors) for factors in itertools.product(*choices)) if is_short else [term]


def _symbols_in(size: Any) -> Iterator[Any]:
    for term in _terms_of(size):
        for factor in sympy.Mul.make_args(term):
            if _is_small_power(factor) or _is_quotient(factor):
                yield from _symbols_in(factor.base)
            elif not factor.is_Integer:
                yield factor


def _is_small_power(size: Any) -> bool:
    return bool(size.is_Pow and size.exp.is_Integer and 0 < size.exp < 8 and size.base.is_Symbol)


def _is_quotient(size: Any) -> bool:
    return bool(isinstance(size, FloorDiv) and size.divisor.is_Integer and size.divisor > 0)


def _factor(size: Any) -> str:
    if size.is_Integer or size.is_Symbol:
        return str(size)
    if _is_small_power(size):
        return "*".join([_factor(size.base)] * int(size.exp))
    if _is_quotient(size):
        return f"div({dimension(size.base)},{size.divisor})"
    return json.dumps(str(size))
