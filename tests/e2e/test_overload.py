"""More work than the server can take, and work that nobody waits for."""

import signal

import grpc
import pytest

import graphkiln
from graphkiln.v1 import compiler_pb2 as pb
from harness import EXAMPLE, Server, chain, long_chain, run_json, wait_until

RETRY_HINT = "grpc-retry-pushback-ms"


@pytest.fixture(scope="module")
def slow():
    return long_chain(100_000)


def refusal(server, request, **options):
    with pytest.raises(grpc.RpcError) as caught:
        server.send(request, **options)
    return caught.value.code(), caught.value.details(), dict(caught.value.trailing_metadata())


def occupy(server, request):
    call = server.start(request)
    wait_until(lambda: "shape_inference took" in server.log())
    return call


def wait_for_depth(server, depth):
    wait_until(lambda: server.metrics()["graphkiln_queue_depth"] == depth)


def test_a_full_queue_refuses_with_a_hint_and_a_stop_answers_all_that_was_accepted(slow):
    queued = chain(["Neg"] * 10_000, options={"pipeline": "check"})
    with Server("--threads=1", "--max-queue=2") as server:
        accepted = [occupy(server, slow), server.start(queued), server.start(queued)]
        wait_for_depth(server, 2)
        code, _, trailers = refusal(server, queued)
        assert (code, int(trailers[RETRY_HINT]) > 0) == (grpc.StatusCode.RESOURCE_EXHAUSTED, True)
        assert server.metrics()['graphkiln_requests_total{status="resource_exhausted"}'] == 1
        server.process.send_signal(signal.SIGTERM)
        steps = [len(pb.CompileResponse.FromString(call.result()).result.plan.order) for call in accepted]
        assert steps == [100_000, 10_000, 10_000]
        assert server.process.wait(timeout=20) == 0


def test_neither_a_huge_graph_nor_a_flood_holds_a_small_request_up(slow):
    flood = chain(["Neg"] * 10_000, module="flood")
    with Server("--threads=1", "--max-queue=6") as server:
        huge = occupy(server, slow)
        calls = [server.start(flood) for _ in range(8)]
        wait_until(lambda: sum(call.done() for call in calls) == 4)
        assert "this job's share" in next(call for call in calls if call.done()).details()
        assert server.send(chain(["Relu"], module="other")).result.plan.order == [0]
        assert (huge.done(), server.metrics()["graphkiln_queue_depth"]) == (False, 4)
        huge.cancel()


def test_a_request_without_room_is_refused_before_it_travels(slow):
    with Server("--threads=1", "--max-queue-bytes=4MiB") as server:
        other = long_chain(100_001)
        calls = [occupy(server, slow), server.start(other)]
        wait_for_depth(server, 1)
        code, cause, trailers = refusal(server, chain([]), metadata=[("graphkiln-request-bytes", "3000000")])
        assert (code, "arriving or waiting" in cause, RETRY_HINT in trailers) == (
            grpc.StatusCode.RESOURCE_EXHAUSTED,
            True,
            True,
        )
        assert "arriving or waiting" in refusal(server, other)[1]  # Its size is known only once it has come.
        with pytest.raises(graphkiln.ServerUnavailableError, match="was busy"):
            graphkiln.Client(server.address, timeout=0.4).compile(other.graph)
        for call in reversed(calls):
            call.cancel()


@pytest.mark.parametrize("status", ["cancelled", "deadline_exceeded"])
def test_work_that_nobody_waits_for_stops_and_is_no_failure(tmp_path, slow, status):
    with Server("--threads=1", "--dump-dir", tmp_path, "--record=on-failure") as server:
        server.send(chain(["Relu"], options={"passes": ["dead_code"]}))
        if status == "cancelled":
            occupy(server, slow).cancel()
        else:
            assert refusal(server, slow, timeout=0.4)[0] == grpc.StatusCode.DEADLINE_EXCEEDED
        wait_until(lambda: server.metrics()[f'graphkiln_requests_total{{status="{status}"}}'] == 1)
        assert server.log().count("shape_inference took") < 64
    assert list(tmp_path.iterdir()) == []


def test_a_merged_request_that_was_cancelled_is_not_counted_as_answered(slow):
    with Server("--threads=2") as server:
        first, second = occupy(server, slow), server.start(slow)
        wait_until(lambda: server.log().count("compiling module") == 2)
        second.cancel()
        assert first.result()
        wait_until(lambda: server.metrics()['graphkiln_requests_total{status="cancelled"}'] == 1)
        assert server.metrics()['graphkiln_requests_total{status="ok"}'] == 1


def test_limits_of_size_forbid_another_try():
    with Server("--max-nodes=100") as server:
        assert len(server.send(chain(["Tanh"] * 100)).result.plan.order) == 100
        code, cause, trailers = refusal(server, chain(["Tanh"] * 101))
        assert (code, cause) == (
            grpc.StatusCode.RESOURCE_EXHAUSTED,
            "the graph is over the limit of 100 nodes",
        )
        assert (trailers.pop(RETRY_HINT), set(trailers)) == (
            "-1",
            {"graphkiln-request-id", "graphkiln-build"},
        )
        assert "apart from its graph" in refusal(server, chain([], options={"pipeline": "p" * 2**20}))[1]


def test_a_flood_is_shed_and_with_retries_every_call_gets_through():
    load = ["bench", "--nodes=1000", "--cache=bypass", "--concurrency=16", "--duration=1"]
    with Server("--threads=1", "--max-queue=2") as server:
        shed = run_json(*load, "--no-retry", "--server", server.address)
        metrics, log = server.metrics(), server.log()
        patient = run_json(*load, "--server", server.address)
    assert set(shed["statuses"]) == {"ok", "resource_exhausted"}
    assert metrics['graphkiln_requests_total{status="ok"}'] == shed["statuses"]["ok"] + 1  # One warms up.
    assert log.count("resource_exhausted") < shed["statuses"]["resource_exhausted"] / 4
    assert (patient["statuses"], patient["retries"] > 0) == ({"ok": patient["calls"]}, True)


def test_the_load_generator_keeps_to_its_rate_and_its_graphs():
    with Server() as server:
        report = run_json(
            "bench", EXAMPLE, "--rate=8", "--duration=1", "--graphs=3", "--health", "--server", server.address
        )
        assert (report["calls"], report["cache"], report["different_results"]) == (
            4,
            {"hit": 2, "miss": 2},
            0,
        )
        assert (
            0 < report["health_latency_microseconds"]["p50"] <= report["health_latency_microseconds"]["max"]
        )
