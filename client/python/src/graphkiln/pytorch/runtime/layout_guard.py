"""Checks the layouts of many tensors in one native call. In Python, each takes ten times as long."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from graphkiln.pytorch.compat import TensorGuards
from graphkiln.pytorch.runtime.tensors import has_layout

# A guard also tells tensors apart by what does not matter here, such as whether they need gradients.
_MOST_GUARDS = 8


class LayoutGuard:
    """A routine calls `check`, and `learn` if that gives False."""

    def __init__(self, layouts: Sequence[tuple[Any, ...]]) -> None:
        self._layouts = layouts
        self._guards = 0
        self.check = lambda *_: False

    def learn(self, *tensors: Tensor) -> bool:
        """Says whether all are known to have their layouts. If so, `check` accepts others just like them."""
        if self._guards == _MOST_GUARDS:
            return False
        self._guards += 1
        if not all(
            has_layout(tensor, *layout) for tensor, layout in zip(tensors, self._layouts, strict=True)
        ):
            return False
        self.check = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        return True
