"""Kernels for GPUs, under the emulator. The slow tests take other files' tests through it whole."""

import ctypes
import functools
import logging
import os
import re
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import gpu_check
import test_torch_formulas as formulas
import test_torch_head_loss as heads
import test_torch_random_clusters as clusters
from emulator import NVRTC, STREAM
from emulator import emulated_server as emulated_server
from emulator import session_emulator as session_emulator
from emulator import session_nvrtc_server as session_nvrtc_server
from formula_cases import ELEMENTWISE, OTHERS, observe
from gpu_cases import MAPPINGS
from graphkiln.pytorch import compiler
from graphkiln.pytorch.backend import backend
from graphkiln.pytorch.capture import export, value_types
from graphkiln.pytorch.runtime import target
from graphkiln.pytorch.runtime.cuda import driver, head_loss
from graphkiln.pytorch.runtime.cuda.kernels import Kernel
from harness import Server, executable_of, one_kernel
from torch_harness import assert_near, assert_same, fused, latest_ops

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def sample(values, quick):
    return [pytest.param(each, marks=[] if each in quick else [pytest.mark.slow]) for each in values]


@pytest.fixture(autouse=True)
def check_on_emulator(emulated, monkeypatch):
    monkeypatch.setattr(gpu_check, "DEVICE", "cpu")
    monkeypatch.setattr(gpu_check, "IS_LARGE", False)
    monkeypatch.setattr(gpu_check, "OPTIONS", {"server": emulated.address})


def sources_of(server):
    return "\n".join(kernel.source for kernel in server.executables[-1].kernels)


@pytest.mark.parametrize("name", MAPPINGS)
def test_each_mapping(emulated, name):
    (function, shapes, mark), dtype = MAPPINGS[name], DTYPES[[*MAPPINGS].index(name) % 3]
    gpu_check.hold_against_eager(function, [torch.randn(each).mul(0.5).to(dtype) for each in shapes])
    assert re.search(mark, sources_of(emulated))
    assert "typedef i64 Index" not in sources_of(emulated)


@pytest.mark.parametrize("name", sample(MAPPINGS, ["rows and columns"]))
def test_a_mapping_is_right_for_sizes_that_it_was_not_chosen_for(emulated, name):
    function, shapes, _ = MAPPINGS[name]
    run = fused(function, emulated, dynamic=True)
    for resized in (lambda size: size, lambda size: size // 23 + 2, lambda size: 2 * size + 1):
        inputs = [torch.randn(list(map(resized, each))) for each in shapes]
        assert_near(observe(run, inputs), observe(function, inputs), 1e-4)
    assert "typedef i64 Index" in sources_of(emulated)


@pytest.mark.oldest_torch  # With the NVRTC that it brings.
def test_tensors_that_are_not_aligned(emulated):
    run, memory = fused(lambda x: x * 2, emulated), torch.randn(100).bfloat16()
    for start in (0, 1, 4, 8):
        assert_same(run(memory[start : start + 64]), memory[start : start + 64] * 2)
    assert len(emulated.executables) == 1


def test_a_tensor_of_over_a_billion_elements_gets_wide_indices(emulated):
    for size, index in ((2**29, "i32"), (2**31, "i64")):
        request = one_kernel(size)
        request.options.kernel_target = "sm_80"
        assert f"typedef {index} Index" in executable_of(emulated.send(request)).kernels[0].source


@pytest.mark.parametrize("family", sample(ELEMENTWISE, ["maths"]))
@pytest.mark.parametrize("dtype", sample(DTYPES[:2], [torch.bfloat16]))
def test_elementwise_formulas(emulated, caplog, family, dtype):
    formulas.test_elementwise_ops_on_every_pair_of_edges(emulated, caplog, family, dtype)


@pytest.mark.parametrize("family", sample(OTHERS, ["movement"]))
def test_other_formulas(emulated, caplog, family):
    formulas.test_other_ops(emulated, caplog, family)


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHKILN_TEST_SEEDS", 4))))
def test_random_programs(emulated, monkeypatch, seed):
    monkeypatch.setattr(clusters, "TARGETS", ["sm_80", "sm_90", "sm_100"])
    clusters.test_kernels_are_about_as_exact_as_eager(emulated, monkeypatch, seed)


@pytest.mark.parametrize("name", sample(heads.JOINED, ["shifted", "weighted_smoothed_and_unreduced"]))
def test_a_head_and_its_loss(emulated, monkeypatch, name):
    monkeypatch.setattr(head_loss, "_TILE", 2**18)
    heads.test_losses_and_gradients(emulated, name)


@pytest.mark.slow
def test_logits_that_are_a_result(emulated, monkeypatch):
    monkeypatch.setattr(head_loss, "_TILE", 2**18)
    heads.test_logits_that_are_a_result(emulated)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["formulas", "mappings", "heads", "jobs", "optimiser", "two_devices", "bandwidth", "steps"]
)
def test_what_of_the_check_for_real_gpus_needs_none(emulated, name):
    gpu_check.CHECKS[name]()
    assert emulated.executables[-1].kernel_target == "sm_90"


