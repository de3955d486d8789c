"""What higher-order ops are predicted to hold, against PyTorch's own record of its allocations."""

import itertools

import pytest
import sympy
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._higher_order_ops import associative_scan, scan
from torch._higher_order_ops import map as map_rows
from torch._ops import HigherOrderOperator
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils._pytree import tree_leaves

from graphkiln.pytorch.capture.higher_order import scratch_of


class Meter(torch.fx.Interpreter):
    """Notes each higher-order call's name, and its predicted and measured peak. Both include its results."""

    def __init__(self, module, calls):
        super().__init__(module)
        self.calls, self.symbols = calls, {}
        slots = {node.name: self.fetch_attr(node.target) for node in module.graph.find_nodes(op="get_attr")}
        self.predictions = {node: scratch_of(node, slots) for node in module.graph.nodes}

    def run_node(self, node):
        if not isinstance(node.target, HigherOrderOperator):
            assert self.predictions[node] == 0
            result = super().run_node(node)
            if isinstance(size := node.meta.get("val"), torch.SymInt):
                self.symbols[size.node.expr] = result
            return result
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            results = super().run_node(node)
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        measured = max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))
        returned = sum(each.nbytes for each in tree_leaves(results) if isinstance(each, torch.Tensor))
        predicted = int(sympy.sympify(self.predictions[node]).subs(self.symbols))
        self.calls.append((node.target.__name__, predicted + returned, measured))
        return results


def metered(function, calls, dynamic=False):
    def compile_it(module, _):
        meter = Meter(module, calls)
        return torch._functorch.aot_autograd.make_boxed_func(lambda *inputs: meter.run(*inputs))

    torch._dynamo.reset()
    return torch.compile(
        function, backend=aot_autograd(fw_compiler=compile_it), fullgraph=True, dynamic=dynamic
    )


def assert_predicted(calls, names):
    assert [name for name, _, _ in calls] == names
    for name, predicted, measured in calls:
        assert 0.98 * measured <= predicted <= 1.05 * measured, name


def attend(function, queries=(2, 4, 256, 32), keys=None, dtype=torch.float32, heads_inside=False):
    tensors = [torch.randn(shape or queries, dtype=dtype) for shape in (None, keys, keys)]
    if heads_inside:
        tensors = [each.transpose(1, 2).contiguous().transpose(1, 2) for each in tensors]
    result = function(*(each.requires_grad_() for each in tensors))
    result.backward(torch.ones_like(result))


def causal(batch, head, query, key):
    return query >= key


SLOPES, TABLE, DOCUMENTS = (
    torch.rand(4),
    torch.randn(512, requires_grad=True),
    torch.arange(512).view(2, -1) // 50,
)
ATTENTIONS = {
    "plain": ({}, {}),
    "a window in documents": (
        {"mask_mod": lambda b, h, q, k: (q - k < 64) & (DOCUMENTS[b, q] == DOCUMENTS[b, k])},
        {},
    ),
    "alibi": ({"score_mod": lambda s, b, h, q, k: s + SLOPES[h] * (k - q), "mask_mod": causal}, {}),
    "a soft cap": ({"score_mod": lambda s, *_: 20 * torch.tanh(s / 20)}, {}),
    "a bias that learns": ({"score_mod": lambda s, b, h, q, k: s + TABLE[q - k + 256]}, {}),
    "grouped heads": ({"enable_gqa": True}, {"keys": (2, 2, 128, 32)}),
    "shared keys": ({"mask_mod": causal}, {"keys": (1, 4, 256, 32)}),
    "decoding": ({"enable_gqa": True}, {"queries": (2, 4, 1, 64), "keys": (2, 1, 1024, 64)}),
    "heads inside": ({}, {"heads_inside": True}),
    "short": ({}, {"queries": (16, 4, 16, 128)}),
    "bfloat16": ({"score_mod": lambda s, *_: s.tanh(), "mask_mod": causal}, {"dtype": torch.bfloat16}),
    "float16": ({}, {"dtype": torch.float16}),
}


def slow_but_for(quick, names):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


@pytest.fixture
def differentiable(monkeypatch):
    """PyTorch refuses gradients on the CPU, although its dense implementation has them."""
    monkeypatch.setattr(torch.nn.attention.flex_attention, "_validate_device", lambda *_: None)


@pytest.mark.parametrize("name", slow_but_for(["alibi", "bfloat16"], ATTENTIONS))
def test_flex_attention(differentiable, name):
    (settings, tensors), calls = map(dict, ATTENTIONS[name]), []
    if mask_mod := settings.pop("mask_mod", None):
        settings["block_mask"] = create_block_mask(mask_mod, 2, None, 256, 256, device="cpu")
    attend(metered(lambda *qkv: flex_attention(*qkv, **settings), calls), **tensors)
    assert_predicted(calls, ["flex_attention", "flex_attention_backward"])


@pytest.mark.parametrize("dynamic", [None, pytest.param(True, marks=pytest.mark.slow)])
def test_a_prediction_from_short_sequences_serves_long_ones_without_a_new_trace(differentiable, dynamic):
    calls = []
    run = metered(lambda *qkv: flex_attention(*qkv, score_mod=lambda s, b, h, q, k: s * q), calls, dynamic)

    def of_any_length(*qkv):
        for each in qkv:
            torch._dynamo.maybe_mark_dynamic(each, 2)
        return run(*qkv)

    attend(of_any_length, (2, 4, 10, 32))
    calls.clear()
    with torch.compiler.set_stance("fail_on_recompile"):
        attend(of_any_length, (2, 4, 512, 32))
    assert_predicted(calls, ["flex_attention", "flex_attention_backward"])


def widen(x):
    return (x[..., None] * x[..., None, :32]).sin().sum(-1)


def branch(x):
    return torch.cond(x.sum() > 0, widen, lambda y: y.cos(), (x,))


def loop(x):
    return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, widen(y)), (torch.tensor(0), x))[1]


@torch.library.custom_op("higher_order_memory::halve_", mutates_args=["x"])
def halve_(x: torch.Tensor) -> None:
    x.mul_(0.5)


def written(x):
    halve_(y := x.sin())
    return y


CONTROL = {
    "cond": branch,
    "while_loop": loop,
    "scan": lambda x: scan(lambda carry, row: (widen(carry + row), carry * row), x[0].clone(), x)[1],
    "scan of a light body": lambda x: scan(lambda carry, row: (carry + row, carry * row), x[0].clone(), x)[1],
    "map_impl": lambda x: map_rows(widen, x),
    "map_impl of a light body": lambda x: map_rows(lambda row: row.sin(), x),
    "cond around a loop": lambda x: torch.cond(x.sum() > 0, loop, lambda y: y.cos(), (x,)),
    "associative_scan": lambda x: associative_scan(lambda a, b: a + b, x, 0),
    "auto_functionalized_v2": written,
}


@pytest.mark.parametrize("name", slow_but_for(["cond", "while_loop", "scan", "map_impl"], CONTROL))
def test_control_flow(name):
    if name == "associative_scan" and torch.__version__ < "2.16":
        pytest.skip("older releases have it only on a GPU")
    calls = []
    metered(CONTROL[name], calls)(torch.rand(8, 64, 64))
    assert_predicted(calls, name.split()[:1])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cond", "scan", "map_impl"])
def test_the_gradients_of_control_flow(name):
    calls = []
    metered(CONTROL[name], calls)(torch.rand(8, 64, 64, requires_grad=True)).sum().backward()
    assert_predicted(calls, [name, name])
