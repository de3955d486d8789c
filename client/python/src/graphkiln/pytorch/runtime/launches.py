"""Python for a routine's launches, on the CPU or on a GPU."""

import functools
import struct
from collections.abc import Callable, Sequence

from graphkiln.pytorch.runtime import kernels
from graphkiln.pytorch.runtime.cuda.batches import Batches
from graphkiln.pytorch.runtime.cuda.kernels import Kernel
from graphkiln.pytorch.runtime.source import Source
from graphkiln.v1 import executable_pb2 as pb


def _label_of(launch: pb.Launch) -> str:
    return f"graphkiln::kernel({', '.join(launch.ops)})"


@functools.cache
def _packer(layout: str) -> Callable[..., bytes]:
    return struct.Struct(layout).pack


class LaunchWriter:
    """On the CPU, each launch runs where it stands."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def write(self, launch: pb.Launch) -> None:
        """Its outputs have their memory."""
        source = self._source
        numbers = self._of_numbers(_packer(f"{len(launch.numbers)}q"), launch)
        pack = source.hold(_packer(f"{len(launch.inputs) + len(launch.outputs)}P"))
        entry = source.hold_profiled(
            kernels.load(source.executable.kernels[launch.kernel].binary), _label_of(launch)
        )
        call = f"{entry}({pack}({self._addresses(launch)}), {numbers}, {source.hold(kernels.parallel_for())})"
        source.add(f"if status := {call}: {source.hold(kernels.raise_for)}(status)")

    def share(self, variable: int, other: int) -> None:
        """The first has the memory of the second."""

    def free(self, variables: Sequence[int]) -> None:
        if variables:
            self._source.add(f"del {', '.join(map(self._source.read, variables))}")

    def flush(self, variable: int | None = None) -> None:
        """Writes the launches that wait. Given a variable, it may leave them if none touches that."""

    def _addresses(self, launch: pb.Launch) -> str:
        return "".join(
            f"{self._source.read(each)}.data_ptr(), " for each in (*launch.inputs, *launch.outputs)
        )

    def _of_numbers(self, function: Callable[..., object], launch: pb.Launch) -> str:
        source = self._source
        if source.are_constant(launch.numbers):
            return source.hold(function(*source.numbers(launch.numbers)))
        return source.once(f"{source.hold(function)}({', '.join(map(source.size, launch.numbers))})")


class GpuLaunchWriter(LaunchWriter):
    def __init__(self, source: Source, routine: pb.Routine) -> None:
        super().__init__(source)
        self._batches = Batches(source, routine)
        self._kernels: dict[int, Kernel] = {}
        self._late_frees: list[int] = []

    def write(self, launch: pb.Launch) -> None:
        source = self._source
        if launch.kernel not in self._kernels:
            device = source.device_of(launch.outputs[0])
            self._kernels[launch.kernel] = Kernel(source.executable.kernels[launch.kernel], device)
        if source.are_constant(launch.numbers):
            geometry = self._kernels[launch.kernel].geometry(*source.numbers(launch.numbers))
            if self._batches.can_wait(launch, geometry.scratch_bytes):
                return self._batches.add(launch)
        self.flush()
        self._write_as_one([launch])

    def share(self, variable: int, other: int) -> None:
        self._batches.share(variable, other)

    def free(self, variables: Sequence[int]) -> None:
        self._late_frees += filter(self._batches.touches, variables)
        super().free([each for each in variables if not self._batches.touches(each)])

    def flush(self, variable: int | None = None) -> None:
        if variable is None or self._batches.touches(variable):
            for launches in self._batches.take():
                self._write_as_one(launches)
            super().free(self._late_frees)
            self._late_frees = []

    def _write_as_one(self, launches: Sequence[pb.Launch]) -> None:
        kernel = self._kernels[launches[0].kernel]
        calls = [
            f"({self._of_numbers(kernel.geometry, each)}, ({self._addresses(each)}))" for each in launches
        ]
        self._source.add(
            f"{self._source.hold_profiled(kernel.launch, _label_of(launches[0]))}({', '.join(calls)})"
        )
