"""A trace as the stores hold it. Whoever wrote it, it is data, and it names only PyTorch's own ops."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from graphkiln.pytorch.capture.provenance import source_of
from graphkiln.pytorch.compiler import Compiled, log_response
from graphkiln.pytorch.store import known_code
from graphkiln.pytorch.store.assumptions import AssumptionCodec, Assumptions
from graphkiln.pytorch.store.description import check_calls, describe, function_from
from graphkiln.pytorch.store.key import graphs_in, shape_environment
from graphkiln.pytorch.store.literals import Literals
from graphkiln.pytorch.store.plain import UnstorableError
from graphkiln.pytorch.store.sealing import compiles_in, make_trace
from graphkiln.pytorch.tracer import Traced, Tracer
from graphkiln.pytorch.wrapping import tensors_held_by
from graphkiln.v1.executable_pb2 import Executable
from graphkiln.v1.traces_pb2 import Trace

_SOURCE_IN_ORDER = re.compile(r'(?<=@source\()"(?:[^"\\]|\\.)*"')


def entry_for(tracer: Tracer, assumptions: Assumptions, traced: Traced | None, **fields: Any) -> Trace:
    """There is nothing traced if Dynamo must start again."""
    description = {"assumptions": AssumptionCodec(shape_environment(tracer.inputs)).encode(assumptions)}
    compiles = traced.compiles if traced else []
    if traced:
        if traced.has_fallen_back or any(each.response.is_uncacheable for each in compiles):
            raise UnstorableError("its compile fell back")
        if traced.wrapping and traced.wrapping.wrappers:
            raise UnstorableError("it writes to inputs that share memory")
        _check_calls(compiles)
        description |= describe(traced, _OnlyLiterals(tracer.module))
        description["sources"] = _sources_in(tracer.module)
    return make_trace(description, compiles, **fields)


class Entry:
    def __init__(self, trace: Trace, tracer: Tracer) -> None:
        self.trace, self._tracer = trace, tracer
        self._description = json.loads(trace.description)
        sizes = shape_environment(tracer.inputs)
        self.assumptions: Assumptions = AssumptionCodec(sizes).decode(self._description["assumptions"])
        self.applies = self.assumptions.hold(sizes)
        self.orders: list[str] = []

    def load(self) -> Callable[..., Any]:
        module, options = self._tracer.module, self._tracer.options
        compiles = compiles_in(self.trace, with_requests=options.memory_budget is not None)
        _check_calls(compiles)
        self.orders = [each.response.order for each in compiles]
        self._follow_moved_lines([each.program.executable for each in compiles])
        function = function_from(
            self._description, compiles, options, _OnlyLiterals(module), tensors_held_by(module)
        )
        for each in compiles:
            log_response(each.program.executable.name, each.response, options)
        return function

    def _follow_moved_lines(self, executables: Sequence[Executable]) -> None:
        """The key has no line numbers, so that a new comment costs no trace."""
        pairs = zip(self._description["sources"], _sources_in(self._tracer.module), strict=True)
        if not (moved := {then: now for then, now in pairs if then != now}):
            return
        for executable in executables:
            for step in (*executable.load.steps, *executable.forward.steps, *executable.backward.steps):
                step.source = moved.get(step.source, step.source)
        quoted = {_quoted(then): _quoted(now) for then, now in moved.items()}
        self.orders = [
            _SOURCE_IN_ORDER.sub(lambda old: quoted.get(old[0], old[0]), each) for each in self.orders
        ]


class _OnlyLiterals:
    check_operator = staticmethod(known_code.check_operator)

    def __init__(self, module: GraphModule) -> None:
        self._literals = functools.cache(lambda: Literals(module))

    def refer_to(self, value: Any) -> Sequence[Any]:
        if not isinstance(value, torch.Tensor):
            raise UnstorableError(f"its trace holds an object of the type {type(value).__qualname__}")
        return self._literals().find(value)

    def resolve(self, *reference: Any) -> Any:
        return self._literals().make(*reference)


def _check_calls(compiles: Iterable[Compiled]) -> None:
    for each in compiles:
        check_calls(each.program.executable, known_code.check_operator)


def _sources_in(module: GraphModule) -> list[str]:
    return [source_of(node) for graph in graphs_in(module) for node in graph.graph.nodes]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
