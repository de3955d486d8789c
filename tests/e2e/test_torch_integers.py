"""Integers, indices and float16 in kernels, against eager PyTorch. Integers must be equal to the last bit."""

import logging.handlers
import math

import pytest
import torch
import torch.nn.functional as F

from torch_harness import assert_near, assert_same, fused
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server

# Smaller ops on integers stay with PyTorch. Neither is a multiple of a vector.
ROWS, COLUMNS = 67, 69
TOO_SMALL = "it is too small to be worth a kernel"


@pytest.fixture(name="unfused")
def unfused_ops(caplog, monkeypatch):
    """Gives the reason of each op that has stayed with PyTorch."""
    caplog.set_level(logging.INFO, "graphkiln")
    handler = logging.handlers.BufferingHandler(
        1000
    )  # Pytest raises its own handler's level again for the call.
    monkeypatch.setattr(logging.getLogger("graphkiln"), "handlers", [handler])
    return lambda: {
        record.args[1].removeprefix("aten::"): record.args[2]
        for record in handler.buffer
        if "stay unfused" in record.msg
    }


def every_pair_of_edges(dtype):
    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    powers = [
        sign * 2**bits + off for bits in (7, 8, 15, 24, 31, 32, 53) for sign in (1, -1) for off in (0, 1)
    ]
    edges = torch.tensor([0, 1, -1, 2, 3, least, least + 1, most, most - 1, *powers]).to(dtype)
    numbers = torch.cat([edges, torch.randint(least, most, [COLUMNS - len(edges)], dtype=dtype)])
    return [x.contiguous() for x in torch.meshgrid(numbers[:ROWS], numbers, indexing="ij")]


def with_gradients(function, *inputs):
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    results = function(*inputs)
    varying = [result for result in results if result.requires_grad]
    weights = [torch.linspace(1, 2, r.numel()).view(r.shape).to(r.dtype) for r in varying]
    return results, torch.autograd.grad(varying, [x for x in inputs if x.requires_grad], weights)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8])
def test_arithmetic_wraps_around(trusted, unfused, dtype):
    most = torch.iinfo(dtype).max

    def function(x, y):
        return [
            *(x + y, x.sub(y, alpha=3), 5 - x, x * y, x * most, -x, x.abs(), x.sign(), x + (y > 0)),
            *(x.maximum(y), (x + y).minimum(y), x.clamp(2, most - 1), x.where(x * y < 9, y)),
            *(x & y, x | 6, x ^ y, ~x, x.masked_fill(y == most, most - 1), x.logical_xor(y), x.logical_not()),
            *(x <= y, x + 1 > x, x != most - 1, (x * x).long(), x.t() - y[:, :ROWS].t()[:1]),
        ]

    inputs = every_pair_of_edges(dtype)
    assert_same(fused(function, trusted)(*inputs), function(*inputs))
    assert not unfused()


def test_casts_and_promotion(trusted, unfused):
    def function(x, y, real, single):
        narrow, byte = y.to(torch.int8), y.to(torch.uint8)
        return [
            *(x.to(dtype) for dtype in (torch.int32, torch.int16, torch.bool, torch.float32, torch.bfloat16)),
            *(real.to(dtype) for dtype in (torch.int64, torch.int32, torch.int8)),
            *(narrow + byte, narrow < byte, narrow.maximum(single), byte == single, x.int() * x, x / y),
            *(real < x, real.bfloat16() == x, real.half() * narrow, narrow * 0.5, (x > 0) + 2, x.half()),
        ]

    real = torch.randn(ROWS, COLUMNS) * 40
    real[0, :8] = torch.tensor([-0.9, 0.9, -1.5, 127.9, -128.9, 2, 3, -0.0])
    real.clamp_(-128.9, 127.9)
    inputs = *every_pair_of_edges(torch.int64), real, torch.tensor(2**40 + 255)
    assert_same(fused(function, trusted)(*inputs), function(*inputs))
    assert not unfused()


@pytest.mark.parametrize("dynamic", [False, True])
def test_numbers_and_sizes_are_not_rounded(trusted, unfused, dynamic):
    def function(x, number):
        count = x.numel()
        return [
            *(x + number, x == number, x * (2**62 + 1), x.clamp(min=-(2**63), max=2**53 + 1), x - count),
            *(torch.full_like(x, 2**63 - 1), torch.arange(count), torch.arange(2**60, 2**60 - 3 * count, -3)),
            *(torch.arange(count, dtype=torch.float32), (x * 2**10).float().long(), x.new_zeros(x.shape)),
        ]

    x = torch.arange(ROWS * COLUMNS).view(ROWS, COLUMNS) + 2**53 - 9
    x[1:] -= 2**52
    x[0] -= 2**11
    assert_same(
        fused(function, trusted, dynamic=dynamic)(x, 2**53 - 2**11 + 1), function(x, 2**53 - 2**11 + 1)
    )
    assert not unfused()


