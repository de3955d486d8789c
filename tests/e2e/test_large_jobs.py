"""A job of many ranks costs what its distinct programs cost, and no job hurts another."""

import json
import shutil
import signal
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

import graphkiln
from cluster import TOKEN, Cluster
from deployment import rank_report
from graphkiln.v1 import compiler_pb2 as pb
from graphkiln.v1.ranks_pb2 import (
    FINDING_AGREED,
    FINDING_DIFFERENT_OP,
    FINDING_DIFFERENT_SHAPE,
    FINDING_UNDECIDED,
)
from harness import COMPILER, Server, chain, run, wait_until
from large_job import STAGES, LargeJob

LONG = {"milliseconds": 30_000}


def ask(server, request):
    content = request if isinstance(request, bytes) else request.SerializeToString()
    return pb.CheckRanksResponse.FromString(server.method("CheckRanks")(content))


def start(server, job, rank, timeout=None, **hold):
    request = pb.CheckRanksRequest(job=job, waiting_rank=rank, hold=LONG | hold)
    return server.method("CheckRanks").future(request.SerializeToString(), timeout)


def answer_of(call):
    return pb.CheckRanksResponse.FromString(call.result(timeout=10))


def verdict_of(server, job):
    return ask(server, pb.CheckRanksRequest(job=job, hold=LONG)).verdict


def report(server, job, ranks=None):
    for rank in range(job.world_size) if ranks is None else ranks:
        ask(server, job.report(rank))


def wait_for_held(server, count):
    wait_until(lambda: server.metrics()["graphkiln_held_rank_calls"] == count)


def evictions(server, kind, timing="early"):
    return server.metrics()[f'graphkiln_job_evictions_total{{kind="{kind}",timing="{timing}"}}']


def test_ranks_that_share_programs_fit_where_their_reports_would_not():
    job = LargeJob("large", replicas=4, collectives=500)
    with Server("--jobs-max-bytes=3MiB") as server:
        assert job.world_size * len(job.report(0)) > 6 * 2**20
        report(server, job)
        assert verdict_of(server, "large").finding == FINDING_AGREED
        assert evictions(server, "report") == 0


def test_the_client_sends_each_list_once_and_the_roots_still_count(server, monkeypatch):
    job, client, sizes = LargeJob("brief", replicas=2, collectives=200), graphkiln.Client(server.address), []
    call = client._call
    monkeypatch.setattr(client, "_call", lambda *given: sizes.append(given[1].ByteSize()) or call(*given))
    for rank in range(job.world_size):
        request = pb.CheckRanksRequest.FromString(job.report(rank))
        if rank == 127:
            request.report.collectives[0].root = 121
        client.check_ranks(request)
    assert sum(size > 1000 for size in sizes) == STAGES
    assert "rank 127: broadcast with root 121" in verdict_of(server, "brief").message
    assert ask(server, LargeJob("another", 2, 200).brief_report(0)).report_is_missing


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda report: report.roots.pop(), "root 1 is not listed"),
        (lambda report: report.collectives.add(), "or else"),
    ],
)
def test_a_bad_brief_report_is_refused(server, change, complaint):
    job = LargeJob("bad brief", replicas=2, collectives=200)
    ask(server, job.report(0))
    request = pb.CheckRanksRequest.FromString(job.brief_report(1))
    change(request.report)
    with pytest.raises(grpc.RpcError, match=complaint):
        ask(server, request)


def test_a_job_that_does_not_fit_evicts_only_its_own_reports_and_says_so():
    with Server("--jobs-max-bytes=128KiB") as server:
        for name, ranks in (("faulty", [0, 1]), ("halfway", [0])):
            for rank in ranks:
                ask(server, rank_report(name, rank, 2, op=f"op {rank}"))
        for rank in range(300):
            ask(server, rank_report("large", rank, 300))
        ask(server, rank_report("halfway", 1, 2))
        assert {verdict_of(server, name).finding for name in ("faulty", "halfway")} == {FINDING_DIFFERENT_OP}
        assert (
            "raise its --jobs-max-bytes"
            in answer_of(start(server, "large", 299, milliseconds=200)).verdict.message
        )
        assert answer_of(start(server, "large", 0)).report_is_missing
        assert evictions(server, "report") > 0
        wait_until(lambda: 'job "large": evicted a rank report that its verdict may need' in server.log())


