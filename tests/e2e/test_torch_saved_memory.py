"""Between the passes, a job may change any memory that eager mode's backward pass would not read."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from torch_harness import assert_near, compiled, fused, latest_ops, smallest_budget
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server


def masked_attention(weight, mask):
    heads = weight.view(1, 8, 256, 32)
    return (heads @ heads.mT / 64 + mask).softmax(-1) @ heads


def with_returned_mask(weight, x):
    mask = x.cumsum(1)
    return masked_attention(weight, mask), mask


def chained(weight, bias):
    x = weight.repeat(4, 1)
    for _ in range(6):
        x = F.linear(x, weight / 16, bias[0]).sin()
    return x


# Each has a learnt [256, 256], and another that eager mode does not save.
PROGRAMS = {
    "scaled": lambda w, x: (x / 255) @ w,
    "activated": lambda w, x: x.relu() @ w,
    "shifted": lambda w, x: F.gelu(w + x[0]),
    "converted": lambda w, x: x.bfloat16() @ w.bfloat16(),
    "cloned": lambda w, x: w @ x.clone(),
    "times_one": lambda w, x: w @ (x * 1),
    "negated_twice": lambda w, x: w * x.neg().neg(),
    "gathered_from_gaps": lambda w, x: w[:, :4] * x[1:, ::64].contiguous().sum(0).cos() * x[:, 1::64].clone(),
    "a_mask": masked_attention,
    "a_returned_mask": with_returned_mask,
    "a_bias": chained,
    "complex": lambda w, x: w * torch.view_as_complex(x.view(256, 128, 2)).conj().abs().repeat(1, 2).exp(),
}


def gradient(function, change):
    torch.manual_seed(0)
    weight, x = torch.randn(256, 256, requires_grad=True), torch.randn(256, 256)
    results = function(weight, x)
    result, *others = results if isinstance(results, tuple) else [results]
    for tensor in (x, *others):
        change(tensor)
    return torch.autograd.grad(result.float().square().sum(), weight)[0]


def within_the_smallest_budget(compile_it, function):
    budget = smallest_budget(lambda options: gradient(compile_it(function, options=options), torch.zero_))
    return compile_it(function, options={"memory_budget": budget})


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("mode", ["kernels", "no_kernels", "budget"])
def test_an_input_that_eager_does_not_save_may_change(trusted, name, mode):
    function = PROGRAMS[name]
    compile_it = functools.partial(compiled if mode == "no_kernels" else fused, server=trusted)
    run = within_the_smallest_budget(compile_it, function) if mode == "budget" else compile_it(function)
    expected = gradient(function, torch.zero_)
    for change in (torch.zero_, lambda x: x.numpy().fill(7)):
        assert_near(gradient(run, change), expected, 1e-2 if name == "converted" else 1e-3)


def test_the_part_that_eager_does_not_save_may_change(trusted):
    def function(w, x):
        return w[:128] * x[:128] + w[128:] * x[128:].relu()

    def change(x):
        x.data[128:] = 1

    assert_near(gradient(fused(function, trusted), change), gradient(function, change))


@pytest.mark.oldest_torch
def test_only_what_is_saved_is_copied(trusted):
    gradient(fused(lambda w, x: w * x.sum(0).exp(), trusted), torch.zero_)
    assert "snapshot" not in latest_ops(trusted)
    gradient(within_the_smallest_budget(functools.partial(compiled, server=trusted), chained), torch.zero_)
    assert "snapshot" in latest_ops(trusted)
    assert latest_ops(trusted).count("addmm") > 6


def test_a_checkpointed_region_reads_its_inputs_again(trusted):
    def function(w, x):
        return checkpoint(PROGRAMS["activated"], w, x, use_reentrant=False)

    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        gradient(fused(function, trusted), torch.zero_)
    assert "snapshot" not in latest_ops(trusted)
