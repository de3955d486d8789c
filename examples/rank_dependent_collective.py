"""A model in which only rank 0 takes part in a collective. It ends with graphkiln's verdict.

    ./run serve --dump-dir dumps &
    GRAPHKILN_SERVER=127.0.0.1:7447 torchrun --nproc-per-node 2 examples/rank_dependent_collective.py
    build/graphkiln ranks dumps

With --eager, gloo aborts or hangs, and does not name the line at fault.
"""

import sys

import torch
import torch.distributed as dist
from torch import nn


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if dist.get_rank() == 0:
            self.largest_input = x.abs().max()
            dist.all_reduce(self.largest_input, dist.ReduceOp.MAX)  # The mistake: every rank must call it.
        spread = x.square().mean(0)
        dist.all_reduce(spread)
        y: torch.Tensor = self.linear(x / spread.sqrt())
        return y


def main() -> None:
    dist.init_process_group("gloo")
    model = Model() if "--eager" in sys.argv else torch.compile(Model(), backend="graphkiln")
    model(torch.randn(4, 8)).sum().backward()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
