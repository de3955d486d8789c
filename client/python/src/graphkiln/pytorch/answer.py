"""The server's answer for one exported graph, read for running it."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from graphkiln.errors import CompileError
from graphkiln.pytorch.export import Call, Export, Input
from graphkiln.pytorch.fused.dimensions import Dimensions
from graphkiln.pytorch.fused.operation import DOMAIN, Operation, read_operation
from graphkiln.pytorch.traits import has_effects
from graphkiln.v1 import graph_pb2 as pb
from graphkiln.v1.compiler_pb2 import CompileResult


class Routine(NamedTuple):
    """Steps that run in one call, with the names of the values that it takes and gives."""

    arguments: Sequence[str]
    steps: Sequence[pb.Node]
    outputs: Sequence[str]
    results: Any  # What it returns, with an Input for each output.

    @staticmethod
    def giving_list(arguments: Iterable[str], steps: Sequence[pb.Node], outputs: Iterable[str]) -> "Routine":
        names = list(outputs)
        return Routine(list(arguments), steps, names, [Input] * len(names))


class Answer:
    def __init__(self, export: Export, result: CompileResult) -> None:
        self.export, self.summary = export, result.plan.summary
        self._main = main = result.graph.main
        self._libraries = list(result.libraries)
        self.dimensions = Dimensions(export)
        steps = [main.nodes[index] for index in result.plan.order]
        self.whole = Routine([node.name for node in export.arguments], steps, main.outputs, export.results)
        self._check_effects()

        # What depends on no input is computed once, in the first run.
        loads = [node for node in main.nodes if node.stage == pb.STAGE_LOAD]
        read = {*main.outputs, *(name for node in steps for name in node.inputs)}
        loaded = (value.name for node in loads for value in node.outputs if value.name in read)
        self.loading = Routine.giving_list([], loads, loaded)
        self.loaded: list[Any] | None = None

    def call_of(self, step: pb.Node) -> Call | None:
        """Nothing for one of the server's own nodes."""
        return None if step.domain == DOMAIN else self.export.calls[step.origin]

    def calls_in(self, steps: Iterable[pb.Node]) -> list[Call]:
        return [call for step in steps if (call := self.call_of(step))]

    def operation_of(self, step: pb.Node) -> Operation:
        return read_operation(step, self._types, self.dimensions, self._libraries)

    @functools.cached_property
    def _types(self) -> dict[str, str]:
        values = (*self._main.inputs, *(value for node in self._main.nodes for value in node.outputs))
        return {value.name: value.type for value in values}

    def _check_effects(self) -> None:
        traced = [call.node for call in self.export.calls.values() if has_effects(call.traits)]
        if [call.node for call in self.calls_in(self.whole.steps) if has_effects(call.traits)] != traced:
            raise CompileError("the server's plan drops or reorders a collective, a random op or a write")
