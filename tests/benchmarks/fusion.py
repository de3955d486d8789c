"""Trains small models eagerly, under Inductor and under graphkiln, and prints what kernels gain.

Usage: fusion.py BINARY [MODEL ...]
Each backend has its own process and empty caches. They take turns step by step, so that a machine's drift
hits all alike. Dropout is off, so that gradients can be held against a run in float64.
"""

import copy
import ctypes
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from architectures import build, random_input
from common import QUICK, header, row

STEPS = 1 if QUICK else 16
MODELS = ("gpt2",) if QUICK else ("bert", "gpt2", "llama", "resnet50", "mobilenet_v3")
BACKENDS = ("eager", "inductor", "graphkiln")
LIBRARY_CALLS = re.compile(r"::(b?mm|addmm|_linear_pointwise|\w*convolution\w*|\w*flash_attention\w*)$")
LIBC, M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = ctypes.CDLL(None), -1, -3


def settle_heap() -> None:
    """Puts glibc's thresholds where they settle in a long job."""
    LIBC.mallopt(M_MMAP_THRESHOLD, 32 << 20)
    LIBC.mallopt(M_TRIM_THRESHOLD, 64 << 20)


class Worker:
    current: "Worker"

    def __init__(self, name: str, backend: str, options: Any, mapped_from: int | None, cache: str) -> None:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, XDG_CACHE_HOME=cache)
        if mapped_from:
            LIBC.mallopt(M_MMAP_THRESHOLD, mapped_from)
        else:
            settle_heap()
        self.model, self.batch = build(name), random_input(name)
        for module in self.model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
        self.forward: Callable[..., torch.Tensor] = self.model
        if backend != "eager":
            self.forward = torch.compile(self.model, backend=backend, options=options or None)
        Worker.current = self


@contextmanager
def in_process(
    name: str, backend: str, options: Any = None, mapped_from: int | None = None
) -> Iterator[ProcessPoolExecutor]:
    """A fresh process with a `Worker`. Blocks from `mapped_from` bytes leave it as they are freed."""
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, spawn, Worker, (name, backend, options, mapped_from, cache)) as process,
    ):
        yield process


def train(model: torch.nn.Module, forward: Callable[..., torch.Tensor], batch: torch.Tensor) -> float:
    model.zero_grad()
    began = time.perf_counter()
    output = forward(batch)
    output = getattr(output, "last_hidden_state", output)
    (output * torch.linspace(-1, 1, output.shape[-1])).mean().backward()
    return time.perf_counter() - began


def step() -> float:
    worker = Worker.current
    return train(worker.model, worker.forward, worker.batch)


def share_of_libraries() -> float:
    """Of a step's time: matrix products, convolutions and fused attention, without their copies."""
    shares = []
    for _ in range(3):
        with torch.autograd.profiler.profile() as profile:
            seconds = step()
        calls = (event for event in profile.key_averages() if LIBRARY_CALLS.search(event.key))
        shares.append(sum(event.self_cpu_time_total for event in calls) / 1e6 / seconds)
    return float(statistics.median(shares))


def gradients(model: torch.nn.Module) -> torch.Tensor:
    return torch.cat(
        [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in model.parameters()]
    )


def gradient_error() -> float:
    worker = Worker.current
    exact = copy.deepcopy(worker.model).double()
    train(exact, exact, worker.batch.double() if worker.batch.is_floating_point() else worker.batch)
    return float((gradients(worker.model) - gradients(exact)).norm() / gradients(exact).norm())


def compare(name: str) -> float:
    """Prints a row, and gives the step over that of the faster peer."""
    with ExitStack() as stack:
        pools = [stack.enter_context(in_process(name, backend)) for backend in BACKENDS]

        def each(measure: Callable[[], float]) -> list[float]:
            return [pool.submit(measure).result() for pool in pools]

        first, *later = (each(step) for _ in range(1 + STEPS))
        shares, errors = each(share_of_libraries), each(gradient_error)
    of_eager, of_inductor = (statistics.median(times[2] / times[peer] for times in later) for peer in (0, 1))
    cells = [of_eager, of_inductor, shares[0], shares[2] * of_eager, first[2] / first[1]]
    row(name, *cells, errors[2] / max(errors[:2]))
    return max(of_eager, of_inductor)


def main(names: Iterable[str]) -> None:
    steps = ("step / eager's", "/ Inductor's", "eager's floor", "our floor")
    header("model", *steps, "first step / Inductor's", "error / the larger")
    ratios = [compare(name) for name in names]
    print(f"\nOver the faster peer, geometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    os.environ["GRAPHKILN_BINARY"] = sys.argv[1]
    main(sys.argv[2:] or MODELS)
