"""Matrix products, on whichever is fastest: one of PyTorch's two libraries, or the server's kernel."""

import functools
import math
import struct
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from graphkiln.pytorch.compat import RecordFunction, allocate, is_onednn_enabled, onednn_linear
from graphkiln.pytorch.runtime import kernels, pages

_LEAST_FOR_ONEDNN = 2**24  # Multiply-adds. Each call costs it more.
_LEAST_TO_REPAY_A_COPY = 256  # Uses of each copied element.
_BLOCK_ROWS, _LEAST_FOR_BLOCKS = 1024, 2**24  # The server counts the copies by these.
_THINNEST_FOR_KERNEL = 64
_MOST_WORK_FOR_KERNEL = 80  # In percent of all, where the library is the faster one on whole matrices.

Product = Callable[..., Tensor]  # It takes the operands, and perhaps `out`, which is row-major.


class Operand(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


@functools.cache
def _is_amd_with(capability: str) -> bool:
    """MKL, which torch.mm uses, is not at its best on these processors."""
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return is_amd and torch.backends.cpu.get_cpu_capability() == capability


def prefers_onednn() -> bool:
    return _is_amd_with("AVX512") and torch.backends.mkldnn.is_available() and is_onednn_enabled()


def suits_onednn(rows: int, summed: int, columns: int, dtype: torch.dtype) -> bool:
    return dtype is torch.float32 and rows * summed * columns >= _LEAST_FOR_ONEDNN and prefers_onednn()


def _on_onednn(left: Tensor, right: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    result = onednn_linear(left, right.t(), bias)
    return result if out is None else out.copy_(result)


def _transposed_on_onednn(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """Two small copies in place of one large one."""
    result = _on_onednn(right.t(), left.t()).t()
    return result.contiguous() if out is None else out.copy_(result)


def _in_blocks_on_onednn(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """Transposed too. A copy of all of `left` or of the result could be the largest thing in a step."""
    if out is None:
        out = pages.allocate_large((len(left), right.shape[1]), (right.shape[1], 1), left.dtype)
    columns = right.t().contiguous()
    for block, part in zip(left.split(_BLOCK_ROWS), out.split(_BLOCK_ROWS), strict=True):
        part.copy_(_on_onednn(columns, block.t().contiguous()).t())
    return out


def _with_bias(left: Tensor, right: Tensor, bias: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.addmm(bias, left, right, out=out)


def plain_product(rank: int, has_bias: bool) -> Product:
    return torch.bmm if rank == 3 else _with_bias if has_bias else torch.mm


def _allocator_for(left: Operand, right: Operand) -> Callable[[], Tensor]:
    shape = (*left.shape[:-1], right.shape[-1])
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    is_large = math.prod(shape) * left.dtype.itemsize >= pages.LEAST_BYTES
    return functools.partial(pages.allocate_large if is_large else allocate, shape, strides, left.dtype)


def _choose_library(left: Operand, right: Operand, *bias: Operand) -> Product:
    (*batch, rows, summed), columns = left.shape, right.shape[-1]
    if (
        not batch
        and suits_onednn(rows, summed, columns, left.dtype)
        and (left.strides == (summed, 1) or columns >= _LEAST_TO_REPAY_A_COPY)  # It copies any other.
        and right.strides in ((columns, 1), (1, summed))
        and all(each.strides == (1,) for each in bias)
    ):
        is_transposed = left.strides == (1, rows) and not bias
        if is_transposed and rows > 2 * max(_BLOCK_ROWS, columns) and rows * summed >= _LEAST_FOR_BLOCKS:
            return _in_blocks_on_onednn
        is_tall = is_transposed and columns * (summed + rows) <= rows * summed // 2
        return _transposed_on_onednn if is_tall else _on_onednn
    product = plain_product(len(left.shape), bool(bias))
    if math.prod(batch) * rows * columns * left.dtype.itemsize < pages.LEAST_BYTES:
        return product
    new_result = _allocator_for(left, right)
    return lambda *operands, out=None: product(*operands, out=new_result() if out is None else out)


def _on_kernel(kernel: kernels.Entry, operands: tuple[Operand, ...], library: Product) -> Product:
    """The kernel skips rows of zeros. After a glance at each row, it declines if too much work is left."""
    numbers: list[int] = []
    for each in (*operands, Operand((), (), torch.float32))[:3]:
        unused = 4 - len(each.shape)
        numbers += [*[1] * unused, *each.shape, *[0] * unused, *each.strides]
    most_work = 100 if _is_amd_with("AVX2") else _MOST_WORK_FOR_KERNEL
    packed = struct.pack("26q", *numbers, most_work, torch.get_num_threads())
    pack, new_result, parallel_for = (
        struct.Struct("4P").pack,
        _allocator_for(*operands[:2]),
        kernels.parallel_for(),
    )

    def product(left: Tensor, right: Tensor, *bias: Tensor, out: Tensor | None = None) -> Tensor:
        result = new_result() if out is None else out
        data = pack(left.data_ptr(), right.data_ptr(), bias[0].data_ptr() if bias else 0, result.data_ptr())
        with RecordFunction("graphkiln::product", [left, right]):
            status = kernel(data, packed, parallel_for)
        if status == kernels.DECLINED:
            del result
            return library(left, right, *bias, out=out)
        return kernels.raise_for(status) if status else result

    return product


@functools.lru_cache(4096)
def choose_product(operands: tuple[Operand, ...], kernel: bytes) -> Product:
    """`kernel` is the binary that the server offers, or empty."""
    library = _choose_library(*operands)
    is_thin = min(*operands[0].shape, *operands[1].shape) < _THINNEST_FOR_KERNEL
    return library if is_thin or not kernel else _on_kernel(kernels.load(kernel), operands, library)


def multiply(kernel: bytes, *operands: Tensor, out: Tensor | None = None) -> Tensor:
    """Of tensors in any layout, and into one of any layout and dtype."""
    layouts = tuple(Operand(tuple(each.shape), each.stride(), each.dtype) for each in operands)
    product = choose_product(layouts, kernel)
    if out is None or (out.is_contiguous() and out.dtype is operands[0].dtype):
        return product(*operands, out=out)
    return out.copy_(product(*operands))
