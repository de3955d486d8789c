"""The two stores of traces: who gets what from them, and what happens when they are damaged or away."""

import json
import os
import resource
import secrets
import shutil
import signal
import struct

import grpc
import pytest
import torch
from torch import nn

import graphkiln
from graphkiln.pytorch.store.sealing import open_sealed, seal
from graphkiln.v1 import traces_pb2 as pb
from graphkiln.v1.compiler_pb2 import CompileRequest
from harness import BINARY, Server, run, run_json, wait_until
from restarts import log_of_starts as log_of_starts
from restarts import start, traces_again
from store import Replicas
from torch_harness import assert_same, compiled, fused, planned
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server

TOKENS = {name: secrets.token_hex() for name in ("alice", "bob", "carol")}
X = torch.linspace(-1, 1, 32).view(4, 8).requires_grad_()
CONSTANT = [0.7109375, 12345.5]


def function(x):
    return (x.sin()[:, :2] * torch.tensor(CONSTANT)).exp2().clamp(max=9)


@pytest.fixture(name="shared")
def server_with_callers(tmp_path, monkeypatch):
    (tmp_path / "callers").write_text("".join(f"{name} {token}\n" for name, token in TOKENS.items()))
    for name, token in (TOKENS | {"operator": secrets.token_hex()}).items():
        (tmp_path / name).write_text(f"{name} {token}")
    monkeypatch.setenv("GRAPHKILN_TRUST_SERVER", "1")
    monkeypatch.setenv("GRAPHKILN_TOKEN_FILE", str(tmp_path / "alice"))
    flags = ["--token-file", tmp_path / "callers", "--cache-dir", tmp_path / "results"]
    with Server(
        *flags, "--no-uploads-from", "carol", "--operator-token-file", tmp_path / "operator"
    ) as server:
        server.flags = flags
        yield server


def elsewhere(traces, job, reference=function):
    """Whether the job traces on a machine that has stored nothing."""
    shutil.rmtree(traces, ignore_errors=True)
    return traces_again(job, reference, X)


def uploaded(server, traces):
    [path] = traces.iterdir()
    request = pb.FindTraceRequest(key=path.stem)
    return open_sealed(graphkiln.Client(server.address).find_trace(request, 10).trace)


@pytest.mark.oldest_torch
def test_another_machine_hits_and_is_counted_and_recorded(shared, traces, said):
    job = fused(function, shared)
    _, first = start(job, X)
    shutil.rmtree(traces)
    for place in ("the server", "this machine"):
        is_traced, again = start(job, X)
        assert not is_traced
        assert_same(again, first)
        assert f"the graph's trace comes from {place}" in said()
    counts = shared.metrics()
    for result in ("miss", "server_hit", "local_hit"):
        assert counts[f'graphkiln_trace_lookups_total{{result="{result}"}}'] == 1
    assert counts["graphkiln_trace_saved_seconds_total"] > 0
    assert planned(shared) == planned(shared)[:1] * 3
    with Server(*shared.flags) as restarted:
        assert not elsewhere(traces, fused(function, restarted))
    assert elsewhere(traces, compiled(function, shared))
    assert "differs in the options, and in the target" in said()


@pytest.mark.slow
def test_another_replica_gives_the_trace_and_its_executables_until_a_purge(shared, traces, tmp_path):
    flags = ["--token-file", tmp_path / "callers", "--operator-token-file", tmp_path / "operator"]
    with Replicas(tmp_path) as replicas:
        store = replicas.store()
        first, second = (replicas.start(store.url, *flags) for _ in range(2))
        assert elsewhere(traces, fused(function, first))
        assert not elsewhere(traces, fused(function, second))
        assert (second.compiles(), second.kernels_compiled()) == (0, 0)
        graphkiln.Client(first.address, token_file=tmp_path / "operator").purge_cache()
        wait_until(lambda: second.store_metric("last_purge_timestamp_seconds"))
        # The job drops its own copy once, whichever replica it asks.
        assert [traces_again(fused(function, each), function, X) for each in (second, first)] == [True, False]


def test_only_the_same_caller_gets_an_upload_and_only_with_trust(shared, traces, tmp_path, monkeypatch, said):
    def as_caller(name):
        return compiled(function, shared, {"token_file": tmp_path / name})

    names = ("alice", "bob", "carol", "alice", "bob", "carol")
    assert [elsewhere(traces, as_caller(name)) for name in names] == [True, True, True, False, False, True]
    assert said().count("takes no uploads from this caller") == 1
    monkeypatch.delenv("GRAPHKILN_TRUST_SERVER")
    assert [elsewhere(traces, as_caller("alice")) for _ in range(2)] == [True, True]


