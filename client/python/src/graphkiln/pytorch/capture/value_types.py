"""The types of traced values, as text. Nothing here compares a symbolic size, since that would add a guard
and so a recompile."""

from collections.abc import Iterable
from typing import Any, TypeGuard

import torch

from graphkiln.pytorch.capture.symbols import dimension
from graphkiln.pytorch.dtypes import DTYPE_NAMES


class DeviceNames:
    """Numbers devices as they come, since ranks use one GPU each and should still send one graph."""

    def __init__(self) -> None:
        self._names: dict[torch.device, str] = {}

    def name_of(self, device: torch.device) -> str:
        if device.index is None:
            return device.type
        return self._names.setdefault(device, f"{device.type}:{len(self._names)}")

    def by_name(self) -> dict[str, torch.device]:
        return {name: device for device, name in self._names.items()}


def expression(size: int | torch.SymInt) -> Any:
    """An int, or a sympy expression. Either compares without a guard."""
    return size.node.expr if isinstance(size, torch.SymInt) else size


def is_plain(value: object) -> TypeGuard[torch.Tensor]:
    """A tensor whose type says all about how its elements lie in memory."""
    return (
        isinstance(value, torch.Tensor)
        and value.layout == torch.strided
        and value.dtype in DTYPE_NAMES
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


def type_of(value: Any, devices: DeviceNames) -> str:
    """Empty for anything that the server should know nothing about."""
    if is_plain(value):
        strides = "" if is_row_major(value) else f" strides[{_join(value.stride())}]"
        device = "" if value.device.type == "cpu" else f" device({devices.name_of(value.device)})"
        return f"{DTYPE_NAMES[value.dtype]}[{_join(value.shape)}]{strides}{device}"
    return f"i64[]{{{_join([value])}}}" if isinstance(value, torch.SymInt) else ""


def extents_of(value: object) -> tuple[Any, ...]:
    """The sizes that its type states."""
    if is_plain(value):
        return (*value.shape, *value.stride())
    return (value,) if isinstance(value, torch.SymInt) else ()


def symbolic_sizes(values: Iterable[object]) -> dict[Any, Any]:
    """The SymInts among their extents, by expression."""
    return {expression(size): size for value in values for size in extents_of(value) if type(size) is not int}


def _join(sizes: Any) -> str:
    return ",".join(str(size) if type(size) is int else dimension(expression(size)) for size in sizes)
