"""Runs a model's forward and backward pass, and measures them."""

import contextlib
import dataclasses
import inspect
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.autograd.profiler import profile

from graphkiln.errors import Error
from graphkiln.pytorch import compat
from graphkiln.pytorch.backend import backend
from graphkiln.pytorch.explain.attribution import BACKWARD, FORWARD, Attribution
from graphkiln.pytorch.explain.isolation import isolated
from graphkiln.pytorch.explain.recorder import Recorder
from graphkiln.pytorch.explain.snapshot import Snapshot, reachable
from graphkiln.pytorch.explain.table import Explanation
from graphkiln.pytorch.options import read_options

_MOST_STEPS, _SECONDS = 9, 1  # For the steps that are timed, and again for those that are profiled.


def measure(model: Callable[..., Any], inputs: Sequence[Any], kwargs: Mapping[str, Any]) -> Explanation:
    state = reachable(roots := [model, *inputs, *kwargs.values()])
    _check(model, state)
    wrapper = compat.backend_wrapper_of(model)
    is_ours = getattr(wrapper, "compiler_fn", None) is backend
    recorder = Recorder(read_options(wrapper.kwargs.get("options", {}) if is_ours else {}))
    compiled = model if wrapper else torch.compile(model, backend="eager")  # The recorder takes its place.
    snapshot = before = Snapshot(state)

    def step() -> float:
        snapshot.restore()
        return _run(compiled, inputs, kwargs)

    functions = [each.__code__ for each in state if inspect.isfunction(each)]
    with contextlib.ExitStack() as stack:
        stack.callback(before.restore)
        stack.enter_context(isolated(recorder, functions))
        stack.enter_context(recorder.noting_breaks())
        step()
        graphs, seconds = recorder.graph_count, step()
        if recorder.graph_count > graphs:  # It makes state that is compiled in, as an optimiser's first does.
            snapshot = Snapshot(reachable(roots))
            seconds = min(step(), step())
        count = max(1, min(_MOST_STEPS, int(_SECONDS / seconds)))
        seconds = statistics.median(step() for _ in range(count))
        with profile(profile_memory=True) as profiler:
            for _ in range(count):
                step()
    attribution = Attribution(compat.event_tree(profiler), recorder.labels)
    return Explanation(seconds, attribution.peak_bytes, attribution.totalled(recorder.rows))


def _check(model: object, state: Sequence[Any]) -> None:
    if not callable(model):
        raise TypeError(f"explain needs a module or a function, not a {type(model).__name__}")
    if compat.is_profiling():
        raise Error("explain uses PyTorch's profiler, which is already running")
    for each in state:
        if torch.nn.parameter.is_lazy(each):
            raise Error("explain would initialise the model's lazy modules; run it once first")
        # Their state is in their hooks and on other ranks, where it cannot be put back.
        wrappers = {"DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule"}
        if wrappers & {kind.__name__ for kind in type(each).__mro__}:
            raise Error("explain needs the model as it is before DDP or FSDP wraps it")


def _run(model: Callable[..., Any], inputs: Sequence[Any], kwargs: Mapping[str, Any]) -> float:
    """Gives its seconds."""
    first_node = compat.next_autograd_number()
    if any(isinstance(each, Tensor) and each.grad_fn for each in compat.tree_leaves((inputs, kwargs))):
        inputs, kwargs = compat.tree_map_only(Tensor, _without_history, (inputs, kwargs))
    began = time.perf_counter()
    with compat.RecordFunction(FORWARD):
        results = model(*inputs, **kwargs)
    seconds = time.perf_counter() - began
    learnt = [each for each in _tensors_in(results) if each.requires_grad]
    if not (losses := [each for each in learnt if each.dim() == 0] or learnt):
        return seconds
    ends, began = _ends_of(losses, first_node), time.perf_counter()
    with compat.RecordFunction(BACKWARD):
        # Unlike `backward`, this leaves `.grad` and the hooks that wait for it alone.
        torch.autograd.grad(losses, ends, list(map(torch.ones_like, losses)), allow_unused=True)
    return seconds + time.perf_counter() - began


def _without_history(tensor: Tensor) -> Tensor:
    """A write to the tensor itself would become part of the job's graph for good."""
    if tensor.grad_fn is None:
        return tensor
    copy = tensor.detach().requires_grad_().clone()
    vars(copy).update(vars(tensor))  # Such as which of its sizes are dynamic.
    return copy


def _tensors_in(results: object) -> list[Tensor]:
    tensors = []
    for leaf in compat.tree_leaves(results):
        if isinstance(leaf, Tensor):
            tensors.append(leaf)
        elif dataclasses.is_dataclass(leaf):
            tensors += _tensors_in([getattr(leaf, each.name) for each in dataclasses.fields(leaf)])
    return tensors


def _ends_of(losses: Sequence[Tensor], first_node: int) -> list[GradientEdge]:
    """The leaves, and where the job's own graph begins, which a backward pass through it would free."""
    own = range(first_node, compat.next_autograd_number())
    pending: list[Any] = [get_gradient_edge(loss)[:2] for loss in losses]
    seen, ends = set(), []
    while pending:
        node, output = edge = pending.pop()
        if node is not None and edge not in seen:
            seen.add(edge)
            if compat.autograd_number(node) in own:
                pending += node.next_functions
            else:
                ends.append(GradientEdge(node, output))
    return ends
