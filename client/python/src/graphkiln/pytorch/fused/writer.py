"""The lines of a Program for the server's own nodes. After a large op the interpreter runs from cold caches,
so they call as little as they can."""

import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from graphkiln.pytorch.export import Call
from graphkiln.pytorch.fused import attention, libraries, memory
from graphkiln.pytorch.fused.operation import Operation, Sized
from graphkiln.pytorch.fused.products import choose_product
from graphkiln.pytorch.traits import has_effects
from graphkiln.v1 import graph_pb2 as pb

_REMEMBERED_SIZES = 64


class Text(Protocol):
    def add(self, line: str) -> None: ...
    def hold(self, value: object) -> str: ...
    def variable(self, name: str) -> str: ...


@dataclass(frozen=True)
class _Step:
    """Expressions for one node's run."""

    text: Text
    operation: Operation
    symbols: str  # The variables that hold their values.
    constants: dict[object, str]  # Globals, which all steps of one operation share.

    def sized(self, key: object, pick: Callable[[Sized], object]) -> str:
        """For something that depends on the sizes."""
        operation = self.operation
        if key not in self.constants:
            picked = functools.lru_cache(_REMEMBERED_SIZES)(lambda *values: pick(operation.at(*values)))
            self.constants[key] = self.text.hold(picked if operation.symbols else picked())
        return f"{self.constants[key]}({self.symbols})" if operation.symbols else self.constants[key]

    def conformed(self, index: int, variable: str) -> str:
        layout = self.sized(("input", index), lambda s: s.inputs[index])
        return f"{self.text.hold(memory.conform)}({variable}, {layout})"

    def allocation(self, index: int) -> str:
        layout = self.sized(("output", index), lambda s: tuple(s.outputs[index]))
        return f"{self.text.hold(memory.allocate)}(*{layout})"

    def in_place_of(self, index: int, donor: str) -> str:
        arguments = self.sized(("over", index), lambda s: (*s.outputs[index][:2], 0))
        return f"{self.text.hold(memory.reinterpret)}({donor}, *{arguments})"

    def view(self, source: str, is_tracked: bool) -> str:
        if self.operation.inputs == self.operation.outputs and self.operation.numbers == (0,):
            return source
        arguments = self.sized("view", lambda s: (*s.outputs[0][:2], s.numbers[0]))
        function = self.text.hold(memory.tracked_view if is_tracked else memory.reinterpret)
        return f"{function}({source}, *{arguments})"

    def kernel_call(self, tensors: Sequence[str]) -> str:
        hold = self.text.hold
        pointers = ", ".join(f"{tensor}.data_ptr()" for tensor in tensors)
        data = f"{hold(_packer(len(tensors)))}({pointers})"
        numbers = self.sized("numbers", lambda s: struct.pack(f"{len(s.numbers)}q", *s.numbers))
        entry = hold(libraries.load(self.operation.setting("library")))
        return f"{entry}({data}, {numbers}, {hold(libraries.parallel_for())})"

    def library_call(self, inputs: str) -> str:
        op, setting, hold = self.operation.op, self.operation.setting, self.text.hold
        if op == "product":
            return f"{self.sized('product', lambda s: choose_product(s.inputs))}({inputs})"
        if op == "concat":
            return f"{hold(torch.cat)}([{inputs}], {hold(setting('axis'))}, out={self.allocation(0)})"
        if op == "relayout":
            return f"{self.allocation(0)}.copy_({inputs})"
        function = {"attention": attention.forward, "attention_backward": attention.backward}[op]
        return f"{hold(function)}({inputs}, scale={hold(setting('scale'))})"


class FusedWriter:
    def __init__(self, text: Text, last_uses: Mapping[str, int]) -> None:
        """What has no last use outlives the run."""
        self._text, self._last_uses = text, last_uses
        self._laid_out: set[str] = set()
        # Of memory that this run has allocated: its last use, with those of its views.
        self._busy_until: dict[str, int] = {}
        self._constants: dict[int, dict[object, str]] = {}  # By the id of an operation.

    def note_call(self, node: pb.Node, call: Call) -> None:
        """For any other node."""
        if has_effects(call.traits) or pb.TRAIT_VIEW in call.traits:
            for name in node.inputs:
                self._busy_until.pop(name, None)
        elif node.domain == "aten" and (len(node.outputs) == 1 or node.op == "convolution_backward"):
            # Several outputs of another op might share memory.
            self._note_fresh(node)

    def write(self, node: pb.Node, operation: Operation, position: int) -> None:
        text, count = self._text, len(operation.inputs)
        names, symbols = node.inputs[:count], ", ".join(map(text.variable, node.inputs[count:]))
        step = _Step(text, operation, symbols, self._constants.setdefault(id(operation), {}))
        outputs = [text.variable(value.name) for value in node.outputs]
        inputs = [text.variable(name) for name in names]
        for index, name in enumerate(names):
            if name not in self._laid_out:
                self._laid_out.add(name)
                text.add(f"{inputs[index]} = {step.conformed(index, inputs[index])}")
        if not operation.op.startswith("attention"):
            self._laid_out.update(value.name for value in node.outputs)

        if operation.op == "view":
            is_passing = self._note_view(operation, names[0], node.outputs[0].name)
            text.add(f"{outputs[0]} = {step.view(inputs[0], is_tracked=not is_passing)}")
            return
        if operation.op == "kernel":
            donors = self._take_donors(operation, names, position)
            for index, output in enumerate(outputs):
                place = step.in_place_of(index, donors[index]) if index in donors else step.allocation(index)
                text.add(f"{output} = {place}")
            text.add(f"if {step.kernel_call(inputs + outputs)}: {text.hold(memory.out_of_memory)}()")
        else:
            text.add(f"{', '.join(outputs)} = {step.library_call(', '.join(inputs))}")
        self._note_fresh(node)

    def _note_fresh(self, node: pb.Node) -> None:
        self._busy_until.update(
            (v.name, self._last_uses[v.name]) for v in node.outputs if v.name in self._last_uses
        )

    def _note_view(self, operation: Operation, source: str, view: str) -> bool:
        """Says whether only the server's own nodes see the view, within this run."""
        is_passing = view in self._last_uses and not operation.setting("owns")
        if is_passing and source in self._busy_until:
            self._busy_until[source] = max(self._busy_until[source], self._last_uses[view])
        else:
            self._busy_until.pop(source, None)
        return is_passing

    def _take_donors(self, operation: Operation, inputs: Sequence[str], position: int) -> dict[int, str]:
        """By output: the variable of an input that dies here, and whose memory it takes."""
        pairs = operation.setting("overwrites", ())
        donors: dict[int, str] = {}
        for output, source in zip(pairs[::2], pairs[1::2], strict=True):
            if output not in donors and self._busy_until.get(inputs[source]) == position:
                del self._busy_until[inputs[source]]
                donors[output] = self._text.variable(inputs[source])
        return donors


@functools.cache
def _packer(pointers: int) -> Callable[..., bytes]:
    return struct.Struct(f"{pointers}P").pack
