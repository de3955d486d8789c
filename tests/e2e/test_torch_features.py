"""What a job expects of any backend: PyTorch's other features work with it, and its kernels still run."""

import copy
import logging
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch.profiler import profile

from harness import Server
from torch_harness import assert_near, compiled, fused
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server
from torch_models import Stack

pytestmark = pytest.mark.oldest_torch


def kernels_in(step):
    """By PyTorch's profiler, in a second run."""
    step()
    with profile() as trace:
        step()
    return [event.name for event in trace.events() if event.name.startswith("graphkiln::kernel")]


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


class Region(nn.Sequential):
    @torch.compiler.nested_compile_region
    def forward(self, x):
        return x + self[1](self[0](x)).tanh()


@pytest.mark.parametrize("dynamic", [False, True])
def test_nested_regions(trusted, dynamic):
    model = nn.Sequential(*(Region(nn.LayerNorm(24), nn.Linear(24, 24)) for _ in range(3)))
    twin, x = copy.deepcopy(model), torch.randn(7, 24)
    run = fused(twin, trusted)
    if dynamic:
        torch._dynamo.mark_dynamic(x, 0)
    for version in (model, run):
        version(x).square().sum().backward()
    assert_near(gradients(twin), gradients(model), 1e-4)
    assert sum("norm_backward" in name for name in kernels_in(lambda: run(x).sum().backward())) == 3
    with torch.no_grad():
        assert_near(run(x), model(x))
        assert sum("tanh" in name for name in kernels_in(lambda: run(x))) == 3


class Layer(nn.Sequential):
    @torch.compiler.nested_compile_region
    def forward(self, x):
        return x + self[2](self[1](self[0](x)).tanh() * torch.tensor(0.5))


def test_a_region_is_compiled_once_and_is_planned_with_the_whole_step(trusted, caplog, monkeypatch):
    def plans(depth, options=()):
        torch._dynamo.reset()
        caplog.clear()
        model = nn.Sequential(
            *(Layer(nn.LayerNorm(16), nn.Linear(16, 64), nn.Linear(64, 16)) for _ in range(depth))
        )
        twin, x = copy.deepcopy(model), torch.randn(4096, 16, requires_grad=True)
        for version in (model, fused(twin, trusted, options)):
            version(x).square().mean().backward()
        assert_near(gradients(twin), gradients(model), 1e-4)
        return [record.plan for record in caplog.records if hasattr(record, "plan")]

    caplog.set_level("INFO", "graphkiln")
    region, whole = plans(6)
    assert whole.peak_bytes >= 5 * region.saved_bytes + region.peak_bytes
    monkeypatch.setattr("graphkiln.pytorch.memory.setup.rehearse", lambda _: 0)  # It varies by processor.
    [tight] = plans(6, {"memory_budget": (budget := 5 * region.saved_bytes)})
    assert tight.peak_bytes <= budget
    assert tight.recomputed_steps > 0


def test_compiled_autograd(trusted):
    def step(model, x):
        model(x).square().mean().backward()

    model, x = Stack(), torch.randn(2, 5, 8)
    twin = copy.deepcopy(model)
    step(model, x)
    with torch._dynamo.config.patch(compiled_autograd=True):
        run = fused(step, trusted)
        run(twin, x)
        assert_near(gradients(twin), gradients(model), 1e-4)
        assert any("backward" in name for name in kernels_in(lambda: run(twin, x)))


def test_a_jagged_batch(trusted):
    model = nn.Sequential(nn.Linear(16, 16), nn.GELU())
    twin = copy.deepcopy(model)
    run = fused(twin, trusted)
    for lengths in ((3, 5), (6, 2, 4)):
        batch = torch.nested.nested_tensor([torch.randn(n, 16) for n in lengths], layout=torch.jagged)
        results = [version(batch).values() for version in (run, model)]
        for result in results:
            result.square().sum().backward()
        assert_near([results[0], gradients(twin)], [results[1], gradients(model)], 1e-4)
    assert any("gelu" in name for name in kernels_in(lambda: run(batch)))


def test_the_profiler_names_a_kernel_by_its_ops(trusted):
    run, x = fused(lambda x: (x.sin() * 2).softmax(-1), trusted), torch.randn(9, 40)
    assert kernels_in(lambda: run(x)) == ["graphkiln::kernel(sin, mul, _softmax)"]


def test_a_new_length_runs_the_same_python_as_a_known_one(trusted):
    run = fused(Stack(), trusted, dynamic=True)

    def calls_in_step(length):
        x, calls = torch.randn(3, length, 8), []
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_filename))
        try:
            run(x).sum().backward()
        finally:
            sys.setprofile(None)
        return calls

    *_, known, new = map(calls_in_step, (5, 5, 5, 11))
    assert new == known
    assert not any("sympy" in file for file in new)


def test_inductors_modes(trusted, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_SERVER", trusted.address)
    x = torch.randn(9)
    for mode in torch._inductor.list_mode_options():
        assert_near(torch.compile(lambda x: x.sin() + 1, backend="graphkiln", mode=mode)(x), x.sin() + 1)
    with pytest.raises(BackendCompilerFailed, match="the mode 'fast' is none of default, reduce-overhead"):
        torch.compile(lambda x: x + 1, backend="graphkiln", mode="fast")(x)


def test_a_graph_that_the_server_refuses_runs_as_traced(caplog):
    torch._dynamo.reset()
    model, x = Stack(), torch.randn(2, 5, 8)
    twin = copy.deepcopy(model)
    with Server("--max-nodes=5") as server:
        with pytest.raises(BackendCompilerFailed, match="limit of 5"):
            compiled(twin, server, {"memory_budget": 2**30})(x)
        for version in (model, compiled(twin, server)):
            version(x).sum().backward()
    assert_near(gradients(twin), gradients(model))
    [warning] = (
        r.getMessage() for r in caplog.records if (r.name, r.levelno) == ("graphkiln", logging.WARNING)
    )
    assert "the training graph runs uncompiled" in warning
    assert "limit of 5" in warning


def test_a_missing_name_gives_the_tested_versions():
    script = """if True:
        import torch._dynamo, torch._functorch.partitioners
        del torch._functorch.partitioners._is_tangent
        torch.compile(lambda x: x + 1, backend="graphkiln")(torch.ones(1))
    """
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "is tested with PyTorch 2.11 to" in error.splitlines()[-1]
    assert "_is_tangent" in error.splitlines()[-1]
