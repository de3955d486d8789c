"""Chooses a plan for each call of a step: the cheapest mix found that fits at every moment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from graphkiln.pytorch.memory.footprint import Needs
from graphkiln.pytorch.memory.plans import Option
from graphkiln.pytorch.options import NO_LIMIT

Phase = Literal["forward", "backward", "retaining", "freeing", "between"]

# Nanoseconds for a byte that is saved. They cover a GPU's arithmetic and a CPU's.
_PRICES = (0.0, *(2.0**power for power in range(-12, 8)))


@dataclass
class Moment:
    """A stretch of a step in which one routine runs, or only the job's own code."""

    phase: Phase
    call: int | None
    has_waiting: bool  # Other calls' saved tensors are held.
    gradients: int
    others: int  # What else is held, whatever the plans. It grows with the sizes.
    unplanned: int = 0  # What was measured beyond all that. It may not shrink with the sizes.


class Mix:
    def __init__(
        self,
        moments: Sequence[Moment],
        waits: Sequence[Sequence[slice]],
        floors: Sequence[int],
        menus: Sequence[Sequence[Option]],
        limit: int,
    ) -> None:
        """A call's saved tensors are held in its `waits`. `floors` are held whatever the plans."""
        self._menus, self._limit, self._waits = menus, limit, waits
        self._runs: list[list[tuple[int, Phase]]] = [[] for _ in menus]
        for at, moment in enumerate(moments):
            if moment.call is not None:
                self._runs[moment.call].append((at, moment.phase))
        # No choice can lower a moment in which no plan holds anything.
        self.heights = [
            floor if moment.has_waiting or moment.call is not None else 0
            for moment, floor in zip(moments, floors, strict=True)
        ]
        self.choice = [min(menu, key=lambda each: (each.plan is None, each.needs.bulk)) for menu in menus]
        for call, option in enumerate(self.choice):
            self._replace(call, Needs(0, 0, 0), option.needs)
        if self.slack >= 0:
            self._improve()

    @property
    def slack(self) -> int:
        return self._limit - max(self.heights)

    def room(self, call: int) -> Needs:
        """The most that the call could need, with the others' choices as they are."""
        now, spare = self.choice[call].needs, dict.fromkeys(Needs._fields[:5], NO_LIMIT)
        spare["saved"] = self._limit - max(
            (max(self.heights[wait]) for wait in self._waits[call]), default=-NO_LIMIT
        )
        for at, phase in self._runs[call]:
            spare[phase] = min(spare[phase], self._limit - self.heights[at])
        most: Any = {name: min(getattr(now, name) + more, NO_LIMIT) for name, more in spare.items()}
        return now._replace(**most)

    def choose(self, call: int, menu: Sequence[Option], price: float = 0) -> None:
        room = self.room(call)
        fitting = (
            each
            for each in menu
            if each.needs.saved <= room.saved
            and each.needs.backward <= room.backward
            and each.needs.forward <= room.forward
            and each.needs.retaining <= room.retaining
            and each.needs.freeing <= room.freeing
        )
        best = min(
            fitting,
            key=lambda each: (each.needs.nanoseconds + price * each.needs.saved, each.needs.saved),
            default=self.choice[call],
        )
        if best.needs != self.choice[call].needs:
            self._replace(call, self.choice[call].needs, best.needs)
        self.choice[call] = best

    def _improve(self) -> None:
        """At each price the calls choose in their order, which leaves room for the later ones' leanest plans.
        Then the last take what is left, since they hold it for the shortest time."""
        leanest, calls = (self.choice, self.heights), range(len(self._menus))
        outcomes: list[tuple[list[Option], list[Option], list[int]]] = []
        for price in _PRICES if len(calls) > 1 else (0,):
            self.choice, self.heights = leanest[0].copy(), leanest[1].copy()
            for call in calls:
                self.choose(call, self._menus[call], price)
            if any(self.choice == earlier for earlier, *_ in outcomes):
                continue
            priced = self.choice.copy()
            for call in reversed(calls):
                self.choose(call, self._menus[call])
            outcomes.append((priced, self.choice, self.heights))
        _, self.choice, self.heights = min(
            outcomes, key=lambda each: sum(one.needs.nanoseconds for one in each[1])
        )

    def _replace(self, call: int, old: Needs, new: Needs) -> None:
        more = new.saved - old.saved
        for wait in self._waits[call] if more else ():
            self.heights[wait] = [height + more for height in self.heights[wait]]
        for at, phase in self._runs[call]:
            self.heights[at] += getattr(new, phase) - getattr(old, phase)
