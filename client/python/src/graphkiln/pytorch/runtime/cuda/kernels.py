"""Launches an executable's kernels on a GPU, as their grids say."""

import math
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from graphkiln.pytorch.runtime.cuda import driver
from graphkiln.v1 import executable_pb2 as pb


class Geometry(NamedTuple):
    """All of a call that its sizes decide."""

    numbers: tuple[int, ...]
    blocks: list[int]  # By stage.
    scratch_bytes: int


def _counter(count: pb.Kernel.Count) -> Any:
    constant, factors = int(bool(count.divisor)), []
    for each in count.factors:
        if each.size.HasField("number"):
            factors.append((each.size.number, each.part))
        else:
            constant *= -(-each.size.constant // each.part)
    divisor = count.divisor or 1
    return lambda numbers: (
        -(-constant * math.prod([-(-numbers[at] // part) for at, part in factors]) // divisor)
    )


class Kernel:
    def __init__(self, kernel: pb.Kernel, device: torch.device) -> None:
        grid = kernel.grid
        self._device, self._threads = device, grid.threads
        self._function = driver.load(kernel.binary, device.index or 0)
        self._stages, self._scratch_bytes = list(map(_counter, grid.stages)), _counter(grid.scratch_bytes)
        self._argument_bytes = 8 * (1 + grid.most_calls * (2 + len(kernel.operands) + kernel.number_count))

    def geometry(self, *numbers: int) -> Geometry:
        return Geometry(numbers, [stage(numbers) for stage in self._stages], self._scratch_bytes(numbers))

    def launch(self, *calls: tuple[Geometry, Sequence[int]]) -> None:
        """Each call has the addresses of its tensors. None may touch what another writes."""
        # PyTorch's allocator reuses this only for later work on the same stream.
        scratch = [
            torch.empty(size, dtype=torch.uint8, device=self._device)
            if (size := call[0].scratch_bytes)
            else None
            for call in calls
        ]
        for stage in range(len(self._stages)):
            words, end = [stage], 0
            for (geometry, addresses), memory in zip(calls, scratch, strict=True):
                end += geometry.blocks[stage]
                words += (end, 0 if memory is None else memory.data_ptr(), *addresses, *geometry.numbers)
            if end:
                argument = array("q", words).tobytes().ljust(self._argument_bytes, b"\x7f")
                self._function.launch(end, self._threads, argument)
