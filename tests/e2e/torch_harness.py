"""Runs one thing under graphkiln and under a reference, and looks at what the server planned."""

import copy
import re

import pytest
import torch

from harness import Server

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@pytest.fixture(name="server")
def fresh_server():
    torch._dynamo.reset()
    torch.manual_seed(0)
    with Server() as running:
        yield running


def compiled(function, server, options=(), **settings):
    return torch.compile(
        function, backend="graphkiln", options={"server": server.address, **dict(options)}, **settings
    )


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_stride=True)


def sharing(values):
    return [
        [a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr() for a in values] for b in values
    ]


def train(model, compile_it, batches, steps_per_update=1):
    """Gives all that training changes: the losses, the gradients, the weights and the buffers."""
    model = copy.deepcopy(model)
    run = compile_it(model)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05)
    torch.manual_seed(7)
    seen = []
    for step, batch in enumerate(batches, 1):
        loss = run(batch.clone()).float().square().mean()
        loss.backward()
        seen += [loss.detach(), *(p.grad.clone() for p in model.parameters())]
        if step % steps_per_update == 0:
            optimiser.step()
            optimiser.zero_grad()
    return seen, model.state_dict(), torch.get_rng_state()


def planned(server):
    """For each graph that the server has compiled, the text of its steps."""
    texts = (record["text"] for record in server.records("--show"))
    return [re.findall(r"^\d+:\n\t(.*)", text, re.MULTILINE) for text in texts]


def planned_ops(server):
    return [[re.search(r"= \S*?::\W?(\w+)", step)[1] for step in steps] for steps in planned(server)]
