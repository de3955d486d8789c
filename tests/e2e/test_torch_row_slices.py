"""Under a tight budget, an MLP runs on one slice of the batch at a time."""

import copy
import functools

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._functional_collectives import all_reduce
from torch.nn import functional as F
from torch.testing._internal.distributed.fake_pg import FakeStore

from budget_harness import peaks_of
from budget_harness import without_blas as without_blas
from torch_harness import assert_as_exact_as_eager, assert_near, fused, latest_ops, smallest_budget
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server

NARROW, WIDE, ROWS = 32, 1024, 4096
WHOLE = 4 * ROWS * WIDE  # The bytes of one hidden activation.


pytestmark = pytest.mark.usefixtures("without_blas")


class Mlp(nn.Module):
    def __init__(self, inside=F.gelu, widths=(WIDE,), hidden=WIDE):
        super().__init__()
        self.inside = inside
        self.ups = nn.ModuleList(nn.Linear(NARROW, width) for width in widths)
        self.down = nn.Linear(hidden, NARROW)

    def forward(self, x):
        return x + self.down(self.inside(*(up(x) for up in self.ups)))


class Gpt2Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(NARROW)
        shapes = (NARROW, WIDE), (WIDE,), (WIDE, NARROW), (NARROW,)
        self.weights = nn.ParameterList(torch.randn(shape) / 16 for shape in shapes)

    def forward(self, x):
        up, up_bias, down, down_bias = self.weights
        h = torch.addmm(up_bias, self.norm(x).view(-1, NARROW), up).view(*x.shape[:-1], WIDE)
        h = 0.5 * h * (1 + torch.tanh(0.8 * (h + 0.044715 * torch.pow(h, 3))))
        return x + torch.addmm(down_bias, h.view(-1, WIDE), down).view(x.shape)


def gate(a, b):
    return F.silu(a) * b


def step(model, run, x):
    model.zero_grad()
    x = x.detach().requires_grad_()
    result = run(x)
    result.backward(torch.linspace(-1, 2, result.numel()).view(result.shape).to(result.dtype))
    return result.detach(), x.grad, *(each.grad for each in model.parameters())


def peak_of(function):
    return peaks_of(function, 1)[0]


