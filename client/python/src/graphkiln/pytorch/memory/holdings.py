"""What a step holds between routines, as far as graphs have seen it: results, tangents and gradients."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.utils.weak import WeakIdKeyDictionary

from graphkiln.pytorch import compat


def storages_of(values: Iterable[Any]) -> Iterator[UntypedStorage]:
    for value in values:
        if compat.is_wrapper_subclass(value):  # Such as a DTensor.
            yield from storages_of(getattr(value, name) for name in value.__tensor_flatten__()[0])
        elif isinstance(value, Tensor) and value.layout is torch.strided and not value.is_meta:
            yield value.untyped_storage()


class Tally:
    """The bytes of some storages, for as long as each lives."""

    def __init__(self) -> None:
        self._bytes: dict[weakref.ref[UntypedStorage], int] = {}

    def __contains__(self, storage: UntypedStorage) -> bool:
        return weakref.ref(storage) in self._bytes

    def add(self, storage: UntypedStorage) -> None:
        # An absent tangent's zeros cannot be resized, and take no memory.
        if storage.resizable() and storage not in self:
            self._bytes[weakref.ref(storage, self._forget)] = storage.nbytes()

    def remove(self, storage: UntypedStorage) -> None:
        self._forget(weakref.ref(storage))

    def storages(self) -> list[UntypedStorage]:
        return [storage for each in list(self._bytes) if (storage := each()) is not None]

    @property
    def total(self) -> int:
        return sum(self._bytes.values())

    def _forget(self, reference: "weakref.ref[UntypedStorage]") -> None:
        self._bytes.pop(reference, None)


class Holdings:
    def __init__(self) -> None:
        self.gradients, self.activations = Tally(), Tally()
        self._weights: Any = WeakIdKeyDictionary()  # The step's, as far as they are known, with their shapes.
        self._companions: Any = WeakIdKeyDictionary()  # By weight: those of the steps that it was in.

    @property
    def total(self) -> int:
        return self.gradients.total + self.activations.total

    @property
    def weight_bytes(self) -> int:
        return sum(each.nbytes for each in self._weights if isinstance(each, torch.nn.Parameter))

    def forget(self) -> None:
        """What a job keeps of a step that has ended is its own affair. Gradients count again with their
        weights."""
        self.gradients, self.activations, self._weights = Tally(), Tally(), WeakIdKeyDictionary()

    def note_arguments(self, arguments: Iterable[Any]) -> None:
        for argument in arguments:
            if not (isinstance(argument, Tensor) and argument.requires_grad):
                continue
            if not (base := compat.base_of(argument)).is_leaf:
                self.note_results([argument], ())
            elif base not in self._weights:
                self._add_weight(base)

    def _add_weight(self, weight: Tensor) -> None:
        """Its companions come with it, so that a step knows all its old gradients from the start."""
        is_parameter = isinstance(weight, torch.nn.Parameter)
        found = self._companions.get(weight) or {weight: weight.shape if is_parameter else None}
        self._weights.update(found)
        for each in list(found):
            self._companions[each] = self._weights
            self._add_gradient(each.grad)

    def note_results(self, results: Iterable[Any], given: Iterable[UntypedStorage]) -> None:
        """Those that view what was `given` add nothing."""
        for storage in set(storages_of(results)).difference(given):
            if storage not in self.gradients:
                self.activations.add(storage)

    def note_gradients(self, gradients: Iterable[Any]) -> None:
        shapes = set(self._weights.values())
        for gradient in gradients:
            if isinstance(gradient, Tensor) and not gradient.is_nested and gradient.shape in shapes:
                self._add_gradient(gradient)
            else:
                self.note_results([gradient], ())

    def _add_gradient(self, gradient: Tensor | None) -> None:
        for storage in storages_of([gradient]):
            self.activations.remove(storage)
            self.gradients.add(storage)
