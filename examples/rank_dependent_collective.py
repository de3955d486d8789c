"""A model in which only rank 0 takes part in a collective. It ends with graphkiln's verdict.

    ./run serve --dump-dir dumps &
    GRAPHKILN_SERVER=127.0.0.1:7447 torchrun --nproc-per-node 2 examples/rank_dependent_collective.py
    build/graphkiln ranks dumps

With --eager, it hangs until gloo's timeout of half an hour.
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
        mean = x.mean(0)
        if dist.get_rank() == 0:
            dist.broadcast(mean, src=0)  # The mistake: the ranks that receive must call it too.
        spread = (x - mean).square().mean(0)
        dist.all_reduce(spread)
        y: torch.Tensor = self.linear((x - mean) / spread.sqrt())
        return y


def main() -> None:
    dist.init_process_group("gloo")
    model = Model() if "--eager" in sys.argv else torch.compile(Model(), backend="graphkiln")
    model(torch.randn(4, 8)).sum().backward()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
