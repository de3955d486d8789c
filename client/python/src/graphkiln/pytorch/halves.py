"""The forward and the backward graph that AOTAutograd asks a partitioner for. Each is one call of a routine,
so that PyTorch can also run it by itself, as it does for a nested region."""

import contextlib
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import torch
from torch.fx import Graph, GraphModule, Node

from graphkiln.pytorch import compat
from graphkiln.pytorch.capture.arguments import Input
from graphkiln.pytorch.capture.export import Export
from graphkiln.pytorch.capture.joint import tangents_of
from graphkiln.pytorch.dtypes import DTYPES
from graphkiln.pytorch.runtime.sizes import evaluator, symbol_variables
from graphkiln.v1.executable_pb2 import Executable

Run = Callable[[list[Any]], Any]

_OF_A_SAVED_VALUE = ("val", "saved_tensor_with_no_vc_check")


def split(
    joint: GraphModule,
    export: Export,
    executable: Executable,
    forward_outputs: int,
    load: Callable[[str], Run],
) -> tuple[GraphModule, GraphModule]:
    saved = executable.backward.arguments[: executable.saved_count]
    arguments = set(executable.forward.arguments)
    metas = _metas_of([each for each in saved if each not in arguments], export, executable)
    return _split(joint, export, executable, forward_outputs, load, executable.forward.results, saved, metas)


def split_with_slots(
    joint: GraphModule,
    export: Export,
    executable: Executable,
    forward_outputs: int,
    load: Callable[[str], Run],
    checked: int,
    unchecked: int,
) -> tuple[GraphModule, GraphModule]:
    """For halves that pass so many tensors, whatever they are. Autograd checks the first ones for writes."""
    fake_mode: Any = compat.detect_fake_mode([meta.get("val") for meta in export.metas.values()])
    slots = range(len(executable.variables), len(executable.variables) + checked + unchecked)
    with fake_mode:
        blank = torch.empty(0, device="cpu")
    metas: dict[int, Mapping[str, Any]] = {
        each: {"val": blank, "saved_tensor_with_no_vc_check": at >= checked} for at, each in enumerate(slots)
    }
    given = [*executable.forward.results[: executable.result_count], *slots]
    return _split(joint, export, executable, forward_outputs, load, given, slots, metas)


def _split(
    joint: GraphModule,
    export: Export,
    executable: Executable,
    forward_outputs: int,
    load: Callable[[str], Run],
    given: Sequence[int],
    saved: Sequence[int],
    metas: dict[int, Mapping[str, Any]],
) -> tuple[GraphModule, GraphModule]:
    """`given` is what the forward half returns."""
    forward, backward = executable.forward, executable.backward
    traced = compat.tree_leaves(joint.graph.output_node().args)
    variables = iter([*forward.results[: executable.result_count], *backward.results])
    results = [next(variables) if result is Input else None for result in export.results[: len(traced)]]

    graph = Graph()
    inputs = {node: graph.node_copy(node) for node in joint.graph.find_nodes(op="placeholder")}
    tangents = [inputs.pop(node) for node in tangents_of(joint.graph)]
    primals = dict(zip(forward.arguments, inputs.values(), strict=True))
    metas |= {each: node.meta for each, node in zip(results, traced, strict=True) if each is not None}
    early = _add_half(graph, "forward", load("forward"), primals.values(), given, metas)
    saved_nodes = [primals.get(each) or early[each] for each in saved]
    late = _add_half(graph, "backward", load("backward"), saved_nodes + tangents, backward.results, metas)
    outputs = [
        constant if each is None else (early if position < forward_outputs else late)[each]
        for position, (each, constant) in enumerate(zip(results, traced, strict=True))
    ]
    graph.output(outputs).meta.update(joint.graph.output_node().meta)
    return compat.extract_halves(GraphModule(joint, graph), saved_nodes, forward_outputs)


def is_half(module: GraphModule) -> bool:
    return bool(module.graph.find_nodes(op="call_function", target=box))


def _metas_of(saved: Iterable[int], export: Export, executable: Executable) -> dict[int, Mapping[str, Any]]:
    """AOTAutograd needs a fake value for each one that is saved. The trace has none for the server's own."""
    by_name = {str(symbol): traced for symbol, traced in export.symbols.items()}
    symbols = {each: by_name[name] for each, name in symbol_variables(executable.sizes).items()}
    size = evaluator(executable.sizes, symbols)
    calls = (step.call for step in executable.forward.steps if not step.call.op.startswith("graphkiln::"))
    of_calls = {each for call in calls for each in call.outputs}
    fake_mode: Any = compat.detect_fake_mode([meta.get("val") for meta in export.metas.values()])

    def meta_of(number: int) -> Mapping[str, Any]:
        variable = executable.variables[number]
        if number in symbols:
            return {"val": symbols[number]}
        if number in of_calls and variable.name in export.metas:
            return export.metas[variable.name]
        layout, sizes = executable.layouts[variable.layout], fake_mode.shape_env
        with fake_mode, sizes.suppress_guards() if sizes else contextlib.nullcontext():
            shape, strides = list(map(size, layout.shape)), list(map(size, layout.strides))
            device = export.slots.get(layout.device, layout.device or "cpu")
            return {"val": torch.empty_strided(shape, strides, dtype=DTYPES[layout.dtype], device=device)}

    return {number: meta_of(number) for number in saved}


def box(*values: Any) -> list[Any]:
    """The graph lets go of them here, so that the routine can free each after its last use."""
    return list(values)


def opaque(run: Run) -> Run:
    """Compiled autograd would trace into a plain function."""

    def routine(arguments: list[Any]) -> Any:
        return run(arguments)

    function: Any = torch.compiler.disable(routine)
    function.hidden = run
    return cast(Run, function)


def _add_half(
    graph: Graph,
    half: str,
    run: Run,
    arguments: Iterable[Node],
    results: Iterable[int],
    metas: Mapping[int, Mapping[str, Any]],
) -> dict[int, Node]:
    boxed = graph.call_function(box, tuple(arguments))
    call = graph.create_node("call_function", opaque(run), (boxed,), name=half)
    boxed.meta["partitioner_tag"] = call.meta["partitioner_tag"] = f"must_be_in_{half}"
    items: dict[int, Node] = {}
    for position, result in enumerate(results):
        if result not in items:
            items[result] = graph.call_function(operator.getitem, (call, position))
            items[result].meta |= {
                key: metas[result][key] for key in _OF_A_SAVED_VALUE if key in metas[result]
            }
    return items
