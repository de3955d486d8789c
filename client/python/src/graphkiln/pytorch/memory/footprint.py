"""What one plan of a graph needs at given sizes, read from its executable."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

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
    results: int = 0
    tangents: int = 0  # Without those that are likely to be absent.
    of_loss: int = 0  # What a loss outside the graph is taken to hold.
    volume: int = 0  # All that the forward pass allocates, as a measure of the sizes.
    nanoseconds: float = 0  # Of recomputation.

    @property
    def early_peak(self) -> int:
        """Until the backward pass starts."""
        return max(self.forward, self.saved + self.results + self.of_loss)

    @property
    def certain_peak(self) -> int:
        return max(self.early_peak, self.backward + self.tangents)

    @property
    def peak(self) -> int:
        """If the job holds the results to the end."""
        return max(self.early_peak, self.backward + self.tangents + self.results)

    @property
    def bulk(self) -> int:
        """The leanest plan has the least."""
        return self.saved + max(self.forward, self.backward)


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
            tangents.append(held)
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
    retaining = map(sum, zip(heights, itertools.accumulate(retained), strict=True))
    has_loss = any(each <= _LARGEST_LOSS for each in tangents)
    given = sum(each for each in tangents if not (has_loss and is_on_cpu and each >= pages.LEAST_BYTES))
    return Needs(
        forward=max(heights[: turn + 1]),
        saved=saved,
        backward=max(heights[turn + 1 :]),
        retaining=max(itertools.islice(retaining, turn + 1, None)),
        results=results,
        tangents=given,
        of_loss=0 if has_loss else _TANGENTS_AT_TURN * given,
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
