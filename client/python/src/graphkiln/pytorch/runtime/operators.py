"""The functions that an executable calls, by name."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from graphkiln.pytorch.compat import HigherOrderOperator, OpOverload, schema_of
from graphkiln.pytorch.runtime.tensors import snapshot

# All that a trace does with sizes and other numbers.
_ARITHMETIC = (
    "add sub mul truediv floordiv mod pow neg pos abs eq ne lt le gt ge and_ or_ xor not_ lshift rshift"
)
_OF_TORCH = ("sym_float", "sym_int", "sym_max", "sym_min", "sym_not", "sym_ite", "sym_sum")
_OF_PYTHON: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _ARITHMETIC.split()},
    **{name: getattr(torch, name) for name in _OF_TORCH},
    **{each.__name__: each for each in (operator.getitem, math.floor, math.ceil, math.trunc, snapshot)},
}


def name_of(function: Any) -> str:
    if isinstance(function, OpOverload):
        return str(function.name())
    name = getattr(function, "__name__", type(function).__name__)
    return f"{getattr(function, 'namespace', 'python')}::{name}"


def find_operator(name: str) -> Any:
    """None if there is none of that name."""
    domain, _, rest = name.partition("::")
    if domain == "python":
        return _OF_PYTHON.get(rest)
    op, _, overload = rest.partition(".")
    found = getattr(getattr(torch.ops, domain, None), op, None)
    found = found if domain == "higher_order" else getattr(found, overload or "default", None)
    return found if isinstance(found, OpOverload | HigherOrderOperator) else None  # And no other attribute.


@functools.cache
def positional_names(op: OpOverload) -> list[str]:
    return [argument.name for argument in schema_of(op).arguments if not argument.kwarg_only]
