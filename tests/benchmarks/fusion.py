"""Trains jobs as people write them: eagerly, under Inductor at its default and its best, and under graphkiln.

Usage: fusion.py BINARY [JOB ...]
The four take turns step by step, so that a machine's drift hits all alike.
"""

import os
import re
import statistics
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack

import torch

from common import QUICK, header, row
from jobs import AS_WRITTEN, switch_dropout_off
from workers import Worker, gradients, in_process, peak_bytes, step

TURNS = 1 if QUICK else 11
SETTINGS = (
    ("eager", None),
    ("inductor", None),
    ("inductor", {"max_autotune": True, "auto_chunker.enable": True}),
    ("graphkiln", None),
)
PRODUCTS = re.compile(r"::(b?mm|addmm|product|_linear_pointwise|\w*convolution\w*)$|attention|depthwise")


def share_of_products() -> float:
    """Of a step's time: matrix products, convolutions and attention."""
    shares = []
    for _ in range(3):
        with torch.autograd.profiler.profile() as profile:
            seconds = step()
        calls = (event for event in profile.key_averages() if PRODUCTS.search(event.key))
        shares.append(sum(event.self_cpu_time_total for event in calls) / 1e6 / seconds)
    return float(statistics.median(shares))


def gradient_error() -> float:
    """It leaves the model in float64."""
    worker = Worker.current
    switch_dropout_off(worker.model)
    step()
    rounded = gradients(worker.model)
    worker.model.double().zero_grad()
    worker.loss_of(worker.model).backward()
    exact = gradients(worker.model)
    return float((rounded - exact).norm() / exact.norm())


def compare(name: str) -> list[float]:
    with ExitStack() as stack:
        pools = [stack.enter_context(in_process(name, *setting)) for setting in SETTINGS]

        def each(measure: Callable[[], float]) -> list[float]:
            return [pool.submit(measure).result() for pool in pools]

        first, _, peaks = each(step), each(step), each(peak_bytes)
        turns = [each(step) for _ in range(1 + TURNS)][1:]
        share = pools[3].submit(share_of_products).result()
        errors = [pools[which].submit(gradient_error).result() for which in (0, 3)]
    steps = [statistics.median(times[3] / times[peer] for times in turns) for peer in range(3)]
    return [
        *steps,
        peaks[3] / peaks[1],
        peaks[3] / peaks[2],
        first[3] / first[1],
        share,
        errors[1] / errors[0],
    ]


def main(names: Iterable[str]) -> None:
    steps, peaks = ("step / eager's", "/ Inductor's", "/ its best"), ("peak / Inductor's", "/ its best")
    header("job", *steps, *peaks, "first step / Inductor's", "in products", "error / eager's")
    rows = []
    for name in names:
        rows.append(compare(name))
        row(name, *rows[-1])
    row("geometric mean", *map(statistics.geometric_mean, zip(*rows, strict=True)))


if __name__ == "__main__":
    os.environ["GRAPHKILN_BINARY"] = sys.argv[1]
    main(sys.argv[2:] or (["smollm"] if QUICK else AS_WRITTEN))
