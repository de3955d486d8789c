"""Follows a bound of `mark_dynamic` through a step, so that a budget which its largest batch would miss is
refused at the first. Dynamo knows the bound only up to the first graph break."""

import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Size, UntypedStorage

from graphkiln.pytorch.capture.value_types import is_plain
from graphkiln.pytorch.memory.footprint import Needs
from graphkiln.pytorch.memory.ledger import Call, Ledger, refusal
from graphkiln.pytorch.memory.plans import Plans


class LargestStep:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # Of results: the shape now, and at the bounds.
        self._shapes: weakref.WeakKeyDictionary[UntypedStorage, tuple[Size, list[int]]] = (
            weakref.WeakKeyDictionary()
        )
        self._more_saved: weakref.WeakKeyDictionary[Call, int] = weakref.WeakKeyDictionary()

    def symbols(self, graph: Plans, now: Mapping[str, int], arguments: Sequence[Any]) -> dict[str, int]:
        largest = dict(now)
        for at, axis, name in graph.reader.axes if self._shapes else ():
            shape, most = self._shapes.get(arguments[at].untyped_storage(), (None, []))
            if shape == arguments[at].shape:
                largest[name] = most[axis]
        return largest | {name: most for name, most in graph.terms.declared.items() if name in now}

    def check(self, call: Call, symbols: Mapping[str, int]) -> None:
        ledger, graph, sizes = self._ledger, call.graph, call.graph.sizes_of(symbols)
        more = sum(self._more_saved.values()) + sum(
            storage.nbytes() * (math.prod(most) - shape.numel()) // max(shape.numel(), 1)
            for storage, (shape, most) in self._shapes.items()
        )

        def fits(needs: Needs) -> bool:
            return ledger.height(graph, needs) + more <= ledger.budget

        if not graph.find_fitting(sizes, fits):
            held, needed = ledger.held + more, ledger.least_needed(graph, sizes) + more
            raise refusal(ledger.budget, needed, graph, held, ", at the largest sizes that are declared")
        self._more_saved[call] = graph.leanest(sizes, fits).needs(sizes).saved - call.needs.saved

    def note_results(self, graph: Plans, symbols: Mapping[str, int], results: Sequence[Any]) -> None:
        for at, shape in graph.reader.result_shapes(symbols):
            if (
                is_plain(result := results[at])
                and result.untyped_storage() in self._ledger.holdings.activations
            ):
                most = [now if size is None else size for size, now in zip(shape, result.shape, strict=True)]
                self._shapes[result.untyped_storage()] = result.shape, most
