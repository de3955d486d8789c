"""The tiled kernels for products and for the gradients of depthwise convolutions."""

import math

import pytest
import torch
import torch.nn.functional as F

from budget_harness import peaks_of
from graphkiln.pytorch.runtime import products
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


@pytest.fixture(name="layer", params=["by_rows", "by_columns"])
def padded_layer(request):
    """Three in four rows have no gradient, so the kernel takes the backward products on any processor."""

    def layer(x, w, b):
        result = F.linear(x, w, b) if request.param == "by_rows" else torch.addmm(b, x, w.t().contiguous())
        return result[::4]

    return layer


def operands(rows, features, columns):
    return torch.randn(rows, features), torch.randn(columns, features), torch.randn(2 * columns)[::2]


def test_products_of_any_size_are_as_exact_as_eager_mode(trusted, layer):
    run = fused(layer, trusted, dynamic=True)
    for sizes in ((1601, 130, 213), (67, 777, 65), (64, 65, 401), (5, 300, 2)):
        inputs = operands(*sizes)
        runs = ((run, inputs), (layer, inputs), (layer, [each.double() for each in inputs]))
        assert_as_exact_as_eager(*(with_gradients(function, *given) for function, given in runs))


def test_skipped_rows_spare_the_library_and_still_spread_nan(trusted, layer):
    run, (x, w, b) = fused(layer, trusted), operands(400, 300, 200)
    with_gradients(run, x, w, b)
    with torch.profiler.profile() as profile:
        first = with_gradients(run, x, w, b)
    assert (
        sum(
            event.name in ("aten::mm", "aten::addmm", "mkldnn::_linear_pointwise")
            for event in profile.events()
        )
        <= 1
    )
    with threads(3):
        assert_same(with_gradients(run, x, w, b)[1:], first[1:])
    x[1, 2], w[3, 4] = math.inf, math.nan
    assert_near(with_gradients(run, x, w, b), with_gradients(layer, x, w, b))


def test_a_large_transposed_operand_is_never_copied_whole():
    left, right = torch.randn(2048, 8200).t(), torch.randn(2048, 256)
    [peak] = peaks_of(lambda: products.multiply(b"", left, right), 1)
    assert peak < left.nbytes / 2
    assert_near(products.multiply(b"", left, right), left @ right)


def test_the_library_takes_what_the_kernel_declines(trusted, monkeypatch):
    monkeypatch.setattr(products, "_is_amd_with", lambda _: False)
    inputs = operands(401, 301, 201)
    actual = with_gradients(fused(lambda x, w, b: F.linear(x, w, b), trusted), *inputs)
    assert_near(actual, with_gradients(F.linear, *inputs), 1e-4)


@pytest.mark.parametrize(
    ("channels", "taps", "settings", "learns"),
    [
        (77, (3, 3), {"padding": 1}, "xw"),
        (32, (5, 2), {"stride": (3, 2), "padding": (6, 1), "dilation": (2, 3)}, "xw"),
        (40, (1, 1), {"stride": 2}, "x"),
        (40, (7, 7), {}, "w"),
    ],
)
def test_depthwise_gradients(trusted, channels, taps, settings, learns):
    def function(x, w, b):
        x, w = x if "x" in learns else x.detach(), w if "w" in learns else w.detach()
        return F.conv2d(x.transpose(2, 3), w.transpose(2, 3), b, groups=channels, **settings).contiguous()

    run = fused(function, trusted)
    for images, side in ((3, 17), (2, 22)):
        inputs = (
            torch.randn(images, channels, side, 19),
            torch.randn(channels, 1, *taps[::-1]),
            torch.randn(channels),
        )
        assert_near(
            *([each.contiguous() for each in with_gradients(f, *inputs)] for f in (run, function)), 1e-4
        )
        assert "depthwise_backward" in latest_ops(trusted)
