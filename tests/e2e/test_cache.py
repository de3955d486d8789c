"""Equal requests share one compile."""

import grpc

from graphkiln.v1 import compiler_pb2 as pb
from harness import Server, chain, long_chain, wait_until


def answered(server):
    metrics = server.metrics()
    return {r: metrics[f'graphkiln_cache_requests_total{{result="{r}"}}'] for r in ("miss", "hit", "merged")}


def finish(call):
    return pb.CompileResponse.FromString(call.result())


def test_256_ranks_cause_one_compile_and_each_gets_its_record():
    graph = chain(["Tanh", "Identity"] * 500).graph
    requests = [pb.CompileRequest(graph=graph, module="job", name=f"rank_{n}") for n in range(256)]
    with Server("--threads", "4") as server:
        responses = [finish(call) for call in [server.start(request) for request in requests]]
        counts, records = answered(server), server.records("--module", "job")
    assert (counts["miss"], counts["hit"] + counts["merged"]) == (1, 255)
    assert sum(bool(response.pass_runs) for response in responses) == 1
    assert len({response.result.SerializeToString() for response in responses}) == 1
    assert sorted(record["name"] for record in records) == sorted(request.name for request in requests)


def test_the_key_is_what_decides_the_result():
    def respelled():
        request = chain(["Relu"], module="other", options={"pipeline": "default"})
        request.graph.main.inputs[0].type = "F32[ batch, 3 ]"
        return request

    requests = [
        (chain(["Relu"]), pb.CACHE_RESULT_MISS),
        (respelled(), pb.CACHE_RESULT_HIT),
        (chain(["Relu"], options={"disable": ["equal_weights"]}), pb.CACHE_RESULT_HIT),
        (chain(["Tanh"]), pb.CACHE_RESULT_MISS),
        (chain(["Relu"], options={"disable": ["algebra"]}), pb.CACHE_RESULT_MISS),
        (chain(["Relu"], options={"fold_budget": 0}), pb.CACHE_RESULT_MISS),
    ]
    with Server() as server:
        assert [server.send(r).cache for r, _ in requests] == [cache for _, cache in requests]


def test_a_cancel_takes_nothing_from_the_others():
    slow = long_chain(50_000)
    with Server("--threads", "2") as server:
        first = server.start(slow)
        wait_until(lambda: "compiling" in server.log())
        second = server.start(slow)
        wait_until(
            lambda: server.log().count("compiling") == 2 and server.metrics()["graphkiln_busy_threads"] == 1
        )
        first.cancel()
        assert len(finish(second).result.plan.order) == 50_000
        assert (first.code(), answered(server)["miss"]) == (grpc.StatusCode.CANCELLED, 1)


def test_memory_is_bounded():
    with Server("--memory-cache-max-bytes", "64KiB") as server:
        for size in [*range(100, 120), 119, 100]:
            server.send(chain(["Tanh"] * size))
        assert answered(server) == {"miss": 21, "hit": 1, "merged": 0}
        assert 0 < server.metrics()["graphkiln_memory_cache_size_bytes"] <= 65536
