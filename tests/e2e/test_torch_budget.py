"""Training under a memory budget. Peaks are PyTorch's own record of its allocations, and results equal
aot_eager's, bit for bit."""

import functools
import gc
import itertools
import logging
import re
import subprocess
import sys
from logging.handlers import BufferingHandler

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch.distributed._functional_collectives import all_reduce
from torch.testing._internal.distributed.fake_pg import FakeStore

from browser import visit
from graphkiln.pytorch import compiler
from graphkiln.pytorch.memory.rehearsal import Product
from harness import BINARY
from torch_harness import assert_near, assert_same, compiled, fused, planned_ops, smallest_budget, train
from torch_harness import fresh_server as fresh_server
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server
from torch_models import Stack, with_break

aot_eager = functools.partial(torch.compile, backend="aot_eager")
LARGE = 2**40


@pytest.fixture(autouse=True)
def like_history():
    """A warning counts the forward passes that are still alive."""
    gc.collect()


@pytest.fixture
def plans(caplog):
    """The summaries of what has been planned so far."""
    logger, handler = logging.getLogger("graphkiln"), BufferingHandler(capacity=1000)
    logger.addHandler(handler)
    with caplog.at_level(logging.INFO, logger.name):
        yield lambda: [record.plan for record in handler.buffer if hasattr(record, "plan")]
    logger.removeHandler(handler)


def warnings_in(caplog):
    return [r.getMessage() for r in caplog.records if (r.name, r.levelno) == ("graphkiln", logging.WARNING)]


def peak_of_step(model, run, batch):
    for _ in range(2):  # The first one compiles.
        model.zero_grad()
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            run(batch).square().mean().backward()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


def least_for(model, server, batch, compile_it=compiled):
    return smallest_budget(lambda options: compile_it(model, server, options)(batch))


def convolutions():
    layers = [(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(True)) for _ in range(16)]
    return nn.Sequential(*itertools.chain(*layers), nn.AdaptiveAvgPool2d(1))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        pytest.param(lambda: Stack(depth=6), (8, 256, 8), id="attention"),
        pytest.param(lambda: Stack(0.2, depth=6), (8, 256, 8), id="dropout"),
        pytest.param(convolutions, (8, 16, 64, 64), id="running_statistics"),
    ],
)
@pytest.mark.parametrize("compile_it", [compiled, fused])
def test_a_step_stays_within_the_smallest_budget(trusted, plans, monkeypatch, make, shape, compile_it):
    monkeypatch.setattr(compiler, "rehearse", lambda _: 0)  # The profiler does not see the buffers of BLAS.
    model, batches = make(), torch.randn(2, *shape)
    budget = least_for(model, trusted, batches[0], compile_it)
    assert budget < 0.6 * peak_of_step(model, model, batches[0])
    within = functools.partial(compile_it, server=trusted, options={"memory_budget": budget})
    peak = peak_of_step(model, within(model), batches[0])
    assert peak <= plans()[-1].peak_bytes <= budget
    if compile_it is compiled:
        assert peak > 0.8 * budget
        assert_same(train(model, within, batches), train(model, aot_eager, batches))
    else:
        roomy = functools.partial(fused, server=trusted)
        assert_near(train(model, within, batches[:1]), train(model, roomy, batches[:1]), 1e-5)


def test_a_larger_budget_recomputes_less(server, plans):
    model, batch = Stack(depth=6), torch.randn(8, 256, 8)
    smallest = least_for(model, server, batch)
    for budget in (smallest, 1.5 * smallest // 1, LARGE):
        compiled(model, server, {"memory_budget": budget})(batch)
    tight, loose, unbounded = (plan.recomputation_nanoseconds for plan in plans())
    assert tight > loose > unbounded == 0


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
    [ops] = planned_ops(server)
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


def test_a_graph_break_is_named(server, caplog):
    compiled(Stack(call=with_break), server, {"memory_budget": LARGE})(torch.randn(2, 5, 8))
    assert re.search(r"graph break at \S+\.py:\d+ splits the step.*each graph alone", warnings_in(caplog)[0])


@pytest.mark.parametrize("cause", ["1 earlier forward passes wait", "gradients are held"])
def test_a_step_that_outgrows_its_graph_is_warned_of_once(server, caplog, cause):
    model, batch = Stack(), torch.randn(8, 64, 8)
    run = compiled(model, server, {"memory_budget": least_for(model, server, batch)})
    for _ in range(2):
        run(batch).sum().backward()
        model.zero_grad()
    assert not warnings_in(caplog)
    outputs = []
    for _ in range(3):
        outputs.append(run(batch))
        if "gradients" in cause:
            outputs.pop().sum().backward()
    [warning] = warnings_in(caplog)
    assert cause in warning


def test_a_larger_batch_is_planned_anew(server, plans):
    run = compiled(Stack(), server, {"memory_budget": LARGE}, dynamic=True)
    for size in (6, 3, 9, 7):
        run(torch.randn(size, 64, 8)).sum().backward()
    for_six, for_nine = plans()
    assert for_six.peak_bytes < for_nine.peak_bytes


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


def test_a_fraction_is_no_budget(server):
    with pytest.raises(BackendCompilerFailed, match=r"needs a whole number of bytes, not 0\.5"):
        compiled(Stack(), server, {"memory_budget": 0.5})(torch.randn(2, 5, 8))


def test_the_report_names_layers_and_source_lines(server, tmp_path):
    options = {"report": tmp_path / "step.html", "binary": BINARY}
    compiled(Stack(depth=3), server, options)(torch.randn(8, 64, 8))
    [page] = tmp_path.glob("step*.html")
    layers, sources = visit(page, 'return [rows("by-layer"), rows("by-source")]')
    assert {"layers.0", "layers.1"} <= {name for name, _ in layers}
    assert re.search(r"torch_models\.py:\d+", sources[0][0])
    assert len(server.records()) == 1
