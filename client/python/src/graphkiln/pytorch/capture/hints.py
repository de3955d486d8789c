"""What the planner cannot see in types: how much work a call does, what it holds while it runs, and what the
job has asked of it. The figures are from PyTorch's CPU kernels, except where a GPU is named."""

import math
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node
from torch.utils.checkpoint import CheckpointPolicy

from graphkiln.builder import make_attribute
from graphkiln.pytorch.capture import traits
from graphkiln.pytorch.capture.arguments import Dimension
from graphkiln.pytorch.capture.bounds import LargestSizes
from graphkiln.pytorch.capture.export import Call, Export
from graphkiln.pytorch.capture.higher_order import scratch_of
from graphkiln.pytorch.capture.value_types import is_plain, is_row_major
from graphkiln.pytorch.compat import aot_config, must_recompute, tree_leaves
from graphkiln.pytorch.memory.rehearsal import Product
from graphkiln.pytorch.runtime.products import prefers_onednn
from graphkiln.pytorch.runtime.tensors import snapshot
from graphkiln.v1 import graph_pb2 as pb

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
_OF_BLAS = (torch.float32, torch.float64, torch.complex64, torch.complex128)
_LIGHT = frozenset({pb.TRAIT_VIEW, pb.TRAIT_ELEMENTWISE, pb.TRAIT_REDUCTION, pb.TRAIT_MOVES_DATA})
# The time for each element, beyond that of moving it, in multiply-adds. The first match counts.
_WORK = {
    re.compile(r"(tanh|erf|sin|cos|log|log1p)$"): 80,
    re.compile(r"batch_norm"): 50,
    re.compile(r"(layer|group|rms)_norm|softmax|gelu|silu|sigmoid|^exp$"): 15,
    re.compile(r"^(clone|cat|stack|_to_copy|copy|constant_pad_nd|embedding|index_select|tri[lu]|arange)$"): 0,
    re.compile(
        r"^(new_)?(zeros|ones|full|empty)|^sym_|^scalar_tensor|(slice|select|dropout)_(scatter|backward)"
    ): 0,
}
_WORK_OF_OTHERS = 200
_CHANNEL_BLOCK = 16  # oneDNN pads channels to this.
_OVERHEAD_OF_CALL = 2560  # Small objects land in the heap's holes, each on a page of its own.
_BYTES_FOR_BYTE_OF_GAPS, _MOST_GAPS = 256, 5 * 2**20


def add_hints(export: Export, sizes: LargestSizes, has_budget: bool) -> None:
    for proto, call in zip(export.graph.main.nodes, export.calls.values(), strict=True):
        hints: dict[str, Any] = {"recompute": _recompute_policy(call.node)}
        if call.node.target is traits.start_backward:
            # The job's loss is not in the graph. Most losses hold two tensors like the tangents. Under a
            # budget the step counts that, since it knows which graph is the last.
            tangents = [] if has_budget else _tensors_in(call.node.meta["val"])
            hints["scratch_bytes"] = 2 * sum(map(sizes.bytes, tangents))
            # Each holds memory in a tiled kernel. Without a budget, ranks on unlike machines send one graph.
            hints["threads"] = torch.get_num_threads() if has_budget else 0
            hints["frees_tangents"] = int(call.node.meta["frees_tangents"])
            hints["guarded"] = call.node.meta["guarded"]
            hints["copies_operands"] = int(has_budget and prefers_onednn())
        elif call.node.target is snapshot:
            hints["snapshot"] = 1
        elif "peak_bytes" in call.node.meta:  # Of a nested region, with its results.
            results = sizes.number(sum(map(sizes.bytes, _tensors_in(call.node.meta["val"]))))
            hints["scratch_bytes"] = max(call.node.meta["peak_bytes"] - results, 0)
        elif scratch := scratch_of(call.node, export.slots):
            hints["scratch_bytes"] = sizes.hint(scratch)
        elif proto.domain == "aten" and pb.TRAIT_VIEW not in call.traits:
            kernel = _Kernel(call, proto.op.partition(".")[0], sizes)
            hints |= {
                "operations": sizes.hint(kernel.operations),
                "scratch_bytes": sizes.hint(kernel.scratch()),
            }
            if kernel.is_costly:
                proto.traits.append(pb.TRAIT_COSTLY)
        proto.attributes.extend(
            _attribute_for(f"graphkiln.{name}", hint) for name, hint in hints.items() if hint
        )


