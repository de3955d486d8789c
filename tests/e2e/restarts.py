"""A job's start, in this process: all that Dynamo knows is forgotten, and only the stores are left."""

import io
import logging

import pytest
import torch
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_leaves

from torch_harness import assert_near


@pytest.fixture(name="said")
def log_of_starts(caplog):
    """Gives what has been logged since it was last asked."""
    caplog.set_level(logging.INFO, "graphkiln")
    handler, logger = logging.StreamHandler(io.StringIO()), logging.getLogger("graphkiln")
    logger.addHandler(handler)
    yield lambda: handler.setStream(io.StringIO()).getvalue()
    logger.removeHandler(handler)


def step(function, *inputs):
    """Gives the results, the gradients and the inputs as they are left."""
    inputs = [torch.empty_like(x).copy_(x.detach()).requires_grad_(x.requires_grad) for x in inputs]
    weights = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
    torch.manual_seed(3)
    results = [each for each in tree_leaves(function(*inputs)) if isinstance(each, torch.Tensor)]
    if not any(each.requires_grad for each in results):
        return results, inputs
    loss = sum(each.float().sin().sum() for each in results)
    leaves = [each for each in (*inputs, *weights) if each.requires_grad]
    return results, torch.autograd.grad(loss, leaves, materialize_grads=True), inputs


def start(compiled, *inputs):
    """Gives whether AOTAutograd ran, and what the step gave."""
    torch._dynamo.reset()
    before = counters["aot_autograd"]["total"]
    outcome = step(compiled, *inputs)
    return counters["aot_autograd"]["total"] > before, outcome


def traces_again(compiled, eager, *inputs, tolerance=1e-4):
    """Whether or not it does, the step is right."""
    is_traced, outcome = start(compiled, *inputs)
    assert_near(outcome, step(eager, *inputs), tolerance)
    return is_traced
