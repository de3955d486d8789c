"""The types of traced values, as text. Nothing here compares a symbolic size, since that would add a guard
and so a recompile."""

import functools
import json
from collections.abc import Iterable, Iterator
from typing import Any, TypeGuard

import sympy
import torch

from graphkiln.pytorch.compat import FloorDiv

DTYPES = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
    torch.bool: "bool",
    torch.complex64: "c64",
    torch.complex128: "c128",
    torch.float8_e4m3fn: "f8e4m3fn",
    torch.float8_e5m2: "f8e5m2",
}


def expression(size: int | torch.SymInt) -> Any:
    """An int, or a sympy expression. Either compares without a guard."""
    return size.node.expr if isinstance(size, torch.SymInt) else size


def is_plain(value: object) -> TypeGuard[torch.Tensor]:
    """A tensor whose type says all about how its elements lie in memory."""
    return (
        isinstance(value, torch.Tensor)
        and value.layout == torch.strided
        and value.dtype in DTYPES
        and not (value.is_conj() or value.is_neg() or value.is_nested)
    )


def is_row_major(tensor: torch.Tensor) -> bool:
    """Stricter than is_contiguous: kernels choose a memory format by the strides of unit dimensions too."""
    expected = 1
    for size, stride in zip(reversed(tensor.shape), reversed(tensor.stride()), strict=True):
        if expression(stride) != expected:
            return False
        expected *= expression(size)
    return True


def type_of(value: Any) -> str:
    """Empty for anything that the server should know nothing about."""
    if is_plain(value):
        strides = "" if is_row_major(value) else f" strides[{_join(value.stride())}]"
        return f"{DTYPES[value.dtype]}[{_join(value.shape)}]{strides}"
    return f"i64[]{{{_join([value])}}}" if isinstance(value, torch.SymInt) else ""


def extents_of(value: object) -> tuple[Any, ...]:
    """The sizes that its type states."""
    if is_plain(value):
        return (*value.shape, *value.stride())
    return (value,) if isinstance(value, torch.SymInt) else ()


def symbolic_sizes(values: Iterable[object]) -> dict[Any, Any]:
    """The SymInts among their extents, by expression."""
    return {expression(size): size for value in values for size in extents_of(value) if type(size) is not int}


def server_symbols(expressions: Iterable[Any]) -> dict[str, Any]:
    """The parts of them that the server takes for symbols, by its names for those."""
    return {str(part): part for size in expressions for part in _symbols_in(size)}


def _symbols_in(size: Any) -> Iterator[Any]:
    for term in sympy.Add.make_args(size):
        for factor in sympy.Mul.make_args(term):
            if _is_small_power(factor) or _is_quotient(factor):
                yield from _symbols_in(factor.base)
            elif not factor.is_Integer:
                yield factor


def _is_small_power(size: Any) -> bool:
    return bool(size.is_Pow and size.exp.is_Integer and 0 < size.exp < 8 and size.base.is_Symbol)


def _is_quotient(size: Any) -> bool:
    return bool(isinstance(size, FloorDiv) and size.divisor.is_Integer and size.divisor > 0)


def _join(sizes: Any) -> str:
    return ",".join(str(size) if type(size) is int else _sum(expression(size)) for size in sizes)


@functools.lru_cache(maxsize=4096)
def _sum(size: Any) -> str:
    terms = sympy.Add.make_args(size)
    return "+".join("*".join(map(_factor, sympy.Mul.make_args(term))) for term in terms)


def _factor(size: Any) -> str:
    if size.is_Integer or size.is_Symbol:
        return str(size)
    if _is_small_power(size):
        return "*".join([_factor(size.base)] * int(size.exp))
    if _is_quotient(size):
        return f"div({_sum(size.base)},{size.divisor})"
    return json.dumps(str(size))  # To the server it is one more symbol, which equals only itself.
