"""The entry point that torch.compile finds under the name "graphkiln"."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from graphkiln.pytorch.capture.bounds import find_declared_bounds
from graphkiln.pytorch.options import Options, check_mode, read_options
from graphkiln.pytorch.store.ahead_of_time import AheadOfTime, is_ahead_of_time
from graphkiln.pytorch.store.start import find_or_trace
from graphkiln.pytorch.tracer import Tracer


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    check_mode(mode)
    return compile_graph(module, example_inputs, read_options(options or {}))


def compile_graph(module: GraphModule, example_inputs: Sequence[Any], options: Options) -> Callable[..., Any]:
    tracer = Tracer(module, example_inputs, options, find_declared_bounds(example_inputs))
    return AheadOfTime.trace(tracer) if is_ahead_of_time() else find_or_trace(tracer)
