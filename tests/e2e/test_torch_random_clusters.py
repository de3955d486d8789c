"""Seeded random arithmetic, reductions and views, in kernels for each target, against eager PyTorch."""

import math
import os
import random

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

from graphkiln.pytorch import compiler
from torch_harness import fused, latest_ops
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server

LEVELS = {"AVX512": 3, "AVX2": 2}
TARGETS = ["x86-64", "x86-64-v3", "x86-64-v4"][: LEVELS.get(torch.backends.cpu.get_cpu_capability(), 1)]
UNARY = [
    torch.tanh,
    torch.sigmoid,
    torch.neg,
    torch.sin,
    torch.erf,
    torch.clone,
    F.softplus,
    lambda x: x * 0.5 + 1,
    lambda x: x.clamp(-1, 1).exp(),
]
BINARY = [torch.add, torch.sub, torch.mul, lambda x, y: x / (y * y + 1)]
SIZES = [1, 2, 2, 3, 4, 4, 5, 6, 7, 16, 17, 33]


def regrouped(x, choose):
    if x.dim() > 1 and choose.random() < 0.5:
        first = choose.randrange(x.dim() - 1)
        return x.flatten(first, first + 1)
    axis = choose.randrange(x.dim())
    return x.unflatten(axis, (2, x.shape[axis] // 2) if x.shape[axis] % 2 == 0 else (1, x.shape[axis]))


def reduced(x, choose):
    axes = choose.sample(range(x.dim()), choose.randint(1, x.dim()))
    if x.numel() == 0:
        return x.sum(axes, True)
    variance = lambda *arguments: torch.var(*arguments[:2], correction=0, keepdim=True)  # noqa: E731
    extremes = [] if x.requires_grad else [torch.amax, torch.amin]  # Rounding decides their ties.
    return choose.choice([torch.sum, torch.mean, variance, *extremes])(x, axes, True)


def broadcasts(x, y):
    return all(a == b or 1 in (a, b) for a, b in zip(reversed(x.shape), reversed(y.shape), strict=False))


def step(values, choose):
    x = choose.choice(values[-3:])
    axis = choose.randrange(x.dim())
    y = choose.choice([y for y in values if broadcasts(x, y) and y.dim() <= x.dim()])
    alike = [y for y in values if y.shape == x.shape and y.dtype == x.dtype]
    return choose.choice(
        [
            *[lambda: choose.choice(UNARY)(x)] * 3,
            *[lambda: choose.choice(BINARY)(x, y)] * 4,
            *[lambda: reduced(x, choose), lambda: x - reduced(x, choose) * 0.1],
            lambda: x.softmax(axis),
            lambda: x.permute(choose.sample(range(x.dim()), x.dim())),
            lambda: regrouped(x, choose),
            lambda: x.flip([]).reshape(x.shape[::-1]) if choose.random() < 0.3 else x.reshape(x.shape[::-1]),
            lambda: x[(slice(None),) * axis + (slice(choose.randint(0, 1), None, choose.randint(1, 2)),)],
            lambda: choose.choice(x.chunk(2, axis)),
            lambda: torch.cat([x, choose.choice(alike)], axis),
            lambda: x.unsqueeze(axis).expand(*x.shape[:axis], 2, *x.shape[axis:]),
        ]
    )()


def random_inputs(seed, dtype, has_edges):
    choose = random.Random(seed)
    shape = [choose.choice(SIZES) for _ in range(choose.randint(1, 4))]
    shape[choose.randrange(len(shape))] = choose.choice([0, 4099, 300, *SIZES]) if len(shape) < 4 else 4
    inputs = []
    for sizes in (shape, [choose.choice([n, 1]) for n in shape], shape):
        order, gap = choose.sample(range(len(sizes)), len(sizes)), choose.choice([1, 1, 2])
        x = torch.randn([sizes[axis] * gap for axis in order], dtype=dtype)
        x = x[(slice(gap - 1, None, gap),) * len(sizes)].permute(
            [order.index(axis) for axis in range(len(sizes))]
        )
        if has_edges and x.numel() > 8:
            x[tuple(map(choose.randrange, sizes))] = choose.choice([math.nan, math.inf, -math.inf])
        inputs.append(x)
    return inputs


def step_along_rows(values, choose):
    """These all join one kernel, with many passes and results."""
    x, y = choose.choice(values[-3:]), choose.choice(values)
    z = choose.choice(UNARY)(x) if choose.random() < 0.4 else choose.choice(BINARY)(x, y)
    return z.mean(-1, keepdim=True) if choose.random() < 0.25 else z


def program_of(seed):
    def program(*inputs):
        choose, values = random.Random(seed), list(inputs)
        for _ in range(12):
            value = (step_along_rows if seed % 11 < 4 else step)(values, choose)
            values += [value] if value.dim() <= 6 and value.numel() < 2**20 else []
        return values[-1] * 3, *choose.choices(values[3:], k=3)

    return program


def observe(function, inputs):
    results = function(*inputs)
    if not inputs[0].requires_grad:
        return results
    weights = [torch.linspace(-1, 2, r.numel()).bfloat16().view(r.shape).to(r.dtype) for r in results]
    return *results, *torch.autograd.grad(results, inputs, weights, materialize_grads=True)


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHKILN_TEST_SEEDS", 33))))
def test_kernels_are_about_as_exact_as_eager(trusted, monkeypatch, seed):
    monkeypatch.setattr(compiler, "choose_target", lambda *_: TARGETS[seed % len(TARGETS)])
    dtype, has_edges = torch.bfloat16 if seed % 5 == 0 else torch.float32, seed % 4 == 0
    inputs = [x.requires_grad_(seed % 2 == 1) for x in random_inputs(seed, dtype, has_edges)]
    is_dynamic = seed % 7 < 2
    traced = make_fx(program_of(seed), tracing_mode="symbolic" if is_dynamic else "real")(*inputs)
    actual = observe(fused(traced, trusted, fullgraph=True, dynamic=is_dynamic), inputs)
    assert "kernel" in latest_ops(trusted) or not all(result.numel() for result in actual)
    exact = observe(program_of(seed), [x.double() for x in inputs])
    for ours, theirs, truth in zip(actual, observe(program_of(seed), inputs), exact, strict=True):
        is_finite = truth.isfinite()
        torch.testing.assert_close(ours.where(~is_finite, 0), theirs.where(~is_finite, 0), equal_nan=True)
        ours_off, theirs_off, size = (x[is_finite].norm() for x in (ours - truth, theirs - truth, truth))
        assert ours_off <= 4 * theirs_off + 8 * torch.finfo(dtype).eps * (size + math.sqrt(truth.numel()))
