"""The text of one straight-line Python function. It holds only names made here, and numbers: all else is
reached through its globals."""

import functools
import math
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from graphkiln.errors import CompileError
from graphkiln.pytorch import compat
from graphkiln.pytorch.dtypes import DTYPES
from graphkiln.pytorch.runtime import pages, tensors
from graphkiln.pytorch.runtime.sizes import write_operation
from graphkiln.pytorch.runtime.target import is_for_gpu
from graphkiln.v1 import executable_pb2 as pb

_CPU = torch.device("cpu")


class Source:
    def __init__(self, executable: pb.Executable, slots: Mapping[str, Any]) -> None:
        self.executable, self._slots = executable, slots
        self.has_gpu_kernels = is_for_gpu(executable.kernel_target)
        self._lines = ["def function(arguments, hook):"]
        self._globals: dict[str, Any] = {"math": math}
        self._when_profiled: dict[str, Any] = {}  # Globals that then take the place of others.
        self._held: dict[int, str] = {}  # The names of the globals, by the ids of their values.
        self._defined: set[int] = set()
        self._computed: dict[str, str] = {}
        self.size = functools.cache(self._size)
        self.layout = functools.cache(self._layout)

    @property
    def next_line(self) -> int:
        return len(self._lines) + 1

    def add(self, line: str) -> None:
        self._lines.append("  " + line)

    def finish(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """The function, and a twin that tells PyTorch's profiler of each kernel."""
        exec(compile("\n".join(self._lines), "<graphkiln>", "exec"), self._globals)
        function = self._globals.pop("function")
        return function, types.FunctionType(function.__code__, self._globals | self._when_profiled)

    def hold(self, value: object) -> str:
        name = self._held.setdefault(id(value), f"g{len(self._globals)}")
        self._globals[name] = value
        return name

    def hold_profiled(self, function: Callable[..., Any], label: str) -> str:
        name = f"g{len(self._globals)}"
        self._globals[name] = function
        self._when_profiled[name] = functools.partial(_recorded, function, label)
        return name

    def slot(self, name: str) -> str:
        if name not in self._slots:
            raise CompileError(f"the executable has a slot named {name!r}, which the job cannot fill")
        return self.hold(self._slots[name])

    def device(self, name: str) -> str:
        return self.slot(name) if ":" in name else self.hold(torch.device(name))

    def device_of(self, variable: int) -> torch.device:
        name = self.executable.layouts[self.executable.variables[variable].layout].device
        return self._globals[self.device(name)] if name else _CPU

    def once(self, expression: str) -> str:
        """A name for its value, which a run computes where it is first needed."""
        if expression not in self._computed:
            self._computed[expression] = f"n{len(self._computed)}"
            self.add(f"{self._computed[expression]} = {expression}")
        return self._computed[expression]

    def define(self, *variables: int) -> str:
        self._defined.update(variables)
        return ", ".join(f"v{variable}" for variable in variables)

    def read(self, variable: int) -> str:
        if variable in self._defined:
            return f"v{variable}"
        constant = self.executable.variables[variable]
        match constant.WhichOneof("constant"):
            case "slot":
                return self.slot(constant.slot)
            case "integer":
                return str(constant.integer)
            case "real":
                return self.hold(constant.real)
        raise CompileError(f"the executable reads {constant.name!r} before it has a value")

    def are_constant(self, sizes: Iterable[int]) -> bool:
        return all(self.executable.sizes[size].HasField("integer") for size in sizes)

    def numbers(self, sizes: Iterable[int]) -> tuple[int, ...]:
        """Of constant sizes."""
        return tuple(self.executable.sizes[size].integer for size in sizes)

    def constant_layout(self, variable: int) -> tuple[tuple[int, ...], tuple[int, ...], torch.dtype] | None:
        """The shape, the strides and the dtype, unless only a run knows them."""
        layout = self.executable.layouts[self.executable.variables[variable].layout]
        if not self.are_constant([*layout.shape, *layout.strides]):
            return None
        return self.numbers(layout.shape), self.numbers(layout.strides), DTYPES[layout.dtype]

    def sizes(self, sizes: Sequence[int]) -> str:
        text = f"({''.join(f'{self.size(size)}, ' for size in sizes)})"
        return text if self.are_constant(sizes) else self.once(text)

    def _size(self, number: int) -> str:
        size = self.executable.sizes[number]
        match size.WhichOneof("kind"), size.symbol.WhichOneof("source"):
            case "integer", _:
                return str(size.integer) if size.integer >= 0 else f"({size.integer})"
            case "real", _:
                return self.hold(size.real)
            case "operation", _:
                return self.once(
                    write_operation(size.operation, list(map(self.size, size.operation.operands)))
                )
            case _, "variable":
                return self.read(size.symbol.variable)
            case _, "definition":
                return self.size(size.symbol.definition)
        raise CompileError(f"the executable computes with {size.symbol.name!r}, which depends on data")

    def _layout(self, number: int) -> tuple[str, str, str]:
        """The shape, the strides and the dtype."""
        layout = self.executable.layouts[number]
        return self.sizes(layout.shape), self.sizes(layout.strides), self.hold(DTYPES[layout.dtype])

    def layout_of(self, variable: int) -> tuple[str, str, str]:
        return self.layout(self.executable.variables[variable].layout)

    def allocation(self, variable: int) -> str:
        layout = self.executable.layouts[self.executable.variables[variable].layout]
        least = pages.LEAST_BYTES // DTYPES[layout.dtype].itemsize
        small, large = self.hold(compat.allocate), self.hold(pages.allocate_large)
        if layout.device:
            function = self.hold(tensors.allocator_for(self.device_of(variable)))
        elif self.are_constant(layout.shape):
            function = large if math.prod(self.numbers(layout.shape)) >= least else small
        else:
            function = self.once(
                f"{large} if {' * '.join(map(self.size, layout.shape))} >= {least} else {small}"
            )
        return f"{function}({', '.join(self.layout_of(variable))})"


def _recorded(function: Callable[..., Any], label: str, *arguments: Any) -> Any:
    with compat.RecordFunction(label):
        return function(*arguments)
