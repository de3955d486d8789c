"""Calls to the service."""

import hashlib
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypedDict, TypeVar

import grpc
from google.protobuf import json_format
from google.protobuf.message import Message
from typing_extensions import Unpack

from graphkiln.brief_reports import send_briefly
from graphkiln.channels import borrow_channel
from graphkiln.credentials import CredentialOptions, Credentials
from graphkiln.errors import CompileError
from graphkiln.private_server import find_binary, private_address
from graphkiln.retries import HEALTH_TIMEOUT, Retries
from graphkiln.v1 import compiler_pb2 as pb
from graphkiln.v1 import traces_pb2 as traces
from graphkiln.v1.executable_pb2 import ExecutableOptions
from graphkiln.v1.graph_pb2 import Graph
from graphkiln.v1.stored_pb2 import StoredFile

EXECUTABLE_VERSION = 1

_Path = str | os.PathLike[str]
_Response = TypeVar("_Response", bound=Message)
_SERVING = b"\x08\x01"  # A HealthCheckResponse with that status.


class CompileOptions(TypedDict, total=False):
    """The fields of CompileRequest and its options. compiler.proto explains them."""

    pipeline: str
    passes: Sequence[str]
    fixed_point: bool
    disable: Sequence[str]
    fold_budget: int
    keep_rounding: bool
    target_opset: int
    memory_budget: int
    reserved_bytes: int
    bounds: Mapping[str, int]
    streams: int
    alignment: int
    keep_order: bool
    half_limits: Mapping[str, int]
    is_quick: bool
    saved_share: float
    kernel_target: str
    executable: bool | ExecutableOptions
    module: str
    name: str
    eager: bool
    save_graphs: bool
    cache: Literal["use", "bypass", "refresh"]


