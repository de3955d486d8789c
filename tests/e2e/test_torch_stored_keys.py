"""A stored trace is used where it is right, and nowhere else. Eager PyTorch is the oracle."""

import contextlib
import functools
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

import graphkiln
from restarts import log_of_starts as log_of_starts
from restarts import start, step, traces_again
from torch_harness import assert_near, assert_same, compiled, fused, planned
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server
from torch_models import Stack, with_break

pytestmark = pytest.mark.oldest_torch


def matrix(rows=4, **settings):
    return torch.linspace(-1, 1, rows * 8, **settings).view(rows, 8).requires_grad_()


def scaled_in_backward(factor):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.tanh()

        @staticmethod
        def backward(ctx, tangent):
            return tangent * factor

    return Scale.apply


def calling(function):
    return lambda x: function(x)


@torch.compiler.nested_compile_region
def region(x):
    return x + x.tanh()


def writing(x):
    y = x.detach()
    y[0] += 1
    return y.mT, y * 2, None, 3


JOBS = {
    "dropout": lambda: Stack(0.3),
    "graph breaks": lambda: Stack(call=with_break),
    "checkpoints": lambda: Stack(0.3, lambda layer, x: checkpoint(layer, x, use_reentrant=False)),
    "running statistics": lambda: nn.Sequential(nn.BatchNorm1d(4), nn.ReLU()),
    "views of inputs and results": lambda: lambda x: (x[0].t(), (y := x * 2)[1:], y.flatten()),
    "writes, and results that are no tensors": lambda: writing,
    "constants": lambda: lambda x: x[:, [2, 0]] * torch.tensor([[1.5], [-0.0]]) + torch.tensor(7),
    "a custom backward": lambda: calling(scaled_in_backward(2)),
    "a condition": lambda: lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)),
    "nested regions": lambda: lambda x: (region(region(x)), region(x.detach())),
    "a result that is ignored": lambda: lambda x: (x.sum(), (x.sum() * torch.ones(2**20)).detach()),
}


@pytest.mark.parametrize(("name", "dynamic"), [*((name, False) for name in JOBS), ("dropout", True)])
def test_a_hit_gives_the_bits_of_a_miss(trusted, said, name, dynamic):
    run, x = fused(JOBS[name](), trusted, dynamic=dynamic), matrix(8).view(2, 4, 8)
    (first_is_traced, first), (second_is_traced, second) = start(run, x), start(run, x)
    assert (first_is_traced, second_is_traced) == (True, False), said()
    assert_same(second, first)


def test_a_hit_can_be_differentiated_twice_and_by_compiled_autograd(trusted):
    model, x = Stack(), matrix(8).view(2, 4, 8).detach().requires_grad_()
    run, expected = fused(model, trusted), torch.autograd.grad(model(x).sum(), x)[0]
    assert [start(run, x)[0] for _ in range(2)] == [True, False]
    loss = run(x).sum()
    loss.backward(retain_graph=True)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    assert_near(x.grad, 2 * expected, 1e-4)


def test_an_optimisers_hit_updates_the_new_jobs_own_state(trusted, said):
    def trained(compile_it, scale):
        torch._dynamo.reset()
        weights = [nn.Parameter(matrix() * scale + shift) for shift in range(2)]
        optimiser = torch.optim.AdamW(weights, lr=0.1)
        update = compile_it(lambda: optimiser.step())
        for _ in range(2):
            sum(each.sin().sum() for each in weights).backward()
            update()
        return weights, [state["exp_avg"] for state in optimiser.state.values()]

    for scale in (1, 2):
        said()
        assert_near(trained(lambda f: compiled(f, trusted), scale), trained(lambda f: f, scale))
    assert "comes from this machine" in said()


@contextlib.contextmanager
def changed(read, write, value):
    usual = read()
    write(value)
    try:
        yield
    finally:
        write(usual)


def attend(x):
    x = x[None, None]
    return F.scaled_dot_product_attention(x, x, x) @ x.mT + torch.arange(4) / 3


