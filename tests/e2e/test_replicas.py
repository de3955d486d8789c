"""Replicas behind HAProxy, as deploy/kubernetes configures them."""

import itertools
import json
import os
import random
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import graphkiln
from burst import report_at_once
from cluster import AUTHORIZED, Cluster, make_certificate
from deployment import container, fetch, final_finding, rank_report
from graphkiln.v1 import compiler_pb2 as pb
from graphkiln.v1 import ranks_pb2
from harness import COMPILER, chain, run, run_json, wait_until


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as running:
        yield running


def compile_method(channel):
    return channel.unary_unary(
        f"/{COMPILER}/Compile", pb.CompileRequest.SerializeToString, pb.CompileResponse.FromString
    )


def homes(cluster, proxy, ordinals):
    """Compiles for each of sixty jobs, and gives the ordinal of the replica that has its record."""
    client = cluster.client(proxy)
    paths = (client.compile(chain(["Relu"]).graph, module=f"job-{n}").record_path for n in range(60))
    found = [int(re.search(r"/dump-(\d+)/", path)[1]) for path in paths]
    assert set(found) == ordinals
    return found


def test_a_job_has_one_replica_through_any_proxy(cluster):
    # The first proxy meets the replicas in another order than the second.
    cluster.start_replica(2)
    early = cluster.start_proxy().wait_for(1)
    cluster.start_replica(1)
    cluster.start_replica(0)
    late = cluster.start_proxy().wait_for(3)
    early.wait_for(3)
    among_three = homes(cluster, early, {0, 1, 2})
    assert homes(cluster, late, {0, 1, 2}) == among_three

    clients = [cluster.client(early), cluster.client(late)]
    for job in (f"job-{n}" for n in range(10)):
        answers = [clients[rank % 2].check_ranks(rank_report(job, rank, 4)) for rank in range(4)]
        assert {answer.verdict.finding for answer in answers[:3]} == {ranks_pb2.FINDING_UNDECIDED}
        assert final_finding(clients[0], job) == ranks_pb2.FINDING_AGREED
        # The C++ client finds the job where the Python client left it.
        assert (
            len(run_json("records", "--module", job, "--server", late.address, *cluster.flags)["records"])
            == 2
        )

    cluster.start_replica(11)
    among_four = homes(cluster, early.wait_for(4), {0, 1, 2, 11})
    assert homes(cluster, late.wait_for(4), {0, 1, 2, 11}) == among_four
    assert all(new in (old, 11) for old, new in zip(among_three, among_four, strict=True))


def test_a_rank_whose_replica_is_killed_is_answered_by_another(cluster):
    replicas = [cluster.start_replica(n) for n in range(2)]
    client, request = cluster.client(cluster.start_proxy().wait_for(2)), rank_report("job", 0, 2)
    request.hold.milliseconds, request.hold.until_cleared = 30_000, 1

    def holders():
        return [each for each in replicas if each.metrics()["graphkiln_held_rank_calls"]]

    with ThreadPoolExecutor() as pool:
        call = pool.submit(client.check_ranks, request)
        wait_until(holders)
        replicas.remove(killed := holders()[0])
        killed.process.kill()
        wait_until(lambda: holders() or call.done())
        client.check_ranks(rank_report("job", 1, 2))
        assert call.result().verdict.finding == ranks_pb2.FINDING_AGREED


