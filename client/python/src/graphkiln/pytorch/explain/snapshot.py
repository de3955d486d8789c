"""Notes all that a step may change, so that it can be put back."""

import functools
import inspect
import operator
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from graphkiln.pytorch import compat


def reachable(roots: Iterable[object]) -> list[Any]:
    """Modules, tensors, containers and the job's own objects, but not the insides of libraries."""
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        if id(value := pending.pop()) not in found:
            found[id(value)] = value
            pending += (each for each in _held_by(value) if not isinstance(each, int | float | str))
    return list(found.values())


def _held_by(value: object) -> Iterator[object]:
    library = (type(value).__module__ or "").partition(".")[0]
    if isinstance(value, dict):
        yield from dict.values(value)
    elif isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, types.MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, types.FunctionType):
        yield from _named_by(value)
    elif isinstance(value, nn.Module):
        yield from (vars(value), type(value).forward)
    elif isinstance(value, types.SimpleNamespace | Optimizer | LRScheduler) or not (
        isinstance(value, type | types.ModuleType | torch.Tensor)
        or library in ("torch", "graphkiln", *sys.stdlib_module_names)
    ):
        yield getattr(value, "__dict__", None)


def _named_by(function: types.FunctionType) -> Iterator[object]:
    """Of globals, only the job's state is followed, since a library's registries must stay filled."""

    def is_state(value: object) -> bool:
        return isinstance(value, torch.Tensor | nn.Module | torch.Generator | Optimizer | LRScheduler)

    if hasattr(function, "__wrapped__"):
        yield function.__wrapped__
    if str(function.__globals__.get("__name__")).partition(".")[0] == "torch":
        return
    for cell in function.__closure__ or ():
        if cell != types.CellType():  # Or it has no value yet.
            yield cell.cell_contents
    yield function.__defaults__
    for value in map(function.__globals__.get, _names_in(function.__code__)):
        items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else [value]
        is_neighbour = inspect.isfunction(value) and value.__globals__ is function.__globals__
        if is_neighbour or type(value).__module__ == function.__module__ or any(map(is_state, items or ())):
            yield value


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


class Snapshot:
    def __init__(self, values: Iterable[Any]) -> None:
        self._restorers = [restore for value in values if (restore := _restorer_of(value))]
        self._restorers.append(functools.partial(torch.set_rng_state, torch.get_rng_state()))
        self._restorers.append(functools.partial(random.setstate, random.getstate()))
        if numpy := sys.modules.get("numpy"):
            self._restorers.append(functools.partial(numpy.random.set_state, numpy.random.get_state()))
        if torch.cuda.is_initialized():
            states = torch.cuda.get_rng_state_all()
            self._restorers.append(functools.partial(torch.cuda.set_rng_state_all, states))

    def restore(self) -> None:
        for restore in self._restorers:
            restore()


def _restorer_of(value: Any) -> Callable[[], object] | None:
    if isinstance(value, torch.Tensor):
        return _TensorState(value).restore
    if isinstance(value, torch.Generator):
        return functools.partial(value.set_state, value.get_state())
    if isinstance(value, dict):
        return functools.partial(_restore_dict, value, dict(value))
    return functools.partial(_restore_list, value, list(value)) if isinstance(value, list) else None


def _are_same(now: Iterable[object], then: list[object]) -> bool:
    return len(now := list(now)) == len(then) and all(map(operator.is_, now, then))


def _restore_dict(value: dict[Any, Any], content: dict[Any, Any]) -> None:
    if not _are_same([*value, *value.values()], [*content, *content.values()]):
        value.clear()
        value.update(content)


def _restore_list(value: list[Any], content: list[Any]) -> None:
    if not _are_same(value, content):
        value[:] = content


class _TensorState:
    """A write need not raise the version, as a batch norm's does not. So contents are compared."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self._view = tensor, tensor.detach()
        self._version = None if tensor.is_inference() else compat.version_of(tensor)
        self._is_plain = type(self._view) is torch.Tensor and tensor.layout == torch.strided
        self._is_plain &= not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)
        self._content, self._is_leaf = self._view.clone(), tensor.is_leaf
        self._gradient = _TensorState(tensor.grad) if tensor.is_leaf and tensor.grad is not None else None

    def restore(self) -> None:
        tensor, view = self._tensor, self._view
        if self._is_leaf and not tensor.is_leaf and not compat.is_view(tensor):
            tensor.detach_()  # Something that needs gradients was written into it.
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            if self._is_plain:
                if tensor.numel() + view.numel() and not tensor.is_set_to(view):
                    tensor.data = view
                if not torch.equal(_bytes_of(view), _bytes_of(self._content)):
                    view.copy_(self._content)
            elif self._version not in (None, compat.version_of(view)):
                view.copy_(self._content)
        if self._version is not None:  # A backward pass that still waits would otherwise be refused.
            compat.set_versions((tensor,), (self._version,))
        if self._gradient:
            self._gradient.restore()
        if tensor.is_leaf and tensor.requires_grad:
            tensor.grad = self._gradient._tensor if self._gradient else None


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """A NaN is not equal to itself."""
    dense = tensor.resolve_conj().resolve_neg().contiguous()
    return dense.as_strided([dense.numel()], [1]).view(torch.uint8)
