"""Sizes, strides and types as the server prints them, in terms of the graph's symbolic inputs."""

import ast
import contextlib
import functools
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import sympy
import torch

from graphkiln.pytorch.compat import FloorDiv, PythonPrinter, detect_fake_mode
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
        self.sources = export.symbol_sources()
        self._symbols = server_symbols(symbolic_sizes(export.traced_values())) if self.sources else {}
        self._fake_mode: Any = detect_fake_mode([node.meta.get("val") for node in export.arguments])
        self.size = functools.cache(self._size)
        self.layout = functools.cache(self._layout)

    def printer(self, variable_of: Callable[[str], str]) -> Callable[[Any], str]:
        """Writes a size as Python, in terms of the variables that hold the symbols."""
        sources = self.sources

        class Printer(PythonPrinter):
            def _print_Symbol(self, symbol: Any) -> str:
                return variable_of(sources[symbol].name)

        write = Printer().doprint
        return lambda size: write(size) if size.is_integer else f"round({write(size)})"  # Such as s0/2.

    def traced_tensor(self, text: str) -> torch.Tensor:
        """A fake tensor of that type."""
        layout, environment = self.layout(text), self._fake_mode.shape_env
        with self._fake_mode, environment.suppress_guards() if environment else contextlib.nullcontext():
            shape, strides = ([self._traced_size(size) for size in sizes] for sizes in layout[:2])
            return torch.empty_strided(shape, strides, dtype=layout.dtype, device="cpu")

    def _traced_size(self, size: Any) -> Any:
        if type(size) is int:
            return size
        hints = {symbol: self.sources[symbol].traced.node.hint for symbol in size.free_symbols}
        hint = None if None in hints.values() else int(size.xreplace(hints))
        return self._fake_mode.shape_env.create_symintnode(size, hint=hint)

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
