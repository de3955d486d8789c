"""Says why a step is slow or large."""

from collections.abc import Callable
from typing import Any

from graphkiln.pytorch.explain.table import Explanation


def explain(model: Callable[..., Any], /, *inputs: Any, **kwargs: Any) -> Explanation:
    """Compiles `model(*inputs, **kwargs)`, measures it with its backward pass, and puts all back as it was.
    The result prints as a table. A model that is compiled for graphkiln keeps its options."""
    from graphkiln.pytorch.explain.measuring import measure  # The package's other uses do without PyTorch.

    return measure(model, inputs, kwargs)