@pytest.mark.parametrize("mode", ["always", "on-failure"])
def test_a_planted_mismatch_is_named_by_the_server_and_from_its_files(tmp_path, mode):
    job = LargeJob("large", replicas=3, collectives=500, odd_rank=100)
    with Server("--dump-dir", tmp_path / "dumps", "--record", mode) as server:
        report(server, job, sorted(range(job.world_size), key=lambda rank: rank == job.odd_rank))
        verdict = verdict_of(server, "large")
    assert verdict.finding == FINDING_DIFFERENT_SHAPE
    assert [party.ranks for party in verdict.parties] == [[100], [108, 116]]
    assert "rank 100: reduce_scatter bf16[7]" in verdict.message
    assert (
        json.loads(run("ranks", tmp_path / "dumps", "--json", status=1).stdout)["message"] == verdict.message
    )
    assert len({file.stat().st_ino for file in tmp_path.glob("dumps/*.list.report.dat")}) == 8 + 1

    for file in tmp_path.glob("dumps/large.rank_10[08].*"):
        shutil.copy(file, tmp_path)
    reports = [file for file in tmp_path.glob("*.dat") if ".list." not in file.name]
    assert "ranks 100 and 108 first differ" in run("ranks", *reports, status=1).stdout
    next(tmp_path.glob("*.list.report.dat")).unlink()
    assert "is left out" in run("ranks", *reports).stderr


def test_the_answer_to_a_rank_does_not_grow_with_the_job(server):
    def answer(world_size):
        job = f"of {world_size}"
        ask(server, rank_report(job, 0, world_size))
        return answer_of(start(server, job, 0, milliseconds=200))

    small, large = answer(100), answer(100_000)
    assert large.ByteSize() < small.ByteSize() + 16
    assert [party.rank_count for party in large.verdict.parties] == [1, 99_999]
    assert ask(server, pb.CheckRanksRequest(job="of 100", waiting_rank=90)).verdict.parties[1].ranks[-1] == 90
    assert len(ask(server, pb.CheckRanksRequest(job="of 100")).verdict.parties[1].ranks) == 99


@pytest.mark.parametrize(("op", "cleared"), [("all_reduce", 1), ("broadcast", 0)])
def test_held_calls_take_no_thread_and_end_with_the_stragglers_report(op, cleared):
    with Server() as server:
        for rank in range(200):
            assert not ask(server, rank_report("job", rank, 201)).rank_is_waiting
        threads = server.metrics()["process_threads"]
        calls = [start(server, "job", rank) for rank in range(200)]
        wait_for_held(server, 200)
        assert server.metrics()["process_threads"] < threads + 10
        assert ask(server, pb.CheckRanksRequest(job="job")).rank_is_waiting
        assert (
            ask(server, pb.CheckRanksRequest(job="job", waiting_rank=0)).verdict.finding == FINDING_UNDECIDED
        )
        ask(server, rank_report("job", 200, 201, op))
        answers = {(each.verdict.finding, each.cleared) for each in map(answer_of, calls)}
    assert answers == {(FINDING_AGREED if cleared else FINDING_DIFFERENT_OP, cleared)}


def test_a_held_call_waits_for_as_many_collectives_as_it_names(server):
    two = rank_report("two", 0, 2)
    two.report.collectives.add(op="barrier")
    ask(server, two)
    first, both = start(server, "two", 0, until_cleared=1), start(server, "two", 0)
    ask(server, rank_report("two", 1, 2))
    assert answer_of(first).cleared == 1
    assert not both.done()
    two.report.rank = 1
    two.hold.milliseconds = 30_000
    assert graphkiln.Client(server.address).check_ranks(two).cleared == answer_of(both).cleared == 2


def test_a_held_call_ends_before_its_deadline_when_cancelled_and_when_the_server_stops():
    with Server("--max-held-calls=2") as server:
        ask(server, rank_report("job", 0, 2))
        assert "rank 1: no report at all" in answer_of(start(server, "job", 0, timeout=0.8)).verdict.message
        cancelled, kept = start(server, "job", 0), start(server, "job", 0)
        wait_for_held(server, 2)
        assert answer_of(start(server, "job", 0)).verdict.finding == FINDING_UNDECIDED
        cancelled.cancel()
        wait_for_held(server, 1)
        server.process.send_signal(signal.SIGTERM)
        assert answer_of(kept).verdict.finding == FINDING_UNDECIDED
        server.channel.close()
        assert server.process.wait(timeout=10) == 0


