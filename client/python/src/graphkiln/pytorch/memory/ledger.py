"""One budget, and all that is held against it. Graphs on one device that have the same budget share one."""

import gc
import logging
import threading
import weakref
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import UntypedStorage

from graphkiln.errors import MemoryBudgetError
from graphkiln.pytorch import compat
from graphkiln.pytorch.memory.footprint import Needs, Sizes
from graphkiln.pytorch.memory.free import agreed_free_bytes, automatic_budget
from graphkiln.pytorch.memory.holdings import Holdings, storages_of
from graphkiln.pytorch.memory.parking import Parked
from graphkiln.pytorch.memory.plans import Plan, Plans
from graphkiln.pytorch.memory.tallies import Sum, Tally

_log = logging.getLogger("graphkiln")
_ledgers: "weakref.WeakValueDictionary[object, Ledger]" = weakref.WeakValueDictionary()


@dataclass(eq=False)
class Call:
    """A forward pass, for as long as autograd holds what it saved."""

    graph: Plans
    sizes: Sizes
    plan: Plan
    step: Any
    number: int  # Within that step.
    has_hooks: bool
    saved: Tally  # Without what is parked.
    shared: weakref.WeakSet[UntypedStorage] = field(default_factory=weakref.WeakSet)  # Saved activations.
    holders: weakref.WeakKeyDictionary[UntypedStorage, int] = field(default_factory=weakref.WeakKeyDictionary)
    parked: Parked | None = None
    has_returned: bool = False  # Its backward pass has run.
    objects: list[Any] = field(default_factory=list)  # What it saved that is neither a tensor nor a number.

    def __del__(self) -> None:
        self.saved.move_to(None)
        self.step.release(self.number)

    @property
    def needs(self) -> Needs:
        return self.plan.needs(self.sizes)

    @property
    def held(self) -> int:
        return self.saved.total

    def note_saved(self, tensors: Iterable[Any], others: Collection[UntypedStorage]) -> None:
        """What views the `others` takes no memory of its own."""
        for storage in storages_of({id(each): each for each in tensors}.values()):
            if storage not in others:
                self.saved.add(storage)
                self.holders[storage] = self.holders.get(storage, 0) + 1

    def park(self) -> int:
        """Only what nothing else holds, such as a constant or a custom op. Gives the bytes."""
        own = [storage for storage, count in self.holders.items() if compat.count_holders(storage) <= count]
        self.parked = Parked(own)
        self.saved.shift(-self.parked.bytes)
        return self.parked.bytes

    def unpark(self) -> None:
        if parked := self.parked:
            self.parked = None
            parked.restore()
            self.saved.shift(parked.bytes)

    @property
    def spare(self) -> int:
        """What a leaner plan would not hold."""
        least = min(each.needs(self.sizes).saved for each in self.graph.all)
        return max(self.held - least, 0)


def refusal(budget: int, needed: int, graph: Plans, held: int = 0, note: str = "") -> MemoryBudgetError:
    place = f" at {graph.terms.source}" if graph.terms.source else ""
    earlier = f", of which earlier graphs and gradients hold {held}" if held else ""
    return MemoryBudgetError(
        f"no plan was found for a memory_budget of {budget} bytes; the smallest found needs {needed} "
        f"({needed / 2**20:.1f} MiB) for the step up to the graph{place}{note}{earlier}",
        needed,
    )


