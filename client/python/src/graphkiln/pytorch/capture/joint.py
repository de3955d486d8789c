"""Turns AOTAutograd's joint graph into one that the planner can split: the forward pass, a node that starts
the backward pass and gives the tangents, and the backward pass."""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from graphkiln.pytorch.capture import traits
from graphkiln.pytorch.capture.snapshots import add_snapshots
from graphkiln.pytorch.capture.value_types import is_plain, is_row_major
from graphkiln.pytorch.compat import (
    FREES_TANGENTS,
    cleanup_recompute_tags,
    has_recomputable_ops,
    is_backward_seed,
    is_sym_node,
    is_tangent,
    is_traced_in_backward,
    must_be_in_backward,
    must_recompute,
    tree_leaves,
)
from graphkiln.v1.graph_pb2 import TRAIT_VIEW

_aten = torch.ops.aten
_PLAIN_VIEWS = {
    _aten.view.default,
    _aten.t.default,
    _aten.transpose.int,
    _aten.permute.default,
    _aten.detach.default,
}
_LARGEST_STATISTICS = 16384  # In elements.


def mark_halves(joint: GraphModule, forward_outputs: int, has_budget: bool) -> Graph:
    """Its outputs are the joint graph's, and then the tangents if those are taken to be held to the end."""
    joint.graph.eliminate_dead_code()
    if has_recomputable_ops(joint):
        cleanup_recompute_tags(joint, is_default_partition=False)
    _copy_statistics(joint.graph)
    _split_dropouts(joint.graph, has_budget)

    *nodes, output = joint.graph.nodes
    results = tree_leaves(output.args)
    tangents = tangents_of(joint.graph)
    backward = _find_backward(nodes, tangents, results[:forward_outputs])
    graph, copies = Graph(), dict[Node, Node]()

    def copy(some: Iterable[Node]) -> None:
        for node in some:
            copies[node] = graph.node_copy(node, copies.__getitem__)

    copy(node for node in nodes if node not in backward)
    exposed = [*results[:forward_outputs], *_mutated_after_forward(joint.graph)]
    start = graph.call_function(traits.start_backward, tuple(copies[n] for n in exposed if n in copies))
    start.meta["val"] = [tangent.meta.get("val") for tangent in tangents]
    start.meta["forward_results"] = sum(isinstance(each, Node) for each in results[:forward_outputs])
    for index, tangent in enumerate(tangents):
        copies[tangent] = pick_item(start, index)
    copy(node for node in nodes if node not in copies)
    # Beside a loss they are likely to be absent, and a step leaves out only what is held throughout.
    has_loss = any(is_plain(each) and each.dim() == 0 for each in start.meta["val"])
    start.meta["frees_tangents"] = has_budget and FREES_TANGENTS and not has_loss
    held = [] if start.meta["frees_tangents"] else tangents
    graph.output([copies[each] if isinstance(each, Node) else each for each in (*results, *held)])
    start.meta["guarded"] = _guarded_operands(graph, start) if has_budget else []
    add_snapshots(graph, start)
    return graph


def _guarded_operands(graph: Graph, start: Node) -> list[int]:
    """The positions of the results that eager mode saves. A job cannot change those unnoticed, so the
    backward pass may recompute from them. That does not hold of views, whose changes AOTAutograd hides."""
    nodes = list(graph.nodes)
    if any(node.meta.get("saved_tensor_with_no_vc_check") for node in nodes):
        return []
    calls = [node for node in nodes if node.op == "call_function" and node is not start]
    backward, saved = set(nodes[nodes.index(start) :]), set[Node]()
    for node in reversed(calls):
        if node in backward and any(map(is_plain, tree_leaves(node.meta.get("val")))):
            saved.update(node.all_input_nodes)
        elif node in saved and node.target in _PLAIN_VIEWS:
            saved.add(node.all_input_nodes[0])
    saved.intersection_update(calls)
    return [at for at, result in enumerate(start.args) if result in saved and not _is_view(result)]


