"""Traces in `torch.compiler.save_cache_artifacts`. They go in as AOTAutograd's, under keys that it never asks
for, since a job loads them before it has imported anything of ours."""

import contextlib
import grp
import os
import pwd
import stat
from pathlib import Path

from graphkiln.pytorch.compat import CacheArtifactManager, inductor_folder


def record(key: str, content: bytes) -> None:
    CacheArtifactManager.record_artifact("aot_autograd", f"graphkiln-{key}", content)


def read_loaded(key: str) -> bytes | None:
    """What `load_cache_artifacts` has left. That folder may be open to others, so the file must be ours."""
    with contextlib.suppress(OSError, KeyError):
        for path in Path(inductor_folder(), "aotautograd", f"graphkiln-{key}").iterdir():
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
                if _is_only_ours(os.fstat(file.fileno())):
                    return file.read()
    return None


def _is_only_ours(file: os.stat_result) -> bool:
    """Many systems give each user a group of their own, which the usual umask lets write."""
    if file.st_uid != os.geteuid() or file.st_mode & stat.S_IWOTH:
        return False
    if not file.st_mode & stat.S_IWGRP:
        return True
    group = grp.getgrgid(file.st_gid)
    return group.gr_name == pwd.getpwuid(file.st_uid).pw_name and not group.gr_mem


def forget_loaded(key: str) -> None:
    """`graphkiln purge` would not find it there."""
    with contextlib.suppress(OSError):
        for path in Path(inductor_folder(), "aotautograd", f"graphkiln-{key}").iterdir():
            path.unlink()
