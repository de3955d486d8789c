"""Keeps the backward pass off the inputs that eager mode's would not read, which the job may refill by then.

Forward ops read such an input through a snapshot. Whatever the server then removes, fuses or recomputes, the
backward pass reaches only the snapshot, and the planner drops each snapshot that it does not save.
"""

import torch
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from graphkiln.pytorch.capture import traits
from graphkiln.pytorch.capture.provenance import provenance_of
from graphkiln.pytorch.capture.value_types import expression, is_plain
from graphkiln.pytorch.compat import must_recompute
from graphkiln.pytorch.runtime.tensors import snapshot
from graphkiln.v1 import graph_pb2 as pb

_aten = torch.ops.aten
_SHOW_EVERY_ELEMENT = {
    *(_aten.view, _aten._unsafe_view, _aten.squeeze, _aten.unsqueeze, _aten.expand),
    *(_aten.t, _aten.transpose, _aten.permute, _aten.detach, _aten.alias),
}


def add_snapshots(graph: Graph, start: Node) -> None:
    """`start` is the node that starts the backward pass."""
    inputs = _InputMemory(graph, start)
    snapshots: dict[Node, Node] = {}
    for reader in inputs.forward_readers:
        for operand in filter(inputs.is_transient, reader.all_input_nodes):
            if traits.addresses_storage(reader.target) or not is_plain(operand.meta.get("val")):
                reader.meta["recompute"] = CheckpointPolicy.MUST_SAVE
                continue
            if operand not in snapshots:
                with graph.inserting_before(reader):
                    snapshots[operand] = graph.call_function(snapshot, (operand,))
                snapshots[operand].meta = provenance_of(reader) | {"val": operand.meta["val"]}
            reader.replace_input_with(operand, snapshots[operand])


class _InputMemory:
    """The inputs and their views, and what the traced graph does with them."""

    def __init__(self, graph: Graph, start: Node) -> None:
        self.forward_readers: list[
            Node
        ] = []  # Pure ops that compute from them, outside checkpointed regions.
        self._viewed: dict[Node, list[Node]] = {}  # By input or view: what it is a view of.
        self._saved: set[Node] = set()  # Eager mode's backward pass reads all of it.
        self._written: set[Node] = set()  # The server already leaves it alone.
        is_backward = False
        for node in graph.nodes:
            operands = [each for each in node.all_input_nodes if each in self._viewed]
            if node.op == "placeholder" and isinstance(node.meta.get("val"), torch.Tensor):
                self._viewed[node] = []
            elif operands and node.op == "call_function":
                self._note_call(node, operands, is_backward)
            is_backward |= node is start
        for view, viewed in self._viewed.items():
            if viewed and self._saved.issuperset(viewed):
                self._saved.add(view)
            if not self._written.isdisjoint(viewed):
                self._written.add(view)

    def is_transient(self, node: Node) -> bool:
        return node in self._viewed and node not in self._saved and node not in self._written

    def _note_call(self, node: Node, operands: list[Node], is_backward: bool) -> None:
        own = traits.traits_of(node, copies_can_go=False)
        exposed = [each for each in operands if pb.TRAIT_ONLY_FIRST_INPUT not in own or each is node.args[0]]
        if pb.TRAIT_WRITES_INPUT in own:
            self._note_written(exposed)
        if pb.TRAIT_VIEW in own and exposed:
            self._viewed[node] = exposed
        if is_backward:
            for operand in operands:
                self._note_saved(operand)
        elif pb.TRAIT_VIEW not in own and not traits.has_effects(own) and not must_recompute(node):
            self.forward_readers.append(node)

    def _note_written(self, views: list[Node]) -> None:
        while views := [view for view in views if view not in self._written]:
            self._written.update(views)
            views = [viewed for view in views for viewed in self._viewed[view]]

    def _note_saved(self, view: Node) -> None:
        self._saved.add(view)
        while self._viewed[view] and _shows_every_element(view):
            view = self._viewed[view][0]
            self._saved.add(view)


def _shows_every_element(view: Node) -> bool:
    op = getattr(view.target, "overloadpacket", None)
    if op is _aten.slice:
        whole, part = (list(map(expression, n.meta["val"].shape)) for n in (view.all_input_nodes[0], view))
        return whole == part
    return op in _SHOW_EVERY_ELEMENT
