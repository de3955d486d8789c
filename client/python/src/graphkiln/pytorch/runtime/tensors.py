"""What a routine calls to check, view and copy tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor

from graphkiln.pytorch.compat import allocate, is_zero_tensor

_ALIGNMENT = 64  # In bytes, of PyTorch's allocator.


@functools.cache
def allocator_for(device: torch.device) -> Callable[..., Tensor]:
    """It takes a shape, strides and a dtype."""
    if device.type == "cpu":
        return cast(Callable[..., Tensor], allocate)
    return lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device)


def has_layout(
    tensor: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> bool:
    if tensor.shape != shape or tensor.dtype is not dtype or tensor.device != device:
        return False
    if tensor.is_neg() or is_zero_tensor(tensor):  # Its memory does not hold its values.
        return False
    actual = tensor.stride()
    return actual == strides or all(n == 1 or a == b for n, a, b in zip(shape, actual, strides, strict=True))


def conform(
    tensor: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Kernels trust strides, and PyTorch does not promise those that it traced."""
    if has_layout(tensor, shape, strides, dtype, device):
        return tensor
    if tensor.shape != shape or tensor.device != device:
        raise RuntimeError(
            f"graphkiln: a tensor of {list(tensor.shape)} on {tensor.device} "
            f"was traced as {list(shape)} on {device}"
        )
    copy = allocator_for(device)(shape, strides, dtype)
    once = tuple(slice(None) if stride else slice(1) for stride in strides)
    copy[once] = tensor[once]
    return copy


def tracked_view(tensor: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    """Autograd notices a write to either tensor. Detaching lifts its limits on writing to a view."""
    return tensor.as_strided(shape, strides, tensor.storage_offset() + offset).detach()


def span(tensor: Tensor) -> int:
    """How many elements of its storage lie from the first of a tensor that is not empty to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def snapshot(tensor: Tensor) -> Tensor:
    """A copy with the same strides and alignment, so that any op computes the same bits from it."""
    if not tensor.numel() or (tensor.is_contiguous() and not tensor.storage_offset()):
        return tensor.clone()
    lead = tensor.storage_offset() % (_ALIGNMENT // tensor.itemsize)
    memory = tensor.as_strided([lead + span(tensor)], [1], tensor.storage_offset() - lead).clone()
    return memory.as_strided(tensor.shape, tensor.stride(), lead)


def group_rows(rows: Tensor, ids: Tensor, count: int, ignored: int) -> tuple[Tensor, Tensor]:
    """Sums the rows of each id, in the order in which an embedding's backward op does. Also gives a column
    with each id's place among the sums, or -1."""
    ids = ids.long()
    places = ids.new_full([count], -1).scatter_(0, ids, torch.arange(len(ids), device=ids.device))
    sums = torch.ops.aten.embedding_dense_backward.default(rows, places[ids], len(ids), -1, False)
    if 0 <= ignored < count:
        places[ignored].fill_(-1)
    return sums, places.unsqueeze(1)
