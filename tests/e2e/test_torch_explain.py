"""graphkiln.explain."""

import copy
import dataclasses
import inspect
import json
import logging
import random
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.distributed.fsdp import FSDPModule

import graphkiln
from harness import vacant_address
from recipes import Layer
from torch_harness import assert_same, compiled, fused
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server

pytestmark = pytest.mark.oldest_torch
LIBRARY = "PyTorch's library has it"


@pytest.fixture(autouse=True)
def options(trusted, monkeypatch):
    def choose(**chosen):
        monkeypatch.setenv("GRAPHKILN_OPTIONS", json.dumps({"server": trusted.address, **chosen}))

    choose(fusion=False)
    return choose


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    [offset] = [number for number, line in enumerate(lines) if text in line]
    return f"test_torch_explain.py:{first + offset}"


def outline(explanation):
    return [
        (row.name, row.source, row.reason, sorted((p.name, p.source, p.reason, p.calls) for p in row.parts))
        for row in explanation.rows
    ]


def part(row, name):
    [found] = [each for each in row.parts if each.name == name]
    return found


@torch.compiler.disable
def flipped(x):
    return x.flip(0)


def with_a_break(x, scale):
    ordered = (x * scale).sin().sort().values
    turned = flipped(ordered)
    return turned.cumsum(0).sum()


def test_the_table_has_graphs_breaks_kernels_and_reasons_and_is_the_same_from_the_store(options, caplog):
    options()
    x = torch.randn(64, 4096, requires_grad=True)
    explanation = graphkiln.explain(with_a_break, x, scale=2)
    first, split, second, outside = explanation.rows
    assert [row.kind for row in explanation.rows] == ["graph", "break", "graph", "outside"]
    assert (split.source, "disable" in split.reason) == (line_of(with_a_break, "flipped("), True)
    kernel, sort = part(first, "kernel(mul, sin)"), part(first, "aten::sort")
    assert (sort.source, sort.reason, sort.calls) == (line_of(with_a_break, "sort"), LIBRARY, 1)
    assert (sort.backward, kernel.backward) == (0, 0)
    assert sort.forward > kernel.forward > 0
    assert min(first.backward, second.backward) > 0
    assert part(outside, "aten::flip").calls == 2
    assert sum(row.forward + row.backward for row in explanation.rows) == pytest.approx(1)
    assert sum(row.peak_bytes for row in explanation.rows) == explanation.peak_bytes
    assert sort.peak_bytes >= 8 * x.numel()  # Its indices are saved.
    assert any("aten::sort" in line and LIBRARY in line for line in str(explanation).splitlines())

    with caplog.at_level(logging.INFO, "graphkiln"):
        assert outline(graphkiln.explain(with_a_break, x, scale=2)) == outline(explanation)
    assert caplog.text.count("trace comes from this machine") == 2


def test_the_peak_is_what_is_held_at_one_time():
    def widened(x):
        return x.repeat(1024).cumsum(0).sum()

    explanation = graphkiln.explain(widened, torch.ones(1024))
    assert explanation.peak_bytes == pytest.approx(2 * 4 * 2**20, rel=0.01)
    assert part(explanation.rows[0], "aten::cumsum").peak_bytes == 4 * 2**20
    assert explanation.rows[0].backward == 0


def test_a_function_that_dynamo_gave_up_on_is_named_even_after_it_has_run(trusted):
    def looping(x):
        for _ in range(2):
            x = flipped(x.neg())
        return x

    compiled(looping, trusted)(torch.ones(2))
    rows = graphkiln.explain(looping, torch.ones(2)).rows
    assert [row.source for row in rows[:2]] == [line_of(looping, "flipped("), line_of(looping, "def ")]
    assert (rows[1].name, "loop" in rows[1].reason) == ("looping is not compiled", True)
    assert part(rows[-1], "aten::neg").calls == 2


@dataclasses.dataclass
class Result:
    loss: torch.Tensor


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.steps = nn.BatchNorm1d(4), 0
        self.register_buffer("last", torch.zeros(4))

    def forward(self, x, seen):
        self.steps += 1
        self.last = x.detach().mean(0)
        seen.append(x.detach())
        self.norm.bias.data.add_(1)
        return Result(nn.functional.dropout(self.norm(x.mul_(2))).sum() * random.random())


