"""What a step holds between routines, as far as graphs have seen it: results, tangents and gradients."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch.utils.weak import WeakIdKeyDictionary

from graphkiln.pytorch import compat
from graphkiln.pytorch.capture.value_types import is_plain
from graphkiln.pytorch.memory.tallies import Tally, TensorTally

_LARGE_AMONG_WEIGHTS = 1 / 32


def storages_of(values: Iterable[Any]) -> Iterator[UntypedStorage]:
    for value in values:
        if compat.is_wrapper_subclass(value):  # Such as a DTensor.
            yield from storages_of(getattr(value, name) for name in value.__tensor_flatten__()[0])
        elif isinstance(value, Tensor) and value.layout is torch.strided and not value.is_meta:
            yield value.untyped_storage()


class _Weight(NamedTuple):
    shape: torch.Size | None  # None for an input that is no parameter.
    learnt_bytes: int  # Of what an optimiser updates.


def _described(weights: Sequence[Tensor]) -> Any:
    """Under FSDP2 they stand for shards, which graphs never see."""
    described: Any = WeakIdKeyDictionary()

    def add(weight: Tensor, is_learnt: bool) -> None:
        is_parameter = isinstance(weight, torch.nn.Parameter)
        count = sum(each.nbytes() for each in storages_of([weight])) if is_parameter and is_learnt else 0
        described[weight] = _Weight(weight.shape if is_parameter else None, count)

    pairs = list(compat.sharded_weights()) if weights else []
    wholes = {id(whole) for whole, _ in pairs}
    for weight in weights:
        add(weight, id(weight) not in wholes)
    for _, shard in pairs if not wholes.isdisjoint(map(id, weights)) else ():
        add(shard, shard.requires_grad)
    return described


class Holdings:
    def __init__(self) -> None:
        self.gradients, self.activations = Tally(), Tally()
        self._large_gradients = TensorTally(self.gradients)  # Until they are some weight's `.grad`.
        self._large_weights: Any = WeakIdKeyDictionary()
        self._saved_activations = Tally()
        self._checkpointed = Tally()  # What reentrant checkpoints hold, from before any step.
        self._weights: Any = WeakIdKeyDictionary()  # The step's, as far as they are known.
        self._companions: Any = WeakIdKeyDictionary()  # By weight: those of the steps that it was in.
        self._shapes: set[torch.Size | None] = set()
        self.weight_bytes = 0

    @property
    def total(self) -> int:
        return self.gradients.total + self.activations.total + self._checkpointed.total

    @property
    def saved(self) -> int:
        """Of the activations, what will still be there in the backward pass."""
        return self._saved_activations.total + self._checkpointed.total

    def forget(self, still_saved: Iterable[UntypedStorage]) -> None:
        """What a job keeps of a step that has ended is its own affair. Gradients count again with their
        weights."""
        self.gradients, self.activations, self._saved_activations = Tally(), Tally(), Tally()
        self._large_gradients = TensorTally(self.gradients)
        self._weights, self._large_weights = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        for storage in still_saved:
            self.activations.add(storage)
            self._saved_activations.add(storage)

    def note_checkpointed(self, arguments: Iterable[Any]) -> None:
        computed = (
            each for each in arguments if isinstance(each, Tensor) and not compat.base_of(each).is_leaf
        )
        for storage in storages_of(computed):
            if storage not in self._saved_activations:
                self.activations.remove(storage)
                self._checkpointed.add(storage)

    def note_arguments(self, arguments: Iterable[Any]) -> None:
        """A weight's companions come with it, so that a step knows all its old gradients from the start."""
        self.find_large_gradients()
        leaves = []
        for argument in arguments:
            if isinstance(argument, Tensor) and argument.requires_grad:
                if not (base := compat.base_of(argument)).is_leaf:
                    self.note_results([argument], ())
                elif base not in self._weights:
                    leaves.append(base)
        if not leaves:
            return
        families = {id(known): known for each in leaves if (known := self._companions.get(each))}
        for family in [
            *families.values(),
            _described([each for each in leaves if each not in self._companions]),
        ]:
            self._weights.update(family)
            for weight in list(family):
                self._companions[weight] = self._weights
                self._add_gradient(weight.grad)
        self._shapes = {each.shape for each in self._weights.values()}
        self.weight_bytes = sum(each.learnt_bytes for each in self._weights.values())
        self._large_weights = WeakIdKeyDictionary(
            {weight: None for weight in self._weights if self._is_large(weight)}
        )

    def note_results(self, results: Iterable[Any], given: Iterable[UntypedStorage]) -> None:
        """Those that view what was `given` add nothing."""
        for storage in set(storages_of(results)).difference(given):
            if storage not in self.gradients and storage not in self._checkpointed:
                self.activations.add(storage)

    def note_saved(self, saved: Iterable[Any]) -> list[UntypedStorage]:
        """Gives those that are activations."""
        storages = list(filter(self.activations.__contains__, storages_of(saved)))
        for storage in storages:
            self._saved_activations.add(storage)
        return storages

    def note_tangents(self, tangents: Sequence[Any], are_taken_over: bool) -> None:
        """If the routine takes them over, its own peak has them."""
        self.find_large_gradients()
        for tangent in tangents:
            self._large_gradients.remove(id(tangent))
        self.note_results(tangents, ())
        for storage in storages_of(tangents) if are_taken_over else ():
            self.activations.remove(storage)

    def note_gradients(self, gradients: Iterable[Any]) -> None:
        """Autograd adds a tied weight's next gradient in place only if Python has never asked for the first
        one's storage."""
        for gradient in gradients:
            if self.is_large_gradient(gradient):
                self._large_gradients.add(gradient)
            elif self._is_gradient(gradient):
                self._add_gradient(gradient)
            else:
                self.note_results([gradient], ())

    def find_large_gradients(self) -> None:
        for weight in list(self._large_weights):
            self._add_gradient(weight.grad)

    def is_large_gradient(self, value: Any) -> bool:
        return self._is_gradient(value) and self._is_large(value) and 0 not in value.stride()

    def _is_gradient(self, value: Any) -> bool:
        """Of a weight."""
        return isinstance(value, Tensor) and not value.is_nested and value.shape in self._shapes

    def _is_large(self, tensor: Tensor) -> bool:
        return is_plain(tensor) and tensor.nbytes > _LARGE_AMONG_WEIGHTS * self.weight_bytes > 0

    def _add_gradient(self, gradient: Tensor | None) -> None:
        for storage in storages_of([gradient]):
            self.activations.remove(storage)
            self.gradients.add(storage)
