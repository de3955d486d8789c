"""What a trace comes to assume of symbolic numbers. Dynamo guards on that after the backend has returned, so
a hit must tell it the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import sympy

from graphkiln.pytorch import compat
from graphkiln.pytorch.store.plain import Codec, Parts, UnstorableError

_OF_SYMPY = "Add Mul Pow Mod Min Max Abs floor ceiling Equality Unequality And Or Not LessThan GreaterThan"
_KINDS = {
    f"{kind.__module__}.{kind.__name__}": kind
    for kind in (
        *(getattr(sympy, name) for name in _OF_SYMPY.split()),
        *(sympy.StrictLessThan, sympy.StrictGreaterThan),
        *vars(compat.size_functions).values(),
    )
    if isinstance(kind, type) and issubclass(kind, sympy.Basic) and kind not in (sympy.Function, sympy.Basic)
}


@dataclass
class Assumptions:
    guards: list[Any]
    # Symbolic floats that the trace could not keep. Dynamo then starts again, with their values.
    constant_floats: list[str]

    def hold(self, sizes: Any) -> bool:
        if any(map(compat.TensorifyState.should_specialize, self.constant_floats)):
            return False  # Dynamo has already started again for it.
        return all(guard.xreplace(sizes.backed_var_to_val) is sympy.true for guard in self.guards)

    def impose(self, sizes: Any) -> None:
        for name in self.constant_floats:
            compat.TensorifyState.specialize(name)
        if self.constant_floats:
            raise compat.TensorifyScalarRestartAnalysis
        for guard in self.guards:
            sizes.evaluate_expr(guard)


class AssumptionWatch:
    """Make one before the trace."""

    def __init__(self, sizes: Any) -> None:
        self._sizes, self._guard_count, self._ranges = sizes, len(sizes.guards), dict(sizes.var_to_range)
        self._floats = set(compat.TensorifyState.force_specializations)
        self._input_guard_count = len(_guards_on_inputs())

    def since_start(self) -> Assumptions:
        if floats := compat.TensorifyState.force_specializations - self._floats:
            return Assumptions([], sorted(floats))
        guards = [guard.expr for guard in self._sizes.guards[self._guard_count :]]
        for symbol in self._ranges.keys() & self._sizes.backed_var_to_val.keys():
            before, now = self._ranges[symbol], self._sizes.var_to_range[symbol]
            guards += [symbol >= now.lower] if now.lower != before.lower else []
            guards += [symbol <= now.upper] if now.upper != before.upper else []
        if len(_guards_on_inputs()) > self._input_guard_count:
            raise UnstorableError("it writes to inputs that share memory")
        if not all(guard.free_symbols <= self._ranges.keys() for guard in guards):
            raise UnstorableError("its trace depends on sizes that Dynamo's graph does not have")
        return Assumptions(guards, [])


def _guards_on_inputs() -> list[Any]:
    context = compat.TracingContext.try_get()
    return context.guards_context.aotautograd_guards if context else []


class AssumptionCodec(Codec):
    """sympy would run a text that it is given as code, so it gets none."""

    constants: ClassVar = {"true": sympy.true, "false": sympy.false}
    records: ClassVar = {"Assumptions": Assumptions}

    def __init__(self, sizes: Any) -> None:
        super().__init__()
        self._symbols: Mapping[str, Any] = {str(symbol): symbol for symbol in sizes.backed_var_to_val}

    def take_apart(self, value: Any) -> Parts:
        match value:
            case sympy.Symbol():
                return "symbol", [value.name]
            case sympy.Rational():
                return "rational", [value.p, value.q]
            case sympy.Float():
                return "float", [float(value)]
        kind = f"{type(value).__module__}.{type(value).__name__}"
        return (kind, value.args) if kind in _KINDS else super().take_apart(value)

    def build(self, tag: str, parts: list[Any]) -> Any:
        match tag, parts:
            case "symbol", [name]:
                return self._symbols[name]
            case "rational", [int(), int()]:
                return sympy.Rational(*parts)
            case "float", [float(number)]:
                return sympy.Float(number)
        if tag in _KINDS and all(isinstance(part, sympy.Basic) for part in parts):
            return _KINDS[tag](*parts)
        return super().build(tag, parts)
