"""Random chains of layers against eager PyTorch, in a job that overwrites all it may between the passes."""

import math
import os

import pytest
import torch

from random_layers import Chain, tidied
from torch_harness import compiled, smallest_budget
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server


def observe(function, inputs, between=lambda: None):
    result = function(*inputs)
    seen = result.detach().clone()
    between()
    learnt = [x for x in inputs if x.requires_grad]
    if not result.requires_grad:
        return result.stride(), [seen]
    weights = torch.linspace(-1, 2, result.numel()).bfloat16().view(result.shape)
    weights = torch.empty_like(result).copy_(weights)  # AOTAutograd lays a gradient out like its tensor.
    return result.stride(), [seen, *torch.autograd.grad(result, learnt, weights, materialize_grads=True)]


def unsaved_inputs(chain):
    saved = set()

    def note(tensor):
        saved.add(tensor.untyped_storage().data_ptr())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        chain(*chain.inputs)
    return [x for x in chain.inputs if x.untyped_storage().data_ptr() not in saved]


def in_double(chain, noise):
    """With noise, each layer is about as inexact as in the chain's own types."""

    def shaken(x):
        return tidied(x + noise * x.detach().abs().max() * torch.randn(x.shape))

    def after_layer(x):
        x = shaken(x)
        if x.requires_grad:
            x.register_hook(shaken)
        return x

    inputs = [
        x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x
        for x in chain.inputs
    ]
    return observe(lambda *inputs: chain(*inputs, after_layer=after_layer), inputs)[1]


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHKILN_TEST_SEEDS", 16))))
def test_results_strides_and_gradients_are_eagers(trusted, seed):
    chain = Chain(seed)
    strides, expected = observe(chain, chain.inputs)
    eps = torch.finfo(torch.bfloat16 if chain.is_mixed else torch.float32).eps
    exact, shaken = in_double(chain, 0), in_double(chain, eps)
    unsaved = unsaved_inputs(chain)

    def overwrite():
        for x in unsaved:
            x.untyped_storage().fill_(0 if x.dtype is torch.bool else 255)

    options = {"fusion": seed % 5 > 0}
    if seed % 4 == 0:
        options["memory_budget"] = smallest_budget(
            lambda tight: compiled(chain, trusted, options | tight)(*chain.inputs)
        )
    run = compiled(chain, trusted, options, fullgraph=True)
    our_strides, actual = observe(run, chain.inputs, overwrite)

    assert all(a == b or n == 1 for a, b, n in zip(our_strides, strides, actual[0].shape, strict=True))
    for ours, theirs, truth, inexact in zip(actual, expected, exact, shaken, strict=True):
        assert ours.dtype == theirs.dtype
        ours_off, theirs_off, noise = ((x - truth).norm() for x in (ours, theirs, inexact))
        floor = 8 * eps * (truth.norm() + math.sqrt(truth.numel()))
        assert ours_off <= 4 * max(theirs_off, noise) + floor, chain.names
