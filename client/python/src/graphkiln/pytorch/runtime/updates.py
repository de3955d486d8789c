"""Keeps the arguments that a routine updates apart from the others. PyTorch compiles anew for inputs that
are one object, but not for views of one tensor that come only in a later call."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from graphkiln.pytorch.runtime.tensors import snapshot, span


class Separator:
    def __init__(self, updated: Sequence[int]) -> None:
        """`updated` are positions among the arguments."""
        self._updated = updated
        self._tensors: list[int] = []
        self._known_apart: tuple[list[int], list[int]] | None = None

    def __call__(self, arguments: list[Any]) -> list[Tensor]:
        """Gives the updated arguments, and swaps each that may overlap another for a copy."""
        if not self._tensors:
            self._tensors = [at for at, each in enumerate(arguments) if isinstance(each, Tensor)]
        targets = [arguments[at] for at in self._updated]
        tensors = [arguments[at] for at in self._tensors]
        ranges = list(map(Tensor.data_ptr, tensors)), list(map(_bytes_spanned, tensors))
        if ranges != self._known_apart:
            shared = {self._tensors[each] for each in _overlapping(*ranges)}.intersection(self._updated)
            for at in shared:
                arguments[at] = snapshot(arguments[at])
            self._known_apart = None if shared else ranges
        return targets


def write_back(targets: list[Tensor], updated: Sequence[Tensor]) -> None:
    for target, tensor in zip(targets, updated, strict=True):
        if tensor is not target:
            target.copy_(tensor)


def _bytes_spanned(tensor: Tensor) -> int:
    return tensor.nbytes if tensor.is_contiguous() else span(tensor) * tensor.itemsize


def _overlapping(starts: list[int], lengths: list[int]) -> set[int]:
    found: set[int] = set()
    end = furthest = 0
    for each in sorted(range(len(starts)), key=starts.__getitem__):
        if starts[each] < end and lengths[each]:
            found.update((each, furthest))
        if starts[each] + lengths[each] > end:
            end, furthest = starts[each] + lengths[each], each
    return found
