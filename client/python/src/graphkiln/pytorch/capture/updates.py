"""Finds the inputs that an inference graph updates: it computes a new value, and ends by copying that in.

While a routine runs, such an input shares memory with no other. So its write may come sooner, at any time
after the last read of its old value.
"""

import torch
from torch.fx import Graph, Node

from graphkiln.pytorch.capture import traits
from graphkiln.pytorch.capture.in_place import write_in_place
from graphkiln.pytorch.capture.value_types import is_plain
from graphkiln.v1 import graph_pb2 as pb


def mark_updates(graph: Graph) -> None:
    """Each write to an updated input gets that input as its meta["updates"]."""
    values = (node.meta.get("val") for node in graph.find_nodes(op="placeholder"))
    if not all(is_plain(each) for each in values if isinstance(each, torch.Tensor)):
        return  # Nothing would tell what such a tensor overlaps.
    for copy in graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        target = copy.args[0]
        if target.op == "placeholder" and _is_only_write(copy, target):
            for write in write_in_place(copy) or [copy]:
                write.meta["updates"] = target


def _is_only_write(copy: Node, target: Node) -> bool:
    """Nor does any op read it afterwards, or get to hold it in a way that is not known."""
    views = [target]
    while views:
        view = views.pop()
        for user in view.users:
            if user is copy or user.op == "output":
                continue
            own = traits.traits_of(user, copies_can_go=False)
            if user > copy:
                return False
            if pb.TRAIT_ONLY_FIRST_INPUT in own and user.args[0] is not view:
                continue
            if pb.TRAIT_WRITES_INPUT in own or traits.addresses_storage(user.target):
                return False
            if pb.TRAIT_VIEW in own:
                views.append(user)
    return True
