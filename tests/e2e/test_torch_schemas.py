"""ATen ops that do more than their schemas say, against eager PyTorch."""

import math

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from graphkiln.pytorch.capture import traits
from graphkiln.v1 import graph_pb2 as pb
from torch_harness import assert_same, compiled, fused, sharing
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server

ONLY_READ_STATISTICS = ("backward", "functional", "no_training", "no_update")


def built_in_ops():
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        if namespace in ("aten", "prims"):
            yield getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def seems_to_have_effects(op):
    arguments = {argument.name for argument in op._schema.arguments}
    if "running_mean" in arguments and not any(word in op.name() for word in ONLY_READ_STATISTICS):
        return True
    return "generator" in arguments or op._schema.is_mutable


def test_no_op_with_statistics_a_generator_or_a_written_argument_is_pure():
    suspects = list(filter(seems_to_have_effects, built_in_ops()))
    assert len(suspects) > 1000
    assert [op.name() for op in suspects if not traits.has_effects(traits._declared_traits(op))] == []


def test_statistics_are_read_before_an_op_that_writes_them_in_secret(trusted):
    def function(x, running):
        mean, variance = running.clone(), running + 1
        before = mean.exp()
        latest, _ = torch.batch_norm_update_stats(x, mean, variance, 0.5)
        return before + latest, mean.exp()

    inputs = torch.randn(4, 3), torch.zeros(3)
    assert_same(compiled(function, trusted, fullgraph=True)(*inputs), function(*inputs))


def test_a_move_to_the_same_device_gives_its_input(trusted):
    def function(x):
        return torch.ops.prims.device_put(x * 2, x.device), x * 2

    x = torch.randn(3)
    assert sharing(compiled(function, trusted, fullgraph=True)(x)) == sharing(function(x))


def test_a_move_to_another_device_is_no_view_to_merge():
    move = make_fx(lambda x: torch.ops.prims.device_put(x, torch.device("meta")), tracing_mode="fake")
    [node] = (node for node in move(torch.ones(3)).graph.nodes if node.op == "call_function")
    assert pb.TRAIT_RESTRIDES not in traits.traits_of(node, copies_can_go=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: [x - 257, x + -0.1, 257 - x, x - k, k - x],
        lambda x, k: [x**2.001, x ** (k - 254.999)],
        lambda x, k: [(x > 0).masked_fill(x < 0, 1e-50), torch.full_like(x > 0, 1e-50) & (x > 0)],
    ],
    ids=["differences", "powers", "truths"],
)
def test_operands_take_the_results_type_first(trusted, function):
    inputs = torch.tensor([256, 0.1, -2.5, math.inf], dtype=torch.bfloat16), torch.tensor(257.0)
    assert_same(fused(function, trusted, fullgraph=True)(*inputs), function(*inputs))
