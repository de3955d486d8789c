"""Tells the server what this rank is about to issue, what it is stuck in, and that it has finished."""

import atexit
import logging
import math
import os
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from graphkiln.client import Client
from graphkiln.errors import CollectiveMismatchError, Error
from graphkiln.pytorch.ranks.job import Job, default_group
from graphkiln.pytorch.ranks.ledger import Ledger, Link, Route, make_channel
from graphkiln.v1 import ranks_pb2 as pb
from graphkiln.v1.compiler_pb2 import CheckRanksRequest, CheckRanksResponse, Hold

_log = logging.getLogger("graphkiln")
_WATCH_SECONDS = 0.25
_LONGEST_SILENCE = 8
_LONGEST_HOLD = 10  # A fork on another thread waits for the call.
_REST_AFTER_ERROR = 60


class Reporter:
    """One for each job and server. Trouble with the server never stops the job: answers are then None."""

    def __init__(self, client: Client, job: Job) -> None:
        self.job = job
        self.ledger = Ledger()
        self.ledger.find_groups()
        self._client = client
        self._world = weakref.ref(default_group())
        self._resting_until = 0.0
        self._knows_fault = False
        self._announced_up_to: Counter[Route] = Counter()
        self._withdrawn_up_to: Counter[Route] = Counter()
        self._exiting = threading.Event()
        self._process = os.getpid()
        self._watcher = threading.Thread(target=self._watch, name="graphkiln-ranks", daemon=True)
        self._watcher.start()
        atexit.register(self._stop)

    @property
    def is_current(self) -> bool:
        world = default_group()
        return world is not None and world is self._world()

    def announce(self, ahead: Iterable[tuple[Route, pb.Collective]]) -> tuple[int, CheckRanksResponse | None]:
        """Gives how many of them it could: those before the first whose number is not known."""
        self.ledger.find_groups()
        counts, complete = self.ledger.counts(groups_exist=True)
        known = []
        for route, collective in ahead:
            if isinstance(route, Link) and route.group in complete:
                counts.setdefault(route, 0)
            if route not in counts:
                break
            known.append((route, collective))
        self._announced_up_to = Counter(route for route, _ in known)
        self._announced_up_to.update({route: counts[route] for route in self._announced_up_to})
        return len(known), self._report(pb.MOMENT_AHEAD, counts, known, self.ledger.has_only(complete))

    def withdraw(self) -> None:
        """For a graph that has raised. Slower ranks may raise too, and until then the server holds
        collectives that they will never issue. So this rank reports nothing more until it is past those."""
        withdrawn = self._announced_up_to
        self.announce([])
        self.ledger.transfers.update({route: 0 for route in withdrawn if isinstance(route, Link)})
        self._withdrawn_up_to = self._withdrawn_up_to | withdrawn

    def wait(self, cleared: int, seconds: float) -> CheckRanksResponse | None:
        """Until that many announced collectives are cleared, or there is a fault. It may end sooner."""
        hold = Hold(milliseconds=math.ceil(1000 * min(max(seconds, 0), _LONGEST_HOLD)), until_cleared=cleared)
        return self._send(CheckRanksRequest(job=self.job.id, waiting_rank=self.job.rank, hold=hold))

    def raise_if_fault(self, answer: CheckRanksResponse | None) -> None:
        if answer is not None and _is_fault(answer):
            self._knows_fault = True
            raise CollectiveMismatchError(self._explain(answer), answer.verdict)

    def _explain(self, answer: CheckRanksResponse) -> str:
        where = answer.records_directory and f"\nIts records are on the server, in {answer.records_directory}"
        return f"job {self.job.id}: {answer.verdict.message}{where}"

    def _report(
        self,
        moment: pb.Moment,
        counts: Mapping[Route, int],
        collectives: Sequence[tuple[Route, pb.Collective]],
        lists_every_transfer: bool = False,
    ) -> CheckRanksResponse | None:
        if any(count < self._withdrawn_up_to[route] for route, count in counts.items()):
            return None
        request = CheckRanksRequest(job=self.job.id)
        report = request.report
        report.rank, report.world_size, report.moment = self.job.rank, self.job.world_size, moment
        report.lists_every_transfer = lists_every_transfer
        report.channels.extend(make_channel(route, n, self.job.world_size) for route, n in counts.items())
        positions = {route: position for position, route in enumerate(counts)}
        for route, collective in collectives:
            collective.channel = positions[route]
            report.collectives.append(collective)
        return self._send(request)

    def _send(self, request: CheckRanksRequest) -> CheckRanksResponse | None:
        if time.monotonic() < self._resting_until:
            return None
        try:
            return self._client.check_ranks(request)
        except Error as error:
            self._resting_until = time.monotonic() + _REST_AFTER_ERROR
            _log.warning("graphkiln: collectives go unchecked for %d s: %s", _REST_AFTER_ERROR, error)
            return None

    def _watch(self) -> None:
        """A rank that runs an old graph, or no graph, announces nothing. So one that holds a collective back
        can only learn from here that the other is already in it, or in a different one."""
        before: list[object] = []
        reported: list[object] = []
        silence, due, is_wanted = _WATCH_SECONDS, 0.0, False
        while not self._exiting.wait(_WATCH_SECONDS) and self.is_current:
            now = self.ledger.progress()
            is_news = now != reported
            is_due = time.monotonic() >= due or (is_news and is_wanted)
            if now and now == before and is_due and not self._knows_fault:
                is_wanted = self._report_under_way()
                silence = _WATCH_SECONDS if is_news and is_wanted else min(2 * silence, _LONGEST_SILENCE)
                reported, due = now, time.monotonic() + silence
            before = now
        if self.is_current or default_group() is None:  # A new world's counts would be taken for this one's.
            counts, complete = self.ledger.counts(groups_exist=False)
            self._report(pb.MOMENT_FINISHED, counts, [], self.ledger.has_only(complete))

    def _report_under_way(self) -> bool:
        found = self.ledger.under_way()
        if not found:
            return False
        counts = {route: count for route, (count, _) in found.items()}
        collectives = [(route, each) for route, (_, listed) in found.items() for each in listed]
        answer = self._report(pb.MOMENT_UNDER_WAY, counts, collectives)
        if answer is not None and _is_fault(answer):
            self._knows_fault = True
            _log.error("graphkiln: %s", self._explain(answer))
        return answer is not None and answer.rank_is_waiting

    def _stop(self) -> None:
        if os.getpid() == self._process:
            self._exiting.set()
            self._watcher.join()


def _is_fault(answer: CheckRanksResponse) -> bool:
    return answer.verdict.finding not in (pb.FINDING_UNDECIDED, pb.FINDING_AGREED)