def test_no_call_fails_while_one_replica_is_killed_and_one_drained(cluster):
    killed, drained, kept = (cluster.start_replica(n, "--drain-delay=3") for n in range(3))
    proxy = cluster.start_proxy().wait_for(3)
    client, graph = cluster.client(proxy), chain(["Neg"] * 50).graph
    expected = client.compile(graph).result
    done = threading.Event()

    def call_from_python(thread):
        for calls in itertools.count():
            if done.is_set():
                return calls
            assert client.compile(graph, module=f"job-{thread}-{calls}").result == expected

    def call_from_bench():
        """In rounds, so that the load lasts as long as the test does."""
        flags = ["--concurrency=8", "--duration=1", "--graphs=64", "--nodes=300", "--cache=bypass"]
        reports = []
        while not done.is_set():
            reports.append(run_json("bench", "--server", proxy.address, *cluster.flags, *flags))
        return reports

    def wait_for_load(*replicas):
        for replica in replicas:
            goal = replica.requests() + 30
            wait_until(lambda: replica.requests() >= goal or any(job.done() for job in jobs))  # noqa: B023

    with ThreadPoolExecutor(5) as pool:
        jobs = [pool.submit(call_from_bench), *(pool.submit(call_from_python, n) for n in range(4))]
        try:
            wait_for_load(killed, drained, kept)
            # Frozen first, until it holds more calls than Python has threads.
            killed.process.send_signal(signal.SIGSTOP)
            wait_until(lambda: proxy.calls_in(0) > 4)
            killed.process.kill()
            proxy.wait_for(2)
            wait_for_load(drained, kept)
            drained.process.terminate()
            assert drained.process.wait(timeout=60) == 0
            proxy.wait_for(1)
            wait_for_load(kept)
            returned = cluster.start_replica(0)
            wait_for_load(returned)
        finally:
            done.set()
        reports, *python_calls = (job.result() for job in jobs)

    calls, retries = (sum(report[key] for report in reports) for key in ("calls", "retries"))
    print(f"bench: {calls} calls, {retries} retries; Python: {sum(python_calls)} calls")
    assert sum(report["statuses"]["ok"] for report in reports) == calls, json.dumps(reports)
    assert not any(report["different_results"] for report in reports)
    assert retries > 0
    assert all(python_calls)


