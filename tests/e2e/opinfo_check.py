"""Holds the ops that have formulas against eager PyTorch, over its OpInfo samples in other layouts and types.

    python opinfo_check.py SAMPLES             each ATen call's traced dtypes and strides
    python opinfo_check.py SAMPLES --compile   each op's results and gradients in kernels, too

It prints what differs. It has a process of its own, since importing the samples changes
PyTorch's settings.
"""

import itertools
import logging
import random
import sys
import warnings

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from graphkiln.pytorch.capture.eager_types import eager_types

NAMES = """
add sub rsub mul true_divide addcmul addcdiv maximum minimum clamp clamp_min clamp_max lerp pow __rpow__
reciprocal rsqrt sign sgn neg abs sqrt exp expm1 log log1p tanh erf sin cos sigmoid lt le gt ge eq ne
logical_and logical_or logical_not isnan where masked_fill bfloat16 float bool zeros_like ones_like full_like
fill clone contiguous cat stack narrow select split unbind sum mean amax amin var std var_mean softmax
log_softmax native_layer_norm native_batch_norm _native_batch_norm_legit native_dropout_backward mm bmm addmm
relu leaky_relu hardtanh hardsigmoid hardswish silu gelu softplus elu layer_norm group_norm batch_norm
instance_norm mse_loss huber_loss smooth_l1_loss binary_cross_entropy_with_logits nll_loss conv2d
conv_transpose2d max_pool2d avg_pool2d adaptive_avg_pool2d constant_pad_nd logical_xor any all tril triu
embedding gather index_select slice_scatter select_scatter linalg.vector_norm
"""
LAYOUTS = ["given", "permuted", "channels_last", "with_gaps", "expanded"]
NARROWED = {"none": (), "all": range(99), "first": [0], "others": range(1, 99)}  # To bfloat16.
VARIANTS = [*((layout, "none") for layout in LAYOUTS), *(("permuted", which) for which in list(NARROWED)[1:])]


def relaid(tensor, layout, choose):
    rank = tensor.dim()
    if layout == "given" or rank == 0 or tensor.numel() == 0:
        return tensor
    order = (
        [0, *range(2, rank), 1]
        if layout == "channels_last" and rank > 2
        else choose.sample(range(rank), rank)
    )
    gap = 2 if layout == "with_gaps" else 1
    tensor = torch.empty_permuted([*tensor.shape, gap], [*order, rank], dtype=tensor.dtype)[..., 0].copy_(
        tensor
    )
    return tensor.narrow(order[0], 0, 1).expand(tensor.shape) if layout == "expanded" else tensor


def varied(sample, layout, narrowed, choose):
    places = itertools.count()

    def vary(tensor):
        is_narrow = next(places) in NARROWED[narrowed] and tensor.is_floating_point()
        values = tensor.detach().bfloat16() if is_narrow else tensor.detach().clone()
        return relaid(values, layout, choose).requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, vary, ((sample.input, *sample.args), sample.kwargs))


def tensors_in(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def with_gradients(function, args, kwargs):
    results = tensors_in(function(*args, **kwargs))
    varying = [result for result in results if result.requires_grad]
    learnt = [tensor for tensor in tensors_in((args, kwargs)) if tensor.requires_grad]
    weights = [torch.linspace(1, 2, r.numel()).view(r.shape).to(r.dtype) for r in varying]
    return results, torch.autograd.grad(varying, learnt, weights, materialize_grads=True) if varying else ()


def type_of(tensor):
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.dtype, list(tensor.shape), strides if tensor.numel() else []


class TypeCheck(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **kwargs or {})
        if not (op.is_view or op._schema.is_mutable) and tensors_in(results):
            operands = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}))
            self.calls.append((op, operands, [type_of(each) for each in tensors_in(results)]))
        return results

    def faults(self):
        mode = FakeTensorMode()
        for op, operands, real in self.calls:
            args, kwargs = tree_map_only(torch.Tensor, mode.from_tensor, operands)
            try:
                with enable_python_dispatcher(), mode, eager_types(mode):
                    traced = [type_of(each) for each in tensors_in(op(*args, **kwargs))]
            except RuntimeError as error:
                if "refers to a single memory location" in str(error):  # No backend gets this call.
                    continue
                raise
            if traced[: len(real)] != real:
                yield f"{op} of {[type_of(t) for t in tensors_in(args)]} gives {real}, not {traced}"


def faults_in_kernels(op, args, kwargs, expected):
    torch._dynamo.reset()
    results, gradients = with_gradients(
        torch.compile(lambda *a, **k: op(*a, **k), backend="graphkiln"), args, kwargs
    )
    if list(map(type_of, results)) != list(map(type_of, expected[0])):
        yield f"gives {list(map(type_of, results))} for {list(map(type_of, expected[0]))}"
    is_narrow = any(each.dtype is torch.bfloat16 for each in tensors_in((args, kwargs, results)))
    for ours, theirs in zip([*results, *gradients], tensors_in(expected), strict=True):
        scale = max(theirs.detach().float().nan_to_num(0, 0, 0).norm().item(), 1)
        if not ours.float().allclose(theirs.float(), 0, scale * (3e-2 if is_narrow else 1e-4), True):
            yield f"differs by {(ours.float() - theirs.float()).abs().max():.2g} of {scale:.2g}"


def main(count, compiles):
    warnings.simplefilter("ignore")
    logging.getLogger("torch._subclasses").setLevel(logging.CRITICAL)
    choose, names, checked = random.Random(0), set(NAMES.split()), 0
    ops = [op for op in op_db if op.name.removeprefix("nn.functional.") in names]
    assert {op.name.removeprefix("nn.functional.") for op in ops} == names
    for op in ops:
        torch.manual_seed(0)
        samples = list(itertools.islice(op.sample_inputs("cpu", torch.float32, op.supports_autograd), 40))
        for sample, variant in itertools.product(choose.sample(samples, min(count, len(samples))), VARIANTS):
            args, kwargs = varied(sample, *variant, choose)
            try:
                with TypeCheck() as check:
                    expected = with_gradients(op, args, kwargs)
            except RuntimeError:  # Eager mode refuses these types or layouts.
                continue
            checked += len(check.calls)
            for fault in [
                *check.faults(),
                *(faults_in_kernels(op.op, args, kwargs, expected) if compiles else ()),
            ]:
                print(op.name, variant, fault, flush=True)
    print(checked, "calls checked")


if __name__ == "__main__":
    main(int(sys.argv[1]), "--compile" in sys.argv)
