"""What `torch.compile(..., fullgraph=True).aot_compile` saves and loads. That file is a pickle of PyTorch's,
which only its owner should load, so here a trace may hold any object, and tensor constants."""

import contextlib
import json
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from graphkiln.errors import CompileError, CredentialsError
from graphkiln.pytorch import compat
from graphkiln.pytorch.compiler import Compiler
from graphkiln.pytorch.options import Options
from graphkiln.pytorch.runtime.target import can_run
from graphkiln.pytorch.store.description import describe, function_from
from graphkiln.pytorch.store.plain import UnstorableError
from graphkiln.pytorch.store.remote import Remote
from graphkiln.pytorch.store.sealing import compiles_in, make_trace, open_sealed, seal
from graphkiln.pytorch.tracer import Tracer
from graphkiln.pytorch.wrapping import tensors_held_by
from graphkiln.v1.compiler_pb2 import CompileRequest
from graphkiln.v1.traces_pb2 import ReportStartRequest


def is_ahead_of_time() -> bool:
    """`aot_compile` tells a backend in no other way."""
    return bool(compat.aot_config.bypass_autograd_cache_key and compat.aot_config.force_autograd_cache)


class AheadOfTime(compat.SerializableCallable):
    """Saved files name this class and its module."""

    def __init__(self, function: Callable[..., Any], save: Callable[[], bytes]) -> None:
        self._function, self._save = function, save

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    @classmethod
    def trace(cls, tracer: Tracer) -> "AheadOfTime":
        (function, traced), options = tracer.trace(is_final=True), tracer.options

        def save() -> bytes:
            objects = _Objects([])
            try:
                if tensors_held_by(tracer.module):
                    raise UnstorableError("it holds tensors that are not among its inputs")
                trace = make_trace(describe(traced, objects), traced.compiles)
            except UnstorableError as error:
                raise CompileError(f"the graph cannot be saved, since {error}") from None
            for each in trace.compiles:
                each.request = CompileRequest(
                    options=CompileRequest.FromString(each.request).options
                ).SerializeToString()
            return pickle.dumps((seal(trace), objects.held, vars(options)))

        return cls(function, save)

    @classmethod
    def serialize_compile_artifacts(cls, fn: "AheadOfTime") -> bytes:
        return fn._save()

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> "AheadOfTime":
        sealed, objects, chosen = pickle.loads(data)
        trace, options = open_sealed(sealed), Options(**chosen)
        compiles = compiles_in(trace, with_requests=True)
        for target in (each.program.executable.kernel_target for each in compiles):
            if not can_run(target):
                raise CompileError(
                    f"the saved function has kernels for {target}, which this machine cannot run"
                )
        function = function_from(json.loads(trace.description), compiles, options, _Objects(objects))
        with contextlib.suppress(CredentialsError):  # It needs no server, but tells one of its orders.
            orders = [each.response.order for each in compiles]
            Remote(Compiler(options, {})).report(ReportStartRequest.RESULT_LOCAL_HIT, orders=orders)
        return cls(function, lambda: data)


class _Objects:
    def __init__(self, held: list[Any]) -> None:
        self.held = held

    def refer_to(self, value: Any) -> Sequence[Any]:
        self.held.append(value)
        return [len(self.held) - 1]

    def resolve(self, *reference: Any) -> Any:
        return self.held[reference[0]]

    def check_operator(self, name: str) -> str:
        return name
