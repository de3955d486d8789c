"""Each op that kernels cover, forward and backward, against eager PyTorch."""

import logging
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from formula_cases import EDGES, ELEMENTWISE, OTHERS, observe, with_gradients
from torch_harness import assert_near, assert_same, fused, latest_ops
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server


def left_unfused(caplog):
    return {
        record.args[1].removeprefix("aten::") for record in caplog.records if "stay unfused" in record.msg
    }


@pytest.mark.parametrize("family", ELEMENTWISE)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_elementwise_ops_on_every_pair_of_edges(trusted, caplog, family, dtype):
    numbers = torch.tensor([*EDGES, *torch.randn(15).mul(2).tolist()], dtype=dtype)
    inputs = [x.contiguous() for x in torch.meshgrid(numbers, numbers, indexing="ij")]
    count, function = with_gradients(ELEMENTWISE[family], *inputs)
    with caplog.at_level(logging.INFO, "graphkiln"):
        actual = observe(fused(function, trusted, fullgraph=True), inputs * count)
    tolerance = 2e-6 if dtype is torch.float32 else 1e-2
    for index, (ours, theirs) in enumerate(zip(actual, observe(function, inputs * count), strict=True)):
        if index >= count:  # PyTorch's vector and scalar loops disagree on the slope at NaN.
            ours, theirs = (x.where(~inputs[0].isnan(), 0) for x in (ours, theirs))
        torch.testing.assert_close(
            ours,
            theirs,
            rtol=tolerance,
            atol=tolerance,
            equal_nan=True,
            msg=lambda m, i=index: f"result {i} of {count}: {m}",
        )
    assert not left_unfused(caplog)


@pytest.mark.parametrize("family", OTHERS)
def test_other_ops(trusted, caplog, family):
    inputs = torch.randn(2, 5, 6, 7, 34)
    with caplog.at_level(logging.INFO, "graphkiln"):
        actual = observe(fused(OTHERS[family], trusted, fullgraph=True), inputs)
    assert_near(actual, observe(OTHERS[family], inputs), 1e-2 if family == "conversions" else 2e-5)
    assert not left_unfused(caplog)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy(trusted, caplog, reduction):
    classes = torch.tensor([3, 0, 36, 7, 7, 20])

    def losses(x, weights):
        options = {"reduction": reduction, "ignore_index": 7}
        return F.cross_entropy(x, classes, weights[0].detach().abs(), **options), F.cross_entropy(
            x, classes.where(classes != 7, -100), reduction=reduction
        )

    inputs = torch.randn(2, 6, 37)
    with caplog.at_level(logging.INFO, "graphkiln"):
        assert_near(observe(fused(losses, trusted), inputs), observe(losses, inputs))
    assert "nll_loss_backward" not in left_unfused(caplog)


def test_a_value_that_waits_in_a_result_is_read_before_that_is_stored(trusted):
    def function(x, y):
        logs = x.log_softmax(-1)
        return logs, (y.exp() * (y - logs)).sum(-1)

    inputs = torch.randn(2, 3, 20)
    assert_near(fused(function, trusted)(*inputs), function(*inputs))


def test_long_sums_and_large_means_stay_exact(trusted):
    def statistics(x):
        return x.sum(0), x.var(0), x.t().contiguous().var(1), x.mean()

    x = torch.randn(300_000, 3) + torch.tensor([0.1, 1e3, 1e7])
    for ours, exact in zip(fused(statistics, trusted)(x), statistics(x.double()), strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=3e-7, atol=0)


def test_any_byte_but_zero_is_true(trusted):
    def function(x, mask):
        layouts = mask, mask.t().contiguous().t(), mask[:, :1], mask[:1, :1], mask.flatten()[::37]
        return [(x[0, 0] * each, x[0, 0] + each, each.float().sum(), each == each[0]) for each in layouts]

    x, mask = torch.randn(20, 37), (torch.randint(256, (20, 37)) * (torch.rand(20, 37) < 0.7)).byte()
    mask[0, 0] = 255
    assert_near(fused(function, trusted)(x, mask.view(torch.bool)), function(x, mask != 0))