class Ledger:
    def __init__(self, graph: Plans) -> None:
        self._given = graph.options.memory_budget
        self.device = graph.terms.device
        self.lock = threading.RLock()
        self.holdings = Holdings()
        self.calls = weakref.WeakKeyDictionary[UntypedStorage, Call]()  # By ticket.
        self.savings = Sum()  # Of all calls.
        self.reserved = 0
        self.step: Any = None
        self._free = (
            agreed_free_bytes(self.device, graph.options.rank_timeout) if self._given == "auto" else 0
        )
        self._warned_of = weakref.WeakSet[Plans]()

    @classmethod
    def of(cls, graph: Plans) -> "Ledger":
        key = graph.options.memory_budget, graph.terms.device
        ledger = _ledgers[key] = _ledgers.get(key) or cls(graph)
        ledger.reserved = max(ledger.reserved, graph.terms.reserved)
        return ledger

    @property
    def budget(self) -> int:
        if isinstance(self._given, int):
            return self._given
        return automatic_budget(self._free, self.holdings.weight_bytes)

    @property
    def saved(self) -> int:
        return self.savings.total

    @property
    def held(self) -> int:
        return self.holdings.total + self.saved

    def height(self, graph: Plans, needs: Needs) -> int:
        """What a graph that starts now is certain to bring the step to. By its backward pass, the job may
        have let go of results and of old gradients."""
        early = self.holdings.total + needs.early_peak(graph.terms.is_followed)
        late = self.holdings.saved + needs.freeing
        return self.reserved + self.saved + max(early, late)

    def likely_height(self, graph: Plans, needs: Needs) -> int:
        """If the job keeps its old gradients, and the last results."""
        kept = self.reserved + self.saved + self.holdings.gradients.total + self.holdings.saved
        return max(self.height(graph, needs), kept + needs.peak(graph.terms.is_followed))

    def least_needed(self, graph: Plans, sizes: Sizes) -> int:
        return min(self.likely_height(graph, each.needs(sizes)) for each in graph.all)

    def leanest_that_fits(self, graph: Plans, sizes: Sizes) -> Plan:
        budget = self.budget

        def fits(needs: Needs) -> bool:
            return self.height(graph, needs) <= budget

        def is_safe(needs: Needs) -> bool:
            return self.likely_height(graph, needs) <= budget

        def best() -> Needs:
            return graph.leanest(sizes, fits).needs(sizes)

        # Later graphs' gradients will need room too, at a time when the plan can no longer change.
        expects_more = (graph.terms.is_followed or self.calls) and not best().has_loss
        if (
            expects_more
            and not graph.was_squeezed
            and 2 * best().backward > budget - self.reserved - self.held
        ):
            graph.squeeze(sizes, may_drop_kernels=False)
        for attempt in (
            gc.collect,
            lambda: self._park_if_enough(self.height(graph, best()) - budget),
            lambda: graph.find_fitting(sizes, fits),
            lambda: self._park_if_enough(self.height(graph, best()) - budget),
        ):
            if not fits(best()):
                attempt()
        if (height := self.height(graph, best())) > budget:
            spare = sum(call.spare for call in self.calls.values())
            if height - spare > budget:
                raise refusal(budget, self.least_needed(graph, sizes) - spare, graph, self.held - spare)
            # Leaner plans would have fitted, and the next step takes them.
            self.warn_of_excess(height, graph)
        return graph.leanest(sizes, is_safe if self.least_needed(graph, sizes) <= budget else fits)

    def make_room_for_backward(self, call: Call, phase: str) -> None:
        peak, graph = getattr(call.needs, phase), call.graph

        def excess() -> int:
            return int(self.reserved + self.held - call.held + peak - self.budget)

        if excess() > 0:
            gc.collect()
        if excess() <= 0:
            return
        others = [each for each in self.calls.values() if each is not call]
        spare = sum(each.spare for each in others)
        least = min(getattr(each.needs(call.sizes), phase) for each in graph.all)
        if self.reserved + (held := self.held - call.held - spare) + least > self.budget:
            raise refusal(self.budget, self.reserved + held + least, graph, held, ", in its backward pass")
        self._park(others, excess())
        if excess() > 0:
            self.warn_of_excess(self.budget + excess(), graph)

    def set_gradients_apart(self, call: Call, gradients: list[Any]) -> int:
        """A fused head leaves its weight's gradient in a tensor that it saved. Autograd would not add to that
        in place, so it gets a copy now, and spares one when all gradients are held. Gives the most that
        took."""
        if len(self.calls) < 2:
            return 0
        saved, most = {storage.data_ptr() for storage in call.holders}, 0
        for at, gradient in enumerate(gradients):
            is_saved = self.holdings.is_large_gradient(gradient) and gradient.data_ptr() in saved
            if is_saved and self.reserved + self.held + gradient.nbytes <= self.budget:
                gradients[at], most = gradient.clone(), max(most, gradient.nbytes)
        return most

    def end_step(self) -> None:
        self.step = None
        waiting = [call for call in self.calls.values() if not call.has_returned]
        self.holdings.forget(storage for call in waiting for storage in call.shared)

    def warn_of_excess(self, measured: int, graph: Plans) -> None:
        if graph not in self._warned_of:
            self._warned_of.add(graph)
            _log.warning(
                "graphkiln: a step held %d bytes (%.1f MiB) as measured, over its memory_budget of %d. Code "
                "outside the graphs, or inside an op, may hold what no plan knows of. Later steps leave room "
                "for that if they can.",
                *(measured, measured / 2**20, self.budget),
            )

    def _park_if_enough(self, excess: int) -> None:
        """Only to make up for plans that were too generous: a budget is not met by way of the disk."""
        calls = list(self.calls.values())
        if excess <= sum(call.spare for call in calls):
            self._park(calls, excess)

    @staticmethod
    def _park(calls: Sequence[Call], excess: int) -> None:
        for call in calls:  # The earliest are needed last.
            if excess > 0 and call.spare and not (call.parked or call.has_hooks):
                excess -= (count := call.park())
                _log.info("graphkiln: the step is larger than expected, so %d saved bytes are parked", count)
