"""The CPU's BLAS keeps megabytes of buffers for each thread, and adds one whenever a product outgrows the
others. Their size depends on the processor, so it is measured."""

import ctypes
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

_MEBIBYTE = 2**20
_HEAP_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
# Larger matrices are multiplied in blocks, which need no larger buffers.
_LONGEST_SIDE, _LONGEST_SUM = 4096, 1024


@dataclass(frozen=True)
class Product:
    batch: int
    rows: int
    summed: int
    columns: int
    dtype: torch.dtype

    def capped(self) -> "Product":
        rows, columns = min(self.rows, _LONGEST_SIDE), min(self.columns, _LONGEST_SIDE)
        batch = min(self.batch, torch.get_num_threads(), _LONGEST_SIDE**2 // (rows * columns))
        return Product(batch, rows, min(self.summed, _LONGEST_SUM), columns, self.dtype)

    def run(self) -> None:
        left = torch.zeros(self.batch, self.rows, self.summed, dtype=self.dtype, device="cpu")
        right = left.new_zeros(self.batch, self.summed, self.columns)
        if self.batch > 1:
            torch.bmm(left, right)
        else:
            torch.mm(left[0], right[0])


class _HeapStatistics(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = tuple((name, ctypes.c_size_t) for name in _HEAP_FIELDS.split())


def _heap_bytes() -> int:
    statistics = ctypes.CFUNCTYPE(_HeapStatistics)(("mallinfo2", ctypes.CDLL(None)))()
    return int(statistics.hblkhd + statistics.uordblks)


def rehearse(products: Iterable[Product]) -> int:
    """Gives the bytes that the library has taken and kept. The largest go first, so that they are few."""
    distinct = dict.fromkeys(product.capped() for product in products)
    with unset_fake_temporarily(), torch.autocast("cpu", enabled=False):
        before = _heap_bytes()
        for product in sorted(distinct, key=lambda each: -each.rows * each.summed * each.columns):
            product.run()
        # In whole mebibytes, so that equal ranks send equal requests.
        return max(round((_heap_bytes() - before) / _MEBIBYTE), 0) * _MEBIBYTE
