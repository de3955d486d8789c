"""The tiled attention kernels, for `scaled_dot_product_attention` and for attention that is written out."""

import functools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from torch_harness import (
    assert_as_exact_as_eager,
    assert_near,
    assert_same,
    fused,
    latest_ops,
    threads,
    with_gradients,
)
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server

LENGTH = 53  # More than a block of queries, and no whole number of tiles.
PLACES = torch.arange(LENGTH)
SEES = PLACES[:, None] >= PLACES
PADDING = (torch.tensor([LENGTH, 20])[:, None] > PLACES)[:, None, None]
sdpa = F.scaled_dot_product_attention


def hiding(value, whole_row=False):
    return torch.zeros(LENGTH, LENGTH).masked_fill(~SEES | (PLACES[:, None] == 4) & whole_row, value)


CAUSAL, BURIED, EMPTIED = hiding(-math.inf), hiding(torch.finfo().min, True), hiding(-math.inf, True)


def attend(q, k, v, adjust=lambda scores: scores, after=lambda weights: weights):
    return after(adjust(q @ k.mT * 0.3).softmax(-1)) @ v


def rounded(x, factor=1):
    """Whole numbers, whose scores are exact in any order of summing."""
    return x + (x.round() * factor - x).detach()


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return gradient * 2


def operands(length=LENGTH, features=10):
    return torch.randn(3, 2, length, 3, features).transpose(2, 3)


def is_tiled(server):
    ops = latest_ops(server)
    return "attention" in ops and "attention_backward" in ops and "product" not in ops


def assert_like_eager(run, function, *inputs):
    actual, expected = (with_gradients(f, *inputs) for f in (run, function))
    assert_near([x.contiguous() for x in actual], [x.contiguous() for x in expected], 1e-5)


TILED = {
    "divided": lambda q, k, v: (q @ k.mT / 4).softmax(-1) @ v,
    "causal": lambda q, k, v: attend(q, k, v, lambda s: CAUSAL + s),
    "a_row_hidden_by_a_large_number": lambda q, k, v: attend(q, k, v, lambda s: s + BURIED),
    "a_row_of_minus_infinity": lambda q, k, v: attend(q, k, v, lambda s: s + EMPTIED),
    "filled_and_then_scaled": lambda q, k, v: attend(
        q, k, v, lambda s: s.masked_fill(~SEES | (PLACES[:, None] == 4), -1e9) / 2
    ),
    "added_and_then_scaled": lambda q, k, v: attend(q, k, v, lambda s: (s - 0 + PLACES / 9) * -2),
    "chosen_and_padded": lambda q, k, v: attend(
        q, k, v, lambda s: torch.where(SEES, s, -1e30) + ~PADDING * -1e4
    ),
    "large_scores": lambda q, k, v: (rounded(q, 64) @ rounded(k).mT + hiding(-300.0)).softmax(-1) @ v,
    "overlapping_queries": lambda q, k, v: attend(q[0].flatten(1)[:, :40].unfold(1, 10, 1), k[0], v[0]),
    "repeated_keys": lambda q, k, v: attend(q, k[:, :, :1].expand_as(k) + k, v[:1, :1].expand_as(v)),
    "features_with_gaps": lambda q, k, v: attend(q[..., ::2], k[..., 1::2], v[..., ::3]),
    "one_feature": lambda q, k, v: attend(q[..., :2], k[..., :2], v[..., :1]),
    "two_in_a_row": lambda q, k, v: attend(attend(q, k, v), v, k),
    "fixed_keys": lambda q, k, v: attend(q, k.detach(), v),
    "only_values_learn": lambda q, k, v: attend(q.detach(), k.detach(), v),
    "a_bias_for_each_query": lambda q, k, v: attend(q, k, v, lambda s: s + v[..., :1] * k[..., :1].mT),
    "sdpa_causal_with_fewer_keys": lambda q, k, v: sdpa(q, k[:, :, :30], v[:, :, :30], is_causal=True),
    "sdpa_grouped_and_padded": lambda q, k, v: sdpa(
        q, k[:, :1], v[:, :1], PADDING, scale=0.5, enable_gqa=True
    ),
    "sdpa_a_row_of_minus_infinity": lambda q, k, v: sdpa(q, k, v, EMPTIED),
    "sdpa_a_hole": lambda q, k, v: sdpa(q, k, v, ((PLACES < 3) | (PLACES > 48))[None]),
}
WRITTEN_OUT = {
    "over_the_other_axis": lambda q, k, v: (q @ k.mT).softmax(-2) @ v,
    "weights_that_are_read_again": lambda q, k, v: (p := (q @ k.mT).softmax(-1)) @ v + p.square().sum(),
    "a_scaled_gradient": lambda q, k, v: attend(q, k, v, after=Doubled.apply),
    "one_query": lambda q, k, v: attend(q[:, :, :1], k, v),
}


@pytest.mark.parametrize("name", TILED | WRITTEN_OUT)
def test_results_and_gradients(trusted, name):
    function = (TILED | WRITTEN_OUT)[name]
    assert_like_eager(fused(function, trusted), function, *operands())
    assert is_tiled(trusted) == (name in TILED)


