"""A memory budget covers one graph's forward and backward pass. This warns where a step is more than that."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef

from graphkiln.pytorch.capture.value_types import is_plain

_log = logging.getLogger("graphkiln")


@dataclass
class _Pending:
    """A forward pass whose backward pass has yet to run."""

    witness: StorageWeakRef  # One of the tensors that it saved.
    share: int  # What it holds while other graphs run: its saved tensors before, and its gradients after.
    peak: int


_pending: list[_Pending] = []


def warn_if_split(module: GraphModule, budget: int) -> None:
    reason = getattr(module, "compile_subgraph_reason", None)
    if reason is not None and reason.graph_break:
        place = "".join(f" at {frame.filename}:{frame.lineno}" for frame in reason.user_stack[-1:])
        _log.warning(
            "graphkiln: a graph break%s splits the step. The memory_budget of %d bytes holds for each graph "
            "alone, and not for their sum or for the code between them. fullgraph=True shows the cause.",
            *(place, budget),
        )


@dataclass
class BudgetWatch:
    budget: int
    peak: int
    saved: int
    witness: int | None
    has_warned: bool = False

    def around(self, forward: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        def run(arguments: list[Any]) -> Any:
            if self.has_warned:
                return forward(arguments)
            weights = [a for a in arguments if is_plain(a) and a.requires_grad and a.is_leaf]
            share = max(self.saved, sum(weight.nbytes for weight in weights))
            self._check(share, sum(weight.nbytes for weight in weights if weight.grad is not None))
            results = forward(arguments)
            if self.witness is not None:
                _pending.append(
                    _Pending(StorageWeakRef(results[self.witness].untyped_storage()), share, self.peak)
                )
            return results

        return run

    def _check(self, share: int, old_gradients: int) -> None:
        _pending[:] = [each for each in _pending if not each.witness.expired()]
        shares = share + sum(each.share for each in _pending)
        above_share = max([self.peak - share, *(each.peak - each.share for each in _pending)])
        if (total := old_gradients + shares + above_share) <= self.budget:
            return
        causes = []
        if _pending:
            causes.append(f"{len(_pending)} earlier forward passes wait for their backward pass")
        if old_gradients:
            causes.append(f"{old_gradients} bytes of gradients are held from an earlier step")
        self.has_warned = True
        _log.warning(
            "graphkiln: this step may need %d bytes, over its memory_budget of %d, since %s. A budget "
            "covers one graph's forward and backward pass.",
            *(total, self.budget, " and ".join(causes)),
        )


def find_witness(forward: GraphModule, forward_outputs: int) -> int | None:
    """The position of a saved tensor that only autograd holds."""

    def storage(node: object) -> torch.UntypedStorage | None:
        value = node.meta.get("val") if isinstance(node, Node) else None
        return value.untyped_storage() if is_plain(value) else None

    results: Any = forward.graph.output_node().args[0]
    held = {None, *map(storage, (*forward.graph.find_nodes(op="placeholder"), *results[:forward_outputs]))}
    return next((i for i, result in enumerate(results) if storage(result) not in held), None)
