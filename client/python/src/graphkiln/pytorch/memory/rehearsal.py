"""MKL, the CPU's BLAS, keeps megabytes of buffers for each thread, and adds one whenever a product outgrows
the others. Their size depends on the processor, so it is measured."""

import ctypes
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from graphkiln.pytorch.compat import NATIVE_LIBRARY, unset_fake_temporarily
from graphkiln.pytorch.runtime.pages import unbacked_zeros
from graphkiln.pytorch.runtime.products import suits_onednn

# Larger matrices are multiplied in blocks, which need no larger buffers.
_LONGEST_SIDE, _LONGEST_SUM = 4096, 1024


@dataclass(frozen=True)
class Product:
    batch: int
    rows: int
    summed: int
    columns: int
    dtype: torch.dtype

    @property
    def is_left_to_onednn(self) -> bool:
        """In a graph with kernels."""
        return self.batch == 1 and suits_onednn(self.rows, self.summed, self.columns, self.dtype)

    def capped(self) -> "Product":
        rows, columns = min(self.rows, _LONGEST_SIDE), min(self.columns, _LONGEST_SIDE)
        batch = min(self.batch, torch.get_num_threads(), _LONGEST_SIDE**2 // (rows * columns))
        return Product(batch, rows, min(self.summed, _LONGEST_SUM), columns, self.dtype)

    def run(self) -> None:
        """On pages of its own, since earlier graphs of the step may hold most of the budget by now."""
        sides = (self.rows, self.summed), (self.summed, self.columns), (self.rows, self.columns)
        left, right, result = (
            unbacked_zeros(torch.Size([self.batch, rows, columns]), (rows * columns, columns, 1), self.dtype)
            for rows, columns in sides
        )
        if self.batch > 1:
            torch.bmm(left, right, out=result)
        else:
            torch.mm(left[0], right[0], out=result[0])


def _blas_bytes() -> int:
    """What MKL holds now, by its own count."""
    count = ctypes.CDLL(NATIVE_LIBRARY).mkl_serv_mem_stat
    count.restype = ctypes.c_int64
    return int(count(ctypes.byref(ctypes.c_int())))


def rehearse(products: Iterable[Product]) -> int:
    """Gives the bytes that the library keeps for these products. It first gives up its idle buffers, so that
    what the process did before does not count."""
    distinct = dict.fromkeys(product.capped() for product in products if product.summed)
    if not (distinct and torch.backends.mkl.is_available()):
        return 0
    ctypes.CDLL(NATIVE_LIBRARY).mkl_serv_free_buffers()
    with unset_fake_temporarily(), torch.autocast("cpu", enabled=False):
        before = _blas_bytes()
        # The largest go first, so that the buffers are few.
        for product in sorted(distinct, key=lambda each: -each.rows * each.summed * each.columns):
            product.run()
        return max(_blas_bytes() - before, 0)
