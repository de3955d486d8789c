"""A head and its loss, some classes at a time. docs/executables.md says what each tensor is."""

import functools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from graphkiln.pytorch.runtime import kernels, pages
from graphkiln.pytorch.runtime.products import multiply

# A tile of so many logits stays in the last cache. With fewer classes, a product over them would be slow.
_TILE, _LEAST_WIDTH = 2**20, 384


class Head:
    """Tiles of the logits `inputs @ weight + bias`, for some rows or for all."""

    def __init__(
        self,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        rows: Tensor | None,
        kernel: bytes,
    ) -> None:
        self._inputs, self._weight, self._bias, self._rows, self._kernel = inputs, weight, bias, rows, kernel
        self._height = len(inputs if rows is None else rows)
        self._width = min(_LEAST_WIDTH * max(_TILE // (_LEAST_WIDTH * len(inputs) + 1), 1), weight.shape[1])
        self._memory = pages.allocate_large((self._height * self._width,), (1,), torch.float32)

    def tiles(self) -> Iterator[slice]:
        classes = self._weight.shape[1]
        return (slice(first, min(first + self._width, classes)) for first in range(0, classes, self._width))

    @functools.cached_property
    def _chosen_inputs(self) -> Tensor:
        return _rows_of(self._inputs, self._rows)

    def tile(self, classes: slice, logits: Tensor | None) -> Tensor:
        """In float32, and the caller's to overwrite until the next. Without `logits`, it is computed."""
        width = classes.stop - classes.start
        tile = self._memory[: self._height * width].view(self._height, width)
        if logits is None:
            bias = [] if self._bias is None else [self._bias[classes]]
            return multiply(self._kernel, self._chosen_inputs, self._weight[:, classes], *bias, out=tile)
        if self._rows is None or logits.dtype is not torch.float32:
            return tile.copy_(_rows_of(logits[:, classes], self._rows))
        return torch.index_select(logits[:, classes], 0, self._rows, out=tile)


def _rows_of(tensor: Tensor, rows: Tensor | None) -> Tensor:
    return tensor if rows is None else tensor.index_select(0, rows)


def _places_in(tile: slice, classes: Tensor) -> tuple[Tensor, Tensor]:
    """The rows whose class is in the tile, and its column there."""
    rows = ((tile.start <= classes) & (classes < tile.stop)).nonzero()[:, 0]
    return rows, classes[rows] - tile.start


def _checksums(logits: Tensor) -> Tensor:
    """No two classes have the same weight. An infinity gives NaN or an infinity, which match nothing."""
    weights = torch.arange(logits.shape[1], dtype=torch.float32, device="cpu").mul_(0.618034).frac_().add_(1)
    if logits.dtype is torch.float32:
        return logits @ weights
    return torch.cat([rows.float() @ weights for rows in logits.split(16)])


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
    if ((classes < 0) | (classes >= weight.shape[1])).any():
        raise kernels.OutOfRangeError("graphkiln: a target's class index is out of range")
    head = Head(inputs, weight, bias, logit_rows, kernel)
    picked = classes.new_empty(len(classes), dtype=torch.float32)
    largest = torch.full_like(picked, torch.finfo(torch.float32).min)
    totals, sums = picked.new_zeros([2, len(picked)], dtype=torch.float64)
    weight_so_far: Tensor | int = 0
    for columns in head.tiles():
        tile, (rows, places) = head.tile(columns, logits), _places_in(columns, classes)
        picked[rows] = tile[rows, places]
        # Both sums are of distances from the largest so far, and move along with that.
        earlier, largest = largest, torch.maximum(largest, tile.amax(1))
        move = earlier.double() - largest
        tile -= largest[:, None]
        if gives_sums:
            weights = tile.new_ones(tile.shape[1]) if class_weights is None else class_weights[columns]
            sums += move * weight_so_far + tile @ weights
            weight_so_far = weight_so_far + weights.sum(dtype=torch.float64)
        totals = totals * move.exp() + tile.exp_().sum(1)
    logs = totals.log()
    checksums = (
        _checksums(logits) if gives_checksums and logits is not None else picked.new_empty(len(inputs))
    )
    return (
        ((picked - largest) - logs).float(),
        (sums - weight_so_far * logs).float(),
        largest,
        totals.float(),
        checksums,
    )


def _nonzero_rows(matrix: Tensor) -> Tensor:
    return (matrix.amax(1) != 0) | (matrix.amin(1) != 0)


def backward(
    *,
    inputs: Tensor,
    weight: Tensor,
    largest: Tensor,
    totals: Tensor,
    classes: Tensor,
    picked: Tensor,
    bias: Tensor | None = None,
    logits: Tensor | None = None,
    checksums: Tensor | None = None,
    logit_rows: Tensor | None = None,
    loss_rows: Tensor | None = None,
    picked_weights: Tensor | None = None,
    spread: Tensor | None = None,
    spread_weights: Tensor | None = None,
    added: Tensor | None = None,
    gives: Sequence[str],
    kernel: bytes,
) -> list[Tensor]:
    (height, features), width, dtype = inputs.shape, weight.shape[1], inputs.dtype
    # The job has had the logits, and is free to change them.
    if logits is not None and checksums is not None and (_checksums(logits) - checksums).any():
        logits = None
    picked = picked.where((classes >= 0) & (classes < width), 0)
    if picked_weights is not None:
        picked = picked * picked_weights[classes.clamp(0, width - 1)]
    counts, shared = picked != 0, picked
    if spread is not None:
        counts, shared = (
            counts | (spread != 0),
            picked + spread * (width if spread_weights is None else spread_weights.sum()),
        )

    # The rows of the logits' gradient that are not zeros. Those that the loss gives come first.
    has_loss = counts if loss_rows is None else counts[loss_rows] & (loss_rows >= 0)
    rows = has_loss.nonzero()[:, 0]
    of_loss = rows if loss_rows is None else loss_rows[rows]
    head = Head(inputs, weight, bias, of_loss if logit_rows is None else logit_rows[of_loss], kernel)
    if added is not None and (has_added := _nonzero_rows(added)).any():
        rows = torch.cat([rows, (has_added & ~has_loss).nonzero()[:, 0]])
    else:
        added = None
    shift, factor = largest[of_loss, None], (-shared / totals)[of_loss, None]
    classes, picked = classes[of_loss], picked[of_loss]

    shapes = {
        "inputs": (height, features),
        "weight": (features, width),
        "weight_by_class": (width, features),
        "bias": (1, width),
    }
    results = {
        name: pages.allocate_large(
            shapes[name], (shapes[name][1], 1), torch.float32 if name == "bias" else dtype
        )
        for name in gives
    }
    chosen, of_chosen = inputs[rows], shift.new_zeros(len(rows), features)
    for columns in head.tiles():
        tile = head.tile(columns, logits).sub_(shift).exp_().mul_(factor)
        own, places = _places_in(columns, classes)
        tile[own, places] += picked[own]
        if spread is not None:
            tile.addr_(
                spread[of_loss],
                tile.new_ones(tile.shape[1]) if spread_weights is None else spread_weights[columns],
            )
        if added is not None:
            tile, from_loss = added[rows, columns].float(), tile
            tile[: len(from_loss)] += from_loss
        if "bias" in results:
            torch.sum(tile, 0, out=results["bias"][0, columns])
        tile = tile.to(dtype)
        if "inputs" in results:
            of_chosen += multiply(kernel, tile, weight[:, columns].t())
        if "weight" in results:
            multiply(kernel, chosen.t(), tile, out=results["weight"][:, columns])
        if "weight_by_class" in results:
            multiply(kernel, tile.t(), chosen, out=results["weight_by_class"][columns])
    if "inputs" in results:
        results["inputs"].zero_()[rows] = of_chosen.to(dtype)
    return [*results.values()]
