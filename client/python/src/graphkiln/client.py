"""Calls to the service."""

import json
import math
import os
import random
import subprocess
import time
from collections.abc import Sequence
from typing import TypedDict, TypeVar, Unpack

import grpc
from google.protobuf import json_format
from google.protobuf.message import Message

from graphkiln.channels import borrow_channel
from graphkiln.errors import CompileError, ServerUnavailableError
from graphkiln.private_server import find_binary, private_address
from graphkiln.v1 import compiler_pb2 as pb
from graphkiln.v1.graph_pb2 import Graph

_Path = str | os.PathLike[str]
_Response = TypeVar("_Response", bound=Message)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class CompileOptions(TypedDict, total=False):
    """The fields of CompileRequest and its options. compiler.proto explains them."""

    pipeline: str
    passes: Sequence[str]
    fixed_point: bool
    disabled_passes: Sequence[str]
    fold_budget_bytes: int
    module: str
    name: str
    eager: bool
    save_graphs: bool


class Client:
    """Threads and forked processes may share one, and it needs no closing.

    `server` is HOST:PORT, by default from GRAPHKILN_SERVER. With neither, the first call starts a private
    server from `binary`, which writes to `dump_dir`. A call may take `timeout` seconds, and is tried again
    for `connect_timeout` seconds while the server is away or busy.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        binary: _Path | None = None,
        dump_dir: _Path | None = None,
        timeout: float = 600,
        connect_timeout: float = 15,
    ) -> None:
        self.server = server or os.environ.get("GRAPHKILN_SERVER") or None
        if self.server and dump_dir:
            raise ValueError(f"dump_dir is for a private server; give the one at {self.server} --dump-dir")
        self._binary = binary
        self._dump_dir = os.path.abspath(dump_dir) if dump_dir else None
        self._timeout = timeout
        self._connect_timeout = connect_timeout

    @property
    def address(self) -> str:
        return self.server or private_address(find_binary(self._binary), self._dump_dir)

    def compile(self, graph: Graph, **options: Unpack[CompileOptions]) -> pb.CompileResponse:
        request = _request_with(options)
        request.graph.CopyFrom(graph)
        return self._call("Compile", request, pb.CompileResponse, self._timeout, self._connect_timeout)

    def compile_onnx(
        self, source: _Path, target: _Path, **options: Unpack[CompileOptions]
    ) -> pb.CompileResponse:
        """The graphkiln program reads and writes the files, and folds the weights, on this machine. The
        response has no graph and no plan."""
        flags = _flags_for(_request_with(options))
        self.list_passes()  # Waits for a server that is away.
        command = [find_binary(self._binary), "compile", "--json", f"--server={self.address}", *flags]
        command += [f"--timeout={math.ceil(self._timeout)}", f"--output={os.fspath(target)}"]
        done = subprocess.run([*command, os.path.abspath(source)], capture_output=True)
        if done.returncode != 0:
            complaint = done.stderr.decode(errors="replace").strip().removeprefix("graphkiln: ")
            raise CompileError(complaint or f"the graphkiln program ended with status {done.returncode}")
        report = json.loads(done.stdout)
        report |= {"cache": f"CACHE_RESULT_{report['cache'].upper()}", "result": report.copy()}
        return json_format.ParseDict(report, pb.CompileResponse(), ignore_unknown_fields=True)

    def list_passes(self) -> pb.ListPassesResponse:
        request = pb.ListPassesRequest()
        return self._call("ListPasses", request, pb.ListPassesResponse, self._timeout, self._connect_timeout)

    def check_ranks(self, request: pb.CheckRanksRequest, timeout: float = 10) -> pb.CheckRanksResponse:
        """Tries once, since a training step may be waiting."""
        return self._call("CheckRanks", request, pb.CheckRanksResponse, timeout, patience=0)

    def _call(
        self, method: str, request: Message, response: type[_Response], timeout: float, patience: float
    ) -> _Response:
        content = request.SerializeToString()
        give_up_at = time.monotonic() + patience
        pause = _FIRST_PAUSE
        while True:
            address = self.address
            try:
                with borrow_channel(address) as channel:
                    call: grpc.UnaryUnaryMultiCallable[bytes, bytes]
                    call = channel.unary_unary(f"/graphkiln.v1.Compiler/{method}")
                    return response.FromString(call(content, timeout=timeout))
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                    late = f"the server at {address} did not answer within {timeout:g} s"
                    raise ServerUnavailableError(late) from None
                if not _may_pass(error):
                    raise CompileError(error.details() or error.code().name) from None
                if time.monotonic() + pause > give_up_at:
                    away = f"cannot use the server at {address} (tried for {patience:g} s): {error.details()}"
                    raise ServerUnavailableError(away) from None
            # The job's own random state is not ours to draw from.
            time.sleep(random.SystemRandom().uniform(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)


def _may_pass(error: grpc.RpcError) -> bool:
    is_busy = any(item.key == "grpc-retry-pushback-ms" for item in error.trailing_metadata() or ())
    return is_busy or error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


def _request_with(options: CompileOptions) -> pb.CompileRequest:
    request = pb.CompileRequest()
    for name, value in options.items():
        if name not in CompileOptions.__annotations__:
            raise TypeError(f"there is no option named {name!r}")
        owner = request.options if name in pb.CompileOptions.DESCRIPTOR.fields_by_name else request
        try:
            json_format.ParseDict({name: list(value) if isinstance(value, tuple) else value}, owner)
        except json_format.ParseError as error:
            raise ValueError(f"the option {name!r}: {error}") from None
    return request


def _flags_for(request: pb.CompileRequest) -> list[str]:
    renamed = {"disabled_passes": "disable", "fold_budget_bytes": "fold-budget"}
    flags = []
    for field, value in [*request.ListFields(), *request.options.ListFields()]:
        flag = "--" + renamed.get(field.name, field.name.replace("_", "-"))
        if isinstance(value, bool):
            flags.append(flag)
        elif not isinstance(value, Message):
            flags += [f"{flag}={item}" for item in ([value] if isinstance(value, str | int) else value)]
    return flags
