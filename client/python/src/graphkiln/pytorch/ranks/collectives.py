"""The collectives of a routine, as the rank check wants them described."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.distributed_c10d import GroupName

from graphkiln.pytorch.compat import resolve_process_group
from graphkiln.pytorch.dtypes import DTYPES
from graphkiln.pytorch.ranks.ledger import Group, Link, Route, find_group
from graphkiln.pytorch.runtime.calls import value_of
from graphkiln.pytorch.runtime.executable import Program
from graphkiln.pytorch.runtime.routine import name_of
from graphkiln.v1.executable_pb2 import Call, Executable, Layout, Routine, Step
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
_ISSUE_NONE = ("aten::", "prims::")


@dataclass
class Planned:
    """One collective. A step that batches transfers has several."""

    position: int  # Of its step.
    outputs: list[int]  # Waiting for one of these waits for it.
    route: Route
    sketch: Collective  # Without sizes, which may differ from run to run.
    tensor: Layout | None

    def describe(self, size: Callable[[int], Any]) -> Collective:
        collective = Collective()
        collective.CopyFrom(self.sketch)
        if self.tensor is None or collective.op == "all_to_all":  # Each rank may send its own amount.
            return collective
        if None not in (shape := list(map(size, self.tensor.shape))):
            collective.bytes = math.prod(shape) * DTYPES[self.tensor.dtype].itemsize
            if collective.op not in ("broadcast", "send", "recv"):  # These often fill a flat buffer.
                collective.shape = f"[{','.join(map(str, shape))}]"
        return collective


Stretch = list[Planned]  # Collectives that are sure to come in a row, with no other in between.


def has_collectives(executable: Executable) -> bool:
    return any(_kind(step.call) for step in (*executable.forward.steps, *executable.backward.steps))


def find_stretches(program: Program, routine: Routine, rank: int) -> list[Stretch]:
    stretches: list[Stretch] = [[]]
    for position, step in enumerate(routine.steps):
        kind, latest = _kind(step.call), stretches[-1]
        if kind in _WAITS:
            _note_wait(step.call, latest)
        elif planned := list(_describe(program, step, position, rank)):
            latest += planned
            if kind.endswith("_coalesced"):  # Backends may count it as several.
                stretches.append([])
        elif step.call.has_effects and not step.call.op.startswith(_ISSUE_NONE):  # It may hide some.
            stretches.append([])
    return [stretch for stretch in stretches if stretch]


def _kind(call: Call) -> str:
    domain, _, op = call.op.partition("::")
    return op.partition(".")[0].removesuffix("_") if domain == "_c10d_functional" else ""


def _note_wait(wait: Call, collectives: Stretch) -> None:
    for position, planned in enumerate(collectives):
        if any(awaited in planned.outputs for awaited in wait.inputs):
            planned.sketch.overlap = min(planned.sketch.overlap, len(collectives) - 1 - position)


def _describe(program: Program, step: Step, position: int, rank: int) -> Iterator[Planned]:
    """Gives nothing for what it cannot follow."""
    call, kind, executable = step.call, _kind(step.call), program.executable
    op = _OPS.get(kind.removesuffix("_coalesced"))
    given = {attribute.name: value_of(attribute) for attribute in call.arguments}
    if (op is None and kind not in _TRANSFERS) or not isinstance(given.get("group_name"), str):
        return
    variables = (executable.variables[each] for each in call.inputs)
    tensors = [executable.layouts[each.layout] if each.HasField("layout") else None for each in variables]
    device = next((tensor.device for tensor in tensors if tensor), "") or "cpu"
    group = find_group(resolve_process_group(GroupName(given["group_name"])), torch.device(device))
    if group is None:
        return

    def planned(place: int, route: Route, op: str, tensor: Layout | None, **parts: Any) -> Planned:
        parts |= {"node": name_of(step, executable), "source": step.source, "overlap": _NEVER_WAITED_FOR}
        sketch = Collective(op=op, dtype=tensor.dtype if tensor else "", **parts)
        return Planned(position, call.outputs[place : place + 1] or call.outputs[:], route, sketch, tensor)

    peer = given.get("src", given.get("dst"))
    if op is not None:
        yield planned(
            0,
            group,
            op,
            None if "inputs" in given or op == "scatter" else tensors[0],
            reduce_op=given.get("reduce_op") or "",
            root=group.ranks[peer] if isinstance(peer, int) else None,
        )
        return
    batch = [
        given.get("op_list", [kind]),
        given.get("peer_list", [peer]),
        given.get("tag_list", [given.get("tag")]),
    ]
    if None in batch or None in (*batch[1], *batch[2]) or any(group.ranks[n] == rank for n in batch[1]):
        return
    for place, (name, other, tag, tensor) in enumerate(zip(*batch, tensors, strict=True)):
        yield planned(
            place, _link(group, name, rank, group.ranks[other], tag), name.removeprefix("i"), tensor
        )


def _link(group: Group, op: str, rank: int, peer: int, tag: int) -> Link:
    ends = (rank, peer) if op == "isend" else (peer, rank)
    return Link(group, *ends, tag if group.backend == "gloo" else 0)  # NCCL ignores tags.
