"""From the plan of a joint graph to the forward and backward graphs that AOTAutograd asks for."""

from collections.abc import Iterable
from typing import Any

from torch._functorch import partitioners
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.proxy_tensor import is_sym_node
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_leaves

from graphkiln.errors import CompileError
from graphkiln.pytorch import traits
from graphkiln.pytorch.export import Export, Input
from graphkiln.pytorch.joint import pick_item, tangents_of
from graphkiln.pytorch.program import check_effects
from graphkiln.v1 import graph_pb2 as pb
from graphkiln.v1.compiler_pb2 import CompileResult

_IS_LOADED = "graphkiln_is_loaded"


def split(
    joint: GraphModule, export: Export, result: CompileResult, forward_outputs: int
) -> tuple[GraphModule, GraphModule]:
    """Each has its nodes in the planned order. The backward one has its own copy of what is recomputed."""
    steps = [result.graph.main.nodes[index] for index in result.plan.order]
    check_effects(export, steps)
    try:
        planned = _PlannedGraph(joint.graph, export, result.graph.main, steps)
        planned.finish(joint.graph.output_node(), forward_outputs)
    except (KeyError, StopIteration) as error:
        raise CompileError(f"the server's answer does not fit the graph: {error!r}") from error
    joint.graph = planned.graph
    sizes = [node for node in planned.saved if is_sym_node(node)]
    objects = [node for node in planned.saved if partitioners.is_opaque_node(node)]
    tensors = [node for node in planned.saved if not is_sym_node(node) and node not in objects]
    forward, backward = partitioners._extract_fwd_bwd_modules(
        joint, tensors, sizes, objects, num_fwd_outputs=forward_outputs
    )
    return (
        partitioners.thread_graphsafe_rng_from_hops(forward, is_backward=False),
        partitioners.thread_graphsafe_rng_from_hops(backward, is_backward=True),
    )


def as_planned(half: Export) -> CompileResult:
    """A half needs no server, since it is in order already."""
    result = CompileResult(graph=half.graph)
    for index, node in enumerate(result.graph.main.nodes):
        if half.calls[node.origin].node.meta.get(_IS_LOADED):
            node.stage = pb.STAGE_LOAD
        else:
            result.plan.order.append(index)
    return result


class _PlannedGraph:
    def __init__(self, joint: Graph, export: Export, main: pb.Region, steps: Iterable[pb.Node]) -> None:
        self.graph = Graph()
        self._export = export
        self._is_backward = False
        self._of_forward: set[Node] = set()
        self._loads = [node for node in main.nodes if node.stage == pb.STAGE_LOAD]
        self._read_names = {*main.outputs, *(name for node in main.nodes for name in node.inputs)}
        self.saved: dict[Node, None] = {}

        inputs = {node: self.graph.node_copy(node) for node in joint.find_nodes(op="placeholder")}
        tangents = [inputs.pop(node) for node in tangents_of(joint)]
        self._values: dict[str, Any] = {
            node.name: copy for node, copy in zip(export.arguments, inputs.values(), strict=True)
        }
        self._add_constants()
        for step in steps:
            if export.calls[step.origin].node.target is traits.start_backward:
                self._of_forward = set(self.graph.nodes).difference(tangents)
                self._values.update(zip((value.name for value in step.outputs), tangents, strict=False))
                self._is_backward = True
                self._add_constants()
            else:
                self._add_call(step)
        self._outputs = iter(main.outputs)

    def finish(self, output: Node, forward_outputs: int) -> None:
        results, count = [], len(tree_leaves(output.args))
        for position, result in enumerate(self._export.results[:count]):
            read = self._values.__getitem__ if position < forward_outputs else self._read
            results.append(read(next(self._outputs)) if result is Input else result)
        self.graph.output(results).meta.update(output.meta)

    def _add_constants(self) -> None:
        """Each half has its own, so that none is saved. Those that it does not use are dropped later."""
        self._values.update(self._export.held)
        for node in self._export.attributes:
            self._values[node.name] = self.graph.node_copy(node)
        for load in self._loads:
            self._add_call(load)

    def _read(self, name: str) -> Any:
        value = self._values[name]
        if self._is_backward and value in self._of_forward:
            self.saved[value] = None
        return value

    def _add_call(self, step: pb.Node) -> None:
        call, inputs = self._export.calls[step.origin], map(self._read, step.inputs)
        operands: Any = (call.args, call.kwargs)
        args, kwargs = map_aggregate(operands, lambda a: next(inputs) if a is Input else a)
        node = self.graph.create_node("call_function", call.node.target, args, kwargs, name=call.node.name)
        if not self._is_backward:
            tag = "must_be_in_forward"
        else:
            tag = "must_be_in_backward" if traits.has_effects(call.traits) else "is_backward"
        node.meta = call.node.meta | {"partitioner_tag": tag, _IS_LOADED: step.stage == pb.STAGE_LOAD}
        for index, value in enumerate(step.outputs):
            if value.name in self._read_names:
                self._values[value.name] = pick_item(node, index) if call.gives_sequence else node
