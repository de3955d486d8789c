"""Results that outlive the server, and what is left when it is killed or its disk fails."""

import contextlib
import os
import random
import shutil
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import graphkiln
from graphkiln.v1 import compiler_pb2 as pb
from harness import BINARY, EXAMPLE, Server, chain, limited, run, run_json

KILL_ROUNDS = int(os.environ.get("KILL_ROUNDS", 8))
MOUNT_NAMESPACE = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def outcome(server, tmp_path, *flags):
    report = server.compile(EXAMPLE, tmp_path / "out.onnx", *flags)
    return report["miss_reason"] or report["cache"]


def test_a_restart_keeps_results_and_their_records(tmp_path, cache):
    with Server("--cache-dir", cache, "--record=off", umask=0) as server:
        assert outcome(server, tmp_path) == "new_graph"
    compiled = (tmp_path / "out.onnx").read_bytes()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (cache, *cache.iterdir())] == [0o700, 0o400]
    with Server("--cache-dir", cache) as server:
        assert [outcome(server, tmp_path) for _ in range(2)] == ["hit", "hit"]
        assert server.metrics()["graphkiln_disk_cache_hits_total"] == 1
        assert "execution_order size" in server.records("--show")[0]["text"]
    assert (tmp_path / "out.onnx").read_bytes() == compiled


def test_a_miss_says_why(tmp_path, cache):
    with Server("--cache-dir", cache, "--memory-cache-max-bytes=0") as server:
        assert outcome(server, tmp_path, "--cache=bypass") == "bypassed"
        assert outcome(server, tmp_path) == "new_graph"
        (entry,) = cache.iterdir()
        assert outcome(server, tmp_path, "--pipeline=quick") == "other_options"
        entry.chmod(0o600)
        entry.write_bytes(entry.read_bytes().replace(b"MatMul", b"MatMal"))
        assert [outcome(server, tmp_path) for _ in range(2)] == ["damaged", "hit"]
        assert server.metrics()['graphkiln_cache_misses_total{reason="damaged"}'] == 1
        response = graphkiln.Client(server.address, binary=BINARY).compile_onnx(
            EXAMPLE, tmp_path / "o.onnx", cache="refresh"
        )
        assert (response.miss_reason, bool(response.pass_runs)) == (pb.MISS_REASON_REFRESHED, True)

    with open(shutil.copy(BINARY, tmp_path / "rebuilt"), "ab") as rebuilt:
        rebuilt.write(b"\0")
    with Server("--cache-dir", cache, program=[tmp_path / "rebuilt"]) as server:
        table = run("compile", EXAMPLE, "-o", tmp_path / "out.onnx", "--server", server.address).stdout
        assert "cache miss: other version" in table


def test_a_purge_empties_memory_and_disk(tmp_path, cache):
    with Server("--cache-dir", cache) as server:
        outcome(server, tmp_path)
        purged = run_json("purge", "--server", server.address)
        assert (purged["memory_entries"], purged["disk_entries"], list(cache.iterdir())) == (1, 1, [])
        assert outcome(server, tmp_path) == "new_graph"


