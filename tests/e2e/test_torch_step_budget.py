"""One memory budget for all the graphs of a step, at any length."""

import copy
import functools
import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.functional import cross_entropy
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

from browser import visit
from budget_harness import (
    MIB,
    ROWS,
    Block,
    Parts,
    broken,
    least_budget,
    peaks_of,
    step_of,
    warnings_in,
    waste,
)
from budget_harness import plans as plans
from budget_harness import without_blas as without_blas
from graphkiln import MemoryBudgetError
from graphkiln.pytorch.memory import free
from graphkiln.pytorch.ranks.job import Job
from harness import BINARY
from torch_harness import assert_near, assert_same, compiled, fused
from torch_harness import fresh_server as fresh_server
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server

pytestmark = pytest.mark.usefixtures("without_blas")


def compile_in_place(block, server, budget):
    block.compile(
        backend="graphkiln", options={"server": server.address, "memory_budget": budget, "fusion": False}
    )


def gradients(model):
    return [each.grad for each in model.parameters()]


def eager_gradients(model, *batches):
    twin = copy.deepcopy(model)
    step_of(twin, twin, *batches)()
    return gradients(twin)


@pytest.fixture
def world(request, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store, size = (FakeStore(), 2) if request.param == "fake" else (dist.HashStore(), 1)
    dist.init_process_group(request.param, store=store, rank=0, world_size=size)
    yield
    dist.destroy_process_group()


@pytest.mark.oldest_torch
@pytest.mark.parametrize("compile_it", [pytest.param(compiled, marks=pytest.mark.slow), fused])
def test_graph_breaks(trusted, plans, caplog, compile_it):
    model, x, budget = broken(), torch.randn(ROWS, 64), 28 * MIB
    first, second = peaks_of(step_of(model, compile_it(model, trusted, {"memory_budget": budget}), x), 2)
    assert first < 0.8 * budget < second <= budget
    assert 0.98 * second <= plans()[-1].peak_bytes <= 1.05 * second
    assert_near(gradients(model), eager_gradients(model, x), 1e-4)
    assert not warnings_in(caplog)


@pytest.mark.slow
def test_a_split_step_needs_little_more_than_a_whole_one(server):
    def least_for(model):
        x = torch.randn(ROWS, 64)
        return least_budget(
            lambda budget: step_of(model, compiled(model, server, {"memory_budget": budget}), x)()
        )

    assert least_for(broken()) <= 1.1 * least_for(Parts())


def test_a_step_is_refused_before_the_graph_that_cannot_fit(server):
    model = nn.Sequential(*(Block() for _ in range(24)))
    for block in model:
        compile_in_place(block, server, 24 * MIB)

    def step():
        with pytest.raises(MemoryBudgetError, match=r"graph at budget_harness\.py:\d+, of which") as error:
            model(torch.randn(ROWS, 64))
        assert 24 * MIB < error.value.needed_bytes < 28 * MIB

    assert max(peaks_of(step, 2)) <= 24 * MIB
    model(torch.randn(ROWS, 64)[:2048]).sum().backward()


def test_blocks_that_are_compiled_one_by_one(server, caplog):
    model, x, budget = nn.Sequential(*(Block() for _ in range(8))), torch.randn(ROWS, 64), 44 * MIB
    expected = eager_gradients(model, x)
    for block in model:
        compile_in_place(block, server, budget)
    first, *later = peaks_of(step_of(model, model, x), 3)
    assert first < 0.6 * budget
    assert all(0.85 * budget < peak <= budget for peak in later)
    assert_same(gradients(model), expected)
    assert not warnings_in(caplog)


@pytest.mark.parametrize("world", ["gloo"], indirect=True)
def test_ddps_buckets_with_a_marked_length(server, world):
    inner, budget = nn.Sequential(*(Block(256, 1024) for _ in range(4))), 32 * MIB
    ddp = nn.parallel.DistributedDataParallel(inner, bucket_cap_mb=1)
    run = compiled(ddp, server, {"memory_budget": budget})
    for position, length in enumerate((500, 1024, 1024)):
        torch._dynamo.mark_dynamic(x := torch.randn(length, 256), 0, min=2, max=1024)
        with torch.compiler.set_stance("fail_on_recompile" if position else "default"):
            assert peaks_of(step_of(inner, run, x), 1)[0] <= budget
    assert peaks_of(step_of(inner, inner, x), 1)[0] > budget
    assert server.metrics()['graphkiln_cache_requests_total{result="miss"}'] > 2


@pytest.mark.parametrize("world", ["fake"], indirect=True)
def test_fsdp2_over_micro_batches(server, world):
    model, budget = nn.Sequential(*(Block(256, 1024) for _ in range(6))), 44 * MIB
    for module in (*model, model):
        fully_shard(module, mesh=init_device_mesh("cpu", (2,)))
    for block in model:
        compile_in_place(block, server, budget)
    peaks = peaks_of(step_of(model, model, *torch.randn(2, 1024, 256)), 4)
    assert peaks[0] < peaks[-1] <= max(peaks) <= budget


def test_gradients_that_are_held_over_micro_batches(server):
    model, batches = nn.Sequential(*(Block(512, 2048) for _ in range(2))), torch.randn(3, 512, 512)
    one = least_budget(
        lambda most: step_of(model, compiled(model, server, {"memory_budget": most}), batches[0])()
    )
    with pytest.raises(MemoryBudgetError, match="gradients hold"):
        step_of(model, compiled(model, server, {"memory_budget": one}), *batches)()
    budget = one + sum(each.nbytes for each in model.parameters()) + MIB
    step = step_of(model, compiled(model, server, {"memory_budget": budget}), *batches)
    assert max(peaks_of(step, 2)) <= budget
    assert_same(gradients(model), eager_gradients(model, *batches))


def test_any_length_without_dynamo(server, plans):
    model, budget = broken(), 28 * MIB
    run = compiled(model, server, {"memory_budget": budget}, dynamic=True)
    for position, rows in enumerate([*range(3200, 4200, 100), 700]):
        with torch.compiler.set_stance("fail_on_recompile" if position else "default"):
            [peak] = peaks_of(step_of(model, run, x := torch.randn(rows, 64)), 1)
        assert peak <= budget
    assert_same(gradients(model), eager_gradients(model, x))
    assert plans()[-1].recomputed_steps == 0  # The short batch has room to save all.
    with pytest.raises(MemoryBudgetError):
        run(torch.randn(16 * ROWS, 64))


def test_a_declared_bound_survives_graph_breaks(server):
    def widened(model, x):
        x = model[0](x)
        torch._dynamo.graph_break()
        return model[1](x).sum()

    model = nn.ModuleList([Block(64, 64), Block(64, 1024)])

    def step(most):
        torch._dynamo.reset()
        torch._dynamo.mark_dynamic(x := torch.randn(50, 64), 0, min=2, max=most)
        compiled(widened, server, {"memory_budget": 24 * MIB})(model, x).backward()

    step(1024)
    with pytest.raises(MemoryBudgetError, match="at the largest sizes that are declared"):
        step(ROWS)


@pytest.mark.parametrize("compile_it", [pytest.param(compiled, marks=pytest.mark.slow), fused])
def test_a_step_that_is_larger_than_the_last_still_fits(trusted, caplog, compile_it):
    """The first forward pass has saved all that fitted, when a second one comes."""
    model, (x, y), budget = Parts(), torch.randn(2, ROWS, 64), 32 * MIB
    run = compile_it(model, trusted, {"memory_budget": budget})
    assert peaks_of(step_of(model, run, x), 2)[1] > 0.8 * budget
    model.zero_grad()
    with caplog.at_level("INFO", "graphkiln"):
        assert peaks_of(lambda: (run(x) + run(y)).backward(), 1)[0] <= budget
    assert "are parked" in caplog.text
    assert_near(gradients(model), eager_gradients(model, x, y), 1e-4)
    caplog.clear()
    with caplog.at_level("INFO", "graphkiln"):
        for step in (step_of(model, run, x), lambda: (model.zero_grad(), (run(x) + run(y)).backward())):
            assert peaks_of(step, 1)[0] <= budget
    assert "are parked" not in caplog.text


def test_room_is_left_for_what_code_between_the_graphs_holds(server, caplog):
    model, x, budget = broken(lambda x: x.repeat(1, 8).sin()[:, :64] + x), torch.randn(ROWS, 64), 56 * MIB
    peaks = peaks_of(step_of(model, compiled(model, server, {"memory_budget": budget}), x), 3)
    assert peaks[0] < peaks[2] <= max(peaks) <= budget
    assert not warnings_in(caplog)


@pytest.mark.parametrize("place", ["between the graphs", "after the last backward routine"])
def test_a_step_that_goes_over_is_warned_of_once_with_its_figure(server, caplog, place):
    model, x = broken(waste) if "between" in place else Parts(), torch.randn(512, 64, requires_grad=True)
    x.register_hook(waste if "after" in place else lambda _: None)
    peaks = peaks_of(step_of(model, compiled(model, server, {"memory_budget": 32 * MIB}), x), 2)
    [warning] = warnings_in(caplog)
    assert int(re.search(r"held (\d+) bytes", warning)[1]) == pytest.approx(peaks[0], rel=0.1)


def test_retained_graphs_hooks_and_checkpoints(server):
    block, x = Block(), torch.randn(64, 64, requires_grad=True)
    run = compiled(block, server, {"memory_budget": 8 * MIB}, dynamic=True)

    def copying(function):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            return function(x)

    ways = (
        copying,
        *(
            functools.partial(lambda again, f: checkpoint(f, x, use_reentrant=again), each)
            for each in (False, True)
        ),
    )
    for way, _ in itertools.product((lambda function: function(x), *ways), range(2)):
        found = []
        for function in (run, block):
            block.zero_grad()
            loss = way(function).square().sum()
            loss.backward(retain_graph=True)
            loss.backward()
            found.append(gradients(block))
        assert_same(*found)


def test_a_write_to_what_is_saved_is_still_noticed(server):
    block, x = Block(), torch.randn(64, 64)
    result = compiled(block, server, {"memory_budget": 8 * MIB})(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


class Tapped(Block):
    """As DDP may cut a block: it gives a value that it also computes from."""

    def __init__(self, is_saved):
        super().__init__()
        self.up.weight.requires_grad_(is_saved)

    def forward(self, x):
        return (tapped := nn.functional.layer_norm(x, [64])), nn.functional.gelu(self.up(tapped)).sum()


@pytest.mark.parametrize("compile_it", [compiled, fused])
def test_a_result_is_recomputed_from_only_if_a_write_to_it_is_noticed(trusted, plans, compile_it):
    x = torch.randn(ROWS, 64, requires_grad=True)
    tapped, loss = compile_it(Tapped(is_saved=True), trusted, {"memory_budget": 64 * MIB})(x)
    assert plans()[-1].saved_bytes < 2 * MIB
    tapped.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()

    block, found = Tapped(is_saved=False), []
    for run in (block, compile_it(block, trusted, {"memory_budget": 64 * MIB})):
        tapped, loss = run(x)
        tapped.zero_()
        found.append(torch.autograd.grad(loss, x))
    assert_near(*found)


@torch.compiler.disable
def graph_break(x):
    return x


def test_a_refusal_leaves_out_results_that_are_gone_by_the_backward_pass(trusted):
    head, x, labels = nn.Linear(64, 1024), torch.randn(ROWS, 64), torch.arange(ROWS) % 1024

    def step_within(budget):
        torch._dynamo.reset()
        run = fused(lambda x: cross_entropy(graph_break(head(x)), labels), trusted, {"memory_budget": budget})
        return step_of(head, run, x)

    needed = least_budget(lambda budget: step_within(budget)())
    assert needed <= 1.05 * peaks_of(step_within(needed), 1)[0]


def test_a_backward_pass_that_cannot_fit_beside_later_gradients_is_refused(server):
    block, x = Block(), torch.randn(ROWS, 64)
    block.late, ones = nn.Parameter(torch.ones(ROWS * 1024)), torch.ones(ROWS * 1024)

    def loss(x):
        noisy = block.down(block.up(x) * torch.rand(ROWS, 256))  # No plan can do without the draws.
        return graph_break(noisy).sum() + block.late.dot(ones)

    def step_within(budget):
        torch._dynamo.reset()
        return step_of(block, compiled(loss, server, {"memory_budget": budget}), x)

    needed = least_budget(lambda budget: step_within(budget)())
    assert peaks_of(step_within(needed), 1)[0] <= 1.02 * needed


def test_compiled_autograd(server):
    model, x, budget = Parts(), torch.randn(ROWS, 64), 24 * MIB
    expected, run = eager_gradients(model, x), compiled(model, server, {"memory_budget": budget})
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        for _ in range(2):
            step_of(model, run, x)()
            assert_same(gradients(model), expected)


def test_a_function_that_is_saved_ahead_of_time(server, tmp_path):
    def loss(x, up):
        return (x @ up).tanh().matmul(up.t()).tanh().matmul(up).tanh().sum()

    x, up, budget = torch.randn(ROWS, 64), torch.randn(64, 256).div(16).requires_grad_(), 13 * MIB
    ahead = compiled(loss, server, {"memory_budget": budget}, fullgraph=True).aot_compile(((x, up), {}))
    ahead.save_compiled_function(tmp_path / "loss")
    torch._dynamo.reset()
    with open(tmp_path / "loss", "rb") as file:
        loaded = torch.compiler.load_compiled_function(file)
    steps = [lambda f=each: torch.autograd.grad(f(x, up), up) for each in (loaded, loss)]
    assert max(peaks_of(steps[0], 2)) <= budget < peaks_of(steps[1], 1)[0]
    assert_same(steps[0](), steps[1]())


def test_a_stored_trace_gets_more_plans(trusted, caplog):
    model, x, budget = Parts(), torch.randn(ROWS, 64), 30 * MIB
    for _ in range(2):
        torch._dynamo.reset()
        with caplog.at_level("INFO", "graphkiln"):
            first, second = peaks_of(step_of(model, fused(model, trusted, {"memory_budget": budget}), x), 2)
        assert first < 0.8 * budget < second <= budget
    assert "trace comes from" in caplog.text


def test_the_step_goes_on_without_its_server(server, caplog, monkeypatch):
    monkeypatch.setattr("graphkiln.pytorch.memory.plans._resting_until", {})
    model, x = Parts(), torch.randn(64, 64)
    step = step_of(model, compiled(model, server, {"memory_budget": 8 * MIB, "connect_timeout": 0}), x)
    step()
    server.process.terminate()
    server.process.wait()
    step()
    step()
    [warning] = warnings_in(caplog)
    assert "goes on with the plans that it has" in warning
    assert_same(gradients(model), eager_gradients(model, x))


def test_auto_leaves_room_for_the_optimiser(server, monkeypatch):
    model, x = Parts(), torch.randn(ROWS, 64)
    monkeypatch.setattr(free, "free_on_host", lambda: 40 * MIB)
    most = 0.9 * 40 * MIB - 2 * sum(each.nbytes for each in model.parameters())
    assert (
        0.8 * most
        < peaks_of(step_of(model, compiled(model, server, {"memory_budget": "auto"}), x), 2)[1]
        <= most
    )


def test_ranks_agree_on_the_least_share_of_what_is_free(monkeypatch):
    """Each thread is a rank, and two of the three are on one machine."""
    mine, store = threading.local(), dist.HashStore()
    monkeypatch.setattr(free, "default_group", object)
    monkeypatch.setattr(free, "default_store", lambda: store)
    monkeypatch.setattr(free, "current_job", lambda: Job("job", mine.rank, 3))
    monkeypatch.setattr(free.socket, "gethostname", lambda: "aab"[mine.rank])
    monkeypatch.setattr(free, "free_on_host", lambda: (1000, 900, 600)[mine.rank])

    def agree(rank):
        mine.rank = rank
        return free.agreed_free_bytes(torch.device("cpu"), timeout=30)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(agree, range(3))) == [450] * 3


def test_forward_passes_without_a_backward_pass_do_not_add_up(server):
    model, x = Parts(), torch.randn(ROWS, 64)
    run = compiled(model, server, {"memory_budget": 24 * MIB})
    for _ in range(12):
        loss = run(x)
    loss.backward()
    assert_same(gradients(model), eager_gradients(model, x))


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/pod/job", "pod", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/host/job",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_what_is_free_in_a_cgroup(tmp_path, line, folder, names):
    limit, use = (f"sys/fs/cgroup/{folder}/{name}" for name in names[:2])
    files = {
        "proc/meminfo": "MemTotal: 99 kB\nMemAvailable:   50 kB\n",
        "proc/self/cgroup": f"1:cpu:/\n{line}\n",
    }
    files |= {use: "7000\n", f"sys/fs/cgroup/{folder}/memory.stat": f"anon 5\n{names[2]} 300\n"}
    for most, expected in (("9000", 2300), ("max", 51200), ("900000", 51200)):
        for name, text in (files | {limit: f"{most}\n"}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        assert free.free_on_host(tmp_path) == expected
    assert 0 < free.free_on_host() < 2**50


def test_the_report_shows_the_whole_step(server, tmp_path):
    model, options = broken(), {"memory_budget": 28 * MIB, "report": tmp_path / "step.html", "binary": BINARY}
    peaks_of(step_of(model, compiled(model, server, options), torch.randn(ROWS, 64)), 2)
    rows, text = visit(
        min(tmp_path.glob("step*.html"), key=lambda page: len(page.name)),
        'return [rows("step-graphs"), document.getElementById("step").innerText]',
    )
    assert [row[0] for row in rows] == ["graph", "1", "2", "3"]
    assert re.search(r"peak is 2\d\.\d MiB, within a budget of 28\.0 MiB", text)
