"""A head and its loss as one, and the tangents of results that the job does not differentiate."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from torch_harness import assert_as_exact_as_eager, assert_near, fused, latest_ops, with_gradients
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server

CLASSES = 6403  # More than one tile.
WEIGHTS = torch.linspace(0.5, 2, CLASSES)


def operands(length=50, features=64):
    return torch.randn(2, length, features), torch.randn(CLASSES, features) / 4, torch.randn(CLASSES)


def labels_for(x):
    labels = torch.randint(CLASSES, x.shape[:-1], generator=torch.Generator().manual_seed(1))
    labels[0, 0], labels[0, 1], labels[1, x.shape[1] // 2 :] = 0, CLASSES - 1, -100
    return labels


def flat_loss(logits, labels, **settings):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), **settings)


def is_joined(server):
    ops = latest_ops(server)
    return "head_loss" in ops and "head_loss_backward" in ops


JOINED = {
    "plain": lambda x, w, b, y: flat_loss(F.linear(x, w), y),
    "shifted": lambda x, w, b, y: flat_loss(F.linear(x, w, b)[:, :-1].float(), y[:, 1:], reduction="sum"),
    "a_bias_that_is_added": lambda x, w, b, y: flat_loss(x @ w.t() + b, y),
    "smoothed": lambda x, w, b, y: flat_loss(F.linear(x, w, b), y, label_smoothing=0.2),
    "weighted_smoothed_and_unreduced": lambda x, w, b, y: flat_loss(
        F.linear(x, w, b), y, weight=WEIGHTS, label_smoothing=0.2, reduction="none"
    ),
    "a_frozen_head": lambda x, w, b, y: flat_loss(F.linear(x, w.detach()), y, weight=WEIGHTS),
    "a_probe_by_columns": lambda x, w, b, y: flat_loss(
        x.detach() @ (w.t().contiguous()), y.abs(), ignore_index=100
    ),
    "forbidden_classes": lambda x, w, b, y: flat_loss(
        F.linear(x, w, b.masked_fill(WEIGHTS < 1.95, -math.inf)), y * 0 + CLASSES - 2
    ),
    "logits_that_count_too": lambda x, w, b, y: (
        flat_loss(z := F.linear(x, w, b), y) + z[0].logsumexp(-1).square().mean()
    ),
    "classes_in_the_middle": lambda x, w, b, y: F.cross_entropy(
        F.linear(x, w, b).transpose(1, 2), y, WEIGHTS
    ),
    "gathered_by_hand": lambda x, w, b, y: F.linear(x, w).log_softmax(-1).gather(-1, y.abs()[..., None]),
}
APART = {
    "a_class_that_the_sum_decides": lambda x, w, b, y: (p := F.linear(x, w).log_softmax(-1)).gather(
        -1, (p.sum(-1, True) < 0).long()
    ),
    "capped_logits": lambda x, w, b, y: flat_loss(F.linear(x, w).tanh(), y),
    "log_probabilities_that_count_too": lambda x, w, b, y: (
        F.nll_loss(p := F.linear(x, w).flatten(0, 1).log_softmax(-1), y.flatten()) + (p.exp() * p).mean()
    ),
}


@pytest.mark.parametrize("name", JOINED | APART)
def test_losses_and_gradients(trusted, name):
    inputs, function = operands(), (JOINED | APART)[name]
    labels, run = labels_for(inputs[0]), fused(function, trusted)
    assert_near(*(with_gradients(lambda *given, f=f: f(*given, labels), *inputs) for f in (run, function)))
    assert is_joined(trusted) == (name in JOINED)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_as_exact_as_eager_mode_with_large_logits(trusted, dtype):
    x, w, b = operands()
    inputs, labels = [each.to(dtype) for each in (x, w, b - 60)], labels_for(x)

    def function(x, w, b):
        logits = F.linear(x, w, b)
        return flat_loss(logits.to(torch.promote_types(x.dtype, torch.float32)), labels, label_smoothing=0.1)

    runs = (
        (fused(function, trusted), inputs),
        (function, inputs),
        (function, [each.double() for each in inputs]),
    )
    assert_as_exact_as_eager(*(with_gradients(run, *given) for run, given in runs))
    assert is_joined(trusted)


def language_model(x, w, labels):
    logits = F.linear(x, w)
    return flat_loss(logits[:, :-1], labels[:, 1:]), logits


def swap_two_classes(loss, logits):
    logits.data[..., [3, 7]] = logits.data[..., [7, 3]]
    return loss


def free_them(loss, logits):
    logits.untyped_storage().resize_(0)
    return loss


USES_OF_LOGITS = {
    "none": lambda loss, logits: loss,
    "both": lambda loss, logits: loss + logits[1, :, :9].square().mean(),
    "only_those": lambda loss, logits: logits[:, -1, 10:].sum(),
    "changed_in_place": lambda loss, logits: loss + logits[..., :9].mul_(2).mean(),
    "changed_behind_autograd": swap_two_classes,
    "freed": free_them,
}


@pytest.mark.oldest_torch
def test_logits_that_are_a_result(trusted):
    x, w, _ = operands(100)
    x[..., 0], w[9] = 1, torch.eye(64)[0] * -1e9  # So large a logit must hide no change to the others.
    labels, run = labels_for(x), fused(language_model, trusted)
    for use in USES_OF_LOGITS.values():
        steps = (lambda x, w, f=f, use=use: use(*f(x, w, labels)) for f in (run, language_model))
        assert_near(*(with_gradients(step, x, w) for step in steps))
    assert is_joined(trusted)


def largest_allocations(step):
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = [each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"]
    sizes = [each.nbytes() for each in sorted(events, key=lambda each: each.start_ns())]
    # A kernel that leaves a product to the library frees the result's memory at once, untouched.
    return sorted(size for size, following in itertools.pairwise(sizes) if following != -size)[-2:]


@pytest.mark.parametrize("returns_logits", [False, True])
def test_nothing_else_is_as_large_as_the_logits(trusted, returns_logits):
    x, w, _ = (each.requires_grad_() for each in operands(600))
    labels, logits = labels_for(x), 2 * 600 * CLASSES * 4
    run = fused(lambda: language_model(x, w, labels)[: 1 + returns_logits], trusted)
    run()[0].backward()
    second, first = largest_allocations(lambda: run()[0].backward())
    assert second < logits / 4
    assert first == logits if returns_logits else first < logits / 4


def test_symbolic_sizes_bad_labels_and_none_that_count(trusted):
    def function(x, w, labels):
        return language_model(x, w, labels)[0]

    run = fused(function, trusted, dynamic=True)
    for length, counts in ((60, True), (7, True), (7, False)):
        x, w, _ = operands(length)
        labels = labels_for(x) if counts else torch.full([2, length], -100)
        steps = (lambda x, w, f=f, labels=labels: f(x, w, labels) for f in (run, function))
        assert_near(*(with_gradients(step, x, w) for step in steps))
        assert is_joined(trusted)
    for label in (-1, CLASSES):
        with pytest.raises(IndexError, match="out of range"):
            run(x.requires_grad_(), w.requires_grad_(), labels * 0 + label)


def test_results_keep_their_history_and_an_unused_one_gives_zeros(trusted):
    def function(x, y):
        large = x + 1
        return y.sum(), large, (shown := x.t() * 2), shown[0]

    def step(run):
        x, y = torch.ones(1100, 1000, requires_grad=True), torch.ones(3, requires_grad=True)
        small, large, shown, row = run(x, y)
        unused = torch.autograd.grad(small, x, retain_graph=True, materialize_grads=True)[0].add_(1)
        large.mul_(3), shown.mul_(5)
        return unused.contiguous(), *(
            each.contiguous() for each in torch.autograd.grad(large[1].sum() + row.sum() + small, (x, y))
        )

    assert_near(step(fused(function, trusted)), step(function))


def test_an_unused_result_under_compiled_autograd_and_with_gradients_switched_on_inside(trusted):
    def function(x):
        with torch.enable_grad():
            return x.sum(), x.sin()

    x = torch.ones(1100, 1000, requires_grad=True)
    with torch.no_grad():
        small, _ = fused(function, trusted)(x)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        small.backward()
    assert x.grad.equal(torch.ones_like(x))
