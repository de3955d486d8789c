"""One graph under a memory budget. Peaks are PyTorch's own record of its allocations, and results equal
aot_eager's, bit for bit."""

import functools
import itertools
import re
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch.distributed._functional_collectives import all_reduce
from torch.nn.attention.flex_attention import flex_attention
from torch.testing._internal.distributed.fake_pg import FakeStore

from browser import visit
from budget_harness import peaks_of
from budget_harness import plans as plans
from budget_harness import without_blas as without_blas
from graphkiln.pytorch.memory.rehearsal import Product
from graphkiln.pytorch.options import read_options
from harness import BINARY
from torch_harness import assert_near, assert_same, compiled, fused, planned_ops, smallest_budget, train
from torch_harness import fresh_server as fresh_server
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server
from torch_models import Stack

aot_eager = functools.partial(torch.compile, backend="aot_eager")
LARGE = 2**40


def peak_of_step(model, run, batch):
    def step():
        model.zero_grad()
        run(batch).square().mean().backward()

    return max(peaks_of(step, 2))


def least_for(model, server, batch, compile_it=compiled):
    return smallest_budget(lambda options: compile_it(model, server, options)(batch))


def convolutions():
    layers = [(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(True)) for _ in range(16)]
    return nn.Sequential(*itertools.chain(*layers), nn.AdaptiveAvgPool2d(1))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        pytest.param(lambda: Stack(depth=6), (8, 256, 8), id="attention", marks=pytest.mark.slow),
        pytest.param(lambda: Stack(0.2, depth=6), (8, 256, 8), id="dropout"),
        pytest.param(convolutions, (8, 16, 64, 64), id="running_statistics"),
    ],
)
@pytest.mark.parametrize("compile_it", [compiled, fused])
def test_a_step_stays_within_the_smallest_budget(trusted, plans, without_blas, make, shape, compile_it):
    model, batches = make(), torch.randn(2, *shape)
    budget = least_for(model, trusted, batches[0], compile_it)
    assert budget < 0.6 * peak_of_step(model, model, batches[0])
    within = functools.partial(compile_it, server=trusted, options={"memory_budget": budget})
    peak = peak_of_step(model, within(model), batches[0])
    assert peak <= max(plan.peak_bytes for plan in plans()) <= budget
    if compile_it is compiled:  # Nor does the profiler see what tiled kernels hold.
        assert peak > 0.95 * budget
        assert_same(train(model, within, batches), train(model, aot_eager, batches))
    else:
        roomy = functools.partial(fused, server=trusted)
        assert_near(train(model, within, batches[:1]), train(model, roomy, batches[:1]), 1e-5)


def test_a_larger_budget_recomputes_less(server, plans):
    model, batch = Stack(depth=6), torch.randn(8, 256, 8)
    smallest = least_for(model, server, batch)
    times = []
    for budget in (smallest, 1.5 * smallest // 1, LARGE):
        peak_of_step(model, compiled(model, server, {"memory_budget": budget}), batch)
        times.append(plans()[-1].recomputation_nanoseconds)
    assert times[0] > times[1] > times[2] == 0


def test_a_value_may_be_recomputed_more_than_once(server, without_blas):
    """If none could, the least would be twice the root of the depth."""
    depth, batch = 64, torch.randn(2**18)
    weights = nn.ParameterList(torch.tensor(1.1) for _ in range(depth))
    model = nn.Module()
    model.weights, model.forward = weights, lambda x: functools.reduce(lambda y, w: (y * w).sin(), weights, x)
    budget = least_for(model, server, batch)
    assert budget < 2 * depth**0.5 * batch.nbytes
    gradients = []
    for run in (compiled(model, server, {"memory_budget": budget}), model):
        peak = peak_of_step(model, run, batch)
        assert run is model or peak <= budget
        gradients.append([each.grad for each in weights])
    assert_same(*gradients)
    assert max(ops.count("sin") for ops in planned_ops(server)) > 2 * depth


@pytest.mark.parametrize("compile_it", [compiled, fused])
def test_pytorchs_own_budget_is_honoured(trusted, compile_it):
    layers = (nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)) for _ in range(8))
    model, batch, peaks = nn.Sequential(*layers), torch.randn(4096, 64), []
    for share in (1.0, 0.5, 0.0):
        torch._dynamo.reset()
        with torch._functorch.config.patch(activation_memory_budget=share):
            peaks.append(peak_of_step(model, compile_it(model, trusted), batch))
    assert peaks[1] < 0.8 * peaks[0]
    assert peaks[2] < 0.8 * peaks[1]


def test_a_higher_order_op_counts(server, without_blas):
    def attend(q):
        with torch.no_grad():
            return flex_attention(q, q, q)

    q = torch.randn(2, 4, 512, 16)
    budget = least_for(attend, server, q)
    run = compiled(attend, server, {"memory_budget": budget})
    assert 0.95 * budget < peaks_of(lambda: run(q), 2)[1] <= budget


def test_by_default_only_cheap_ops_run_twice(server, plans):
    model = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(512, 512), nn.SiLU())))
    batch = torch.randn(2048, 512)
    assert peak_of_step(model, compiled(model, server), batch) < 0.9 * peak_of_step(model, model, batch)
    [ops] = planned_ops(server)
    assert ops.count("addmm") == 4 < ops.count("silu")
    compiled(model, server, {"keep_order": True})(batch)
    assert plans()[-1].recomputed_steps == 0 < plans()[0].recomputed_steps


