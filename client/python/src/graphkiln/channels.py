"""gRPC channels that threads can share, and that are safe to have open across a fork."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from graphkiln.credentials import Credentials
from graphkiln.v1 import compiler_pb2, executable_pb2, graph_pb2, ranks_pb2, traces_pb2

# A server names this build when it refuses a field, so the digest is of the fields that it has.
_SCHEMA = b"".join(
    module.DESCRIPTOR.serialized_pb
    for module in (compiler_pb2, executable_pb2, graph_pb2, ranks_pb2, traces_pb2)
)
_OPTIONS = (
    ("grpc.primary_user_agent", f"graphkiln-python/0.1.0+{hashlib.sha256(_SCHEMA).hexdigest()[:12]}"),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),  # A cluster's https_proxy is for the internet.
    ("grpc.enable_retries", 1),  # With no policy, gRPC resends only a call that no server has seen.
    ("grpc.use_local_subchannel_pool", 1),  # Or a child's new channel would get its parent's socket.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", 60_000),  # During a call, pings find a server whose machine has gone.
    ("grpc.http2.max_pings_without_data", 0),
)


def _connect(address: str, credentials: Credentials) -> grpc.Channel:
    if not credentials.tls:
        return grpc.insecure_channel(address, _OPTIONS)
    name = (
        [("grpc.ssl_target_name_override", credentials.tls_server_name)]
        if credentials.tls_server_name
        else []
    )
    return grpc.secure_channel(address, credentials.for_grpc(), [*_OPTIONS, *name])


class _Channels:
    """gRPC survives a fork only while it is neither in a call nor closing down. So a fork waits for the calls
    in flight, and no channel is ever closed."""

    def __init__(self) -> None:
        self._inherited: list[grpc.Channel] = []
        self._start_afresh()
        os.register_at_fork(
            before=self._stop_calls, after_in_parent=self._resume_calls, after_in_child=self._leave_parent
        )

    @contextmanager
    def borrow(self, address: str, credentials: Credentials) -> Iterator[grpc.Channel]:
        key = (address, credentials, credentials.read_tls_files())
        with self._turnstile, self._idle:
            if key not in self._open:
                self._open[key] = _connect(address, credentials)
            self._calls += 1
        try:
            yield self._open[key]
        finally:
            with self._idle:
                self._calls -= 1
                self._idle.notify_all()

    def _start_afresh(self) -> None:
        self._open: dict[object, grpc.Channel] = {}
        self._turnstile = threading.Lock()  # Held through a fork.
        self._idle = threading.Condition()
        self._calls = 0

    def _stop_calls(self) -> None:
        self._turnstile.acquire()
        with self._idle:
            self._idle.wait_for(lambda: self._calls == 0)

    def _resume_calls(self) -> None:
        self._turnstile.release()

    def _leave_parent(self) -> None:
        self._inherited += self._open.values()
        self._start_afresh()


borrow_channel = _Channels().borrow
