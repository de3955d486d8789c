"""Looks for a graph's trace on this machine and then on the server. Failing that, it makes and stores one."""

import itertools
import logging
import time
from collections.abc import Callable
from typing import Any

import torch

from graphkiln.errors import CredentialsError
from graphkiln.pytorch import compat
from graphkiln.pytorch.store import artifacts
from graphkiln.pytorch.store.assumptions import AssumptionWatch
from graphkiln.pytorch.store.entry import Entry, entry_for
from graphkiln.pytorch.store.folder import Folder
from graphkiln.pytorch.store.key import differences, key_of, shape_environment
from graphkiln.pytorch.store.plain import UnstorableError
from graphkiln.pytorch.store.remote import Remote
from graphkiln.pytorch.store.sealing import DamagedTraceError, open_sealed, seal
from graphkiln.pytorch.tracer import Traced, Tracer
from graphkiln.v1.traces_pb2 import FindTraceResponse, ReportStartRequest, Trace

_log = logging.getLogger("graphkiln")
_MOST_VARIANTS = 8


def find_or_trace(tracer: Tracer) -> Callable[..., Any]:
    remote = Remote(tracer.compiler)
    try:
        start = _Start(tracer, remote)
    except Exception as error:  # What cannot be keyed can still be traced.
        _log_unstored(error)
        function, _ = tracer.trace()
        remote.report(ReportStartRequest.RESULT_UNSTORED)
        return function
    return start.find() or start.trace()


class _Start:
    def __init__(self, tracer: Tracer, remote: Remote) -> None:
        self._began = time.monotonic()
        self._tracer, self._remote, options = tracer, remote, tracer.options
        mode = options.request.get("cache", "use")
        if mode == "bypass" or torch.compiler.config.force_disable_caches:
            raise UnstorableError("the cache is bypassed")
        # A report and saved graphs come only of a compile.
        self._may_hit = mode == "use" and not (options.report or options.request.get("save_graphs"))
        self._sizes = shape_environment(tracer.inputs)
        if self._sizes is None:
            raise UnstorableError("it is not Dynamo's")
        self._stem = key_of(tracer.module, tracer.inputs, tracer.compiler)
        self._folder = Folder(options.cache_max_bytes)
        self._key = ""
        self._answer: FindTraceResponse | None = None
        self._cause = ""  # Why a trace with this very key is of no use.

    def find(self) -> Callable[..., Any] | None:
        """Traces of one key may assume different things of its sizes. They are numbered."""
        for variant in range(_MOST_VARIANTS):
            self._key = f"{self._stem}-{variant}"
            local = self._folder.read(self._key) or artifacts.read_loaded(self._key)
            self._answer = self._remote.find(self._key, wants_trace=local is None)
            for is_local in (True, False):
                entry = self._open(local if is_local else self._download(), is_local)
                if entry and not entry.applies:
                    self._cause = "the stored one assumes other sizes"
                    break
                if entry and self._may_hit and (function := self._use(entry, is_local)):
                    return function
            else:
                break
        if self._may_hit and _log.isEnabledFor(logging.INFO):
            _log.info("graphkiln: the graph is traced, since %s", self._cause or self._explain())
        return None

    def trace(self) -> Callable[..., Any]:
        watch = AssumptionWatch(self._sizes)
        try:
            function, traced = self._tracer.trace()
        except compat.TensorifyScalarRestartAnalysis:
            self._store(watch, None)
            raise
        is_stored = self._store(watch, traced)
        self._remote.report(
            ReportStartRequest.RESULT_MISS if is_stored else ReportStartRequest.RESULT_UNSTORED
        )
        return function

    def _download(self) -> bytes | None:
        if self._answer and self._answer.is_found and not self._answer.trace:
            self._answer = self._remote.find(self._key, wants_trace=True)
        return self._answer.trace if self._answer else None

    def _open(self, content: bytes | None, is_local: bool) -> Entry | None:
        if not content:
            return None
        try:
            trace = open_sealed(content)
            if trace.key != self._key:
                raise DamagedTraceError("the trace is of another key")
            now = self._answer.maker if self._answer else trace.maker
            if now.digest != trace.maker.digest:
                self._cause = "the server's build or its kernel compiler differs"
            elif is_local and now.purge not in ("", trace.maker.purge):
                self._cause = "the cache was purged"
            else:
                trace.maker.purge = now.purge or trace.maker.purge
                return Entry(trace, self._tracer)
        except Exception as error:
            self._cause = f"the stored one cannot be read: {error!r}"
        return None

    def _use(self, entry: Entry, is_local: bool) -> Callable[..., Any] | None:
        function = None
        try:
            if not is_local:
                self._remote.complete(entry.trace)
            if not entry.assumptions.constant_floats:
                function = entry.load()
        except CredentialsError:
            raise
        except Exception as error:
            self._cause = f"the stored one cannot be used: {error!r}"
            return None
        self._keep(entry.trace, is_new=False)
        entry.assumptions.impose(self._sizes)
        saved = entry.trace.seconds - (time.monotonic() - self._began)
        result = ReportStartRequest.RESULT_LOCAL_HIT if is_local else ReportStartRequest.RESULT_SERVER_HIT
        self._remote.report(result, saved, entry.orders)
        place = "this machine" if is_local else "the server"
        _log.info("graphkiln: the graph's trace comes from %s, which saves %.1f s", place, saved)
        return function

    def _store(self, watch: AssumptionWatch, traced: Traced | None) -> bool:
        try:
            seconds = time.monotonic() - self._began
            trace = entry_for(self._tracer, watch.since_start(), traced, key=self._key, seconds=seconds)
            self._answer = self._answer or self._remote.find(self._key, wants_trace=False)
            if self._answer is None:
                raise UnstorableError("the server does not say which build it is")
            trace.maker.CopyFrom(self._answer.maker)
            self._keep(trace, is_new=True)
        except Exception as error:  # The job has its function, whatever went wrong here.
            _log_unstored(error)
            return False
        return True

    def _keep(self, trace: Trace, is_new: bool) -> None:
        """Gives it to each store that lacks it."""
        content = seal(trace)
        artifacts.record(self._key, content)
        if content == self._folder.read(self._key) or self._folder.write(self._key, content):
            artifacts.forget_loaded(self._key)
        if self._answer and (is_new or not self._answer.is_found):
            self._remote.upload(trace, self._answer)

    def _explain(self) -> str:
        keys = itertools.chain(self._folder.keys(), [self._answer.nearest_key] if self._answer else [])
        known = [differences(self._key, key) for key in keys if key.count("-") == self._key.count("-")]
        # One of the same graph says more than one of another.
        nearest = min(known, key=lambda parts: ("the graph" in parts, len(parts)), default=None)
        return (
            f"the nearest stored one differs in {', and in '.join(nearest)}" if nearest else "none is stored"
        )


def _log_unstored(error: Exception) -> None:
    cause = error if isinstance(error, UnstorableError) else f"of {error!r}"
    _log.info("graphkiln: the graph's trace is not stored, since %s", cause)
