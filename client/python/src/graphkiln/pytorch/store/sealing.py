"""The message that a trace is kept in."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from graphkiln.errors import Error
from graphkiln.pytorch.compiler import Compiled
from graphkiln.pytorch.runtime.executable import Program, unseal
from graphkiln.v1.compiler_pb2 import CompileRequest, CompileResponse
from graphkiln.v1.traces_pb2 import SealedTrace, Trace

TRACE_VERSION = 1


class DamagedTraceError(Error):
    pass


def make_trace(description: dict[str, Any], compiles: Iterable[Compiled], **fields: Any) -> Trace:
    trace = Trace(description=json.dumps(description, separators=(",", ":")), **fields)
    for each in compiles:
        request = CompileRequest(
            graph=each.request.graph, options=each.request.options, executable=each.request.executable
        )
        trace.compiles.add(
            request=request.SerializeToString(),
            sha256=each.response.result.executable.sha256,
            response=lasting_part_of(each.response),
        )
    return trace


def compiles_in(trace: Trace, with_requests: bool) -> list[Compiled]:
    """Their programs' slots are still empty. Only a graph under a budget needs its request again."""
    compiles = []
    for each in trace.compiles:
        request = CompileRequest.FromString(each.request if with_requests else b"")
        response = CompileResponse.FromString(each.response)
        compiles.append(Compiled(request, response, Program(unseal(response.result.executable), {})))
    return compiles


def lasting_part_of(response: CompileResponse) -> bytes:
    """What a later start needs, and what is still true then."""
    kept = CompileResponse(order=response.order)
    kept.warnings.extend(each for each in response.warnings if not each.startswith("could not save"))
    kept.result.executable.CopyFrom(response.result.executable)
    kept.result.plan.summary.CopyFrom(response.result.plan.summary)
    kept.result.unfused_counts.extend(response.result.unfused_counts)
    return kept.SerializeToString()


def seal(trace: Trace) -> bytes:
    content = trace.SerializeToString()
    sealed = SealedTrace(version=TRACE_VERSION, content=content, sha256=hashlib.sha256(content).hexdigest())
    return sealed.SerializeToString()


def open_sealed(data: bytes) -> Trace:
    sealed = SealedTrace.FromString(data)
    if sealed.version != TRACE_VERSION:
        raise DamagedTraceError(
            f"the trace has version {sealed.version}, and this package reads {TRACE_VERSION}"
        )
    if hashlib.sha256(sealed.content).hexdigest() != sealed.sha256:
        raise DamagedTraceError("the trace is cut short or damaged")
    return Trace.FromString(sealed.content)
