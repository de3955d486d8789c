"""In a graph's first run, holds each collective back until the other ranks are known to match it."""

import functools
import logging
import time
from typing import Any

from graphkiln.errors import CollectiveMismatchError
from graphkiln.pytorch.ranks.collectives import Planned, Stretch, find_stretches
from graphkiln.pytorch.ranks.ledger import Group, Link, Route
from graphkiln.pytorch.ranks.reporter import Reporter
from graphkiln.pytorch.runtime.executable import Program
from graphkiln.pytorch.runtime.sizes import evaluator
from graphkiln.v1.compiler_pb2 import CheckRanksResponse
from graphkiln.v1.executable_pb2 import Routine

_log = logging.getLogger("graphkiln")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25

# A rank that left one of these waiting in vain would do so again.
_given_up: set[tuple[str, Route]] = set()


class GatedRoutine:
    def __init__(
        self, program: Program, routine: Routine, reporter: Reporter, timeout: float, is_checked: bool = False
    ) -> None:
        self._sizes = program.executable.sizes
        self._reporter = reporter
        self._timeout = timeout
        self._places: dict[int, list[tuple[Stretch, int]]] = {}  # By the position of a step.
        for stretch in find_stretches(program, routine, reporter.job.rank):
            for place, planned in enumerate(stretch):
                self._places.setdefault(planned.position, []).append((stretch, place))
        self._run = program.function(routine, self._places)
        self._is_checked = is_checked or not self._places
        self._announced = range(0)  # Positions in the current stretch.
        self._answer: CheckRanksResponse | None = None

    def __call__(self, arguments: list[Any]) -> Any:
        if self._is_checked or not self._reporter.is_current:
            return self._run(arguments, self._count_transfers)
        try:
            results = self._run(arguments, self._hold_back)
        except CollectiveMismatchError:
            raise
        except BaseException:
            self._reporter.withdraw()  # The job may catch it, and go on another way.
            raise
        self._is_checked = True
        return results

    def _count_transfers(self, step: int, symbols: dict[int, Any]) -> None:
        for stretch, position in self._places[step]:
            if isinstance(route := stretch[position].route, Link):
                self._reporter.ledger.transfers[route] += 1

    def _hold_back(self, step: int, symbols: dict[int, Any]) -> None:
        places = self._places[step]
        (stretch, first), (_, last) = places[0], places[-1]
        # An announcement ends at a collective whose number is unknown. Once that is issued, it may be known.
        if first == 0 or first > self._announced.stop:
            size = evaluator(self._sizes, symbols)
            ahead = ((each.route, each.describe(size)) for each in stretch[first:])
            count, self._answer = self._reporter.announce(ahead)
            self._announced = range(first, first + count)
            if count == 0 and isinstance(route := stretch[first].route, Group):
                _warn_of_lost_count(route)
        if last in self._announced:
            self._wait(stretch[last], last - self._announced.start)
        self._count_transfers(step, symbols)

    def _wait(self, planned: Planned, position: int) -> None:
        key = (self._reporter.job.id, planned.route)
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
