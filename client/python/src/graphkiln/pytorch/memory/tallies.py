"""Counts of bytes that fall by themselves as what they count is freed."""

import weakref

from torch import Tensor, UntypedStorage


class Sum:
    """Bytes that may also count in a larger sum. Any thread may free some, so each method first settles its
    own state in one statement."""

    def __init__(self, within: "Sum | None" = None) -> None:
        self.total, self._within = 0, within

    def shift(self, count: int) -> None:
        self.total, within = self.total + count, self._within
        if within:
            within.shift(count)

    def move_to(self, within: "Sum | None") -> None:
        old, total, self._within = self._within, self.total, within
        if old:
            old.shift(-total)
        if within:
            within.shift(total)


class Tally(Sum):
    """The bytes of some storages, for as long as each lives."""

    def __init__(self, within: Sum | None = None) -> None:
        super().__init__(within)
        self._bytes: dict[weakref.ref[UntypedStorage], int] = {}

    def __contains__(self, storage: UntypedStorage) -> bool:
        return weakref.ref(storage) in self._bytes

    def add(self, storage: UntypedStorage) -> None:
        # An absent tangent's zeros cannot be resized, and take no memory.
        if storage.resizable() and storage not in self:
            self._bytes[weakref.ref(storage, self._forget)] = storage.nbytes()
            self.shift(storage.nbytes())

    def remove(self, storage: UntypedStorage) -> None:
        self._forget(weakref.ref(storage))

    def _forget(self, reference: "weakref.ref[UntypedStorage]") -> None:
        self.shift(-self._bytes.pop(reference, 0))


class TensorTally(Sum):
    """The bytes of some tensors, whose storages it leaves alone."""

    def __init__(self, within: Sum) -> None:
        super().__init__(within)
        self._bytes: dict[int, tuple[weakref.ref[Tensor], int]] = {}

    def add(self, tensor: Tensor) -> None:
        self.remove(key := id(tensor))
        self._bytes[key] = weakref.ref(tensor, lambda _: self.remove(key)), tensor.nbytes
        self.shift(tensor.nbytes)

    def remove(self, key: int) -> None:
        """By its `id`."""
        self.shift(-self._bytes.pop(key, (None, 0))[1])
