"""Both clients give a server `connect_timeout` each time that it goes away, and no more."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import graphkiln
from graphkiln.v1.stored_pb2 import StoredFile
from harness import BINARY, COMPILER, Server, one_kernel, script, vacant_address, wait_until

PATIENCE = 3


def by_python(address, _, patience):
    client = graphkiln.Client(address, connect_timeout=patience, timeout=30)
    try:
        return client.compile(one_kernel().graph, kernel_target="x86-64").request_id and "answered"
    except graphkiln.ServerUnavailableError as error:
        return str(error)


def by_the_program(address, saved, patience):
    command = [BINARY, "replay", saved, "--server", address, f"--connect-timeout={patience}", "--timeout=30"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stderr if done.returncode else "answered"


@pytest.fixture
def ask_with_both(tmp_path):
    stored = StoredFile(magic="graphkiln", version=1, request=one_kernel().SerializeToString())
    (tmp_path / "saved.dat").write_bytes(stored.SerializeToString())
    with ThreadPoolExecutor() as threads:
        yield lambda address, patience: [
            threads.submit(ask, address, tmp_path / "saved.dat", patience)
            for ask in (by_python, by_the_program)
        ]


def test_the_time_starts_anew_once_the_server_has_been_back(tmp_path, ask_with_both):
    hanging = script(tmp_path / "compiler", 'if grep -qs k_neg "$TMPDIR/kernel.c"; then sleep 60; fi')
    with vacant_address() as address:
        for outage in range(2):
            server = Server("--threads=2", f"--kernel-compiler={hanging}", listen=address)
            if outage == 0:
                calls = ask_with_both(address, PATIENCE)
            with server.process, server.channel:
                try:
                    wait_until(lambda: server.log().count("compiling module") == 2)  # noqa: B023
                    time.sleep(outage * PATIENCE)
                finally:
                    server.process.kill()
        with Server(listen=address):
            assert [call.result() for call in calls] == ["answered"] * 2


def test_a_server_that_comes_up_within_the_time_is_found(ask_with_both):
    with vacant_address() as address:
        calls = ask_with_both(address, 4)
        time.sleep(0.5)
        with Server(listen=address):
            assert [call.result() for call in calls] == ["answered"] * 2


@pytest.mark.parametrize("has_health", [True, False])
def test_but_not_for_a_proxy_or_a_server_that_only_ever_fails(ask_with_both, has_health):
    def fail(_, call):
        call.abort(grpc.StatusCode.UNAVAILABLE, "no replica")

    failing = grpc.unary_unary_rpc_method_handler(fail)
    health = grpc.unary_unary_rpc_method_handler(lambda *_: b"\x08\x01") if has_health else failing
    services = {COMPILER: {"Compile": failing}, "grpc.health.v1.Health": {"Check": health}}
    server = grpc.server(
        ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(*s) for s in services.items()]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        assert all("no replica" in call.result(timeout=15) for call in ask_with_both(f"127.0.0.1:{port}", 1))
    finally:
        server.stop(None).wait()