def test_a_job_goes_on_as_if_nothing_had_run():
    def job(model, interlude):
        torch.manual_seed(0)
        random.seed(0)
        leaf, seen, updates = torch.randn(3, 4, requires_grad=True), [], []
        model(leaf.exp() + 0, seen).loss.backward()
        model.norm.weight.register_post_accumulate_grad_hook(updates.append)
        waiting = model(leaf.exp() + 0, seen).loss
        interlude(model, x := leaf.sin() + 0, seen)
        (waiting + model(x, seen).loss).backward()
        gradients = [leaf.grad, *(each.grad for each in model.parameters())]
        return x, seen, model.state_dict(), gradients, model.steps, len(updates), random.random()

    model = Stateful()
    assert_same(job(copy.deepcopy(model), graphkiln.explain), job(model, lambda *_: None))


def test_a_model_in_a_closure_is_put_back_when_the_step_raises():
    norm = nn.BatchNorm1d(2)

    def failing(x):
        return flipped(norm(x))[torch.tensor([9])]

    with pytest.raises(IndexError):
        graphkiln.explain(failing, torch.randn(3, 2))
    assert_same(norm.state_dict(), nn.BatchNorm1d(2).state_dict())


def test_a_whole_step_leaves_its_optimiser_as_it_was():
    weight = nn.Parameter(torch.ones(2))
    optimiser = torch.optim.Adam([weight])

    def step():
        weight.sin().sum().backward()
        optimiser.step()

    rows = graphkiln.explain(step).rows
    [update] = [row for row in rows if row.kind == "graph" and row.source.startswith("adam.py")]
    assert update.forward > 0.05  # Compiling in every step would leave it a thousandth.
    assert (weight.tolist(), weight.grad, dict(optimiser.state)) == ([1, 1], None, {})


def test_the_jobs_own_compiles_keep_their_code_their_sizes_and_their_limit():
    graphs = []

    def counting(module, inputs):
        graphs.append([type(each) for each in inputs])
        return module

    def function(x):
        return x.neg()

    own = torch.compile(function, backend=counting)
    with torch._dynamo.config.patch(recompile_limit=2):
        own(torch.ones(2))
        for size in (3, 4):
            assert graphkiln.explain(own, torch.ones(size)).rows[0].kind == "graph"
        own(torch.ones(2))
        assert len(graphs) == 1
        own(torch.ones(2).double())
        assert graphkiln.explain(own, torch.ones(2)).rows[0].kind == "graph"
    assert graphs == [[torch.Tensor]] * 2


def test_a_compiled_model_keeps_its_options_and_its_dynamic_sizes(trusted):
    model = fused(nn.Tanh(), trusted, dynamic=True)
    assert part(graphkiln.explain(model, torch.ones(5)).rows[0], "kernel(tanh)").calls == 1
    assert "fusion" in part(graphkiln.explain(nn.Tanh(), torch.ones(5)).rows[0], "aten::tanh").reason


def test_layers_that_are_compiled_one_by_one_share_a_graph(trusted):
    layers = [Layer() for _ in range(3)]
    for layer in layers:
        layer.compile(backend="graphkiln")

    @torch.compiler.disable(recursive=True)
    def stack(x):
        for layer in layers:
            x = layer(x)
        return x

    graphs = [
        row
        for row in graphkiln.explain(lambda x: stack(x), torch.ones(1, 8, requires_grad=True)).rows
        if row.kind == "graph"
    ]
    assert sum(row.calls for row in graphs) == 3


def test_a_graph_that_runs_as_traced_says_why(options, caplog):
    with vacant_address() as address, caplog.at_level(logging.ERROR, "graphkiln"):
        options(server=address, on_unreachable="uncompiled", connect_timeout=0, fusion=False)
        graph, _ = graphkiln.explain(lambda x: x.sin(), torch.ones(2)).rows
    assert "as it was traced" in graph.reason
    assert address in graph.reason
    assert part(graph, "aten::sin").calls == 1


def test_what_cannot_be_explained_is_refused():
    with pytest.raises(TypeError, match="a module or a function"):
        graphkiln.explain("model.onnx")
    with pytest.raises(graphkiln.Error, match="lazy"):
        graphkiln.explain(nn.LazyLinear(2), torch.ones(2))
    sharded = type("FSDPLinear", (FSDPModule, nn.Linear), {})  # As fully_shard makes it.
    (layer := nn.Linear(2, 2)).__class__ = sharded
    with pytest.raises(graphkiln.Error, match="before DDP or FSDP"):
        graphkiln.explain(nn.Sequential(layer), torch.ones(2))
    with torch.autograd.profiler.profile(), pytest.raises(graphkiln.Error, match="already running"):
        graphkiln.explain(torch.sin, torch.ones(2))


def test_the_package_imports_without_pytorch():
    code = "import sys, graphkiln; graphkiln.explain; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
