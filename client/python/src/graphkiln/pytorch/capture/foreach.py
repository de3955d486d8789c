"""Unrolls the `_foreach` ops of optimisers into one op for each tensor, so that kernels can fuse them. On the
CPU, PyTorch runs them as such a loop too. On a GPU, one launch serves many of the tensors."""

from typing import Any

import torch
from torch.fx import Graph, Node

from graphkiln.pytorch.capture import traits
from graphkiln.pytorch.capture.provenance import provenance_of
from graphkiln.pytorch.capture.value_types import is_plain
from graphkiln.pytorch.compat import OpOverload, schema_of

_aten = torch.ops.aten
_FUSED_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_UNARY = (
    *("abs", "cos", "erf", "exp", "expm1", "log", "log1p", "neg"),
    *("reciprocal", "rsqrt", "sigmoid", "sign", "sin", "sqrt", "tanh"),
)
# By op and overloads: the op for one tensor, whose arguments come in the same order.
_ROWS: list[tuple[str, str, Any]] = [
    *((name, "default", getattr(_aten, name).default) for name in _UNARY),
    ("add", "Scalar ScalarList List Tensor", _aten.add.Tensor),
    ("sub", "Scalar ScalarList List", _aten.sub.Tensor),
    ("mul", "Scalar ScalarList List Tensor", _aten.mul.Tensor),
    ("div", "Scalar ScalarList List Tensor", _aten.div.Tensor),
    ("addcmul", "Scalar ScalarList", _aten.addcmul.default),
    ("addcdiv", "Scalar ScalarList", _aten.addcdiv.default),
    ("lerp", "Scalar ScalarList", _aten.lerp.Scalar),
    ("lerp", "List", _aten.lerp.Tensor),
    ("pow", "Scalar ScalarList", _aten.pow.Tensor_Scalar),
    ("pow", "List", _aten.pow.Tensor_Tensor),
    ("pow", "ScalarAndTensor", _aten.pow.Scalar),
    *((name, "Scalar ScalarList", _aten.clamp_min.default) for name in ("maximum", "clamp_min")),
    *((name, "Scalar ScalarList", _aten.clamp_max.default) for name in ("minimum", "clamp_max")),
    *((name, "List", _aten.maximum.default) for name in ("maximum", "clamp_min")),
    *((name, "List", _aten.minimum.default) for name in ("minimum", "clamp_max")),
    ("norm", "Scalar", _aten.linalg_vector_norm.default),
    ("copy", "default", _aten.copy.default),
    ("zero", "default", _aten.zeros_like.default),
]
_PER_TENSOR: dict[Any, OpOverload] = {
    getattr(getattr(_aten, f"_foreach_{name}"), overload): op
    for name, overloads, op in _ROWS
    for overload in overloads.split()
}


def unroll_foreach(graph: Graph, device_type: str) -> None:
    for node in list(graph.nodes):
        if node.target in _PER_TENSOR and _is_fusible(node, device_type):
            for item in list(node.users):
                _compute_alone(item, node)
            graph.erase_node(node)


def _is_fusible(node: Node, device_type: str) -> bool:
    values = [each.meta.get("val") for each in node.all_input_nodes]
    tensors = [each for each in values if isinstance(each, torch.Tensor)]
    return (
        all(map(traits.picks_item, node.users))
        and all(is_plain(each) and each.device.type == device_type for each in tensors)
        and all(each.dtype in _FUSED_DTYPES for each in node.meta["val"])
    )


def _compute_alone(item: Node, foreach: Node) -> None:
    source: Any = foreach.target
    index: Any = item.args[1]
    op = _PER_TENSOR[source]
    keywords = {each.name for each in schema_of(op).arguments if each.kwarg_only}
    given = dict(zip((each.name for each in schema_of(source).arguments), foreach.args, strict=False))
    own = {
        name: value[index] if isinstance(value, list | tuple) else value
        for name, value in (given | foreach.kwargs).items()
    }
    if "scalars" in own and "value" in keywords:
        own["value"] = own.pop("scalars")
    kwargs = {name: own.pop(name) for name in list(own) if name in keywords or name in foreach.kwargs}
    with item.graph.inserting_before(foreach):
        alone = item.graph.call_function(op, tuple(own.values()), kwargs)
    alone.meta = provenance_of(foreach) | {"val": foreach.meta["val"][index]}
    item.replace_all_uses_with(alone)
    item.graph.erase_node(item)