def _is_view(node: Any) -> bool:
    maker = node.args[0] if node.target is operator.getitem else node
    return maker.op != "call_function" or TRAIT_VIEW in traits.traits_of(maker, copies_can_go=False)


def tangents_of(joint: Graph) -> list[Node]:
    """The inputs that only the backward pass has."""
    inputs = joint.find_nodes(op="placeholder")
    return [node for node in inputs if is_tangent(node) or is_backward_seed(node)]


def _find_backward(nodes: list[Node], tangents: list[Node], forward_results: list[Any]) -> set[Node]:
    backward = set(tangents)
    for node in nodes:
        if must_be_in_backward(node) or not backward.isdisjoint(node.all_input_nodes):
            backward.add(node)
    needed = {result for result in forward_results if isinstance(result, Node)} - backward
    for node in reversed(nodes):
        is_traced_late = node.op == "call_function" and is_traced_in_backward(node)
        if node not in backward and (node in needed or not is_traced_late):
            needed.update((node, *node.all_input_nodes))
    for node in nodes:
        # A size is saved in place of the tensor that it is read from, and an item in place of its tuple.
        is_light = is_sym_node(node) or node.target is operator.getitem
        if node not in needed and not (
            is_light and node not in backward and backward.isdisjoint(node.all_input_nodes)
        ):
            backward.add(node)
    return backward


def _mutated_after_forward(joint: Graph) -> list[Node]:
    """AOTAutograd writes these itself, between the two passes."""

    def outermost(description: Any) -> Any:
        return outermost(description.base) if hasattr(description, "base") else description

    outputs = map(outermost, joint.output_node().meta.get("desc", ()))
    mutated = [outermost(each.mutated_input) for each in outputs if hasattr(each, "mutated_input")]
    return [
        node for node in joint.find_nodes(op="placeholder") if outermost(node.meta.get("desc")) in mutated
    ]


def _copy_statistics(joint: Graph) -> None:
    """Nothing that reads written memory runs twice. A batch norm can, with a copy of its statistics."""
    for write in joint.find_nodes(op="call_function", target=_aten.copy_.default):
        buffer = write.args[0]
        value = buffer.meta.get("val")
        if buffer.op != "placeholder" or not (is_plain(value) and value.dim() == 1 and is_row_major(value)):
            continue
        readers = [
            user
            for user in buffer.users
            if str(user.target).endswith("_functional.default") and "batch_norm" in str(user.target)
        ]
        if readers and type(value.numel()) is int and value.numel() <= _LARGEST_STATISTICS:
            with joint.inserting_before(min(readers)):
                copy = joint.call_function(_aten.clone.default, (buffer,))
            with value.fake_mode:  # type: ignore[attr-defined]
                copy.meta = min(readers).meta | {"val": value.clone()}
            for reader in readers:
                reader.replace_input_with(buffer, copy)


def _split_dropouts(joint: Graph, has_budget: bool) -> None:
    """A draw never repeats, but its result can be made again from the mask, which is a quarter of its size.
    On the CPU the two ops do the same arithmetic."""
    for dropout in joint.find_nodes(op="call_function", target=_aten.native_dropout.default):
        source, probability, *is_training = dropout.args
        items = {user.args[1]: user for user in dropout.users if user.target is operator.getitem}
        is_wanted = has_budget or must_recompute(dropout)
        is_simple = is_training == [True] and type(probability) is float and 0 < probability < 1
        if not (is_wanted and is_simple and len(items) == 2 and items[0].meta["val"].device.type == "cpu"):
            continue
        dropout.append(items[1])
        with joint.inserting_after(items[1]):
            result = joint.call_function(
                _aten.native_dropout_backward.default, (source, items[1], 1 / (1 - probability))
            )
        items[0].replace_all_uses_with(result, propagate_meta=True)
        joint.erase_node(items[0])


def pick_item(node: Node, index: int) -> Node:
    item = node.graph.call_function(operator.getitem, (node, index))
    item.meta["val"] = node.meta["val"][index]
    return item
