"""The server's part in a start: whose build it is, the traces that it holds, and what it counts and records.
A call that fails here never fails the job."""

import functools
import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from graphkiln.errors import CompileError, ServerUnavailableError
from graphkiln.private_server import find_binary
from graphkiln.pytorch.compiler import Compiler
from graphkiln.pytorch.ranks.job import current_job
from graphkiln.pytorch.store.sealing import DamagedTraceError, lasting_part_of, seal
from graphkiln.v1 import traces_pb2 as pb
from graphkiln.v1.compiler_pb2 import CompileRequest

_log = logging.getLogger("graphkiln")
_Result = TypeVar("_Result")
_SHORT_WAIT, _LONG_WAIT = 2, 30  # In seconds: for a word, and for a whole trace.
_SECONDS_IN_A_DAY = 86400


class Remote:
    def __init__(self, compiler: Compiler) -> None:
        self._compiler, self._client = compiler, compiler.client
        self._is_away = False

    def find(self, key: str, wants_trace: bool) -> pb.FindTraceResponse | None:
        """None if there is no server to ask. A private one is not started for it."""
        if not self._client.server:
            return self._find_privately()
        wants_trace &= self._client.trusts_server
        request = pb.FindTraceRequest(
            key=key, kernel_target=self._compiler.target, omits_trace=not wants_trace
        )
        answer = self._try(
            lambda: self._client.find_trace(request, _LONG_WAIT if wants_trace else _SHORT_WAIT)
        )
        self._is_away = answer is None
        if answer and answer.refusal:
            _say_once(f"other machines trace again, since {answer.refusal}")
        return answer

    def complete(self, trace: pb.Trace) -> None:
        """Gets an uploaded trace's executables from the server's own compile, which its cache has."""
        job = current_job()
        for each in trace.compiles:
            stored = CompileRequest.FromString(each.request)
            request = CompileRequest(graph=stored.graph, options=stored.options, executable=stored.executable)
            request.module, request.name, request.eager, request.include_order = (
                job.id,
                job.rank_name,
                True,
                True,
            )
            if request.options.kernel_target not in ("", self._compiler.target):
                raise DamagedTraceError("the trace is for another target")
            response = self._client.send(request)
            if response.result.executable.sha256 != each.sha256 or response.is_uncacheable:
                raise DamagedTraceError("the server now gives another executable")
            each.response = lasting_part_of(response)

    def upload(self, trace: pb.Trace, answer: pb.FindTraceResponse) -> None:
        if answer.refusal or not self._client.trusts_server:
            return
        shared = pb.Trace()
        shared.CopyFrom(trace)
        for each in shared.compiles:
            each.ClearField("response")
        request = pb.StoreTraceRequest(key=trace.key, trace=seal(shared))
        self._try(lambda: self._client.store_trace(request, _LONG_WAIT))

    def report(
        self, result: "pb.ReportStartRequest.Result", saved: float = 0, orders: Sequence[str] = ()
    ) -> None:
        if self._is_away or not self._client.keeps_orders:
            return
        job, saved = current_job(), min(max(0.0, saved), _SECONDS_IN_A_DAY)
        request = pb.ReportStartRequest(
            result=result, seconds_saved=saved, module=job.id, name=job.rank_name, orders=orders
        )
        self._try(lambda: self._client.report_start(request, _LONG_WAIT if orders else _SHORT_WAIT))

    def _find_privately(self) -> pb.FindTraceResponse | None:
        try:
            programs = [find_binary(self._compiler.options.client.get("binary"))]
            programs += filter(None, [shutil.which("cc")] if self._compiler.target.startswith("x86") else [])
            digest = "+".join(map(_digest_of, programs))
        except (ServerUnavailableError, OSError):
            return None
        return pb.FindTraceResponse(maker=pb.Maker(digest=digest), refusal="the server is private")

    @staticmethod
    def _try(call: Callable[[], _Result]) -> _Result | None:
        try:
            return call()
        except (ServerUnavailableError, CompileError) as error:
            _log.info("graphkiln: going on without the server's traces: %s", error)
            return None


def _digest_of(path: str) -> str:
    status = os.stat(path)
    return _digest_of_version(path, status.st_ino, status.st_ctime_ns)


@functools.cache
def _digest_of_version(path: str, *version: int) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@functools.cache
def _say_once(text: str) -> None:
    _log.info("graphkiln: %s", text)
