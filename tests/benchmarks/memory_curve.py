"""Trades memory for time in three ways, and draws each step's time against its peak, both over eager's.

Usage: memory_curve.py BINARY [MODEL ...]
Each setting has its own process, which takes turns with eager's step by step.
"""

import multiprocessing
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from matplotlib import pyplot
from torch._dynamo.exc import BackendCompilerFailed
from torch.utils.checkpoint import checkpoint

from common import QUICK, folder_for, header, row
from training import STEPS, Job, peak_bytes, start, step

Point = tuple[float, float]


def with_budget(budget: int | None) -> None:
    options = {"fusion": False, "cache": "bypass", "memory_budget": budget}
    Job.current.forward = torch.compile(Job.current.model, backend="graphkiln", options=options)  # type: ignore[arg-type]


def with_inductor(fraction: float) -> None:
    torch._functorch.config.activation_memory_budget = fraction
    Job.current.forward = torch.compile(Job.current.model)


def with_checkpoints(fraction: float) -> None:
    """Of the blocks, the first ones are checkpointed."""
    modules = Job.current.model.modules()
    kinds = ("Block", "BertLayer", "DecoderLayer", "BottleNeckLayer", "InvertedResidual")
    blocks = [module for module in modules if type(module).__name__.endswith(kinds)]
    for block in blocks[: round(fraction * len(blocks))]:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)


def settings(eager_peak: int) -> Iterator[tuple[str, str, Callable[[], None]]]:
    yield "graphkiln", "default", partial(with_budget, None)
    for share in (0.2,) if QUICK else (0.75, 0.5, 0.4, 0.3, 0.2):
        yield "graphkiln", f"{share} of eager's bytes", partial(with_budget, int(share * eager_peak))
    for share in (1,) if QUICK else (0.33, 0.67, 1):
        yield "torch.utils.checkpoint", f"{share} of the blocks", partial(with_checkpoints, share)
    for share in (0.5,) if QUICK else (1, 0.5, 0.2):
        yield "Inductor", f"activation_memory_budget {share}", partial(with_inductor, share)


def curves(model: str) -> dict[str, list[Point]]:
    spawn, found = multiprocessing.get_context("spawn"), dict[str, list[Point]]()
    with ProcessPoolExecutor(1, spawn, start, (model, None)) as eager:
        eager_peak = eager.submit(peak_bytes).result()
        for way, setting, apply in settings(eager_peak):
            with ProcessPoolExecutor(1, spawn, start, (model, None)) as other:
                other.submit(apply).result()
                if refusal := other.submit(first_step).result():
                    row(model, way, setting, refusal, "")
                    continue
                times = [other.submit(step).result() / eager.submit(step).result() for _ in range(STEPS)]
                peak, time = other.submit(peak_bytes).result() / eager_peak, statistics.median(times)
            found.setdefault(way, []).append((peak, time))
            row(model, way, setting, peak, time)
    return found


def first_step() -> str | None:
    try:
        step()
    except BackendCompilerFailed as error:
        if "memory_budget" not in str(error):
            raise
        return "no plan"
    return None


if __name__ == "__main__":
    os.environ["GRAPHKILN_BINARY"] = sys.argv[1]
    models = sys.argv[2:] or (["gpt2"] if QUICK else ["gpt2", "resnet"])
    figure, [plots] = pyplot.subplots(1, len(models), figsize=(5 * len(models), 3.5), squeeze=False)
    header("model", "way", "setting", "peak", "step")
    for model, plot in zip(models, plots, strict=True):
        for way, points in curves(model).items():
            plot.plot(*zip(*sorted(points), strict=True), marker="o", label=way)
        plot.set(title=model, xlabel="peak memory / eager's", ylabel="step time / eager's")
        plot.legend()
    figure.tight_layout()
    figure.savefig(folder_for(sys.argv[1]) / "memory_curve.png")
    print("\n![A step's time against its peak](memory_curve.png)")
