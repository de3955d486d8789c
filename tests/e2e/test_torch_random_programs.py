"""Seeded random programs of views, copies, writes and arithmetic, against aot_eager."""

import os
import random

import pytest
import torch
from torch._dynamo.backends.debugging import aot_eager
from torch.fx.experimental.proxy_tensor import make_fx

from graphkiln.pytorch.backend import backend
from torch_harness import assert_near, assert_same, sharing
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server

UNARY = [
    *(
        torch.t,
        torch.clone,
        torch.neg,
        torch.relu,
        torch.abs,
        torch.detach,
        torch.rand_like,
        torch.Tensor.contiguous,
    ),
    lambda x: x * 1,
    lambda x: x - 0,
    lambda x: x + 0.0,
    lambda x: x / 1,
    lambda x: x.reshape(-1).reshape(2, 8).reshape(4, 4),
    lambda x: x.unsqueeze(0).transpose(1, 2)[0],
    lambda x: x[:, :].expand(4, 4),
    lambda x: x[:1].expand(4, 4),
    lambda x: x[1].expand(4, 4),
    lambda x: torch.cat(x.split(2)[::-1]),
    lambda x: x.max(0, keepdim=True).values + x,
    lambda x: torch.ones(4, 4),
    lambda x: torch.arange(16.0).view(4, 4),
]
BINARY = [torch.add, torch.mul, torch.sub, torch.mm]


def random_program(seed):
    def program(*inputs):
        choose = random.Random(seed)
        values = list(inputs)
        for _ in range(14):
            x, y = choose.choice(values[-4:]), choose.choice(values)
            draw = choose.random()
            if draw < 0.06 and 0 not in y.stride() and not y.requires_grad:
                y.mul_(2)
            elif draw < 0.3:
                values += [op(*pair) for op in [choose.choice(BINARY)] for pair in ((x, y), (y, x))]
            else:
                op = choose.choice(UNARY)
                values += [op(x), op(choose.choice([x, op(x)]))]
        return (values[-1], *choose.choices(values, k=3))

    return program


def observe(seed, compile_it):
    torch.manual_seed(seed)
    seen = []
    run = None
    for _ in range(2):
        inputs = [torch.randn(4, 4, requires_grad=seed % 2 == 0), torch.randn(4, 4).t()]
        copies = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
        run = run or compile_it(make_fx(random_program(seed))(*copies), copies)
        results = run(*inputs)
        if losses := [result.sum() for result in results if result.requires_grad]:
            seen += torch.autograd.grad(losses, inputs[0], materialize_grads=True)
        seen += [*inputs, *results]
    return seen


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHKILN_TEST_SEEDS", 20))))
@pytest.mark.parametrize("fusion", [False, True])
def test_values_layouts_and_shared_memory(trusted, seed, fusion):
    try:
        expected = observe(seed, aot_eager)
    except (RuntimeError, AssertionError) as error:
        pytest.skip(f"PyTorch refuses this program: {error}")
    actual = observe(
        seed, lambda *traced: backend(*traced, options={"server": trusted.address, "fusion": fusion})
    )
    (assert_near if fusion else assert_same)(actual, expected)
    assert sharing(actual) == sharing(expected)
