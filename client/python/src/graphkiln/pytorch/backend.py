"""The entry point that torch.compile finds under the name "graphkiln"."""

import contextlib
import functools
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.fx import Graph as FxGraph
from torch.fx import GraphModule

from graphkiln.client import Client
from graphkiln.errors import CompileError, CredentialsError, ServerUnavailableError
from graphkiln.pytorch.absent_tangents import supplier_for
from graphkiln.pytorch.audit import check_effects, check_only_traced_calls
from graphkiln.pytorch.capture.arguments import Input, with_inputs
from graphkiln.pytorch.capture.bounds import LargestSizes, find_declared_bounds
from graphkiln.pytorch.capture.eager_types import eager_types
from graphkiln.pytorch.capture.export import TYPED_ARGUMENTS, Export
from graphkiln.pytorch.capture.foreach import unroll_foreach
from graphkiln.pytorch.capture.hints import add_hints, keep_eager_draws, overhead_of, products_on_cpu
from graphkiln.pytorch.capture.joint import mark_halves
from graphkiln.pytorch.capture.updates import mark_updates
from graphkiln.pytorch.capture.value_types import is_plain
from graphkiln.pytorch.compat import (
    aot_autograd,
    boxed,
    boxed_nop,
    default_partition,
    detect_fake_mode,
    invoke_subgraph,
    tree_leaves,
)
from graphkiln.pytorch.halves import is_half, split
from graphkiln.pytorch.memory.budget import BudgetWatch, warn_if_split
from graphkiln.pytorch.memory.rehearsal import rehearse
from graphkiln.pytorch.options import Options, check_mode, read_options
from graphkiln.pytorch.ranks.collectives import has_collectives
from graphkiln.pytorch.ranks.gate import GatedRoutine
from graphkiln.pytorch.ranks.job import Job, current_job, default_group
from graphkiln.pytorch.ranks.reporter import Reporter
from graphkiln.pytorch.runtime.executable import Program, unseal
from graphkiln.pytorch.runtime.target import choose_target
from graphkiln.v1.compiler_pb2 import CompileResponse
from graphkiln.v1.executable_pb2 import Executable, Routine
from graphkiln.v1.graph_pb2 import Graph, PlanSummary, Region

_log = logging.getLogger("graphkiln")
_reporters: dict[tuple[str, Job], Reporter] = {}
_unreachable: set[str | None] = set()
_reports: Counter[Path] = Counter()


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    check_mode(mode)
    compiler = _Compiler(read_options(options or {}), find_declared_bounds(module, example_inputs))
    if compiler.budget is not None:
        warn_if_split(module, compiler.budget)
    trace = aot_autograd(
        fw_compiler=compiler.run_forward,
        bw_compiler=boxed_nop,
        inference_compiler=compiler.run_inference,
        partition_fn=compiler.partition,
        keep_inference_input_mutations=True,
    )
    supply_absent_tangents = supplier_for(module)
    fake_mode = detect_fake_mode(example_inputs)  # Dynamo's. AOTAutograd alone would make one of its own.
    with eager_types(fake_mode) if fake_mode else contextlib.nullcontext():
        return supply_absent_tangents(trace(module, example_inputs))


