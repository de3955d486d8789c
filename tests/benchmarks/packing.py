"""Times `graphkiln pack` beside omnimalloc's best allocator, on tables in MiniMalloc's format.

Usage: packing.py BINARY FILE.csv ...
A file named NAME.CAPACITY.csv is packed into that capacity. graphkiln is timed as a whole process on one
thread, and omnimalloc as one call on every core. That takes no capacity, so its time limit doubles until it
is as low as needed.
"""

import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import omnimalloc
from omnimalloc.allocators import SupermallocAllocator

SLACK = 1.003  # Over the lower bound, where there is no capacity.
TIME_LIMITS = [2.0**power for power in range(-5, 6)]


def with_graphkiln(binary: str, table: Path, capacity: int | None) -> tuple[float, int, int]:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-o", f"{folder}/placed.csv", "--json", *([f"--capacity={capacity}"] if capacity else [])]
        start = time.perf_counter()
        report = json.loads(subprocess.check_output([binary, "pack", table, *flags]))
        return time.perf_counter() - start, report["height"], report["lower_bound"]


def with_omnimalloc(table: Path, goal: float) -> tuple[float, int]:
    with table.open(newline="") as file:
        rows = [[int(row[key]) for key in ("size", "lower", "upper")] for row in csv.DictReader(file)]
    buffers = tuple(
        omnimalloc.Allocation(id=i, size=size, start=lower, end=upper)
        for i, (size, lower, upper) in enumerate(rows)
        if size and lower < upper
    )
    for limit in TIME_LIMITS:
        pool, start = omnimalloc.Pool(id="pool", allocations=buffers), time.perf_counter()
        height = omnimalloc.allocate(pool, SupermallocAllocator(timeout=limit)).size
        seconds = time.perf_counter() - start
        if height <= goal:
            break
    return seconds, height


if __name__ == "__main__":
    print("| table | seconds | height / bound | the peer's seconds | the peer's height / bound |")
    print("| --- " * 5 + "|")
    for path in map(Path, sys.argv[2:]):
        capacity = int(path.stem.rpartition(".")[2]) if path.stem.rpartition(".")[2].isdigit() else None
        seconds, height, bound = with_graphkiln(sys.argv[1], path, capacity)
        other_seconds, other_height = with_omnimalloc(path, capacity or SLACK * bound)
        figures = f"{seconds:.2f} | {height / bound:.4f} | {other_seconds:.2f} | {other_height / bound:.4f}"
        print(f"| {path.stem.removesuffix(f'.{capacity}')} | {figures} |", flush=True)
