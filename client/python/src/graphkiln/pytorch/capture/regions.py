"""Calls of blocks under `nested_compile_region`, each of which is traced only once."""

import functools
import operator
from typing import Any, cast

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from graphkiln.pytorch.compat import DisableAutocast, HigherOrderOperator, detect_fake_mode, invoke_subgraph

# What a call says of all the nodes in its body.
_OF_THE_CALL = ("partitioner_tag", "nn_module_stack", "fwd_nn_module_stack", "recompute", "ac_graph_id")


def inline_regions(module: GraphModule) -> None:
    """So that the planner may save or recompute any value in any of the calls."""
    find_calls = functools.partial(module.graph.find_nodes, op="call_function", target=invoke_subgraph)
    while calls := [each for each in find_calls() if _can_inline(_body_of(each, module))]:
        for call in calls:
            _inline(call, module)
    module.graph.eliminate_dead_code()


def _body_of(call: Node, module: GraphModule) -> Any:
    attribute: Any = call.args[0]
    return operator.attrgetter(attribute.target)(module)


def _can_inline(body: GraphModule) -> bool:
    """A size that depends on data has one symbol, which the calls cannot share."""
    return not any(node.meta.get("unbacked_bindings") for node in body.graph.nodes)


def _inline(call: Node, module: GraphModule) -> None:
    graph, body = module.graph, _body_of(call, module)
    copies: dict[Node, Any] = dict(zip(body.graph.find_nodes(op="placeholder"), call.args[2:], strict=True))
    with graph.inserting_before(call):
        for node in body.graph.nodes:
            if node.op in ("placeholder", "output"):
                continue
            copy = copies[node] = graph.node_copy(node, copies.__getitem__)
            copy.meta.pop("partitioner_tag", None)
            copy.meta |= {key: call.meta[key] for key in _OF_THE_CALL if key in call.meta}
            if node.op == "get_attr":
                copy.target = f"{call.name}_{copy.name}"
                setattr(module, copy.target, operator.attrgetter(node.target)(body))
            else:
                _trace_again(copy)
    results = map_arg(body.graph.output_node().args[0], copies.__getitem__)
    for item in list(call.users):
        position: Any = item.args[1]
        item.replace_all_uses_with(results[position])
        graph.erase_node(item)
    graph.erase_node(call)


def _trace_again(node: Node) -> None:
    """The body's values would seem to share their memory among the calls."""
    function, fake_mode = cast(Any, node.target), cast(Any, detect_fake_mode())
    if not isinstance(function, HigherOrderOperator):
        args, kwargs = map_arg((node.args, node.kwargs), lambda each: each.meta.get("val"))
        with fake_mode, DisableAutocast(), torch.no_grad():
            node.meta["val"] = function(*args, **kwargs)