def test_what_kernels_could_get_wrong_stays_with_pytorch(trusted, unfused):
    def function(x, ids):
        return x + 1000, x > 0.5, x[0] * 3, x[ids.t()]

    inputs = every_pair_of_edges(torch.int8)[0], torch.randint(ROWS, [2, 3])
    assert_same(fused(function, trusted)(*inputs), function(*inputs))
    assert unfused() == {
        "add.Tensor": "a number that its integer type may not hold",
        "gt.Scalar": "the result depends on the default dtype",
        "mul.Tensor": TOO_SMALL,
        "index.Tensor": "a trace may not know its result's strides",
    }


@pytest.mark.parametrize("dtype", [torch.int64, torch.int8])
def test_reductions(trusted, unfused, dtype):
    def function(x, y):
        rare = x * y == 3
        return [
            *(x.sum(0), y.sum(1), (x ^ y).amax(1), (x ^ y).amin(0), y - y.amin(1, True), rare.sum(1)),
            *(rare.any(0), (~rare).all(1), x.all(1), rare.any(), y.sum(1, dtype=torch.int16)),
        ]

    inputs = every_pair_of_edges(dtype)
    assert_same(fused(function, trusted)(*inputs), function(*inputs))
    assert not unfused()


@pytest.mark.parametrize("dynamic", [False, True])
def test_masks_and_triangles(trusted, unfused, dynamic):
    def function(scores, padding):
        positions = torch.arange(scores.shape[-1])
        allowed = (positions <= positions[:ROWS, None]) & padding[:, None].bool()
        return (
            scores.masked_fill(~allowed, -math.inf),
            scores.tril(-2),
            allowed.triu(3),
            scores * padding[:, None],
        )

    inputs = torch.randn(3, ROWS, COLUMNS), torch.randint(2, [3, COLUMNS])
    assert_same(fused(function, trusted, dynamic=dynamic)(*inputs), function(*inputs))
    assert set(unfused().values()) <= {TOO_SMALL}


def test_float16_rounds_as_pytorch_does(trusted, unfused):
    def function(half, real):
        return half.float(), half * 3 + half, half > 0.1, real.half(), real.half().float(), half[::3].float()

    half = torch.arange(-(2**15), 2**15 - 3).short().view(torch.float16)
    halfway = (half[1:].float() + half[:-1].float()) / 2
    real = torch.cat([halfway, halfway.nextafter(halfway * 2), halfway.nextafter(halfway / 2)])
    real[:4] = torch.tensor([65519.99, 65520, -1e30, 1e-30])
    assert_same(fused(function, trusted)(half, real), function(half, real))
    assert not unfused()


def test_a_float16_layer_trains(trusted, unfused):
    def function(x, weight):
        return [F.gelu(F.layer_norm(x, [COLUMNS], weight[0]) @ weight).softmax(-1)]

    inputs = torch.randn(ROWS, COLUMNS).half(), torch.randn(COLUMNS, COLUMNS).half() / 3
    assert_near(with_gradients(fused(function, trusted), *inputs), with_gradients(function, *inputs), 1e-2)
    assert not unfused()


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, True), (torch.int64, False)])
def test_lookups(trusted, unfused, dtype, dynamic):
    def function(x, ids, each):
        return [
            *(
                F.embedding(ids, x[0]),
                x.index_select(2, ids[0].int()) * 2,
                x.transpose(0, 1).index_select(0, ids[:, 0]),
            ),
            *(x[:, -ids - 1], x[:, ids[:, :1], ids[0] - 20], x[ids % 5, :, ids], x.gather(2, each) + each),
            x[:1].expand_as(x).gather(1, each),
        ]

    x = (torch.randn(5, ROWS, 2 * COLUMNS) * 2**60).to(dtype)[..., ::2]
    inputs = x, torch.randint(ROWS, [13, 17]), torch.randint(ROWS, [5, ROWS, COLUMNS])
    assert_same(fused(function, trusted, dynamic=dynamic)(*inputs), function(*inputs))
    assert not unfused().keys() & {"embedding", "index_select", "index.Tensor", "gather"}


