"""Starts jobs that have run before: under Dynamo alone, under Inductor with its cache, and under graphkiln.

Usage: restart_times.py BINARY [JOB ...]
Each start is a new process, and the backends take turns.
"""

import functools
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from common import QUICK, header, row
from jobs import AS_WRITTEN
from workers import Worker, in_process, start_seconds, step

TURNS = 1 if QUICK else 3


@contextmanager
def shared_server(binary: str, folder: str) -> Iterator[dict[str, str]]:
    """Gives the options that reach it."""
    tokens = Path(folder, "tokens")
    tokens.write_text(f"jobs {secrets.token_hex()}")
    flags = ["--listen=127.0.0.1:0", "--metrics-listen=off", "--log-level=off", f"--token-file={tokens}"]
    with subprocess.Popen([binary, "serve", *flags], stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            yield {"server": server.stdout.readline().split()[-1], "token_file": str(tokens)}
        finally:
            server.terminate()


def start(name: str, backend: str, options: Any = None, cache: str = "") -> float:
    with in_process(name, backend, options, cache) as process:
        return process.submit(start_seconds).result()


def compare(binary: str, name: str) -> list[float]:
    with tempfile.TemporaryDirectory() as cache, shared_server(binary, cache) as shared:
        settings: Any = [("dynamo",), ("inductor", None, cache), ("graphkiln", shared)]
        turns = [[start(name, *each) for each in settings] for _ in range(1 + TURNS)]
    dynamo, inductor, ours = map(statistics.median, zip(*turns[1:], strict=True))
    return [dynamo, ours / dynamo, ours / inductor, ours / turns[0][2]]


def call(model: Any, *inputs: Any) -> Any:
    return model(*inputs)


def save_ahead(path: str) -> None:
    def save(*inputs: Any) -> None:
        compiled: Any = torch.compile(call, backend="graphkiln", fullgraph=True)
        compiled.aot_compile(((Worker.current.model, *inputs), {})).save_compiled_function(path)

    Worker.current.loss_of(save)


def load_ahead(path: str) -> tuple[float, float]:
    """The seconds to load, and those of the first step beyond a later one's."""
    worker, began = Worker.current, time.perf_counter()
    with open(path, "rb") as file:
        worker.forward = functools.partial(torch.compiler.load_compiled_function(file), worker.model)
    loading = time.perf_counter() - began
    first, *later = (step() for _ in range(6))
    return loading, first - statistics.median(later)


def ahead_of_time(name: str) -> None:
    header("job", "loading `aot_compile`'s file (s)", "first step beyond a later one (s)")
    with tempfile.NamedTemporaryFile() as file:
        for action in (save_ahead, load_ahead):
            with in_process(name, "eager") as process:
                figures = process.submit(action, file.name).result()
    row(name, *figures or ())


def main(binary: str, names: Iterable[str]) -> None:
    header("job", "Dynamo alone (s)", "restart / Dynamo's", "/ Inductor's", "/ our cold start")
    rows = []
    for name in names:
        rows.append(compare(binary, name))
        row(name, *rows[-1])
    row("geometric mean", *map(statistics.geometric_mean, zip(*rows, strict=True)))
    print()
    ahead_of_time("mobilenet_v2")


if __name__ == "__main__":
    os.environ.update(GRAPHKILN_BINARY=sys.argv[1], GRAPHKILN_TRUST_SERVER="1")
    main(sys.argv[1], sys.argv[2:] or (["smollm"] if QUICK else AS_WRITTEN))
