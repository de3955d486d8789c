"""The budget "auto": what is free for each rank, as all ranks agree."""

import logging
import re
import socket
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from graphkiln.pytorch.compat import default_store
from graphkiln.pytorch.ranks.job import Job, current_job, default_group

_log = logging.getLogger("graphkiln")
_USABLE = 0.9  # The rest is for gaps in the heap, and for what the job makes besides.
_STATES_OF_A_WEIGHT = 2  # Adam's.
# By a cgroup's controllers: its folder, its limit, its use, and the part of that which is only a cache.
_CGROUP_FILES = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def automatic_budget(free: int, weight_bytes: int) -> int:
    return max(int(free * _USABLE) - _STATES_OF_A_WEIGHT * weight_bytes, 0)


def free_on_host(root: Path = Path("/")) -> int:
    return min(1024 * _field(root / "proc/meminfo", "MemAvailable:"), *_free_in_cgroups(root), 2**62)


def _field(path: Path, name: str) -> int:
    return int(re.findall(rf"^{name}\s+(\d+)", path.read_text(), re.MULTILINE)[0])


def _free_in_cgroups(root: Path) -> Iterator[int]:
    """Any ancestor may have the lowest limit. A container sees its own group as the root."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        for controller in _CGROUP_FILES.keys() & controllers.split(","):
            mount, limit, use, cache = _CGROUP_FILES[controller]
            for each in (Path(group), *Path(group).parents):
                folder = root / "sys/fs/cgroup" / mount / each.relative_to("/")
                if (folder / limit).exists() and (most := (folder / limit).read_text().strip()) != "max":
                    yield int(most) - int((folder / use).read_text()) + _field(folder / "memory.stat", cache)


def _free_on(device: torch.device) -> int:
    if device.type == "cpu":
        return free_on_host()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def agreed_free_bytes(device: torch.device, timeout: float) -> int:
    """Ranks that use the same memory share it, and all take the least share. They meet in their store, since
    a collective would hang where some rank compiles nothing."""
    if default_group() is None or (job := current_job()).world_size == 1:
        return _free_on(device)
    gpu = "" if device.type == "cpu" else torch.cuda.get_device_properties(device).uuid
    store = dist.PrefixStore(f"graphkiln/{job.id}/free", default_store())
    store = dist.PrefixStore(f"{store.add(job.rank_name, 1)}", store)  # Each meeting has keys of its own.
    store.add(place := f"at/{socket.gethostname()}/{gpu}", 1)
    all_came = _meet(store, "came", job, timeout)
    share = _free_on(device) // store.add(place, 0)
    seen = ""
    while not seen or int(seen) > share:
        seen = store.compare_set("least", seen, str(share)).decode()
    if not (all_came and _meet(store, "offered", job, timeout)):
        _log.warning(
            'graphkiln: not all ranks came to agree on the memory_budget "auto" within %g s', timeout
        )
    return int(store.get("least"))


def _meet(store: dist.Store, name: str, job: Job, timeout: float) -> bool:
    if store.add(name, 1) >= job.world_size:
        store.set(f"all {name}", "")
    try:
        store.wait([f"all {name}"], timedelta(seconds=max(timeout, 0.001)))  # 0 would wait for ever.
    except RuntimeError:
        return False
    return True