LOOKUPS = {
    "embedding": (lambda x, ids: F.layer_norm(F.embedding(ids, x), [9]), IndexError, -1),
    "gather": (lambda x, ids: x.gather(1, ids[None]), RuntimeError, -1),
    "index": (lambda x, ids: x[:, ids].sum(1), IndexError, -10),
    "loss": (lambda x, ids: F.nll_loss(x[:1].expand(len(ids), 9), ids), IndexError, -1),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_an_index_out_of_range_raises(trusted, unfused, name):
    function, error, too_low = LOOKUPS[name]
    x, ids, run = torch.randn(9, 9), torch.randint(9, [40_003]), fused(function, trusted)
    for place, wrong in [(0, 9), (-1, too_low), (77, 2**32), (20_000, 2**63 - 1), (5, -(2**63))]:
        for each in (function, run):
            with pytest.raises(error):
                each(x, ids.index_fill(0, torch.tensor(place), wrong))
    assert_near(run(x, ids), function(x, ids), 1e-4)
    assert not unfused()


def test_scatters_of_a_few_indices(trusted, unfused):
    def function(x, source, index):
        one_hot = torch.zeros_like(x).scatter(1, index[:, :1], 0.9)
        counts = x.long().scatter_add(1, index, index)
        return (
            x.scatter(1, index, source.detach()),
            x.t().scatter_add(0, index.t(), source.t()),
            one_hot * x,
            counts,
        )

    x, source = torch.randn(ROWS, COLUMNS), torch.randn(ROWS, 3)
    index, run = torch.randint(5, [ROWS, 3]) * 17, fused(function, trusted)  # Many rows have one index twice.
    assert_near(with_gradients(run, x, source, index), with_gradients(function, x, source, index))
    assert not [op for op in unfused() if op.startswith("scatter")]
    for bad in (-1, COLUMNS):
        index[-1, -1] = bad
        with pytest.raises(RuntimeError, match="out of range"):
            with_gradients(run, x, source, index)


def test_an_output_never_takes_the_memory_of_a_table(trusted):
    def function(x, order):
        return (x @ x).gather(1, order), (x @ x.t())[order[0]]

    inputs = torch.randn(COLUMNS, COLUMNS), torch.rand(COLUMNS, COLUMNS).argsort()
    assert_near(fused(function, trusted)(*inputs), function(*inputs))


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_cross_entropy(trusted, unfused, reduction):
    def function(x, weights, classes):
        options = {"reduction": reduction, "ignore_index": 2**40 + 1}
        return [F.cross_entropy(x, classes, each, **options) for each in (None, weights.detach())] + [
            weights * 2
        ]

    classes = torch.randint(11, [ROWS * COLUMNS])
    classes[::3] = 2**40 + 1
    inputs = torch.randn(len(classes), 11), torch.rand(11), classes
    assert_near(with_gradients(fused(function, trusted), *inputs), with_gradients(function, *inputs))
    assert not unfused()


@pytest.mark.parametrize("dynamic", [False, True])
def test_padding_slices_and_concatenations(trusted, unfused, dynamic):
    def function(x, y):
        return [
            *(F.pad(x, [3, 20, -1, 2], value=1.5), F.pad(x.sin(), [0, -4]), x[:, 1:-2] * 2, x[..., -1] * 2),
            *(
                torch.cat([x, y, x[..., :1], x.new_ones(0)], -1).tanh(),
                x.slice_scatter(y, 2, 5, 5 + y.shape[2]),
            ),
            torch.cat([x[:, :2].bfloat16(), x], 1) * 2,
        ]

    run = fused(function, trusted, dynamic=dynamic)
    for width in (37, 50) if dynamic else (37,):
        inputs = torch.randn(3, 7, width), torch.randn(7, 3, width - 18).transpose(0, 1)
        assert_near(with_gradients(run, *inputs), with_gradients(function, *inputs), 1e-2)
        assert_near(run(*inputs), function(*inputs))
    assert not unfused()


def test_padding_keeps_channels_last_and_integers(trusted, unfused):
    def function(images, labels):
        return F.pad(images, [0, 1, 1, 1]), F.pad(labels, [0, 1], value=-100)[:, 1:].contiguous()

    images = torch.randn(2, 19, 5, 6).contiguous(memory_format=torch.channels_last)
    inputs = images, every_pair_of_edges(torch.int64)[1]
    assert_same(fused(function, trusted)(*inputs), function(*inputs))
    assert not unfused()


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_embeddings_gradient_joins_its_tied_heads(trusted, unfused, dynamic):
    def function(table, ids):
        return [F.embedding(ids, table, padding_idx=3).tanh() @ table.t()]

    inputs = torch.randn(3001, 21), torch.randint(9, [4, 7]) ** 3 + 3
    run = fused(function, trusted, dynamic=dynamic)
    assert_near(with_gradients(run, *inputs), with_gradients(function, *inputs))
    assert not unfused()
    with torch.profiler.profile(profile_memory=True) as profile:
        with_gradients(run, *inputs)
    events = profile.profiler.kineto_results.events()
    assert [event.nbytes() for event in events if event.name() == "[memory]"].count(inputs[0].nbytes) == 1


def test_a_bad_index_leaves_an_updated_input_as_it_was(trusted):
    def function(total, table, ids):
        total.add_(F.embedding(ids, table))

    run, total, table = fused(function, trusted), torch.zeros(3, 40), torch.ones(5, 40)
    run(total, table, torch.tensor([0, 4, 2]))
    with pytest.raises(IndexError):
        run(total, table, torch.tensor([0, 5, 2]))
    assert_same(total, torch.ones(3, 40))
