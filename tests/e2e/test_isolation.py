"""No job hurts another, by the threads or the memory that it takes or by the results that it stores."""

import os
from pathlib import Path

import grpc
import pytest

import graphkiln
from graphkiln.v1 import compiler_pb2 as pb
from harness import Server, chain, one_kernel, script, wait_until
from hungry_graphs import expanding, long_types
from store import Replicas

MIB = 2**20
HIT = pb.CACHE_RESULT_HIT


@pytest.fixture
def hanging(tmp_path):
    """A C compiler that hangs for one target, and the folder in which each that does leaves a file."""
    hung = tmp_path / "hung"
    hung.mkdir()
    text = f'case "$*" in *-march=x86-64-v3*) touch {hung}/$$; exec sleep 60;; esac; exec cc "$@"'
    return f"--kernel-compiler={script(tmp_path / 'cc', text)}", hung


def kernels_that_hang(*ops):
    build = graphkiln.GraphBuilder()
    results = [
        build.op(f"aten::{op}", build.input(op, "f32[9]"), type="f32[9]", traits=["pure"]) for op in ops
    ]
    options = {"kernel_target": "x86-64-v3"}
    return pb.CompileRequest(graph=build.finish(*results), options=options, executable={"version": 1})


def metric(server, name):
    return server.metrics()[f"graphkiln_{name}"]


