"""The server's side of kernels: its cache, the C compiler's limits and failures, and whom a client trusts."""

import logging
import re

import pytest
import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import all_reduce
from torch.testing._internal.distributed.fake_pg import FakeStore

import graphkiln
from browser import visit
from cluster import make_certificate
from graphkiln.pytorch.runtime import target
from harness import BINARY, Server, executable_of, run, run_json
from torch_harness import assert_near, assert_same, fused, latest_ops, planned_ops
from torch_models import Stack


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    torch._dynamo.reset()
    target._warn_once.cache_clear()
    monkeypatch.setenv("GRAPHKILN_TRUST_SERVER", "1")


def compiler_that(tmp_path, script):
    """Runs the lines first, with the C file in $source."""
    path = tmp_path / "cc"
    path.write_text(
        f'#!/bin/sh\nfor word; do case $word in *.c) source=$word;; esac; done\n{script}\nexec cc "$@"\n'
    )
    path.chmod(0o700)
    return f"--kernel-compiler={path}"


def kernels(server):
    metrics = server.metrics()
    return {
        result: metrics[f'graphkiln_kernels_total{{result="{result}"}}']
        for result in ("compiled", "cached", "failed")
    }


def one_op(name="x", op="aten::gelu", size="9", **attributes):
    build = graphkiln.GraphBuilder(name)
    tensor = f"f32[{size}]"
    return build.finish(
        build.op(
            op, build.input(name, tensor), type=tensor, traits=["pure"], scope=name, attributes=attributes
        )
    )


def test_repeated_layers_and_other_shapes_compile_nothing_new(monkeypatch):
    with Server() as server:
        monkeypatch.setenv("PATH", "")  # The job needs no compiler.
        fused(Stack(depth=3), server)(torch.randn(6, 17, 8)).sum().backward()
        first = kernels(server)["compiled"]
        fused(Stack(depth=12), server, dynamic=False)(torch.randn(7, 21, 8)).sum().backward()
        assert kernels(server) == {"compiled": first, "cached": first, "failed": 0}
        assert 0 < first < latest_ops(server).count("kernel") / 4
        assert (
            server.metrics()['graphkiln_pass_duration_seconds_count{pass="clustering",pipeline="kernels"}']
            == 2
        )


def test_kernels_compile_side_by_side(tmp_path):
    meet = f"touch {tmp_path}/here.$$; until [ $(ls {tmp_path}/here.* | wc -l) -gt 1 ]; do sleep 0.01; done"
    meet = f'if grep -qs k_ "$source"; then {meet}; fi'  # Not while the server identifies the compiler.
    with Server("--threads=2", compiler_that(tmp_path, meet)) as server:
        fused(lambda x, y: (x.exp(), y.sum()), server)(torch.ones(3), torch.ones(9))
        assert kernels(server) == {"compiled": 2, "cached": 0, "failed": 0}


def test_two_servers_give_the_same_bytes():
    with Server() as one, Server() as other:
        first, second = (
            graphkiln.Client(s.address).compile(one_op(), kernel_target="x86-64-v4") for s in (one, other)
        )
    assert first.result == second.result
    assert executable_of(first).kernels[0].binary.startswith(b"\x7fELF")


def test_no_text_of_a_request_reaches_the_compiler(tmp_path):
    text = 'marker"); */ $(id) `id`'
    with Server(compiler_that(tmp_path, f'(echo "$@"; env; cat "$source") >>{tmp_path}/seen')) as server:
        client = graphkiln.Client(server.address)
        graph = one_op(text, "aten::mul.Tensor", '"marker; size",77777', other=0.5)
        assert executable_of(client.compile(graph, kernel_target="x86-64", module=text)).kernels
        [left] = client.compile(
            one_op(op="aten::mul.Tensor", other=text), kernel_target="x86-64"
        ).result.unfused_counts
        with pytest.raises(graphkiln.CompileError, match=r"the kernel target .* is none of"):
            client.compile(graph, kernel_target="x86-64 -marker")
    assert (left.op, left.reason) == ("aten::mul.Tensor", "an argument that kernels do not cover")
    seen = (tmp_path / "seen").read_text()
    assert "k_mul(v0, v1)" in seen
    assert not re.search("marker|77777", seen)


