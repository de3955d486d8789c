"""The lines of a Program for the server's own nodes. After a large op the interpreter runs from cold caches,
so they call as little as they can."""

import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from graphkiln.pytorch.export import Call
from graphkiln.pytorch.fused import attention, libraries
from graphkiln.pytorch.fused.dimensions import Layout
from graphkiln.pytorch.fused.operation import Operation, Sized
from graphkiln.pytorch.fused.products import choose_product
from graphkiln.pytorch.traits import has_effects
from graphkiln.v1 import graph_pb2 as pb

_REMEMBERED_SIZES = 64
# Inductor's own, which skip the dispatcher.
_guards: Any = torch._C._dynamo.guards
allocate, reinterpret = _guards._empty_strided_cpu, _guards._reinterpret_tensor


class Text(Protocol):
    def add(self, line: str) -> None: ...
    def hold(self, value: object) -> str: ...
    def variable(self, name: str) -> str: ...


def conform(tensor: Tensor, layout: Layout) -> Tensor:
    """Kernels trust strides, and PyTorch does not promise those that it traced."""
    shape, strides, dtype = layout
    if tensor.shape != shape or not tensor.is_cpu:
        raise RuntimeError(
            f"graphkiln: a tensor of {list(tensor.shape)} on {tensor.device} "
            f"was traced as {list(shape)} on the CPU"
        )
    is_as_it_seems = tensor.dtype is dtype and not tensor.is_neg() and not tensor._is_zerotensor()
    actual = tensor.stride()
    if is_as_it_seems and (
        actual == strides or all(n == 1 or a == b for n, a, b in zip(shape, actual, strides, strict=True))
    ):
        return tensor
    copy: Tensor = allocate(shape, strides, dtype)
    once = tuple(slice(None) if stride else slice(1) for stride in strides)
    copy[once] = tensor[once]
    return copy


