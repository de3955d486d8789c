"""Shares out a profiled step's time and peak memory among rows."""

from collections.abc import Iterable, Mapping
from typing import Any

from graphkiln.pytorch import compat
from graphkiln.pytorch.explain.table import Row

FORWARD, BACKWARD = "graphkiln::forward", "graphkiln::backward"


class Attribution:
    def __init__(self, events: Iterable[Any], labels: Mapping[str, Row]) -> None:
        self._labels = labels
        self._outside = Row("outside", "outside the graphs")
        self._rest: dict[Row, dict[str, Row]] = {}  # For a graph and for the outside: what has no label.
        self._allocations: list[tuple[int, int, int, Row]] = []
        halves = _median_step(events)
        self._nanoseconds = _duration_of(halves)
        for half in halves:
            self._half = "forward" if half.name == FORWARD else "backward"
            self._charge(half, self._unlabelled(self._outside), self._outside)
        self.peak_bytes = self._share_peak()

    def totalled(self, rows: Iterable[Row]) -> list[Row]:
        """With the outside, and without what did not run."""
        kept = [row for row in rows if row.kind != "graph" or row.calls] + [self._outside]
        for number, graph in enumerate((row for row in kept if row.kind == "graph"), 1):
            graph.name = f"graph {number}"
        for row in kept:
            parts = [part for part in row.parts if part.calls or part.kind == "python"]
            row.parts = sorted(parts, key=lambda part: -part.forward - part.backward)
            row.add_up(row.parts)
        return kept

    def _unlabelled(self, within: Row, op: str = "") -> Row:
        rows = self._rest.setdefault(within, {})
        if op not in rows:
            why = "no graph has it" if within is self._outside else "it runs beside the graph's steps"
            rows[op] = Row("pytorch", op, reason=why) if op else Row("python", "Python and autograd")
            within.parts.append(rows[op])
        return rows[op]

    def _charge(self, event: Any, row: Row, within: Row) -> None:
        """`row` gets the event's time, less that of the events in it that have rows of their own."""
        self._add(row, event.duration_time_ns)
        for child in event.children:
            if isinstance(fields := child.extra_fields, compat.Allocation):
                self._allocations.append((child.start_time_ns, fields.ptr, fields.alloc_size, row))
                continue
            inner, inner_within = self._labels.get(child.name), within
            if inner is None and row.kind == "python" and _is_op(child.name):
                inner = self._unlabelled(within, child.name)
            if inner is not None:
                inner.calls += 1
                if inner.kind == "graph":
                    inner, inner_within = self._unlabelled(inner), inner
            self._add(row, -child.duration_time_ns)
            self._charge(child, inner or row, inner_within)

    def _add(self, row: Row, nanoseconds: int) -> None:
        setattr(row, self._half, getattr(row, self._half) + nanoseconds / self._nanoseconds)

    def _share_peak(self) -> int:
        """What was allocated before the step does not count, even when the step frees it."""
        allocations = sorted(self._allocations, key=lambda each: each[0])
        live: dict[int, int] = {}
        held = peak = count_at_peak = 0
        for count, (_, address, size, _) in enumerate(allocations, 1):
            held += max(size, 0) - live.get(address, 0)
            live[address] = max(size, 0)
            if held > peak:
                peak, count_at_peak = held, count
        for _, _, size, row in {each[1]: each for each in allocations[:count_at_peak]}.values():
            row.peak_bytes += max(size, 0)
        return peak


def _duration_of(events: Iterable[Any]) -> int:
    return sum(event.duration_time_ns for event in events)


def _median_step(events: Iterable[Any]) -> list[Any]:
    steps: list[list[Any]] = []
    for event in sorted(events, key=lambda event: event.start_time_ns):
        if event.name == FORWARD:
            steps.append([event])
        elif event.name == BACKWARD:
            steps[-1].append(event)
    return sorted(steps, key=_duration_of)[(len(steps) - 1) // 2]


def _is_op(name: str) -> bool:
    domain, separator, _ = name.partition("::")
    return bool(separator) and domain.isidentifier() and domain not in ("autograd", "torch")