def slow(*values, name):
    return pytest.param(*values, id=name, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        pytest.param(Mlp, (ROWS + 5,), id="rows that do not divide"),
        slow(lambda: Mlp(gate, (512, 512), 512), (4, ROWS // 4), name="merged gate"),
        slow(lambda: Mlp(gate, (WIDE, WIDE)), (1, ROWS), name="gate"),
        slow(lambda: Mlp(lambda h: gate(*h.chunk(2, -1)), hidden=512), (4, ROWS // 4), name="one weight"),
        slow(lambda: Mlp(lambda h: h[..., :700].sin(), hidden=700), (3, 1367), name="a part of the features"),
        slow(lambda: Mlp(nn.Sequential(nn.GELU(), nn.LayerNorm(WIDE))), (4, 32, 32), name="a norm inside"),
        slow(
            lambda: Mlp(lambda h: h.unflatten(-1, (8, -1)).mT.softmax(-1).flatten(-2)),
            (4, ROWS // 4),
            name="a permutation inside",
        ),
        slow(lambda: nn.Sequential(Gpt2Mlp(), Gpt2Mlp()), (4, ROWS // 4), name="gpt2"),
        slow(lambda: nn.Sequential(*[Mlp()] * 2), (ROWS,), name="shared weights"),
    ],
)
def test_an_mlp_trains_in_less_than_one_hidden_activation(trusted, make, rows):
    model, x = make(), torch.randn(*rows, NARROW)
    run = fused(model, trusted, {"memory_budget": WHOLE - 1})
    assert_near(step(model, run, x), step(model, model, x))
    assert peak_of(lambda: step(model, run, x)) < WHOLE


def test_the_smallest_budget_that_an_error_names_is_enough(trusted):
    model, x = Mlp(), torch.randn(ROWS, NARROW)
    budget = smallest_budget(lambda options: fused(model, trusted, options)(x))
    run = fused(model, trusted, {"memory_budget": budget})
    run(x)
    assert peak_of(lambda: run(x).sum().backward()) <= budget < 0.75 * WHOLE


def test_a_budget_that_whole_values_fit_gets_no_slices(trusted):
    fused(Mlp(), trusted, {"memory_budget": 5 * WHOLE})(torch.randn(ROWS, NARROW))
    assert "concat" not in latest_ops(trusted)


@pytest.mark.slow
@torch.no_grad()
def test_inference_is_sliced_too(trusted):
    model, x = Mlp(), torch.randn(ROWS, 2, NARROW).transpose(0, 1)
    run = fused(model, trusted, {"memory_budget": WHOLE})
    assert_near(run(x), model(x))
    assert peak_of(lambda: run(x)) < WHOLE


@pytest.mark.slow
def test_under_autocast_sums_over_slices_are_as_exact_as_eager_mode(trusted):
    model, x = Mlp(gate, (WIDE, WIDE)), torch.randn(4, ROWS // 2, NARROW)
    narrow = torch.autocast("cpu", torch.bfloat16)
    run, exact = narrow(fused(model, trusted, {"memory_budget": 1.5 * WHOLE})), copy.deepcopy(model).double()
    assert_as_exact_as_eager(
        step(model, run, x), step(model, narrow(model), x), step(exact, exact, x.double())
    )
    assert "concat" in latest_ops(trusted)


def test_dropout_draws_the_same_masks(trusted):
    model, x = Mlp(nn.Sequential(nn.ReLU(), nn.Dropout(0.3))), torch.randn(3, 1367, NARROW)

    def seeded(options):
        torch.manual_seed(1)
        return step(model, fused(model, trusted, options), x), torch.get_rng_state()

    assert_near(seeded({"memory_budget": WHOLE}), seeded({}))


def test_symbolic_rows_may_be_fewer_than_the_slices(trusted):
    model = Mlp(nn.Sequential(nn.GELU(), nn.LayerNorm(WIDE)))
    run = fused(model, trusted, {"memory_budget": 5 * WHOLE // 4})
    for batch, length in ((4, 1000), (2, 2), (2, 3), (3, 37), (4, 1024)):
        x = torch.randn(batch, length, NARROW)
        marked = functools.partial(with_bounds, run, (4, 1024))
        with torch.compiler.set_stance("default" if length == 1000 else "fail_on_recompile"):
            assert_near(step(model, marked, x), step(model, model, x))
    assert peak_of(lambda: step(model, marked, x)) < 5 * WHOLE // 4


def with_bounds(run, bounds, x):
    for axis, most in enumerate(bounds):
        torch._dynamo.mark_dynamic(x, axis, min=2, max=most)
    return run(x)


NEAR_MISSES = {
    "statistics of the batch": lambda h: h - h.mean((0, 1)),
    "a sum over the batch that the rows read": lambda h: h / h.abs().sum((0, 1)),
    "a softmax along the length": lambda h: h.softmax(1),
    "neighbouring rows": lambda h: h - F.pad(h, (0, 0, 1, -1)),
    "rows mixed with features": lambda h: h.view(4, WIDE, -1).mT.reshape(h.shape).sin(),
    "an op of PyTorch's": lambda h: h.cumsum(-1),
}


@pytest.mark.parametrize(
    "name", [name if "sum over" in name else slow(name, name=name) for name in NEAR_MISSES]
)
def test_what_mixes_rows_is_left_whole(trusted, name):
    model, x = Mlp(NEAR_MISSES[name]), torch.randn(4, 512, NARROW)
    budget = smallest_budget(lambda options: step(model, fused(model, trusted, options), x))
    assert budget > WHOLE // 2
    assert_near(step(model, fused(model, trusted, {"memory_budget": budget}), x), step(model, model, x), 1e-4)
    assert "concat" not in latest_ops(trusted)


@torch.no_grad()
@pytest.mark.parametrize("is_collective", [False, True])
def test_a_reader_between_two_ends_waits_for_the_slices_unless_it_has_an_effect(trusted, is_collective):
    model, x = Mlp(), torch.randn(ROWS, NARROW)

    def two_ends(x):
        hidden = model.ups[0](x).relu()
        first = model.down(hidden)
        first = all_reduce(first, "sum", dist.group.WORLD) if is_collective else first.softmax(0)
        return first + hidden.amax(-1, keepdim=True)

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        alone = {"check_ranks": False}
        budget = smallest_budget(lambda options: fused(two_ends, trusted, alone | options)(x))
        assert (budget > WHOLE) == is_collective
        assert_near(fused(two_ends, trusted, alone | {"memory_budget": budget})(x), two_ends(x))
    finally:
        dist.destroy_process_group()


@pytest.mark.slow
def test_the_pass_can_be_disabled(trusted):
    model, x = Mlp(), torch.randn(ROWS, NARROW)
    disabled = {"disable": ["row_slicing"]}
    assert smallest_budget(lambda options: fused(model, trusted, options | disabled)(x)) > WHOLE
