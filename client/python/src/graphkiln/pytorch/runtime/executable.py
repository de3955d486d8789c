"""Opens an executable, and makes functions of its routines."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from graphkiln.client import EXECUTABLE_VERSION
from graphkiln.errors import CompileError
from graphkiln.pytorch.runtime.routine import RoutineWriter
from graphkiln.pytorch.runtime.source import Source
from graphkiln.v1 import executable_pb2 as pb


def unseal(sealed: pb.SealedExecutable) -> pb.Executable:
    """The server has checked the content, so all that is left to know is that it is still the same."""
    if not sealed.version:
        raise CompileError("the server's answer has no executable; upgrade the server")
    if sealed.version != EXECUTABLE_VERSION:
        raise CompileError(
            f"the executable has version {sealed.version}, and this package runs {EXECUTABLE_VERSION}; "
            "upgrade the server and the package together"
        )
    if hashlib.sha256(sealed.content).hexdigest() != sealed.sha256:
        raise CompileError("the executable is cut short or damaged")
    return pb.Executable.FromString(sealed.content)


class Program:
    """An executable with its slots filled."""

    def __init__(self, executable: pb.Executable, slots: Mapping[str, Any]) -> None:
        self.executable, self.slots = executable, slots
        self._loaded: list[Any] = []

    def function(self, routine: pb.Routine, hooked: Collection[int] = ()) -> Callable[..., Any]:
        """It takes a list of the routine's arguments and empties it, so that they too can be freed early. It
        gives a tuple. With `hooked` it also takes a hook, which it calls before each of those steps, with the
        step's position and the values of the symbols' variables."""
        load = self._load if self.executable.load.results else None
        source = Source(self.executable, self.slots)
        return RoutineWriter(source, routine).write(hooked, load)

    def _load(self) -> list[Any]:
        """Not before the first run, since compiling happens among fake tensors."""
        if not self._loaded:
            source = Source(self.executable, self.slots)
            self._loaded = list(RoutineWriter(source, self.executable.load).write((), None)([]))
        return self._loaded
