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

COMPILES = ("--nodes=10000", "--cache=bypass")


class Server:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        self._pid = process.pid
        self._address, self._metrics = (process.stdout.readline().split()[-1] for _ in range(2))

    def bench(self, *flags: str) -> Any:
        command = [sys.argv[1], "bench", "--json", "--server", self._address, *flags]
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
        report = server.bench(*COMPILES, "--concurrency=4", "--duration=4")
    return report["ok_per_second"], report["generator_cpu_seconds"] / report["seconds"]


def scaling() -> float:
    pairs = [(throughput(1), throughput(2)) for _ in range(5)]
    ratios = [two / one for (one, _), (two, _) in pairs]
    generator = statistics.median(cores for _, (_, cores) in pairs)
    print(f"two threads / one: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    print(f"  the generator took {generator:.2f} cores")
    if (cores := len(os.sched_getaffinity(0))) - generator < 2:
        print(f"  scaled to two whole cores: {statistics.median(ratios) * 2 / (cores - generator):.2f}")
    return statistics.median(one for (one, _), _ in pairs)


def overload(capacity: float) -> None:
    for seconds in (10, 40):
        with serve("--threads=1", "--max-queue=32", "--record=off") as server:
            flags = [f"--rate={10 * capacity}", f"--duration={seconds}", "--concurrency=128", "--no-retry"]
            report = server.bench(*COMPILES, *flags)
            accepted = server.metric("graphkiln_queue_wait_seconds_count") - 1  # One warms up.
            print(
                f"{report['calls'] / seconds / capacity:.1f} times the capacity of {capacity:.0f}/s for "
                f"{seconds} s: {report['statuses']}, {accepted:.0f} accepted, "
                f"{report['ok_per_second'] / capacity:.2f} of capacity, peak {server.peak_megabytes():.0f} MB"
            )


def hits() -> None:
    def compare(*flags: str) -> tuple[float, float]:
        with serve() as server:
            report = server.bench("--nodes=30", "--health", "--concurrency=1", *flags)
        return report["latency_us"]["p50"], report["health_latency_us"]["p50"]

    def after_idling(turn: int) -> tuple[float, float]:
        time.sleep(2 * turn)  # So that no two servers wake together.
        return compare(f"--rate={1 / 30}", "--duration=65")

    def show(when: str, samples: list[tuple[float, float]]) -> None:
        hit, health = map(statistics.median, zip(*samples, strict=True))
        print(f"{when}: hit {hit} us, health check {health} us, ratio {hit / health:.2f}")

    show("back to back", [compare("--duration=5")])
    with ThreadPoolExecutor(9) as threads:
        show("after 30 idle seconds", list(threads.map(after_idling, range(9))))


if __name__ == "__main__":
    overload(scaling())
    hits()