@pytest.mark.parametrize(
    ("script", "flag", "cause"),
    [
        ("", "--kernel-compiler=/nowhere/cc", "/nowhere/cc"),
        ("sleep 60", "--kernel-timeout=1", "over its limit of 1 s"),
        ("", "--kernel-compiler-max-bytes=16MiB", "the C compiler failed"),
    ],
)
def test_a_failure_falls_back_and_is_not_cached(tmp_path, caplog, script, flag, cause):
    flags = [flag, *[compiler_that(tmp_path, script)] * bool(script), f"--cache-dir={tmp_path / 'cache'}"]
    x = torch.randn(50)
    with Server(*flags) as server:
        for _ in range(2):
            torch._dynamo.reset()
            assert_same(fused(lambda x: x.exp() + 2, server)(x), x.exp() + 2)
        assert planned_ops(server) == [["exp", "add"]] * 2
        metrics = server.metrics()
    assert (
        metrics["graphkiln_fusion_fallbacks_total"]
        == metrics['graphkiln_cache_requests_total{result="miss"}']
        == 2
    )
    assert re.search(f"some ops are left unfused: .*{cause}", caplog.text)


def test_without_a_c_compiler_a_job_runs_and_hears_once_what_to_install(caplog):
    x = torch.randn(50)
    with Server(env={"PATH": "/nowhere"}) as server:
        for function in (lambda x: x.exp() + 2, lambda x: x.sin() * 3):
            assert_same(fused(function, server)(x), function(x))
    [warning] = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert re.search("there is no C compiler .cc.; .*apt-get install gcc", warning)


def test_only_the_failed_kernel_falls_back_and_collectives_keep_their_order(tmp_path):
    def step(x, y):
        first = all_reduce(x.tanh() * 2, "sum", dist.group.WORLD)
        return first.sum(), all_reduce(y.exp() * 3, "max", dist.group.WORLD)

    inputs = torch.randn(50), torch.randn(60)
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        with Server(compiler_that(tmp_path, '! grep -q "= k_tanh" "$source" || exit 1')) as server:
            assert_near(fused(step, server, {"check_ranks": False})(*inputs), step(*inputs))
            [record] = server.records("--show")
            assert {"tanh", "kernel"} <= set(latest_ops(server))
            assert "exp" not in latest_ops(server)
    finally:
        dist.destroy_process_group()
    assert re.findall(r"reduce_op=\W+(\w+)", record["text"]) == ["sum", "max"]


def test_an_unproven_server_sends_no_code(monkeypatch, caplog):
    monkeypatch.delenv("GRAPHKILN_TRUST_SERVER")
    with Server() as server:
        for function in (lambda x: x.exp(), lambda x: x.sin()):
            fused(function, server)(torch.ones(3))
        assert planned_ops(server) == [["exp"], ["sin"]]
    assert caplog.text.count("GRAPHKILN_TRUST_SERVER=1") == 1


def test_tls_and_a_private_server_are_trusted(tmp_path, monkeypatch, caplog):
    monkeypatch.delenv("GRAPHKILN_TRUST_SERVER")
    make_certificate(tmp_path / "tls", "kiln")
    with Server(f"--tls-cert={tmp_path}/tls/tls.crt", f"--tls-key={tmp_path}/tls/tls.key") as server:
        fused(lambda x: x.exp(), server, {"tls_ca": tmp_path / "tls/ca.crt", "tls_server_name": "kiln"})(
            torch.ones(3)
        )
        assert kernels(server)["compiled"] == 1
    options = {"binary": BINARY, "dump_dir": tmp_path / "dumps"}
    torch.compile(lambda x: x.sin(), backend="graphkiln", options=options)(torch.ones(3))
    [record] = (tmp_path / "dumps").glob("*.txt")
    assert "graphkiln::kernel" in record.read_text()
    assert "without fused kernels" not in caplog.text


def test_another_device_keeps_its_op(caplog):
    with Server() as server, caplog.at_level(logging.INFO, "graphkiln"):
        fused(lambda x, y: (x.exp(), y.sin()), server)(torch.ones(3), torch.ones(3, device="meta"))
        assert sorted(latest_ops(server)) == ["kernel", "sin", "view"]
    assert "1 of aten::sin stay unfused: it is not on the target's device alone" in caplog.text


def test_clusters_can_be_printed_drawn_and_found(tmp_path):
    options = {"save_graphs": True, "report": tmp_path / "step.html", "binary": BINARY}
    with Server("--dump-dir", tmp_path) as server:
        fused(lambda x: x.softmax(-1).cumsum(0), server, options)(torch.ones(3, 50))
    [clusters] = tmp_path.glob("*.graphs/hwopt_kernels_*_clustering.ir")
    assert re.search(r"graphkiln::kernel\(.*body=region.*graphkiln::exp", clusters.read_text(), re.DOTALL)
    assert len(run_json("inspect", clusters, "--op", "exp")["nodes"]) == 1
    run("draw", clusters, "-o", tmp_path / "clusters.svg", "--op", "exp")
    assert "exp" in (tmp_path / "clusters.svg").read_text()
    [page] = tmp_path.glob("step*.html")
    left, found = visit(page, 'type("exp"); return [rows("unfused"), text("graph-status")]')
    assert left == [["aten::cumsum: PyTorch's library has it", "1"]]
    assert found.endswith("1 match")
