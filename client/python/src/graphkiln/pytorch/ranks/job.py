"""Which launch this process belongs to, and its rank there."""

import os
import secrets
import threading
import weakref
from dataclasses import dataclass
from datetime import timedelta

import torch.distributed as dist

from graphkiln.pytorch.compat import default_store


@dataclass(frozen=True)
class Job:
    id: str
    rank: int
    world_size: int

    @property
    def rank_name(self) -> str:
        return f"rank_{self.rank}"


_lock = threading.Lock()
_by_world: weakref.WeakKeyDictionary[dist.ProcessGroup, Job] = weakref.WeakKeyDictionary()
_latest: Job | None = None
_is_forked = False


def default_group() -> dist.ProcessGroup | None:
    """None in a forked child, where the parent's connections are not ours to use."""
    return dist.group.WORLD if dist.is_available() and not _is_forked else None


def current_job() -> Job:
    """torchrun's run id is "none" unless one is given, and is often reused. So the first rank to come leaves
    a random word in their store, and that is part of the id."""
    global _latest
    with _lock:
        if (world := default_group()) is not None:
            if world not in _by_world:
                _by_world[world] = _join(world)
            _latest = _by_world[world]
        elif _latest is None:
            rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
            _latest = Job(_agree_on_id(_launcher_store(), generation=1), rank, size)
        return _latest


def _join(world: dist.ProcessGroup) -> Job:
    store = default_store()
    try:
        # A store can outlive a world, as when workers restart. Counts of collectives then start again.
        job_id = _agree_on_id(store, generation=store.add(f"{_key_prefix()}/joins/{world.rank()}", 1))
    except dist.DistError:
        raise
    except RuntimeError:  # MPI and the fake backend have only a stand-in for a store.
        job_id = _agree_on_id(_launcher_store(), generation=1)
    return Job(job_id, world.rank(), world.size())


def _launcher_store() -> dist.Store | None:
    if _is_forked or os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        return None
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    return dist.TCPStore(host, port, is_master=False, timeout=timedelta(seconds=60))


def _key_prefix() -> str:
    return f"graphkiln/{_run_id()}/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"


def _run_id() -> str:
    run_id = os.environ.get("TORCHELASTIC_RUN_ID", "none")
    return "job" if run_id == "none" else run_id[:48]


def _agree_on_id(store: dist.Store | None, generation: int) -> str:
    word = secrets.token_hex(8)
    if store is not None:
        word = store.compare_set(f"{_key_prefix()}/id/{generation}", "", word).decode()
    return f"{_run_id()}-{word}"


def _leave_parent() -> None:
    global _lock, _is_forked
    _lock = threading.Lock()
    _is_forked = _is_forked or (dist.is_available() and dist.is_initialized())


os.register_at_fork(after_in_child=_leave_parent)
