"""Gives a graph's steps their rows, and tells PyTorch's profiler when each runs."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from graphkiln.pytorch import compat
from graphkiln.pytorch.explain.table import Kind, Row, in_units
from graphkiln.pytorch.runtime.executable import Program
from graphkiln.pytorch.runtime.sizes import symbol_variables
from graphkiln.v1.compiler_pb2 import CompileResult
from graphkiln.v1.executable_pb2 import Routine, Step

_OF_LIBRARY = {
    "product": "a matrix product",
    "head_loss": "a head that is joined with its loss",
    "head_loss_backward": "a head that is joined with its loss",
    "concat": "PyTorch's copy is faster",
    "relayout": "a copy into another layout",
    "group_rows": "the rows of an embedding's gradient",
    "seed": "a dropout's seed",
    "borrow": "a view",
}


class Labels(dict[str, Row]):
    """The rows, by the names of their events in the profiler."""

    def of(self, row: Row) -> str:
        self[label := f"graphkiln::row {id(row)}"] = row
        return label


class StepRows:
    """The backend's observer, for one graph."""

    def __init__(self, graph: Row, labels: Labels, why_no_kernels: str) -> None:
        self._graph, self._labels, self._why_no_kernels = graph, labels, why_no_kernels
        self._rows: dict[tuple[str, str], Row] = {}
        self._reasons: dict[str, dict[str, None]] = defaultdict(dict)

    def note_result(self, result: CompileResult) -> None:
        for left in result.unfused_counts:
            self._reasons[left.op][left.reason] = None
        for (name, _), row in self._rows.items():  # A stored trace is loaded first.
            row.reason = self._reason_for(name) if row.kind == "pytorch" else row.reason
        plan = result.plan.summary
        self._graph.reason = f"planned peak {in_units(plan.peak_bytes)}"
        if plan.saved_bytes:
            self._graph.reason += f", saves {in_units(plan.saved_bytes)}"
        if plan.recomputed_steps:
            self._graph.reason += f", recomputes {plan.recomputed_steps} steps"

    def note_fallback(self, cause: str) -> None:
        self._graph.reason = f"it runs as it was traced: {cause}"

    def load(self, program: Program, routine: Routine) -> Callable[..., Any]:
        labels = self._labels_by_position(program, routine)
        plain, hooked = program.function(routine), program.function(routine, labels)

        def run(arguments: list[Any]) -> Any:
            if not compat.is_profiling():
                return plain(arguments)
            running: list[Any] = []

            def go_on(position: int | None, _symbols: object = None) -> None:
                if running:
                    running.pop().__exit__(None, None, None)
                if position is not None:
                    running.append(compat.RecordFunction(labels[position]))
                    running[0].__enter__()

            try:
                return hooked(arguments, go_on)
            finally:
                go_on(None)

        return run

    def _labels_by_position(self, program: Program, routine: Routine) -> dict[int, str]:
        """A call or a launch takes in the steps that prepare for it, and those that free what it read."""
        symbols = symbol_variables(program.executable.sizes)
        labels, start = {}, 0
        for position, step in enumerate(routine.steps):
            if symbols.keys() & step.call.outputs or (step.HasField("free") and position == start):
                start = position + 1  # A hook is given all the symbols.
            elif step.HasField("call") or step.HasField("launch"):
                labels[start], start = self._labels.of(self._row_for(step)), position + 1
        return labels

    def _row_for(self, step: Step) -> Row:
        kind: Kind
        if step.HasField("launch"):
            kind, name, reason = "kernel", f"kernel({', '.join(step.launch.ops)})", ""
        elif (name := step.call.op.removeprefix("graphkiln::")) != step.call.op:
            kind, reason = "library", _OF_LIBRARY.get(name, "")
        else:
            kind, reason = "pytorch", self._reason_for(name)
        if (name, step.source) not in self._rows:
            self._rows[name, step.source] = Row(kind, name, step.source, reason)
            self._graph.parts.append(self._rows[name, step.source])
        return self._rows[name, step.source]

    def _reason_for(self, op: str) -> str:
        return ", or ".join(self._reasons[op]) or self._why_no_kernels or "it needs no kernel"
