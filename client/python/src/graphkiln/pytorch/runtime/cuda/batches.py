"""Holds back an optimiser's many small launches, so that those of one kernel can go as one."""

import math
from collections import defaultdict
from collections.abc import Iterator

from graphkiln.pytorch.runtime.source import Source
from graphkiln.v1 import executable_pb2 as pb

# What a launch that waits may keep alive, beside arguments. The plan has not counted on it.
_MOST_ELEMENTS, _MOST_SCRATCH_BYTES = 256, 2**13


class Batches:
    """A launch's level is one past those of the waiting launches that it has to follow."""

    def __init__(self, source: Source, routine: pb.Routine) -> None:
        self._source, self._arguments = source, set(routine.arguments)
        self._owned = {step.allocate for step in routine.steps if step.HasField("allocate")}
        for call in (step.call for step in routine.steps if step.call.memory >= pb.Call.MEMORY_OWN):
            self._owned.update(call.outputs)
        self._memory: dict[int, int] = {}  # By variable: the one whose memory it has.
        # By level and kernel.
        self._waiting: defaultdict[tuple[int, int], list[pb.Launch]] = defaultdict(list)
        self._read: dict[int, int] = {}  # By memory: the highest level that reads it.
        self._written: dict[int, int] = {}

    def share(self, variable: int, other: int) -> None:
        self._memory[variable] = self._memory_of(other)

    def touches(self, variable: int) -> bool:
        return self._memory_of(variable) in self._read or self._memory_of(variable) in self._written

    def can_wait(self, launch: pb.Launch, scratch_bytes: int) -> bool:
        return (
            self._source.executable.kernels[launch.kernel].grid.most_calls > 1
            and scratch_bytes <= _MOST_SCRATCH_BYTES
            and all(map(self._costs_little, (*launch.inputs, *launch.outputs)))
        )

    def add(self, launch: pb.Launch) -> None:
        read, written = ([self._memory_of(each) for each in some] for some in (launch.inputs, launch.outputs))
        earlier = [self._written.get(each, 0) for each in read + written]
        level = 1 + max(earlier + [self._read.get(each, 0) for each in written])
        self._read |= {each: max(level, self._read.get(each, 0)) for each in read}
        self._written |= dict.fromkeys(written, level)
        self._waiting[level, launch.kernel].append(launch)

    def take(self) -> Iterator[list[pb.Launch]]:
        for (_, kernel), launches in sorted(self._waiting.items()):
            most = self._source.executable.kernels[kernel].grid.most_calls
            yield from (launches[first : first + most] for first in range(0, len(launches), most))
        for each in (self._waiting, self._read, self._written):
            each.clear()

    def _memory_of(self, variable: int) -> int:
        return self._memory.get(variable, variable)

    def _costs_little(self, variable: int) -> bool:
        """Any other result of a call may be a view of an argument that a later launch writes."""
        memory = self._memory_of(variable)
        layout = self._source.constant_layout(memory) if memory in self._owned else None
        return memory in self._arguments or bool(layout and math.prod(layout[0]) <= _MOST_ELEMENTS)
