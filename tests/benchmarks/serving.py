"""Puts real servers under `graphkiln bench`: overload, a second thread, and the cost of a cache hit.

Usage: serving.py BINARY
"""

import json
import os
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from common import QUICK, header, row

PAIRS, PAIR_SECONDS, OVERLOAD_SECONDS = (1, 1, (1,)) if QUICK else (5, 4, (10, 40))
HIT_SECONDS, IDLE_SECONDS, IDLE_SERVERS = (1, 1, 1) if QUICK else (5, 30, 9)
COMPILES = ("--nodes=10000", "--cache=bypass")


class Server:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        self._pid = process.pid
        self.address, self._metrics = (process.stdout.readline().split()[-1] for _ in range(2))

    def bench(self, *flags: str) -> Any:
        command = [sys.argv[1], "bench", "--json", "--server", self.address, *flags]
        return json.loads(subprocess.check_output(command))

    def metric(self, series: str) -> float:
        with urllib.request.urlopen(self._metrics) as page:
            lines = page.read().decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"{series} "))

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self._pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1000


@contextmanager
def serve(*flags: str) -> Iterator[Server]:
    listen = ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]
    command = [sys.argv[1], "serve", *listen, "--log-level=off", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()


def throughput(threads: int) -> tuple[float, float]:
    """Compiles a second, and the cores that the generator took."""
    with serve(f"--threads={threads}") as server:
        report = server.bench(*COMPILES, "--concurrency=4", f"--duration={PAIR_SECONDS}")
    return report["ok_per_second"], report["generator_cpu_seconds"] / report["seconds"]


def scaling() -> float:
    pairs = [(throughput(1), throughput(2)) for _ in range(PAIRS)]
    ratios = [two / one for (one, _), (two, _) in pairs]
    generator = statistics.median(cores for _, (_, cores) in pairs)
    figure = f"{statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}"
    if (cores := len(os.sched_getaffinity(0))) - generator < 2:
        figure += f"; {statistics.median(ratios) * 2 / (cores - generator):.2f} without the generator's CPU"
    row("Compiles a second, two threads over one", figure)
    return statistics.median(one for (one, _), _ in pairs)


def overload(capacity: float) -> None:
    for seconds in OVERLOAD_SECONDS:
        with serve("--threads=1", "--max-queue=32", "--record=off") as server:
            flags = [f"--rate={10 * capacity}", f"--duration={seconds}", "--concurrency=128", "--no-retry"]
            report = server.bench(*COMPILES, *flags)
            accepted = server.metric("graphkiln_queue_wait_seconds_count") - 1  # One warms up.
            answered, load = report["statuses"].get("ok", 0), report["calls"] / seconds / capacity
            row(
                f"{load:.1f} times the capacity for {seconds} s: accepted, answered, peak",
                f"{accepted:.0f}, {answered}, {server.peak_megabytes():.0f} MB",
            )
            row("Compiles a second meanwhile, over the capacity", report["ok_per_second"] / capacity)


def hits() -> None:
    def compare(*flags: str) -> tuple[float, float]:
        with serve() as server:
            report = server.bench("--nodes=30", "--health", "--concurrency=1", *flags)
        return report["latency_microseconds"]["p50"], report["health_latency_microseconds"]["p50"]

    def after_idling(turn: int) -> tuple[float, float]:
        time.sleep(2 * turn)  # So that no two servers wake together.
        return compare(f"--rate={1 / IDLE_SECONDS}", f"--duration={2 * IDLE_SECONDS + 5}")

    def show(when: str, samples: list[tuple[float, float]]) -> None:
        hit, health = map(statistics.median, zip(*samples, strict=True))
        row(when, f"{hit:.0f} µs / {health:.0f} µs = {hit / health:.1f}")

    show("A hit over a health check, back to back", [compare(f"--duration={HIT_SECONDS}")])
    with ThreadPoolExecutor(IDLE_SERVERS) as threads:
        samples = list(threads.map(after_idling, range(IDLE_SERVERS)))
    show(f"The same after {IDLE_SECONDS} idle seconds", samples)


if __name__ == "__main__":
    header("what", "figure")
    overload(scaling())
    hits()