@pytest.mark.parametrize("ranks", [300, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_burst_of_connections_drops_no_replica_and_splits_no_job(cluster, ranks):
    replicas = [cluster.start_replica(n) for n in range(2)]
    proxy = cluster.start_proxy().wait_for_checks(0, 1)
    drops = proxy.total("check_up_down_total")
    with ThreadPoolExecutor(1) as pool:
        burst = pool.submit(report_at_once, cluster, proxy, "job", ranks)
        # For five seconds the proxy gets little time, as if the job were much larger.
        for _ in range(50):
            os.killpg(proxy.process.pid, signal.SIGSTOP)
            time.sleep(0.1)
            os.killpg(proxy.process.pid, signal.SIGCONT)
            time.sleep(ranks / 300_000)
        assert burst.result() == {"OK": ranks}
    assert (proxy.total("check_up_down_total"), proxy.total("redispatch_warnings_total")) == (drops, 0)
    assert sorted(replica.metrics()["graphkiln_jobs"] for replica in replicas) == [0, 1]
    assert final_finding(cluster.client(proxy), "job") == ranks_pb2.FINDING_AGREED


def test_replicas_share_the_manifests_store(cluster):
    cluster.start_store()
    patience = "--cache-timeout-ms=20000"
    first, second = (cluster.start_replica(n, patience) for n in range(2))
    wait_until(lambda: all(each.metrics()["graphkiln_store_up"] for each in (first, second)))
    wait_until(lambda: first.metrics()["graphkiln_store_max_bytes"])
    graph = chain(["Relu"]).graph
    found = [cluster.client(replica).compile(graph).cache for replica in (first, second)]
    assert found == [pb.CACHE_RESULT_MISS, pb.CACHE_RESULT_HIT]
    assert cluster.client(first, token_file=cluster.operators).purge_cache().store_entries == 1
    wait_until(lambda: second.metrics()["graphkiln_store_last_purge_timestamp_seconds"])
    assert cluster.client(second).compile(graph).cache == pb.CACHE_RESULT_MISS


def test_a_large_request_and_refusals_pass_through(cluster, tmp_path):
    cluster.start_store()
    replica = cluster.start_replica(0, "--max-queue=1", "--cache-timeout-ms=20000")
    proxy = cluster.start_proxy().wait_for(1)
    call = compile_method(cluster.channel(proxy))

    build = graphkiln.GraphBuilder()
    constant = build.constant("u8", [32 << 20], random.Random(0).randbytes(32 << 20))
    large = build.finish(build.op("Add", build.input("x", f"u8[{32 << 20}]"), constant))
    assert cluster.client(proxy).compile(large).result.graph.main.constants[0] == large.main.constants[0]

    with pytest.raises(graphkiln.CredentialsError, match="token"):
        cluster.client(proxy, token_file=None).compile(chain(["Relu"]).graph)
    # The proxy's address is not an operator's credential.
    assert "operator" in run("purge", "--server", proxy.address, *cluster.flags, status=1).stderr
    # But a command in the pod has one.
    in_pod = {item["name"]: item["value"] for item in container("StatefulSet", "graphkiln")["env"]}
    environment = {name: value.replace("/etc/graphkiln", str(tmp_path)) for name, value in in_pod.items()}
    wait_until(lambda: replica.metrics()["graphkiln_store_up"])
    run("purge", "--server", replica.address, env=environment)

    slow = chain(["Relu", "Neg"] * 5000, cache=pb.CACHE_MODE_BYPASS)
    flood = [call.future(slow, metadata=AUTHORIZED) for _ in range(8)]
    refusals = [answer for answer in flood if answer.code() != grpc.StatusCode.OK]
    assert len(refusals) == replica.requests("resource_exhausted") > 0
    for refusal in refusals:
        assert refusal.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert int(dict(refusal.trailing_metadata())["grpc-retry-pushback-ms"]) > 0


def test_a_cancellation_reaches_the_replica(cluster):
    replica = cluster.start_replica(0)
    call = compile_method(cluster.channel(cluster.start_proxy().wait_for(1)))
    slow = chain(["Relu", "Neg"] * 25000, cache=pb.CACHE_MODE_BYPASS)
    calls = [call.future(slow, metadata=AUTHORIZED) for _ in range(8)]
    # A call that is still travelling would count as cancelled in any case.
    places = ("queue_depth", "busy_threads", 'requests_total{status="ok"}')
    wait_until(lambda: sum(map(replica.metrics().get, (f"graphkiln_{place}" for place in places))) >= 8)
    for pending in calls:
        pending.cancel()
    wait_until(lambda: replica.requests("cancelled") > 0)


def test_a_stopping_replica_gets_no_new_calls_and_keeps_its_old_ones(cluster):
    replica = cluster.start_replica(0, "--drain-delay=60")
    proxy = cluster.start_proxy().wait_for(1)
    release = threading.Event()

    def held_back():
        release.wait()
        yield chain(["Neg"]).SerializeToString()

    call = cluster.channel(proxy).stream_unary(f"/{COMPILER}/Compile", None, pb.CompileResponse.FromString)
    pending = call.future(held_back(), metadata=AUTHORIZED)
    try:
        wait_until(lambda: proxy.calls_in(0) == 1)
        replica.process.terminate()
        proxy.wait_for(0)
    finally:
        release.set()
    assert pending.result().result.graph.main.nodes[0].op == "Neg"


def test_a_stopping_proxy_finishes_its_calls(cluster):
    replica = cluster.start_replica(0)
    proxy = cluster.start_proxy().wait_for(1)
    call = compile_method(cluster.channel(proxy))
    call(chain(["Relu"]), metadata=AUTHORIZED)
    replica.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, replica.process.pid, os.WSTOPPED)  # Until then, another thread could answer.
    pending = call.future(chain(["Neg"]), metadata=AUTHORIZED)
    wait_until(lambda: proxy.calls_in(0) == 1)
    # HAProxy's master can miss a signal in its first moments, while its worker already serves.
    wait_until(lambda: proxy.process.send_signal(signal.SIGUSR1) or not proxy.metrics())
    replica.process.send_signal(signal.SIGCONT)
    assert pending.result().result.graph.main.nodes[0].op == "Neg"
    assert proxy.process.wait(timeout=60) == 0


def test_a_replica_with_another_certificate_gets_no_calls(cluster, tmp_path):
    make_certificate(tmp_path / "other", cluster.tls_name)
    cluster.start_replica(0, f"--tls-cert={tmp_path}/other/tls.crt", f"--tls-key={tmp_path}/other/tls.key")
    proxy = cluster.start_proxy()
    wait_until(lambda: proxy.check_result(0) == "L6RSP" and proxy.replica_count() == 0)
    pod = container("Deployment", "graphkiln-proxy")
    live, ready = (proxy.url + pod[probe]["httpGet"]["path"] for probe in ("livenessProbe", "readinessProbe"))
    assert (bool(fetch(live)), bool(fetch(ready))) == (True, False)
    with pytest.raises(graphkiln.ServerUnavailableError):
        cluster.client(proxy, connect_timeout=0).list_passes()

    replica = cluster.start_replica(1)
    wait_until(lambda: fetch(ready))
    pod = container("StatefulSet", "graphkiln")
    assert all(fetch(replica.url + pod[key]["httpGet"]["path"]) for key in pod if key.endswith("Probe"))
