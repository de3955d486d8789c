"""A head and its loss, some classes at a time. docs/executables.md says what each tensor is."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
    """Of each row's bits, with a weight of its own for each class. In float64, no bit is rounded away."""
    weights = (
        torch.arange(logits.shape[1], dtype=torch.float64, device="cpu").mul_(math.sqrt(2)).frac_().add_(1)
    )
    bits = logits.view(torch.int32 if logits.itemsize == 4 else torch.int16)
    memory = weights.new_empty(_TILE // 4 // len(weights) + 2, len(weights))
    return torch.cat([memory[: len(rows)].copy_(rows) @ weights for rows in bits.split(len(memory))])


def _are_unchanged(logits: Tensor, checksums: Tensor) -> bool:
    """The job has had them, and is free to write to them or to take their memory away."""
    return logits.untyped_storage().nbytes() >= logits.nbytes and _checksums(logits).equal(checksums)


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
        _checksums(logits) if gives_checksums and logits is not None else totals.new_empty(len(inputs))
    )
    return (
        ((picked - largest) - logs).float(),
        (sums - weight_so_far * logs).float(),
        largest,
        totals.float(),
        checksums,
    )


class Slopes(NamedTuple):
    """Rows of the log-probabilities' gradient: `picked` at `classes`, and `spread * weights` all over."""

    classes: Tensor
    picked: Tensor
    spread: Tensor | None
    weights: Tensor

    def are_nonzero(self) -> Tensor:
        return self.picked != 0 if self.spread is None else (self.picked != 0) | (self.spread != 0)

    def sums(self) -> Tensor:
        return self.picked if self.spread is None else self.picked + self.spread * self.weights.sum()

    def take(self, rows: Tensor) -> "Slopes":
        spread = None if self.spread is None else self.spread[rows]
        return Slopes(self.classes[rows], self.picked[rows], spread, self.weights)

    def add_to(self, tile: Tensor, columns: slice) -> None:
        rows, places = _places_in(columns, self.classes)
        tile[rows, places] += self.picked[rows]
        if self.spread is not None:
            tile.addr_(self.spread, self.weights[columns])


def slopes_of(
    width: int,
    classes: Tensor,
    picked: Tensor,
    picked_weights: Tensor | None,
    spread: Tensor | None,
    spread_weights: Tensor | None,
) -> Slopes:
    """A row whose class is none of the `width` picks nothing. Only a spread reads the weights."""
    if picked_weights is not None:
        picked = picked * picked_weights[classes.clamp(0, width - 1)]
    weights = picked.new_ones(0 if spread is None else width) if spread_weights is None else spread_weights
    return Slopes(classes, picked.where((classes >= 0) & (classes < width), 0), spread, weights)


class _Gradients:
    """Those of a head's operands, from tiles of the logits' gradient. It is zeros outside `rows`."""

    def __init__(
        self, names: Sequence[str], inputs: Tensor, weight: Tensor, rows: Tensor, kernel: bytes
    ) -> None:
        (features, classes), self._dtype = weight.shape, weight.dtype
        shapes = {
            "inputs": inputs.shape,
            "weight": weight.shape,
            "weight_by_class": (classes, features),
            "bias": (1, classes),
        }
        self._results = {
            name: pages.allocate_large(
                tuple(shapes[name]), (shapes[name][1], 1), torch.float32 if name == "bias" else self._dtype
            )
            for name in names
        }
        self._inputs, self._weight, self._rows, self._kernel = inputs[rows], weight, rows, kernel
        self._of_inputs = inputs.new_zeros(len(rows), features, dtype=torch.float32)

    def add(self, tile: Tensor, columns: slice) -> None:
        results, rounded = self._results, tile.to(self._dtype)
        if "bias" in results:
            torch.sum(tile, 0, out=results["bias"][0, columns])
        if "inputs" in results:
            self._of_inputs += multiply(self._kernel, rounded, self._weight[:, columns].t())
        if "weight" in results:
            multiply(self._kernel, self._inputs.t(), rounded, out=results["weight"][:, columns])
        if "weight_by_class" in results:
            multiply(self._kernel, rounded.t(), self._inputs, out=results["weight_by_class"][columns])

    def finish(self) -> list[Tensor]:
        if "inputs" in self._results:
            self._results["inputs"].zero_()[self._rows] = self._of_inputs.to(self._dtype)
        return [*self._results.values()]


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
    if logits is not None and checksums is not None and not _are_unchanged(logits, checksums):
        logits = None
    slopes = slopes_of(weight.shape[1], classes, picked, picked_weights, spread, spread_weights)

    # The rows of the logits' gradient that are not zeros: those from the loss, then those only added to.
    has_loss = (
        slopes.are_nonzero() if loss_rows is None else slopes.are_nonzero()[loss_rows] & (loss_rows >= 0)
    )
    rows = has_loss.nonzero()[:, 0]
    sources = rows if loss_rows is None else loss_rows[rows]  # Among the rows of the loss.
    if added is not None and (has_added := (added.amax(1) != 0) | (added.amin(1) != 0)).any():
        rows = torch.cat([rows, (has_added & ~has_loss).nonzero()[:, 0]])
    else:
        added = None

    head = Head(inputs, weight, bias, sources if logit_rows is None else logit_rows[sources], kernel)
    slopes, gradients = slopes.take(sources), _Gradients(gives, inputs, weight, rows, kernel)
    shift, factor = largest[sources, None], (-slopes.sums() / totals[sources])[:, None]
    for columns in head.tiles():
        tile = head.tile(columns, logits).sub_(shift).exp_().mul_(factor)
        slopes.add_to(tile, columns)
        if added is not None:
            tile, from_loss = added[rows, columns].float(), tile
            tile[: len(from_loss)] += from_loss
        gradients.add(tile, columns)
    return gradients.finish()
