"""The Python package, apart from PyTorch."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest

import graphkiln
from graphkiln.v1 import compiler_pb2, graph_pb2
from harness import BINARY, EXAMPLE, ROOT, Server, chain, vacant_address, wait_until


def python(script, **environment):
    environment = os.environ | {"GRAPHKILN_SERVER": "", "GRAPHKILN_BINARY": str(BINARY)} | environment
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-c", script], env=environment, stdin=pipe, stdout=pipe, text=True
    )


def is_served(address):
    try:
        return bool(graphkiln.Client(address, connect_timeout=0).list_passes().passes)
    except graphkiln.ServerUnavailableError:
        return False


def test_a_graph_built_in_python(server):
    build = graphkiln.GraphBuilder()
    weight = build.op("Transpose", build.weight(0, "f32", [8, 3]), attributes={"perm": [1, 0]})
    scaled = build.op("Mul", build.input("x", "f32[batch,3]"), build.constant("f32", [], [1.0]))
    y = build.op("acme::Gelu", build.op("MatMul", scaled, weight), traits=["pure"], type="f32[batch,8]")
    main = graphkiln.Client(server.address).compile(build.finish(y)).result.graph.main
    assert [(node.op, node.stage == graph_pb2.STAGE_LOAD) for node in main.nodes] == [
        ("Transpose", True),
        ("MatMul", False),
        ("Gelu", False),
    ]
    assert (main.nodes[1].outputs[0].type, main.outputs) == ("f32[batch,8]", [y])


def test_simplify_gives_what_compile_writes(server, tmp_path):
    server.compile(EXAMPLE, tmp_path / "out.onnx", "--input-shape=batch=2")
    model, options = onnx.load(EXAMPLE), {"server": server.address, "binary": BINARY}
    onnx.save(onnx.load(EXAMPLE), tmp_path / "apart.onnx", save_as_external_data=True)
    expected = onnx.load(tmp_path / "out.onnx")
    for given in (model, EXAMPLE):
        assert graphkiln.simplify(given, input_shapes={"batch": 2}, **options) == expected
    assert model == onnx.load(EXAMPLE)
    apart = graphkiln.simplify(tmp_path / "apart.onnx", input_shapes={"batch": 2}, **options)
    assert [each.raw_data for each in apart.graph.initializer] == [
        each.raw_data for each in expected.graph.initializer
    ]
    with pytest.raises(TypeError, match="no option named 'pipline'"):
        graphkiln.simplify(model, pipline="quick", **options)


@pytest.mark.slow
def test_simplify_refuses_a_model_over_2_gb():
    model = onnx.load(EXAMPLE)
    for _ in range(3):
        model.graph.initializer.add().raw_data = bytes(2**30 - 2**28)
    with pytest.raises(graphkiln.CompileError, match="over 2 GB"):
        graphkiln.simplify(model)


def test_an_onnx_file(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("-in $x.onnx").write_bytes(EXAMPLE.read_bytes())
    client = graphkiln.Client(server.address, binary=BINARY)
    response = client.compile_onnx(
        "-in $x.onnx",
        "-out.onnx",
        disable=("algebra",),
        name="--python",
        fixed_point=True,
        save_graphs=True,
    )
    counts = response.result.op_counts
    assert (
        sum(c.before for c in counts) > sum(c.after for c in counts) == len(onnx.load("-out.onnx").graph.node)
    )
    assert "algebra" not in {run.pass_name for run in response.pass_runs} != set()
    assert [record["request_id"] for record in server.records("--name=--python")] == [response.request_id]
    assert client.compile_onnx(EXAMPLE, "a.onnx", fold_budget=0).result.pipeline == "default"
    assert client.compile_onnx(EXAMPLE, "a.onnx", fold_budget=0).cache == compiler_pb2.CACHE_RESULT_HIT


def test_errors_carry_the_cause(server, tmp_path):
    client = graphkiln.Client(server.address, binary=BINARY)
    with pytest.raises(graphkiln.CompileError, match='did you mean "quick"'):
        client.compile(chain(["Relu"]).graph, pipeline="quik")
    with pytest.raises(graphkiln.CompileError, match=r"absent\.onnx"):
        client.compile_onnx(tmp_path / "absent.onnx", tmp_path / "out.onnx")
    with pytest.raises(TypeError, match="no option named 'pipe'"):
        client.compile(chain([]).graph, pipe="quick")
    with pytest.raises(graphkiln.ServerUnavailableError, match="GRAPHKILN_BINARY"):
        graphkiln.Client(server.address, binary=tmp_path / "absent").compile_onnx(
            EXAMPLE, tmp_path / "out.onnx"
        )


def test_a_program_that_is_no_server(monkeypatch):
    monkeypatch.delenv("GRAPHKILN_SERVER", raising=False)
    with pytest.raises(graphkiln.ServerUnavailableError, match="ended with status 1"):
        graphkiln.Client(binary="false").list_passes()


def test_a_server_that_comes_late_is_waited_for_and_one_that_never_comes_is_not():
    with vacant_address() as address, ThreadPoolExecutor() as threads:
        with pytest.raises(graphkiln.ServerUnavailableError, match=f"cannot use the server at {address}"):
            graphkiln.Client(address, connect_timeout=0.3).list_passes()
        call = threads.submit(graphkiln.Client(address).list_passes)
        with Server(listen=address):
            assert call.result().passes


def test_a_full_queue_is_waited_out_and_a_request_that_is_too_large_is_not():
    graphs = [chain(["Tanh"] * (20_000 + n)).graph for n in range(6)]
    with Server("--threads=1", "--max-queue=1", "--max-request-bytes=1MiB") as server:
        client = graphkiln.Client(server.address, connect_timeout=0)
        with ThreadPoolExecutor(6) as threads:
            sizes = [len(response.result.plan.order) for response in threads.map(client.compile, graphs)]
        assert sizes == [20_000 + n for n in range(6)]
        with pytest.raises(graphkiln.CompileError, match="over the server's limit"):
            client.compile(chain(["Tanh"] * 100_000).graph)


@pytest.mark.parametrize("killed", [False, True])
def test_a_private_server_ends_with_its_process_though_a_forked_child_lives_on(killed):
    script = """if True:
        import graphkiln, os, signal, sys
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
        address = graphkiln.Client().address
        if os.fork():
            print(address, flush=True)
        os.read(0, 1)"""
    with python(script) as job:
        address = job.stdout.readline().strip()
        assert is_served(address)
        job.send_signal(signal.SIGKILL if killed else signal.SIGUSR1)
        assert job.wait(timeout=30) == (-signal.SIGKILL if killed else 0)
        wait_until(lambda: not is_served(address))


def test_forks_among_busy_threads(server):
    script = """if True:
        import graphkiln, os, threading
        client, done, calls = graphkiln.Client(), threading.Event(), []
        def call():
            while not done.is_set():
                calls.append(bool(client.list_passes().passes))
        threads = [threading.Thread(target=call) for _ in range(3)]
        client.list_passes()
        for thread in threads:
            thread.start()
        for _ in range(20):
            if (child := os.fork()) == 0:
                os._exit(0 if client.list_passes().passes else 1)
            print(os.waitpid(child, 0)[1], end="")
        print(all(thread.is_alive() for thread in threads))
        done.set()"""
    with python(script, GRAPHKILN_SERVER=server.address) as job:
        watchdog = threading.Timer(60, job.kill)
        watchdog.start()
        assert job.communicate()[0] == "0" * 20 + "True\n"
        watchdog.cancel()


def test_the_package_needs_no_torch_and_the_backend_no_import():
    assert python("import graphkiln, sys; print('torch' in sys.modules)").communicate()[0] == "False\n"
    script = """if True:
        import torch
        step = torch.compile(lambda x: (x * 2).sum(), backend="graphkiln")
        for _ in range(2):
            print([step(x).item() for x in torch.utils.data.DataLoader(torch.ones(2), num_workers=2)])"""
    assert python(script).communicate()[0] == "[2.0, 2.0]\n" * 2


def test_the_messages_are_those_of_the_proto_files(tmp_path):
    files = [f"graphkiln/v1/{name}.proto" for name in ("compiler", "graph", "ranks")]
    subprocess.run(["protoc", f"-I{ROOT / 'proto'}", f"--python_out={tmp_path}", *files], check=True)
    made = {path.name: path.read_text() for path in tmp_path.rglob("*.py")}
    assert made == {name: Path(graph_pb2.__file__).with_name(name).read_text() for name in made} != {}
