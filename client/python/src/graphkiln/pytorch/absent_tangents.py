"""A result that the job does not differentiate, such as the logits beside a loss, gets a tangent of zeros.
Autograd would fill as much memory as the result has. These zeros take none, and are quick to read."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from graphkiln.pytorch.capture.value_types import is_plain
from graphkiln.pytorch.compat import tree_leaves
from graphkiln.pytorch.runtime import pages


class _SupplyAbsent(torch.autograd.Function):
    """It stands between a graph and its job, and so runs whichever of the results is differentiated."""

    @staticmethod
    def forward(ctx: Any, *results: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.layouts = [
            (each.shape, torch.empty_like(each, device="meta").stride(), each.dtype) for each in results
        ]
        return tuple(each.detach() for each in results)  # The job could not write to a view.

    @staticmethod
    def backward(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        pairs = zip(tangents, ctx.layouts, strict=True)
        return tuple(_zeros(*layout) if given is None else given for given, layout in pairs)


def _zeros(shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if torch.compiler.is_compiling() or shape.numel() * dtype.itemsize < pages.LEAST_BYTES:
        return torch.zeros(shape, dtype=dtype, device="cpu")
    return pages.unbacked_zeros(shape, strides, dtype)


def find_optional_results(module: GraphModule) -> list[int]:
    """The positions of the differentiable results that share no memory, if one of several may be large. A
    view's history would not follow a write to its base's stand-in."""
    results = module.graph.output_node().args[0]
    if not isinstance(results, Sequence):
        return []
    values = [each.meta.get("example_value") if isinstance(each, Node) else None for each in results]
    inputs = [each.meta.get("example_value") for each in module.graph.find_nodes(op="placeholder")]
    tensors = [each for each in tree_leaves(values + inputs) if isinstance(each, Tensor)]
    if not all(map(is_plain, tensors)):
        return []
    holders = Counter(each.untyped_storage() for each in tensors)
    chosen = {
        position: value
        for position, value in enumerate(values)
        if is_plain(value)
        and value.requires_grad
        and value.device.type == "cpu"
        and holders[value.untyped_storage()] == 1
    }
    sizes = (value.numel() * value.itemsize for value in chosen.values())
    may_be_large = any(type(size) is not int or size >= pages.LEAST_BYTES for size in sizes)
    return list(chosen) if may_be_large and len(chosen) > 1 else []


def supplying_absent_tangents(run: Callable[..., Any], positions: list[int]) -> Callable[..., Any]:
    """Wraps the function that one of Dynamo's graphs is compiled to."""

    @functools.wraps(run)
    def supplying(*arguments: Any) -> Any:
        results = list(run(*arguments))
        chosen = [results[position] for position in positions]
        # DDP also runs each of its buckets on fake tensors.
        are_real = all(type(each) is Tensor and each.requires_grad for each in chosen)
        if are_real and any(each.nbytes >= pages.LEAST_BYTES for each in chosen):
            with torch.enable_grad():  # The graph may have had it on, and the job off.
                stand_ins = _SupplyAbsent.apply(*chosen)
            for position, stand_in in zip(positions, stand_ins, strict=True):
                results[position] = stand_in
        return results

    return supplying if positions else run
