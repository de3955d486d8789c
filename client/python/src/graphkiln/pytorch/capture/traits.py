"""What the server may assume of a traced call: from the op's schema and tags, and from the traced values."""

import functools
import operator
import re
from typing import Any

import torch
from torch import Tag
from torch.fx import Node

from graphkiln.pytorch.capture.value_types import expression, is_plain, is_row_major
from graphkiln.pytorch.compat import OpOverload, SchemaInfo, is_impure, schema_of, tree_leaves
from graphkiln.pytorch.runtime.tensors import snapshot
from graphkiln.v1 import graph_pb2 as pb

Traits = frozenset[pb.Trait]

_aten = torch.ops.aten
_UNKNOWN = frozenset({pb.TRAIT_VIEW, pb.TRAIT_WRITES_INPUT})
_EFFECTS = frozenset({pb.TRAIT_WRITES_INPUT, pb.TRAIT_RANDOM, pb.TRAIT_COLLECTIVE})
_SCALARS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
_BUILT_IN = ("aten", "prims")
_TAGS = {
    Tag.pointwise: pb.TRAIT_ELEMENTWISE,
    Tag.reduction: pb.TRAIT_REDUCTION,
    Tag.nondeterministic_seeded: pb.TRAIT_RANDOM,
    Tag.view_copy: pb.TRAIT_MOVES_DATA,
}
_SETS_SHAPE = (_aten.view.default, _aten._unsafe_view.default)
_NEED_ALIGNMENT = (_aten.view.dtype, _aten.view_as_complex.default)
_HIDE_THEIR_ALIAS = (
    "aten::_unsafe_view",
    "aten::unsafe_",
    "aten::lift",
    "aten::dequantize",
    "prims::device_put",
)
_HIDE_THEIR_WRITES = ("aten::batch_norm_update_stats", "aten::batch_norm_gather_stats")

# No schema states these.
_LAWS = {
    _aten.add.Tensor: {pb.TRAIT_COMMUTATIVE, pb.TRAIT_ZERO_IS_NEUTRAL},
    _aten.add.Scalar: {pb.TRAIT_COMMUTATIVE, pb.TRAIT_ZERO_IS_NEUTRAL},
    _aten.sub.Tensor: {pb.TRAIT_ZERO_IS_NEUTRAL},
    _aten.sub.Scalar: {pb.TRAIT_ZERO_IS_NEUTRAL},
    _aten.mul.Tensor: {pb.TRAIT_COMMUTATIVE, pb.TRAIT_ONE_IS_NEUTRAL},
    _aten.mul.Scalar: {pb.TRAIT_ONE_IS_NEUTRAL},
    _aten.div.Tensor: {pb.TRAIT_ONE_IS_NEUTRAL},
    _aten.div.Scalar: {pb.TRAIT_ONE_IS_NEUTRAL},
    _aten.pow.Tensor_Scalar: {pb.TRAIT_ONE_IS_NEUTRAL},
    _aten.neg.default: {pb.TRAIT_SELF_INVERSE},
    _aten.bitwise_not.default: {pb.TRAIT_SELF_INVERSE},
    _aten.relu.default: {pb.TRAIT_IDEMPOTENT},
    _aten.abs.default: {pb.TRAIT_IDEMPOTENT},
}


def start_backward(*exposed: Any) -> Any:
    """Stands for what the job does between the two passes: it may change these, and gives the tangents."""
    raise AssertionError("no planned graph has this node")


def has_effects(traits: Traits) -> bool:
    return pb.TRAIT_PURE not in traits or bool(traits & _EFFECTS)


def picks_item(node: Node) -> bool:
    return node.target is operator.getitem and type(node.args[1]) is int


def is_neutral_candidate(argument: object) -> bool:
    """The only scalars that the laws speak of. They travel as constants, and others as attributes."""
    return type(argument) in (int, float) and argument in (0, 1)


@functools.cache
def addresses_storage(op: object) -> bool:
    """Such as as_strided, which can tell a tensor from a copy of it."""
    return isinstance(op, OpOverload) and (
        op in _NEED_ALIGNMENT
        or "storage_offset" in op.name()
        or any(a.name == "storage_offset" for a in schema_of(op).arguments)
    )


def _is_attention_without_draws(node: Node, op: OpOverload) -> bool:
    """PyTorch marks these as random whatever they drop. A backward op repeats its forward op's draws."""
    if not re.fullmatch(r"aten::_scaled_dot_product_(flash|efficient|cudnn)_attention\w*", op.name()):
        return False
    given = dict(zip((each.name for each in schema_of(op).arguments), node.args, strict=False)) | node.kwargs
    return bool(op.name().endswith("_backward") or given.get("dropout_p", 0) == 0)


def traits_of(node: Node, copies_can_go: bool) -> Traits:
    """`copies_can_go` is false in a graph where some op addresses storage."""
    op, result = node.target, node.meta.get("val")
    if not isinstance(op, OpOverload):
        return _traits_of_python(node)
    traits = _declared_traits(op)
    if _is_attention_without_draws(node, op):
        traits = traits - {pb.TRAIT_RANDOM} | {pb.TRAIT_PURE}
    if _may_alias_undeclared(node):
        traits |= {pb.TRAIT_VIEW}
    if _exposes_only_first_input(node):
        traits |= {pb.TRAIT_ONLY_FIRST_INPUT}
    if has_effects(traits) or op.namespace not in _BUILT_IN:
        return traits
    device = node.kwargs.get("device")
    if not isinstance(device, torch.device) or device.type == "cpu" or device.index is not None:
        traits |= {pb.TRAIT_FOLDABLE}  # "cuda" alone may mean another device in the next run.
    source = _value(node.args[0]) if node.args else None
    if not (is_plain(source) and is_plain(result) and source.dtype == result.dtype):
        return traits
    if pb.TRAIT_VIEW in traits:
        return traits | _traits_of_view(op, source, result)
    if copies_can_go and op is _aten.clone.default and _is_exact_copy(node, source, result):
        return traits | {pb.TRAIT_RESHAPES}
    return traits | _LAWS[op] if copies_can_go and op in _LAWS and _obeys_laws(node, source) else traits


