"""The largest sizes that a graph with dynamic shapes is planned for."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from graphkiln.pytorch.capture.arguments import Dimension
from graphkiln.pytorch.capture.export import Export
from graphkiln.pytorch.capture.symbols import dimension, server_symbols
from graphkiln.pytorch.capture.value_types import expression, is_plain, symbolic_sizes
from graphkiln.pytorch.compat import ValueRanges, bound_sympy, declared_maxima

_LONGEST_HINT = 128  # In characters, and well within the server's limits on a dimension.


def find_declared_bounds(example_inputs: Sequence[Any]) -> dict[Any, int]:
    """What `mark_dynamic(tensor, dim, min=..., max=...)` has said, by symbol."""
    sizes = ((expression(size), most) for size, most in declared_maxima(example_inputs))
    return {
        size: int(most) for size, most in sizes if type(size) is not int and size.is_Symbol and most < 2**48
    }


def planned_size(size: Any) -> Any:
    """For a symbol without a declared bound, from its size in this call. Like sizes get one plan, so that a
    job which restarts with another batch still finds its trace."""
    return size if not size.is_Integer or size < 2 else 1 << (int(size) - 1).bit_length()


class LargestSizes:
    def __init__(self, export: Export, declared: Mapping[Any, int], are_rounded: bool = True) -> None:
        sizes = symbolic_sizes(filter(is_plain, export.traced_values()))  # Only tensors take memory.
        self._ranges: dict[Any, Any] = {}
        for size, traced in sizes.items():
            environment = traced.node.shape_env
            for symbol in sorted(size.free_symbols - self._ranges.keys(), key=str):
                known = environment.var_to_range[symbol]
                now = environment.backed_var_to_val.get(symbol, known.upper)
                most = declared.get(symbol, min(planned_size(now) if are_rounded else now, known.upper))
                self._ranges[symbol] = ValueRanges(min(max(known.lower, 0), most), most)
        self._at_most = functools.cache(self._bound_of)
        bounds = {name: self._at_most(part) for name, part in server_symbols(sizes).items()}
        self.bounds = {name: most for name, most in bounds.items() if most is not None}

    def number(self, size: Any) -> int:
        """Of an int or an expression. One without a bound counts as 0."""
        return size if type(size) is int else self._at_most(size) or 0

    def hint(self, size: Any) -> int | Dimension:
        return min(self.number(size), 2**62)

    def shape(self, tensor: torch.Tensor) -> list[Any]:
        return [self.number(expression(n)) for n in tensor.shape]

    def elements(self, tensor: torch.Tensor) -> Any:
        return math.prod(self.shape(tensor))

    def bytes(self, tensor: torch.Tensor) -> Any:
        return self.elements(tensor) * tensor.dtype.itemsize

    def _bound_of(self, size: Any) -> int | None:
        most = bound_sympy(size, self._ranges).upper
        return max(int(most), 0) if most < 2**48 else None


class SymbolicSizes(LargestSizes):
    """Gives expressions, so that hints also hold when the graph is planned again for other bounds."""

    def hint(self, size: Any) -> int | Dimension:
        if type(size) is int or size.is_Integer:
            return super().hint(size)
        expanded = size.expand(power_base=False, deep=False)
        is_plain_enough = server_symbols([expanded]).keys() <= self.bounds.keys()
        text = dimension(expanded)
        return Dimension(text) if is_plain_enough and len(text) <= _LONGEST_HINT else super().hint(size)

    def shape(self, tensor: torch.Tensor) -> list[Any]:
        return [size if self.number(size) else 0 for size in map(expression, tensor.shape)]
