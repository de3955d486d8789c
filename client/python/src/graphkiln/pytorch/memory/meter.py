"""Measures what a step really holds, which shows the job's own code and what no plan knows of an op."""

import contextlib
import ctypes
import functools
import threading
import time
from collections.abc import Callable, Iterator

import torch

from graphkiln.pytorch.compat import compile_callbacks

_SHORTEST_PAUSE, _SAMPLES_OF_LONG_STEP, _LONGEST_STEP = 0.0005, 2000, 600


class _HeapCounts(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


@functools.cache
def _heap_reader() -> Callable[[], int]:
    """PyTorch counts its CPU tensors only for the profiler, but glibc does from version 2.33 on."""
    if not hasattr(library := ctypes.PyDLL(None), "mallinfo2"):
        return int
    library.mallinfo2.restype = _HeapCounts

    def read() -> int:
        counts = library.mallinfo2().counts
        return int(counts[4] + counts[7])  # Mapped on their own, and in use in the heap.

    return read


class Meter:
    """A thread takes samples until `stop`, or until `is_needed` says no. Compiling does not count."""

    def __init__(self, device: torch.device, is_needed: Callable[[], bool]) -> None:
        self._read = _heap_reader() if device.type == "cpu" else lambda: torch.cuda.memory_allocated(device)
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._zero, self._most, self._pauses = self._read(), 0, 0
        compile_callbacks.register_start_callback(self._pause)
        compile_callbacks.register_end_callback(self._resume)
        threading.Thread(target=self._watch, args=(is_needed,), name="graphkiln meter", daemon=True).start()

    def lap(self) -> int:
        """The most growth that was seen since the last lap."""
        now = self.growth()
        with self._lock:
            most, self._most = self._most, now
        return most

    def stop(self) -> None:
        self._stopped.set()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._pause()
        try:
            yield
        finally:
            self._resume()

    def _pause(self, *_: object) -> None:
        with self._lock:
            self._zero -= 0 if self._pauses else self._read()
            self._pauses += 1

    def _resume(self, *_: object) -> None:
        with self._lock:
            self._zero += self._read() if self._pauses == 1 else 0
            self._pauses = max(self._pauses - 1, 0)

    def growth(self) -> int:
        with self._lock:
            now = 0 if self._pauses else self._read() - self._zero
            self._most = max(self._most, now)
            return now

    def _watch(self, is_needed: Callable[[], bool]) -> None:
        began, seconds = time.monotonic(), 0.0
        while not self._stopped.wait(max(_SHORTEST_PAUSE, seconds / _SAMPLES_OF_LONG_STEP)):
            if (seconds := time.monotonic() - began) > _LONGEST_STEP or not is_needed():
                break
            self.growth()
        with contextlib.suppress(ValueError):  # torch.compiler.reset() has removed them.
            compile_callbacks.remove_start_callback(self._pause)
            compile_callbacks.remove_end_callback(self._resume)
