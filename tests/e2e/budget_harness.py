"""Models for steps under a memory budget, and their peaks by PyTorch's own record of its allocations."""

import itertools
import logging
import re
from logging.handlers import BufferingHandler

import pytest
import torch
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed

from graphkiln import MemoryBudgetError

MIB = 2**20
ROWS = 4096  # A block's input then has 1 MiB, and eager mode saves 9 for the block.


class Block(nn.Module):
    def __init__(self, width=64, hidden=256):
        super().__init__()
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(x)))


class Parts(nn.Module):
    """Three parts of two blocks, with the loss."""

    def __init__(self, between=lambda x: x):
        super().__init__()
        self.parts, self.between = nn.ModuleList(nn.Sequential(Block(), Block()) for _ in range(3)), between

    def forward(self, x):
        x = self.between(self.parts[0](x))
        x = self.between(self.parts[1](x))
        return self.parts[2](x).square().mean()


def broken(between=lambda x: x):
    return Parts(torch.compiler.disable(between))


def step_of(model, run, *batches):
    def step():
        model.zero_grad()
        for batch in batches:
            run(batch).sum().backward()

    return step


def waste(x):
    return x + torch.ones(16 * MIB).cumsum_(0).cumsum_(0)[0]


@pytest.fixture
def plans(caplog):
    """The summaries of what has been planned so far."""
    logger, handler = logging.getLogger("graphkiln"), BufferingHandler(capacity=1000)
    logger.addHandler(handler)
    with caplog.at_level(logging.INFO, logger.name):
        yield lambda: [record.plan for record in handler.buffer if hasattr(record, "plan")]
    logger.removeHandler(handler)


@pytest.fixture
def without_blas(monkeypatch):
    """The profiler does not see its buffers."""
    monkeypatch.setattr("graphkiln.pytorch.memory.setup.rehearse", lambda _: 0)


def warnings_in(caplog):
    return [r.getMessage() for r in caplog.records if (r.name, r.levelno) == ("graphkiln", logging.WARNING)]


def peaks_of(step, count):
    peaks = []
    for _ in range(count):
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            step()
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        peaks.append(max(itertools.accumulate(each.nbytes() for each in events if each.name() == "[memory]")))
    return peaks


def least_budget(run_within):
    """Follows the refusals up, each of which knows the step as far as it got."""
    budget = 1
    while True:
        torch._dynamo.reset()
        try:
            run_within(budget)
        except (BackendCompilerFailed, MemoryBudgetError) as error:
            needed = int(re.search(r"the smallest found needs (\d+)", str(error))[1])
            assert needed > budget
            budget = needed
        else:
            return budget