def test_a_seed_gives_the_mask_that_it_does_on_the_cpu(emulated, monkeypatch):
    def masked():
        torch._dynamo.reset()
        torch.manual_seed(3)
        return fused(lambda x: F.dropout(x, 0.3), emulated)(torch.ones(33, 131))

    on_gpu = masked()
    monkeypatch.undo()
    monkeypatch.setenv("GRAPHKILN_TRUST_SERVER", "1")
    assert_same(masked(), on_gpu)
    assert len(emulated.executables) == 1
    assert 0.25 < (on_gpu == 0).float().mean() < 0.35


def test_an_index_out_of_range_is_an_assertion_on_the_device(emulated):
    run, table = fused(lambda table, ids: F.embedding(ids, table) * 2, emulated), torch.randn(9, 20)
    assert_same(run(table, torch.tensor([8, 0])), table[[8, 0]] * 2)
    for index in (9, -1, 2**40):
        with pytest.raises(RuntimeError, match="device-side assert"):
            run(table, torch.tensor([0, index]))


def test_an_optimisers_tensors_share_launches_on_the_current_stream(emulated, emulator):
    def update(weights, gradients, steps):
        torch._foreach_add_(steps, 1)
        scale = torch.stack(torch._foreach_norm(gradients)).sum()
        for weight, gradient, step in zip(weights, gradients, steps, strict=True):
            weight.sub_(gradient / step.sqrt() / scale)

    def state():
        torch.manual_seed(0)
        weights = [torch.randn(size) for size in (300, 2049, 4000) * 20]
        return weights, list(map(torch.randn_like, weights)), [torch.tensor(1.0 + i) for i in range(60)]

    ours, theirs, launches = state(), state(), emulator.variable("launches")
    launches.value = 0
    fused(update, emulated)(*ours), update(*theirs)
    assert_near(ours, theirs)
    assert 3 <= launches.value <= 10
    assert emulator.variable("latest_stream", ctypes.c_void_p).value == STREAM


def test_ops_on_the_cpu_stay_with_pytorch_beside_a_gpus_kernels(emulated, emulator, monkeypatch):
    def function(x, y):
        return (x.sin() * y.cos().float()).sum(0).half() + y.exp()

    executables = emulator.stand_in(monkeypatch, is_on_gpu=lambda each: each.dtype is torch.float32)
    inputs = torch.randn(70, 33), torch.randn(33).half()
    assert_near(observe(fused(function, emulated), inputs), observe(function, inputs), 2e-3)
    assert {"kernel", "cos", "exp"} <= set(latest_ops(emulated))
    [executable] = executables
    for launch in (step.launch for step in (*executable.forward.steps, *executable.backward.steps)):
        for variable in (*launch.inputs, *launch.outputs):
            assert executable.layouts[executable.variables[variable].layout].device == "cuda:0"


@pytest.fixture(name="traced_for_gpu")
def trace_with_fake_gpu(emulated, monkeypatch):
    """PyTorch traces tensors of a GPU that it does not have. What comes of that runs on the CPU's."""

    def traced(function, inputs, capability=(9, 0), **options):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        with FakeTensorMode():
            fakes = [torch.empty(x.shape, dtype=x.dtype, device="cuda:0") for x in inputs]
            return backend(make_fx(function)(*fakes), fakes, options={"server": emulated.address, **options})

    monkeypatch.setattr(compiler, "choose_target", target.choose_target)
    monkeypatch.setattr(export, "type_of", value_types.type_of)
    return traced


def test_ops_that_only_a_gpus_traces_have(emulated, traced_for_gpu):
    aten = torch.ops.aten

    def function(x, weight, narrow):
        normed, rstd = aten._fused_rms_norm(x, [40], weight, None)
        fixed = aten._native_batch_norm_legit_no_training(x, None, None, weight, weight.exp(), 0.1, 1e-5)
        return (
            normed,
            *aten._fused_rms_norm_backward(x.cos(), x, [40], rstd, weight, [True, True]),
            *fixed,
            narrow - 0.999,
        )

    inputs = x, weight, narrow = torch.randn(9, 40), torch.randn(40), torch.ones(8).bfloat16()
    actual = traced_for_gpu(function, inputs, gpu_kernels=True)(*inputs)
    assert set(latest_ops(emulated)) <= {"kernel", "view"}
    normed, differentiate = torch.func.vjp(lambda x, weight: F.rms_norm(x, [40], weight), x, weight)
    rstd = (weight.exp() + 1e-5).rsqrt()
    assert_near(actual[:-1], (normed, *differentiate(x.cos()), (x - weight) * rstd, weight, rstd))
    assert_same(actual[-1], (narrow.float() - 0.999).bfloat16())


def test_a_gpus_attention_is_random_only_if_it_drops(emulated, traced_for_gpu):
    def twice(attend, x):
        return (attend(x, x, x)[0] * attend(x, x, x)[0],)

    for probability, calls in ((0.0, 1), (0.1, 2)):
        attend = functools.partial(torch.ops.aten._scaled_dot_product_flash_attention, dropout_p=probability)
        traced_for_gpu(functools.partial(twice, attend), [torch.empty(1, 2, 16, 64).half()])
        assert latest_ops(emulated).count("_scaled_dot_product_flash_attention") == calls


