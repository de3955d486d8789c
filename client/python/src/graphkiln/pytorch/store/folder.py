"""The store on the job's machine. Files appear whole or not at all, so ranks share it without a lock."""

import contextlib
import functools
import logging
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

_log = logging.getLogger("graphkiln")
_SUFFIX = ".trace"  # `graphkiln purge` knows this, and where the folder is.


class Folder:
    """Whatever goes wrong with it means a miss."""

    def __init__(self, max_bytes: int) -> None:
        given = Path(os.environ.get("XDG_CACHE_HOME", ""))
        self._path = Path(given if given.is_absolute() else os.path.expanduser("~/.cache"), "graphkiln")
        self._max_bytes = max_bytes if self._path.is_absolute() else 0  # A user may have no home.

    def read(self, key: str) -> bytes | None:
        with (
            contextlib.suppress(OSError),
            self._opened() as folder,
            open(key + _SUFFIX, "rb", opener=functools.partial(os.open, dir_fd=folder)) as file,
        ):
            with contextlib.suppress(OSError):  # A read-only folder still gives its traces.
                os.utime(file.fileno())
            return file.read()
        return None

    def keys(self) -> list[str]:
        with contextlib.suppress(OSError), self._opened() as folder:
            return [name.removesuffix(_SUFFIX) for name in os.listdir(folder) if name.endswith(_SUFFIX)]
        return []

    def write(self, key: str, content: bytes) -> bool:
        if len(content) > self._max_bytes:
            return False
        try:
            self._path.mkdir(0o700, parents=True, exist_ok=True)
            with self._opened() as folder:
                os.fchmod(folder, 0o700)
                _evict(folder, self._max_bytes - len(content))
                _write_whole(folder, key + _SUFFIX, content)
        except OSError as error:
            _warn_once(self._path, error.strerror)
            return False
        return True

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        """All goes through the descriptor, so that nobody can swap the folder after it is checked."""
        if not self._max_bytes:
            raise FileNotFoundError
        folder = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            status = os.fstat(folder)
            if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                raise PermissionError(0, "another user owns it, or can write to it")
            yield folder
        finally:
            os.close(folder)


def _write_whole(folder: int, name: str, content: bytes) -> None:
    # With the suffix, one that a crash leaves behind is evicted in time.
    unfinished = secrets.token_hex(8) + _SUFFIX
    try:
        with open(unfinished, "xb", opener=functools.partial(os.open, mode=0o600, dir_fd=folder)) as file:
            file.write(content)
        os.replace(unfinished, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(unfinished, dir_fd=folder)


def _evict(folder: int, room: int) -> None:
    """The most recently used stay. Another rank may be doing the same."""
    files = []
    for name in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError):
            if name.endswith(_SUFFIX):
                status = os.stat(name, dir_fd=folder)
                files.append((status.st_mtime_ns, status.st_size, name))
    for _, size, name in sorted(files, reverse=True):
        if (room := room - size) < 0:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)


@functools.cache
def _warn_once(path: Path, cause: str | None) -> None:
    _log.warning("graphkiln: no trace is stored in %r: %s", str(path), cause)
