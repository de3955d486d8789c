"""A traced function as plain data: how its executables are called, and what autograd must know of it."""

import dataclasses
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol

import torch

from graphkiln.pytorch import compat, halves
from graphkiln.pytorch.audit import Effects
from graphkiln.pytorch.capture.arguments import BoundCall, Input
from graphkiln.pytorch.compiler import Compiled
from graphkiln.pytorch.loader import WithResults, load
from graphkiln.pytorch.memory.graph import BudgetedGraph
from graphkiln.pytorch.memory.plans import Plans, Terms
from graphkiln.pytorch.options import Options
from graphkiln.pytorch.runtime.executable import Program
from graphkiln.pytorch.runtime.operators import find_operator, name_of
from graphkiln.pytorch.store.plain import Codec, Parts, UnstorableError
from graphkiln.pytorch.tracer import Parts as FunctionParts
from graphkiln.pytorch.tracer import Traced
from graphkiln.pytorch.wrapping import Wrapping
from graphkiln.v1.executable_pb2 import Executable

_METADATA = (
    "ViewAndMutationMeta",
    "InputAliasInfo",
    "OutputAliasInfo",
    "PlainTensorMeta",
    "MemoryFormatMeta",
)
_RESULT_TYPES = (
    *(types.NoneType, bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat),
    *(torch.Tensor, torch.nn.Parameter, compat.FakeTensor, compat.FunctionalTensor),
)
_VIEWS = {name: kind for name, kind in vars(compat.functionalization).items() if name.endswith("_ViewMeta")}
_INVERSE_MODE = vars(compat.functionalization)["InverseReturnMode"]
# The first two only word errors. No routine writes over what is saved, which the third would allow.
_OMITTED: dict[str, Any] = {
    "compile_id_str": None,
    "tangent_source_stack_traces": None,
    "bw_donated_idxs": [],
}


class Outside(Protocol):
    """Decides on what is not plain data, and on which ops may be named."""

    def refer_to(self, value: Any) -> Sequence[Any]: ...
    def resolve(self, *reference: Any) -> Any: ...
    def check_operator(self, name: str) -> str: ...


def check_calls(executable: Executable, check_operator: Callable[[str], object]) -> None:
    routines = executable.load, executable.forward, executable.backward
    for op in {step.call.op for routine in routines for step in routine.steps} - {""}:
        check_operator(op)


def describe(traced: Traced, outside: Outside) -> dict[str, Any]:
    if traced.wrapping is None or traced.wrapping.metadata.tokens:
        raise UnstorableError("it has an op with effects that PyTorch orders itself, such as a print")
    return {
        "wrapping": _WrappingCodec(outside).encode(traced.wrapping),
        "parts": _PartsCodec(outside, traced.compiles).encode(traced.parts),
    }


def function_from(
    description: dict[str, Any],
    compiles: Sequence[Compiled],
    options: Options,
    outside: Outside,
    held: Sequence[torch.Tensor] = (),
) -> Callable[..., Any]:
    parts: FunctionParts = _PartsCodec(outside, compiles, options).decode(description["parts"])
    return parts.assemble(_WrappingCodec(outside).decode(description["wrapping"]), list(held))


class _OpenCodec(Codec):
    def __init__(self, outside: Outside) -> None:
        super().__init__()
        self._outside = outside

    def take_apart(self, value: Any) -> Parts:
        try:
            return super().take_apart(value)
        except UnstorableError:
            return "outside", self._outside.refer_to(value)

    def build(self, tag: str, parts: list[Any]) -> Any:
        return self._outside.resolve(*parts) if tag == "outside" else super().build(tag, parts)


class _WrappingCodec(_OpenCodec):
    constants: ClassVar = {
        **Codec.constants,
        **{str(each): each for each in (*compat.aot_schemas.OutputType, *compat.aot_schemas.MutationType)},
        **{f"type {each.__name__}": each for each in _RESULT_TYPES},
    }
    records: ClassVar = {
        "Wrapping": Wrapping,
        **{name: getattr(compat.aot_schemas, name) for name in _METADATA},
        **{
            name: kind
            for name, kind in vars(compat.aot_descriptors).items()
            if dataclasses.is_dataclass(kind)
        },
    }

    def encode(self, value: Any) -> Any:
        return ["outside", *self._outside.refer_to(value)] if type(value) is str else super().encode(value)

    def decode(self, data: Any) -> Any:
        if type(data) is str:  # AOTAutograd writes Python from these, and takes them to be numbers.
            raise ValueError("autograd's metadata has text in it")
        return super().decode(data)

    def take_apart(self, value: Any) -> Parts:
        if isinstance(value, compat.aot_schemas.ViewAndMutationMeta):
            fields = vars(value)
            return type(value).__name__, [fields | {k: v for k, v in _OMITTED.items() if k in fields}]
        if isinstance(value, compat.ViewMetaSequence):
            return "views", value.sequence
        if type(value).__name__ in _VIEWS:
            return type(value).__name__, value.as_tuple()
        if isinstance(value, _INVERSE_MODE):
            return "inverse mode", [value.value]
        return super().take_apart(value)

    def build(self, tag: str, parts: list[Any]) -> Any:
        if tag == "views":
            views = object.__new__(compat.ViewMetaSequence)
            vars(views).update(sequence=parts, metadata=None)
            return views
        if tag == "inverse mode":
            return _INVERSE_MODE(*parts)
        return _VIEWS[tag](tuple(parts)) if tag in _VIEWS else super().build(tag, parts)


class _PartsCodec(_OpenCodec):
    constants: ClassVar = {**Codec.constants, "input": Input, "box": halves.box}
    records: ClassVar = {
        each.__name__: each for each in (FunctionParts, Terms, Effects, BoundCall, WithResults)
    }
    shared = ("graph", "program", "routine", "budgeted")

    def __init__(self, outside: Outside, compiles: Sequence[Compiled], options: Any = None) -> None:
        super().__init__(outside)
        self._compiles, self._options = compiles, options
        self._programs = [each.program for each in compiles]

    def take_apart(self, value: Any) -> Parts:
        if isinstance(value, Program):
            return "program", [self._programs.index(value), value.slots]
        if callable(value) and find_operator(name_of(value)) is value:
            return "op", [self._outside.check_operator(name_of(value))]
        if isinstance(value, BudgetedGraph):  # Without the plans that it got while it ran.
            programs = (plan.compiled.program for plan in value.plans.all)
            return "budgeted", [value.plans.terms, *(each for each in programs if each in self._programs)]
        if hasattr(value, "half_of"):
            return "half", value.half_of
        if hasattr(value, "hidden"):
            return "opaque", [value.hidden]
        if hasattr(value, "loaded_from"):
            return "routine", value.loaded_from
        return super().take_apart(value)

    def build(self, tag: str, parts: list[Any]) -> Any:
        match tag, parts:
            case "program", [number, slots]:
                self._programs[number].slots = slots
                return self._programs[number]
            case "op", [name] if found := find_operator(self._outside.check_operator(name)):
                return found
            case "budgeted", [terms, *programs]:
                compiles = [self._compiles[self._programs.index(each)] for each in programs]
                vet = functools.partial(check_calls, check_operator=self._outside.check_operator)
                return BudgetedGraph(
                    Plans(compiles, dataclasses.replace(terms, page=""), self._options, vet, is_stored=True)
                )
            case "half", [graph, name]:
                return graph.half(name)
            case "opaque", [run]:
                return halves.opaque(run)
            case "routine", [program, half]:
                return load(program, half, self._options)
        return super().build(tag, parts)
