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
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import torch
import torchvision
import transformers

import training

STEPS = 16
TEXT_MODELS, IMAGE_MODELS = ("bert", "gpt2", "llama"), ("resnet50", "mobilenet_v3_large")
BACKENDS = ("eager", "inductor", "graphkiln")
LIBRARY_CALLS = re.compile(r"::(b?mm|addmm|_linear_pointwise|\w*convolution\w*|\w*flash_attention\w*)$")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def build(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    torch.manual_seed(0)
    if name in IMAGE_MODELS:
        return torchvision.models.get_model(name), torch.randn(training.BATCH, 3, 224, 224)
    config = transformers.AutoConfig.for_model(name, **training.MODELS[name], num_key_value_heads=2)
    model = transformers.AutoModel.from_config(config, attn_implementation="eager")
    return model.train(), torch.randint(1000, (training.BATCH, 128))


class Worker:
    current: "Worker"

    def __init__(self, name: str, backend: str, cache: str) -> None:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, XDG_CACHE_HOME=cache)
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)  # Where glibc's thresholds settle in a long job.
        libc.mallopt(M_TRIM_THRESHOLD, 64 << 20)
        self.model, self.batch = build(name)
        for module in self.model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
        self.forward = self.model if backend == "eager" else torch.compile(self.model, backend=backend)
        Worker.current = self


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


def gradient_error() -> float:
    def gradients(model: torch.nn.Module) -> torch.Tensor:
        return torch.cat(
            [(p.detach() * 0 if p.grad is None else p.grad).flatten() for p in model.parameters()]
        )

    worker = Worker.current
    exact = copy.deepcopy(worker.model).double()
    train(exact, exact, worker.batch.double() if worker.batch.is_floating_point() else worker.batch)
    return float((gradients(worker.model) - gradients(exact)).norm() / gradients(exact).norm())


def compare(name: str) -> float:
    """Prints a row, and gives the step over that of the faster peer."""
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        caches = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in BACKENDS]
        pools = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, Worker, (name, backend, cache)))
            for backend, cache in zip(BACKENDS, caches, strict=True)
        ]

        def each(measure: Callable[[], float]) -> list[float]:
            return [pool.submit(measure).result() for pool in pools]

        first, *later = (each(step) for _ in range(1 + STEPS))
        shares, errors = each(share_of_libraries), each(gradient_error)
    of_eager, of_inductor = (statistics.median(times[2] / times[peer] for times in later) for peer in (0, 1))
    cells = [of_eager, of_inductor, shares[0], shares[2] * of_eager, first[2] / first[1]]
    print(
        f"| {name} | {' | '.join(f'{cell:.2f}' for cell in cells)} | {errors[2] / max(errors[:2]):.2f} |",
        flush=True,
    )
    return max(of_eager, of_inductor)


def main(names: Iterable[str]) -> None:
    steps = "step / eager's | / Inductor's | eager's floor | our floor"
    print(f"| model | {steps} | first step / Inductor's | error / the larger |")
    print("| --- " * 7 + "|")
    ratios = [compare(name) for name in names]
    print(f"\nOver the faster peer, geometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    os.environ["GRAPHKILN_BINARY"] = sys.argv[1]
    main(sys.argv[2:] or TEXT_MODELS + IMAGE_MODELS)
