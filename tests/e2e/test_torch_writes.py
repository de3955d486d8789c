"""Graphs that write their inputs do so in place, and leave what eager mode leaves."""

import copy
import itertools
import random

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from graphkiln.errors import CompileError
from graphkiln.pytorch.audit import Effects
from graphkiln.pytorch.runtime.executable import Program
from graphkiln.pytorch.runtime.tensors import snapshot
from torch_harness import assert_near, assert_same, compiled, fused, sharing
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server


@pytest.fixture(name="answers")
def recorded_answers(monkeypatch):
    """Each executable that the job gets, with the effects that it must have."""
    seen, check = [], Effects.check

    def record(effects, executable):
        seen.append((executable, effects))
        check(effects, executable)

    monkeypatch.setattr(Effects, "check", record)
    return seen


def calls_in(answers):
    return [step.call.op.split("::")[1] for step in answers[-1][0].forward.steps if step.HasField("call")]


def stores_in(answers):
    """For each launch, how many arguments it writes."""
    return [len(step.launch.updates) for step in answers[-1][0].forward.steps if step.HasField("launch")]


def peak_bytes(work):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
        work()
    events = [each for each in trace.profiler.kineto_results.events() if each.name() == "[memory]"]
    events.sort(key=lambda each: each.start_ns())
    return max(itertools.accumulate((each.nbytes() for each in events), initial=0))


