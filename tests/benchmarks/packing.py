"""Times `graphkiln pack` beside omnimalloc's best allocator, on tables in MiniMalloc's format.

Usage: packing.py BINARY [FILE.csv ...]
Without files, the tables are the tensors in our own plans for the exported models.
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
import onnx
from omnimalloc.allocators import SupermallocAllocator

from common import QUICK, folder_for, header, row
from onnx_models import ARCHITECTURES, obtain

BOUNDS = {"batch": 8, "tokens_length": 128}
SLACK = 1.003  # Over the lower bound, where there is no capacity.
TIME_LIMITS = [2.0**power for power in range(-5, -4 if QUICK else 6)]


def table_of(binary: str, model: Path) -> Path:
    """Each tensor in the plan's arena is a buffer, live from its step to the last that reads it."""
    with tempfile.TemporaryDirectory() as folder:
        target, plan = Path(folder, "out.onnx"), Path(folder, "plan.json")
        inputs = onnx.load(model).graph.input
        symbols = {dim.dim_param for value in inputs for dim in value.type.tensor_type.shape.dim}
        bounds = [f"--bound={symbol}={size}" for symbol, size in BOUNDS.items() if symbol in symbols]
        subprocess.check_output([binary, "compile", model, "-o", target, "--plan", plan, *bounds])
        steps = json.loads(plan.read_text())["steps"]
        reads = {node.output[0]: node.input for node in onnx.load(target).graph.node}
    last = {name: i for i, step in enumerate(steps) for name in reads.get(step["outputs"][0]["name"], ())}
    placed = [(i, value) for i, step in enumerate(steps) for value in step["outputs"] if "offset" in value]
    table = folder_for(binary) / "tables" / f"{model.stem}.csv"
    table.parent.mkdir(exist_ok=True)
    with table.open("w") as file:
        print("id,lower,upper,size", file=file)
        for number, (i, value) in enumerate(placed):
            print(number, i, last.get(value["name"], i) + 1, value["bytes"], sep=",", file=file)
    return table


def with_graphkiln(binary: str, table: Path, capacity: int | None) -> tuple[float, int, int]:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-o", f"{folder}/placed.csv", "--json", *([f"--capacity={capacity}"] if capacity else [])]
        start = time.perf_counter()
        report = json.loads(subprocess.check_output([binary, "pack", table, *flags]))
        return time.perf_counter() - start, report["height"], report["lower_bound"]


def with_omnimalloc(table: Path, goal: float) -> tuple[float, int]:
    with table.open(newline="") as file:
        rows = [[int(line[key]) for key in ("size", "lower", "upper")] for line in csv.DictReader(file)]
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
    tables = list(map(Path, sys.argv[2:])) or [
        table_of(sys.argv[1], model)
        for model in obtain(sys.argv[1], [], (f"{name}.script" for name in ARCHITECTURES))
    ]
    header("table", "seconds", "height / bound", "the peer's seconds", "the peer's height / bound")
    for path in tables:
        capacity = int(path.stem.rpartition(".")[2]) if path.stem.rpartition(".")[2].isdigit() else None
        seconds, height, bound = with_graphkiln(sys.argv[1], path, capacity)
        other_seconds, other_height = with_omnimalloc(path, capacity or SLACK * bound)
        name = path.stem.removesuffix(f".{capacity}")
        if capacity:
            name += f", into {capacity / bound:.4f}"
        row(name, seconds, f"{height / bound:.4f}", other_seconds, f"{other_height / bound:.4f}")