def _tracked_view(tensor: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    """Autograd notices a write to either tensor. Detaching lifts its limits on writing to a view."""
    return tensor.as_strided(shape, strides, tensor.storage_offset() + offset).detach()


def _out_of_memory() -> None:
    raise MemoryError("graphkiln: a kernel found no memory for its partial sums")


class FusedWriter:
    def __init__(self, text: Text, last_uses: Mapping[str, int]) -> None:
        """What has no last use outlives the run."""
        self._text, self._last_uses = text, last_uses
        self._laid_out: set[str] = set()
        # Of memory that this run has allocated: its last use, with those of its views.
        self._busy_until: dict[str, int] = {}
        self._constants: dict[tuple[int, object], str] = {}
        self._symbols = ""
        self._operation: Any = None

    def note_call(self, node: pb.Node, call: Call) -> None:
        """For any other node."""
        if has_effects(call.traits) or pb.TRAIT_VIEW in call.traits:
            for name in node.inputs:
                self._busy_until.pop(name, None)
        elif node.domain == "aten" and (len(node.outputs) == 1 or node.op == "convolution_backward"):
            # Several outputs of another op might share memory.
            self._note_fresh(node)

    def write(self, node: pb.Node, operation: Operation, position: int) -> None:
        count = len(operation.inputs)
        self._operation, self._symbols = operation, ", ".join(map(self._text.variable, node.inputs[count:]))
        names = node.inputs[:count]
        outputs = [self._text.variable(value.name) for value in node.outputs]
        for index, name in enumerate(names):
            self._conform(name, index)
        inputs = [self._text.variable(name) for name in names]
        if operation.op == "view":
            self._write_view(names[0], node.outputs[0].name)
            self._laid_out.add(node.outputs[0].name)
            return
        if operation.op == "kernel":
            self._write_kernel(names, outputs, position)
        else:
            self._text.add(f"{', '.join(outputs)} = {self._library_call(', '.join(inputs))}")
        self._note_fresh(node)
        if not operation.op.startswith("attention"):
            self._laid_out.update(value.name for value in node.outputs)

    def _note_fresh(self, node: pb.Node) -> None:
        self._busy_until.update(
            (v.name, self._last_uses[v.name]) for v in node.outputs if v.name in self._last_uses
        )

    def _sized(self, key: object, pick: Callable[[Sized], object]) -> str:
        """An expression for something that depends on the sizes."""
        operation = self._operation
        if (id(operation), key) not in self._constants:
            picked = functools.lru_cache(_REMEMBERED_SIZES)(lambda *values: pick(operation.at(*values)))
            self._constants[id(operation), key] = self._text.hold(picked if operation.symbols else picked())
        name = self._constants[id(operation), key]
        return f"{name}({self._symbols})" if operation.symbols else name

    def _conform(self, name: str, index: int) -> None:
        if name not in self._laid_out:
            self._laid_out.add(name)
            variable, layout = (
                self._text.variable(name),
                self._sized(("input", index), lambda s: s.inputs[index]),
            )
            self._text.add(f"{variable} = {self._text.hold(conform)}({variable}, {layout})")

    def _allocation(self, index: int) -> str:
        layout = self._sized(("output", index), lambda s: tuple(s.outputs[index]))
        return f"{self._text.hold(allocate)}(*{layout})"

    def _write_view(self, source: str, view: str) -> None:
        is_passing = view in self._last_uses and not self._operation.setting("owns")
        if is_passing and source in self._busy_until:
            self._busy_until[source] = max(self._busy_until[source], self._last_uses[view])
        else:
            self._busy_until.pop(source, None)
        if self._operation.inputs == self._operation.outputs and self._operation.numbers == (0,):
            self._text.add(f"{self._text.variable(view)} = {self._text.variable(source)}")
            return
        arguments = self._sized("view", lambda s: (*s.outputs[0][:2], s.numbers[0]))
        function = self._text.hold(reinterpret if is_passing else _tracked_view)
        self._text.add(
            f"{self._text.variable(view)} = {function}({self._text.variable(source)}, *{arguments})"
        )

    def _write_kernel(self, names: Sequence[str], outputs: Sequence[str], position: int) -> None:
        hold, inputs = self._text.hold, [self._text.variable(name) for name in names]
        pairs = self._operation.setting("overwrites", ())
        donors: dict[int, str] = {}
        for output, source in zip(pairs[::2], pairs[1::2], strict=True):
            if output not in donors and self._busy_until.get(names[source]) == position:
                del self._busy_until[names[source]]
                donors[output] = inputs[source]
        for index, output in enumerate(outputs):
            if index in donors:
                arguments = self._sized(("over", index), lambda s, i=index: (*s.outputs[i][:2], 0))  # type: ignore[misc]
                self._text.add(f"{output} = {hold(reinterpret)}({donors[index]}, *{arguments})")
            else:
                self._text.add(f"{output} = {self._allocation(index)}")
        pointers = ", ".join(f"{variable}.data_ptr()" for variable in (*inputs, *outputs))
        data = f"{hold(_packer(len(inputs) + len(outputs)))}({pointers})"
        numbers = self._sized("numbers", lambda s: struct.pack(f"{len(s.numbers)}q", *s.numbers))
        entry = hold(libraries.load(self._operation.setting("library")))
        self._text.add(
            f"if {entry}({data}, {numbers}, {hold(libraries.parallel_for())}): {hold(_out_of_memory)}()"
        )

    def _library_call(self, inputs: str) -> str:
        operation, hold = self._operation, self._text.hold
        if operation.op == "product":
            return f"{self._sized('product', lambda s: choose_product(s.inputs))}({inputs})"
        if operation.op == "concat":
            return (
                f"{hold(torch.cat)}([{inputs}], {hold(operation.setting('axis'))}, out={self._allocation(0)})"
            )
        if operation.op == "relayout":
            return f"{self._allocation(0)}.copy_({inputs})"
        function = {"attention": attention.forward, "attention_backward": attention.backward}[operation.op]
        return f"{hold(function)}({inputs}, scale={hold(operation.setting('scale'))})"


@functools.cache
def _packer(pointers: int) -> Callable[..., bytes]:
    return struct.Struct(f"{pointers}P").pack