def compare(function, ours, *inputs, calls=2):
    """Results, what they share, which inputs autograd takes as written, and the memory around each input."""

    def outcome(run):
        given = copy.deepcopy(inputs)
        versions = [each._version for each in given]
        results = [run(*given) for _ in range(calls)][-1]
        results = [] if results is None else [results] if isinstance(results, torch.Tensor) else list(results)
        memory = [
            each.as_strided([each.untyped_storage().nbytes() // each.itemsize], [1], 0) for each in given
        ]
        sized = [each for each in (*given, *results) if each.numel()]
        return (
            (results, memory),
            sharing(sized),
            [each._version > was for each, was in zip(given, versions, strict=True)],
        )

    (actual, *facts), (expected, *eager_facts) = outcome(ours), outcome(function)
    assert_near(actual, expected)
    assert facts == eager_facts


def assign(key):
    def write(cache, token, position):
        cache[key(position)] = token
        return cache.sum(1) * 2

    return write


def several_writes(cache, token, position):
    cache[:, position] = token
    cache[:, 3:4] = token * 2
    cache[1, 5] += 1
    cache[:, 1:3] = cache[:, 2:4].clone()
    return cache.exp()


CACHE_WRITES = {
    "index_copy": lambda cache, token, position: cache.index_copy_(1, position, token)[:, :4].sum(),
    "index_put": assign(lambda position: (slice(None), position)),
    "slice": assign(lambda _: (slice(None), slice(2, 3))),
    "several": several_writes,
    "index_add": lambda cache, token, position: cache.index_add_(1, position, token, alpha=2),
    "scatter": lambda cache, token, position: cache.scatter_(1, position.expand(2, 1, 4), token)[1],
    "through a view": lambda cache, token, position: cache[1].index_copy_(0, position, token[0]).sin(),
    "by hand": lambda cache, token, position: cache.copy_(cache.index_copy(1, position, token)).sum(),
    "read before": lambda cache, token, position: (cache.sum(), cache.index_copy_(1, position, token).sum()),
}


def cache_inputs(length=8):
    return torch.randn(2, length, 4), torch.randn(2, 1, 4), torch.tensor([5])


@pytest.mark.parametrize("name", CACHE_WRITES)
@pytest.mark.parametrize("compile_it", [fused, compiled])
def test_a_cache_is_written_in_place(trusted, answers, name, compile_it):
    compare(CACHE_WRITES[name], compile_it(CACHE_WRITES[name], trusted), *cache_inputs())
    functional = ("index_copy", "index_put", "index_add", "scatter.src", "slice_scatter", "select_scatter")
    assert not set(calls_in(answers)) & {*functional, "copy"}


def test_a_cache_of_any_length_is_not_copied(trusted, answers):
    write = fused(CACHE_WRITES["index_copy"], trusted, dynamic=True)
    for length in (9, 30):
        compare(CACHE_WRITES["index_copy"], write, *cache_inputs(length))
    inputs = cache_inputs(50_000)
    assert peak_bytes(lambda: write(*inputs)) < 1000
    assert len(answers) == 1
    assert "sum" not in calls_in(answers)


def old_value_is_read_later(cache, token, position):
    new = cache.index_copy(1, position, token)
    change = new - cache
    cache.copy_(new)
    return change


def new_value_is_returned(cache, token, position):
    new = cache.index_copy(1, position, token)
    cache.copy_(new)
    return new


def update_goes_elsewhere(cache, token, position):
    cache[0] = cache[1].index_copy(0, position, token[0])


def only_part_is_kept(cache, token, position):
    cache[1] = cache.index_copy(1, position, token)[1]


@pytest.mark.parametrize(
    "function", [old_value_is_read_later, new_value_is_returned, update_goes_elsewhere, only_part_is_kept]
)
def test_an_update_that_would_show_stays_functional(trusted, answers, function):
    compare(function, fused(function, trusted), *cache_inputs())
    assert "index_copy" in calls_in(answers)


LAYOUTS = {
    "dense": lambda: torch.randn(5, 37),
    "transposed": lambda: torch.randn(37, 5).t(),
    "with gaps": lambda: torch.randn(7, 80)[1:6, 3:77:2],
    "bfloat16": lambda: torch.randn(5, 37).bfloat16(),
}


def decay(x, y):
    x.mul_(0.5).add_(y)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_kernel_stores_into_its_input(trusted, answers, layout):
    x = LAYOUTS[layout]()
    compare(decay, fused(decay, trusted), x, torch.randn(5, 37).to(x.dtype))
    assert (stores_in(answers), calls_in(answers)) == ([1], [])


def test_sizes_may_be_symbolic_or_one_or_zero(trusted, answers):
    ours = fused(decay, trusted, dynamic=True)
    for shape in ((3, 50), (4, 9000), (1, 7), ()):
        compare(decay, ours, torch.randn(shape), torch.randn(shape))
        assert stores_in(answers) == [1]
    compare(decay, ours, torch.randn(0, 3), torch.randn(0, 3))


def swap(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)


def old_value_outlives_the_new(x, y):
    new = x * 2
    product = (new @ y) @ x
    x.copy_(new)
    return product


def result_is_a_tensor_of_its_own(x, y):
    new = x + y
    x.copy_(new)
    return new


def both_get_one_value(x, y):
    y.copy_(x.copy_(x * y))


# With the number of inputs that kernels write. None where only the values matter.
WRITES = {
    "read before and after": (lambda x, y: (x @ y, x.add_(1) @ y, x.sum(0)), 1),
    "softmax": (lambda x, y: x.copy_(x.softmax(1)), 1),
    "by its row's mean": (lambda x, y: x.sub_(x.mean(1, keepdim=True)), 1),
    "by its column's mean": (lambda x, y: x.sub_(x.mean(0)), 1),
    "filled": (lambda x, y: (x.zero_(), y.fill_(3))[0][1], 2),
    "result of its own": (result_is_a_tensor_of_its_own, 1),
    "one value": (both_get_one_value, None),
    "swap": (swap, None),
    "own transpose": (lambda x, y: x.copy_(x + x.t()), 0),
    "own first row": (lambda x, y: x.copy_(x - x[0]), 0),
    "old value is needed": (old_value_outlives_the_new, 0),
    "a product": (lambda x, y: x.copy_(x @ y), 0),
}


@pytest.mark.parametrize("name", WRITES)
def test_only_a_store_that_is_proved_is_made(trusted, answers, name):
    function, count = WRITES[name]
    compare(function, fused(function, trusted), torch.randn(40, 40), torch.randn(40, 40))
    assert count in (None, sum(stores_in(answers)))


def test_autograd_sees_a_kernels_write(trusted):
    x, y, weight = torch.randn(9), torch.randn(9), torch.randn(9, requires_grad=True)
    loss = (x * weight).sum()
    fused(lambda x, y: x.add_(y), trusted)(x, y)
    assert (x._version, y._version) == (1, 0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inputs_that_overlap_when_traced(trusted):
    def function(x, y):
        x.mul_(2)
        y.add_(1)
        return x + y

    def views(run):
        memory = torch.arange(50.0)
        return run(memory[:40], memory[10:]), memory

    assert_same(views(fused(function, trusted)), views(function))


@pytest.mark.parametrize("compile_it", [fused, compiled])
def test_inputs_that_overlap_only_in_a_later_call(trusted, answers, compile_it):
    def function(x, y, cache):
        x.copy_(x + y)
        cache[:4] = y[4:8] * 3

    ours = compile_it(function, trusted)
    ours(torch.ones(40), torch.ones(40), torch.ones(9))
    for x, y, cache in ((0, 40, 80), (20, 0, 70), (0, 40, 42), (0, 40, 80)):
        outcomes = [torch.arange(90.0), torch.arange(90.0)]
        for run, memory in zip((ours, function), outcomes, strict=True):
            run(memory[x : x + 40], memory[y : y + 40], memory[cache : cache + 9])
        assert_same(*outcomes)
    assert len(answers) == 1


def test_an_input_that_overlaps_itself_is_not_stored_into(trusted, answers):
    function = fused(lambda x: x.copy_(x * 0 + 2), trusted)
    memory = torch.zeros(9)
    function(memory.unfold(0, 3, 2))
    assert_same(memory, torch.full((9,), 2.0))
    assert stores_in(answers) == [0]


def test_an_argument_with_other_strides_is_still_written(trusted, answers):
    fused(decay, trusted)(torch.ones(3, 4), torch.ones(3, 4))
    executable = answers[0][0]
    x, y = torch.randn(4, 3).t(), torch.randn(3, 4)
    expected = snapshot(x).mul_(0.5).add_(y)
    Program(executable, {}).function(executable.forward)([x, y])
    assert_near(x, expected)


def test_the_audit_follows_a_kernels_writes(trusted, answers):
    fused(lambda x, y: (x.add_(torch.randperm(9)), y.mul_(2)), trusted)(torch.ones(9), torch.ones(9))
    [(executable, effects)] = answers

    def first_launch(routine):
        return next(step.launch for step in routine.steps if step.launch.updates)

    def draw_last(routine):
        [at] = [at for at, step in enumerate(routine.steps) if "randperm" in step.call.op]
        routine.steps.append(routine.steps.pop(at))

    for edit in (
        lambda routine: first_launch(routine).updates.pop(),
        lambda routine: first_launch(routine).updates.append(first_launch(routine).updates[0]),
        lambda routine: setattr(first_launch(routine).updates[0], "argument", 99),
        lambda routine: routine.updated.pop(),
        draw_last,
    ):
        broken = copy.deepcopy(executable)
        edit(broken.forward)
        with pytest.raises(CompileError, match="drops or reorders"):
            effects.check(broken)


def parameters():
    torch.manual_seed(1)
    images = torch.randn(8, 6, 5, 5).contiguous(memory_format=torch.channels_last)
    return [torch.nn.Parameter(each) for each in (torch.randn(300, 200), torch.randn(700), images)]


OPTIMISERS = {
    "AdamW": lambda p: torch.optim.AdamW(p, 0.01),
    "AdamW, one by one": lambda p: torch.optim.AdamW(p, 0.01, foreach=False),
    "Adam, with a tensor for a rate": lambda p: torch.optim.Adam(p, torch.tensor(0.01), amsgrad=True),
    "SGD": lambda p: torch.optim.SGD(p, 0.1, 0.9, weight_decay=0.01, nesterov=True, foreach=True),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_an_optimiser_makes_one_pass_over_each_parameter(trusted, answers, name):
    def train(compile_it):
        weights = parameters()
        optimiser = OPTIMISERS[name](weights)
        step = compile_it(optimiser.step)
        for _ in range(3):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            peak = peak_bytes(step)
        return [weights, [list(state.values()) for state in optimiser.state.values()]], peak

    (actual, peak), (expected, _) = train(lambda step: fused(step, trusted)), train(lambda step: step)
    assert_near(actual, expected)
    assert not calls_in(answers)
    assert peak < 1000
    assert len(stores_in(answers)) <= (3 if name == "SGD" else 6)


@pytest.mark.parametrize("order", [2.0, 1.0, float("inf")])
def test_clipping_scales_gradients_in_place(trusted, answers, order):
    def clip(compile_it):
        weights = parameters()
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        run = compile_it(lambda: torch.nn.utils.clip_grad_norm_(weights, 1.0, order))
        return [run(), [weight.grad.clone() for weight in weights]], peak_bytes(run)

    (actual, peak), (expected, _) = clip(lambda f: fused(f, trusted)), clip(lambda f: f)
    assert_near(actual, expected)
    assert sum(stores_in(answers)) == 3
    assert peak < 4000


UNARY = ("abs", "cos", "erf", "exp", "expm1", "log", "log1p", "sigmoid", "sign", "sin", "tanh")


def test_each_form_of_foreach_gives_eager_modes_values(trusted, answers):
    def function(a, b, c, d, scale):
        xs, ys, results = [a, b], [c, d], []
        for op in (torch._foreach_add, torch._foreach_sub, torch._foreach_mul, torch._foreach_div):
            results += [*op(xs, 3), *op(xs, [2, 5]), *op(xs, ys)]
        for op in (torch._foreach_maximum, torch._foreach_clamp_max, torch._foreach_pow):
            results += [*op(xs, 1.5), *op(xs, [1.2, 1.7]), *op(xs, ys)]
        for op in (torch._foreach_addcmul, torch._foreach_addcdiv):
            results += [*op(xs, ys, xs, 2), *op(xs, ys, xs, [2, 3])]
        for name in UNARY:
            results += getattr(torch, f"_foreach_{name}")([a])
        for weights in (0.3, [0.2, 0.9], ys):
            results += torch._foreach_lerp(xs, ys, weights)
        results += [*torch._foreach_add(xs, ys, alpha=3), *torch._foreach_mul(xs, scale)]
        results += [*torch._foreach_pow(2, xs), *torch._foreach_norm(xs, 1)]
        torch._foreach_copy_(ys, torch._foreach_rsqrt(xs))
        torch._foreach_zero_(xs)
        return results

    inputs = [torch.rand(shape) + 1 for shape in (7, (3, 5), 7, (3, 5), ())]
    compare(function, fused(function, trusted, fullgraph=True), *inputs, calls=1)
    assert not [op for op in calls_in(answers) if "foreach" in op]


VIEWS = ("{}", "{}", "{}.t()", "{}[1:4]", "{}[:, ::2].t()", "{}[2]", "{}[:, 3]", "{}.diagonal()")
STATEMENTS = (
    "{view}.mul_(0.5)",
    "{view}.add_({other}.sin())",
    "{view}.copy_({other} + {view})",
    "{view}.index_fill_(0, at, 2)",
    "{view}.index_copy_(0, at, {other}[:1].cos())",
    "{view}.copy_({other}.index_fill(0, at, 3))",
    "{name}.copy_({other_name}.softmax(1) - {name}.t())",
    "{name}.sub_({other_name}.mean(0))",
    "{name}.copy_(kept)",
    "kept = {name}.index_fill(0, at, 4)",
    "kept = {name} * {other_name}",
    "results.append({view} + 1)",
    "results.append({name} @ kept)",
)


@pytest.mark.parametrize("seed", range(12))
def test_random_reads_and_writes(trusted, seed):
    choose = random.Random(seed).choice
    lines = ["def function(x, y, z, at):", "kept, results = z + 1, []"]
    for _ in range(choose(range(2, 8))):
        view, name, other_name = choose(VIEWS), choose("xyz"), choose("xyz")
        names = {"view": view.format(name), "other": view.format(other_name)}
        lines.append(choose(STATEMENTS).format(name=name, other_name=other_name, **names))
    scope = {}
    exec("\n  ".join([*lines, f"return *results, {choose(('kept', 'x + y'))}"]), scope)
    print(*lines, sep="\n")
    inputs = torch.randn(6, 6), torch.randn(6, 6), torch.randn(6, 12)[:, ::2], torch.tensor([1])
    compare(scope["function"], fused(scope["function"], trusted), *inputs)