def _attribute_for(name: str, hint: Any) -> pb.Attribute:
    if isinstance(hint, Dimension):
        return pb.Attribute(name=name, argument=pb.Argument(size=hint.text))
    return make_attribute(name, hint)


def saved_share_of(export: Export) -> float:
    """PyTorch's own `activation_memory_budget`, which a region of the graph may set too."""
    metas = [call.node.meta for call in export.calls.values()]
    of_regions = (meta.get("custom", {}).get("_region_activation_memory_budget") for meta in metas)
    shares = [
        each for each in (*of_regions, *(meta.get("memory_budget") for meta in metas)) if each is not None
    ]
    return float(min(shares, default=aot_config.activation_memory_budget))


def keep_eager_draws(export: Export) -> None:
    for proto in export.graph.main.nodes:
        if pb.TRAIT_RANDOM in proto.traits:
            proto.attributes.append(make_attribute("graphkiln.unfused", "fallback_random is set"))


def overhead_of(export: Export, sizes: LargestSizes) -> int:
    """For what a run holds besides tensors' elements: their objects, and gaps in the heap."""
    calls = [call for call in export.calls.values() if call.node.target is not snapshot]
    made = (
        t
        for call in calls
        if pb.TRAIT_VIEW not in call.traits
        for t in _tensors_in(call.node.meta.get("val"))
    )
    gaps: int = min(sum(map(sizes.bytes, made)) // _BYTES_FOR_BYTE_OF_GAPS, _MOST_GAPS)
    return _OVERHEAD_OF_CALL * len(calls) + gaps


def products_on_cpu(export: Export, sizes: LargestSizes) -> Iterator[Product]:
    for proto, call in zip(export.graph.main.nodes, export.calls.values(), strict=True):
        if proto.domain != "aten" or proto.op.partition(".")[0] not in _PRODUCTS:
            continue
        *_, operand = (each for each in call.node.args if isinstance(each, Node))
        result, right = call.node.meta.get("val"), operand.meta.get("val")
        if (
            is_plain(result)
            and is_plain(right)
            and result.device.type == "cpu"
            and result.dtype in _OF_BLAS
            and sizes.elements(result)
        ):
            *batch, rows, columns = sizes.shape(result)
            yield Product(math.prod(batch), rows, sizes.shape(right)[-2], columns, result.dtype)


def workspaces_on_gpu(export: Export) -> int:
    """PyTorch gives cuBLAS 32 MiB from Hopper on, and cuBLASLt one more, for each thread that multiplies.
    Autograd has a thread of its own."""
    results = (
        call.node.meta.get("val")
        for proto, call in zip(export.graph.main.nodes, export.calls.values(), strict=True)
        if proto.op.partition(".")[0] in _PRODUCTS
    )
    return 2 * 33 * 2**20 if any(is_plain(each) and each.is_cuda for each in results) else 0


def _recompute_policy(node: Node) -> str:
    items = [user for user in node.users if traits.picks_item(user)]
    if any(each.meta.get("recompute") == CheckpointPolicy.MUST_SAVE for each in (node, *items)):
        return "never"
    return "prefer" if must_recompute(node) else ""


def _tensors_in(values: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(values) if is_plain(leaf)]


class _Kernel:
    def __init__(self, call: Call, name: str, sizes: LargestSizes) -> None:
        self._call, self._name, self._sizes = call, name, sizes
        operands = tree_leaves((call.node.args, call.node.kwargs))
        self._inputs = _tensors_in([each.meta.get("val") for each in operands if isinstance(each, Node)])
        self._outputs = _tensors_in(call.node.meta.get("val"))
        products = self._count_products()
        work = next((work for pattern, work in _WORK.items() if pattern.search(name)), None)
        self.is_costly = products is not None or (work is None and not call.traits & _LIGHT)
        elements = self._largest(0, *map(sizes.elements, self._inputs + self._outputs))
        self.operations = products or elements * (_WORK_OF_OTHERS if self.is_costly else work or 0)

    def _largest(self, *sizes: Any) -> Any:
        return max(sizes, key=self._sizes.number)

    def _count_products(self) -> Any:
        elements, shape = self._sizes.elements, self._sizes.shape
        if len(self._inputs) < 2 or not self._outputs:
            return None
        if self._name in _PRODUCTS:
            return elements(self._outputs[0]) * shape(self._inputs[-1])[-2]
        if self._name == "convolution":
            is_transposed = self._call.node.args[6]
            positions = self._inputs[0] if is_transposed else self._outputs[0]
            return elements(positions) * math.prod(shape(self._inputs[1])[1:])
        if self._name == "convolution_backward" and len(self._inputs) == 3:
            return 2 * elements(self._inputs[0]) * math.prod(shape(self._inputs[2])[1:])
        if self._name.startswith("_scaled_dot_product") and len(self._inputs) > 2:
            passes = 5 if self._name.endswith("backward") else 2
            return passes * elements(self._inputs[0]) * shape(self._inputs[2])[-2]
        return None

    def scratch(self) -> Any:
        if not self._inputs or not self._outputs:
            return 0
        if self._outputs[0].device.type != "cpu":
            return self._scratch_on_gpu() if self._outputs[0].is_cuda else 0
        size, result = self._sizes.bytes, self._outputs[0]
        if "dropout" in self._name:  # The mask in floats, or a product before it is scaled.
            return size(result)
        if pb.TRAIT_ELEMENTWISE in self._call.traits:  # An input of another type is converted first.
            others = [t for t in self._inputs if t.dtype != result.dtype and self._name != "where"]
            return sum(map(self._sizes.elements, others)) * (
                result.dtype.itemsize * result.is_floating_point()
            )
        copies = sum(size(t) for t in self._inputs if not self._can_read(t))
        if self._name == "convolution" and len(self._inputs) > 1:
            return copies + self._largest(
                self._blocked(result), size(self._inputs[0]) + size(self._inputs[1])
            )
        if self._name == "convolution_backward" and len(self._inputs) == 3:
            return copies + self._scratch_of_convolution_backward()
        return copies + (size(result) if self._name == "native_batch_norm_backward" else 0)

    def _scratch_on_gpu(self) -> Any:
        """cuDNN may lay out each of a convolution's tensors anew. Attention sums a gradient in float32."""
        if self._name.startswith("convolution"):
            return sum(map(self._sizes.bytes, self._inputs + self._outputs))
        if self._name == "embedding_dense_backward":  # Its partial sums.
            return 5 * self._sizes.elements(self._inputs[0])
        if self._name.startswith("_scaled_dot_product") and self._name.endswith("backward"):
            return 4 * self._sizes.elements(self._inputs[0]) + self._sizes.bytes(self._inputs[0])
        return sum(self._sizes.bytes(t) for t in self._inputs if not self._can_read(t))

    def _can_read(self, tensor: torch.Tensor) -> bool:
        """Other layouts are copied first."""
        if self._name in _PRODUCTS:
            return tensor.dim() < 2 or any(type(n) is int and n == 1 for n in tensor.stride()[-2:])
        return not re.search("conv|norm|softmax|pool", self._name) or is_row_major(tensor)

    def _scratch_of_convolution_backward(self) -> Any:
        gradient, source, weight = self._inputs
        arguments: Any = self._call.node.args
        strides, wants_source = arguments[4], arguments[-1][0]
        of_source = self._blocked(source) if wants_source else self._sizes.bytes(source)
        if wants_source and any(type(stride) is not int or stride > 1 for stride in strides):
            of_source = self._largest(of_source, 2 * of_source - self._blocked(gradient))
        return self._blocked(gradient) + of_source + self._sizes.bytes(weight)

    def _blocked(self, tensor: torch.Tensor) -> Any:
        batch, channels, *rest = self._sizes.shape(tensor)
        padding = -self._sizes.number(channels) % _CHANNEL_BLOCK
        return batch * (channels + padding) * math.prod(rest) * tensor.dtype.itemsize
