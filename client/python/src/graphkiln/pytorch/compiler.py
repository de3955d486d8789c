"""Has the server compile one exported graph, and checks its answer."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from graphkiln.client import Client, request_for
from graphkiln.errors import ServerUnavailableError
from graphkiln.pytorch.audit import Effects, check_only_traced_calls
from graphkiln.pytorch.capture.bounds import LargestSizes, SymbolicSizes
from graphkiln.pytorch.capture.export import TYPED_ARGUMENTS, Export
from graphkiln.pytorch.capture.hints import add_hints, keep_eager_draws, overhead_of, saved_share_of
from graphkiln.pytorch.capture.value_types import is_plain
from graphkiln.pytorch.compat import tree_leaves
from graphkiln.pytorch.options import NO_LIMIT, Options
from graphkiln.pytorch.ranks.job import Job, current_job
from graphkiln.pytorch.runtime.executable import Program, unseal
from graphkiln.pytorch.runtime.target import choose_target, warn_of_no_kernels
from graphkiln.v1.compiler_pb2 import CompileRequest, CompileResponse
from graphkiln.v1.executable_pb2 import HalfBytes
from graphkiln.v1.graph_pb2 import Graph, Region

_log = logging.getLogger("graphkiln")
_told: set[str] = set()  # A missing C compiler is the same for every graph.
_unreachable: set[str | None] = set()
_reports: Counter[Path] = Counter()


@dataclass
class Compiled:
    request: CompileRequest
    response: CompileResponse
    program: Program
    page: str = ""  # Of its report.


def checked(
    request: CompileRequest, response: CompileResponse, effects: Effects, slots: Mapping[str, Any]
) -> Compiled:
    executable = unseal(response.result.executable)
    effects.check(executable)
    if not request.options.kernel_target:
        check_only_traced_calls(executable, request.graph)
    return Compiled(request, response, Program(executable, slots))


class Compiler:
    def __init__(
        self, options: Options, declared_bounds: Mapping[Any, int], gpus: Collection[torch.device] = ()
    ) -> None:
        """`gpus` are those that the graph uses."""
        self.options, self.declared_bounds = options, declared_bounds
        self.client = Client(**options.client)
        gpus = gpus if options.gpu_kernels else ()
        self.target = choose_target(self.client, gpus) if options.fusion else ""
        self.device_type = "cuda" if gpus else "cpu"  # Of the tensors that kernels take.

    def compile(self, export: Export, slots: Mapping[str, Any], is_region: bool = False) -> Compiled:
        """`slots` stand in for some of the export's. Under a budget, a training graph gets a lean plan, which
        the step logs when it knows its peak."""
        has_limits = self.options.memory_budget is not None and not is_region
        is_training = export.graph.main.name == "training"
        request = request_for(export.graph, **self._settings_for(export, has_limits))
        request.include_order = True
        if has_limits:
            most = 0 if is_training else NO_LIMIT
            request.options.half_limits.CopyFrom(HalfBytes(forward=most, saved=most, backward=most))
            request.options.is_quick = True
        if is_training and (share := saved_share_of(export)) != 1:
            request.options.saved_share = share
        response = self._send(request)
        if not has_limits:
            log_response(export.graph.main.name, response, self.options)
        compiled = checked(request, response, Effects.of(export), {**export.slots, **slots})
        if self.options.report:
            compiled.page = str(_next_report(self.options.report, current_job()))
            self.client.report(request, compiled.page)
        return compiled

    def check_options(self) -> None:
        """Bad options, or a server that is too old, are the job's to mend. An empty graph shows both."""
        empty = Graph(opsets=[TYPED_ARGUMENTS], main=Region(name="empty"))
        request: Any = self.options.request | {"executable": True}
        unseal(self.client.compile(empty, **request).result.executable)

    def _settings_for(self, export: Export, has_limits: bool) -> Any:
        options, job = self.options, current_job()
        sizes = (SymbolicSizes if has_limits else LargestSizes)(export, self.declared_bounds)
        add_hints(export, sizes, has_limits)
        settings = options.request | {"module": job.id, "name": job.rank_name, "bounds": sizes.bounds}
        if not has_limits:
            settings["reserved_bytes"] = settings.get("reserved_bytes", 0) + overhead_of(export, sizes)
        wants_kernels = options.fusion and _has_tensors_on(self.device_type, export)
        if wants_kernels and self.target:
            settings["kernel_target"] = self.target
            if options.fallback_random:
                keep_eager_draws(export)
        elif wants_kernels:
            warn_of_no_kernels(self.client, self.device_type == "cuda")
        return settings | {"executable": export.executable_options()}

    def _send(self, request: CompileRequest) -> CompileResponse:
        client = self.client
        if self.options.on_unreachable == "error":
            return client.send(request)
        if client.server in _unreachable:
            impatient: dict[str, Any] = {"connect_timeout": 0}
            client = Client(**self.options.client | impatient)
        try:
            return client.send(request)
        except ServerUnavailableError:
            _unreachable.add(client.server)
            raise


def log_response(kind: str, response: CompileResponse, options: Options) -> None:
    if options.observer:
        options.observer.note_result(response.result)
    for warning in response.warnings:
        if warning not in _told:
            _log.warning("graphkiln: %s", warning)
        if warning.startswith("some ops are left unfused"):
            _told.add(warning)
    summary = response.result.plan.summary
    _log.info(
        "graphkiln: the %s graph is planned for a peak of %d bytes, with %d steps recomputed",
        *(kind, summary.peak_bytes, summary.recomputed_steps),
        extra={"plan": summary},
    )
    for left in response.result.unfused_counts:
        _log.info("graphkiln: %d of %s stay unfused: %s", left.count, left.op, left.reason)


def _has_tensors_on(device_type: str, export: Export) -> bool:
    values = (call.node.meta.get("val") for call in export.calls.values())
    return any(
        is_plain(leaf) and leaf.device.type == device_type for value in values for leaf in tree_leaves(value)
    )


def _next_report(given: str | os.PathLike[str], job: Job) -> Path:
    path = Path(given).absolute()
    _reports[path] += 1
    rank = f"-{job.rank_name}" if job.world_size > 1 else ""
    return path.with_stem(path.stem + rank + (f"-{_reports[path]}" if _reports[path] > 1 else ""))