@pytest.mark.parametrize("seconds", [0.3, pytest.param(60, marks=pytest.mark.slow)])
def test_held_calls_pass_through_the_proxy(tmp_path, seconds):
    with Cluster(tmp_path) as cluster, ThreadPoolExecutor() as threads:
        replica = cluster.start_replica(0)
        proxy = cluster.start_proxy().wait_for(1)
        client = cluster.client(proxy)
        client.check_ranks(rank_report("job", 0, 2))
        request = pb.CheckRanksRequest(job="job", waiting_rank=0, hold={"milliseconds": int(1000 * seconds)})
        began = time.monotonic()
        assert client.check_ranks(request).verdict.finding == FINDING_UNDECIDED
        assert time.monotonic() - began >= seconds

        request.hold.milliseconds = 60_000
        method = cluster.channel(proxy).unary_unary(f"/{COMPILER}/CheckRanks")
        cancelled = method.future(
            request.SerializeToString(), metadata=[("authorization", f"Bearer {TOKEN}")]
        )
        kept = threads.submit(client.check_ranks, request)
        wait_for_held(replica, 2)
        cancelled.cancel()
        wait_for_held(replica, 1)
        client.check_ranks(rank_report("job", 1, 2))
        assert kept.result().cleared == 1


def test_ranks_that_give_up_are_logged_and_counted():
    with Server() as server:
        for job in ("late", "alone"):
            ask(server, rank_report(job, 0, 2))
        late, alone = start(server, "late", 0), start(server, "alone", 0, milliseconds=1100)
        answer_of(alone)
        ask(server, rank_report("late", 1, 2))
        answer_of(late)
        wait_until(lambda: "stopped waiting" in server.log())
        time.sleep(0.2)
        assert server.metrics()["graphkiln_undecided_rank_checks_total"] == 1
        assert 'job "alone": its ranks stopped waiting after 1 s without a verdict' in server.log()


def test_a_report_that_would_swell_in_memory_is_refused_unread():
    request = rank_report("swelling", 0, 1)
    request.report.MergeFromString(b"\x32\x00" * 10_000)  # Empty collectives.
    with (
        Server("--jobs-max-bytes=1MiB") as server,
        pytest.raises(grpc.RpcError, match="bytes of memory") as refusal,
    ):
        ask(server, request)
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_each_rank_has_its_order_under_its_name_and_all_share_one_copy(tmp_path):
    with Server("--dump-dir", tmp_path, "--dump-max-bytes=512KiB") as server:
        other = Path(server.send(chain(["Relu"], module="other")).record_path)
        for rank in range(100):
            server.send(chain(["Tanh"] * 1000, module="large", name=f"rank_{rank}"))
        records = server.records("--module=large")
        (shown,) = server.records("--name=rank_57", "--show")
        Path(shown["path"]).unlink()
        (exported,) = server.records("--name=rank_57", "--export")
        assert evictions(server, "dump") == 0
    assert 100 * len(shown["text"]) > 4 * 2**20
    assert Path(exported["path"]).read_text() == shown["text"]
    assert [Path(each["path"]).name.split(".")[1] for each in records] == [f"rank_{n}" for n in range(100)]
    files = [Path(record["path"]).lstat() for record in records]
    assert {(file.st_ino, file.st_mode) for file in files} == {(files[0].st_ino, stat.S_IFREG | 0o400)}
    assert other.exists()


def test_a_job_with_many_distinct_orders_pushes_out_only_its_own(tmp_path):
    with Server("--dump-dir", tmp_path, "--dump-max-bytes=128KiB", "--record-max-bytes=128KiB") as server:
        other = Path(server.send(chain(["Relu"], module="other")).record_path)
        for rank in range(30):
            server.send(chain(["Tanh"] * (200 + rank), module="large", name=f"rank_{rank}"))
        assert other.exists()
        assert len(server.records("--module=other")) == 1
        assert evictions(server, "dump") > 0
        assert evictions(server, "record", "routine") > 0
        wait_until(lambda: 'job "large": evicted a file less than an hour old' in server.log())
