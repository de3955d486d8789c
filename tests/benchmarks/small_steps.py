"""Times work so small that Python decides it, eagerly, under Inductor and under graphkiln.

Usage: small_steps.py BINARY
Each backend has its own process and empty caches, and they take turns.
"""

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

from common import QUICK, header, row

BACKENDS = ("eager", "inductor", "graphkiln")
TURNS, STEPS, TOKENS = (1, 2, 4) if QUICK else (31, 100, 150)


def compile_with(backend: str, function: Any) -> Any:
    return function if backend == "eager" else torch.compile(function, backend=backend)


def training(backend: str) -> Callable[[], None]:
    layer = nn.TransformerEncoderLayer(64, 4, 256, 0.0, batch_first=True)
    model, batch = compile_with(backend, nn.TransformerEncoder(layer, 2)), torch.randn(4, 16, 64)

    def work() -> None:
        for _ in range(STEPS):
            model.zero_grad()
            model(batch).square().mean().backward()

    return work


def generating(backend: str) -> Callable[[], None]:
    config = LlamaConfig(
        vocab_size=1000, hidden_size=64, intermediate_size=256, num_hidden_layers=2, num_attention_heads=4
    )
    model: Any = LlamaForCausalLM(config).eval()
    model.forward = compile_with(backend, model.forward)
    prompt = torch.randint(3, 1000, (1, 8))

    def work() -> None:
        model.generate(prompt, min_new_tokens=TOKENS, max_new_tokens=TOKENS, do_sample=False, pad_token_id=0)

    return work


JOBS = {"a training step": training, f"{TOKENS} tokens of `generate`": generating}
_work: list[Callable[[], None]] = []


def prepare(job: str, backend: str, cache: str) -> None:
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, XDG_CACHE_HOME=cache)
    torch.manual_seed(0)
    _work.append(JOBS[job](backend))


def seconds() -> float:
    began = time.perf_counter()
    _work[0]()
    return time.perf_counter() - began


def compare(job: str) -> None:
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        caches = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in BACKENDS]
        pools = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, prepare, (job, backend, cache)))
            for backend, cache in zip(BACKENDS, caches, strict=True)
        ]
        _, *turns = ([pool.submit(seconds).result() for pool in pools] for _ in range(1 + TURNS))
    row(job, *(statistics.median(times[2] / times[peer] for times in turns) for peer in (0, 1)))


if __name__ == "__main__":
    os.environ["GRAPHKILN_BINARY"] = sys.argv[1]
    header("work", "time / eager's", "/ Inductor's")
    for name in JOBS:
        compare(name)
