"""Runs a compiled graph: each op in the planned order, and each tensor freed after its last use."""

import contextlib
import functools
import keyword
import math
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import torch
from torch.fx import Node

from graphkiln.pytorch import compat
from graphkiln.pytorch.answer import Answer, Routine
from graphkiln.pytorch.export import Call, Input
from graphkiln.pytorch.fused.writer import FusedWriter
from graphkiln.pytorch.provenance import source_of
from graphkiln.v1 import graph_pb2 as pb

Hook = Callable[[Call], None]


class Program:
    """Calls the hook of a run before the call of each node in `hooked`."""

    def __init__(self, answer: Answer, routine: Routine, hooked: Collection[Node] = ()) -> None:
        self._answer = answer
        self._run = _Function(answer, routine, answer.loading.outputs, hooked)

    def __call__(self, arguments: list[Any], hook: Hook | None = None) -> Any:
        """Empties `arguments`, so that they too can be freed early."""
        answer = self._answer
        if answer.loaded is None:  # Not before, since compiling happens among fake tensors.
            answer.loaded = _Function(answer, answer.loading, (), ())([], [], None)
        return self._run(arguments, answer.loaded, hook)


def _last_uses(routine: Routine, lasting: Iterable[str]) -> dict[str, int]:
    """By value that a run frees: the position of the step after which it does, or -1."""
    last_uses = dict.fromkeys(routine.arguments, -1)
    for position, node in enumerate(routine.steps):
        last_uses.update(dict.fromkeys([*node.inputs, *(value.name for value in node.outputs)], position))
    for name in (*routine.outputs, *lasting):
        last_uses.pop(name, None)
    return last_uses


def _recorded(function: Callable[..., Any], label: str, *arguments: Any) -> Any:
    with compat.RecordFunction(label):
        return function(*arguments)


class _Function:
    """Straight-line Python. Its text holds only names made here: all else is reached through globals."""

    def __init__(
        self, answer: Answer, routine: Routine, loaded: Iterable[str], hooked: Collection[Node]
    ) -> None:
        self._globals: dict[str, Any] = {"math": math, "torch": torch}  # Printed sizes may name these.
        self._held: dict[int, str] = {}  # The names of the globals, by the ids of their values.
        self._when_profiled: dict[str, Any] = {}  # Globals that then take the place of others.
        self._variables: dict[str, str] = {}
        self._computed: dict[str, str] = {}  # The variables that hold sizes, by their expressions.
        self._calls: dict[int, Call] = {}  # By line.
        self._lines = ["def function(arguments, loaded, hook):"]
        held = answer.export.held
        self.add(f"[{self._define(routine.arguments)}] = arguments; arguments.clear()")
        self.add(f"[{self._define(loaded)}] = loaded")
        self.add(f"[{self._define(held)}] = {self.hold(list(held.values()))}")
        symbols = answer.dimensions.sources.values()
        for name, _, axis_of in symbols:
            if axis_of and axis_of[0] in routine.arguments and name not in routine.arguments:
                self.add(f"{self.variable(name)} = {self.variable(axis_of[0])}.size({axis_of[1]})")

        last_uses = _last_uses(routine, [*held, *(symbol.name for symbol in symbols)])
        freed: dict[int, list[str]] = {}
        for name, position in last_uses.items():
            freed.setdefault(position, []).append(name)
        fused = FusedWriter(self, answer, last_uses)
        for position in range(-1, len(routine.steps)):
            if position >= 0:
                self._add_step(answer, fused, routine.steps[position], position, hooked)
            if position in freed:
                self.add(f"del {', '.join(self._read(freed[position]))}")
        self.add(f"return {self._write(routine.results, self._read(routine.outputs))}")

        has_kernels = not all(map(answer.call_of, routine.steps))
        # The job's autocast could reach a backward pass that was traced without it, and change a type.
        self._shield: Any = compat.DisableAutocast if has_kernels else contextlib.nullcontext
        exec(compile("\n".join(self._lines), "<graphkiln>", "exec"), self._globals)
        self._function = self._globals.pop("function")
        self._profiled = types.FunctionType(self._function.__code__, self._globals | self._when_profiled)

    def __call__(self, arguments: list[Any], loaded: list[Any], hook: Hook | None) -> Any:
        try:
            with self._shield():
                return (self._profiled if compat.is_profiling() else self._function)(arguments, loaded, hook)
        except Exception as error:
            inside = error.__traceback__ and error.__traceback__.tb_next
            if call := inside and self._calls.get(inside.tb_lineno):
                error.add_note(
                    f"in the node {call.node.name}, from {source_of(call.node) or 'an unknown line'}"
                )
            raise

    def _add_step(
        self, answer: Answer, fused: FusedWriter, node: pb.Node, position: int, hooked: Collection[Node]
    ) -> None:
        call = answer.call_of(node)
        if call and call.node in hooked:
            self.add(f"hook({self.hold(call)})")
        first_line = len(self._lines) + 1
        if call:
            self._add_call(node, call)
            fused.note_call(node, call)
        else:
            fused.write(node, answer.operation_of(node), position)
        lines = range(first_line, len(self._lines) + 1)
        self._calls.update(dict.fromkeys(lines, answer.export.calls[node.origin]))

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

    def hold_profiled(self, function: Callable[..., Any], label: str) -> str:
        """PyTorch's profiler shows each of its calls under that label."""
        name = f"g{len(self._globals)}"
        self._globals[name] = function
        self._when_profiled[name] = functools.partial(_recorded, function, label)
        return name

    def once(self, expression: str) -> str:
        """A variable with its value, which a run computes where it is first needed."""
        if expression not in self._computed:
            self._computed[expression] = f"n{len(self._computed)}"
            self.add(f"{self._computed[expression]} = {expression}")
        return self._computed[expression]

    def variable(self, name: str) -> str:
        return self._variables.setdefault(name, f"v{len(self._variables)}")

    def _define(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.variable, names))

    def _read(self, names: Iterable[str]) -> Iterator[str]:
        return iter([self._variables[name] for name in names])
