"""A store that is away, slow, full or lying means a miss. Also its password, its TLS and its flags."""

import contextlib
import itertools
import os
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphkiln
from cluster import make_certificate
from graphkiln.v1 import compiler_pb2 as pb
from graphkiln.v1.traces_pb2 import FindTraceRequest
from harness import chain, run, run_json, vacant_address, wait_until
from store import SECRET, Replicas

HIT, MISS = pb.CACHE_RESULT_HIT, pb.CACHE_RESULT_MISS
GRAPH = chain(["Relu", "Identity"])
PASSWORD = "the-password-of-the-store-in-this-test"


@pytest.fixture
def replicas(tmp_path):
    with Replicas(tmp_path) as running:
        yield running


def test_a_store_that_is_away_is_used_once_it_is_back(replicas):
    store = replicas.store()
    store.kill()
    replica = replicas.start(store.url)
    assert (replica.store_metric("configured"), replica.store_metric("up")) == (1, 0)
    assert [replica.send(GRAPH).cache for _ in range(2)] == [MISS, HIT]
    assert replica.store_metric("exchanges_total") == 0
    assert replica.log().count("out of use, so this replica compiles for itself: cannot connect") == 1
    store.start()
    replica.wait_for_store().send(chain(["Neg"]))
    assert len(store.values()) == 1

    # A store may close idle connections.
    failures = replica.store_metric("failures_total")
    store.admin.client_kill_filter(_type="normal", skipme=True)
    replica.wait_for_store().send(chain(["Tanh"]))
    assert len(store.values()) == 2
    assert replica.store_metric("failures_total") <= failures + 1


def test_a_stalled_store_costs_one_timeout(replicas):
    store = replicas.store()
    replica = replicas.start(store.url, timeout_ms=300).wait_for_store()
    with store.frozen():
        assert [replica.send(chain(["Neg"] * n), timeout=30).cache for n in range(1, 20)] == [MISS] * 19
        assert replica.store_metric("exchanges_total") <= 1
        wait_until(lambda: "no answer within 300 ms" in replica.log())
    replica.wait_for_store()


def test_a_hit_in_memory_does_not_wait_for_the_store(replicas):
    store = replicas.store()
    replica = replicas.start(store.url, "--threads=2", timeout_ms=60_000)
    replica.send(GRAPH)
    with store.frozen():
        stalled = [replica.start(chain(["Neg"] * n)) for n in range(1, 41)]
        wait_until(lambda: replica.metrics()["graphkiln_busy_threads"] >= 2)
        assert [replica.send(GRAPH, timeout=10).cache for _ in range(20)] == [HIT] * 20
        assert not any(call.done() for call in stalled)
    assert all(call.result() for call in stalled)


def test_a_full_store_still_gives_what_it_has_and_can_be_purged(replicas):
    store = replicas.store()
    first, second = replicas.start(store.url), replicas.start(store.url)
    large = chain(["Tanh"] * 5000)
    first.send(large)
    limit = store.admin.info("memory")["used_memory"] - 200_000
    store.admin.config_set("maxmemory", limit)
    assert first.send(GRAPH).cache == MISS
    assert (first.store_metric("write_failures_total"), first.store_metric("up")) == (1, 1)
    wait_until(lambda: first.store_metric("size_bytes") > first.store_metric("max_bytes") == limit)
    assert second.send(large).cache == HIT
    assert run_json("purge", "--server", first.address)["store_entries"] == 1
    wait_until(lambda: second.store_metric("last_purge_timestamp_seconds"))


def test_a_store_that_evicts_is_seen_to(replicas):
    store = replicas.store("--maxmemory-policy", "allkeys-lru")
    replica = replicas.start(store.url, "--memory-cache-max-bytes=0")
    replica.send(GRAPH)
    store.admin.config_set("maxmemory", 1)
    wait_until(lambda: replica.store_metric("evictions_total") == 1)
    assert replica.send(GRAPH).cache == MISS


def drip():
    yield b"$1000000\r\n"
    while True:
        time.sleep(0.02)
        yield b"x"


LIES = {
    "a huge string": (lambda: itertools.chain([b"$99999999999\r\n"], itertools.repeat(bytes(1 << 20))), ""),
    "an endless line": (lambda: itertools.chain([b"+"], itertools.repeat(b"x" * (1 << 20))), ""),
    "a huge array": (lambda: [b"*2000000000\r\n"], "malformed"),
    "nested arrays": (lambda: [b"*9000\r\n" * 99], "malformed"),
    "another protocol": (lambda: [b"HTTP/1.1 200 OK\r\n\r\n"], "malformed"),
    "a negative length": (lambda: [b"$-7\r\n"], "malformed"),
    "two replies": (lambda: [b"$-1\r\n$-1\r\n"], "more than was asked for"),
    "an error": (lambda: [f"-ERR \x1b[2J {PASSWORD}\r\n".encode()], "it answered GETEX with"),
    "a drip": (drip, "no answer within"),
}


