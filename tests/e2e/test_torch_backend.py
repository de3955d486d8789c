"""torch.compile through a real server. Results must equal aot_eager's or eager's: bit for bit, or with
kernels to within rounding."""

import functools
import weakref

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

from harness import Server, run_json, vacant_address
from torch_harness import (
    DEVICES,
    assert_near,
    assert_same,
    compiled,
    fused,
    latest_ops,
    planned,
    planned_ops,
    sharing,
    train,
)
from torch_harness import fresh_server as fresh_server
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server
from torch_models import Block, Stack, with_break

aot_eager = functools.partial(torch.compile, backend="aot_eager")


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.first(x).tanh()) + self.first(x)


def in_bfloat16(layer, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        return layer(x)


def convolutions():
    return nn.Sequential(
        nn.Conv1d(5, 4, 3), nn.BatchNorm1d(4), nn.ReLU(True), nn.InstanceNorm1d(4, affine=True)
    )


MODELS = pytest.mark.parametrize(
    "make",
    [
        pytest.param(Stack, id="plain"),
        pytest.param(lambda: Stack(0.3), id="dropout"),
        pytest.param(
            lambda: Stack(0.3, functools.partial(checkpoint, use_reentrant=False)), id="checkpoints"
        ),
        pytest.param(
            lambda: nn.Sequential(Block(), nn.Identity(), Stack(call=with_break)), id="graph_breaks"
        ),
        pytest.param(lambda: Stack(call=in_bfloat16), id="autocast"),
        pytest.param(convolutions, id="running_statistics"),
        pytest.param(Tied, id="tied_weights"),
    ],
)


@MODELS
@pytest.mark.parametrize("dynamic", [False, True])
def test_training_with_kernels(trusted, make, dynamic, request):
    model, batches = make(), [torch.randn(3 + dynamic * step, 5, 8) for step in range(3)]
    actual = train(model, lambda m: fused(m, trusted, {"fallback_random": True}, dynamic=dynamic), batches, 2)
    assert_near(
        actual, train(model, aot_eager, batches, 2), 5e-2 if "autocast" in request.node.name else 1e-4
    )
    assert "kernel" in latest_ops(trusted)


@MODELS
@pytest.mark.parametrize("device", DEVICES)
def test_training_with_accumulated_gradients(server, make, device):
    model, batches = make().to(device), torch.randn(4, 3, 5, 8, device=device)
    assert_same(train(model, lambda m: compiled(m, server), batches, 2), train(model, aot_eager, batches, 2))
    assert planned(server)


@pytest.mark.parametrize("device", DEVICES)
def test_one_compile_serves_many_batch_sizes(server, device):
    model, batches = Stack().to(device), [torch.randn(n, n + 3, 8, device=device) for n in (3, 5, 9, 6)]
    actual = train(model, lambda m: compiled(m, server, dynamic=True), batches)
    assert len(planned(server)) == 1
    torch.testing.assert_close(actual, train(model, lambda m: m, batches))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(server, mode):
    model, x = Stack(0.3).eval(), torch.randn(2, 5, 8)
    with mode():
        result = compiled(model, server)(x)
        assert_same(result, aot_eager(model)(x))
    assert not result.requires_grad
    assert len(planned(server)) == 1


@torch.library.custom_op("graphkiln_tests::noise", mutates_args=())
def noise(x: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(x)


@torch.library.custom_op("graphkiln_tests::cube", mutates_args=(), tags=[torch.Tag.pointwise])
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


@torch.library.custom_op("graphkiln_tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x += 1


for op in (noise, cube):
    op.register_fake(torch.empty_like)


def mutates_between_reads(x):
    before = x.sin()
    x.t()[0].mul_(2)
    return before + x.sin()


def keeps_the_old_value(x):
    old = x.clone()
    x.add_(1)
    return old, old * 1


def mutates_in_a_custom_op(x):
    before = x.exp()
    bump(x)
    return before, x.exp()


TRAPS = {
    "views_of_the_input": lambda x: (x.view(-1), x.t().t(), x[1:], x, x.detach()),
    "views_of_one_result": lambda x: ((y := x.exp()), y.t(), y.view(-1), y, y.detach()),
    "equal_results": lambda x: (x.exp(), x.exp(), x.exp().view(-1), x.exp().t()),
    "copies_of_the_input": lambda x: (x * 1, x - 0, x.clone().view(-1), -(-x), (x / 1).t()),  # noqa: B002
    "constant_results": lambda x: (torch.ones(3), torch.arange(4, device=x.device).view(2, 2)),
    "tensor_constants": lambda x: torch.tensor([1.0], device=x.device) + x,
    "scalars_that_look_alike": lambda x: torch.stack(
        [(x > 0) * k * 100 * 100 for k in (1, 1.0, True, 0, -0.0)]
    ),
    "signed_zeros": lambda x: (1 / (x * -0.0 + 0), 1 / (x * -0.0 - 0), 1 / (x * 0.0), 1 / (x * -0.0 - -0.0)),
    "promotion": lambda x: ((x.long() * 1.0).exp(), (x.long() / 1).sin(), ((x > 0) + 0) * 2),
    "keywords": lambda x: (
        x.clamp(min=x.t()) - x.clamp(max=x.t()) + torch.add(x, x.t(), alpha=2) - (x.t() + x)
    ),
    "same_shape_other_elements": lambda x: (x.t() - x + x.flip(0), x[:2] - x[2:], x[0] - x[:, 0]),
    "broadcast_views": lambda x: x[0].expand(4, 4).t() - x[0].expand(4, 4) + x.diagonal(),
    "storage": lambda x: (x[1:].clone().as_strided([4], [2], 0) + 1, (x[2:] * 1).as_strided([4], [1], 1) + 1),
    "alignment": lambda x: (
        (x.view(-1)[1:5] * 1).view(torch.int64) + 1,
        torch.view_as_complex((x.view(-1)[1:5] - 0).view(2, 2)).exp(),
    ),
    "layouts": lambda x: (x.t().contiguous().view(-1) + 1, x.t().clone().exp(), (x.t() * 1).reshape(-1) + 1),
    "reinterpreted": lambda x: ((z := torch.complex(x, x.t())).conj() + z, x.view(torch.int32) + 1),
    "random": lambda x: (torch.rand_like(x), torch.rand_like(x) - torch.rand_like(x), x.bernoulli_(0.5))[1:],
    "custom_ops": lambda x: (noise(x) - noise(x), cube(x) + cube(x)),
    "branches": lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)),
    "tuples": lambda x: (x.max(0).values + x.max(0).indices, x.split(1)[-1] + x.split(1)[0], x.sort()[1]),
    **{f.__name__: f for f in (mutates_between_reads, keeps_the_old_value, mutates_in_a_custom_op)},
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("trap", TRAPS)
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fusion", [False, True])
def test_values_layouts_and_shared_memory(trusted, trap, dynamic, device, fusion):
    def observe(function):
        torch.manual_seed(1)
        seen = []
        for x in torch.randn(2, 4, 4, device=device):
            results = function(x := x.clone())
            seen += [x, *(results if isinstance(results, tuple) else [results])]
        return seen

    options = {"fusion": fusion, "fallback_random": True}
    actual = observe(compiled(TRAPS[trap], trusted, options, fullgraph=True, dynamic=dynamic))
    expected = observe(aot_eager(TRAPS[trap], dynamic=dynamic))
    (assert_near if fusion else assert_same)(actual, expected)
    assert sharing(actual) == sharing(expected)


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        pytest.param(lambda x: x.exp() + x.exp(), ["exp", "add"], id="common_subexpressions"),
        pytest.param(lambda x: x.exp() * x - x * x.exp(), ["exp", "mul", "sub"], id="commutative"),
        pytest.param(lambda x: (x.neg().neg() * 1 / 1.0 - 0).relu().relu(), ["relu"], id="algebra"),
        pytest.param(lambda x: x.t().unsqueeze(0).permute(2, 1, 0).squeeze().exp(), ["exp"], id="views"),
        pytest.param(lambda x: x.view(-1).view(6, 1).view(3, 2).exp(), ["view", "exp"], id="reshapes"),
        pytest.param(lambda x: x + torch.arange(3).float().sin(), ["add"], id="folding"),
        pytest.param(lambda x: x.clone().exp(), ["exp"], id="copies"),
        pytest.param(lambda x: cube(x) + cube(x), ["cube", "add"], id="tagged_custom_op"),
    ],
)
def test_general_passes_work_through_traits(server, function, ops):
    x = torch.randn(2, 3)
    assert_same(compiled(function, server)(x), function(x))
    assert planned_ops(server) == [ops]


