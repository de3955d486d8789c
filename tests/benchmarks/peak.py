"""Prints the peak memory of a training step in MiB, as the operating system sees it, beside the planner's.

Usage: peak.py BINARY [MODEL ...]
Each setting has its own process. The budget is half of eager's peak.
"""

import hashlib
import logging
import os
import sys
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple

from common import QUICK, header, row
from workers import Worker, gradients, in_process, peak_bytes, step

MIB, TIMED_STEPS = 1 << 20, 1 if QUICK else 5
MODELS = ("gpt2",) if QUICK else ("bert", "gpt2", "llama", "resnet50", "mobilenet_v3")


class Measured(NamedTuple):
    peak: int
    predicted: int
    seconds: float
    gradients: bytes  # Their hash.


def measure() -> Measured:
    model, logger, log = Worker.current.model, logging.getLogger("graphkiln"), BufferingHandler(10_000)
    logger.addHandler(log)
    logger.addHandler(logging.lastResort or log)  # Warnings still show.
    logger.setLevel(logging.INFO)
    logger.propagate = False

    step()
    step()  # Under a budget, this one gets the plans that the rest will run.
    peak = peak_bytes()
    predicted = max((record.plan.peak_bytes for record in log.buffer if hasattr(record, "plan")), default=0)
    seconds = min(step() for _ in range(TIMED_STEPS))
    digest = hashlib.sha256(gradients(model).numpy().tobytes()).digest()
    return Measured(round(peak / MIB), round(predicted / MIB), seconds, digest)


def run(name: str, backend: str, **options: Any) -> Measured:
    with in_process(name, backend, options) as process:
        return process.submit(measure).result()


def compare(name: str) -> tuple[float, bool]:
    """Prints a row. Without kernels: a step within the budget over eager's, and if gradients are eager's."""
    eager, inductor, fused = (run(name, backend) for backend in ("eager", "inductor", "graphkiln"))
    budget = eager.peak * (0.9 if QUICK else 0.5)  # A single layer leaves little to recompute.
    fused_within = run(name, "graphkiln", memory_budget=int(budget * MIB))
    plain = run(name, "graphkiln", fusion=False)
    plain_within = run(name, "graphkiln", fusion=False, memory_budget=int(budget * MIB))
    pairs = [figure for each in (fused_within, plain, plain_within) for figure in (each.peak, each.predicted)]
    row(name, eager.peak, inductor.peak, fused.peak, f"{budget:g}", *pairs)
    return plain_within.seconds / eager.seconds, eager.gradients == plain.gradients == plain_within.gradients


if __name__ == "__main__":
    os.environ["GRAPHKILN_BINARY"] = sys.argv[1]
    planned = ("within it", "predicted", "without kernels", "predicted", "within the budget", "predicted")
    header("model", "eager", "Inductor", "graphkiln", "budget", *planned)
    times, are_equal = zip(*map(compare, sys.argv[2:] or MODELS), strict=True)
    print(f"\nWithout kernels, gradients are eager's bit for bit on {sum(are_equal)} of {len(times)} models,")
    print(f"and a step within the budget takes {min(times):.2f} to {max(times):.2f} of eager's time.")
