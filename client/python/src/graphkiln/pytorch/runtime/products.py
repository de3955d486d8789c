"""Matrix products, on whichever of PyTorch's two libraries is faster."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from graphkiln.pytorch.compat import is_onednn_enabled, onednn_linear

_LEAST_FOR_ONEDNN = 2**24  # Multiply-adds. Each call costs it more.
_LEAST_TO_REPAY_A_COPY = 256  # Uses of each copied element.


class Operand(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


@functools.cache
def _prefers_onednn() -> bool:
    """MKL, which torch.mm uses, is the slower of the two on these processors."""
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return (
        is_amd
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkldnn.is_available()
        and is_onednn_enabled()
    )


def _on_onednn(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    return onednn_linear(left, right.t(), bias)


def _transposed_on_onednn(left: Tensor, right: Tensor) -> Tensor:
    """Two small copies in place of one large one."""
    return _on_onednn(right.t(), left.t()).t().contiguous()


def _with_bias(left: Tensor, right: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, left, right)


def is_always_on_blas(operands: Sequence[Operand]) -> bool:
    """If so, the choice needs no sizes."""
    return len(operands[0].shape) == 3 or operands[0].dtype is not torch.float32 or not _prefers_onednn()


def choose_product(operands: Sequence[Operand]) -> Callable[..., Tensor]:
    left, right, *bias = operands
    if len(left.shape) == 3:
        return torch.bmm
    (rows, summed), columns = left.shape, right.shape[1]
    if (
        not is_always_on_blas(operands)
        and math.prod(left.shape) * columns >= _LEAST_FOR_ONEDNN
        and (left.strides == (summed, 1) or columns >= _LEAST_TO_REPAY_A_COPY)  # It copies any other.
        and right.strides in ((columns, 1), (1, summed))
        and all(each.strides == (1,) for each in bias)
    ):
        is_tall = left.strides == (1, rows) and not bias and columns * (summed + rows) <= rows * summed // 2
        return _transposed_on_onednn if is_tall else _on_onednn
    return _with_bias if bias else torch.mm
