"""The collectives of a traced graph, as the rank check wants them described."""

import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.distributed.distributed_c10d import GroupName
from torch.fx import Node

from graphkiln.pytorch.compat import OpOverload, resolve_process_group
from graphkiln.pytorch.export import Call, Export
from graphkiln.pytorch.ledger import Group, Link, Route, find_group
from graphkiln.pytorch.provenance import source_of
from graphkiln.pytorch.traits import may_hide_collectives
from graphkiln.pytorch.value_types import DTYPES, expression
from graphkiln.v1.ranks_pb2 import Collective

_NEVER_WAITED_FOR = 2**32 - 1
_WAITS = ("wait_tensor", "wait_tensors")
_TRANSFERS = ("isend", "irecv", "batch_p2p_ops")
_OPS = {
    **{name: name for name in ("all_reduce", "broadcast", "reduce", "gather", "scatter")},
    "all_gather_into_tensor": "all_gather",
    "reduce_scatter_tensor": "reduce_scatter",
    "all_to_all_single": "all_to_all",
}


@dataclass
class Traced:
    """One collective. A node that batches transfers has several."""

    node: Node
    route: Route
    sketch: Collective  # Without sizes, which may differ from run to run.
    tensor: torch.Tensor | None

    def describe(self, symbols: dict[Any, Any]) -> Collective:
        collective = Collective()
        collective.CopyFrom(self.sketch)
        if self.tensor is None or collective.op == "all_to_all":  # Each rank may send its own amount.
            return collective
        sizes = [sympy.sympify(expression(size)).subs(symbols) for size in self.tensor.shape]
        if all(size.is_Integer for size in sizes):
            collective.bytes = int(math.prod(sizes)) * self.tensor.dtype.itemsize
            if collective.op not in ("broadcast", "send", "recv"):  # These often fill a flat buffer.
                collective.shape = f"[{','.join(map(str, sizes))}]"
        return collective


Stretch = list[Traced]  # Collectives that are sure to come in a row, with no other in between.


def has_collectives(export: Export) -> bool:
    return any(_kind(call.node) for call in export.calls.values())


def find_stretches(calls: Iterable[Call], rank: int) -> list[Stretch]:
    stretches: list[Stretch] = [[]]
    for call in calls:
        kind, latest = _kind(call.node), stretches[-1]
        if kind in _WAITS:
            _note_wait(call.node, latest)
        elif traced := list(_trace(call.node, kind, rank)):
            latest += traced
            if kind.endswith("_coalesced"):  # Backends may count it as several.
                stretches.append([])
        elif may_hide_collectives(call.node, call.traits):
            stretches.append([])
    return [stretch for stretch in stretches if stretch]


def _kind(node: Node) -> str:
    op = node.target
    is_functional = isinstance(op, OpOverload) and op.namespace == "_c10d_functional"
    return op.overloadpacket.__name__.removesuffix("_") if is_functional else ""  # type: ignore[union-attr]


def _note_wait(wait: Node, collectives: Stretch) -> None:
    awaited = {n.args[0] if n.target is operator.getitem else n: n for n in wait.all_input_nodes}
    place_in_node = 0
    for position, traced in enumerate(collectives):
        place_in_node = place_in_node + 1 if position and collectives[position - 1].node is traced.node else 0
        value = awaited.get(traced.node)
        if value is traced.node or (value is not None and value.args[1] == place_in_node):
            traced.sketch.overlap = min(traced.sketch.overlap, len(collectives) - 1 - position)


def _trace(node: Node, kind: str, rank: int) -> Iterator[Traced]:
    """Gives nothing for what it cannot follow."""
    op = _OPS.get(kind.removesuffix("_coalesced"))
    if op is None and kind not in _TRANSFERS:
        return
    names = [argument.name for argument in node.target._schema.arguments]  # type: ignore[union-attr]
    given: dict[str, Any] = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    operands = given.get("tensors") or given.get("inputs") or [node.args[0]]
    tensors = [operand.meta["val"] for operand in operands]
    if not isinstance(group_name := given["group_name"], str):
        return
    group = find_group(resolve_process_group(GroupName(group_name)), tensors[0].device)
    if group is None:
        return

    def traced(route: Route, op: str, tensor: torch.Tensor | None, **parts: Any) -> Traced:
        dtype = "" if tensor is None else DTYPES.get(tensor.dtype, "")
        parts |= {"node": node.name, "source": source_of(node), "overlap": _NEVER_WAITED_FOR}
        return Traced(node, route, Collective(op=op, dtype=dtype, **parts), tensor)

    peer = given.get("src", given.get("dst"))
    if op is not None:
        reduce_op = given.get("reduce_op")
        yield traced(
            group,
            op,
            None if "inputs" in given or op == "scatter" else tensors[0],
            reduce_op=reduce_op if isinstance(reduce_op, str) else "",
            root=group.ranks[peer] if isinstance(peer, int) else None,
        )
        return
    batch = [given.get("op_list", [kind]), given.get("peer_list", [peer])]
    batch += [given.get("tag_list", [given.get("tag")]), tensors]
    if all(isinstance(n, int) for n in batch[1] + batch[2]) and all(group.ranks[n] != rank for n in batch[1]):
        for name, other, tag, tensor in zip(*batch, strict=True):
            yield traced(_link(group, name, rank, group.ranks[other], tag), name.removeprefix("i"), tensor)


def _link(group: Group, op: str, rank: int, peer: int, tag: int) -> Link:
    ends = (rank, peer) if op == "isend" else (peer, rank)
    return Link(group, *ends, tag if group.backend == "gloo" else 0)  # NCCL ignores tags.
