"""Finds inputs that the original model accepts, by trying.

An exporter may leave open a size that the weights fix, or say nothing of how two sizes are related. The
runtime's error has the sizes that did not fit, and the node that it names tells how far a run came.
"""

import heapq
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphkiln.errors import Error
from graphkiln.onnx.verify.inputs import Axis, Feeds, Inputs, Shape, Trial, Values, describe
from graphkiln.onnx.verify.models import Model, nodes_in

_MOST_TRIALS = 500  # For one run's inputs.
_MOST_NAMES = 5  # Whose size is made unlike another name's.
_MOST_PARTS, _MOST_KEPT = 12, 2  # Of one name's axes, which are made unlike the rest.
_LARGEST_SIZE, _MOST_ELEMENTS = 4096, 2**22
_COMMON_SIZES = (3, 32, 64, 128, 224, 256, 384, 512, 640)


@dataclass(frozen=True)
class _Outcome:
    error: str = ""
    progress: int = 0  # The position of the node that failed.
    has_nan: bool = False


class Search:
    def __init__(
        self, original: Model, shapes: Mapping[str, Shape], dims: Mapping[str, int], given: Feeds, seed: int
    ) -> None:
        """It edits `original`. `shapes` are those that the optimised model takes."""
        original.inline_functions()
        self._path = original.path
        self._positions: dict[str, int] = {}
        for position, node in enumerate(nodes_in(original.proto.graph)):
            if not node.name or node.name in self._positions:
                node.name, original.is_edited = f"{node.name or node.op_type} #{position}", True
            self._positions[node.name] = position
        self._session = original.session(in_file_order=True)
        self._inputs = Inputs(self._session.get_inputs(), shapes, dims, given, seed)

    def cases(self, runs: int) -> list[Feeds]:
        found: list[Trial] = []
        learnt: dict[Axis, int] = {}
        for run in range(runs):
            usual = self._inputs.usual(run)
            accepted = self._search(replace(usual, sizes={**usual.sizes, **learnt}))
            if not accepted and found:
                accepted = self._search(replace(found[0], run=run))
            if accepted and not found:
                learnt = {axis: size for axis, size in accepted[0].sizes.items() if size != usual.sizes[axis]}
            found += accepted
            if not found:
                raise Error(
                    f"{self._path} accepts none of the inputs that were tried; give it some with --dim or "
                    f"--inputs. With {describe(self._inputs.draw(usual))}: {self._try(usual).error}"
                )
        plausible = (replace(found[0], run=run, values=Values.PLAUSIBLE) for run in self._inputs.runs_by_flag)
        starts = [each for each in plausible if self._try(each) == _Outcome()] or found[:1]
        varied = itertools.chain(*map(self._variations, starts))
        return list(map(self._inputs.draw, [*found, *varied]))

    def _try(self, trial: Trial) -> _Outcome:
        try:
            results = self._session.run(None, self._inputs.draw(trial))
        except Exception as error:  # The runtime's errors share no base class.
            names = re.findall(r"Name:'(.*?)' Status", str(error))
            return _Outcome(str(error), max((self._positions.get(name, 0) for name in names), default=0))
        floats = (each for each in results if isinstance(each, np.ndarray) and each.dtype.kind == "f")
        return _Outcome(has_nan=any(np.isnan(each).any() for each in floats))

    def _search(self, start: Trial, kept: Sequence[Axis] = (), budget: int = _MOST_TRIALS) -> list[Trial]:
        """It goes on from the trial that came furthest, or there met a new kind of error. The `kept` axes do
        not change. Empty if none is accepted."""
        seen: set[Hashable] = set()
        kinds: set[str] = set()
        queue: list[tuple[tuple[int, int], Iterator[Trial]]] = [((0, 0), iter([start]))]
        while queue and len(seen) < budget:
            if (trial := next(queue[0][1], None)) is None:
                heapq.heappop(queue)
                continue
            key = (trial.values, *trial.sizes.values())
            if key in seen or any(trial.sizes[axis] != start.sizes[axis] for axis in kept):
                continue
            seen.add(key)
            if not (outcome := self._try(trial)).error:
                return [trial, *self._without_nan(trial)] if outcome.has_nan else [trial]
            kind = f"{outcome.progress} {re.sub(r'[^A-Za-z]', '', outcome.error)}"
            rank = (-outcome.progress, len(seen) if kind in kinds else -len(seen))
            kinds.add(kind)
            heapq.heappush(queue, (rank, self._repairs(trial, outcome.error)))
        return []

    def _without_nan(self, trial: Trial) -> Iterator[Trial]:
        """Two models that give NaN agree, whatever else they do."""
        others = (replace(trial, values=values) for values in Values if values is not trial.values)
        return itertools.islice((each for each in others if self._try(each) == _Outcome()), 1)

    def _repairs(self, trial: Trial, error: str) -> Iterator[Trial]:
        """The likeliest come first. A size of 1 comes last, since it passes by broadcasting."""
        yield from (replace(trial, values=values) for values in Values)
        message = re.sub(r"\S+:\d+ ", "", error.rpartition("Status Message:")[2])  # Without lines of C++.
        numbers = [each for each in dict.fromkeys(map(int, re.findall(r"\b\d+\b", message))) if each > 1]
        pairs = list(itertools.permutations(numbers[-4:], 2))
        rules: list[Callable[[int], Iterable[int]]] = [
            lambda size: numbers if size in numbers else (),
            lambda size: (size + wanted - had for had, wanted in pairs),
            lambda size: (size * wanted // had for had, wanted in pairs if size * wanted % had == 0),
            lambda size: (size + other for other in sorted({1, *trial.sizes.values()})),
            lambda size: _COMMON_SIZES,
        ]
        groups = self._changed_together(trial)
        for rule, axes in itertools.product(rules, groups):
            yield from self._resized(trial, axes, (size for size in rule(trial.sizes[axes[0]]) if size > 1))
        for axes in groups:
            yield from self._resized(trial, axes, [1])

    def _changed_together(self, trial: Trial) -> list[tuple[Axis, ...]]:
        """Those of one size, as an image's sides; in one place of alike inputs, as caches; of one name."""
        shapes, namesakes = self._inputs.shapes_in(trial), self._inputs.namesakes
        by_size = _grouped(trial.sizes, trial.sizes.__getitem__)
        by_place = _grouped(trial.sizes, lambda axis: (axis[1], *shapes[axis[0]]))
        whole = [each for each in by_place if all(len({a in each for a in n}) == 1 for n in namesakes)]
        return list(dict.fromkeys(map(tuple, [*whole, *namesakes, *by_size])))

    def _resized(self, trial: Trial, axes: Sequence[Axis], sizes: Iterable[int]) -> Iterator[Trial]:
        def elements(each: Trial) -> int:
            return max(map(math.prod, self._inputs.shapes_in(each).values()))

        for size in sizes:
            resized = replace(trial, sizes={**trial.sizes, **dict.fromkeys(axes, size)})
            if size <= _LARGEST_SIZE and elements(resized) <= max(_MOST_ELEMENTS, 2 * elements(trial)):
                yield resized

    def _variations(self, trial: Trial) -> Iterator[Trial]:
        """Sizes that were equal are made to differ: an optimiser may have taken one for the other."""
        sizes, namesakes = list(trial.sizes.values()), self._inputs.namesakes
        # Such as a cache's length and the number of new tokens. Other sizes may have to follow.
        for axes in [each for each in namesakes if sizes.count(trial.sizes[each[0]]) > len(each)][
            :_MOST_NAMES
        ]:
            for doubled in self._resized(trial, axes, [2 * trial.sizes[axes[0]]]):
                yield from self._search(doubled, axes, _MOST_TRIALS // _MOST_NAMES)
        for axes in namesakes:
            parts = [*_grouped(axes, lambda axis: axis[1]), *([axis] for axis in axes[:4])]
            parts += [axes[start : start + 2] for start in range(len(axes))]  # Such as keys and values.
            distinct = [part for part in dict.fromkeys(map(tuple, parts)) if len(part) < len(axes)]
            size = 2 * trial.sizes[axes[0]]
            varied = (each for part in distinct[:_MOST_PARTS] for each in self._resized(trial, part, [size]))
            yield from itertools.islice((each for each in varied if not self._try(each).error), _MOST_KEPT)


def _grouped(axes: Iterable[Axis], key: Callable[[Axis], Hashable]) -> list[list[Axis]]:
    groups: dict[Hashable, list[Axis]] = defaultdict(list)
    for axis in axes:
        groups[key(axis)].append(axis)
    return list(groups.values())
