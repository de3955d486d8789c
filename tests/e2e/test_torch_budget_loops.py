"""A memory budget under training loops that are more than one forward and one backward pass."""

import sys

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from budget_harness import MIB, ROWS, Block, Parts, broken, peaks_of, step_of, warnings_in, waste
from budget_harness import without_blas as without_blas
from graphkiln import MemoryBudgetError
from torch_harness import assert_near, compiled, fused
from torch_harness import fresh_server as fresh_server
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server

pytestmark = pytest.mark.usefixtures("without_blas")


@pytest.fixture
def within(server):
    return lambda mib, model, **settings: compiled(model, server, {"memory_budget": mib * MIB}, **settings)


def test_results_of_past_steps_do_not_add_up_beside_an_output_that_no_loss_uses(within):
    model, probe = within(16, nn.Linear(64, 64)), within(16, nn.Linear(64, 1))
    x, kept = torch.randn(ROWS, 64), []
    for _ in range(30):
        probed = probe(y := model(x))
        y.square().mean().backward()
        kept.append(y.detach())
    with torch.no_grad():
        kept += [model(x) for _ in range(30)]
    assert probed.grad_fn
    assert sum(each.nbytes for each in kept) > 16 * MIB


def test_a_second_backward_pass_counts_the_gradients_of_the_first(within):
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(4)))

    def step(run):
        model.zero_grad()
        y = run(torch.randn(8, 1024))
        y.sum().backward(retain_graph=True)
        y.square().sum().backward()

    with pytest.raises(MemoryBudgetError, match="in its backward pass") as error:
        step(within(24, model))
    run = within(error.value.needed_bytes / MIB, model)
    assert max(peaks_of(lambda: step(run), 3)) <= error.value.needed_bytes


def test_a_generator_is_planned_for_its_backward_pass_after_the_critics(within, caplog):
    generator, critic = nn.Sequential(*(Block() for _ in range(6))), nn.Linear(64, 1)
    generate, judge, x = within(36, generator), within(36, critic), torch.randn(ROWS, 64)

    def step():
        generator.zero_grad()
        critic.zero_grad()
        fake = generate(x)
        judge(fake.detach()).mean().backward()
        judge(fake).mean().backward()

    peaks = peaks_of(step, 6)
    assert peaks[0] < peaks[-1] <= max(peaks) <= 36 * MIB
    assert not warnings_in(caplog)


def test_passes_that_take_turns_as_in_a_pipeline(within, caplog):
    model = Parts()
    run, x = within(40, model), torch.randn(ROWS, 64)

    def step():
        model.zero_grad()
        losses = [run(x)]
        for _ in range(3):
            losses.append(run(x))
            losses.pop(0).backward()
        losses.pop().backward()

    peaks = peaks_of(step, 5)
    assert 30 * MIB < peaks[-1] <= max(peaks) <= 40 * MIB
    assert not warnings_in(caplog)


@pytest.mark.oldest_torch
@pytest.mark.parametrize("rows", [pytest.param(8, id="a product"), pytest.param(512, id="a fused head")])
def test_a_weight_that_two_graphs_share_takes_no_third_gradient(trusted, caplog, rows):
    table, tokens = nn.Embedding(4 * ROWS, 256), torch.arange(rows)

    def loss(tokens):
        hidden = torch.compiler.disable(lambda each: each)(table(tokens).tanh())
        return nn.functional.cross_entropy(nn.functional.linear(hidden, table.weight), tokens)

    step_of(table, loss, tokens)()
    expected, run = table.weight.grad, fused(loss, trusted, {"memory_budget": 40 * MIB})
    assert max(peaks_of(step_of(table, run, tokens), 3)) <= 40 * MIB
    assert_near(table.weight.grad, expected)
    assert not warnings_in(caplog)


def test_weights_that_get_one_tensor_as_their_gradient_do_not_share_it(within):
    first, second = nn.Parameter(torch.zeros(64, 64)), nn.Parameter(torch.zeros(64, 64))
    run, tangent = within(8, lambda: first + second), torch.ones(64, 64)
    for _ in range(3):
        run().backward(tangent)
    assert [each.unique().tolist() for each in (first.grad, second.grad, tangent)] == [[3], [3], [1]]


def test_what_eager_code_holds_is_not_taken_to_shrink_with_the_batch(within):
    model = broken(waste)
    run = within(80, model, dynamic=True)
    for rows in [8192] * 4 + [5000] * 2:
        assert peaks_of(step_of(model, run, torch.randn(rows, 64)), 1)[0] <= 80 * MIB


def test_room_is_left_for_what_eager_code_saves_before_the_first_graph(within):
    model, x = Parts(), torch.randn(ROWS, 64, requires_grad=True)
    run = within(48, model)

    def step():
        model.zero_grad()
        hidden = x
        for _ in range(20):
            hidden = hidden.tanh()
        run(hidden).backward()

    # A first step's lasting allocations blur its measurement, and the second's is exact.
    assert max(peaks_of(step, 4)[2:]) <= 48 * MIB


def test_a_step_under_hooks_is_measured_too(within, caplog):
    model = broken(waste)
    with torch.autograd.graph.save_on_cpu():
        peaks_of(step_of(model, within(32, model), torch.randn(512, 64)), 2)
    assert ["a step held" in each for each in warnings_in(caplog)] == [True]


def test_what_reentrant_checkpoints_hold_counts(within):
    block, x = within(24, Block()), torch.randn(ROWS, 64, requires_grad=True)

    def step(depth):
        hidden = x
        for _ in range(depth):
            hidden = checkpoint(block, hidden, use_reentrant=True)
        hidden.sum().backward()

    assert max(peaks_of(lambda: step(6), 3)) <= 24 * MIB
    with pytest.raises(MemoryBudgetError):
        step(32)


def test_parking_is_not_measured_as_growth(within, caplog):
    model, x = Parts(), torch.randn(ROWS, 64)
    run = within(32, model)
    peaks_of(step_of(model, run, x), 3)
    model.zero_grad()
    with caplog.at_level("INFO", "graphkiln"):
        assert peaks_of(lambda: (run(x) + run(x)).backward(), 1)[0] <= 32 * MIB
    assert "are parked" in caplog.text
    assert not warnings_in(caplog)


def test_the_bookkeeping_of_a_step_grows_no_faster_than_its_calls(within):
    cell = within(64, nn.Linear(8, 8))

    def step(length):
        state = torch.ones(1, 8, requires_grad=True)
        for _ in range(length):
            state = cell(state)
        state.sum().backward()

    def python_calls(length):
        for _ in range(5):
            step(length)
        events = []
        sys.setprofile(lambda *event: events.append(event[1]))
        try:
            step(length)
        finally:
            sys.setprofile(None)
        return len(events)

    assert 10 * python_calls(20) > python_calls(160)
