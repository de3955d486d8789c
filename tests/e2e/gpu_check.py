"""Holds kernels on a real GPU against eager mode, and times them beside Inductor. It needs only the wheel and
PyTorch. Arguments name the checks to run. A missed speed target is reported, and fails nothing."""

import copy
import itertools
import logging
import statistics
import sys
import time
import traceback

import torch
import torch.nn.functional as F

from formula_cases import EDGES, ELEMENTWISE, OTHERS, observe, with_gradients
from gpu_cases import JOBS, MAPPINGS, job, normed

DEVICE, IS_LARGE = "cuda", True  # The tests run what they can of this on the emulator.
OPTIONS = {"gpu_kernels": True}
BANDWIDTH_TARGET, STEP_TARGET = 0.85, 0.9


def fused(function, dynamic=False, **options):
    torch.compiler.reset()
    return torch.compile(
        function, backend="graphkiln", fullgraph=True, dynamic=dynamic, options=OPTIONS | options
    )


def assert_as_exact(ours, eager, exact, eps=0):
    for index, (actual, peer, truth) in enumerate(zip(ours, eager, exact, strict=True)):
        rounding = max(eps, torch.finfo(peer.dtype).eps)
        actual, peer, truth = actual.double(), peer.double(), truth.double()
        allowed = 4 * (peer - truth).norm() + 4 * rounding * truth.norm()
        assert (actual - truth).norm() <= allowed, (
            f"result {index} is {(actual - truth).norm()} off, of {truth.norm()}"
        )


def hold_against_eager(function, inputs, dynamic=False):
    ours = observe(fused(function, dynamic), inputs)
    assert_as_exact(ours, observe(function, inputs), observe(function, [x.double() for x in inputs]))


def check_formulas():
    for dtype, tolerance in ((torch.float32, 4e-6), (torch.bfloat16, 1e-2)):
        numbers = torch.tensor([*EDGES, *torch.randn(15).mul(2).tolist()], dtype=dtype, device=DEVICE)
        inputs = [x.contiguous() for x in torch.meshgrid(numbers, numbers, indexing="ij")]
        for family in ELEMENTWISE.values():
            count, function = with_gradients(family, *inputs)
            pairs = zip(
                observe(fused(function), inputs * count), observe(function, inputs * count), strict=True
            )
            for index, pair in enumerate(pairs):
                # PyTorch's own kernels disagree on slopes where an operand is not finite.
                kept = (
                    x if index < count else x.where(inputs[0].isfinite() & inputs[1].isfinite(), 0)
                    for x in pair
                )
                torch.testing.assert_close(*kept, rtol=tolerance, atol=tolerance, equal_nan=True)
    for name, family in OTHERS.items():
        inputs = torch.randn(2, 5, 6, 7, 34, device=DEVICE)
        for ours, theirs in zip(observe(fused(family), inputs), observe(family, inputs), strict=True):
            tolerance = (1e-2 if name == "conversions" else 2e-5) * max(
                theirs.detach().float().abs().max().item(), 1e-2
            )
            torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)


def check_mappings():
    for function, shapes, _ in MAPPINGS.values():
        for dtype, dynamic in ((torch.float32, True), (torch.bfloat16, False), (torch.float16, False)):
            hold_against_eager(
                function, [torch.randn(each, device=DEVICE).mul(0.5).to(dtype) for each in shapes], dynamic
            )


