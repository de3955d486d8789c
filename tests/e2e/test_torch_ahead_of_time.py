"""PyTorch's own ways to carry a compile to another process."""

import os
import subprocess
import sys

import pytest
import torch

import graphkiln
from graphkiln.pytorch.runtime import target
from restarts import start, step
from torch_harness import assert_near, assert_same, fused
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server

pytestmark = pytest.mark.oldest_torch
INPUTS = [torch.linspace(-1, 1, 64).view(8, 8).requires_grad_(), torch.eye(8).requires_grad_()]


@torch.library.custom_op("graphkiln_tests::halved", mutates_args=())
def halved(x: torch.Tensor) -> torch.Tensor:
    return x / 2


halved.register_fake(torch.empty_like)
halved.register_autograd(lambda ctx, tangent: tangent / 2)


def function(x, w):
    return torch.nn.functional.dropout(x @ w * torch.tensor([0.5] * 8), 0.25).tanh(), x.t()


def with_a_custom_op(x, w):
    return torch.ops.graphkiln_tests.halved(x.sin()) + w


def saved(function, server, path, inputs=INPUTS, options=()):
    with torch._dynamo.config.patch(enable_aot_compile=True):  # Newer releases have it on.
        ahead = fused(function, server, options, fullgraph=True).aot_compile((tuple(inputs), {}))
    ahead.save_compiled_function(str(path))
    return ahead


def loaded(path):
    with path.open("rb") as file:
        return torch.compiler.load_compiled_function(file)


JOB = """
import io, sys, torch
from torch._dynamo.utils import counters
folder = sys.argv[1]
assert torch.compiler.load_cache_artifacts(open(f"{folder}/artifacts", "rb").read())
ahead = torch.compiler.load_compiled_function(open(f"{folder}/ahead", "rb"))
from restarts import step
from test_torch_ahead_of_time import INPUTS, function
outcomes = [step(ahead, *INPUTS)]
assert not counters["stats"]
outcomes.append(step(torch.compile(function, backend="graphkiln"), *INPUTS))
assert not counters["aot_autograd"]
torch.save(outcomes, f"{folder}/outcomes")
"""


def test_another_process_needs_no_trace_and_no_server(trusted, tmp_path):
    expected = step(saved(function, trusted, tmp_path / "ahead"), *INPUTS)
    torch.compiler._cache.CacheArtifactManager.clear()
    start(fused(function, trusted), *INPUTS)
    (tmp_path / "artifacts").write_bytes(torch.compiler.save_cache_artifacts()[0])
    folders = dict.fromkeys(("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"), str(tmp_path / "empty"))
    environment = os.environ | folders | {"GRAPHKILN_BINARY": str(tmp_path / "absent")}
    subprocess.run(
        [sys.executable, "-c", JOB, tmp_path], env=environment, cwd=os.path.dirname(__file__), check=True
    )
    assert_same(torch.load(tmp_path / "outcomes"), [expected] * 2)


@pytest.mark.parametrize("needs_gradients", [False, True])
def test_a_saved_function_may_call_custom_ops(trusted, tmp_path, needs_gradients):
    inputs = [x.detach().requires_grad_(needs_gradients) for x in INPUTS]
    saved(with_a_custom_op, trusted, tmp_path / "ahead", inputs)
    assert_near(step(loaded(tmp_path / "ahead"), *inputs), step(with_a_custom_op, *inputs))


def partly_exact(x, w):
    with torch.autocast("cpu", enabled=False):
        exact = x @ w
    return exact, x @ w


@pytest.mark.skipif(
    torch.__version__ < "2.12", reason="its own guards refuse a function saved under autocast"
)
def test_a_function_that_was_saved_under_autocast_may_be_loaded_outside_it(trusted, tmp_path):
    inputs = [x.detach() for x in INPUTS]
    with torch.autocast("cpu"):
        saved(partly_exact, trusted, tmp_path / "ahead", inputs, {"fusion": False})
    ahead = loaded(tmp_path / "ahead")
    with torch.autocast("cpu"):
        assert_same(ahead(*inputs), partly_exact(*inputs))


def test_kernels_that_the_processor_cannot_run_are_refused(trusted, tmp_path, monkeypatch):
    saved(function, trusted, tmp_path / "ahead")
    monkeypatch.setattr(target, "local_target", lambda: "")
    with pytest.raises(graphkiln.CompileError, match="has kernels for x86-64"):
        loaded(tmp_path / "ahead")