def test_a_sparse_gradient_keeps_memory_of_its_own(server):
    def gradients(compile_it):
        table, weight = torch.ones(4, 2, requires_grad=True), torch.ones(4, 2, requires_grad=True)
        step = compile_it(lambda i: (torch.embedding(table, i, sparse=True) * 2 + weight * 2).square().sum())
        step(torch.arange(4)).backward()
        weight.grad.zero_()
        return table.grad.to_dense()

    assert_same(gradients(lambda f: compiled(f, server)), gradients(lambda f: f))


def test_a_copy_stays_before_an_op_that_may_return_its_input(server):
    x = torch.ones(2)
    assert compiled(lambda x: torch.dequantize(x * 1), server)(x).data_ptr() != x.data_ptr()


def test_a_copy_that_aligns_memory_stays(server):
    function = compiled(lambda x: x.clone().view(torch.int64) + 1, server)
    for x in (torch.ones(4), torch.ones(5)[1:]):
        assert_same(function(x), x.clone().view(torch.int64) + 1)
    compiled(lambda x: torch.dot(x[1:] * 1.0, x[:-1]), server)(torch.ones(9))
    assert any("mul" in ops for ops in planned_ops(server))


def test_a_process_group_without_a_store(server):
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        assert compiled(lambda x: x + 2, server, {"check_ranks": False})(torch.ones(1)) == 3
    finally:
        dist.destroy_process_group()
    assert planned_ops(server) == [["add"]]


