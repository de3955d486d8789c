"""Loads kernels into this process, from memory."""

import ctypes
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from graphkiln.errors import CompileError
from graphkiln.pytorch.compat import NATIVE_LIBRARY

Entry = Callable[[bytes, bytes, int], int]
_OUT_OF_RANGE, DECLINED = 2, 3
_CLOSE_ON_EXEC = 1


class OutOfRangeError(IndexError, RuntimeError):
    """Some of PyTorch's ops raise the one and some the other, and a kernel may stand for both."""


def raise_for(status: int) -> NoReturn:
    if status == _OUT_OF_RANGE:
        raise OutOfRangeError("graphkiln: an index is out of range")
    raise MemoryError("graphkiln: a kernel found no memory to work in")


def _file_in_memory() -> int:
    """Some builds of Python, such as conda's, lack os.memfd_create."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"graphkiln-kernel", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


@functools.cache
def load(binary: bytes) -> Entry:
    with open(_file_in_memory(), "wb") as memory, tempfile.TemporaryDirectory() as folder:
        memory.write(binary)
        memory.flush()
        # The loader knows a library by its path, and the descriptor's number will come again.
        path = Path(folder, hashlib.sha256(binary).hexdigest())
        path.symlink_to(f"/proc/self/fd/{memory.fileno()}")
        try:
            entry = ctypes.CDLL(str(path)).kernel
        except (OSError, AttributeError) as error:
            raise CompileError(
                f"cannot load a kernel: {error}; the option fusion=False does without"
            ) from error
    entry.argtypes = (ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)
    return entry


@functools.cache
def parallel_for() -> int:
    """The address of PyTorch's own, so that kernels share its threads and obey torch.set_num_threads."""
    function = ctypes.CDLL(NATIVE_LIBRARY).torch_parallel_for
    return ctypes.cast(function, ctypes.c_void_p).value or 0
