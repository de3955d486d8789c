"""One of the server's own nodes, as the target of an FX node."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

from graphkiln.pytorch.fused.dimensions import Layout, evaluate

DOMAIN = "graphkiln"


class Sized(NamedTuple):
    inputs: list[Layout]
    outputs: list[Layout]
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class Operation:
    """Its node reads its tensors, and then the value of each symbol."""

    op: str
    inputs: tuple[Layout, ...]
    outputs: tuple[Layout, ...]
    numbers: tuple[Any, ...]
    symbols: tuple[Any, ...]
    settings: tuple[tuple[str, Any], ...]

    def setting(self, name: str, default: Any = None) -> Any:
        return dict(self.settings).get(name, default)

    def at(self, *values: int) -> Sized:
        def laid(layouts: Sequence[Layout]) -> list[Layout]:
            return [Layout(known(shape), known(strides), dtype) for shape, strides, dtype in layouts]

        known = functools.partial(evaluate, symbols=self.symbols, values=values)
        return Sized(laid(self.inputs), laid(self.outputs), known(self.numbers))

    def as_target(self) -> Callable[..., Any]:
        def target(*arguments: Any) -> Any:
            raise AssertionError("only a Program runs this node")

        target.__name__ = self.op
        vars(target).update(namespace=DOMAIN, operation=self)
        return target


def operation_of(target: object) -> Operation | None:
    return (
        vars(target)["operation"]
        if getattr(target, "namespace", None) == DOMAIN and isinstance(target, FunctionType)
        else None
    )
