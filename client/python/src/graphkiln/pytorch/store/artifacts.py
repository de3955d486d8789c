"""Traces in `torch.compiler.save_cache_artifacts`. They go in as AOTAutograd's, under keys that it never asks
for, since a job loads them before it has imported anything of ours."""

import contextlib
import os
import stat
from pathlib import Path

from graphkiln.pytorch.compat import CacheArtifactManager, inductor_folder


def record(key: str, content: bytes) -> None:
    CacheArtifactManager.record_artifact("aot_autograd", f"graphkiln-{key}", content)


def read_loaded(key: str) -> bytes | None:
    """What `load_cache_artifacts` has left. That folder may be open to others, so the file must be ours."""
    with contextlib.suppress(OSError):
        for path in Path(inductor_folder(), "aotautograd", f"graphkiln-{key}").iterdir():
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
                status = os.fstat(file.fileno())
                if status.st_uid == os.geteuid() and not status.st_mode & stat.S_IWOTH:
                    return file.read()
    return None


def forget_loaded(key: str) -> None:
    """`graphkiln purge` would not find it there."""
    with contextlib.suppress(OSError):
        for path in Path(inductor_folder(), "aotautograd", f"graphkiln-{key}").iterdir():
            path.unlink()
