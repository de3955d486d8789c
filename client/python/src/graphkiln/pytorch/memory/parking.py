"""Moves saved tensors out of the way, when a step turns out larger than the ones that it was planned by."""

import ctypes
import tempfile
from collections.abc import Iterable

from torch import UntypedStorage


def _bytes_of(storage: UntypedStorage) -> memoryview:
    return memoryview((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()))


class Parked:
    """A GPU's go to the host's memory, and the host's to a file that has no name."""

    def __init__(self, storages: Iterable[UntypedStorage]) -> None:
        self._storages = [(each, each.nbytes()) for each in storages if each.resizable() and each.nbytes()]
        self.bytes = sum(size for _, size in self._storages)
        self._copies = {each: each.cpu() for each, _ in self._storages if each.device.type != "cpu"}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.writelines(_bytes_of(each) for each, _ in self._storages if each not in self._copies)
        self._file.seek(0)  # A full disk shows by now, while all is still in memory.
        for storage, _ in self._storages:
            storage.resize_(0)

    def restore(self) -> None:
        with self._file:
            for storage, size in self._storages:
                storage.resize_(size)
                if storage in self._copies:
                    storage.copy_(self._copies.pop(storage))
                else:
                    self._file.readinto(_bytes_of(storage))
