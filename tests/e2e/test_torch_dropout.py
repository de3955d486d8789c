"""Masks that kernels draw: they are random, they repeat when they should, and gradients fit them."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from torch_harness import assert_near, assert_same, fused, latest_ops, train
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server
from torch_models import Stack


def assert_share(events, probability):
    """Within five standard deviations."""
    deviation = math.sqrt(probability * (1 - probability) / events.numel())
    assert abs(events.double().mean().item() - probability) < 5 * deviation


def two_sites(x):
    return F.dropout(x, 0.5), F.dropout(x, 0.5)


@pytest.mark.parametrize("probability", [0.001, 0.1, 0.9])
def test_each_element_is_dropped_with_its_probability(trusted, probability):
    run, x = fused(lambda x: F.dropout(x, probability), trusted), torch.ones(512, 2048)
    result = run(x)
    assert "native_dropout" not in latest_ops(trusted)
    assert_near(result.unique(), torch.tensor([0, 1 / (1 - probability)]))
    for part in (result, result[0::2], result[:, 3::8], result[-64:]):
        assert_share(part == 0, probability)


def test_no_two_places_sites_or_calls_share_bits(trusted):
    run, x = fused(two_sites, trusted), torch.ones(2**20)
    masks = [result != 0 for _ in range(3) for result in run(x)]
    for first, second in itertools.combinations(masks, 2):
        assert_share(first == second, 0.5)
    places = torch.arange(len(x))
    for mask, bit in itertools.product(masks, range(20)):
        assert_share((mask == mask[places ^ (1 << bit)])[places & (1 << bit) == 0], 0.5)
        assert_share(mask == mask.roll(3 * bit + 1), 0.5)
    counts = (masks[0].view(-1, 8) * 2 ** torch.arange(8)).sum(1).bincount().double()
    assert abs(((counts - 512) ** 2 / 512).sum() - 255) < 5 * math.sqrt(2 * 255)  # Chi-squared, of bytes.


def test_the_generators_state_decides_on_any_number_of_threads(trusted):
    run, x, threads = fused(two_sites, trusted), torch.ones(700, 333), torch.get_num_threads()
    run(x)
    state = torch.get_rng_state()
    expected = run(x), run(x)
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            torch.set_rng_state(state)
            assert_same((run(x), run(x)), expected)
    finally:
        torch.set_num_threads(threads)


def block(x, weight):
    dropped = F.dropout(x.tanh(), 0.3)
    return (dropped @ weight).sin(), dropped.detach() != 0


WAYS = {
    "plain": lambda server: fused(block, server),
    "dynamic": lambda server: fused(block, server, dynamic=True),
    "within a budget": lambda server: fused(block, server, {"memory_budget": 2**30}),
    "a checkpoint inside": lambda server: fused(
        lambda *a: checkpoint(block, *a, use_reentrant=False), server
    ),
    "a checkpoint around": lambda server: (
        lambda *a: checkpoint(fused(block, server), *a, use_reentrant=False)
    ),
}


@pytest.mark.parametrize(
    ("way", "dtype"), [*((way, torch.float32) for way in WAYS), ("plain", torch.bfloat16)]
)
def test_the_mask_in_the_plain_formula_gives_results_and_gradients(trusted, way, dtype):
    run = WAYS[way](trusted)
    for x in (
        torch.randn(3, 70, 1, 41, dtype=dtype),
        torch.randn(41, 1, 5, 9, dtype=dtype).permute(3, 2, 1, 0),
    ):
        inputs = (
            (x + 5 * x.sign() / 100).requires_grad_(),
            torch.randn(41, 7, dtype=dtype).div(6).requires_grad_(),
        )
        result, mask = run(*inputs)
        expected = (inputs[0].tanh() * mask * (1 / 0.7) @ inputs[1]).sin()
        assert_share(mask, 0.7)
        actual, expected = ([y, *torch.autograd.grad(y.square().sum(), inputs)] for y in (result, expected))
        assert_near(
            [y.flatten() for y in actual],
            [y.flatten() for y in expected],
            1e-4 if dtype is torch.float32 else 3e-2,
        )


def test_no_mask_is_saved(trusted):
    x, saved = torch.ones(256, 256, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes) or t, lambda t: t):
        result = fused(lambda x: F.dropout(x, 0.2), trusted)(x)
    assert saved == [8]
    assert_same(torch.autograd.grad(result, x, torch.ones_like(x))[0], result.detach())


def test_whole_channels_and_the_ends_of_the_range(trusted):
    def function(x):
        return F.dropout2d(x, 0.25), F.dropout(x, 1.0), F.dropout(x, 0.0), F.dropout(x[:0], 0.5)

    x = torch.ones(64, 64, 3, 2)
    channels, *others = fused(function, trusted)(x)
    assert_same(channels.amin((2, 3)), channels.amax((2, 3)))
    assert_share(channels[..., 0, 0] == 0, 0.25)
    assert_same(others, function(x)[1:])


def test_an_option_keeps_eager_modes_masks(trusted):
    model, batches = Stack(0.3), torch.randn(2, 2, 5, 8)
    actual = train(model, lambda m: fused(m, trusted, {"fallback_random": True}), batches)
    assert_near(actual, train(model, lambda m: m, batches), 1e-4)
