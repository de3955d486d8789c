"""The executable is all that a job needs, and a job runs none that is damaged or that oversteps."""

import hashlib
import math

import grpc
import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.exc import BackendCompilerFailed

import graphkiln
from graphkiln.pytorch.runtime.executable import Program, unseal
from graphkiln.v1.compiler_pb2 import CompileRequest
from graphkiln.v1.stored_pb2 import StoredFile
from harness import SAMPLES, Server, executable_of, one_kernel, run
from torch_harness import assert_near, assert_same, compiled, fused, latest_ops
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server


def run_stored(path, arguments, tangent):
    """With no trace, and no server."""
    executable = unseal(StoredFile.FromString(path.read_bytes()).executable)
    program = Program(executable, {})
    given = dict(zip(executable.forward.arguments, arguments, strict=True))
    results = program.function(executable.forward)(list(arguments))
    given |= zip(executable.forward.results, results, strict=True)
    saved = [given[each] for each in executable.backward.arguments[: executable.saved_count]]
    return *results[: executable.result_count], *program.function(executable.backward)([*saved, tangent])


@pytest.mark.parametrize("made", ["now", "earlier, without kernels"])
def test_a_stored_executable_runs_by_itself(tmp_path, made):
    path = SAMPLES.parent / "v2" / "executable.dat"
    if made == "now":
        run("replay", SAMPLES / "training.replay.dat", "--executable", path := tmp_path / "step.dat")
    for rows in (3, 40):
        inputs = [torch.randn(shape, requires_grad=True) for shape in ((rows, 8), (8,), (8,))]
        result, tangent = F.gelu(F.layer_norm(inputs[0], [8], *inputs[1:])), torch.randn(rows, 8)
        expected = result, *torch.autograd.grad(result, inputs, tangent)
        assert_near(run_stored(path, [rows, *(x.detach() for x in inputs)], tangent), expected)


@pytest.mark.oldest_torch
def test_arguments_are_checked_in_every_call():
    """The first calls teach a routine a faster check, which must let nothing else through."""
    with Server() as server:
        run_it = Program(executable := executable_of(server.send(one_kernel())), {}).function(
            executable.forward
        )
    x = torch.randn(9)
    others = x.double(), torch.randn(18)[::2], x[:1].expand(9), x._neg_view(), torch._efficientzerotensor(9)
    for given in (x, x, *others, x) * 3:
        assert_same(
            run_it([given])[0], -torch.tensor(given.tolist() if given is not others[-1] else [0.0] * 9)
        )
    for wrong in (x[:8], x.to("meta")):
        with pytest.raises(RuntimeError, match=r"was traced as \[9\] on cpu"):
            run_it([wrong])


def test_inspect_shows_a_jobs_steps_loops_and_source(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_TRUST_SERVER", "1")
    weight = torch.randn(8, 8, requires_grad=True)
    with Server("--dump-dir", tmp_path) as server:
        fused(lambda x: (x @ weight).softmax(-1).cumsum(0), server, {"save_graphs": True})(torch.ones(3, 8))
    [path] = tmp_path.glob("*.graphs/executable.dat")
    text = run("inspect", path).stdout
    for part in ("\nforward(", "\nbackward(", "aten::cumsum(", "<dim=0>", "ops=[_softmax]", "int kernel("):
        assert part in text
    assert "exp" in text.partition("\nkernel 0\n")[2].partition("\nsource of kernel 0\n")[0]

    path.with_name("cut.dat").write_bytes(path.read_bytes()[:-40])
    assert "cut.dat: the file is cut short" in run("inspect", path.with_name("cut.dat"), status=1).stderr
    assert "use `graphkiln inspect`" in run("replay", path, status=1).stderr


def answering(monkeypatch, change):
    """The server's own answers, changed on their way."""
    send = graphkiln.Client.send

    def changed(*arguments, **options):
        response = send(*arguments, **options)
        change(response)
        return response

    monkeypatch.setattr(graphkiln.Client, "send", changed)


def resealed(edit):
    def change(response):
        executable, sealed = executable_of(response), response.result.executable
        edit(executable.forward.steps, {step.call.op: step for step in executable.forward.steps})
        sealed.content = executable.SerializeToString()
        sealed.sha256 = hashlib.sha256(sealed.content).hexdigest()

    return change


def truncate(response):
    response.result.executable.content = response.result.executable.content[:-3]


BAD_ANSWERS = {
    "cut short or damaged": truncate,
    "has version 2": lambda response: setattr(response.result.executable, "version", 2),
    "drops or reorders": resealed(lambda steps, calls: steps.remove(calls["aten::rand_like"])),
    "none of the graph's own calls": resealed(
        lambda _, calls: setattr(calls["aten::gelu"].call, "op", "aten::sin")
    ),
    "is none of the graph's": resealed(lambda steps, _: steps.add(view={})),
    "a step that is none": resealed(
        lambda _, calls: setattr(calls["aten::gelu"].call.arguments[0], "string_value", b"x")
    ),
}


@pytest.mark.parametrize("cause", BAD_ANSWERS)
def test_a_bad_answer_is_refused_before_any_step(trusted, monkeypatch, cause):
    def step(x):
        return F.gelu(x.add_(1), approximate="tanh") + torch.rand_like(x)

    answering(monkeypatch, BAD_ANSWERS[cause])
    x = torch.zeros(5)
    with pytest.raises(BackendCompilerFailed, match=cause):
        compiled(step, trusted, {"memory_budget": 2**30})(x)
    assert not x.any()


def test_a_client_from_before_executables_is_told_to_upgrade(trusted):
    stored = StoredFile.FromString((SAMPLES / "training.replay.dat").read_bytes())
    with pytest.raises(grpc.RpcError, match="upgrade the client"):
        trusted.send(CompileRequest.FromString(stored.request))
    assert executable_of(trusted.send(one_kernel())).kernel_target == "x86-64"


@torch.library.custom_op("graphkiln_tests::every_kind", mutates_args=())
def every_kind(
    x: torch.Tensor,
    sizes: list[int],
    flags: list[bool],
    reals: list[float],
    text: str,
    other: torch.Tensor | None,
    dtype: torch.dtype,
    *,
    device: torch.device,
    n: int = 0,
) -> torch.Tensor:
    SEEN.append((sizes, flags, reals, text, other, dtype, device, n))
    return x.clone()


SEEN = []
every_kind.register_fake(lambda x, *_, **__: torch.empty_like(x))


@pytest.mark.oldest_torch
def test_each_kind_of_argument_arrives_as_it_was_given(trusted):
    def function(x):
        given = [len(x) // 2, -1], [True, False], [1.0, -math.inf], "'None', %s {x}\n", None, torch.bfloat16
        return every_kind(x, *given, n=3 * len(x) + 1, device=torch.device("cpu", 0))

    for version in (function, compiled(function, trusted, dynamic=True)):
        version(torch.ones(7))
    assert repr(SEEN[-1]) == repr(SEEN[-2])
    assert latest_ops(trusted) == ["every_kind"]  # Sizes take no steps of their own.


ODD_CALLS = {
    "a complex number": lambda x: torch.view_as_real(x * 1j + x * 2j),
    "a dtype without a name": lambda x: x.to(torch.float8_e4m3fnuz).float(),
    "missing indices": lambda x: x[:, (x[0] > 9).long()],
    "a list of one result": lambda x: x.split(99)[0].cumsum(0),
    "a size as a number": lambda x: x + torch.full([], len(x)),
    "a branch": lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)),
}


