"""From the plan of a joint graph to the forward and backward graphs that AOTAutograd asks for. Each is one
call of a program, so that PyTorch can also run it by itself, as it does for a nested region."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from graphkiln.pytorch import compat, traits
from graphkiln.pytorch.answer import Answer, Routine
from graphkiln.pytorch.export import Input
from graphkiln.pytorch.joint import tangents_of
from graphkiln.v1 import graph_pb2 as pb

Run = Callable[[list[Any]], Any]

_OF_A_SAVED_VALUE = ("val", "saved_tensor_with_no_vc_check")


def split(
    joint: GraphModule, answer: Answer, forward_outputs: int, load: Callable[[Routine], Run]
) -> tuple[GraphModule, GraphModule]:
    traced, names = compat.tree_leaves(joint.graph.output_node().args), iter(answer.whole.outputs)
    results = [next(names) if result is Input else None for result in answer.whole.results[: len(traced)]]
    forward, backward, saved = _cut(answer, results[:forward_outputs], results[forward_outputs:])

    graph = Graph()
    inputs = {node: graph.node_copy(node) for node in joint.graph.find_nodes(op="placeholder")}
    tangents = [inputs.pop(node) for node in tangents_of(joint.graph)]
    primals = dict(zip(forward.arguments, inputs.values(), strict=True))
    metas = _metas_of(answer, forward.steps, set(saved))
    metas |= {name: _meta_of(node.meta) for name, node in zip(results, traced, strict=True) if name}
    early = _add_half(graph, "forward", load(forward), primals.values(), forward.outputs, metas)
    saved_nodes = [primals.get(name) or early[name] for name in saved]
    late = _add_half(graph, "backward", load(backward), saved_nodes + tangents, backward.outputs, metas)
    outputs = [
        (early if position < forward_outputs else late)[name] if name else constant
        for position, (name, constant) in enumerate(zip(results, traced, strict=True))
    ]
    graph.output(outputs).meta.update(joint.graph.output_node().meta)
    return compat.extract_halves(GraphModule(joint, graph), saved_nodes, forward_outputs)


def is_half(module: GraphModule) -> bool:
    return bool(module.graph.find_nodes(op="call_function", target=_box))


def _cut(
    answer: Answer, forward_results: Sequence[str | None], gradients: Sequence[str | None]
) -> tuple[Routine, Routine, list[str]]:
    """Both routines, and what the backward one takes from the forward one or from its arguments."""
    arguments, steps, *_ = answer.whole
    calls = map(answer.call_of, steps)
    start = next(i for i, call in enumerate(calls) if call and call.node.target is traits.start_backward)
    tangents = [value.name for value in steps[start].outputs]
    at_hand = {*tangents, *answer.export.held, *answer.loading.outputs}
    saved = dict.fromkeys(source.name for source in answer.dimensions.sources.values())
    for step in steps[start + 1 :]:
        saved.update(dict.fromkeys(name for name in step.inputs if name not in at_hand))
        at_hand.update(value.name for value in step.outputs)
    saved.update(dict.fromkeys(name for name in gradients if name and name not in at_hand))
    given = set(arguments)
    made = [*filter(None, forward_results), *(name for name in saved if name not in given)]
    return (
        Routine.giving_list(arguments, steps[:start], dict.fromkeys(made)),
        Routine.giving_list([*saved, *tangents], steps[start + 1 :], dict.fromkeys(filter(None, gradients))),
        list(saved),
    )


def _meta_of(traced: Mapping[str, Any]) -> dict[str, Any]:
    return {key: traced[key] for key in _OF_A_SAVED_VALUE if key in traced}


def _metas_of(answer: Answer, steps: Iterable[pb.Node], wanted: set[str]) -> dict[str, dict[str, Any]]:
    """AOTAutograd needs a traced value for each one that is saved."""
    metas = {source.name: {"val": source.traced} for source in answer.dimensions.sources.values()}
    for step in steps:
        call = answer.call_of(step)
        for index, value in enumerate(step.outputs):
            if value.name not in wanted:
                continue
            if call is None or any(attribute.name == "graphkiln.relaid" for attribute in step.attributes):
                metas[value.name] = {"val": answer.dimensions.traced_tensor(value.type)}
            elif call.gives_sequence:
                metas[value.name] = {"val": call.node.meta["val"][index]}
            else:
                metas[value.name] = _meta_of(call.node.meta)
    return metas


def _box(*values: Any) -> list[Any]:
    """The graph lets go of them here, so that the program can free each after its last use."""
    return list(values)


def _add_half(
    graph: Graph,
    half: str,
    run: Run,
    arguments: Iterable[Node],
    outputs: Iterable[str],
    metas: Mapping[str, dict[str, Any]],
) -> dict[str, Node]:
    def program(box: list[Any]) -> Any:
        return run(box)

    opaque = torch.compiler.disable(program)  # Compiled autograd would trace into it.
    box = graph.call_function(_box, tuple(arguments))
    call = graph.create_node("call_function", opaque, (box,), name=half)
    box.meta["partitioner_tag"] = call.meta["partitioner_tag"] = f"must_be_in_{half}"
    items = {name: graph.call_function(operator.getitem, (call, i)) for i, name in enumerate(outputs)}
    for name, item in items.items():
        item.meta.update(metas[name])
    return items
