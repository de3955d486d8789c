"""Makes a graph's first plan under a budget, from its trace."""

import torch

from graphkiln.pytorch.audit import Effects
from graphkiln.pytorch.capture import traits
from graphkiln.pytorch.capture.bounds import LargestSizes
from graphkiln.pytorch.capture.export import Export
from graphkiln.pytorch.capture.hints import overhead_of, products_on_cpu, workspaces_on_gpu
from graphkiln.pytorch.capture.provenance import source_of
from graphkiln.pytorch.capture.value_types import is_plain
from graphkiln.pytorch.compiler import Compiled, Compiler
from graphkiln.pytorch.memory.footprint import Needs
from graphkiln.pytorch.memory.graph import BudgetedGraph, check_alone
from graphkiln.pytorch.memory.plans import Plans, Terms
from graphkiln.pytorch.memory.rehearsal import rehearse

_SPARE_SLOTS = 16
_MOST_OVERHEAD = 0.025  # Of the peak.


def budgeted_graph(
    compiler: Compiler, export: Export, first: Compiled, is_followed: bool, is_final: bool
) -> BudgetedGraph:
    """A graph that `is_final` will never meet the server again, and is taken to be the whole step."""
    options, now = compiler.options, LargestSizes(export, compiler.declared_bounds, are_rounded=False)
    budget = options.memory_budget if isinstance(options.memory_budget, int) else None
    has_kernels = bool(first.program.executable.kernel_target)
    products = (each for each in products_on_cpu(export, now) if not (has_kernels and each.is_left_to_onednn))
    gpus = (each.device for each in export.traced_values() if is_plain(each) and each.is_cuda)
    terms = Terms(
        source=next(filter(None, (source_of(call.node) for call in export.calls.values())), ""),
        device=next(gpus, torch.device("cpu")),
        is_followed=is_followed,
        reserved=options.request.get("reserved_bytes", 0) + workspaces_on_gpu(export) + rehearse(products),
        declared={str(symbol): most for symbol, most in compiler.declared_bounds.items()},
        effects=Effects.of(export),
        unchecked=[name for name, meta in export.metas.items() if meta.get("saved_tensor_with_no_vc_check")],
        page=first.page,
    )
    plans = Plans([first], terms, options)
    sizes = tuple(
        now.bounds.get(name, most) for name, most in zip(plans.first.names, plans.first.bounds, strict=True)
    )
    terms.reserved += min(
        overhead_of(export, now), int(_MOST_OVERHEAD * plans.first.needs(sizes).peak(is_followed))
    )
    plan = check_alone(plans, sizes, budget)
    plans.log(plan, terms.reserved + (needs := plan.needs(sizes)).peak(is_followed))
    if is_final and budget is not None and plan.executable.HasField("backward"):
        room = budget - terms.reserved
        left = room - needs.results
        plans.ask(sizes, Needs(room, left - needs.of_loss, left - needs.tangents))
    terms.checked_slots = max(_most_saved(export), *(each.executable.saved_count for each in plans.all))
    return BudgetedGraph(plans)


def _most_saved(export: Export) -> int:
    """Any argument, and twice what the traced backward pass reads: kernels save values of their own."""
    nodes = [call.node for call in export.calls.values()]
    turn = next((at for at, node in enumerate(nodes) if node.target is traits.start_backward), len(nodes))
    backward = set(nodes[turn:])
    read = {each for node in backward for each in node.all_input_nodes} - backward
    return len(export.graph.main.inputs) + 2 * len(read) + _SPARE_SLOTS