class Client:
    """Threads and forked processes may share one, and it needs no closing.

    `server` is HOST:PORT, by default from GRAPHKILN_SERVER. With neither, the first call starts a private
    server from `binary`, which writes to `dump_dir`. A call may take `timeout` seconds. It is tried again
    until then while the server is busy, and for `connect_timeout` seconds each time it is away.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        binary: _Path | None = None,
        dump_dir: _Path | None = None,
        timeout: float = 600,
        connect_timeout: float = 15,
        **credentials: Unpack[CredentialOptions],
    ) -> None:
        if unknown := credentials.keys() - CredentialOptions.__annotations__.keys():
            raise TypeError(f"there is no option named {min(unknown)!r}")
        self.server = server or os.environ.get("GRAPHKILN_SERVER") or None
        if self.server and dump_dir:
            raise ValueError(f"dump_dir is for a private server; give the one at {self.server} --dump-dir")
        self._credentials = Credentials.resolve(credentials) if self.server else Credentials()
        self._binary = binary
        self._dump_dir = os.path.abspath(dump_dir) if dump_dir else None
        self._timeout = timeout
        self._connect_timeout = connect_timeout

    @property
    def address(self) -> str:
        return self.server or private_address(find_binary(self._binary), self._dump_dir)

    @property
    def keeps_orders(self) -> bool:
        return bool(self.server or self._dump_dir)

    @property
    def trusts_server(self) -> bool:
        """Whether its native code may run here: it is private, TLS vouches for it, or the user does."""
        return not self.server or self._credentials.tls or os.environ.get("GRAPHKILN_TRUST_SERVER") == "1"

    def compile(self, graph: Graph, **options: Unpack[CompileOptions]) -> pb.CompileResponse:
        return self.send(request_for(graph, **options))

    def send(self, request: pb.CompileRequest) -> pb.CompileResponse:
        route = request.module.encode() or request.graph.SerializeToString()
        return self._call("Compile", request, pb.CompileResponse, route)

    def compile_onnx(
        self,
        source: _Path,
        target: _Path,
        *,
        input_shapes: Mapping[str, int | Sequence[int | str | None]] | None = None,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = (),
        fold_inputs: bool = False,
        fp16: bool = False,
        keep_fp32: Sequence[str] = (),
        weights: Literal["external", "inline"] | None = None,
        value_info: bool = True,
        check: bool = False,
        tolerance: float | None = None,
        **options: Unpack[CompileOptions],
    ) -> pb.CompileResponse:
        """The graphkiln program reads and writes the files, and folds the weights, on this machine. The
        response has no graph, and of the plan only its summary. `input_shapes` has inputs' shapes, in which
        a name or None is an open size, or symbols' sizes. The rest are the flags of `graphkiln compile`."""
        flags = _flags_for(_request_with(options))
        flags += [
            f"--input-shape={name}:{_sizes_text(sizes)}" for name, sizes in (input_shapes or {}).items()
        ]
        for flag, names in {"inputs": inputs, "outputs": outputs, "keep-fp32": keep_fp32}.items():
            flags += [f"--{flag}={name}" for name in ([names] if isinstance(names, str) else names)]
        switches = {"fold-inputs": fold_inputs, "fp16": fp16, "no-value-info": not value_info, "check": check}
        flags += [f"--{flag}" for flag, is_on in switches.items() if is_on]
        settings = {"weights": weights, "tolerance": tolerance}
        flags += [f"--{flag}={value}" for flag, value in settings.items() if value is not None]
        report = json.loads(self._run("compile", source, target, ["--json", *flags]))
        report |= {"cache": f"CACHE_RESULT_{report['cache'].upper()}", "result": report.copy()}
        report["miss_reason"] = f"MISS_REASON_{report['miss_reason'].upper() or 'UNSPECIFIED'}"
        return json_format.ParseDict(report, pb.CompileResponse(), ignore_unknown_fields=True)

    def report(
        self,
        source: Graph | pb.CompileRequest | _Path,
        target: _Path,
        *,
        trace: _Path | None = None,
        **options: Unpack[CompileOptions],
    ) -> None:
        """Compiles a graph, a request or a model file, and writes a page on its plan. `trace` is for
        Perfetto."""
        request = _request_with(options)
        flags = [f"--trace={os.fspath(trace)}"] if trace else []
        if not isinstance(source, Graph | pb.CompileRequest):
            self._run(
                "report", source, target, flags + _flags_for(pb.CompileRequest(options=request.options))
            )
            return
        request.MergeFrom(pb.CompileRequest(graph=source) if isinstance(source, Graph) else source)
        request.save_graphs &= isinstance(source, Graph)
        request.eager = True  # This second compile of a graph must not replace its flight record.
        stored = StoredFile(magic="graphkiln", version=2, request=request.SerializeToString())
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, Path(target).stem + ".dat")
            path.write_bytes(stored.SerializeToString())
            self._run("report", path, target, flags)

    def _run(self, name: str, source: _Path, target: _Path, flags: Sequence[str]) -> bytes:
        self.list_passes()  # Waits for a server that is away.
        command = [find_binary(self._binary), name, f"--server={self.address}", *flags]
        command += [f"--timeout={math.ceil(self._timeout)}", f"--output={os.fspath(target)}"]
        command += [f"--connect-timeout={math.ceil(self._connect_timeout)}", os.path.abspath(source)]
        environment = {"GRAPHKILN_PYTHON": sys.executable, **os.environ, **self._credentials.as_environment()}
        done = subprocess.run(command, capture_output=True, env=environment)
        if done.returncode != 0:
            complaint = done.stderr.decode(errors="replace").strip().removeprefix("graphkiln: ")
            raise CompileError(complaint or f"the graphkiln program ended with status {done.returncode}")
        return done.stdout

    def list_passes(self) -> pb.ListPassesResponse:
        return self._call("ListPasses", pb.ListPassesRequest(), pb.ListPassesResponse)

    def purge_cache(self) -> pb.PurgeCacheResponse:
        """Needs an operator's credential."""
        return self._call("PurgeCache", pb.PurgeCacheRequest(), pb.PurgeCacheResponse)

    def check_ranks(self, request: pb.CheckRanksRequest, timeout: float = 10) -> pb.CheckRanksResponse:
        """Waits for no server that is away, since a training step may be held up. The request's `hold` adds
        to `timeout`."""

        def send(each: pb.CheckRanksRequest) -> pb.CheckRanksResponse:
            retries = Retries.in_a_hurry(timeout + each.hold.milliseconds / 1000)
            return self._call("CheckRanks", each, pb.CheckRanksResponse, each.job.encode(), retries)

        return send_briefly(request, send)

    # Nor do these three wait, since a job can start without them.

    def find_trace(self, request: traces.FindTraceRequest, timeout: float) -> traces.FindTraceResponse:
        retries = Retries.in_a_hurry(min(timeout, self._timeout))
        return self._call("FindTrace", request, traces.FindTraceResponse, _graph_in(request.key), retries)

    def store_trace(self, request: traces.StoreTraceRequest, timeout: float) -> None:
        retries = Retries.in_a_hurry(min(timeout, self._timeout))
        self._call("StoreTrace", request, traces.StoreTraceResponse, _graph_in(request.key), retries)

    def report_start(self, request: traces.ReportStartRequest, timeout: float) -> None:
        retries = Retries.in_a_hurry(min(timeout, self._timeout))
        self._call("ReportStart", request, traces.ReportStartResponse, request.module.encode(), retries)

    def _call(
        self,
        method: str,
        request: Message,
        response: type[_Response],
        route: bytes = b"",
        retries: Retries | None = None,
    ) -> _Response:
        retries = retries or Retries(self._timeout, self._connect_timeout, self._is_there)
        content = request.SerializeToString()
        headers = [*self._credentials.headers(), ("graphkiln-request-bytes", str(len(content)))]
        if route:
            headers.append(("graphkiln-route", hashlib.sha256(route).hexdigest()))
        while True:
            address = self.address
            try:
                with borrow_channel(address, self._credentials) as channel:
                    call: grpc.UnaryUnaryMultiCallable[bytes, bytes]
                    call = channel.unary_unary(f"/graphkiln.v1.Compiler/{method}")
                    return response.FromString(call(content, retries.time_left, tuple(headers)))
            except grpc.RpcError as error:
                retries.wait_or_raise(error, f"the server at {address}", self._credentials.tls)

    def _is_there(self) -> bool:
        """A connection alone proves nothing: a proxy takes one with no server behind it, and so does a server
        that is stopping. A private server never comes back: another is started."""
        if not self.server:
            return False
        try:
            with borrow_channel(self.server, self._credentials) as channel:
                check: grpc.UnaryUnaryMultiCallable[bytes, bytes]
                check = channel.unary_unary("/grpc.health.v1.Health/Check")
                return check(b"", HEALTH_TIMEOUT) == _SERVING
        except grpc.RpcError as error:
            return error.code() == grpc.StatusCode.UNIMPLEMENTED


