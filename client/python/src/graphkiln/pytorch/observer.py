"""What the backend tells whoever watches a graph being compiled, or being loaded from a store."""

from collections.abc import Callable
from typing import Any, Protocol

from graphkiln.pytorch.runtime.executable import Program
from graphkiln.v1.compiler_pb2 import CompileResult
from graphkiln.v1.executable_pb2 import Routine


class Observer(Protocol):
    def note_result(self, result: CompileResult) -> None:
        """It has the plan's summary and the unfused ops. The graph's nested regions come before the graph."""

    def note_fallback(self, cause: str) -> None:
        """The graph will run as it was traced."""

    def load(self, program: Program, routine: Routine) -> Callable[..., Any]:
        """Takes the place of `program.function`."""