@pytest.mark.oldest_torch
@pytest.mark.parametrize("shape", [(3, LENGTH, LENGTH), (2, 1, 1, LENGTH)])
def test_a_learnt_bias_gets_its_gradient(trusted, shape):
    def function(q, k, v, bias):
        return sdpa(q, k, v, bias + EMPTIED) + attend(
            q, k, v, lambda s: (s + bias).masked_fill(~SEES, -math.inf)
        )

    assert_like_eager(fused(function, trusted), function, *operands(), torch.randn(shape))
    assert is_tiled(trusted)


def test_the_gradient_of_a_buried_row_is_that_of_the_formula(trusted):
    """PyTorch's own op loses it, since it remembers the row by one logarithm."""
    assert_like_eager(
        fused(lambda q, k, v: sdpa(q, k, v, BURIED, scale=0.3), trusted),
        lambda q, k, v: attend(q, k, v, lambda s: s + BURIED),
        *operands(),
    )


@pytest.mark.parametrize("spoilt", range(4))
def test_nan_spreads_from_behind_a_mask(trusted, spoilt):
    def function(q, k, v, mask):
        return attend(q, k, v, lambda s: s + mask.detach())

    inputs = [*operands(), CAUSAL.clone()]
    inputs[spoilt][..., -1 if spoilt < 3 else 0, -1] = math.nan
    assert_like_eager(fused(function, trusted), function, *inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_as_exact_as_eager_mode(trusted, dtype):
    def function(q, k, v):
        wide = torch.promote_types(q.dtype, torch.float32)
        return (q @ k.mT / 8).softmax(-1, dtype=wide).to(q.dtype) @ v + sdpa(q, k, v, is_causal=True)

    inputs = (2 * operands(300, 64)).to(dtype)
    runs = ((fused(function, trusted), inputs), (function, inputs), (function, inputs.double()))
    assert_as_exact_as_eager(*(with_gradients(run, *given) for run, given in runs))
    assert is_tiled(trusted)


def test_dropout_under_autocast(trusted):
    """Its forward products are in float32, and its backward ones are traced in bfloat16."""
    inputs = operands().bfloat16()
    with torch.autocast("cpu"):
        results = [
            with_gradients(fused(dropping, trusted, options), *inputs)
            for options in ({"disable": ["attention"]}, {})
            if torch.manual_seed(1)
        ]
    assert_near(*([each.contiguous() for each in result] for result in results), 2e-2)
    assert is_tiled(trusted)


def dropping(q, k, v):
    return sdpa(q, k, v, PADDING, dropout_p=0.3, scale=0.3)


@pytest.mark.oldest_torch
@pytest.mark.parametrize(
    "function",
    [
        dropping,
        lambda q, k, v: attend(
            q, k, v, lambda s: s.masked_fill(~PADDING, -math.inf), lambda p: F.dropout(p, 0.3)
        ),
        functools.partial(checkpoint, dropping, use_reentrant=False),
    ],
    ids=["sdpa", "written_out", "checkpointed"],
)
def test_dropout_is_its_own_mask_put_through_the_formula(trusted, function):
    def seeded(*inputs):
        torch.manual_seed(5)
        return run(*inputs)

    run, (q, k, v) = fused(function, trusted), operands(features=LENGTH)
    # With these values, the result is the matrix of weights.
    kept = with_gradients(seeded, q, k, v.clone().copy_(torch.eye(LENGTH)))[0] != 0
    assert kept[0].float().mean().item() == pytest.approx(0.7, abs=0.02)
    assert not kept[0, 0].equal(kept[0, 1])
    assert_like_eager(
        seeded,
        lambda q, k, v: attend(
            q, k, v, lambda s: s.masked_fill(~PADDING, -math.inf), lambda p: p * kept / 0.7
        ),
        *(q, k, v),
    )
    assert is_tiled(trusted)


def test_symbolic_sizes_and_any_number_of_threads(trusted):
    def function(q, k, v, bias):
        return sdpa(q, k, v, bias, scale=0.4) + sdpa(q, k, v, is_causal=True)

    run = fused(function, trusted, dynamic=True)
    for length in (40, 2, 401):
        inputs = *operands(length), torch.randn(length, length).masked_fill(torch.rand(length) < 0.9, -1e4)
        assert_like_eager(run, function, *inputs)
        assert is_tiled(trusted)
    with threads(1):
        alone = with_gradients(run, *inputs)
    with threads(3):
        assert_same(with_gradients(run, *inputs), alone)


def test_keys_that_the_job_gets_too(trusted):
    def function(q, k, v):
        k, v = k * 2, v * 2
        return sdpa(q, k, v) + attend(q, k, v), k, v

    run = fused(function, trusted)
    assert_like_eager(lambda *inputs: sum(run(*inputs)), lambda *inputs: sum(function(*inputs)), *operands())
    assert is_tiled(trusted)


def test_the_logarithms_of_another_call_are_respected(trusted):
    """As ring attention gives them, for a softmax over more keys than these."""

    def function(q, k, v):
        result, logs = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v)
        backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
        return [each.contiguous() for each in (logs, *backward(v, q, k, v, result, logs + 1, 0.0, False))]

    inputs = operands()
    assert_near(fused(function, trusted)(*inputs), function(*inputs))


def test_the_portable_target(trusted, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
    function = TILED["chosen_and_padded"]
    assert_like_eager(fused(function, trusted), function, *operands())
    assert is_tiled(trusted)