@pytest.mark.parametrize("compile_it", [compiled, fused])
def test_sizes_that_depend_on_data(trusted, compile_it):
    def positives(x):
        found = x[x > 0]
        return found.view(-1, 1).t().sum() + torch.ones(found.shape[0] * 2).sum()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        function = compile_it(positives, trusted, fullgraph=True)
        for x in (torch.randn(9), -torch.ones(9), torch.ones(9)):
            assert_near(function(x), positives(x))


def test_each_tensor_is_freed_after_its_last_use(server):
    watched, alive = [], []

    @torch.library.custom_op("graphkiln_tests::watch", mutates_args=())
    def watch(x: torch.Tensor) -> torch.Tensor:
        alive.append(sum(storage() is not None for storage in watched))
        watched.append(weakref.ref((y := x + 1).untyped_storage()))
        return y

    watch.register_fake(torch.empty_like)
    compiled(lambda x: watch(watch(watch(watch(x)).exp())), server)(torch.ones(3))
    assert alive == [0, 1, 0, 1]


def test_modules_become_scopes_and_no_weight_travels(tmp_path):
    model = Stack()
    for parameter in model.parameters():
        parameter.data.fill_(0.123456)
    with Server("--dump-dir", tmp_path) as server:
        compiled(model, server, {"save_graphs": True})(torch.full((2, 5, 8), 0.123456)).sum().backward()
    [graph] = tmp_path.glob("job-*.rank_0.*.graphs/*_0_shape_inference.dat")
    found = {(node["scope"], node["op"]) for node in run_json("inspect", graph, "--layer", "1")["nodes"]}
    assert {("layers.1.qkv", "aten::addmm"), ("layers.1.norm", "aten::native_layer_norm_backward")} <= found
    assert b"torch_models.py:" in graph.read_bytes()
    assert torch.tensor(0.123456).numpy().tobytes() not in graph.read_bytes()


def test_a_failing_op_names_its_line(server):
    with pytest.raises(IndexError, match=r"in the node index, from test_torch_backend\.py:\d+"):
        compiled(lambda x, i: x[i], server)(torch.ones(3), torch.tensor([5]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pipelin": "quick"}, "did you mean 'pipeline'"),
        ({"disable": ["algebr"]}, 'did you mean "algebra"'),
        ({"passes": "algebra"}, "the option 'passes'"),
        ({"rank_timeout": "soon"}, "'rank_timeout' needs seconds"),
    ],
)
def test_bad_options(server, options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        compiled(lambda x: x + 2, server, options)(torch.ones(1))


def test_running_uncompiled_is_only_ever_by_choice(caplog):
    with vacant_address() as address:
        options = {"server": address, "connect_timeout": 0.2}
        with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=f"use the server at {address}"):
            torch.compile(lambda x: x + 2, backend="graphkiln", options=options)(torch.ones(1))
        options["on_unreachable"] = "uncompiled"
        assert torch.compile(lambda x: x + 3, backend="graphkiln", options=options)(torch.ones(1)) == 4
    assert "runs uncompiled" in caplog.text
