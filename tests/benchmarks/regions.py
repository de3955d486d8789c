"""The cold start of a Llama of 32 layers, with and without `nested_compile_region` on its layer.

Usage: regions.py BINARY
"""

import os
import statistics
import sys

from common import header, row
from jobs import DEEP
from workers import in_process, peak_bytes, start_seconds, step


def measure(name: str, backend: str) -> tuple[float, float, float]:
    with in_process(name, backend) as process:
        start, peak = (process.submit(each).result() for each in (start_seconds, peak_bytes))
        return start, peak, statistics.median(process.submit(step).result() for _ in range(7))


if __name__ == "__main__":
    os.environ["GRAPHKILN_BINARY"] = sys.argv[1]
    header("Llama", "backend", "cold start (s)", "peak (MiB)", "step (s)")
    for name in DEEP:
        for backend in ("dynamo", "inductor", "graphkiln"):
            start, peak, seconds = measure(name, backend)
            row(name, backend, f"{start:.1f}", round(peak / 2**20), seconds)
