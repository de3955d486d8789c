"""A job under one backend, in a process of its own, and what can be measured there."""

import ctypes
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

import jobs

LIBC, M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = ctypes.CDLL(None), -1, -3


class HeapFigures(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = tuple((name, ctypes.c_size_t) for name in names.split())


def mapped_bytes() -> int:
    return int(ctypes.CFUNCTYPE(HeapFigures)(("mallinfo2", LIBC))().hblkhd)


class Worker:
    current: "Worker"

    def __init__(self, name: str, backend: str, options: Any, cache: str, is_timed: bool) -> None:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, XDG_CACHE_HOME=cache)
        if not is_timed:  # Until the peak is measured, a freed tensor leaves at once.
            LIBC.mallopt(M_MMAP_THRESHOLD, 64 << 10)
        self.model, self.loss_of = jobs.make(name)
        self.mapped_at_start = mapped_bytes()
        self.forward: Callable[..., Any] = self.model
        if backend != "eager":
            only_dynamo = backend == "dynamo"
            self.forward = torch.compile(
                self.model, backend="eager" if only_dynamo else backend, options=options or None
            )
        Worker.current = self


@contextmanager
def in_process(
    name: str, backend: str, options: Any = None, cache: str = "", is_timed: bool = False
) -> Iterator[ProcessPoolExecutor]:
    """Its caches are empty, unless it is given the folder of earlier ones."""
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as empty,
        ProcessPoolExecutor(1, spawn, Worker, (name, backend, options, cache or empty, is_timed)) as process,
    ):
        yield process


def step() -> float:
    worker = Worker.current
    worker.model.zero_grad()
    began = time.perf_counter()
    worker.loss_of(worker.forward).backward()
    return time.perf_counter() - began


def start_seconds() -> float:
    """What the first two steps take beyond two later ones. Some models make Dynamo compile in both."""
    first, second, *later = (step() for _ in range(5))
    return first + second - 2 * statistics.median(later)


def peak_bytes() -> int:
    """Once, after the first step. It then puts glibc's thresholds where they settle in a long job."""

    def highest() -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    Worker.current.model.zero_grad()
    kept = mapped_bytes() - Worker.current.mapped_at_start  # Or a backend could hide its memory in an arena.
    LIBC.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # The mark falls to what is resident now.
    before = highest()
    step()
    peak = kept + highest() - before
    LIBC.mallopt(M_MMAP_THRESHOLD, 32 << 20)
    LIBC.mallopt(M_TRIM_THRESHOLD, 64 << 20)
    return peak


def allocated_peak() -> int:
    """Of the tensors that a step makes, by PyTorch's own record of its allocations."""
    Worker.current.model.zero_grad()
    return profiled_peak(step)


def profiled_peak(run: Callable[[], object]) -> int:
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    assert profile.kineto_results
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes: list[int] = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return max(itertools.accumulate(changes))


def weight_bytes() -> int:
    return sum(each.nbytes for each in Worker.current.model.parameters())


def gradients(model: torch.nn.Module) -> torch.Tensor:
    return torch.cat(
        [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in model.parameters()]
    )
