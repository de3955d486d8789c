"""How an earlier step went, from which the next ones are planned."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from graphkiln.pytorch.memory.footprint import Sizes
from graphkiln.pytorch.memory.mix import Mix, Moment
from graphkiln.pytorch.memory.plans import Option, Plan, Plans

_MOST_GROWTH = 2  # A step says little of one that is larger by more than this.
_STEPS_OF_MEMORY = 64
_MOST_SCHEDULES = 256
_ROUNDS_OF_OFFERS = 2


class Visit(NamedTuple):
    """One call of a graph."""

    graph: Plans
    sizes: Sizes


class Schedule(NamedTuple):
    visits: Sequence[Visit]
    plans: Sequence[Plan]
    held: Sequence[int]  # What each forward pass should find held.
    peak: int


def _volume_of(visits: Sequence[Visit]) -> int:
    return sum(graph.volume(sizes) for graph, sizes in visits)


class Course:
    def __init__(
        self,
        visits: Sequence[Visit],
        moments: Sequence[Moment],
        waits: Sequence[Sequence[range]],
        is_measured: bool,
        is_rough: bool,
    ) -> None:
        """`waits` are as for Mix. What is measured while graphs run for the first time is rough."""
        self.visits, self.moments, self._waits, self.is_rough = visits, moments, waits, is_rough
        self.volume = _volume_of(visits)
        self.measured_volume = self.volume if is_measured else 0  # The largest.
        self.steps = 1
        self.steps_unseen = 0
        self._schedules: dict[object, Schedule | None] = {}

    def starts_with(self, visits: Sequence[Visit]) -> bool:
        return [graph for graph, _ in self.visits[: len(visits)]] == [graph for graph, _ in visits]

    def schedule(self, known: Sequence[Visit], taken: Sequence[Plan], limit: int) -> Schedule | None:
        """For a step whose first calls are known, of which all but the last have taken their plans."""
        if (key := (*known, *taken, limit)) not in self._schedules:
            if len(self._schedules) >= _MOST_SCHEDULES:
                self._schedules.clear()
            self._schedules[key] = self._plan([*known, *self._expected_after(known)], taken, limit)
        return self._schedules[key]

    def _expected_after(self, known: Sequence[Visit]) -> list[Visit]:
        """A size that was equal to an earlier one is taken to be so again."""
        changes: dict[int, int] = {}
        for (_, then), (_, now) in zip(self.visits, known, strict=False):
            changes.update(zip(then, now, strict=True))
        later = self.visits[len(known) :]
        return [Visit(graph, tuple(changes.get(size, size) for size in sizes)) for graph, sizes in later]

    def _plan(self, visits: Sequence[Visit], taken: Sequence[Plan], limit: int) -> Schedule | None:
        if (growth := (volume := _volume_of(visits)) / self.volume) > _MOST_GROWTH:
            return None
        starts = [at for at, moment in enumerate(self.moments) if moment.phase == "forward"]
        first = starts[len(taken)]
        moments, beyond = self.moments[first:], max(volume / (self.measured_volume or volume), 1)
        floors = [each.gradients + int(each.others * growth + each.unplanned * beyond) for each in moments]
        waits = [
            [
                slice(max(each.start - first, 0), each.stop - first)
                for each in some
                if each and each.stop > first
            ]
            for some in self._waits
        ]

        def mix(has_offers: bool) -> Mix:
            menus = {visit: visit.graph.menu(visit.sizes, has_offers) for visit in set(visits[len(taken) :])}
            fixed = [
                [Option(plan.needs(sizes), plan)] for plan, (_, sizes) in zip(taken, visits, strict=False)
            ]
            return Mix(moments, waits, floors, [*fixed, *map(menus.__getitem__, visits[len(taken) :])], limit)

        for _ in range(_ROUNDS_OF_OFFERS):
            best = mix(has_offers=True)
            if all(option.plan for option in best.choice):
                break
            _take_offers(best, visits)
        else:
            best = mix(has_offers=False)
        if best.slack < 0:
            return None
        held = [
            best.heights[at - first] - option.needs.forward if at >= first else 0
            for at, option in zip(starts, best.choice, strict=True)
        ]
        return Schedule(visits, [each.plan for each in best.choice if each.plan], held, limit - best.slack)


def _take_offers(mix: Mix, visits: Sequence[Visit]) -> None:
    """A graph that is called once gets a plan for all the room that it has. Other calls share theirs."""
    counts = Counter(graph for graph, _ in visits)
    for call, (graph, sizes) in reversed([*enumerate(visits)]):
        if (option := mix.choice[call]).plan is None:
            room = mix.room(call)
            most = min(
                room.backward,
                room.retaining - option.needs.saved,
                room.freeing - option.needs.uncounted_tangents,
            )
            room = room._replace(backward=most)
            graph.take_offer(option.offer, sizes, room if counts[graph] == 1 else option.needs)
            mix.choose(call, graph.menu(sizes, has_offers=False))


def expected(courses: Sequence[Course], known: Sequence[Visit]) -> Course | None:
    """Where steps that start alike go on in several ways, it is the largest."""
    return max(
        (each for each in courses if each.starts_with(known)), key=lambda each: each.volume, default=None
    )


def remember(courses: list[Course], step: Course, has_news: bool) -> None:
    """A measurement may miss a short peak, so a moment keeps the most that was seen in it."""
    for course in courses:
        course.steps_unseen += 1
    outline = [(moment.phase, moment.call) for moment in step.moments]
    for at, old in enumerate(courses):
        if not old.starts_with(step.visits) or [(each.phase, each.call) for each in old.moments] != outline:
            continue
        old.steps, old.steps_unseen, growth = old.steps + 1, 0, step.volume / old.volume
        if has_news and growth * _MOST_GROWTH >= 1:
            weight = 0 if old.is_rough or growth > _MOST_GROWTH else growth
            keeps_measures = not (old.is_rough and step.measured_volume)
            step.measured_volume = max(step.measured_volume, old.measured_volume if keeps_measures else 0)
            step.moments = [
                dataclasses.replace(
                    now,
                    gradients=max(now.gradients, then.gradients),
                    others=max(now.others, int(then.others * weight)),
                    unplanned=max(now.unplanned, then.unplanned if keeps_measures else 0),
                )
                for now, then in zip(step.moments, old.moments, strict=True)
            ]
            step.steps, courses[at] = old.steps, step
        break
    else:
        courses.append(step)
    courses[:] = [each for each in courses if each.steps_unseen < _STEPS_OF_MEMORY]
