"""The gRPC service, as a client with only its messages sees it."""

import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf import message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from graphkiln.v1 import compiler_pb2 as pb
from harness import COMPILER, EXAMPLE, Server, chain, run


def refusal(server, content):
    with pytest.raises(grpc.RpcError) as caught:
        server.method("Compile")(content)
    return caught.value


def test_a_hand_made_graph(server):
    result = server.send(chain(["Relu", "Identity", "Transpose"])).result
    nodes = [(n.op, n.origin, n.outputs[0].type) for n in result.graph.main.nodes]
    assert nodes == [("Relu", 100, "f32[batch,3]"), ("Transpose", 102, "f32[3,batch]")]
    assert (result.plan.order, result.plan.streams) == ([0, 1], [0, 0])
    counts = [(c.op, c.before, c.after) for c in result.op_counts]
    assert counts == [("Identity", 1, 0), ("Relu", 1, 1), ("Transpose", 1, 1)]


def test_health_and_reflection(server):
    health = health_pb2_grpc.HealthStub(server.channel)
    for name in ("", COMPILER):
        assert (
            health.Check(health_pb2.HealthCheckRequest(service=name)).status
            == health_pb2.HealthCheckResponse.SERVING
        )
    reflection = ProtoReflectionDescriptorDatabase(server.channel)
    assert COMPILER in reflection.get_services()
    assert reflection.FindFileContainingSymbol(COMPILER).service[0].method[0].name == "Compile"


def test_a_logged_peak_says_what_it_leaves_out(tmp_path):
    with Server() as server:
        server.compile(EXAMPLE, tmp_path / "out.onnx")
        server.compile(EXAMPLE, tmp_path / "out.onnx", "--bound", "batch=2")
        unbounded, bounded = re.findall(r"planning took \d+ us, (.*)", server.log())
    assert re.fullmatch(r"peak \d+ bytes without [1-9]\d* values of unknown size", unbounded)
    assert re.fullmatch(r"peak [1-9]\d* bytes", bounded)


def test_pass_times_are_in_the_response_the_log_and_the_metrics(tmp_path):
    with Server() as server:
        report = server.compile(EXAMPLE, tmp_path / "out.onnx", "--disable", "dead_code")
        run("compile", EXAMPLE, "-o", tmp_path / "o", "--server", server.address, "--pipeline", "x", status=1)
        log, metrics = server.log(), server.metrics()

    runs = report["pass_runs"]
    assert [r["full_name"] for r in runs] == [
        f"hwopt_default_{i}_{r['pass_name']}" for i, r in enumerate(runs)
    ]
    assert "dead_code" not in {r["pass_name"] for r in runs}
    for r in runs:
        assert f"[{report['request_id']}] {r['full_name']} took {r['microseconds']} us" in log
    folding = [r["microseconds"] for r in runs if r["pass_name"] == "constant_folding"]
    labels = 'pass="constant_folding",pipeline="default"'
    assert metrics[f"graphkiln_pass_duration_seconds_count{{{labels}}}"] == len(folding) == report["rounds"]
    assert metrics[f"graphkiln_pass_duration_seconds_sum{{{labels}}}"] == pytest.approx(sum(folding) / 1e6)
    assert min(float(bound) for bound in re.findall(labels + r',le="(.*?)"', " ".join(metrics))) == 1e-5
    assert metrics['graphkiln_requests_total{status="ok"}'] == 1
    assert metrics['graphkiln_requests_total{status="invalid_argument"}'] == 1
    assert metrics['graphkiln_graph_nodes_sum{stage="before"}'] == report["ops_before"]
    assert metrics['graphkiln_graph_nodes_sum{stage="after"}'] == report["ops_after"]
    assert metrics["graphkiln_request_size_bytes_sum"] > report["request_bytes"]


