"""Whole layers in kernels: convolutions, layouts other than the traced ones, repeatability."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from graphkiln.pytorch.runtime import kernels
from torch_harness import assert_near, assert_same, fused, latest_ops, planned, threads, train, with_gradients
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server
from torch_models import Stack


class Images(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(channels, 20, 3, 2, 1, bias=False), nn.BatchNorm2d(20), nn.SiLU(), nn.MaxPool2d(2)
        )
        self.branch = nn.Sequential(
            nn.ZeroPad2d(1), nn.Conv2d(20, 20, 3, groups=20), nn.GroupNorm(4, 20), nn.GELU()
        )
        self.gate, self.up = nn.Conv2d(20, 20, 1), nn.ConvTranspose2d(23, 3, 2, 2)

    def forward(self, x):
        x = self.stem(x)
        x = x + self.branch(x) * self.gate(x.mean((2, 3), keepdim=True)).sigmoid()
        x = self.up(torch.cat([x, x[:, :3].tanh()], 1))
        return F.avg_pool2d(F.interpolate(x, scale_factor=2), 2).view(len(x), -1)


@pytest.mark.parametrize(
    ("channels", "training", "dynamic"), [(3, True, False), (1, False, False), (3, True, True)]
)
def test_convolutions_go_channels_last_unseen(trusted, channels, training, dynamic):
    model = Images(channels).train(training)
    batches = [torch.randn(3 + dynamic * step, channels, 20, 28 + 4 * dynamic * step) for step in range(2)]
    assert_near(
        train(model, lambda m: fused(m, trusted, dynamic=dynamic), batches),
        train(model, lambda m: m, batches),
        1e-4,
    )
    convolutions = [step for step in planned(trusted)[-1] if "::convolution(" in step]
    assert len(convolutions) == 4
    assert "constant_pad_nd" in latest_ops(trusted)  # A kernel would be slower.
    assert all("strides[" in step for step in convolutions)


CONVOLUTIONS = {
    "a_permuted_weight": lambda x, w: F.conv2d(x[:1], w[0, :, :, 0].t()[None, :, :, None]),
    "a_repeated_weight": lambda x, w: F.conv2d(x, w[:1, :, :, :1].expand_as(w), w[0, 0, :1, 0].expand(3)),
    "strided_over_few_channels": lambda x, w: F.conv2d(x, w[:, :, :1, :1], stride=2),
    "padded_past_the_kernel": lambda x, w: F.conv2d(x, w[..., :1], stride=2, padding=(1, 5)),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_gets_only_layouts_that_its_library_handles(trusted, name):
    def function(x, w):
        return CONVOLUTIONS[name](x.tanh(), w).sin()

    inputs = torch.randn(4, 3, 32, 32), torch.randn(3, 3, 3, 3)
    actual, expected = (with_gradients(f, *inputs) for f in (fused(function, trusted), function))
    assert_near([x.contiguous() for x in actual], [x.contiguous() for x in expected], 1e-4)


def test_wide_products_and_their_gradients(trusted):
    """Large enough for each library and for merging."""

    def layer(x, up, down, small):
        return F.linear(F.linear(x, up, up[:, 0]).tanh(), down) + F.linear(x, small) * F.linear(x, small.t())

    inputs = [torch.randn(shape) / 16 for shape in ((1024, 256), (1024, 256), (256, 1024), (256, 256))]
    assert_near(with_gradients(fused(layer, trusted), *inputs), with_gradients(layer, *inputs), 1e-4)
    assert "concat" in latest_ops(trusted)


def test_results_repeat_on_any_number_of_threads(trusted):
    def function(x, w):
        return F.layer_norm(x * x.mean(0), [300], w).softmax(-1) * x.sum()

    inputs, run = (torch.randn(3000, 300), torch.randn(300)), fused(function, trusted)
    first = with_gradients(run, *inputs)
    for count in (1, 3):
        with threads(count):
            assert_same(with_gradients(run, *inputs), first)


@torch.library.custom_op("graphkiln_tests::misstated", mutates_args=())
def misstated(x: torch.Tensor, rows: int) -> torch.Tensor:
    return x[:rows].t().contiguous().t()


misstated.register_fake(lambda x, rows: torch.empty_like(x))


def test_a_kernel_checks_what_it_is_given(trusted):
    x = torch.randn(5, 7)
    assert_near(fused(lambda x: misstated(x, 5).exp(), trusted)(x), x.exp())
    with pytest.raises(RuntimeError, match=r"a tensor of \[2, 7\] on cpu was traced as \[5, 7\]"):
        fused(lambda x: misstated(x, 2).exp(), trusted)(x)


def test_saved_tensors_may_come_back_in_another_layout_and_serve_twice(trusted):
    def with_gaps(tensor):
        return torch.stack([tensor, tensor], -1)[..., 0]

    model, x = Stack(), torch.randn(2, 5, 8)
    expected = torch.autograd.grad(model(x).square().sum(), model.parameters())
    with torch._functorch.config.patch(donated_buffer=False):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, with_gaps):
            hooked = fused(model, trusted)(x).square().sum()
        for loss in [hooked, fused(model, trusted)(x).square().sum()] * 2:
            assert_near(torch.autograd.grad(loss, model.parameters(), retain_graph=True), expected, 1e-4)


@pytest.mark.parametrize("changed", ["weight", "result"])
def test_a_change_between_the_passes_is_noticed(trusted, changed):
    weight, x = torch.randn(4, 4, requires_grad=True), torch.randn(3, 4, requires_grad=True)
    result = fused(lambda x: (x @ weight.t()).exp(), trusted)(x)
    with torch.no_grad():
        (weight if changed == "weight" else result).mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_an_input_that_the_graph_changes_is_read_as_it_was(trusted):
    def step(compile_it):
        def function(weight, x):
            x.mul_(weight).sin_()
            return x * weight

        weight, x = torch.full([40], 1.5, requires_grad=True), torch.linspace(0, 1, 40, requires_grad=True)
        return torch.autograd.grad(compile_it(function)(weight, x * 1).sum(), (weight, x))

    assert_near(step(lambda f: fused(f, trusted)), step(lambda f: f))


def test_autocast_around_the_backward_pass_alone_changes_nothing(trusted):
    weight, x = torch.randn(40, 40, requires_grad=True), torch.randn(30, 40)

    def loss_of():
        return ((x @ weight).tanh() @ weight).sum()

    loss = fused(loss_of, trusted)()
    with torch.autocast("cpu", torch.bfloat16):
        actual = torch.autograd.grad(loss, weight)
    assert_near(actual, torch.autograd.grad(loss_of(), weight))


@pytest.mark.oldest_torch
def test_checkpoints_are_still_recomputed(trusted):
    x = torch.randn(4, 64, 8)
    fused(Stack(), trusted)(x)
    plain = latest_ops(trusted).count("product")
    fused(Stack(call=functools.partial(checkpoint, use_reentrant=False)), trusted)(x)
    assert latest_ops(trusted).count("product") > plain


def test_kernels_load_in_a_python_without_memfd_create(trusted, monkeypatch):
    """conda's is built so."""
    monkeypatch.delattr("os.memfd_create", raising=False)
    kernels.load.cache_clear()
    x = torch.randn(8)
    assert_near(fused(torch.tanh, trusted)(x), x.tanh())
    assert kernels.load.cache_info().currsize == 1
