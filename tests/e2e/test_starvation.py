"""A server that runs out of descriptors, or whose output nobody reads, goes on serving. Its probes tell."""

import contextlib
import fcntl
import json
import os
import resource
import signal
import socket
import subprocess
import threading

import grpc
import pytest

from harness import BINARY, EXAMPLE, Server, chain, limited, probe, run, vacant_address, wait_until

DROPPED = "graphkiln_dropped_log_lines_total"


def with_files(soft, hard):
    return limited(f"--nofile={soft}:{hard}")


@contextlib.contextmanager
def connections(server, count):
    host, port = server.address.split(":")
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(socket.create_connection((host, port), 30)) for _ in range(count)]


def takes_new_clients(server):
    return "dead_code" in run("passes", "--server", server.address).stdout


def test_the_soft_limit_on_files_is_raised():
    with Server(program=with_files(64, 512)) as server, connections(server, 200):
        assert takes_new_clients(server)
        assert (probe(server, "healthz"), server.metrics()["process_max_fds"]) == (200, 512)


def test_at_the_hard_limit_old_clients_are_served_and_new_ones_come_back(tmp_path):
    with Server("--dump-dir", tmp_path, program=with_files(128, 128)) as server:
        server.send(chain(["Relu"]))
        for _ in range(2):
            with connections(server, 200) as flood:
                assert flood[-1].recv(1) == b""
                with connections(server, 20) as more:  # For descriptors that were freed meanwhile.
                    assert more[-1].recv(1) == b""
                    assert [probe(server, page) for page in ("healthz", "readyz")] == [503, 503]
                assert server.send(chain(["Neg"])).record_path
            wait_until(lambda: probe(server, "healthz") == 200)
            assert takes_new_clients(server)
        assert server.metrics()["graphkiln_refused_connections_total"] >= 2 * (200 - 128)
        assert "limit of 128 open files" in server.log()


def test_an_accept_that_fails_is_tried_again():
    with Server() as server:
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        with connections(server, 1):
            wait_until(lambda: "Too many open files" in server.log())
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)
        assert takes_new_clients(server)
        assert probe(server, "healthz") == 200


def test_the_probes_fail_while_no_compile_is_taken(tmp_path, faults):
    tokens, hang = tmp_path / "tokens", tmp_path / "tokens.hang"
    tokens.write_text("tester a-token-of-enough-characters")
    headers = [("authorization", "Bearer a-token-of-enough-characters")]

    def is_stuck():
        error = server.start(chain(["Relu"]), metadata=headers, timeout=0.2).exception()
        return error is not None and error.code() == grpc.StatusCode.DEADLINE_EXCEEDED

    with Server("--token-file", tokens, env=faults | {"FAULT_HANG": str(tokens)}) as server:
        assert probe(server, "healthz") == 200
        hang.touch()
        wait_until(lambda: is_stuck() and probe(server, "healthz") == 503)
        hang.unlink()
        wait_until(lambda: probe(server, "healthz") == 200)
        assert server.metrics()['graphkiln_denied_calls_total{status="unauthenticated"}'] == 0


@contextlib.contextmanager
def unread(kind="pipe"):
    """The two ends of a stream."""
    if kind == "socket":
        reader, writer = (end.detach() for end in socket.socketpair())
    else:
        reader, writer = os.openpty() if kind == "terminal" else os.pipe()
    os.set_blocking(writer, kind != "non-blocking pipe")
    with open(reader, "rb") as reading, open(writer, "wb", buffering=0) as writing:
        yield reading, writing


def overflow_log(server):
    request = chain(["Relu"], options={"passes": ["dead_code"] * 64}, cache="CACHE_MODE_BYPASS")
    wait_until(lambda: all(server.send(request, timeout=10) for _ in range(20)) and server.metrics()[DROPPED])


@pytest.mark.parametrize("kind", ["pipe", "non-blocking pipe", "socket", "terminal"])
def test_a_log_that_nobody_reads_loses_lines_and_counts_them(kind):
    lines = []

    def read_on():
        with contextlib.suppress(OSError):  # How a terminal ends.
            lines.extend(json.loads(line)["message"] for line in reading)

    def is_reported():
        server.send(chain(["Relu"]))
        gaps = [int(line.split()[0]) for line in lines if line.endswith("dropped here")]
        return sum(gaps) == server.metrics()[DROPPED]

    with unread(kind) as (reading, writing), Server("--log-format=json", stderr=writing) as server:
        writing.close()
        overflow_log(server)
        assert probe(server, "healthz") == 200
        reader = threading.Thread(target=read_on)
        reader.start()
        wait_until(is_reported)
        server.process.terminate()
        reader.join()
        assert lines[-1] == "stopped"


def test_a_log_that_cannot_be_written_is_counted():
    with open("/dev/full", "wb") as full, Server(stderr=full) as server:
        wait_until(lambda: server.metrics()[DROPPED] == 1)


def test_a_crash_ends_the_server_though_its_log_is_full(tmp_path):
    with unread() as (_, writing):
        writing.write(bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
        server = Server("--dump-dir", tmp_path, stderr=writing, program=limited("--core=0"))
        server.process.send_signal(signal.SIGSEGV)
        assert server.process.wait(timeout=20) == -signal.SIGSEGV
    assert [file.read_text() for file in tmp_path.iterdir()] == ["fatal signal 11\n"]


@pytest.mark.parametrize("state", ["full", "closed"])
def test_a_server_starts_serves_and_stops_without_its_standard_streams(tmp_path, state):
    with unread() as (_, writing), vacant_address() as address:
        writing.write(bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
        command = [BINARY, "serve", f"--listen={address}", "--metrics-listen=off"]
        shell = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"] if state == "closed" else []
        server = subprocess.Popen(shell + command, stdout=writing, stderr=writing)
        try:
            run("compile", EXAMPLE, "-o", tmp_path / "out.onnx", "--server", address)
            if state == "closed":
                assert {os.readlink(f"/proc/{server.pid}/fd/{n}") for n in range(3)} == {os.devnull}
            server.terminate()
            assert server.wait(timeout=20) == 0
        finally:
            server.kill()
