"""How many collectives this rank has issued, compiled or not. PyTorch's own flight recorder counts them."""

import functools
import json
import math
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from graphkiln.pytorch.compat import backend_of, c10d, count_collectives, devices_of, world
from graphkiln.v1.ranks_pb2 import Channel, Collective

_Entry = dict[str, Any]

_BACKENDS = {"ProcessGroupGloo": "gloo", "ProcessGroupNCCL": "nccl", "ProcessGroupNCCL2": "nccl2"}
_SIZE_SETTINGS = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_ITEM_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Byte": 1, "Bool": 1}
_OPS = {
    **{name: name for name in ("all_reduce", "broadcast", "reduce", "gather", "scatter", "barrier")},
    "all_reduce_barrier": "barrier",
    **dict.fromkeys(("all_gather", "_all_gather_base", "all_gather_into_tensor_coalesced"), "all_gather"),
    **dict.fromkeys(("_reduce_scatter_base", "reduce_scatter_tensor_coalesced"), "reduce_scatter"),
    **dict.fromkeys(("all_to_all", "all_to_all_single"), "all_to_all"),
}


@dataclass(frozen=True)
class Group:
    """One backend of a process group. It holds no reference to that, which would outlive its destruction."""

    name: str
    backend: str
    ranks: tuple[int, ...]  # The job's rank for each of the group's.


@dataclass(frozen=True)
class Link:
    """One direction between two ranks."""

    group: Group
    sender: int
    receiver: int
    tag: int


Route = Group | Link


def find_group(group: dist.ProcessGroup, device: torch.device) -> Group | None:
    """None for a backend whose collectives cannot be counted."""
    backend = _BACKENDS.get(type(backend_of(group, device)).__name__)
    return Group(group.group_name, backend, tuple(dist.get_process_group_ranks(group))) if backend else None


def make_channel(route: Route, issued: int, world_size: int) -> Channel:
    if isinstance(route, Group):
        ranks = sorted(route.ranks) if len(route.ranks) < world_size else []
        return Channel(name=f"{route.backend} group {route.name}", ranks=ranks, issued=issued)
    name = f"{route.group.backend} group {route.group.name}, {route.sender} to {route.receiver}"
    name += f", tag {route.tag}" if route.tag else ""
    return Channel(
        name=name, ranks=sorted((route.sender, route.receiver)), point_to_point=True, issued=issued
    )


class Ledger:
    def __init__(self) -> None:
        # The recorder does not know tags, so transfers can be counted only while all of them are compiled.
        self.transfers: Counter[Link] = Counter()
        self._is_unused: dict[Group, bool] = {}
        self._namesakes: dict[Group, set[int]] = {}

    def find_groups(self) -> None:
        """Call this while the process groups exist."""
        dump_once = functools.cache(_dump)
        for process_group in list(world.pg_map):
            for device in devices_of(process_group):
                if group := find_group(process_group, device):
                    is_unused = count_collectives(backend_of(process_group, device)) == 0
                    if group not in self._namesakes:
                        entries = dump_once(group.backend, only_active=False)
                        self._namesakes[group] = _find_namesakes(group, is_unused, entries)
                    self._is_unused[group] = is_unused

    def counts(self, groups_exist: bool) -> tuple[dict[Route, int], set[Group]]:
        """The counts that are known, and the groups whose transfers are all among them."""
        counts: dict[Route, int] = {}
        complete = set()
        for backend in self._backends():
            entries = _dump(backend, only_active=False)
            latest = dict(self._with_groups(backend, entries))
            is_on = all(os.environ.get(name) != "0" for name in _SIZE_SETTINGS)
            forgot_nothing = is_on and (not entries or entries[0]["record_id"] == 0)
            for group in self._groups(backend):
                entry = latest.get(group)
                if self._is_unused[group] and (groups_exist or (entry is None and forgot_nothing)):
                    entry = {"collective_seq_id": 0, "p2p_seq_id": 0}
                if entry is not None:
                    counts[group] = entry["collective_seq_id"]
                    if (links := self._links(group, entry)) is not None:
                        counts |= links
                        complete.add(group)
        return counts, complete

    def has_only(self, groups: set[Group]) -> bool:
        return groups >= self._is_unused.keys()

    def progress(self) -> list[Any]:
        """Cheap. Empty while nothing is under way, and otherwise the same until something moves."""
        return [
            status
            for backend in self._backends()
            for status in _read_recorder(backend, False, False).get("pg_status", {}).values()
            if status["last_enqueued_collective"] != status["last_completed_collective"]
        ]

    def under_way(self) -> dict[Route, tuple[int, list[Collective]]]:
        """For each route with something unfinished: its first unfinished collective, and the count before."""
        found: dict[Route, tuple[int, list[Collective]]] = {}
        existing = set(world.pg_names.copy().values())
        for backend in self._backends():
            for group, entry in self._with_groups(backend, _dump(backend, only_active=True)):
                if group.name not in existing:  # Its last collective may never be marked as finished.
                    continue
                if entry["is_p2p"]:
                    found |= {link: (count, []) for link, count in (self._links(group, entry) or {}).items()}
                elif entry["collective_seq_id"] > 0:
                    found.setdefault(group, (entry["collective_seq_id"] - 1, [_observed(entry)]))
        return found

    def _backends(self) -> set[str]:
        return {group.backend for group in list(self._is_unused)}

    def _groups(self, backend: str) -> list[Group]:
        return [group for group in list(self._is_unused) if group.backend == backend]

    def _with_groups(self, backend: str, entries: list[_Entry]) -> Iterator[tuple[Group, _Entry]]:
        groups = {group.name: group for group in self._groups(backend)}
        for entry in entries:
            group = groups.get(entry["process_group"][0])
            if group is not None and entry["pg_id"] not in self._namesakes[group]:
                yield group, entry

    def _links(self, group: Group, entry: _Entry) -> dict[Route, int] | None:
        links: dict[Route, int] = {
            link: n for link, n in self.transfers.copy().items() if link.group == group
        }
        return links if sum(links.values()) == entry["p2p_seq_id"] else None


def _find_namesakes(group: Group, is_unused: bool, entries: list[_Entry]) -> set[int]:
    """The recorder's ids for groups of earlier worlds that had this name: each world names its own from 0."""
    ids = [entry["pg_id"] for entry in entries if entry["process_group"][0] == group.name]
    own = [] if is_unused else ids[-1:]
    return set(ids).difference(own)


def _read_recorder(backend: str, with_entries: bool, only_active: bool) -> Any:
    """Each backend has a recorder of its own."""
    dump = getattr(c10d, "_dump_nccl_trace_json" if backend == "nccl" else "_dump_fr_trace_json")
    which = {"backend": backend} if backend == "nccl2" else {}
    return json.loads(dump(with_entries, only_active, **which))


def _dump(backend: str, only_active: bool) -> list[_Entry]:
    return list(_read_recorder(backend, True, only_active).get("entries", []))


def _observed(entry: _Entry) -> Collective:
    """Only as much as is sure to be spelled the same for a compiled collective."""
    collective = Collective(op=_OPS.get(entry["profiling_name"].partition(":")[2], ""))
    sizes, dtypes = entry["input_sizes"], entry["input_dtypes"]
    if collective.op in ("all_reduce", "broadcast") and len(sizes) == 1 and dtypes[0] in _ITEM_BYTES:
        collective.bytes = math.prod(sizes[0]) * _ITEM_BYTES[dtypes[0]]
    return collective