def test_a_kill_during_writes_leaves_no_wrong_answer_and_no_partial_dump(tmp_path, cache, server):
    requests = [chain(["Tanh", "Identity"] * (300 + n), name="k" * (n + 1)) for n in range(12)]
    right = [server.send(request).result for request in requests]
    refreshes = [pb.CompileRequest(graph=r.graph, cache=pb.CACHE_MODE_REFRESH) for r in requests]
    dumps, rng = tmp_path / "dumps", random.Random(0)
    flags = ["--cache-dir", cache, "--dump-dir", dumps, "--dump-max-bytes=1MiB", "--memory-cache-max-bytes=0"]

    def keep_writing(victim, writes):
        with contextlib.suppress(grpc.RpcError):
            while True:
                for request in writes:
                    victim.send(request)

    def is_writing():
        names = [name for folder in (cache, dumps) for name in os.listdir(folder)]
        return any(name.startswith(".") and not name.endswith(".running") for name in names)

    hits = caught_writing = 0
    for _ in range(KILL_ROUNDS):
        victim = Server(*flags)
        with ThreadPoolExecutor(2) as threads, victim.process, victim.channel:
            try:
                assert not is_writing()
                responses = [victim.send(request) for request in requests]
                for writes in (refreshes, requests):
                    threads.submit(keep_writing, victim, writes)
                time.sleep(rng.uniform(0, 0.03))
                give_up_at = time.monotonic() + 1
                while not is_writing() and time.monotonic() < give_up_at:
                    pass
            finally:
                victim.process.kill()
        assert [response.result for response in responses] == right
        assert pb.MISS_REASON_DAMAGED not in {response.miss_reason for response in responses}
        hits += sum(response.cache == pb.CACHE_RESULT_HIT for response in responses)
        caught_writing += is_writing()
        for note in dumps.glob("*.running"):  # Or a request would soon be blamed for these kills.
            note.unlink()
        for dump in dumps.glob("[!.]*"):
            banner, size, *steps, end = dump.read_text().splitlines()
            assert (len(steps), end) == (4 * int(size.split()[-1]), banner)
    print(f"{KILL_ROUNDS} kills, {caught_writing} of them in the middle of a write; {hits} hits after a kill")
    assert hits >= (KILL_ROUNDS - 1) * (len(requests) - 1)


def assert_compiles_go_on(server):
    responses = [server.send(chain(["Tanh"] * 500)) for _ in range(2)]
    assert [(len(r.result.plan.order), r.cache) for r in responses] == [
        (500, pb.CACHE_RESULT_MISS),
        (500, pb.CACHE_RESULT_HIT),
    ]
    metrics = server.metrics()
    assert (
        metrics["graphkiln_disk_cache_write_failures_total"],
        metrics["graphkiln_dump_failures_total"],
    ) == (1, 2)


def test_writes_that_fail_leave_nothing(tmp_path, cache):
    with Server(
        "--cache-dir",
        cache,
        "--dump-dir",
        tmp_path / "dumps",
        "--log-level=warning",
        program=limited("--fsize=8000"),
    ) as server:
        assert_compiles_go_on(server)
    assert os.listdir(cache) == []


def serve_on_own_disk(folder, mount, *flags):
    if subprocess.run([*MOUNT_NAMESPACE, "mount", "-t", "tmpfs", "disk", folder]).returncode != 0:
        pytest.skip("this system does not allow mount namespaces")
    script = f'mount -t tmpfs -o {mount} disk "$0" && exec "$@"'
    return Server(*flags, program=[*MOUNT_NAMESPACE, "sh", "-c", script, folder, BINARY])


@pytest.mark.parametrize(("mount", "cause"), [("size=8k", "No space left"), ("ro", "Read-only")])
def test_a_full_disk_and_a_read_only_one(tmp_path, mount, cause):
    flags = ["--cache-dir", tmp_path / "cache", "--dump-dir", tmp_path / "dumps"]
    with serve_on_own_disk(tmp_path, mount, *flags) as server:
        assert ("nothing is saved" in server.log()) == (mount == "ro")
        assert_compiles_go_on(server)
        assert cause in server.log()


@pytest.mark.parametrize(("flag", "kind"), [("--cache-dir", "disk_cache_write"), ("--dump-dir", "dump")])
def test_the_oldest_make_room_on_a_disk_that_is_smaller_than_the_limit(tmp_path, flag, kind):
    with serve_on_own_disk(tmp_path, "size=16k", flag, tmp_path / "files") as server:
        for length in range(1, 10):
            server.send(chain(["Tanh"] * length))
        assert server.metrics()[f"graphkiln_{kind}_failures_total"] == 0
