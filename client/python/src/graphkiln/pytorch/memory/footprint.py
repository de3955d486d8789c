"""What one plan of a graph needs at given sizes, read from its executable."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from graphkiln.pytorch.compat import FREES_TANGENTS
from graphkiln.pytorch.runtime import pages
from graphkiln.pytorch.runtime.sizes import evaluator, symbol_variables
from graphkiln.v1.executable_pb2 import Executable, Footprint

Sizes = tuple[int, ...]  # The values of a graph's bounded symbols.

_LARGEST_LOSS = 8  # In bytes.
_TANGENTS_AT_TURN = 3  # Most losses hold two tensors like the tangents, besides those.


class Needs(NamedTuple):
    """In bytes. The first three are as in HalfBytes."""

    forward: int
    saved: int
    backward: int
    retaining: int = 0  # The backward pass's peak under retain_graph, which frees nothing that is saved.
    freeing: int = (
        0  # Its peak with the tangents, if it alone holds them and so frees each after its last use.
    )
    results: int = 0
    tangents: int = 0  # Without those that are likely to be absent.
    has_loss: bool = False
    volume: int = 0  # All that the forward pass allocates, as a measure of the sizes.
    nanoseconds: float = 0  # Of recomputation.

    @property
    def of_loss(self) -> int:
        """What a loss that follows outside any graph is taken to hold."""
        return 0 if self.has_loss else _TANGENTS_AT_TURN * self.tangents

    def early_peak(self, is_followed: bool) -> int:
        """Until the backward pass starts. A graph that `is_followed` by another has no loss after it."""
        return max(self.forward, self.saved + self.results + (0 if is_followed else self.of_loss))

    def certain_peak(self, is_followed: bool) -> int:
        return max(self.early_peak(is_followed), self.freeing)

    def peak(self, is_followed: bool) -> int:
        """Without a loss of its own, the last graph's results and tangents are likely to be held to the
        end."""
        held = 0 if is_followed or self.has_loss else self.backward + self.tangents + self.results
        return max(self.certain_peak(is_followed), held)

    @property
    def uncounted_tangents(self) -> int:
        """Those that the server's figure for the backward pass leaves out."""
        return 0 if FREES_TANGENTS and not self.has_loss else self.tangents

    @property
    def bulk(self) -> int:
        """The leanest plan has the least."""
        return self.saved + max(self.forward, self.freeing)


def needs_at(executable: Executable, sizes: Mapping[str, int], is_on_cpu: bool) -> Needs:
    footprint, size = executable.footprint, evaluator(executable.sizes, {}, sizes)
    turn, moments = footprint.turn, max([footprint.turn, *(span.last for span in footprint.spans)]) + 1
    changes, retained = [0] * (moments + 1), [0] * (moments + 1)
    saved = results = volume = 0
    tangents = []
    for span in footprint.spans:
        count = (size(span.size) or 0) if span.HasField("size") else 0
        held, last = max(span.least, math.ceil(count * span.scale)), span.last
        if span.kind == Footprint.KIND_TANGENT:
            tangents.append((held, last if FREES_TANGENTS else moments - 1))
            continue
        if span.kind == Footprint.KIND_RESULT:
            results, last = results + held, turn
        changes[span.first] += held
        changes[last + 1] -= held
        volume += held if span.first <= turn else 0
        if span.first <= turn < last:
            saved += held
            retained[last + 1] += held
    heights = list(itertools.accumulate(changes))
    has_loss = any(held <= _LARGEST_LOSS for held, _ in tangents)
    if has_loss and is_on_cpu:
        tangents = [each for each in tangents if each[0] < pages.LEAST_BYTES]
    given = [0] * (moments + 1)
    for held, last in tangents:
        given[turn] += held
        given[last + 1] -= held

    def backward_with(more: list[int]) -> int:
        totals: list[int] = list(map(operator.add, heights, itertools.accumulate(more)))
        return max(totals[turn + 1 :])

    return Needs(
        forward=max(heights[: turn + 1]),
        saved=saved,
        backward=max(heights[turn + 1 :]),
        retaining=backward_with(retained),
        freeing=backward_with(given),
        results=results,
        tangents=given[turn],
        has_loss=has_loss,
        volume=max(volume, 1),
    )


class SizeReader:
    """Finds a call's sizes in its arguments."""

    def __init__(self, executable: Executable, names: Sequence[str]) -> None:
        self._executable, self._names = executable, names
        self._variables = symbol_variables(executable.sizes)
        self._positions = {size.symbol.name: at for at, size in enumerate(executable.sizes)}
        arguments = {variable: at for at, variable in enumerate(executable.forward.arguments)}
        self._sources = {each: (arguments[each], -1) for each in self._variables if each in arguments}
        for call in (step.call for step in executable.forward.steps):
            if call.outputs and call.outputs[0] in self._variables:
                self._sources[call.outputs[0]] = arguments[call.inputs[0]], call.arguments[0].int_value

    def symbols(self, arguments: Sequence[Any]) -> dict[str, int]:
        """Those that arguments give, by name."""
        return {
            self._variables[variable]: arguments[at] if axis < 0 else arguments[at].shape[axis]
            for variable, (at, axis) in self._sources.items()
        }

    def sizes(self, symbols: Mapping[str, int], otherwise: Sizes) -> Sizes:
        """One that depends on data is as in `otherwise`."""
        size = evaluator(self._executable.sizes, {}, symbols)
        values = (size(self._positions[name]) if name in self._positions else None for name in self._names)
        return tuple(old if new is None else max(new, 0) for new, old in zip(values, otherwise, strict=True))

    def result_shapes(self, symbols: Mapping[str, int]) -> Iterator[tuple[int, list[int | None]]]:
        """Each with the position of its result."""
        executable = self._executable
        size = evaluator(executable.sizes, {}, symbols)
        for at, shape in self._shapes_of(executable.forward.results[: executable.result_count]):
            yield at, list(map(size, shape))

    @functools.cached_property
    def axes(self) -> list[tuple[int, int, str]]:
        """Each axis of an argument that is a symbol: the argument's position, the axis and the name."""
        sizes = self._executable.sizes
        return [
            (at, axis, sizes[size].symbol.name)
            for at, shape in self._shapes_of(self._executable.forward.arguments)
            for axis, size in enumerate(shape)
            if sizes[size].symbol.HasField("variable")
        ]

    def _shapes_of(self, variables: Sequence[int]) -> Iterator[tuple[int, Sequence[int]]]:
        for at, number in enumerate(variables):
            if (variable := self._executable.variables[number]).HasField("layout"):
                yield at, self._executable.layouts[variable.layout].shape