@contextlib.contextmanager
def lying_store(lie):
    """It seems well and empty, until it is asked for an entry."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                while line := self.rfile.readline():
                    sizes = (int(self.rfile.readline()[1:]) for _ in range(int(line[1:])))
                    command, *_ = (self.rfile.read(size + 2) for size in sizes)
                    for piece in lie() if command == b"GETEX\r\n" else [b"$-1\r\n"]:
                        self.wfile.write(piece)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"redis://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("name", LIES)
def test_a_lie_is_a_miss(replicas, server, name):
    lie, cause = LIES[name]
    with lying_store(lie) as url:
        password = f"--cache-password-file={replicas.file('password', PASSWORD)}"
        replica = replicas.start(url, password, timeout_ms=250).wait_for_store()
        response = replica.send(GRAPH, timeout=30)
        assert (response.cache, response.result) == (MISS, server.send(GRAPH).result)
        wait_until(lambda: "out of use" in replica.log())
        assert cause in replica.log()
        assert PASSWORD not in replica.log()
        assert "\x1b" not in replica.log()


@pytest.mark.slow
def test_huge_replies_on_all_connections_take_the_memory_of_one(replicas):
    with lying_store(LIES["a huge string"][0]) as url:
        token = replicas.file("token", "ann a-token-for-ann-in-this-test")
        replica = replicas.start(url, f"--token-file={token}", timeout_ms=250).wait_for_store()
        client = graphkiln.Client(replica.address, token_file=token)
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(lambda n: client.find_trace(FindTraceRequest(key=str(n)), timeout=60), range(8))
            assert not any(answer.is_found for answer in found)
        with open(f"/proc/{replica.process.pid}/status") as status:
            assert next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) < 400_000


def test_a_password_can_be_changed_under_a_running_server(replicas):
    store = replicas.store("--requirepass", PASSWORD, password=PASSWORD)
    without = replicas.start(store.url)
    assert (without.store_metric("up"), "NOAUTH" in without.log()) == (0, True)
    password = replicas.file("password", "a-wrong-password")
    replica = replicas.start(f"{store.url}/3", f"--cache-password-file={password}")
    assert "it refused the password (WRONGPASS)" in replica.log()
    password.write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
    replica.wait_for_store().send(GRAPH)
    assert store.admin.info("keyspace").keys() == {"db3"}
    assert not any(secret in replica.log() for secret in ("a-wrong-password", PASSWORD, SECRET))


def test_tls_verifies_the_certificate_and_the_name(replicas, tmp_path):
    for folder in ("own", "other"):
        make_certificate(tmp_path / folder, "localhost")
    own, other = tmp_path / "own", tmp_path / "other"
    files = ["--tls-cert-file", own / "tls.crt", "--tls-key-file", own / "tls.key"]
    store = replicas.store(*files, "--tls-ca-cert-file", other / "ca.crt", port_setting="--tls-port")
    url = f"rediss://localhost:{store.port}"
    identity = [f"--cache-tls-cert={other}/tls.crt", f"--cache-tls-key={other}/tls.key"]
    trust = f"--cache-tls-ca={own}/ca.crt"

    large = chain(["Tanh"] * 5000)  # Of many records.
    assert replicas.start(url, trust, *identity).send(large).cache == MISS
    by_default = os.environ | {"SSL_CERT_FILE": f"{own}/ca.crt"}
    assert replicas.start(url, *identity, env=by_default).send(large).cache == HIT

    for cause, flags in {
        "self-signed certificate": [url, *identity],
        "TLS failed": [url, f"--cache-tls-ca={other}/ca.crt", *identity],
        "IP address mismatch": [f"rediss://127.0.0.1:{store.port}", trust, *identity],
        "out of use": [url, trust],
    }.items():
        replica = replicas.start(*flags)
        assert (replica.send(large).cache, cause in replica.log()) == (MISS, True), replica.log()

    make_certificate(named := tmp_path / "named", "another-name")
    store.admin.config_set("tls-cert-file", f"{named}/tls.crt", "tls-key-file", f"{named}/tls.key")
    assert "hostname mismatch" in replicas.start(url, f"--cache-tls-ca={named}/ca.crt", *identity).log()


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--cache-url=redis://{at}", "needs --cache-secret-file"),
        ("--cache-url=redis://{at} --cache-secret-file=short", "at least 32"),
        ("--cache-url=redis://{at} --cache-secret-file=absent", "--cache-secret-file absent"),
        ("--cache-url=redis://{at} --cache-secret-file=secret --cache-password-file=secret", "must differ"),
        ("--cache-url=redis://:hunter2@{at} --cache-secret-file=secret", "give --cache-password-file"),
        ("--cache-url=redis://{at}?password=hunter2 --cache-secret-file=secret", "needs redis://"),
        ("--cache-url=redis://user@{at} --cache-secret-file=secret", "needs --cache-password-file"),
        ("--cache-url=redis://127.0.0.1:65536 --cache-secret-file=secret", "needs redis://"),
        ("--cache-url=redis://{at} --cache-secret-file=secret --cache-tls-ca=short", "rediss://"),
        ("--cache-url=rediss://{at} --cache-secret-file=secret --cache-tls-ca=short", "--cache-tls-ca short"),
        ("--cache-secret-file=secret", "need --cache-url"),
    ],
)
def test_bad_flags_stop_the_start(tmp_path, flags, error):
    (tmp_path / "secret").write_text(SECRET)
    (tmp_path / "short").write_text("hunter2")
    with vacant_address() as address:
        flags = ["--listen=127.0.0.1:0", "--metrics-listen=off", *flags.format(at=address).split()]
        said = run("serve", *flags, status=1, cwd=tmp_path).stderr
    assert error in said
    assert "hunter2" not in said
