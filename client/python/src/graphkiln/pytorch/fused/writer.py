"""The lines of a Program for the server's own nodes. After a large op the interpreter runs from cold caches,
so they call as little as they can, and each size is plain arithmetic that runs once."""

import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch

from graphkiln.pytorch import compat
from graphkiln.pytorch.answer import Answer
from graphkiln.pytorch.export import Call
from graphkiln.pytorch.fused import attention, libraries, memory
from graphkiln.pytorch.fused.dimensions import Layout
from graphkiln.pytorch.fused.operation import Operation
from graphkiln.pytorch.fused.products import choose_product, is_always_on_blas
from graphkiln.pytorch.traits import has_effects
from graphkiln.v1 import graph_pb2 as pb


class Text(Protocol):
    def add(self, line: str) -> None: ...
    def hold(self, value: object) -> str: ...
    def hold_profiled(self, function: Callable[..., Any], label: str) -> str: ...
    def variable(self, name: str) -> str: ...
    def once(self, expression: str) -> str: ...


class _Expressions:
    """Python for sizes, and for the calls that take them."""

    def __init__(self, text: Text, answer: Answer) -> None:
        self._text, self._answer = text, answer
        self._print = answer.dimensions.printer(text.variable)
        self._size = functools.cache(lambda size: text.once(self._print(size)))

    def size(self, size: Any) -> str:
        return str(size) if type(size) is int else self._size(size)

    def sizes(self, sizes: Sequence[Any]) -> str:
        text = f"({''.join(f'{self.size(size)}, ' for size in sizes)})"
        return text if _are_known(sizes) else self._text.once(text)

    def layout(self, layout: Layout) -> str:
        return f"{self.sizes(layout.shape)}, {self.sizes(layout.strides)}, {self._text.hold(layout.dtype)}"

    def conformed(self, variable: str, layout: Layout) -> str:
        return f"{self._text.hold(memory.conform)}({variable}, {self.layout(layout)})"

    def allocation(self, layout: Layout) -> str:
        return f"{self._text.hold(compat.allocate)}({self.layout(layout)})"

    def view(self, source: str, layout: Layout, offset: Any = 0, is_tracked: bool = False) -> str:
        function = self._text.hold(memory.tracked_view if is_tracked else compat.reinterpret)
        shape, strides = self.sizes(layout.shape), self.sizes(layout.strides)
        return f"{function}({source}, {shape}, {strides}, {self.size(offset)})"

    def kernel_call(self, kernel: Operation, tensors: Sequence[str]) -> str:
        text, pack = self._text, _packer(f"{len(kernel.numbers)}q")
        if _are_known(kernel.numbers):
            numbers = text.hold(pack(*kernel.numbers))
        else:
            numbers = text.once(f"{text.hold(pack)}({', '.join(map(self.size, kernel.numbers))})")
        pointers = ", ".join(f"{tensor}.data_ptr()" for tensor in tensors)
        data = f"{text.hold(_packer(f'{len(tensors)}P'))}({pointers})"
        entry = text.hold_profiled(libraries.load(kernel.settings["library"]), self._label(kernel))
        return f"{entry}({data}, {numbers}, {text.hold(libraries.parallel_for())})"

    def library_call(self, operation: Operation, inputs: str) -> str:
        op, settings, hold = operation.op, operation.settings, self._text.hold
        if op == "product":
            return f"{self._product(operation.inputs)}({inputs})"
        if op == "concat":
            out = self.allocation(operation.outputs[0])
            return f"{hold(torch.cat)}([{inputs}], {hold(settings['axis'])}, out={out})"
        if op == "relayout":
            return f"{self.allocation(operation.outputs[0])}.copy_({inputs})"
        function = {"attention": attention.forward, "attention_backward": attention.backward}[op]
        return f"{hold(function)}({inputs}, scale={hold(settings['scale'])})"

    def _product(self, operands: Sequence[Layout]) -> str:
        hold = self._text.hold
        if is_always_on_blas(operands) or all(_are_known(each.shape + each.strides) for each in operands):
            return hold(choose_product(operands))
        layouts = ", ".join(f"{hold(Layout)}({self.layout(each)})" for each in operands)
        return self._text.once(f"{hold(choose_product)}([{layouts}])")

    def _label(self, kernel: Operation) -> str:
        targets = (self._answer.export.calls[origin].node.target for origin in kernel.settings["origins"])
        names = dict.fromkeys(getattr(target, "__name__", "").partition(".")[0] for target in targets)
        return f"graphkiln::kernel({', '.join(names)})"


