"""Runs one thing under graphkiln and under a reference, and looks at what the server planned."""

import contextlib
import copy
import re

import pytest
import torch
from torch._dynamo.exc import BackendCompilerFailed
from torch.utils._pytree import tree_leaves

from harness import Server

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def fallbacks_in(caplog):
    """A graph or a kernel that fails to compile would otherwise pass for one that is right."""
    warnings = [r.getMessage() for r in caplog.get_records("call") if r.levelname == "WARNING"]
    return [
        text for text in warnings if re.search("fused|as it was traced", text) and "memory_budget" not in text
    ]


@pytest.fixture(name="server")
def fresh_server(caplog):
    torch._dynamo.reset()
    torch.manual_seed(0)
    with Server() as running:
        yield running
    assert not [text for text in fallbacks_in(caplog) if "as it was traced" in text]


@pytest.fixture(name="lasting_server", scope="session")
def session_server():
    """Its kernels serve all the tests of one process."""
    with Server() as running:
        yield running


@pytest.fixture(name="trusted")
def trusted_server(lasting_server, monkeypatch, caplog):
    torch._dynamo.reset()
    torch.manual_seed(0)
    monkeypatch.setenv("GRAPHKILN_TRUST_SERVER", "1")
    yield lasting_server
    assert not fallbacks_in(caplog)


def compiled(function, server, options=(), **settings):
    """Without kernels, so that results are PyTorch's own, bit for bit."""
    options = {"server": server.address, "fusion": False, **dict(options)}
    return torch.compile(function, backend="graphkiln", options=options, **settings)


def fused(function, server, options=(), **settings):
    return compiled(function, server, {"fusion": True, **dict(options)}, **settings)


def smallest_budget(run_with):
    """As the refusal gives it. `run_with` compiles with the options that it is given, and calls."""
    with pytest.raises(BackendCompilerFailed, match="memory_budget of 1 bytes") as error:
        run_with({"memory_budget": 1})
    torch._dynamo.reset()
    return int(re.search(r"the smallest found needs (\d+)", str(error.value))[1])


def assert_near(actual, expected, tolerance=2e-5):
    """Relative to each tensor's largest finite element. Types, strides, NaNs and infinities are equal."""
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if not theirs.is_floating_point():
            assert_same(ours, theirs)
            continue
        scale = theirs.detach().nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
        torch.testing.assert_close(
            ours, theirs, rtol=0, atol=tolerance * max(scale, 1e-2), equal_nan=True, check_stride=True
        )


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_stride=True)


def with_gradients(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    result = function(*inputs)
    tangent = torch.linspace(-1, 1, result.numel()).view(result.shape).to(result.dtype)
    return result, *torch.autograd.grad(result, inputs, tangent, materialize_grads=True)


def assert_as_exact_as_eager(ours, eager, exact):
    """Each tensor is within twice eager mode's distance from a run in float64, or two roundings of it."""
    for actual, peer, truth in zip(*map(tree_leaves, (ours, eager, exact)), strict=True):
        assert actual.dtype == peer.dtype
        allowed = max((peer - truth).norm(), torch.finfo(peer.dtype).eps * truth.norm())
        assert (actual - truth).norm() <= 2 * allowed


@contextlib.contextmanager
def threads(count):
    usual = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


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


def latest_ops(server):
    return planned_ops(server)[-1]


def planned_ops(server):
    return [[re.search(r"(?:^|= )\S*?::\W?(\w+)", step)[1] for step in steps] for steps in planned(server)]