def check_heads():
    """At a size that takes several tiles."""
    rows, classes = (2000, 50257) if IS_LARGE else (130, 4100)
    labels = torch.randint(classes, [2, rows // 2], device=DEVICE)
    labels[1, 9:] = -100

    def function(x, weight, bias):
        logits = F.linear(x, weight, bias)
        shifted = logits[:, :-1].flatten(0, 1).to(torch.promote_types(x.dtype, torch.float32))
        weights = torch.linspace(0.5, 2, classes, dtype=shifted.dtype, device=DEVICE)
        return F.cross_entropy(shifted, labels[:, 1:].flatten(), weights, label_smoothing=0.1) * rows, logits

    for dtype, results in ((torch.float32, 2), (torch.bfloat16, 1)):
        inputs = [
            torch.randn(each, device=DEVICE).div(4).to(dtype)
            for each in ([2, rows // 2, 64], [classes, 64], classes)
        ]
        hold_against_eager(lambda *given, results=results: function(*given)[:results], inputs)


def check_extents():
    """Over 2^31 elements, and off every alignment."""
    x = torch.ones(2**31 + 99, dtype=torch.uint8, device=DEVICE)[1:]
    x[-1] = 7
    doubled, largest = fused(lambda x: (x * 2, x.amax()))(x)
    assert (doubled[:-1].min().item(), doubled[-1].item(), largest.item()) == (2, 14, 7)


def placed(model, batch, dtype):
    return copy.deepcopy(model).to(DEVICE, dtype), batch.to(
        DEVICE, dtype if batch.is_floating_point() else None
    )


def step_of(model, batch, run):
    def step():
        model.zero_grad()
        loss = run(batch)
        loss.backward()
        return [loss.detach(), *(each.grad for each in model.parameters())]

    return step


def check_jobs():
    """Small in float32, and at their timed size under autocast, with float32 for the truth."""
    torch.backends.cudnn.allow_tf32 = False
    for name, is_narrow in itertools.product(JOBS, (False, True)):
        model, batch = job(name, IS_LARGE and is_narrow)
        dtypes = torch.float32, torch.float32, torch.float32 if is_narrow else torch.float64
        pairs = [placed(model, batch[:4], dtype) for dtype in dtypes]
        narrowed = torch.autocast(DEVICE, torch.bfloat16, enabled=is_narrow)
        runs = narrowed(fused(pairs[0][0])), narrowed(pairs[1][0].forward), pairs[2][0]
        steps = (step_of(*pair, run)() for pair, run in zip(pairs, runs, strict=True))
        assert_as_exact(*steps, eps=2**-9 if is_narrow else 0)


def check_optimiser():
    results = []
    for compile_it in (fused, lambda step: step):
        torch.manual_seed(0)
        weights = [torch.randn(size, device=DEVICE).requires_grad_() for size in (5, 64, 4099, 70_000) * 20]
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        optimiser = torch.optim.AdamW(weights, lr=0.1)
        optimiser.step()
        step = (
            optimiser.step if results else torch.compile(optimiser.step, backend="graphkiln", options=OPTIONS)
        )
        compile_it(lambda weights=weights: torch.nn.utils.clip_grad_norm_(weights, 1.0))()
        step(), step()
        results.append(weights)
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def check_streams_and_capture():
    """PyTorch's own recipe for a CUDA graph: warm up on another stream, and then capture a whole step."""
    model, batch = placed(*job("text", False, dropout=0.1), torch.bfloat16)
    step, stream, graph = step_of(model, batch, fused(model)), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(), step()
        torch.cuda.set_sync_debug_mode("error")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        results = step()
    seen = []
    for seed in (1, None, 1):
        if seed:
            torch.manual_seed(seed)
        graph.replay()
        seen.append([each.float().abs().sum().item() for each in results])
    torch.testing.assert_close(seen[0], seen[2], rtol=1e-3, atol=0)
    assert seen[0][0] == seen[2][0] != seen[1][0], seen


def check_two_devices():
    def function(x, y):
        return (x.sin() * y.cos().to(x.device)).sum(0).cpu() + y.exp()

    hold_against_eager(function, [torch.randn(70, 33, device=DEVICE), torch.randn(33)])


def peak_of(step):
    step()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    gradients = sum(each.nbytes for each in step()[1:])
    return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() + gradients


def check_budget():
    model, batch = placed(*job("text", IS_LARGE, dropout=0.1), torch.bfloat16)
    eager = peak_of(step_of(model, batch, model))
    peak = peak_of(step_of(model, batch, fused(model, memory_budget=eager // 5)))
    print(f"  eager's peak is {eager >> 20} MiB, the budget {eager // 5 >> 20}, and our peak {peak >> 20}")
    assert peak <= eager // 5


def seconds_of(*functions):
    """They take turns. Each time is of several calls, so that the device never waits for the first."""

    def timed(function):
        torch.get_device_module(DEVICE).synchronize()
        began = time.perf_counter()
        for _ in range(calls := 10 if IS_LARGE else 1):
            function()
        torch.get_device_module(DEVICE).synchronize()
        return (time.perf_counter() - began) / calls

    turns = [list(map(timed, functions)) for _ in range(6 if IS_LARGE else 2)][1:]
    return list(map(statistics.median, zip(*turns, strict=True)))


def check_bandwidth():
    x = torch.randn([2**17, 2048] if IS_LARGE else [64, 64], device=DEVICE, dtype=torch.bfloat16)
    y, weight = torch.randn_like(x), x[0].clone()
    # Each with the tensors of that size that it has to move.
    kernels = {
        "gelu(x + y)": (lambda: F.gelu(x + y), 3),
        "dropout": (lambda: F.dropout(x, 0.1) + y, 3),
        "layer norm": (lambda: normed(x, weight), 2),
        "softmax": (lambda: x.softmax(-1), 2),
        "column sums": (lambda: x.sum(0), 1),
        "a whole sum": (lambda: x.sum(), 1),
        "a transpose": (lambda: (x.t() * 2).contiguous(), 2),
    }
    for name, (function, tensors) in kernels.items():
        run = fused(function)
        if name != "dropout":
            torch.testing.assert_close(run(), function(), rtol=2e-2, atol=2e-2)
        ours, copying = seconds_of(run, lambda: y.copy_(x))
        share = tensors / ours / (2 / copying)
        print(f"  {name}: {share:.2f} of a copy's bandwidth{'' if share >= BANDWIDTH_TARGET else ', MISSED'}")


def check_steps():
    for name in JOBS:
        model, batch = placed(*job(name, IS_LARGE, dropout=0.1), torch.bfloat16)
        runs = fused(model), model, torch.compile(model, backend="inductor" if IS_LARGE else "aot_eager")
        ours, eager, inductor = seconds_of(*(step_of(model, batch, run) for run in runs))
        verdict = "" if ours <= STEP_TARGET * inductor else ", MISSED"
        print(f"  {name}: {ours / eager:.2f} of eager's time, {ours / inductor:.2f} of Inductor's{verdict}")
        with torch.profiler.profile() as profile:
            step_of(model, batch, runs[0])()
        print(profile.key_averages().table("self_device_time_total", row_limit=25, max_name_column_width=70))


CHECKS = {name.removeprefix("check_"): each for name, each in globals().items() if name.startswith("check_")}


class Warnings(logging.Handler):
    """A graph that ran without kernels would otherwise pass. It also shows the ops that stay with PyTorch."""

    def __init__(self):
        super().__init__()
        self.texts = []

    def emit(self, record):
        if record.levelno >= logging.WARNING:
            self.texts.append(record.getMessage())
        elif "stay unfused" in record.msg:
            print(" ", record.getMessage())


def passes(name):
    began, warnings = time.monotonic(), Warnings()
    logging.getLogger("graphkiln").handlers[:] = [warnings]
    logging.getLogger("graphkiln").setLevel(logging.INFO)
    torch.manual_seed(0)
    try:
        CHECKS[name]()
        assert not warnings.texts, warnings.texts
    except Exception:
        traceback.print_exc(file=sys.stdout)
        print(f"{name}: FAILED", flush=True)
        return False
    print(f"{name}: passed in {time.monotonic() - began:.0f} s", flush=True)
    return True


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - CHECKS.keys():
        sys.exit(f"no check is named {min(unknown)}; there are {', '.join(CHECKS)}")
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__, flush=True)
    sys.exit(not all(list(map(passes, sys.argv[1:] or CHECKS))))