def test_a_server_without_callers_shares_none_and_says_so_once(traces, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_TRUST_SERVER", "1")
    with Server() as server:
        assert [elsewhere(traces, compiled(function, server)) for _ in range(2)] == [True, True]
        with pytest.raises(graphkiln.CompileError, match="has no callers"):
            graphkiln.Client(server.address).store_trace(pb.StoreTraceRequest(key="0"), 10)
        assert server.log().count("shares no traces") == 1


def test_no_tensor_and_no_native_code_is_uploaded(shared, traces):
    layer = nn.Linear(8, 8)
    nn.init.constant_(layer.weight, 0.3046875)
    start(fused(lambda x: function(layer(x)), shared), X)
    content = uploaded(shared, traces).SerializeToString()
    numbers = [*CONSTANT, 0.3046875, X[0, 1].item()]
    forms = [form for n in numbers for form in (repr(n).encode(), struct.pack("f", n), struct.pack("d", n))]
    assert not [form for form in (*forms, b"\x7fELF") if form in content]
    assert b"\x7fELF" in next(traces.iterdir()).read_bytes()


def in_description(old, new):
    def edit(trace):
        assert old in trace.description
        trace.description = trace.description.replace(old, new, 1)

    return edit


def calling_from_file(trace):
    request = CompileRequest.FromString(trace.compiles[0].request)
    next(node for node in request.graph.main.nodes if node.op == "exp2").op = "from_file"
    trace.compiles[0].request = request.SerializeToString()
    trace.compiles[0].sha256 = graphkiln.Client().send(request).result.executable.sha256


FORGERIES = {
    "an op that is not PyTorch's": in_description("python::getitem", "python::eval"),
    "an op on files": in_description("python::getitem", "aten::from_file"),
    "such an op in the graph": calling_from_file,
    "an attribute that is no op": in_description("python::getitem", "aten::add.overloads"),
    "a function by its module and name": in_description(
        '["box"]', '["BoundCall",{"__module__":"torch","__name__":"save"}]'
    ),
    "a class that is not listed": in_description('"Parts"', '"Popen"'),
    "text in a number's place": in_description('"saved_size_count":0', '"saved_size_count":"print(0)"'),
    "text for sympy": in_description(
        '"guards":["list"', '"guards":["list",["sympy.core.add.Add","print(0)"]'
    ),
    "another executable": lambda trace: setattr(trace.compiles[0], "sha256", "0" * 64),
    "another key": lambda trace: setattr(trace, "key", "0"),
}


def test_an_upload_is_only_data(shared, traces, said, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_SERVER", shared.address)
    job = compiled(function, shared)
    start(job, X)
    for name, forge in FORGERIES.items():
        trace = uploaded(shared, traces)
        key = trace.key
        forge(trace)
        graphkiln.Client().store_trace(pb.StoreTraceRequest(key=key, trace=seal(trace)), 10)
        assert elsewhere(traces, job), name
        assert "since the stored one cannot be" in said(), name
    assert not elsewhere(traces, job)


def test_bypass_refresh_and_purge_reach_both_stores(shared, traces, tmp_path):
    def job(cache="use"):
        return compiled(function, shared, {"cache": cache})

    assert traces_again(job("bypass"), function, X)
    assert not traces.exists()
    assert traces_again(job(), function, X)
    before = uploaded(shared, traces).seconds
    assert all(traces_again(job(cache), function, X) for cache in ("bypass", "refresh"))
    assert (
        before != uploaded(shared, traces).seconds == open_sealed(next(traces.iterdir()).read_bytes()).seconds
    )
    operator = tmp_path / "operator"
    assert run_json("purge", "--server", shared.address, "--token-file", operator)["local_traces"] == 1
    assert traces_again(job(), function, X)
    graphkiln.Client(shared.address, token_file=operator).purge_cache()  # As from another machine.
    assert [traces_again(job(), function, X) for _ in range(2)] == [True, False]
    assert "removed 1 stored traces" in run("purge", "--local").stdout
    assert not traces_again(job(), function, X)


@pytest.mark.parametrize("flags", [("--max-nodes", "3"), ("--kernel-compiler", "false")])
def test_an_answer_that_fell_back_is_not_stored(shared, traces, flags):
    with Server(*shared.flags, *flags) as failing:
        assert all(traces_again(fused(function, failing), function, X) for _ in range(2))
        assert failing.metrics()['graphkiln_trace_lookups_total{result="unstored"}'] == 2
    assert not traces.exists()


def test_a_warm_start_needs_no_server(monkeypatch):
    monkeypatch.setenv("GRAPHKILN_TRUST_SERVER", "1")
    with Server() as server:
        assert traces_again(job := fused(function, server), function, X)
    assert not traces_again(job, function, X)


def test_a_private_server_is_not_started_again_unless_it_is_another_build(tmp_path, monkeypatch, said):
    monkeypatch.delenv("GRAPHKILN_SERVER", raising=False)
    program = shutil.copy(BINARY, tmp_path)
    job = torch.compile(function, backend="graphkiln", options={"binary": program})
    assert traces_again(job, function, X)
    with monkeypatch.context() as patch:
        patch.setattr("graphkiln.client.private_address", None)
        assert not traces_again(job, function, X)
    os.unlink(program)
    with open(shutil.copy(BINARY, tmp_path), "ab") as file:
        file.write(b"\0")
    assert traces_again(job, function, X)
    assert "the server's build or its kernel compiler differs" in said()


def test_another_kernel_compiler_misses(trusted, tmp_path, said):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\ncase "$*" in *version*) echo another; exit;; esac\nexec cc "$@"\n')
    compiler.chmod(0o700)
    with Server("--kernel-compiler", compiler) as other:
        assert all(traces_again(fused(function, each), function, X) for each in (trusted, other))
    assert "its kernel compiler differs" in said()


def test_a_damaged_or_foreign_file_is_a_miss_and_is_replaced(trusted, traces):
    job = compiled(function, trusted)
    start(compiled(torch.cos, trusted), X)
    [other] = traces.iterdir()
    start(job, X)
    [path] = set(traces.iterdir()) - {other}
    whole = path.read_bytes()
    flipped, newer = whole[:900] + bytes([whole[900] ^ 1]) + whole[901:], b"\x08\x02" + whole[2:]
    for content in (b"", whole[:-99], flipped, newer, json.dumps({}).encode(), other.read_bytes()):
        path.write_bytes(content)
        assert traces_again(job, function, X)
    assert not traces_again(job, function, X)


def test_the_folder_is_private_or_is_ignored(trusted, traces, caplog):
    job = compiled(function, trusted)
    traces.mkdir(0o755)
    start(job, X)
    assert [path.stat().st_mode & 0o777 for path in (traces, *traces.iterdir())] == [0o700, 0o600]
    traces.chmod(0o770)
    assert traces_again(job, function, X)
    assert "another user owns it, or can write to it" in caplog.text
    traces.chmod(0o500)
    assert not traces_again(job, function, X)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: traces.stat().st_uid + 1)
        assert traces_again(job, function, X)


