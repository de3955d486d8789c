"""The server and both clients, against gRPC's own rules on retries, status codes and pings."""

import contextlib
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import graphkiln
from deployment import rank_report
from harness import COMPILER, Server, chain, run

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HEADERS, SETTINGS, PING, GOAWAY = 1, 4, 6, 7


def frame(kind, payload=b""):
    """Of HTTP/2, for the whole connection."""
    return len(payload).to_bytes(3) + bytes([kind]) + bytes(5) + payload


def kinds_of_frames(stream):
    while header := stream.read(9):
        stream.read(int.from_bytes(header[:3]))
        yield header[3]


@contextlib.contextmanager
def refusing(pushbacks):
    """Refuses one call with each pushback in turn. Gives its address, and the times of the calls."""
    times = []

    def refuse(_, call):
        times.append(time.monotonic())
        call.set_trailing_metadata([("grpc-retry-pushback-ms", pushbacks[len(times) - 1])])
        call.abort(grpc.StatusCode.UNAVAILABLE, "not now")

    methods = {"ListPasses": grpc.unary_unary_rpc_method_handler(refuse)}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(COMPILER, methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}", times
    finally:
        server.stop(None).wait()


def complaint_of_python(address):
    with pytest.raises(graphkiln.ServerUnavailableError) as caught:
        graphkiln.Client(address).list_passes()
    return str(caught.value)


def complaint_of_the_program(address):
    return run("passes", "--server", address, status=1).stderr


@pytest.mark.parametrize("complaint_of", [complaint_of_python, complaint_of_the_program])
@pytest.mark.parametrize("veto", ["-1", "soon"])
def test_clients_wait_as_told_and_stop_when_told(complaint_of, veto):
    with refusing(["400", veto]) as (address, times):
        assert f"the server at {address}: not now" in complaint_of(address)
    first, second = times
    assert second - first >= 0.4


def test_a_stock_retry_policy_sends_a_graph_that_is_too_large_only_once():
    policy = {"maxAttempts": 5, "initialBackoff": "0.05s", "maxBackoff": "0.05s", "backoffMultiplier": 1}
    policy["retryableStatusCodes"] = ["RESOURCE_EXHAUSTED"]
    config = json.dumps({"methodConfig": [{"name": [{"service": COMPILER}], "retryPolicy": policy}]})
    with (
        Server("--max-nodes=1") as server,
        grpc.insecure_channel(server.address, [("grpc.service_config", config)]) as channel,
    ):
        with pytest.raises(grpc.RpcError):
            channel.unary_unary(f"/{COMPILER}/Compile")(
                chain(["Relu", "Neg"]).SerializeToString(), timeout=30
            )
        assert server.metrics()['graphkiln_requests_total{status="resource_exhausted"}'] == 1


def test_a_disk_that_cannot_be_written_is_not_tried_again(tmp_path):
    (tmp_path / "dumps").write_text("a file is in the way")
    with Server("--dump-dir", tmp_path / "dumps", "--record=on-failure") as server:
        server.send(chain(["Relu"]))
        assert "TLS" not in run("records", "--export", "--server", server.address, status=1).stderr
        assert server.metrics()["graphkiln_dump_failures_total"] == 1


def test_a_rank_check_outlives_a_connection_that_closes_before_it_is_seen():
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        call = threads.submit(graphkiln.Client(address).check_ranks, rank_report("job", 0, 1), timeout=30)
        with listener.accept()[0] as closing, closing.makefile("rb") as stream:
            listener.close()
            closing.sendall(frame(SETTINGS))
            assert stream.read(len(PREFACE)) == PREFACE
            assert HEADERS in kinds_of_frames(stream)
            with Server(listen=address):
                closing.sendall(frame(GOAWAY, bytes(8)))  # With no stream begun, and no error.
                assert call.result().cleared == 1


def test_a_second_request_in_one_call_is_not_dropped_in_silence():
    requests = [chain([op]).SerializeToString() for op in ("Relu", "Neg")]
    with Server() as server:
        with pytest.raises(grpc.RpcError) as caught:
            server.channel.stream_unary(f"/{COMPILER}/Compile")(iter(requests))
        assert caught.value.code() == grpc.StatusCode.UNIMPLEMENTED
        assert server.metrics()['graphkiln_requests_total{status="unimplemented"}'] == 1


def test_keepalive_covers_idle_connections(server):
    """gRPC hangs up at the third ping that comes too soon. By default that is any without a call."""
    ping = frame(PING, bytes(8))
    host, port = server.address.split(":")
    with socket.create_connection((host, port), timeout=30) as idle, idle.makefile("rb") as stream:
        kinds = kinds_of_frames(stream)
        idle.sendall(PREFACE + frame(SETTINGS))
        assert all(SETTINGS in kinds for _ in ("its own", "the receipt for ours"))
        idle.sendall(3 * ping)
        assert all(PING in kinds for _ in range(3))
        time.sleep(10.5)
        idle.sendall(ping)
        assert next(kinds) == PING
        idle.sendall(frame(SETTINGS))
        assert next(kinds) == SETTINGS