SETTINGS = "PyTorch's global settings"
CONTEXTS = {
    "autocast": ("autocast", lambda: torch.autocast("cpu")),
    "determinism": (
        SETTINGS,
        lambda: changed(torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, True),
    ),
    "default dtype": (
        SETTINGS,
        lambda: changed(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    ),
    "attention's backend": (SETTINGS, lambda: sdpa_kernel(SDPBackend.MATH)),
    "no_grad": (SETTINGS, torch.no_grad),
    "version": ("PyTorch's version", lambda: mock.patch("torch.__version__", torch.__version__ + "1")),
}


@pytest.mark.parametrize("name", CONTEXTS)
def test_another_setting_misses_and_says_so(trusted, said, name):
    run, x, (part, context) = compiled(attend, trusted), matrix(), CONTEXTS[name]
    assert traces_again(run, attend, x)
    assert "the graph is traced, since none is stored" in said()
    with context():
        assert traces_again(run, attend, x, tolerance=2e-2)
    assert part in said().partition("the nearest stored one differs in")[2].partition("\n")[0]
    assert not traces_again(run, attend, x)


EDITS = {
    "a forward": (lambda x: x.sin(), lambda x: x.cos()),
    "a custom backward": (calling(scaled_in_backward(2)), calling(scaled_in_backward(3))),
    "a number": (lambda x: x * 2.5, lambda x: x * 2.25),
    "a number's type": (lambda x: x.long() * 2, lambda x: x.long() * 2.0),
    "a zero's sign": (lambda x: x.copysign(0.0), lambda x: x.copysign(-0.0)),
    "a tensor constant": (lambda x: x * torch.tensor([2.0]), lambda x: x * torch.tensor([3.0])),
    "train or eval": (nn.BatchNorm1d(8), nn.BatchNorm1d(8).eval()),
    "a branch": tuple(
        lambda x, f=f: torch.cond(x.sum() > 9, lambda y: y.sin(), lambda y: f(y), (x,))
        for f in (torch.exp, torch.cos)
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_edited_code_misses(trusted, said, name):
    assert all(traces_again(compiled(each, trusted), each, matrix()) for each in EDITS[name])
    assert "differs in the graph" in said()


def test_other_inputs_miss(trusted, said):
    def function(x):
        return x.reshape(-1).as_strided((3,), (2,)) * 2

    run = compiled(function, trusted)
    for x in (matrix(), matrix(dtype=torch.float64), matrix().detach(), matrix().t().contiguous().t()):
        assert traces_again(run, function, x)
    assert said().count("differs in the types of its inputs\n") == 3
    torch._dynamo.reset()
    assert_same(run(later := matrix(5).detach()[1:]), function(later))


def test_inputs_that_share_memory_miss(trusted):
    def function(a, b):
        return a.add_(1) * b

    for make in (lambda x: (x[:2].clone(), x[:2].clone()), *[lambda x: (x[:2], x[:2])] * 2):
        torch._dynamo.reset()
        assert_same(compiled(function, trusted)(*make(torch.ones(4))), function(*make(torch.ones(4))))


@pytest.mark.parametrize("option", [{"fusion": True}, {"keep_order": True}, {"memory_budget": 2**30}])
def test_another_option_misses(trusted, said, option):
    assert all(traces_again(compiled(torch.sin, trusted, each), torch.sin, matrix()) for each in ({}, option))
    assert "differs in the options" in said()


def test_sizes_share_a_trace_as_far_as_they_share_a_plan(trusted, said):
    def starts_anew(rows, **bounds):
        torch._dynamo.reset()
        torch._dynamo.mark_dynamic(x := matrix(rows).detach(), 0, **bounds)
        assert_same(compiled(lambda x: x.sin(), trusted)(x), x.sin())
        return "the graph is traced" in said()

    assert [starts_anew(rows) for rows in (5, 7, 9)] == [True, False, True]
    bounded = [starts_anew(rows, min=2, max=most) for rows, most in ((5, 20), (9, 20), (9, 21))]
    assert bounded == [True, False, True]


def test_what_only_the_trace_assumes_is_guarded_after_a_hit(trusted):
    def function(x):
        return x.prod(1) + x.topk(5).values.sum(1)

    run = compiled(function, trusted, dynamic=True)
    inputs = [torch.randn(7, columns, requires_grad=True) for columns in (5, 6, 8)]
    for x in inputs:
        traces_again(run, function, x)
    for x in inputs:
        assert not traces_again(run, function, x)
        for other in inputs:
            assert_near(step(run, other), step(function, other))


def test_a_budget_still_holds_for_a_larger_size_after_a_hit(trusted):
    run = compiled(lambda x: x.sin().exp(), trusted, {"memory_budget": 40_000}, dynamic=True)
    assert [start(run, matrix())[0] for _ in range(2)] == [True, False]
    with pytest.raises(graphkiln.MemoryBudgetError, match="memory_budget"):
        run(matrix(4000).detach().requires_grad_())


def test_a_symbolic_float_that_the_trace_cannot_keep(trusted):
    for slope, is_new in ((0.1, True), (0.1, False), (0.2, True)):
        layer = nn.Sequential(nn.LeakyReLU(slope))
        assert traces_again(compiled(layer, trusted, dynamic=True), layer, matrix()) == is_new


def test_another_size_of_process_group_misses(trusted, said):
    def function(x):
        return collectives.all_reduce(x, "sum", dist.group.WORLD) * 2

    for size, is_new in ((2, True), (4, True), (2, False)):
        dist.init_process_group("fake", rank=0, world_size=size, store=FakeStore())
        try:
            assert start(compiled(function, trusted, {"check_ranks": False}), matrix().detach())[0] == is_new
        finally:
            dist.destroy_process_group()
    assert "differs in the process groups\n" in said()


def named_code(factor, patch):
    """Functions whose graphs are the same for each factor."""

    @torch.library.custom_op("graphkiln_tests::scaled", mutates_args=())
    def scaled(x: torch.Tensor) -> torch.Tensor:
        return x * factor

    scaled.register_fake(torch.empty_like)
    scaled.register_autograd(lambda ctx, tangent: tangent * factor)
    allowed = torch.compiler.allow_in_graph(lambda x: x * factor)
    softplus = F.softplus
    patch.setattr(torch, "relu", functools.wraps(torch.relu)(lambda x: softplus(x) * factor))
    patch.setattr(torch, "selu", scaled_in_backward(factor))
    policy = CheckpointPolicy.MUST_SAVE if factor == 2 else CheckpointPolicy.PREFER_RECOMPUTE
    selective = functools.partial(create_selective_checkpoint_contexts, lambda *_, **__: policy)
    return {
        "graphkiln_tests::scaled": lambda x: scaled(x),
        "<lambda>": lambda x: allowed(x),
        ".relu": lambda x: F.relu(x),
        "apply": lambda x: F.selu(x),
        "partial": lambda x: checkpoint(torch.sin, x, use_reentrant=False, context_fn=selective),
    }


@pytest.mark.parametrize("cause", ["graphkiln_tests::scaled", "<lambda>", ".relu", "apply", "partial"])
def test_code_that_the_graph_only_names_is_never_stored(trusted, said, traces, cause):
    start(compiled(torch.sin, trusted, {"cache": "bypass"}), matrix())  # Dynamo has now seen PyTorch's own.
    for factor in (2, 3):
        with pytest.MonkeyPatch.context() as patch:
            function = named_code(factor, patch)[cause]
            assert traces_again(compiled(function, trusted), function, matrix())
    assert cause in said().rpartition("is not stored, since")[2].partition("\n")[0]
    assert not traces.exists()


def test_one_of_pytorchs_functions_in_anothers_place_misses(trusted, monkeypatch):
    function = calling(F.relu)
    assert traces_again(compiled(function, trusted), function, matrix())
    monkeypatch.setattr(torch, "relu", torch.tanh)
    assert traces_again(compiled(function, trusted), function, matrix())


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_a_replaced_kernel_misses(trusted):
    function = calling(torch.square)
    assert traces_again(compiled(function, trusted), function, matrix())
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("square", lambda x: x * 3)
        assert traces_again(compiled(function, trusted), function, matrix())


def test_a_hit_names_the_lines_as_they_are_now(trusted):
    def from_line(number):
        code = compile("\n" * (number - 1) + "pick = lambda x, i: x.sin()[i]", "job.py", "exec")
        exec(code, names := {})
        return compiled(names["pick"], trusted)

    x = matrix().detach()
    assert [start(from_line(number), x, torch.tensor([0]))[0] for number in (3, 9)] == [True, False]
    assert all('"job.py:9"' in each for each in planned(trusted)[-1])
    with pytest.raises(IndexError, match=r"from job\.py:9"):
        from_line(9)(x, torch.tensor([77]))
