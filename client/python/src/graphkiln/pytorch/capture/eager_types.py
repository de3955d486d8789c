"""Makes a trace give the dtypes and strides that eager mode does.

PyTorch infers many of them from decompositions, which its CPU kernels do not follow for mixed dtypes or
unusual layouts. Our kernels would make the inferred ones come true. So the real op runs on miniatures of its
operands, and has the last word.
"""

import contextlib
import functools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tag, Tensor

from graphkiln.pytorch.capture.value_types import is_plain
from graphkiln.pytorch.compat import DisableAutocast, OpOverload, no_python_dispatcher, schema_of

# Besides pointwise ops, these still make sense when every size is at most 2.
_SHRINKABLE = re.compile(
    r"_?(native_)?(batch|layer|group)_norm(_legit\w*|_backward)?|_(log_|safe_)?softmax(_backward_data)?"
    r"|((mse|huber|smooth_l1|soft_margin)_loss|binary_cross_entropy(_with_logits)?)(_backward)?"
    r"|(hard(swish|tanh|sigmoid)|leaky_relu|elu|gelu|softplus|native_dropout|log_sigmoid)_backward"
    r"|hardswish|log_sigmoid_forward|floor_divide|channel_shuffle|index_fill"
    r"|(reflection|replication)_pad\dd(_backward)?"
)
_SIZE_ARGUMENTS = ("normalized_shape", "N", "C", "group", "groups")


class _Miniature(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    overlaps: bool = False  # The tensor itself does, as windows of `unfold` do. No miniature shows how.


class _UnshrinkableError(Exception):
    """A size depends on data, or a tensor is not a plain one on the CPU."""


@contextlib.contextmanager
def eager_types(fake_mode: Any) -> Iterator[None]:
    """Corrects results after the mode's cache, which the rest of the process shares."""
    infer, is_inside_op = fake_mode.dispatch, False

    def dispatch(op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        nonlocal is_inside_op
        if is_inside_op:
            return infer(op, types, args, kwargs)
        is_inside_op = True
        try:
            result = infer(op, types, args, kwargs)
            return _corrected(result, op, args, kwargs or {}) if _is_shrinkable(op) else result
        except _UnshrinkableError:
            return result
        finally:
            is_inside_op = False

    fake_mode.dispatch = dispatch
    try:
        yield
    finally:
        fake_mode.dispatch = infer


@functools.cache
def _is_shrinkable(op: object) -> bool:
    if not isinstance(op, OpOverload) or op.namespace != "aten" or Tag.nondeterministic_seeded in op.tags:
        return False
    is_named = Tag.pointwise in op.tags or _SHRINKABLE.fullmatch(op.overloadpacket.__name__)
    return bool(is_named) and not any(result.alias_info for result in schema_of(op).returns)


def _corrected(result: Any, op: OpOverload, args: Any, kwargs: Any) -> Any:
    named = dict(zip((each.name for each in schema_of(op).arguments), args, strict=False)) | kwargs
    small = {name: _shrunk(value, name) for name, value in named.items()}
    if "HxW" in small:
        small["HxW"] = math.prod(small["input"].shape[2:])
    if result is NotImplemented or not (real := _run(op, torch.get_default_dtype(), **small)):
        return result
    if any(isinstance(each, _Miniature) and each.overlaps for each in small.values()):
        real = tuple(each and _Miniature((), (), each.dtype) for each in real)  # The inferred strides stay.
    like = functools.partial(_like, is_pointwise=Tag.pointwise in op.tags)
    return tuple(map(like, result, real)) if isinstance(result, tuple) else like(result, real[0])


def _known(number: Any) -> Any:
    """A symbol's value in this call, which adds no guard."""
    if not isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        return number
    if number.node.hint is None:
        raise _UnshrinkableError
    return number.node.hint


def _shrunk(value: Any, name: str) -> Any:
    if isinstance(value, Tensor):
        return _miniature_of(value)
    if isinstance(value, list | tuple):
        return tuple(_shrunk(item, name) for item in value)
    if name == "padding":
        return 0
    return min(_known(value), 2) if name in _SIZE_ARGUMENTS else _known(value)


def _miniature_of(tensor: Tensor) -> _Miniature:
    if not is_plain(tensor) or tensor.device.type != "cpu":
        raise _UnshrinkableError
    return _shrunk_layout(tuple(map(_known, tensor.shape)), tuple(map(_known, tensor.stride())), tensor.dtype)


@functools.lru_cache(maxsize=4096)
def _shrunk_layout(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> _Miniature:
    """With the axes in the same order, and with gaps and repeats in the same places."""
    small = [0] * len(shape)
    extent, small_extent, overlaps = 1, 1, False
    for stride, size, axis in sorted(zip(strides, shape, range(len(shape)), strict=True)):
        if stride and size <= 1:
            small[axis] = small_extent + (stride > extent) - (stride < extent)
        elif stride:
            small[axis] = small_extent if stride == extent else 2 * small_extent
            overlaps |= stride < extent
            extent, small_extent = stride * size, small[axis] * 2
    return _Miniature(tuple(min(size, 2) for size in shape), tuple(small), dtype, overlaps)


@functools.lru_cache(maxsize=4096, typed=True)
def _run(op: OpOverload, default_dtype: torch.dtype, /, **arguments: Any) -> tuple[_Miniature | None, ...]:
    """Nothing if the op refuses the miniatures. The default dtype is what integers are promoted to."""

    def filled(value: Any) -> Any:
        if not isinstance(value, _Miniature):
            return value
        span = 1 + sum(value.strides)
        return torch.ones(span, dtype=value.dtype, device="cpu").as_strided(value.shape, value.strides)

    with no_python_dispatcher(), DisableAutocast():
        try:
            results = op(**{name: filled(value) for name, value in arguments.items()})
        except (RuntimeError, IndexError, ValueError):
            return ()
    return tuple(
        _Miniature(tuple(each.shape), each.stride(), each.dtype) if isinstance(each, Tensor) else None
        for each in (results if isinstance(results, tuple) else [results])
    )


def _order_of(layout: _Miniature) -> list[int]:
    """The axes from the outermost to the innermost."""
    return sorted(range(len(layout.shape)), key=lambda axis: (-layout.strides[axis], -layout.shape[axis]))


def _like(traced: Any, real: _Miniature | None, is_pointwise: bool) -> Any:
    if real is None or not isinstance(traced, Tensor):
        return traced
    small = _miniature_of(traced)
    order, traced_order = _order_of(real if real.shape == small.shape else small), _order_of(small)
    # A later convolution picks its format by axes of size 1 too. Where a pointwise op puts those depends on
    # more than a miniature shows.
    telling = [axis for axis, size in enumerate(small.shape) if size > 1 or not is_pointwise]
    if sorted(telling, key=order.index) != sorted(telling, key=traced_order.index):
        strides, extent = [1] * traced.dim(), 1
        for axis in reversed(order):
            strides[axis], extent = extent, extent * traced.shape[axis]
        return traced.new_empty_strided(traced.shape, strides, dtype=real.dtype)
    if real.dtype != traced.dtype:
        return traced.new_empty_strided(traced.shape, traced.stride(), dtype=real.dtype)
    return traced