class FusedWriter:
    def __init__(self, text: Text, answer: Answer, last_uses: Mapping[str, int]) -> None:
        """What has no last use outlives the run."""
        self._text, self._last_uses = text, last_uses
        self._expressions = _Expressions(text, answer)
        self._laid_out: set[str] = set()
        # Of memory that this run has allocated: its last use, with those of its views.
        self._busy_until: dict[str, int] = {}

    def note_call(self, node: pb.Node, call: Call) -> None:
        """For any other node."""
        self._laid_out.difference_update(value.name for value in node.outputs)
        if has_effects(call.traits) or pb.TRAIT_VIEW in call.traits:
            for name in node.inputs:
                self._busy_until.pop(name, None)
        elif node.domain == "aten" and (len(node.outputs) == 1 or node.op == "convolution_backward"):
            # Several outputs of another op might share memory.
            self._note_fresh(node)

    def write(self, node: pb.Node, operation: Operation, position: int) -> None:
        text, expressions = self._text, self._expressions
        outputs = [text.variable(value.name) for value in node.outputs]
        inputs = [text.variable(name) for name in node.inputs]
        for name, variable, layout in zip(node.inputs, inputs, operation.inputs, strict=True):
            if name not in self._laid_out:
                self._laid_out.add(name)
                text.add(f"{variable} = {expressions.conformed(variable, layout)}")
        if operation.op.startswith("attention"):
            self._laid_out.difference_update(value.name for value in node.outputs)
        else:
            self._laid_out.update(value.name for value in node.outputs)

        if operation.op == "view":
            self._write_view(operation, node.inputs[0], node.outputs[0].name)
            return
        if operation.op == "kernel":
            donors = self._take_donors(operation, node.inputs, position)
            for index, (output, layout) in enumerate(zip(outputs, operation.outputs, strict=True)):
                if index in donors:
                    text.add(f"{output} = {expressions.view(donors[index], layout)}")
                else:
                    text.add(f"{output} = {expressions.allocation(layout)}")
            call = expressions.kernel_call(operation, inputs + outputs)
            text.add(f"if {call}: {text.hold(memory.out_of_memory)}()")
        else:
            text.add(f"{', '.join(outputs)} = {expressions.library_call(operation, ', '.join(inputs))}")
        self._note_fresh(node)

    def _note_fresh(self, node: pb.Node) -> None:
        self._busy_until.update(
            (v.name, self._last_uses[v.name]) for v in node.outputs if v.name in self._last_uses
        )

    def _write_view(self, operation: Operation, source: str, view: str) -> None:
        # Whether only the server's own nodes see the view, within this run.
        is_passing = view in self._last_uses and not operation.settings.get("owns")
        if is_passing and source in self._busy_until:
            self._busy_until[source] = max(self._busy_until[source], self._last_uses[view])
        else:
            self._busy_until.pop(source, None)
        value, [offset] = self._text.variable(source), operation.numbers
        if operation.inputs != operation.outputs or offset != 0:
            value = self._expressions.view(value, operation.outputs[0], offset, is_tracked=not is_passing)
        self._text.add(f"{self._text.variable(view)} = {value}")

    def _take_donors(self, operation: Operation, inputs: Sequence[str], position: int) -> dict[int, str]:
        """By output: the variable of an input that dies here, and whose memory it takes."""
        pairs = operation.settings["overwrites"]
        donors: dict[int, str] = {}
        for output, source in zip(pairs[::2], pairs[1::2], strict=True):
            if output not in donors and self._busy_until.get(inputs[source]) == position:
                del self._busy_until[inputs[source]]
                donors[output] = self._text.variable(inputs[source])
        return donors


def _are_known(sizes: Sequence[Any]) -> bool:
    return all(type(size) is int for size in sizes)


@functools.cache
def _packer(layout: str) -> Callable[..., bytes]:
    return struct.Struct(layout).pack