def _value(argument: object) -> Any:
    return argument.meta.get("val") if isinstance(argument, Node) else argument


def _tensors(*nodes: Node) -> list[torch.Tensor]:
    return [leaf for node in nodes for leaf in tree_leaves(_value(node)) if isinstance(leaf, torch.Tensor)]


def _may_alias_undeclared(node: Node) -> bool:
    """A sparse or nested tensor keeps the tensors that it was made of, whatever the schema says."""
    inputs, results = _tensors(*node.all_input_nodes), _tensors(node)
    if any(tensor.layout != torch.strided or tensor.is_nested for tensor in inputs + results):
        return True
    storages = {tensor.untyped_storage() for tensor in inputs}
    return any(tensor.untyped_storage() in storages for tensor in results)


def _exposes_only_first_input(node: Node) -> bool:
    op: Any = node.target
    if op.name() == "_c10d_functional::wait_tensor":
        return True
    declared = _declared_traits(op)
    arguments = schema_of(op).arguments
    first, others = next(iter(arguments), None), arguments[1:]
    if pb.TRAIT_VIEW not in declared or op.namespace not in _BUILT_IN or any(a.alias_info for a in others):
        return False
    if pb.TRAIT_WRITES_INPUT in declared and not (first and first.alias_info and first.alias_info.is_write):
        return False
    source, results = _value(node.args[0]) if node.args else None, _tensors(node)
    return is_plain(source) and all(
        is_plain(r) and r.untyped_storage() is source.untyped_storage() for r in results
    )


def _traits_of_python(node: Node) -> Traits:
    if node.target is start_backward:
        return frozenset({pb.TRAIT_STARTS_BACKWARD, pb.TRAIT_WRITES_INPUT})
    if node.target is snapshot:
        return frozenset({pb.TRAIT_PURE})
    if node.target is operator.getitem:
        return frozenset({pb.TRAIT_PURE, pb.TRAIT_VIEW})
    is_arithmetic = getattr(node.target, "__module__", None) in ("_operator", "math", "torch") and all(
        isinstance(_value(value), _SCALARS) for value in (node, *node.all_input_nodes)
    )
    return frozenset({pb.TRAIT_PURE}) if is_arithmetic and not node.is_impure() else _UNKNOWN


@functools.cache
def _declared_traits(op: OpOverload) -> Traits:
    if "c10d" in op.namespace or op.namespace == "_dtensor":
        return _UNKNOWN | {pb.TRAIT_COLLECTIVE}  # Until it is waited for, its tensors may change at any time.
    if Tag.maybe_aliasing_or_mutating in op.tags:
        return _UNKNOWN
    traits = {trait for tag, trait in _TAGS.items() if tag in op.tags}
    # A custom op's schema shows what it writes, but no hidden draw or message. A tag rules those out.
    if (op.namespace in _BUILT_IN or traits) and not is_impure(op) and schema_of(op).returns:
        traits.add(pb.TRAIT_PURE)
    # Unlike the schema, this knows that most batch norms write their statistics.
    if SchemaInfo(schema_of(op)).is_mutable() or op.name().startswith(_HIDE_THEIR_WRITES):
        traits |= _UNKNOWN
    hides_its_alias = op.name().startswith(_HIDE_THEIR_ALIAS) and "_copy" not in op.name()
    if hides_its_alias or any(r.alias_info for r in schema_of(op).returns):
        traits.add(pb.TRAIT_VIEW)
    return frozenset(traits)


def _traits_of_view(op: OpOverload, source: torch.Tensor, view: torch.Tensor) -> set[pb.Trait]:
    if view.untyped_storage() is not source.untyped_storage():  # An op that may alias may also copy.
        return set()
    starts_alike = expression(source.storage_offset()) == expression(view.storage_offset())
    if addresses_storage(op) or not starts_alike or 0 in map(expression, source.stride()):
        return set()
    if op in _SETS_SHAPE and is_row_major(source) and is_row_major(view):
        return {pb.TRAIT_RESTRIDES, pb.TRAIT_RESHAPES, pb.TRAIT_SETS_SHAPE}
    return {pb.TRAIT_RESTRIDES}


def _is_exact_copy(clone: Node, source: torch.Tensor, copy: torch.Tensor) -> bool:
    """Of the whole storage, since a copy of a part lets the rest be freed."""
    sizes = (expression(tensor.untyped_storage().nbytes()) for tensor in (source, copy))
    keeps_format = clone.kwargs.get("memory_format") in (None, torch.preserve_format)
    return keeps_format and is_row_major(source) and is_row_major(copy) and len(set(sizes)) == 1


def _obeys_laws(node: Node, first: torch.Tensor) -> bool:
    """Complex infinities break them. Kernels round a tensor of rank 0, or of another type, by its place, and
    may sum in another order over memory that is not aligned."""
    if node.kwargs or len(node.args) > 2 or first.is_complex() or expression(first.storage_offset()) != 0:
        return False
    second = _value(node.args[-1])
    if not isinstance(second, torch.Tensor):
        return is_neutral_candidate(node.args[-1])
    return len(node.args) == 1 or (second.dtype == first.dtype and first.dim() > 0 and second.dim() > 0)
