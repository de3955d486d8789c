"""Prints the ratios of training steps under graphkiln without kernels and aot_eager, which only traces.

Usage: training.py BINARY [MODEL ...]
Each backend has its own process. They take turns step by step, so that a machine's drift hits both alike.
"""

import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
import transformers

from architectures import TEXT_MODELS, random_input
from common import QUICK, header, row
from workers import profiled_peak

LAUNCHES, STEPS = (1, 1) if QUICK else (3, 10)
MODELS = ("gpt2",) if QUICK else ("bert", "gpt2", "llama", "resnet", "mobilenet_v2")


class Job:
    current: "Job"  # A worker's own.

    def __init__(self, name: str, backend: str | None) -> None:
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(name, **TEXT_MODELS.get(name, {}))
        self.model = transformers.AutoModel.from_config(config).train()
        options: Any = {"fusion": False, "cache": "bypass"} if backend == "graphkiln" else None
        self.forward = torch.compile(self.model, backend=backend, options=options) if backend else self.model
        self.batch = random_input(name)


def start(name: str, backend: str | None) -> None:
    Job.current = Job(name, backend)


def step() -> float:
    job = Job.current
    job.model.zero_grad()
    began = time.perf_counter()
    job.forward(job.batch).last_hidden_state.sin().mean().backward()
    return time.perf_counter() - began


def peak_bytes() -> int:
    """Of the tensors that a step makes, by PyTorch's own record of its allocations."""
    Job.current.model.zero_grad()
    return profiled_peak(step)


def gradients() -> torch.Tensor:
    return torch.cat([p.grad.flatten()[::101] for p in Job.current.model.parameters() if p.grad is not None])


def launch(name: str) -> tuple[float, float, float, float]:
    """Ratios of the first step, the later ones and the peak; then the largest difference of a gradient."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:

        def ratio(measure: Any) -> float:
            return float(ours.submit(measure).result() / theirs.submit(measure).result())

        ours.submit(start, name, "graphkiln").result()
        theirs.submit(start, name, "aot_eager").result()
        first, *later = (ratio(step) for _ in range(1 + STEPS))
        difference = ours.submit(gradients).result() - theirs.submit(gradients).result()
        return first, statistics.median(later), ratio(peak_bytes), float(difference.abs().max())


if __name__ == "__main__":
    os.environ["GRAPHKILN_BINARY"] = sys.argv[1]
    header("model", "first step", "later steps", "peak memory", "gradients differ by")
    for model in sys.argv[2:] or MODELS:
        *ratios, differences = zip(*(launch(model) for _ in range(LAUNCHES)), strict=True)
        row(model, *map(statistics.median, ratios), f"{max(differences):g}")
