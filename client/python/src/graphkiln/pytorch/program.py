"""Runs a compiled graph: each op in the planned order, and each tensor freed after its last use."""

import contextlib
import keyword
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import torch

from graphkiln.errors import CompileError
from graphkiln.pytorch.export import Call, Export, Input
from graphkiln.pytorch.fused.operation import operation_of
from graphkiln.pytorch.fused.writer import FusedWriter
from graphkiln.pytorch.provenance import source_of
from graphkiln.pytorch.traits import has_effects
from graphkiln.v1 import graph_pb2 as pb
from graphkiln.v1.compiler_pb2 import CompileResult

Hook = Callable[[Call], None]


class Program:
    """Calls the hook of a run before each call whose origin is in `hooked`."""

    def __init__(self, export: Export, result: CompileResult, hooked: Collection[int] = ()) -> None:
        main = result.graph.main
        steps = [main.nodes[index] for index in result.plan.order]
        loads = [node for node in main.nodes if node.stage == pb.STAGE_LOAD]
        check_effects(export, steps)
        read = {name for node in steps for name in node.inputs}
        loaded = [value.name for node in loads for value in node.outputs if value.name in read]
        arguments = [node.name for node in export.arguments]
        try:
            self._load = _Function(export, [], [], loads, loaded, [Input] * len(loaded), ())
            self._run = _Function(export, arguments, loaded, steps, main.outputs, export.results, hooked)
        except (KeyError, StopIteration) as error:
            raise CompileError(f"the server's answer does not fit the graph: {error!r}") from error
        self._loaded: list[Any] | None = None

    def __call__(self, arguments: list[Any], hook: Hook | None = None) -> Any:
        """Empties `arguments`, so that they too can be freed early."""
        if self._loaded is None:  # Not before, since compiling happens among fake tensors.
            self._loaded = self._load([], [], None)
        return self._run(arguments, self._loaded, hook)


def check_effects(export: Export, steps: Sequence[pb.Node]) -> None:
    traced = {origin: None for origin, call in export.calls.items() if has_effects(call.traits)}
    if [node.origin for node in steps if node.origin in traced] != list(traced):
        raise CompileError("the server's plan drops or reorders a collective, a random op or a write")


class _Function:
    """Straight-line Python. Its text holds only names made here: all else is reached through globals."""

    def __init__(
        self,
        export: Export,
        arguments: Sequence[str],
        loaded: Sequence[str],
        steps: Sequence[pb.Node],
        outputs: Sequence[str],
        results: Any,
        hooked: Collection[int],
    ) -> None:
        self._globals: dict[str, Any] = {}
        self._held: dict[int, str] = {}  # The names of the globals, by the ids of their values.
        self._variables: dict[str, str] = {}
        self._calls: dict[int, Call] = {}  # By line.
        self._lines = ["def function(arguments, loaded, hook):"]
        self.add(f"[{self._define(arguments)}] = arguments; arguments.clear()")
        self.add(f"[{self._define(loaded)}] = loaded")
        self.add(f"[{self._define(export.held)}] = {self.hold(list(export.held.values()))}")

        last_uses = dict.fromkeys(arguments, -1)
        for position, node in enumerate(steps):
            last_uses.update(dict.fromkeys([*node.inputs, *(value.name for value in node.outputs)], position))
        for name in (*outputs, *export.held):
            last_uses.pop(name, None)
        freed: dict[int, list[str]] = {}
        for name, position in last_uses.items():
            freed.setdefault(position, []).append(name)

        self._fused = FusedWriter(self, last_uses)
        for position in range(-1, len(steps)):
            if position >= 0:
                self._add_step(steps[position], export.calls[steps[position].origin], position, hooked)
            if position in freed:
                self.add(f"del {', '.join(self._read(freed[position]))}")
        self.add(f"return {self._write(results, self._read(outputs))}")
        has_kernels = any(operation_of(export.calls[node.origin].node.target) for node in steps)
        # The job's autocast could reach a backward pass that was traced without it, and change a type.
        self._shield: Any = torch._C._DisableAutocast if has_kernels else contextlib.nullcontext
        exec(compile("\n".join(self._lines), "<graphkiln>", "exec"), self._globals)
        self._function = self._globals.pop("function")

    def __call__(self, arguments: list[Any], loaded: list[Any], hook: Hook | None) -> Any:
        try:
            with self._shield():
                return self._function(arguments, loaded, hook)
        except Exception as error:
            inside = error.__traceback__ and error.__traceback__.tb_next
            if call := inside and self._calls.get(inside.tb_lineno):
                error.add_note(
                    f"in the node {call.node.name}, from {source_of(call.node) or 'an unknown line'}"
                )
            raise

    def _add_step(self, node: pb.Node, call: Call, position: int, hooked: Collection[int]) -> None:
        if node.origin in hooked:
            self.add(f"hook({self.hold(call)})")
        first_line = len(self._lines) + 1
        if operation := operation_of(call.node.target):
            self._fused.write(node, operation, position)
        else:
            self._add_call(node, call)
            self._fused.note_call(node, call)
        self._calls.update(dict.fromkeys(range(first_line, len(self._lines) + 1), call))

    def _add_call(self, node: pb.Node, call: Call) -> None:
        inputs = self._read(node.inputs)
        parts = [self._write(argument, inputs) for argument in call.args]
        for name, argument in call.kwargs.items():
            text = self._write(argument, inputs)
            is_usable = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
            parts.append(f"{name}={text}" if is_usable else f"**{{{self.hold(name)}: {text}}}")
        text = f"{self.hold(call.node.target)}({', '.join(parts)})"
        if call.gives_sequence:
            picks = (f"{self._define([value.name])} = items[{i}]" for i, value in enumerate(node.outputs))
            self.add(f"items = {text}; {'; '.join(picks)}; del items")
        else:
            self.add(f"{self._define([node.outputs[0].name])} = {text}")

    def _write(self, argument: Any, inputs: Iterator[str]) -> str:
        if argument is Input:
            return next(inputs)
        if isinstance(argument, dict):
            items = [f"{self.hold(key)}: {self._write(item, inputs)}" for key, item in argument.items()]
            return f"{{{', '.join(items)}}}"
        if isinstance(argument, slice):
            return f"slice(*{self._write([argument.start, argument.stop, argument.step], inputs)})"
        if not isinstance(argument, list | tuple):
            return repr(argument) if type(argument) in (int, bool, type(None)) else self.hold(argument)
        text = "".join([f"{self._write(item, inputs)}, " for item in argument])
        if hasattr(argument, "_fields"):
            return f"{self.hold(type(argument))}({text})"
        return f"[{text}]" if isinstance(argument, list) else f"({text})"

    def add(self, line: str) -> None:
        self._lines.append("  " + line)

    def hold(self, value: object) -> str:
        name = self._held.setdefault(id(value), f"g{len(self._globals)}")
        self._globals[name] = value
        return name

    def variable(self, name: str) -> str:
        return self._variables.setdefault(name, f"v{len(self._variables)}")

    def _define(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.variable, names))

    def _read(self, names: Iterable[str]) -> Iterator[str]:
        return iter([self._variables[name] for name in names])
