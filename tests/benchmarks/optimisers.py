"""Times a compiled optimiser's step beside PyTorch's fused op and beside Inductor.

Usage: optimisers.py BINARY
All three have parameters of their own in one process, and take turns.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from common import QUICK, header, row

TURNS, WIDTH, LAYERS = (2, 64, 1) if QUICK else (31, 768, 6)

Weights = list[nn.Parameter]


def make_weights() -> Weights:
    torch.manual_seed(0)
    layers = nn.Sequential(*(nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH) for _ in range(LAYERS)))
    weights = list(layers.parameters())
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    return weights


def adamw(weights: Weights, **form: Any) -> Callable[[], Any]:
    return torch.optim.AdamW(weights, **form).step


def sgd(weights: Weights, **form: Any) -> Callable[[], Any]:
    return torch.optim.SGD(weights, momentum=0.9, **form).step


def clipping(weights: Weights, **_: Any) -> Callable[[], Any]:
    """It has no fused op, so its peer is the `_foreach` form in eager mode."""
    return lambda: nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)


JOBS: dict[str, tuple[Callable[..., Callable[[], Any]], dict[str, bool]]] = {
    "AdamW": (adamw, {}),
    "AdamW, `foreach=True`": (adamw, {"foreach": True}),
    "SGD with momentum": (sgd, {}),
    "`clip_grad_norm_`": (clipping, {}),
}


def seconds(step: Callable[[], Any]) -> float:
    began = time.perf_counter()
    step()
    return time.perf_counter() - began


def compare(job: str) -> None:
    make, form = JOBS[job]
    torch.compiler.reset()
    steps = [make(make_weights(), fused=True)]
    for backend in ("inductor", "graphkiln"):
        step = make(make_weights(), **form)
        step()  # The first makes the state, and would be a graph of its own.
        steps.append(torch.compile(step, backend=backend))
    turns = [list(map(seconds, steps)) for _ in range(2 + TURNS)][2:]
    row(job, *(statistics.median(times[2] / times[peer] for times in turns) for peer in (0, 1)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(GRAPHKILN_BINARY=sys.argv[1], TORCHINDUCTOR_CACHE_DIR=cache, XDG_CACHE_HOME=cache)
        header("step", "time / `fused=True`'s", "/ Inductor's")
        for name in JOBS:
            compare(name)
