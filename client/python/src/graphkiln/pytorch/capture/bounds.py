"""The largest sizes that a graph with dynamic shapes is planned for."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from graphkiln.pytorch.capture.export import Export
from graphkiln.pytorch.capture.symbols import server_symbols
from graphkiln.pytorch.capture.value_types import expression, is_plain, symbolic_sizes
from graphkiln.pytorch.compat import ValueRanges, bound_sympy, declared_ranges


def find_declared_bounds(module: GraphModule, example_inputs: Sequence[Any]) -> dict[Any, int]:
    """What `mark_dynamic(tensor, dim, min=..., max=...)` has said, by symbol."""
    bounds = {}
    for node, example in zip(module.graph.find_nodes(op="placeholder"), example_inputs, strict=False):
        for declared in declared_ranges(example):
            if isinstance(declared.max, int):
                bounds[expression(node.meta["example_value"].shape[declared.dim])] = declared.max
    return bounds


def planned_size(size: Any, is_guarded: bool) -> Any:
    """For a symbol without a declared bound, from its size in this call. Like sizes get one plan, so that a
    job which restarts with another batch still finds its trace."""
    return size if is_guarded or not size.is_Integer or size < 2 else 1 << (int(size) - 1).bit_length()


class LargestSizes:
    """If sizes are guarded, a call with a larger one than was planned for compiles anew."""

    def __init__(self, export: Export, declared: Mapping[Any, int], are_guarded: bool) -> None:
        # Only tensors take memory. A guard on any other int would compile anew for nothing.
        sizes = symbolic_sizes(filter(is_plain, export.traced_values()))
        self._ranges: dict[Any, Any] = {}
        for size, traced in sizes.items():
            environment = traced.node.shape_env
            for symbol in sorted(size.free_symbols - self._ranges.keys(), key=str):
                known = environment.var_to_range[symbol]
                now = environment.backed_var_to_val.get(symbol, known.upper)
                most = declared.get(symbol, min(planned_size(now, are_guarded), known.upper))
                if are_guarded and symbol not in declared and symbol in environment.backed_var_to_val:
                    most = max(most, known.lower + 1)  # A range of one number would make the size static.
                    environment.evaluate_expr(symbol <= most)
                self._ranges[symbol] = ValueRanges(min(max(known.lower, 0), most), most)
        bounds = {name: self._at_most(part) for name, part in server_symbols(sizes).items()}
        self.bounds = {name: most for name, most in bounds.items() if most is not None}

    def shape(self, tensor: torch.Tensor) -> list[int]:
        """A size without a bound counts as 0."""
        return [n if type(n) is int else self._at_most(expression(n)) or 0 for n in tensor.shape]

    def elements(self, tensor: torch.Tensor) -> int:
        return math.prod(self.shape(tensor))

    def bytes(self, tensor: torch.Tensor) -> int:
        return self.elements(tensor) * tensor.dtype.itemsize

    def _at_most(self, size: Any) -> int | None:
        most = bound_sympy(size, self._ranges).upper
        return max(int(most), 0) if most < 2**48 else None
