"""A step under a budget: its forward passes up to the end of a backward pass. It takes the plans that an
earlier step suggests, or else the leanest, and notes its own course for the next."""

import contextlib
import logging
import weakref
from collections.abc import Sequence
from typing import Any

from graphkiln.pytorch import compat
from graphkiln.pytorch.memory import report
from graphkiln.pytorch.memory.course import Course, Schedule, Visit, expected, remember
from graphkiln.pytorch.memory.largest import LargestStep
from graphkiln.pytorch.memory.ledger import Call, Ledger
from graphkiln.pytorch.memory.meter import Meter
from graphkiln.pytorch.memory.mix import Moment, Phase
from graphkiln.pytorch.memory.plans import Plan

_log = logging.getLogger("graphkiln")
_MOST_CALLS = 4096
_NOISE = 2**20  # Of a measurement.
_TOLERATED_BYTES, _TOLERATED_SHARE = 4 * 2**20, 0.02  # Over the budget, without a warning.


class Step:
    def __init__(self, ledger: Ledger, first: Visit) -> None:
        self._ledger = ledger
        self._courses = first.graph.courses.setdefault(ledger.holdings.gradients.total > 0, [])
        self._visits: list[Visit] = []
        self._plans: list[Plan] = []
        self._calls: list[weakref.ref[Call]] = []
        self._moments: list[Moment] = []
        self._heights: list[int] = []  # By moment, as planned.
        self._unplanned: list[int] = []  # By moment: what was measured beyond that.
        self._schedule: Schedule | None = None
        self.is_planned = True
        self._is_rough = self._has_hooks = self._has_turned = False
        self.largest = LargestStep(ledger)
        self._held_at_start, self._measured, self._lasting = ledger.held, 0, 0
        course = expected(self._courses, [first])
        is_watched = course is None or (course.steps + 1).bit_count() == 1
        self._meter = (
            Meter(ledger.device, lambda: self._has_turned or self.is_waiting()) if is_watched else None
        )

    @classmethod
    def for_forward(cls, ledger: Ledger, visit: Visit, arguments: Sequence[Any]) -> "Step":
        step: Step | None = ledger.step
        if step and not compat.is_in_backward() and step._is_over():
            step.end()
        ledger.holdings.note_arguments(arguments)
        ledger.step = step = ledger.step or cls(ledger, visit)
        return step

    def _is_over(self) -> bool:
        """A job may also drop its results without a backward pass. Hooks hide that."""
        is_dropped = not self._has_hooks and bool(self._calls) and self._calls[0]() is None
        return self._has_turned or is_dropped or len(self._calls) >= _MOST_CALLS

    def is_waiting(self) -> bool:
        """For a backward pass."""
        return not self._calls or any((call := each()) and not call.has_returned for each in self._calls)

    def paused(self) -> Any:
        return self._meter.paused() if self._meter else contextlib.nullcontext()

    def begin_forward(self, visit: Visit, has_hooks: bool) -> Call:
        self._end_moment()
        self._has_hooks |= has_hooks
        self._visits.append(visit)
        with self.paused():
            plan = self._scheduled_plan(visit) if self.is_planned and not has_hooks else None
            self.is_planned = plan is not None
            plan = plan or self._ledger.leanest_that_fits(*visit)
        # torch.utils.checkpoint runs a forward pass again, and needs it to save the same tensors.
        plan = visit.graph.steady.setdefault(visit.sizes, plan) if has_hooks else plan
        self._is_rough |= "backward" not in plan.runs
        self._log_plan(visit, plan)
        self._calls.append(weakref.ref(call := Call(*visit, plan, self, len(self._plans), has_hooks)))
        self._plans.append(plan)
        self._begin_moment("forward", call)
        return call

    def end_forward(self) -> None:
        self._end_moment()
        self._begin_moment("between", None)

    def begin_backward(self, call: Call | None, phase: Phase) -> None:
        if call and len(self._moments) > 1 and self._moments[-2].phase == "forward":
            self._raise_gap(call.needs.results + call.needs.of_loss, is_beside_results=False)
        self._end_moment()
        self._has_turned = True
        self._begin_moment(phase, call)

    def end_backward(self) -> None:
        self._end_moment()
        self._begin_moment("between", None)
        if self.is_waiting():
            return
        if self._meter and compat.is_in_backward():  # Eager ops may follow, such as an embedding's.
            compat.after_backward(self._finish)
        else:
            self.end()

    def _finish(self) -> None:
        with self._ledger.lock:
            if self._meter and self._ledger.step is self and not self.is_waiting():
                self._end_moment()
                self._lasting = max(self._held_at_start + self._meter.growth() - self._ledger.held, 0)
                self.end()

    def note_inference(self, peak: int) -> None:
        self._raise_gap(peak, is_beside_results=True)

    def abandon(self) -> None:
        ledger = self._ledger
        if self._meter:
            self._meter.stop()
        ledger.step = None
        if all(call.has_returned for call in ledger.calls.values()):
            ledger.holdings.forget()

    def end(self) -> None:
        """It measures no more, since the optimiser may have run by now."""
        ledger = self._ledger
        self.abandon()
        if self._has_hooks or not self._has_turned:
            return
        self._add_unplanned()
        has_news = self._meter is not None or not self.is_planned
        remember(self._courses, Course(self._visits, self._moments, self._is_rough), has_news)
        if has_news:
            count, peak = len(self._plans), max(self._heights)
            _log.info("graphkiln: the step comes to a peak of %d bytes, in %d calls of graphs", peak, count)
        if self._measured > ledger.budget * (1 + _TOLERATED_SHARE) + _TOLERATED_BYTES:
            ledger.warn_of_excess(self._measured, self._visits[0].graph)
        if any(graph.terms.page for graph, _ in self._visits):
            report.write_step(self._visits, self._plans, self._moments, self._heights, ledger.budget)

    def _scheduled_plan(self, visit: Visit) -> Plan | None:
        ledger, at, schedule = self._ledger, len(self._plans), self._schedule
        if not (schedule and at < len(schedule.visits) and schedule.visits[at] == visit):
            course = expected(self._courses, self._visits)
            limit = ledger.budget - ledger.reserved
            self._schedule = schedule = course.schedule(self._visits, self._plans, limit) if course else None
        if not schedule or ledger.reserved + schedule.peak + ledger.held - schedule.held[at] > ledger.budget:
            return None
        return schedule.plans[at]

    def _log_plan(self, visit: Visit, plan: Plan) -> None:
        if self._schedule and self.is_planned:
            peak = self._schedule.peak
        else:
            peak = self._ledger.held + plan.needs(visit.sizes).peak(visit.graph.terms.is_followed)
        visit.graph.log(plan, self._ledger.reserved + peak)

    def _begin_moment(self, phase: Phase, call: Call | None) -> None:
        ledger, number = self._ledger, call.number if call and call.step is self else None
        waiting, others = [], ledger.holdings.activations.total
        height = ledger.holdings.total
        for each in list(ledger.calls.values()):
            if each is not call and not each.has_returned and each.step is self:
                waiting.append(each.number)
            elif each is not call:
                others += each.held  # It is left from an earlier step, or retained.
            height += 0 if each is call else each.held
        own = getattr(call.needs, phase) if call else 0
        others += own if number is None else 0
        phase = "between" if number is None else phase
        self._moments.append(Moment(phase, number, tuple(waiting), ledger.holdings.gradients.total, others))
        self._heights.append(ledger.reserved + height + own)

    def _raise_gap(self, more: int, is_beside_results: bool) -> None:
        if self._moments and (moment := self._moments[-1]).call is None:
            more += self._ledger.holdings.activations.total if is_beside_results else 0
            rise = max(more - moment.others, 0)
            moment.others += rise
            self._heights[-1] += rise

    def _end_moment(self) -> None:
        if not (self._meter and self._moments):
            return
        measured = self._held_at_start + self._meter.lap()
        self._measured = max(self._measured, measured)
        self._unplanned.append(measured - self._heights[-1])

    def _add_unplanned(self) -> None:
        """What first runs have allocated for good, such as a library's caches, will not come again."""
        for moment, unplanned in enumerate(self._unplanned):
            if (more := unplanned - (self._lasting if self._is_rough else 0)) > _NOISE:
                self._moments[moment].others += more
                self._heights[moment] += more
