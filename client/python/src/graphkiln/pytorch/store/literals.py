"""A tensor constant is stored as the place in Dynamo's graph where its elements are written out."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule

from graphkiln.pytorch.compat import unset_fake_temporarily
from graphkiln.pytorch.store.key import graphs_in
from graphkiln.pytorch.store.plain import UnstorableError

_IN_PYTORCHS_CODE = (0, 1, -1, math.inf, -math.inf)


class Literals:
    def __init__(self, module: GraphModule) -> None:
        nodes = (node for graph in graphs_in(module) for node in graph.graph.nodes)
        arguments = [(node.args, tuple(node.kwargs.values())) for node in nodes]
        self._values = [*_IN_PYTORCHS_CODE, *_literals_in(arguments)]
        self._by_type: dict[Any, dict[bytes, int]] = {}

    def find(self, tensor: torch.Tensor) -> tuple[int, torch.dtype, torch.device]:
        """Gives what `make` takes."""
        with unset_fake_temporarily():
            kind = tensor.dtype, tuple(tensor.shape)
            if kind not in self._by_type:
                self._by_type[kind] = dict(self._contents(*kind))
            is_simple = type(tensor) is torch.Tensor and tensor.is_contiguous() and not tensor.requires_grad
            position = self._by_type[kind].get(_bytes_of(tensor)) if is_simple else None
        if position is None:
            raise UnstorableError("it has a tensor constant that its code does not write out")
        return position, tensor.dtype, tensor.device

    def make(self, position: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        with unset_fake_temporarily():
            return torch.tensor(self._values[position], dtype=dtype, device=device)

    def _contents(self, dtype: torch.dtype, shape: tuple[int, ...]) -> Iterator[tuple[bytes, int]]:
        for position, value in enumerate(self._values):
            if _shape_of(value) == shape:
                with contextlib.suppress(RuntimeError, ValueError, TypeError, OverflowError):
                    yield _bytes_of(self.make(position, dtype, torch.device("cpu"))), position


def _literals_in(value: Any) -> Iterator[Any]:
    if _shape_of(value) is not None:
        yield value
    if isinstance(value, list | tuple):
        for item in value:
            yield from _literals_in(item)


def _shape_of(value: Any) -> tuple[int, ...] | None:
    """None unless it is a number, or nested sequences of them."""
    if not isinstance(value, list | tuple):
        return () if type(value) in (bool, int, float, complex) else None
    shapes = set(map(_shape_of, value)) or {()}
    return (len(value), *inner) if len(shapes) == 1 and (inner := shapes.pop()) is not None else None


def _bytes_of(tensor: torch.Tensor) -> bytes:
    return bytes(tensor.cpu().reshape(-1).view(torch.uint8).tolist())
