"""Large tensors, on huge pages.

The C library hands a large block back to the system when it is freed, so each step faults it in again,
4 KiB at a time. That can take as long as the arithmetic that fills it.
"""

import ctypes
import mmap

import torch
from torch import Tensor

from graphkiln.pytorch.compat import allocate

_HUGE_PAGE = 2**21
LEAST_BYTES = 2 * _HUGE_PAGE  # So that it holds a whole one, wherever it starts.

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def allocate_large(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """It asks only for pages within the tensor, so the process grows no larger. The system may refuse."""
    tensor: Tensor = allocate(shape, strides, dtype)
    start = tensor.data_ptr()
    # Not its storage's size: once Python has that object, autograd adds no gradient to the tensor in place.
    first, end = -(-start // _HUGE_PAGE), (start + tensor.nbytes) // _HUGE_PAGE
    if first < end:
        _madvise(first * _HUGE_PAGE, (end - first) * _HUGE_PAGE, mmap.MADV_HUGEPAGE)
    return tensor


def unbacked_zeros(shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """For a dense layout. Until they are written, all are one page of the system's."""
    memory = mmap.mmap(-1, shape.numel() * dtype.itemsize, flags=mmap.MAP_PRIVATE)
    zeros = torch.frombuffer(memory, dtype=dtype)
    _madvise(zeros.data_ptr(), len(memory), mmap.MADV_HUGEPAGE)
    return zeros.as_strided(shape, strides).detach()