def test_reaching_the_limit_of_rounds_is_reported(tmp_path):
    # Each round can inline one If, whose result the next round folds into the next condition.
    branch = "region b() -> k{0} {{ const k{0} = bool[]{{1}} }}"
    stage = "c{1} = If(c{0}) <then_branch=" + branch + ", else_branch=region e() -> x {{}}>"
    stages = "\n".join(stage.format(i, i + 1) for i in range(20))
    (tmp_path / "slow.ir").write_text(f"g(x) -> c20 {{ const c0 = bool[]{{1}}\n{stages} }}")
    with Server() as server:
        flags = ["--passes", "constant_branches,noop_removal", "--fixed-point"]
        report = server.compile(tmp_path / "slow.ir", tmp_path / "out.ir", *flags)
        assert server.metrics()['graphkiln_fixed_point_limit_total{pipeline="custom"}'] == 1
    assert (report["rounds"], report["still_changing_passes"]) == (12, ["constant_branches", "noop_removal"])
    assert "limit of 12 rounds" in report["warnings"][0]


def test_the_same_request_gives_the_same_bytes(server, schemas, tmp_path):
    server.compile(EXAMPLE, tmp_path / "out.onnx", "--save-request", tmp_path / "request.dat")
    stored_file = message_factory.GetMessageClass(schemas.FindMessageTypeByName("graphkiln.v1.StoredFile"))
    stored = stored_file.FromString((tmp_path / "request.dat").read_bytes())
    request = pb.CompileRequest.FromString(stored.request)
    with Server("--threads", "4", "--memory-cache-max-bytes", "0") as other, ThreadPoolExecutor(8) as threads:
        responses = list(threads.map(lambda target: target.send(request), [server, other] * 12))
    assert len({response.result.SerializeToString() for response in responses}) == 1
    assert len({response.request_id for response in responses}) == len(responses)


def test_bad_requests_get_a_reason(server):
    def changed(change):
        request = chain(["Relu", "Neg"])
        change(request.graph.main)
        return request.SerializeToString()

    ring = chain(["Neg"] * 500)
    ring.graph.main.nodes[0].inputs[0] = "v500"
    for node in ring.graph.main.nodes:
        node.name = "é" * 200
    for content, cause in [
        (b"\xff\xff", "not a valid graphkiln.v1.CompileRequest"),
        (b"", "there is no graph"),
        (ring.SerializeToString(), "cycle of 500 nodes"),
        (changed(lambda main: main.inputs.add(name="t", type="f32[")), 'the value "t": in the type'),
        (changed(lambda main: main.constants.add(name="k", tensor={"dtype": "f32"})), "needs 4 bytes"),
        (changed(lambda main: main.nodes[0].attributes.add(name="a")), 'attribute "a": it needs either'),
        (changed(lambda main: main.nodes[0].traits.append(99)), "trait 99 is unknown"),
        (chain([], options={"passes": ["dead_cod"]}).SerializeToString(), 'did you mean "dead_code"'),
    ]:
        error = refusal(server, content)
        assert (error.code(), cause in error.details()) == (grpc.StatusCode.INVALID_ARGUMENT, True), (
            error.details()
        )


def test_a_callers_text_stays_text():
    with Server() as server:
        series = set(server.metrics())
        server.send(chain(['Op"\n{}'], module="a\nforged line", name="{}%s"))
        assert set(server.metrics()) == series
        assert all(re.match(r"\d{4}-\d\d-\d\dT", line) for line in server.log().splitlines())


def test_messages_past_four_megabytes_and_past_the_limit(server, tmp_path):
    nodes = "\n".join(f"v{i + 1} = Tanh(v{i}) @scope({'s' * 1000})" for i in range(5000))
    (tmp_path / "long.ir").write_text(f"g(v0) -> v5000 {{ {nodes} }}")
    assert server.compile(tmp_path / "long.ir", tmp_path / "out.ir")["request_bytes"] > 5e6
    with Server("--max-request-bytes", "1KiB") as strict:
        assert refusal(strict, bytes(2000)).code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_port_is_never_shared(server):
    metrics = server.metrics_url.split("/")[2]
    assert (
        "cannot listen" in run("serve", "--listen", server.address, "--metrics-listen", "", status=1).stderr
    )
    assert (
        "cannot listen"
        in run("serve", "--listen", "127.0.0.1:0", "--metrics-listen", metrics, status=1).stderr
    )
    assert "needs HOST:PORT" in run("serve", "--listen", "127.0.0.1", "--metrics-listen", "", status=1).stderr
