"""Takes one of Dynamo's graphs through AOTAutograd, and has each graph that comes of it compiled."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, GraphModule

from graphkiln.errors import CompileError, CredentialsError, ServerUnavailableError
from graphkiln.pytorch import compat
from graphkiln.pytorch.absent_tangents import find_optional_results, supplying_absent_tangents
from graphkiln.pytorch.capture.eager_types import eager_types
from graphkiln.pytorch.capture.export import Export
from graphkiln.pytorch.capture.foreach import unroll_foreach
from graphkiln.pytorch.capture.joint import mark_halves
from graphkiln.pytorch.capture.regions import inline_regions
from graphkiln.pytorch.capture.updates import mark_updates
from graphkiln.pytorch.compiler import Compiled, Compiler
from graphkiln.pytorch.halves import Run, is_half, split, split_with_slots
from graphkiln.pytorch.loader import load, returning
from graphkiln.pytorch.memory.graph import BudgetedGraph
from graphkiln.pytorch.memory.setup import budgeted_graph
from graphkiln.pytorch.options import Options
from graphkiln.pytorch.wrapping import Wrapping, observe_wrapping, wrap

_log = logging.getLogger("graphkiln")


@dataclass
class Parts:
    """What the function for one of Dynamo's graphs is made of, besides AOTAutograd's wrapping."""

    optional_results: list[int]
    forward: Any = None  # A graph, or for inference what runs the routine.
    backward: GraphModule | None = None

    def run_forward(self) -> Run:
        run = compat.boxed_nop(self.forward, []) if isinstance(self.forward, GraphModule) else self.forward
        return compat.boxed(run)

    def assemble(self, wrapping: Wrapping, held: list[Any]) -> Callable[..., Any]:
        function = wrap(wrapping, self.run_forward(), self.backward, held)
        return supplying_absent_tangents(function, self.optional_results)


@dataclass
class Traced:
    parts: Parts
    wrapping: Wrapping | None = None
    compiles: list[Compiled] = field(default_factory=list)
    has_fallen_back: bool = False


def _gpus_of(module: GraphModule) -> set[torch.device]:
    values = compat.tree_leaves(
        [[node.meta.get(key) for key in ("example_value", "val")] for node in module.graph.nodes]
    )
    return {each.device for each in values if isinstance(each, torch.Tensor) and each.is_cuda}


def is_followed(module: GraphModule) -> bool:
    """Whether it ends at a graph break."""
    return bool(getattr(getattr(module, "compile_subgraph_reason", None), "graph_break", False))


class Tracer:
    def __init__(
        self, module: GraphModule, inputs: Sequence[Any], options: Options, bounds: Mapping[Any, int]
    ) -> None:
        self.module, self.inputs, self.options = module, inputs, options
        self.compiler = Compiler(options, bounds, _gpus_of(module))

    def trace(self, is_final: bool = False) -> tuple[Callable[..., Any], Traced]:
        """What `is_final` will run without a server."""
        traced = Traced(Parts(find_optional_results(self.module)))
        callbacks = _Callbacks(self.compiler, traced, is_followed(self.module), is_final)
        trace = compat.aot_autograd(
            fw_compiler=callbacks.run_forward,
            bw_compiler=compat.boxed_nop,
            inference_compiler=callbacks.run_inference,
            partition_fn=callbacks.partition,
            keep_inference_input_mutations=True,
        )
        # Dynamo's. AOTAutograd alone would make one of its own.
        fake_mode = compat.detect_fake_mode(self.inputs)
        with (
            eager_types(fake_mode) if fake_mode else contextlib.nullcontext(),
            observe_wrapping(callbacks.note_wrapping),
        ):
            function = trace(self.module, self.inputs)
        vars(callbacks).clear()  # The function may keep hold of them, and needs no request any more.
        return supplying_absent_tangents(function, traced.parts.optional_results), traced


class _Callbacks:
    """What AOTAutograd calls."""

    def __init__(self, compiler: Compiler, traced: Traced, is_followed: bool, is_final: bool) -> None:
        self._compiler, self._options, self._traced = compiler, compiler.options, traced
        self._has_budget = self._options.memory_budget is not None
        self._is_followed, self._is_final = is_followed, is_final
        self._peaks: dict[GraphModule, int] = {}  # What a region's graph holds beyond its arguments.
        self._region = functools.cache(lambda body: self._compile_inference(body, is_region=True))

    def partition(
        self, joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **others: Any
    ) -> tuple[GraphModule, GraphModule]:
        """AOTAutograd calls this for each nested region, and last for the whole graph."""
        if inputs or not self._has_budget:  # Under a budget, the whole graph takes in each region's ops.
            with self._or_as_traced("training"):
                return self._compile_training(joint, num_fwd_outputs)
        return compat.default_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **others)

    def run_forward(self, module: GraphModule, example_inputs: Any) -> Run:
        self._traced.parts.forward = module
        return self._traced.parts.run_forward()

    def run_inference(self, module: GraphModule, example_inputs: Any) -> Run:
        self._traced.parts.forward = self._compile_inference(module, is_region=False)
        return self._traced.parts.run_forward()

    def note_wrapping(self, wrapping: Wrapping, backward: GraphModule | None) -> None:
        self._traced.wrapping, self._traced.parts.backward = wrapping, backward

    def _compile_training(self, joint: GraphModule, forward_outputs: int) -> tuple[GraphModule, GraphModule]:
        if self._has_budget:
            inline_regions(joint)
        export = Export(joint, "training", mark_halves(joint, forward_outputs, self._has_budget))
        compiled = self._compile(export)
        program, plan = compiled.program, compiled.response.result.plan.summary
        if self._has_budget:
            graph = self._budgeted(export, compiled)
            slots = 1 + graph.plans.terms.checked_slots, len(graph.plans.terms.unchecked)
            return split_with_slots(joint, export, program.executable, forward_outputs, graph.half, *slots)
        load_half = functools.partial(load, program, options=self._options)
        forward, backward = split(joint, export, program.executable, forward_outputs, load_half)
        self._peaks[backward] = plan.peak_bytes - plan.saved_bytes
        return forward, backward

    def _budgeted(self, export: Export, first: Compiled) -> BudgetedGraph:
        graph = budgeted_graph(self._compiler, export, first, self._is_followed, self._is_final)
        self._traced.compiles += [plan.compiled for plan in graph.plans.all[1:]]
        return graph

    def _compile_inference(self, module: GraphModule, is_region: bool) -> Any:
        with self._or_as_traced("inference"):
            if self._has_budget:
                inline_regions(module)
            graph = Graph()  # The module stays as it was traced, to fall back on.
            graph.output(graph.graph_copy(module.graph, {}))
            if self._options.fusion:
                unroll_foreach(graph, self._compiler.device_type)
            if not is_region:  # Only around a whole graph does AOTAutograd tell autograd of its writes.
                mark_updates(graph)
            export = Export(module, "inference", graph)
            compiled = self._compile(export, is_region)
            if self._has_budget and not is_region:
                return returning(export.results, self._budgeted(export, compiled).half("inference"))
            self._peaks[module] = compiled.response.result.plan.summary.peak_bytes
            return returning(export.results, load(compiled.program, "forward", self._options))
        return module

    def _compile(self, export: Export, is_region: bool = False) -> Compiled:
        regions = {}
        for call in (
            each.node for each in export.calls.values() if each.node.target is compat.invoke_subgraph
        ):
            body = export.slots[name := call.all_input_nodes[0].name]
            if not is_half(body):  # It needs no gradients, and so was never partitioned.
                regions[name] = self._region(body)
            call.meta["peak_bytes"] = self._peaks.get(body, 0)
        self._traced.compiles.append(self._compiler.compile(export, regions, is_region))
        return self._traced.compiles[-1]

    @contextlib.contextmanager
    def _or_as_traced(self, kind: str) -> Iterator[None]:
        """Ends the block with a warning if the graph can run without us, and the job would want that."""
        try:
            yield
            return
        except ServerUnavailableError as error:
            if self._options.on_unreachable == "error":
                raise
            unbounded = ", and without its memory_budget" if self._has_budget else ""
            _log.warning("graphkiln: the %s graph runs uncompiled%s: %s", kind, unbounded, error)
            cause: object = error
        except (CredentialsError, OSError):
            raise
        except Exception as error:
            if self._has_budget:
                raise
            self._compiler.check_options()
            cause = error if isinstance(error, CompileError) else repr(error)
            _log.warning("graphkiln: the %s graph runs uncompiled, as it was traced: %s", kind, cause)
        self._traced.has_fallen_back = True
        if self._options.observer:
            self._options.observer.note_fallback(str(cause))