def test_kernels_are_off_on_a_gpu_until_a_job_asks(emulated, traced_for_gpu, caplog):
    def targets_for(capability, **options):
        traced_for_gpu(lambda x: (x.softmax(-1),), [torch.empty(9, 40)], capability, **options)
        return emulated.executables[-1].kernel_target

    assert targets_for((9, 0)) == ""
    assert [targets_for(each, gpu_kernels=True) for each in ((8, 9), (9, 0), (10, 3))] == [
        "sm_80",
        "sm_90",
        "sm_100",
    ]
    target._warn_once.cache_clear()
    with caplog.at_level(logging.WARNING):
        assert targets_for((7, 5), gpu_kernels=True) == ""
    assert "compute capability" in caplog.text
    caplog.clear()


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--log-level=info", "there is no NVRTC; .* pip install nvidia-cuda-nvrtc"),
        ("--nvrtc-library=/nowhere/lib.so", 'there is no NVRTC at "/nowhere/lib.so"'),
        (f"--nvrtc-library={__file__}", "NVRTC failed: .*invalid ELF header"),
        (f"--nvrtc-library={NVRTC} --kernel-compiler-max-bytes=32MiB", "NVRTC failed"),
    ],
)
def test_a_server_that_cannot_compile_says_why(flag, cause):
    request = one_kernel()
    request.options.kernel_target = "sm_90"
    with Server(*flag.split()) as server:
        response = server.send(request)
        assert server.metrics()["graphkiln_fusion_fallbacks_total"] == 1
    assert re.search(cause, response.warnings[0].replace("`", ""))
    assert not executable_of(response).kernels


def row_sums(emulated, emulator, damage):
    """Runs a kernel in each of the emulator's orders, with its text changed."""
    x = torch.randn(2, 1000)
    fused(lambda x: x.sum(1), emulated)(x)
    executable = emulated.executables[-1]
    [launch] = (step.launch for step in executable.forward.steps if step.HasField("launch"))
    [proto] = executable.kernels
    text = damage(executable.prelude + proto.source)
    proto.binary = proto.binary[:-1] + bytes([len(text) % 255 + 1])
    emulator.driver.AddTwin(*emulator.add(proto.binary, text))
    kernel, results = Kernel(proto, torch.device("cpu")), torch.zeros(3, 2)
    for result in results:
        geometry = kernel.geometry(*(executable.sizes[each].integer for each in launch.numbers))
        kernel.launch((geometry, (x.data_ptr(), result.data_ptr())))
    return results, x.sum(1).expand(3, 2).contiguous()


def test_the_emulator_shows_a_missing_barrier(emulated, emulator):
    assert_near(*row_sums(emulated, emulator, lambda text: text))
    assert not torch.allclose(
        *row_sums(emulated, emulator, lambda text: text.replace("__syncthreads();", "", 1))
    )
    with pytest.raises(RuntimeError, match="CUDA error 719"):
        row_sums(
            emulated,
            emulator,
            lambda text: text.replace("__syncthreads();", "if (threadIdx.x < 32) __syncthreads();", 1),
        )


def test_the_stand_in_refuses_what_the_driver_does(emulated):
    fused(lambda x: x * 2, emulated)(torch.ones(9))
    [kernel] = emulated.executables[-1].kernels
    with pytest.raises(Exception, match="cannot load a kernel"):
        driver.Function(bytes(64), 0)
    function = driver.load(kernel.binary, 0)
    argument = bytes(8 * (3 + len(kernel.operands) + kernel.number_count))
    for blocks, threads, cause in (
        (0, 32, "error 1:"),
        (1, 2048, "error 1:"),
        (2**31, 32, "over CUDA's limit"),
    ):
        with pytest.raises(RuntimeError, match=cause):
            function.launch(blocks, threads, argument)


@pytest.mark.skipif("GRAPHKILN_TEST_OVERRUN" not in os.environ, reason="it ends its process")
def test_overrun(emulated, emulator):
    row_sums(
        emulated,
        emulator,
        lambda text: text.replace("* vectors; item +=", "* vectors + 1; item +="),
    )
    pytest.fail("the kernel read past its tensor, and nothing noticed")


@pytest.mark.parametrize(
    "chosen",
    [
        "overrun or each_mapping and (tail or transpose)",
        pytest.param("not sanitizer", marks=pytest.mark.slow),
    ],
)
def test_under_the_sanitizer(chosen):
    """The last test that runs there has a kernel read past a tensor."""
    libraries = (
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    settings = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0",
        "GRAPHKILN_TEST_OVERRUN": "1",
    }
    command = [sys.executable, "-m", "pytest", "--capture=sys", "-x", "-vv", "-m", "", "-k", chosen, __file__]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.stdout.split()[-1].endswith("::test_overrun"), done.stdout + done.stderr
    assert re.search("heap-buffer-overflow.*\nREAD.*\n.*Vector", done.stderr), done.stderr