@pytest.mark.parametrize(
    ("name", "ulps"), [("exp", 1.5), ("expm1", 2), ("tanh", 3), ("erf", 2.5), ("log1p", 5)]
)
def test_elementary_functions_are_right_for_floats_of_every_size(trusted, name, ulps):
    x = torch.arange(-(2**31), 2**31, 4099).int().view(torch.float32)
    x = torch.cat([x, torch.tensor([0, -0.0, 1, -1, 88.72283, 88.72284, -103.9, math.inf, -math.inf])])
    function = getattr(torch, name)
    ours, exact = fused(lambda x: function(x) * 1, trusted)(x), function(x.double())
    assert name not in latest_ops(trusted)
    is_finite = exact.float().isfinite()
    assert_same(ours[~is_finite], exact.float()[~is_finite])
    ours, exact = ours[is_finite], exact[is_finite]
    ulp = torch.ldexp(torch.ones_like(exact), torch.frexp(exact.abs().clamp(2**-126)).exponent - 24)
    assert ((ours - exact) / ulp).abs().max() <= ulps
    assert torch.equal(ours.signbit(), exact.signbit())


def test_bounded_functions_stay_within_one(trusted):
    def function(x):
        return x.sin(), x.cos(), (x * 0.05).tanh(), (x * 0.02).erf()

    peaks = torch.arange(-200, 200)[:, None] * (math.pi / 2) + torch.linspace(-1e-3, 1e-3, 2000)
    results = fused(function, trusted)(peaks)
    assert [result.abs().max().item() for result in results] == [1] * 4
    assert_near(results, function(peaks))


@pytest.mark.parametrize("scale", [1e-38, 1e-24, 1e20, 3e38])
def test_a_deviation_holds_where_its_square_does_not(trusted, scale):
    def function(x):
        return x.std(1), x.std(0, correction=0), x.std()

    x = (torch.rand(40, 64) * 2 - 1).pow(0.2).nan_to_num(-1).mul(scale)
    for ours, exact in zip(fused(function, trusted)(x), function(x.double()), strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=1e-6, atol=0)


def test_a_batch_norm_of_huge_values(trusted):
    def function(x):
        return F.batch_norm(x, None, None, training=True)

    x = torch.randn(8, 5, 33) * 1e20
    assert_near(fused(function, trusted)(x), function(x.double()).float())


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_exponent_that_float32_does_not_hold(trusted, dynamic):
    def function(x, exponent):
        return x**exponent, x ** float(2**24 + 1), x ** (2 + 1e-9), x**1e300, x ** torch.tensor(2**24 + 1)

    x = torch.tensor([-1.0, 1, -0.5, 0])
    assert_near(fused(function, trusted, dynamic=dynamic)(x, 2**24 + 1), function(x, 2**24 + 1))


def test_traced_types_are_eagers_over_opinfo():
    script, samples = (
        Path(__file__).with_name("opinfo_check.py"),
        os.environ.get("GRAPHKILN_TEST_SAMPLES", "1"),
    )
    said = subprocess.check_output([sys.executable, script, samples], text=True)
    assert re.fullmatch(r"\d{4,} calls checked\n", said)


@pytest.mark.oldest_torch
@pytest.mark.parametrize("dynamic", [False, True])
def test_norms_have_eagers_statistics_and_strides(trusted, dynamic):
    def function(x, y):
        narrow, weight = (x + 30).bfloat16(), y[0, 0, :6, 0]
        over_time = F.batch_norm(x[0].permute(1, 0, 2), None, None, training=True)
        return [
            F.group_norm(narrow, 2, weight, weight),
            F.layer_norm(narrow, [34], y[1, 0, 0], y[1, 1, 0]),
            *(over_time.relu(), over_time.permute(1, 0, 2).contiguous(), over_time.reshape(-1)),
        ]

    inputs = torch.randn(2, 5, 6, 7, 34)
    assert_near(observe(fused(function, trusted, dynamic=dynamic), inputs), observe(function, inputs), 1e-2)


def test_overlapping_windows_keep_eagers_strides(trusted):
    def function(x):
        return x.unfold(0, 5, 1) * 2, (x.unfold(0, 5, 1) + 1).view(-1), x.unfold(0, 3, 2).t().sin()

    x = torch.randn(9)
    assert_near(fused(function, trusted)(x), function(x))


def test_integers_are_promoted_to_the_default_dtype_of_the_moment(trusted):
    def function(x):
        return (x * 1.5).cos()

    try:
        for dtype in (torch.bfloat16, torch.float64, torch.float32):
            torch.set_default_dtype(dtype)
            assert_near(fused(function, trusted)(torch.arange(9)), function(torch.arange(9)), 1e-2)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_norm_over_one_channel_leads_a_convolution_to_eagers_format(trusted):
    def function(x, weight):
        return F.conv2d(F.layer_norm(x.permute(0, 3, 1, 2), [4]), weight)

    inputs = torch.randn(3, 3, 4, 1), torch.randn(3, 1, 2, 3)
    assert_near(fused(function, trusted)(*inputs), function(*inputs))