def peak_bytes(server):
    return int(Path(f"/proc/{server.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def refusal(server, request, **options):
    with pytest.raises(grpc.RpcError) as caught:
        server.send(request, **options)
    return caught.value


def test_hung_compilers_are_counted_and_take_no_thread_from_the_next_request(hanging):
    flag, hung = hanging
    with Server("--threads=4", flag) as server:
        first = server.start(kernels_that_hang("exp", "sin", "cos", "tanh", "log", "erf"))
        wait_until(lambda: len(os.listdir(hung)) == 4)
        assert metric(server, "busy_threads") == 4
        assert server.send(chain(["Relu"]), timeout=20).cache == pb.CACHE_RESULT_MISS
        wait_until(lambda: metric(server, "busy_threads") == 4)
        second = server.start(kernels_that_hang("neg", "abs", "sqrt", "relu", "sigmoid"))
        wait_until(lambda: len(os.listdir(hung)) >= 6)
        assert server.send(chain(["Neg"]), timeout=20).cache == pb.CACHE_RESULT_MISS
        assert len(os.listdir(hung)) == 4 + 2
        first.cancel()
        second.cancel()
        wait_until(lambda: metric(server, "busy_threads") == 0)


def test_no_kind_of_hit_waits_for_a_compile_thread_or_for_room_in_its_queue(tmp_path, hanging):
    flag, hung = hanging
    flags = ["--threads=1", "--max-queue=1", "--cache-dir", tmp_path / "cache", flag]
    in_memory, on_disk, in_store = one_kernel(), chain(["Tanh"] * 9), chain(["Abs"] * 9)
    with Server(*flags) as earlier:
        earlier.send(on_disk)
    with Replicas(tmp_path) as replicas:
        store = replicas.store()
        replicas.start(store.url).wait_for_store().send(in_store)
        server = replicas.start(store.url, *flags).wait_for_store()
        server.send(in_memory)
        calls = [server.start(kernels_that_hang("exp"))]
        wait_until(lambda: os.listdir(hung))
        calls.append(server.start(chain(["Relu"] * 9)))
        wait_until(lambda: metric(server, "queue_depth") == 1)
        assert "the queue is full" in refusal(server, chain(["Neg"] * 9)).details()

        assert [server.send(each, timeout=20).cache for each in (in_memory, on_disk, in_store)] == [HIT] * 3
        calls.append(server.start(kernels_that_hang("exp")))
        wait_until(lambda: server.log().count("compiling module") == 6)
        assert not any(call.done() for call in calls)
        for call in calls:
            call.cancel()


@pytest.mark.parametrize(
    ("request_of", "never_reached"),
    [
        (lambda: long_types(8000), "ok in"),
        (lambda: expanding(["native_layer_norm"], 14_000), "clustering took"),
        (lambda: chain(["Tanh"] * 170_000), "planning took"),
    ],
    ids=["long types", "expansion", "nodes"],
)
def test_what_cannot_fit_is_refused_early_and_then_at_once(request_of, never_reached):
    request = request_of()
    with Server("--max-memory-bytes=160MiB") as server:
        first = refusal(server, request)
        lines = server.log().count("\n")
        assert refusal(server, request).details() == first.details()
        assert server.log().count("\n") <= lines + 2
        assert first.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert "raise the server's --max-memory-bytes" in first.details()
        assert dict(first.trailing_metadata())["grpc-retry-pushback-ms"] == "-1"
        assert never_reached not in server.log()
        assert (metric(server, "compile_memory_refusals_total"), peak_bytes(server) < 160 * MIB) == (2, True)
        assert server.send(chain(["Relu"])).result.plan.order == [0]


def test_requests_that_fit_only_in_turn_are_all_answered_within_the_limit():
    with Server("--max-memory-bytes=160MiB", "--threads=8") as server:
        calls = [server.start(long_types(400 + extra)) for extra in range(8)]
        steps = [len(pb.CompileResponse.FromString(call.result()).result.plan.order) for call in calls]
        assert steps == list(range(400, 408))
        assert (metric(server, "compile_memory_restarts_total") > 0, peak_bytes(server) < 160 * MIB) == (
            True,
            True,
        )
        wait_until(lambda: metric(server, "compile_memory_leased_bytes") == 0)


def test_a_failure_exports_the_records_on_a_compile_thread(tmp_path, hanging):
    flag, hung = hanging
    with Server("--threads=1", "--dump-dir", tmp_path / "dumps", "--record=on-failure", flag) as server:
        server.send(chain(["Relu"]))
        busy = server.start(kernels_that_hang("exp"))
        wait_until(lambda: os.listdir(hung))
        failing = server.start(chain(["Relu"], options={"pipeline": "no such"}))
        wait_until(lambda: metric(server, "queue_depth") == 1)
        assert server.send(chain(["Relu"])).cache == HIT
        busy.cancel()
        assert failing.exception().code() == grpc.StatusCode.INVALID_ARGUMENT
        assert len(list((tmp_path / "dumps").glob("*.txt"))) == 2


def test_fusion_takes_a_few_kilobytes_for_each_op():
    with Server("--threads=1") as server:
        server.send(expanding(["gelu"], 1))
        before = peak_bytes(server)
        assert not server.send(expanding(["gelu"], 4000)).result.unfused_counts
        assert (peak_bytes(server) - before) / 4000 < 8000


def test_a_small_limit_cuts_the_queue_and_the_stores_down_too():
    with Server("--max-memory-bytes=64MiB") as server:
        announced = refusal(server, chain([]), metadata=[("graphkiln-request-bytes", str(10 * MIB))])
        assert "over the server's limit" in announced.details()
        assert 0 < metric(server, "compile_memory_max_bytes") < metric(server, "max_memory_bytes") / 2
        assert "to fit in 64 MiB" in server.log()


def as_caller(name):
    return [("authorization", f"Bearer 0f3a9c51e7b2d684-{name}")]


def token_flag(tmp_path, names):
    (tmp_path / "tokens").write_text("".join(f"{name} 0f3a9c51e7b2d684-{name}\n" for name in names))
    return f"--token-file={tmp_path / 'tokens'}"


def test_a_flood_of_results_pushes_out_only_its_callers_own(tmp_path):
    flags = [token_flag(tmp_path, ["quiet", "flood"]), "--cache-dir", tmp_path / "cache"]
    flags += ["--memory-cache-max-bytes=8KiB", "--cache-max-bytes=32KiB"]
    for from_disk in (0, 1):
        with Server(*flags) as server:
            if not from_disk:
                server.send(chain(["Relu"]), metadata=as_caller("quiet"))
            for length in range(1, 21):
                server.send(chain(["Tanh"] * length), metadata=as_caller("flood"))
            earlier = metric(server, "disk_cache_hits_total")
            assert server.send(chain(["Relu"]), metadata=as_caller("quiet")).cache == HIT
            assert metric(server, "disk_cache_hits_total") - earlier == from_disk
            assert min(metric(server, f"{tier}_cache_evictions_total") for tier in ("memory", "disk")) > 0
            assert metric(server, 'caller_disk_cache_size_bytes{caller="flood"}') == 28 * 1024
            assert metric(server, 'caller_requests_total{caller="flood"}') == 20


def test_only_the_first_hundred_callers_get_series_of_their_own(tmp_path):
    names = [f"team{number}" for number in range(103)]
    with Server(token_flag(tmp_path, names)) as server:
        for name in names:
            server.send(chain(["Relu"]), metadata=as_caller(name))
        counts = {name: n for name, n in server.metrics().items() if "caller_requests_total" in name}
    assert (len(counts), counts['graphkiln_caller_requests_total{caller=""}']) == (101, 3)


def test_every_answer_names_the_build(server):
    wait_until(lambda: "serving on" in server.log())
    build = server.log().split(", as ")[1].split()[0]
    assert f'build="{build}"' in "".join(server.metrics())
    assert server.send(chain(["Neg"])).server_build == build
    calls = [(method.name, b"") for method in pb.DESCRIPTOR.services_by_name["Compiler"].methods]
    calls = [call for call in calls if call[0] != "PurgeCache"]
    calls += [("Compile", chain(["Relu"]).SerializeToString()), ("Compile", b"\xff"), ("Absent", b"")]
    answers = [server.method(name).future(request) for name, request in calls]
    assert {dict(answer.trailing_metadata()).get("graphkiln-build") for answer in answers} == {build}
    assert len({answer.code() for answer in answers}) >= 3