@pytest.mark.oldest_torch
@pytest.mark.parametrize("name", ODD_CALLS)
def test_unusual_calls(trusted, name):
    run_it = compiled(ODD_CALLS[name], trusted, dynamic=True, fullgraph=True)
    for x in (torch.randn(4, 3), torch.randn(6, 3)):
        assert_same(run_it(x), ODD_CALLS[name](x))


ODD_SIZES = {
    "a quotient of symbols": lambda x: x.flatten()[: x.numel() - 2].exp().unfold(0, 2, x.size(1)).sin(),
    "a remainder": lambda x: x[: len(x) % 4 + 2].exp(),
    "the lesser of two": lambda x: x[: torch.sym_min(len(x), 9)].exp(),
    "half of an even size": lambda x: x.exp().view(2, -1).softmax(-1),
    "a scaled size": lambda x: x.new_ones(int(len(x) * 1.5)).exp() * x.sum(),
}


@pytest.mark.oldest_torch
@pytest.mark.parametrize("name", ODD_SIZES)
def test_kernels_take_sizes_that_are_no_polynomials(trusted, name):
    run_it = fused(ODD_SIZES[name], trusted, dynamic=True, fullgraph=True)
    for shape in ((8, 3), (10, 5), (14, 7)):
        x = torch.randn(shape, requires_grad=True)
        results = [version(x) for version in (run_it, ODD_SIZES[name])]
        assert_near(*[(y, torch.autograd.grad(y.square().sum(), x)) for y in results], 1e-4)
    assert "exp" not in latest_ops(trusted)


ASSUMING = {
    "a size": lambda x, n: torch.full([n.sum().item()], 2.0) + x,
    "a number": lambda x, n: (k := n.sum().item(), torch._check(k == 4), x * k)[-1],
    "a count": lambda x, n: (k := len((n == 2).nonzero()), torch._check(k == 2), x / k)[-1],
}


@pytest.mark.parametrize("name", ASSUMING)
def test_what_the_trace_assumes_of_data_is_checked_in_each_call(trusted, name):
    run_it, x = fused(ASSUMING[name], trusted, fullgraph=True), torch.randn(4)
    assert_near(run_it(x, torch.tensor([2, 2])), ASSUMING[name](x, torch.tensor([2, 2])))
    with pytest.raises(RuntimeError, match="assertion failed"):
        run_it(x, torch.tensor([2, 3]))


def test_float_arithmetic_on_a_size_rounds_as_it_was_written(trusted):
    def function(x):
        return x * int(len(x) * 0.7 * 3)

    run_it = fused(function, trusted, dynamic=True)
    for length in (9, 10, 20):
        assert_same(run_it(torch.ones(length)), function(torch.ones(length)))


def test_a_server_from_before_executables_is_an_error(trusted, monkeypatch):
    answering(monkeypatch, lambda response: response.result.ClearField("executable"))
    with pytest.raises(BackendCompilerFailed, match="upgrade the server"):
        compiled(lambda x: x.sum(0, keepdim=True), trusted)(torch.ones(3))
