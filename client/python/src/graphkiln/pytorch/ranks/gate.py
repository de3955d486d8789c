"""In a graph's first run, holds each collective back until the other ranks are known to match it."""

import functools
import logging
import math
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
            self._announce(stretch, first, symbols)
        if not self._wait(stretch, last):
            self._announce(stretch, first, symbols)
            if not self._wait(stretch, last):
                self._give_up(stretch[last], "as the server does not keep this rank's report")
        self._count_transfers(step, symbols)

    def _announce(self, stretch: Stretch, first: int, symbols: dict[int, Any]) -> None:
        size = evaluator(self._sizes, symbols)
        ahead = ((each.route, each.describe(size)) for each in stretch[first:])
        count, self._answer = self._reporter.announce(ahead)
        self._announced = range(first, first + count)
        if count == 0 and isinstance(route := stretch[first].route, Group):
            _warn_of_lost_count(route)

    def _wait(self, stretch: Stretch, place: int) -> bool:
        """False if the server has lost the announcement, as when the job has moved to another replica."""
        if place not in self._announced:
            return True
        planned, needed = stretch[place], place - self._announced.start + 1
        asked_at = -math.inf
        give_up_at, pause = time.monotonic() + self._timeout, _FIRST_PAUSE
        self._reporter.raise_if_fault(self._answer)
        while self._answer is not None and self._answer.cleared < needed and not self._has_given_up(planned):
            if self._answer.report_is_missing:
                return False
            if time.monotonic() >= give_up_at:
                self._give_up(planned, f"after {self._timeout:g} s, as this {self._answer.verdict.message}")
                break
            # A server that is stopping, or holds too many calls, answers at once.
            time.sleep(max(0, asked_at + pause - time.monotonic()))
            asked_at, pause = time.monotonic(), min(2 * pause, _LONGEST_PAUSE)
            self._answer = self._reporter.wait(needed, give_up_at - asked_at)
            self._reporter.raise_if_fault(self._answer)
        return True

    def _has_given_up(self, planned: Planned) -> bool:
        return (self._reporter.job.id, planned.route) in _given_up

    def _give_up(self, planned: Planned, why: str) -> None:
        _given_up.add((self._reporter.job.id, planned.route))
        _log.warning("graphkiln: going on unchecked %s", why)


@functools.cache
def _warn_of_lost_count(group: Group) -> None:
    _log.warning(
        "graphkiln: a collective of the group %r goes unchecked, since PyTorch's flight recorder no longer "
        "holds the one before it; raise TORCH_FR_BUFFER_SIZE",
        group.name,
    )
