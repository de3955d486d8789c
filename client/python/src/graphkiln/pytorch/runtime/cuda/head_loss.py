"""A head and its loss on a GPU, some classes at a time. No size here depends on data, so nothing waits for
the device. The tensors are those of the CPU's head_loss.py."""

import struct
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from graphkiln.pytorch.runtime.cuda import driver
from graphkiln.pytorch.runtime.head_loss import slopes_of
from graphkiln.pytorch.runtime.products import plain_product

# The server plans for these. A tile is wide enough for a fast product, and its rows stay aligned.
_TILE, _LEAST_WIDTH = 2**25, 384
_THREADS, _FORWARD, _BACKWARD = 256, 0, 1


def _tiles(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Iterator[tuple[slice, Tensor]]:
    """Each is dense, and lasts until the next."""
    rows, classes = len(inputs), weight.shape[1]
    width = min(_LEAST_WIDTH * max(_TILE // (_LEAST_WIDTH * max(rows, 1)), 1), classes)
    memory = inputs.new_empty(rows * width)
    for first in range(0, classes, width):
        columns = slice(first, min(first + width, classes))
        tile = memory[: rows * (columns.stop - first)].view(rows, columns.stop - first)
        addend = [] if bias is None else [bias[columns]]
        yield columns, plain_product(2, bool(addend))(inputs, weight[:, columns], *addend, out=tile)


def _launch(
    kernel: bytes, stage: int, columns: slice, classes: int, strided: Tensor, *tensors: Tensor | None
) -> None:
    """`tensors` are in the order of the kernel's source, and the last has a row for each block."""
    by_row = tensors[-1]
    assert by_row is not None
    addresses = (0 if each is None else each.data_ptr() for each in tensors)
    numbers = columns.stop - columns.start, columns.start, classes, *strided.stride()
    argument = struct.pack("14q", stage, 0, 0, *addresses, *numbers)
    if len(by_row):
        driver.load(kernel, by_row.device.index or 0).launch(len(by_row), _THREADS, argument)


def forward(
    *,
    inputs: Tensor,
    weight: Tensor,
    classes: Tensor,
    bias: Tensor | None = None,
    logits: Tensor | None = None,
    logit_rows: Tensor | None = None,
    class_weights: Tensor | None = None,
    gives_sums: int,
    gives_checksums: int,
    kernel: bytes,
) -> tuple[Tensor, ...]:
    count, classes = weight.shape[1], classes.contiguous()
    rows = None if logit_rows is None else logit_rows.contiguous()
    weights = None
    if gives_sums:
        weights = (
            classes.new_ones(count, dtype=torch.float32)
            if class_weights is None
            else class_weights.contiguous()
        )
    by_row = classes.new_zeros(len(classes), 4, dtype=torch.float64)
    largest, totals, picked, weighted = by_row.unbind(1)
    largest.fill_(torch.finfo(torch.float32).min)
    for columns, tile in _tiles(inputs, weight, bias) if logits is None else [(slice(0, count), logits)]:
        own_weights = None if weights is None else weights[columns]
        _launch(kernel, _FORWARD, columns, count, tile, tile, classes, own_weights, rows, None, by_row)
    logs = largest + totals.log()
    sums = weighted if weights is None else weighted - weights.sum(dtype=torch.float64) * logs
    results = (picked - logs, sums, largest, totals)
    floats = (each.to(torch.float32, memory_format=torch.contiguous_format) for each in results)
    return *floats, by_row.new_empty(len(inputs))


def backward(
    *,
    inputs: Tensor,
    weight: Tensor,
    largest: Tensor,
    totals: Tensor,
    classes: Tensor,
    picked: Tensor,
    bias: Tensor | None = None,
    logit_rows: Tensor | None = None,
    loss_rows: Tensor | None = None,
    picked_weights: Tensor | None = None,
    spread: Tensor | None = None,
    spread_weights: Tensor | None = None,
    added: Tensor | None = None,
    gives: Sequence[str],
    kernel: bytes,
) -> list[Tensor]:
    features, count = weight.shape
    slopes = slopes_of(count, classes, picked, picked_weights, spread, spread_weights)
    weights = None if spread is None else slopes.weights.contiguous()
    spread = torch.zeros_like(picked) if spread is None else spread
    by_row = torch.stack([largest, -slopes.sums() / totals, slopes.picked, spread], 1)

    # From here on, rows are those of the logits' gradient.
    read = logit_rows
    if loss_rows is not None:
        sources = loss_rows.clamp(min=0)
        by_row, classes = by_row[sources].where(loss_rows[:, None] >= 0, 0), classes[sources]
        read = sources if logit_rows is None else logit_rows[sources]
    classes = classes.contiguous()
    shapes = {"weight": (features, count), "weight_by_class": (count, features)}
    results = {name: weight.new_empty(shapes[name]) for name in gives if name in shapes}
    results |= {"bias": by_row.new_empty(1, count)} if "bias" in gives else {}
    of_inputs = by_row.new_zeros(inputs.shape if "inputs" in gives else 0)
    for columns, tile in _tiles(inputs if read is None else inputs[read], weight, bias):
        own_weights = None if weights is None else weights[columns]
        addend = None if added is None else added[:, columns]
        strided = tile if addend is None else addend
        _launch(kernel, _BACKWARD, columns, count, strided, tile, classes, own_weights, None, addend, by_row)
        if "inputs" in gives:
            of_inputs += tile @ weight[:, columns].t()
        if "bias" in gives:
            torch.sum(tile, 0, dtype=torch.float32, out=results["bias"][0, columns])
        if "weight" in gives:
            torch.mm(inputs.t(), tile, out=results["weight"][:, columns])
        if "weight_by_class" in gives:
            torch.mm(tile.t(), inputs, out=results["weight_by_class"][columns])
    return [of_inputs.to(weight.dtype) if name == "inputs" else results[name] for name in gives]