def test_a_collective_never_repeats(server):
    def reduced(layer, x):
        return layer(x + all_reduce(x.detach(), "sum", dist.group.WORLD))

    model, batch = Stack(call=reduced, depth=4), torch.randn(8, 256, 8)
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        options = {"check_ranks": False, "memory_budget": 1}
        with pytest.raises(BackendCompilerFailed) as error:
            compiled(model, server, options)(batch)
        options["memory_budget"] = int(re.search(r"needs (\d+)", str(error.value))[1])
        compiled(model, server, options)(batch).sum().backward()
    finally:
        dist.destroy_process_group()
    for ops in planned_ops(server):
        assert ops.count("all_reduce") == 4 < ops.count("_softmax")


@pytest.mark.parametrize("written", ["input", "output", "buffer"])
def test_memory_that_changes_between_the_passes_is_not_read_again(server, written):
    def step(compile_it):
        torch.manual_seed(0)
        weight, x, state = torch.randn(4096, requires_grad=True), *torch.randn(2, 64, 4096)

        def function(weight, x, state):
            y = (x + state).cos() + 1
            for _ in range(4):
                y = (y * weight).sin()
            if written == "input":
                x.mul_(2)
            if written == "buffer":
                state.add_(y.detach())
            early = y + 1
            return early, early.cos().exp().sin()

        def loss_of(run):
            early, late = run(weight, x, state)
            return early.clone().mul_(3).sum() + late.sum() if written == "output" else late.sum()

        loss_of(compile_it(function, (weight, x.clone(), state.clone()))).backward()
        return weight.grad, x, state

    def tightly(function, example):
        budget = least_for(lambda _: function(*example), server, None)
        return compiled(function, server, {"memory_budget": budget})

    assert_same(step(tightly), step(lambda function, _: function))


def test_a_declared_bound_is_planned_for_at_once(server, plans):
    model = Stack()
    compiled(model, server, {"memory_budget": LARGE})(torch.randn(32, 64, 8))
    torch._dynamo.reset()
    run = compiled(model, server, {"memory_budget": LARGE})
    for size in (3, 20):
        torch._dynamo.mark_dynamic(batch := torch.randn(size, 64, 8), 0, min=2, max=32)
        run(batch)
    static, dynamic = plans()
    assert dynamic.peak_bytes == pytest.approx(static.peak_bytes, rel=0.05)


def test_a_rehearsal_counts_what_blas_keeps():
    script = """if True:
        import ctypes, torch
        from graphkiln.pytorch.memory.rehearsal import Product, rehearse
        def heap():
            fields = type("Heap", (ctypes.Structure,), {"_fields_": [("at", ctypes.c_size_t * 10)]})
            statistics = ctypes.CFUNCTYPE(fields)(("mallinfo2", ctypes.CDLL(None)))()
            return statistics.at[4] + statistics.at[7]  # Mapped, and in use.
        shapes = [(1024, 256, 256), (1024, 256, 1024), (256, 1024, 1024)]
        before, counted = heap(), rehearse(Product(1, *shape, torch.float32) for shape in shapes)
        for rows, summed, columns in shapes:
            torch.ones(rows, summed) @ torch.ones(columns, summed).t()
        print(counted, heap() - before)
    """
    counted, kept = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert counted == pytest.approx(kept, abs=2**20)


@pytest.mark.parametrize("options", [{}, {"memory_budget": LARGE}])
def test_what_a_rank_did_before_changes_no_request(server, monkeypatch, options):
    rehearsed, run = [], Product.run
    monkeypatch.setattr(Product, "run", lambda product: (rehearsed.append(product), run(product)))
    for rows in (300, 3000, 1):
        torch._dynamo.reset()
        compiled(nn.Linear(1024, 768), server, options)(torch.randn(512, 1024))
        torch.ones(rows, 2000) @ torch.ones(2000, rows)
    assert server.metrics()['graphkiln_cache_requests_total{result="miss"}'] == 1
    assert bool(rehearsed) == bool(options)


@pytest.mark.parametrize("given", [0.5, "0.5", "6 gigs", "-1GiB", "50%", "", "1e99", [1]])
def test_what_is_no_budget(given):
    with pytest.raises(ValueError, match=f"needs a whole number of bytes, not {re.escape(repr(given))}"):
        read_options({"memory_budget": given})


def test_a_budget_may_be_a_text(monkeypatch):
    texts = {
        "6GiB": 6 * 2**30,
        " 1.5 gib ": 3 * 2**29,
        "6GB": 6 * 10**9,
        "512M": 512 * 10**6,
        "8e9": 8 * 10**9,
    }
    for text, count in (texts | {"300": 300, "Auto": "auto"}).items():
        assert read_options({"memory_budget": text}).memory_budget == count
    monkeypatch.setenv("GRAPHKILN_OPTIONS", '{"memory_budget": "2KiB", "reserved_bytes": "1KiB"}')
    assert (read_options({}).memory_budget, read_options({}).request) == (2048, {"reserved_bytes": 1024})


def test_the_report_names_layers_and_source_lines(server, tmp_path):
    options = {"report": tmp_path / "step.html", "binary": BINARY}
    compiled(Stack(depth=3), server, options)(torch.randn(8, 64, 8))
    [page] = tmp_path.glob("step*.html")
    layers, sources = visit(page, 'return [rows("by-layer"), rows("by-source")]')
    assert {"layers.0", "layers.1"} <= {name for name, _ in layers}
    assert re.search(r"torch_models\.py:\d+", sources[0][0])
    assert len(server.records()) == 1
