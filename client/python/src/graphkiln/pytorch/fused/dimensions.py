"""Sizes, strides and types as the server prints them, in terms of the graph's symbolic inputs."""

import ast
import functools
import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv

from graphkiln.pytorch.export import Export
from graphkiln.pytorch.value_types import DTYPES, server_symbols, symbolic_sizes

_DTYPES_BY_NAME = {name: dtype for dtype, name in DTYPES.items()}
_TYPE = re.compile(r"(\w+)(\[.*?\])(?: strides(\[.*\]))?")
_OPERATORS: dict[type, Any] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


class Layout(NamedTuple):
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    dtype: torch.dtype


class Dimensions:
    def __init__(self, export: Export) -> None:
        self.inputs = export.symbolic_inputs()
        self._symbols = server_symbols(symbolic_sizes(export.traced_values())) if self.inputs else {}
        self.size = functools.cache(self._size)
        self.layout = functools.cache(self._layout)

    def _size(self, text: str) -> Any:
        """An int, or a sympy expression."""
        return self._read(ast.parse(text, mode="eval").body)

    def _layout(self, text: str) -> Layout:
        match = _TYPE.fullmatch(text)
        if not match:
            raise KeyError(text)
        shape = self._size(match[2])
        strides = (
            self._size(match[3])
            if match[3]
            else [functools.reduce(operator.mul, shape[i + 1 :], 1) for i in range(len(shape))]
        )
        return Layout(tuple(shape), tuple(strides), _DTYPES_BY_NAME[match[1]])

    def _read(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name) | ast.Constant(str(name)):
                return self._symbols[name]
            case ast.List(items):
                return [self._read(item) for item in items]
            case ast.UnaryOp(ast.USub(), operand):
                return -self._read(operand)
            case ast.BinOp(left, sign, right):
                return _OPERATORS[type(sign)](self._read(left), self._read(right))
            case ast.Call(ast.Name("div"), [dividend, divisor]):
                return FloorDiv(self._read(dividend), sympy.Integer(self._read(divisor)))
        raise KeyError(ast.unparse(tree))


@functools.lru_cache(maxsize=65536)
def _evaluate(size: Any, symbols: tuple[Any, ...], values: tuple[int, ...]) -> int:
    return int(size.xreplace(dict(zip(symbols, map(sympy.Integer, values), strict=True))))


def evaluate(sizes: Sequence[Any], symbols: tuple[Any, ...], values: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size if type(size) is int else _evaluate(size, symbols, values) for size in sizes)
