"""A request that kills its server. The C compiler does the killing, for one target."""

import os

import grpc
import pytest

import graphkiln
from graphkiln.v1 import compiler_pb2 as pb
from harness import Server, chain, limited, long_chain, one_kernel, run, script, wait_until
from store import Gate, Replicas


class Poison:
    def __init__(self, folder, signal_name="KILL"):
        self._armed = folder / "armed"
        kill = f"kill -{signal_name} $PPID; exec sleep 60"
        text = (
            f'case "$*" in *-march=x86-64-v3*) [ ! -e {self._armed} ] || {{ {kill}; }};; esac; exec cc "$@"'
        )
        self.flag = f"--kernel-compiler={script(folder / 'cc', text)}"
        self.request = one_kernel()
        self.request.options.kernel_target = "x86-64-v3"
        self.request.options.memory_budget = 10**6

    def start(self, server):
        self._armed.touch()
        return server.start(self.request)

    def outlive(self, server, call):
        assert call.exception().code() == grpc.StatusCode.UNAVAILABLE
        assert server.process.wait(timeout=20) < 0
        self._armed.unlink()
        server.channel.close()
        server.process.stdout.close()


def metric(server, name):
    return server.metrics()[f"graphkiln_{name}"]


def occupy(server, request):
    call = server.start(request)
    wait_until(lambda: "shape_inference took" in server.log())
    return call


@pytest.mark.parametrize("signal_name", ["KILL", pytest.param("SEGV", marks=pytest.mark.slow)])
def test_a_request_that_crashes_alone_is_refused_and_a_bystander_is_not(tmp_path, signal_name):
    poison, bystander, dumps = Poison(tmp_path, signal_name), long_chain(20_000), tmp_path / "dumps"
    flags = ["--threads=2", "--dump-dir", dumps, poison.flag]

    first = Server(*flags, program=limited("--core=0"))
    call = occupy(first, kept_busy := long_chain(100_000))
    poison.outlive(first, poison.start(first))
    assert call.exception()

    second = Server(*flags, program=limited("--core=0"))
    assert metric(second, "suspect_requests") == 2
    other = occupy(second, bystander)
    call = poison.start(second)
    wait_until(lambda: metric(second, "compile_memory_waiting") == 1)
    other.cancel()
    poison.outlive(second, call)

    with Server(*flags) as third:
        [reproducer] = dumps.glob("*.replay.dat")
        poison.request.options.memory_budget += 1
        poison.request.module = "another job"
        with pytest.raises(graphkiln.CompileError, match=f"refused until .* {reproducer.name}"):
            graphkiln.Client(third.address).send(poison.request)
        assert reproducer.name in run("replay", reproducer, "--server", third.address, status=1).stderr
        assert (metric(third, "quarantine_refusals_total"), metric(third, "quarantined_requests")) == (2, 1)
        assert third.send(one_kernel()).result.plan.order

        call = third.start(kept_busy)
        wait_until(lambda: metric(third, "suspect_requests") == 0)
        assert (metric(third, "lone_runs_total"), call.cancel()) == (1, True)

        graphkiln.Client(third.address).purge_cache()
        assert third.send(poison.request).cache == pb.CACHE_RESULT_MISS
    assert not list(dumps.glob("*.running"))


def test_a_server_that_was_told_to_stop_blames_no_request_for_its_end(tmp_path):
    server = Server("--cache-dir", tmp_path)
    with server.process, server.channel:
        call = occupy(server, long_chain(100_000))
        assert len(os.listdir(tmp_path)) == 1
        server.process.terminate()
        wait_until(lambda: "stopping" in server.log())
        server.process.kill()
        assert call.exception()
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("is_restarted", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_retries_take_down_two_replicas_and_no_third(tmp_path, is_restarted):
    poison = Poison(tmp_path)
    poison.request.save_graphs = True
    with Replicas(tmp_path) as replicas:
        store = replicas.store()

        def start(name):
            return replicas.start(store.url, poison.flag, "--dump-dir", tmp_path / name).wait_for_store()

        first, second, third, fourth = map(start, "abcd")
        for replica in (first, second):
            poison.outlive(replica, poison.start(replica))
        if is_restarted:
            start("b")
        for replica in (third, third, fourth):
            refusal = poison.start(replica).exception()
            assert refusal.code() == grpc.StatusCode.FAILED_PRECONDITION
            [reproducer] = (tmp_path / ("b" if is_restarted else "c")).glob("*.replay.dat")
            assert reproducer.name in refusal.details()
        assert [metric(each, "lone_runs_total") for each in (third, fourth)] == [not is_restarted, 0]
        assert third.send(chain(["Relu"])).result.plan.order == [0]


def test_a_store_that_plays_old_marks_again_gets_no_request_refused(tmp_path):
    gate, request = Gate(tmp_path), one_kernel()
    gate.open()
    with Replicas(tmp_path) as replicas:
        store, marks = replicas.store(), {}
        for turn in range(3):
            store.admin.flushall()
            for name, value in marks.items():
                store.admin.set(name, value)
            replica = replicas.start(store.url, gate.flag).wait_for_store()
            gate.close()
            call = gate.stop_at(replica, request)
            if turn == 2:  # A trial that is given up on leaves the marks for the next.
                call.cancel()
                wait_until(lambda: metric(replica, "busy_threads") == 0)  # noqa: B023
                assert store.values("mark") == marks
                call = gate.stop_at(replica, request)
            marks = store.values("mark")
            gate.open()
            assert pb.CompileResponse.FromString(call.result()).cache == pb.CACHE_RESULT_MISS
            assert metric(replica, "lone_runs_total") == turn
        assert gate.begun() == 5  # The last was tried in a process of its own first.


def test_a_hit_on_disk_goes_on_while_a_request_runs_alone(tmp_path):
    gate, stored = Gate(tmp_path), chain(["Tanh"] * 9)
    flags = ["--threads=4", "--cache-dir", tmp_path / "cache", gate.flag]
    first = Server(*flags)
    with first.process, first.channel:
        first.send(stored)
        lost = gate.stop_at(first, one_kernel())
        first.process.kill()
        assert lost.exception()
    with Server(*flags) as second:
        alone = gate.stop_at(second, one_kernel())
        assert metric(second, "lone_runs_total") == 1
        assert second.send(stored, timeout=20).cache == pb.CACHE_RESULT_HIT
        assert alone.cancel()


def test_the_work_of_a_living_replica_is_no_suspect(tmp_path):
    request = long_chain(100_000, cache="CACHE_MODE_BYPASS")
    with Replicas(tmp_path) as replicas:
        store = replicas.store()
        both = [replicas.start(store.url).wait_for_store() for _ in range(2)]
        calls = [occupy(replica, request) for replica in both]
        assert store.values("mark")
        for call in calls:
            call.cancel()
        assert [metric(replica, "lone_runs_total") for replica in both] == [0, 0]
        wait_until(lambda: not store.values("mark"))