class _Compiler:
    """What AOTAutograd calls for one of Dynamo's graphs."""

    def __init__(self, options: Options, declared_bounds: Mapping[Any, int]) -> None:
        self._options = options
        self._declared_bounds = declared_bounds
        self._client = Client(**options.client)
        self.budget = options.request.get("memory_budget")
        self._watch: BudgetWatch | None = None
        self._region = functools.cache(lambda body: self.run_inference(body, None, is_region=True))

    def partition(
        self, joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **others: Any
    ) -> tuple[GraphModule, GraphModule]:
        """AOTAutograd calls this for each nested region, and last for the whole graph."""
        self._watch = None
        with self._or_as_traced("training"):
            export = Export(joint, "training", mark_halves(joint, num_fwd_outputs, self.budget is not None))
            program, summary = self._compile(export)
            load = functools.partial(self._load, program)
            forward, backward = split(joint, export, program.executable, num_fwd_outputs, load)
            if self.budget is not None:
                self._watch = BudgetWatch(self.budget, summary, forward, num_fwd_outputs)
            return forward, backward
        return default_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **others)

    def run_forward(self, module: GraphModule, example_inputs: Any) -> Callable[..., Any]:
        run = boxed_nop(module, example_inputs)
        return boxed(self._watch.around(run)) if self._watch else run

    def run_inference(
        self, module: GraphModule, example_inputs: Any, is_region: bool = False
    ) -> Callable[..., Any]:
        with self._or_as_traced("inference"):
            graph = FxGraph()  # The module stays as it was traced, to fall back on.
            graph.output(graph.graph_copy(module.graph, {}))
            if self._options.fusion:
                unroll_foreach(graph)
            if not is_region:  # Only around a whole graph does AOTAutograd tell autograd of its writes.
                mark_updates(graph)
            export = Export(module, "inference", graph)
            program, _ = self._compile(export)
            return _returning(export.results, self._load(program, program.executable.forward))
        return boxed_nop(module, example_inputs)

    @contextlib.contextmanager
    def _or_as_traced(self, kind: str) -> Iterator[None]:
        """Ends the block with a warning if the graph can run without us, and the job would want that."""
        try:
            yield
        except ServerUnavailableError as error:
            if self._options.on_unreachable == "error":
                raise
            _unreachable.add(self._client.server)
            unbounded = "" if self.budget is None else ", and without its memory_budget"
            _log.warning("graphkiln: the %s graph runs uncompiled%s: %s", kind, unbounded, error)
        except (CredentialsError, OSError):
            raise
        except Exception as error:
            if self.budget is not None:
                raise
            # Bad options, or a server that is too old, are the job's to mend. An empty graph shows both.
            empty = Graph(opsets=[TYPED_ARGUMENTS], main=Region(name="empty"))
            request: Any = self._options.request | {"executable": True}
            unseal(self._client.compile(empty, **request).result.executable)
            cause = error if isinstance(error, CompileError) else repr(error)
            _log.warning("graphkiln: the %s graph runs uncompiled, as it was traced: %s", kind, cause)

    def _load(self, program: Program, routine: Routine) -> Callable[[list[Any]], Any]:
        if reporter := _find_reporter(self._options, self._client, current_job(), program.executable):
            return boxed(GatedRoutine(program, routine, reporter, self._options.rank_timeout))
        return program.function(routine)

    def _compile(self, export: Export) -> tuple[Program, PlanSummary]:
        options, client, job, kind = self._options, self._client, current_job(), export.graph.main.name
        if options.on_unreachable == "uncompiled" and client.server in _unreachable:
            impatient: dict[str, Any] = {"connect_timeout": 0}
            client = Client(**options.client | impatient)
        sizes = LargestSizes(export, self._declared_bounds, are_guarded=self.budget is not None)
        add_hints(export, sizes, self.budget is not None)
        request = options.request | {"module": job.id, "name": f"rank_{job.rank}", "bounds": sizes.bounds}
        request["reserved_bytes"] = int(request.get("reserved_bytes", 0)) + overhead_of(export, sizes)
        if self.budget is not None:
            request["reserved_bytes"] += rehearse(products_on_cpu(export, sizes))
        if target := options.fusion and _has_cpu_tensors(export) and choose_target(client):
            request["kernel_target"] = target
            if options.fallback_random:
                keep_eager_draws(export)
        request["executable"] = export.executable_options()
        response = client.compile(export.graph, **request)
        _log_response(kind, response)
        if options.report:
            client.report(export.graph, _next_report(options.report, job), **request | {"save_graphs": False})
        executable = unseal(response.result.executable)
        check_effects(executable, export)
        if not target:
            check_only_traced_calls(executable, export)
        regions = {name: self._region(export.slots[name]) for name in _uncompiled_regions(export)}
        return Program(executable, export.slots | regions), response.result.plan.summary


def _log_response(kind: str, response: CompileResponse) -> None:
    for warning in response.warnings:
        _log.warning("graphkiln: %s", warning)
    summary = response.result.plan.summary
    _log.info(
        "graphkiln: the %s graph is planned for a peak of %d bytes, with %d steps recomputed",
        *(kind, summary.peak_bytes, summary.recomputed_steps),
        extra={"plan": summary},
    )
    for left in response.result.unfused_counts:
        _log.info("graphkiln: %d of %s stay unfused: %s", left.count, left.op, left.reason)


def _uncompiled_regions(export: Export) -> list[str]:
    """The bodies of nested regions that need no gradients, and so were never partitioned."""
    bodies = (
        node for node in export.attributes if any(user.target is invoke_subgraph for user in node.users)
    )
    held = ((node.name, export.slots[node.name]) for node in bodies)
    return [name for name, body in held if isinstance(body, GraphModule) and not is_half(body)]


def _has_cpu_tensors(export: Export) -> bool:
    values = (call.node.meta.get("val") for call in export.calls.values())
    return any(
        is_plain(leaf) and leaf.device.type == "cpu" for value in values for leaf in tree_leaves(value)
    )


def _returning(results: Any, run: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    """A routine gives a flat tuple, without the constants among the graph's results."""
    if isinstance(results, tuple | list) and all(result is Input for result in results):
        return run
    return boxed(lambda arguments: _as_mutable(with_inputs(results, iter(run(arguments)))))


def _as_mutable(results: Any) -> Any:
    return list(results) if isinstance(results, list) else results  # FX's lists cannot be changed.


def _next_report(given: str | os.PathLike[str], job: Job) -> Path:
    path = Path(given).absolute()
    _reports[path] += 1
    rank = f"-rank_{job.rank}" if job.world_size > 1 else ""
    return path.with_stem(path.stem + rank + (f"-{_reports[path]}" if _reports[path] > 1 else ""))


def _find_reporter(options: Options, client: Client, job: Job, executable: Executable) -> Reporter | None:
    if not options.check_ranks or job.world_size == 1 or default_group() is None:
        return None
    if client.server is None:
        if has_collectives(executable):
            _warn_of_private_servers()
        return None
    if (client.server, job) not in _reporters:
        _reporters[client.server, job] = Reporter(client, job)
    return _reporters[client.server, job]


@functools.cache
def _warn_of_private_servers() -> None:
    _log.warning("graphkiln: collectives go unchecked, since the ranks share no server; set GRAPHKILN_SERVER")
