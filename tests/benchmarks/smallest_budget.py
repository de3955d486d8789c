"""Prints the smallest budget that a job's step runs in: whole, and split into several graphs.

Usage: smallest_budget.py BINARY [JOB ...]
Each way has its own process, which raises the budget to what each refusal says is needed.
"""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from common import QUICK, header, row
from jobs import ROOMY, blocks_of
from memory_curve import warm_up, with_budget
from workers import Worker, allocated_peak, in_process

MIB, BREAKS = 1 << 20, 3


def split_by_breaks() -> None:
    """Where a break is inside a loop, Dynamo compiles each block of that loop by itself."""
    blocks = blocks_of(Worker.current.model)
    for block in blocks[len(blocks) // (BREAKS + 1) :: max(len(blocks) // (BREAKS + 1), 1)][:BREAKS]:
        block.register_forward_pre_hook(torch.compiler.disable(lambda *_: None))


def smallest(has_ddp: bool) -> tuple[int, int]:
    """With the peak of a step within it. A refusal leaves DDP unusable, so each try wraps a copy."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    worker, budget, needed = Worker.current, 0, 1
    model = worker.model
    while needed:
        torch.compiler.reset()
        worker.model = DistributedDataParallel(copy.deepcopy(model)) if has_ddp else model
        with_budget(budget := needed)
        needed = warm_up() or 0
    return budget, allocated_peak()


if __name__ == "__main__":
    os.environ["GRAPHKILN_BINARY"] = sys.argv[1]
    header("job", "way", "smallest budget (MiB)", "peak over budget", "need over the whole graph's")
    for job in (
        each for each in ROOMY if each.startswith(tuple(sys.argv[2:] or ["minilm" if QUICK else ""]))
    ):
        whole = 0
        for way in ("whole", "graph breaks", "DDP"):
            with in_process(job, "eager", is_timed=True) as process:
                if way == "graph breaks":
                    process.submit(split_by_breaks).result()
                budget, peak = process.submit(smallest, way == "DDP").result()
            needed = max(budget, peak)  # A budget that eager code then passes was not enough.
            whole = whole or needed
            row(job, way, round(budget / MIB), peak / budget, needed / whole)
