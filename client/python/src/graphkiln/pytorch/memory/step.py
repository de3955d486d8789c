"""A step under a budget: its forward passes up to the end of a backward pass. It takes the plans that an
earlier step suggests, or else the leanest, and notes its own course for the next."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from graphkiln.pytorch import compat
from graphkiln.pytorch.memory import report
from graphkiln.pytorch.memory.course import Course, Schedule, Visit, expected, remember
from graphkiln.pytorch.memory.largest import LargestStep
from graphkiln.pytorch.memory.ledger import Call, Ledger
from graphkiln.pytorch.memory.meter import Meter
from graphkiln.pytorch.memory.mix import Moment, Phase
from graphkiln.pytorch.memory.plans import Plan
from graphkiln.pytorch.memory.tallies import Sum, Tally
from graphkiln.pytorch.memory.waits import Waits

_log = logging.getLogger("graphkiln")
_MOST_CALLS, _MOST_CALLS_OVER_TURNS = 4096, 512
_NOISE = 2**20  # Of a measurement.
_TOLERATED_BYTES, _TOLERATED_SHARE = 4 * 2**20, 0.02  # Over the budget, without a warning.


class Step:
    def __init__(self, ledger: Ledger, first: Visit) -> None:
        self._ledger = ledger
        self._courses = first.graph.courses.setdefault(ledger.holdings.gradients.total > 0, [])
        self._visits: list[Visit] = []
        self._plans: list[Plan] = []
        self._waits = Waits()
        self._waiting = Sum(ledger.savings)  # What the calls that wait have saved.
        self._moments: list[Moment] = []
        self._heights: list[int] = []  # By moment, as planned.
        self._unplanned: list[int] = []  # By moment: what was measured beyond that.
        self._schedule: Schedule | None = None
        self.is_planned = True
        self._is_rough = self._has_hooks = self._has_turned = self._is_first_gone = False
        self.largest = LargestStep(ledger)
        self._held_at_start, self._measured, self._lasting = ledger.held, 0, 0
        course = expected(self._courses, [first])
        earlier = course.steps if course else first.graph.hooked_steps
        self._meter = Meter(ledger.device, self._needs_meter) if (earlier + 1).bit_count() == 1 else None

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
        if not self._has_turned:
            return (self._is_first_gone and not self._has_hooks) or len(self._plans) >= _MOST_CALLS
        return len(self._plans) >= _MOST_CALLS_OVER_TURNS or not self._waits.expect_late_return()

    def is_under_way(self) -> bool:
        return self._is_waiting() and (compat.is_in_backward() or not self._is_over())

    def _is_waiting(self) -> bool:
        """For a backward pass."""
        return not self._plans or self._waits.has_pending

    def _needs_meter(self) -> bool:
        return self._has_turned or self._has_hooks or self._is_waiting()

    def release(self, number: int) -> None:
        """Autograd has let go of that call."""
        self._is_first_gone |= number == 0
        self._waits.release(number, len(self._moments))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """What is parked or collected meanwhile still counts as gone."""
        held = self._ledger.held
        with self._meter.paused() if self._meter else contextlib.nullcontext():
            yield
        self._held_at_start += self._ledger.held - held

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
        call = Call(*visit, plan, self, len(self._plans), has_hooks, Tally(self._waiting))
        self._waits.add(visit.graph.returns_late)
        self._plans.append(plan)
        self._begin_moment("forward", call)
        return call

    def end_forward(self, call: Call) -> None:
        self._end_moment()
        self._waits.begin(call.number, len(self._moments))
        self._begin_moment("between", None)

    def expect_backward_of(self, call: Call) -> None:
        """If this step was taken to be over, later ones will wait for that graph."""
        if (
            self._has_turned
            and self._ledger.step is not self
            and not (call.has_returned or call.graph.returns_late)
        ):
            call.graph.returns_late = True
            self._courses.clear()

    def begin_backward(self, call: Call | None, phase: Phase) -> None:
        if call and len(self._moments) > 1 and self._moments[-2].phase == "forward":
            self._raise_gap(call.needs.results + call.needs.of_loss, is_beside_results=False)
        self._end_moment()
        self._has_turned = True
        if call and call.step is self:
            self._waits.end(call.number, len(self._moments))
            call.saved.move_to(self._ledger.savings)
        self._begin_moment(phase, call)

    def end_backward(self, call: Call | None, phase: Phase) -> None:
        self._end_moment()
        if call and call.step is self:
            self._waits.note_return(call.number, len(self._moments), is_retained := phase == "retaining")
            call.saved.move_to(self._waiting if is_retained else self._ledger.savings)
        self._begin_moment("between", None)
        if self._is_waiting():
            return
        if self._meter and compat.is_in_backward():  # Eager ops may follow, such as an embedding's.
            compat.after_backward(functools.partial(self._finish, self._meter, self._unknown_to(self._meter)))
        else:
            self.end()

    def _unknown_to(self, meter: Meter) -> int:
        return self._held_at_start + meter.growth() - self._ledger.held

    def _finish(self, meter: Meter, unknown_before: int) -> None:
        with self._ledger.lock:
            if self._ledger.step is not self or self._is_waiting():
                return
            self._end_moment()
            self._ledger.holdings.find_large_gradients()
            unknown = self._unknown_to(meter)
            self._lasting = max(unknown, 0)
            # What eager ops saved before the meter started shows only as they free it.
            if (early := min(unknown_before, 0) - unknown) > _NOISE:
                self._measured += early
                self._unplanned = [max(each, unknown_before, 0) + early for each in self._unplanned]
            self.end()

    def note_passing_peak(self, peak: int) -> None:
        """Between two passes."""
        if peak:
            self._raise_gap(peak, is_beside_results=True)

    def abandon(self) -> None:
        if self._meter:
            self._meter.stop()
        self._ledger.end_step()

    def end(self) -> None:
        """It measures no more, since the optimiser may have run by now."""
        ledger = self._ledger
        self.abandon()
        if not self._has_turned:
            return
        if self._measured > ledger.budget * (1 + _TOLERATED_SHARE) + _TOLERATED_BYTES:
            ledger.warn_of_excess(self._measured, self._visits[0].graph)
        if self._has_hooks:
            self._visits[0].graph.hooked_steps += 1
            return
        self._add_unplanned()
        waits = self._waits.until(len(self._moments))
        has_news = self._meter is not None or not self.is_planned
        remember(
            self._courses,
            Course(self._visits, self._moments, waits, self._meter is not None, self._is_rough),
            has_news,
        )
        if has_news:
            count, peak = len(self._plans), max(self._heights)
            _log.info("graphkiln: the step comes to a peak of %d bytes, in %d calls of graphs", peak, count)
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
        height, gradients = ledger.held - (call.held if call else 0), ledger.holdings.gradients.total
        others = height - gradients - self._waiting.total
        own = getattr(call.needs, phase) if call else 0
        others += own if number is None else 0
        phase = "between" if number is None else phase
        self._moments.append(Moment(phase, number, self._waits.has_waiting, gradients, others))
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
                self._moments[moment].unplanned = more
                self._heights[moment] += more