def test_a_folder_that_takes_nothing_fails_no_job(trusted, traces, caplog):
    job = compiled(function, trusted)
    traces.write_text("a file in its place")
    assert traces_again(job, function, X)
    traces.unlink()
    usual, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, usual[1]))
    try:
        is_traced, _ = start(job, X)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        signal.signal(signal.SIGXFSZ, handler)
    assert is_traced
    assert "File too large" in caplog.text
    assert not list(traces.iterdir())


def test_the_least_recently_used_go_when_the_folder_is_full(trusted, traces):
    start(compiled(torch.sin, trusted), X)
    room = next(traces.iterdir()).stat().st_size * 5 // 2
    jobs = (torch.cos, torch.sin, torch.sinh, torch.sin, torch.cos)
    found = [start(compiled(each, trusted, {"cache_max_bytes": room}), X)[0] for each in jobs]
    assert found == [True, False, True, False, True]
    assert sum(path.stat().st_size for path in traces.iterdir()) <= room


@pytest.mark.parametrize(
    ("method", "request_", "cause"),
    [
        ("FindTrace", pb.FindTraceRequest(key="../a"), "is no key of a trace"),
        ("FindTrace", pb.FindTraceRequest(key="a", kernel_target="z80"), "z80"),
        ("ReportStart", pb.ReportStartRequest(seconds_saved=float("nan")), "seconds_saved"),
        ("ReportStart", pb.ReportStartRequest(orders=["\x1b[2J"]), "layout of an execution order"),
    ],
)
def test_bad_calls_are_refused(trusted, method, request_, cause):
    with pytest.raises(grpc.RpcError, match=cause) as error:
        trusted.method(method)(request_.SerializeToString())
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
