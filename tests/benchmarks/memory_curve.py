"""Trades memory for time in three ways, and draws each step's time against its peak, both over eager's.

Usage: memory_curve.py BINARY [JOB ...]
Each setting has its own process, which takes turns with eager's step by step.
"""

import os
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial

import torch
from matplotlib import pyplot
from torch._dynamo.exc import BackendCompilerFailed
from torch.utils.checkpoint import checkpoint

from common import QUICK, folder_for, header, row
from graphkiln import MemoryBudgetError
from jobs import ROOMY, blocks_of
from workers import Worker, allocated_peak, in_process, step, weight_bytes

Point = tuple[float, float]
STEPS = 1 if QUICK else 3


def with_budget(budget: int | None) -> None:
    worker = Worker.current
    worker.forward = torch.compile(worker.model, backend="graphkiln", options={"memory_budget": budget})  # type: ignore[dict-item]


def with_inductor(fraction: float) -> None:
    torch._functorch.config.activation_memory_budget = fraction
    Worker.current.forward = torch.compile(Worker.current.model)


def with_checkpoints() -> None:
    for block in blocks_of(Worker.current.model):
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)


def settings(eager_peak: int) -> Iterator[tuple[str, str, Callable[[], None]]]:
    yield "graphkiln", "no budget", partial(with_budget, None)
    for share in (0.9,) if QUICK else (0.4, 0.3, 0.2):
        yield "graphkiln", f"{share} of eager's bytes", partial(with_budget, int(share * eager_peak))
    yield "torch.utils.checkpoint", "every block", with_checkpoints
    for share in (0.5,) if QUICK else (1, 0.5, 0.2):
        yield "Inductor", f"activation_memory_budget {share}", partial(with_inductor, share)


def warm_up() -> int | None:
    """Gives what a refusal says that the step needs. Some models make Dynamo compile in their second step."""
    try:
        for _ in range(3):
            step()
    except (BackendCompilerFailed, MemoryBudgetError) as error:
        if not (needed := re.search(r"the smallest found needs (\d+)", str(error))):
            raise
        return int(needed[1])
    return None


def curves(job: str) -> dict[str, list[Point]]:
    found: dict[str, list[Point]] = {}
    cache = str(
        folder_for(sys.argv[1]) / "caches"
    )  # They may stay for the next run, since no start is timed.
    with in_process(job, "eager", is_timed=True) as eager:
        eager_peak = eager.submit(allocated_peak).result()
        activations = 1 - eager.submit(weight_bytes).result() / eager_peak
        row(job, "eager", f"{eager_peak >> 20} MiB, {activations:.0%} of it activations", 1.0, 1.0)
        for way, setting, apply in settings(eager_peak):
            with in_process(job, "eager", cache=cache, is_timed=True) as other:
                other.submit(apply).result()
                if needed := other.submit(warm_up).result():
                    row(job, way, setting, f"needs {needed / eager_peak:.2f}", "")
                    continue
                peak = other.submit(allocated_peak).result() / eager_peak
                time = statistics.median(
                    other.submit(step).result() / eager.submit(step).result() for _ in range(STEPS)
                )
            found.setdefault(way, []).append((peak, time))
            row(job, way, setting, peak, time)
    return found


if __name__ == "__main__":
    os.environ["GRAPHKILN_BINARY"] = sys.argv[1]
    chosen = [job for job in ROOMY if job.startswith(tuple(sys.argv[2:] or ["minilm" if QUICK else ""]))]
    figure, [plots] = pyplot.subplots(1, len(chosen), figsize=(3.6 * len(chosen), 3.4), squeeze=False)
    header("job", "way", "setting", "peak", "step")
    for job, plot in zip(chosen, plots, strict=True):
        for way, points in curves(job).items():
            plot.plot(*zip(*sorted(points), strict=True), marker="o", label=way)
        plot.set(title=job, xlabel="peak memory / eager's", ylabel="step time / eager's", xlim=0, ylim=0)
    plots[0].legend()
    figure.tight_layout()
    figure.savefig(folder_for(sys.argv[1]) / "memory_curve.png")
    print("\n![A step's time against its peak](memory_curve.png)")