def request_for(graph: Graph, **options: Unpack[CompileOptions]) -> pb.CompileRequest:
    request = _request_with(options)
    request.graph.CopyFrom(graph)
    return request


def _graph_in(key: str) -> bytes:
    return key.partition("-")[0].encode()


def _request_with(options: CompileOptions) -> pb.CompileRequest:
    request = pb.CompileRequest()
    for name, value in options.items():
        if name not in CompileOptions.__annotations__:
            raise TypeError(f"there is no option named {name!r}")
        if name == "executable":
            if isinstance(value, ExecutableOptions):
                request.executable.CopyFrom(value)
            continue
        if name == "cache":
            if value not in ("use", "bypass", "refresh"):
                raise ValueError(f"the option 'cache' needs 'use', 'bypass' or 'refresh', not {value!r}")
            value = f"CACHE_MODE_{value}".upper()
        if name == "bounds" and isinstance(value, Mapping):
            value = [{"symbol": symbol, "most": most} for symbol, most in sorted(value.items())]
        owner = request.options if name in pb.CompileOptions.DESCRIPTOR.fields_by_name else request
        try:
            json_format.ParseDict({name: list(value) if isinstance(value, tuple) else value}, owner)
        except json_format.ParseError as error:
            raise ValueError(f"the option {name!r}: {error}") from None
    if options.get("executable") or options.get("kernel_target"):
        request.executable.version = EXECUTABLE_VERSION
    return request


def _sizes_text(sizes: int | Sequence[int | str | None]) -> str:
    if isinstance(sizes, int | str):
        return str(sizes)
    return ",".join("?" if size is None else str(size) for size in sizes)


def _flags_for(request: pb.CompileRequest) -> list[str]:
    flags = []
    for field, value in [*request.ListFields(), *request.options.ListFields()]:
        flag = "--" + field.name.replace("_", "-")
        if field.name == "cache":
            flags.append(f"{flag}={pb.CacheMode.Name(value).removeprefix('CACHE_MODE_')}")
        elif field.name == "bounds":
            flags += [f"--bound={bound.symbol}={bound.most}" for bound in value]
        elif field.name == "half_limits":
            flags.append(f"{flag}={value.forward},{value.saved},{value.backward}")
        elif isinstance(value, bool):
            flags.append(flag)
        elif not isinstance(value, Message):
            flags += [
                f"{flag}={item}" for item in ([value] if isinstance(value, str | int | float) else value)
            ]
    return flags
