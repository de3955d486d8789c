"""A graph under a budget, as AOTAutograd calls it. Each call runs the plan that the step chooses."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, cast

from graphkiln.pytorch import compat
from graphkiln.pytorch.capture.value_types import is_plain
from graphkiln.pytorch.halves import Run
from graphkiln.pytorch.memory import tickets
from graphkiln.pytorch.memory.course import Visit
from graphkiln.pytorch.memory.footprint import Needs, Sizes
from graphkiln.pytorch.memory.holdings import storages_of
from graphkiln.pytorch.memory.ledger import Call, Ledger, refusal
from graphkiln.pytorch.memory.mix import Phase
from graphkiln.pytorch.memory.plans import Plan, Plans
from graphkiln.pytorch.memory.step import Step
from graphkiln.v1.executable_pb2 import Executable


def check_alone(graph: Plans, sizes: Sizes, budget: int | None) -> Plan:
    """Refuses a graph that would miss the budget even as the whole step."""

    if budget is None:
        return graph.leanest(sizes, lambda _: True)
    room, is_followed = budget - graph.terms.reserved, graph.terms.is_followed

    def is_safe(needs: Needs) -> bool:
        return needs.peak(is_followed) <= room

    def may_fit(needs: Needs) -> bool:
        return needs.certain_peak(is_followed) <= room

    for fits in (is_safe, may_fit):
        if graph.find_fitting(sizes, fits):
            return graph.leanest(sizes, fits)
    raise refusal(budget, graph.terms.reserved + graph.lowest_peak(sizes), graph)


def _run_forward(run: Run, executable: Executable, arguments: list[Any]) -> tuple[Sequence[Any], list[Any]]:
    """Gives the results, and what the backward routine takes before the tangents."""
    values = dict(zip(executable.forward.arguments, arguments, strict=True))
    returned = run(arguments)
    values.update(zip(executable.forward.results, returned, strict=True))
    saved = executable.backward.arguments[: executable.saved_count]
    return returned[: executable.result_count], [values[each] for each in saved]


def _phase_for(call: Call | None, tangents: Sequence[Any]) -> Phase:
    if compat.retains_graph():
        return "retaining"
    real = [each for each in tangents if is_plain(each) and each.untyped_storage().resizable()]
    are_as_expected = call and sum(each.untyped_storage().nbytes() for each in real) <= call.needs.tangents
    return "freeing" if are_as_expected and all(map(compat.is_held_once, real)) else "backward"


def _pause_for(step: Step | None) -> Any:
    return step.paused() if step else contextlib.nullcontext()


class BudgetedGraph:
    def __init__(self, plans: Plans) -> None:
        self.plans = plans

    def half(self, name: str) -> Run:
        function = {"forward": self._forward, "backward": self._backward, "inference": self._inference}[name]
        run: Any = functools.partial(function)
        run.half_of = self, name
        return cast(Run, compat.boxed(run))

    @functools.cached_property
    def _ledger(self) -> Ledger:
        return Ledger.of(self.plans)

    @contextlib.contextmanager
    def _ending_step_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if self._ledger.step:
                self._ledger.step.abandon()
            raise

    def _forward(self, arguments: list[Any]) -> Any:
        plans, ledger = self.plans, self._ledger
        symbols = plans.reader.symbols(arguments)
        with self._ending_step_on_error():
            with ledger.lock:
                step = Step.for_forward(ledger, visit := Visit(plans, plans.sizes_of(symbols)), arguments)
                call = step.begin_forward(visit, compat.has_saved_tensor_hooks())
                largest = symbols if step.is_planned else step.largest.symbols(plans, symbols, arguments)
                with step.paused():
                    if largest != symbols:
                        step.largest.check(call, largest)
                    run = plans.run(call.plan, "forward")
            given = set(storages_of(arguments))
            results, saved = _run_forward(run, call.plan.executable, arguments)
            slots = tickets.pack(call, saved)
            with ledger.lock:
                ledger.holdings.note_results(results, given)
                call.shared.update(ledger.holdings.note_saved(saved))
                call.note_saved(saved, given.union(storages_of(results)))
                ledger.calls[slots[0].untyped_storage()] = call
                if largest != symbols:
                    step.largest.note_results(plans, largest, results)
                step.end_forward(call)
        return (*results, *slots)

    def _backward(self, arguments: list[Any]) -> Any:
        plans, ledger = self.plans, self._ledger
        call = ledger.calls.get(arguments[0].untyped_storage())  # A hook's copy of the ticket has none.
        plan = tickets.unpack(plans, arguments)
        phase = _phase_for(call, arguments[plan.executable.saved_count :])
        with self._ending_step_on_error():
            with ledger.lock:
                ledger.holdings.note_tangents(arguments[plan.executable.saved_count :], phase == "freeing")
                if call:
                    call.step.expect_backward_of(call)
                    with _pause_for(ledger.step):
                        ledger.make_room_for_backward(call, phase)
                    call.unpark()
                if step := ledger.step:
                    step.begin_backward(call, phase)
                with _pause_for(step):
                    run = plans.run(plan, "backward")
            gradients = run(arguments)
            with ledger.lock:
                copied = ledger.set_gradients_apart(call, gradients := list(gradients)) if call else 0
                ledger.holdings.note_gradients(gradients)
                if call:
                    call.has_returned = True
                if step and step is ledger.step:
                    step.end_backward(call, phase)
                    step.note_passing_peak(copied)
        return gradients

    def _inference(self, arguments: list[Any]) -> Any:
        """Outside a step, such as for an optimiser, only its own peak counts."""
        plans, ledger = self.plans, self._ledger
        sizes = plans.sizes_of(plans.reader.symbols(arguments))
        with ledger.lock:
            step: Step | None = ledger.step if ledger.step and ledger.step.is_under_way() else None
            if is_checkpointed := compat.is_in_forward_of_function():
                ledger.holdings.note_checkpointed(arguments)
            with _pause_for(step):
                if step or is_checkpointed:
                    plan = ledger.leanest_that_fits(plans, sizes)
                else:
                    plan = check_alone(plans, sizes, ledger.budget)
                if step:
                    step.note_passing_peak(plan.needs(sizes).forward)
                run = plans.run(plan, "forward")
        if step is None:
            return run(arguments)
        given = set(storages_of(arguments))
        ledger.holdings.note_results(results := run(arguments), given)
        return results
