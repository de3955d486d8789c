"""In a graph's first run, holds each collective back until the other ranks are known to match it."""

import functools
import logging
import time
from typing import Any

from torch.fx import Node

from graphkiln.errors import CollectiveMismatchError
from graphkiln.pytorch.answer import Answer, Routine
from graphkiln.pytorch.collectives import Stretch, Traced, find_stretches
from graphkiln.pytorch.export import Call
from graphkiln.pytorch.ledger import Group, Link, Route
from graphkiln.pytorch.program import Program
from graphkiln.pytorch.reporter import Reporter
from graphkiln.v1.compiler_pb2 import CheckRanksResponse

_log = logging.getLogger("graphkiln")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25

# A rank that left one of these waiting in vain would do so again.
_given_up: set[tuple[str, Route]] = set()


class GatedProgram:
    def __init__(self, answer: Answer, routine: Routine, reporter: Reporter, timeout: float) -> None:
        self._arguments, self._sources = routine.arguments, answer.dimensions.sources
        self._reporter = reporter
        self._timeout = timeout
        self._places: dict[Node, list[tuple[Stretch, int]]] = {}
        for stretch in find_stretches(answer.calls_in(routine.steps), reporter.job.rank):
            for position, traced in enumerate(stretch):
                self._places.setdefault(traced.node, []).append((stretch, position))
        self._program = Program(answer, routine, self._places)
        self._is_checked = not self._places
        self._symbols: dict[Any, Any] = {}
        self._announced = range(0)  # Positions in the current stretch.
        self._answer: CheckRanksResponse | None = None

    def __call__(self, arguments: list[Any]) -> Any:
        if self._is_checked or not self._reporter.is_current:
            return self._program(arguments, self._count_transfers)
        self._symbols = self._bind_symbols(dict(zip(self._arguments, arguments, strict=True)))
        try:
            results = self._program(arguments, self._hold_back)
        except CollectiveMismatchError:
            raise
        except BaseException:
            self._reporter.withdraw()  # The job may catch it, and go on another way.
            raise
        self._is_checked = True
        return results

    def _bind_symbols(self, given: dict[str, Any]) -> dict[Any, Any]:
        return {
            symbol: given[axis_of[0]].size(axis_of[1]) if axis_of and name not in given else given[name]
            for symbol, (name, _, axis_of) in self._sources.items()
        }

    def _count_transfers(self, call: Call) -> None:
        for stretch, position in self._places[call.node]:
            if isinstance(route := stretch[position].route, Link):
                self._reporter.ledger.transfers[route] += 1

    def _hold_back(self, call: Call) -> None:
        places = self._places[call.node]
        (stretch, first), (_, last) = places[0], places[-1]
        # An announcement ends at a collective whose number is unknown. Once that is issued, it may be known.
        if first == 0 or first > self._announced.stop:
            ahead = ((each.route, each.describe(self._symbols)) for each in stretch[first:])
            count, self._answer = self._reporter.announce(ahead)
            self._announced = range(first, first + count)
            if count == 0 and isinstance(route := stretch[first].route, Group):
                _warn_of_lost_count(route)
        if last in self._announced:
            self._wait(stretch[last], last - self._announced.start)
        self._count_transfers(call)

    def _wait(self, traced: Traced, position: int) -> None:
        key = (self._reporter.job.id, traced.route)
        give_up_at, pause = time.monotonic() + self._timeout, _FIRST_PAUSE
        self._reporter.raise_if_fault(self._answer)
        while self._answer is not None and self._answer.cleared <= position and key not in _given_up:
            if time.monotonic() >= give_up_at:
                _given_up.add(key)
                reason = self._answer.verdict.message
                _log.warning("graphkiln: going on unchecked after %g s, as this %s", self._timeout, reason)
                return
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
            self._answer = self._reporter.ask()
            self._reporter.raise_if_fault(self._answer)


@functools.cache
def _warn_of_lost_count(group: Group) -> None:
    _log.warning(
        "graphkiln: a collective of the group %r goes unchecked, since PyTorch's flight recorder no longer "
        "holds the one before it; raise TORCH_FR_BUFFER_SIZE",
        group.name,
    )
