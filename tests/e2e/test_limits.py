"""Each stated limit, at it and far over it, under caps on memory and CPU time.

`-m slow` adds the largest, at the server's own defaults.
"""

from itertools import pairwise

import grpc
import onnx
import pytest
from onnx import helper

from graphkiln.v1 import compiler_pb2 as pb
from harness import Server, chain, limited, run

MIB = 2**20
OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid("acme", 1)]


def capped(gibibytes=1, seconds=20):
    return limited(f"--data={gibibytes << 30}", f"--cpu={seconds}")


def model_with(nodes, functions=()):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    graph = helper.make_graph(nodes, "g", [x], [y])
    return helper.make_model(graph, opset_imports=OPSETS, functions=functions).SerializeToString()


def calls(depth, each=1):
    """Functions that call the next `each` times. The last is a Tanh."""

    def body(level):
        if level == depth:
            return [helper.make_node("Tanh", ["x"], ["y"])]
        names = ["x", *(f"t{i}" for i in range(each - 1)), "y"]
        return [helper.make_node(f"f{level + 1}", [a], [b], domain="acme") for a, b in pairwise(names)]

    functions = [
        helper.make_function("acme", f"f{level}", ["x"], ["y"], body(level), OPSETS)
        for level in range(1, depth + 1)
    ]
    return model_with([helper.make_node("f1", ["x"], ["y"], domain="acme")], functions)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def nested(path, depth):
    """Empty messages, each in the field that `path` names next. No protobuf library would write so many."""
    heads, size = [], 0
    for field in reversed(path * depth):
        heads.append(varint(field * 8 + 2) + varint(size))
        size += len(heads[-1])
    return b"".join(reversed(heads))


def in_field(number, content):
    return varint(number * 8 + 2) + varint(len(content)) + content


def regions(depth):
    opened = "".join(f"v{i} = acme::Run() <body=region r() -> x {{" for i in range(depth))
    return f"g(x) -> v0 {{ {opened} {'}>' * depth} }}"


def onnx_regions(depth):
    if depth > 100:
        return model_with([]) + in_field(7, nested([1, 5, 6], depth))
    node = helper.make_node("Neg", ["x"], ["n"])
    for level in reversed(range(depth)):
        body = helper.make_graph([node], "r", [], [onnx.ValueInfoProto(name=node.output[0])])
        node = helper.make_node("Run", [], [f"v{level}" if level else "y"], domain="acme", body=body)
    return model_with([node])


def table(size):
    rows = (f"{i},{i},{i + 3},{i % 97 + 1},".ljust(255, "x") + "\n" for i in range(size // 256 - 1))
    return "id,lower,upper,size,note\n" + "".join(rows)


def tanh_chain(length):
    return f"g(v0) -> v{length} {{ {' '.join(f'v{i + 1} = Tanh(v{i})' for i in range(length))} }}"


slow = pytest.mark.slow
FILES = [
    pytest.param("compile", "in.ir", regions, 24, 100_000, id="regions"),
    pytest.param("compile", "in.onnx", onnx_regions, 24, 100_000, id="regions in ONNX"),
    pytest.param("compile", "in.onnx", calls, 100, 10_000, id="calls"),
    pytest.param(
        "compile", "in.ir", lambda n: f"g(x: f32[{'1,' * (n - 1)}1]) -> x {{}}", 64, 10**7, id="rank"
    ),
    pytest.param(
        "compile",
        "in.ir",
        lambda n: f"g(x: f32[{'div(' * n}h{',1)' * n}]) -> x {{}}",
        64,
        10**6,
        id="dimension",
    ),
    pytest.param("pack", "in.csv", lambda n: "id,lower,upper,size" + ",x" * (n - 4), 64, 10**6, id="columns"),
    pytest.param("pack", "in.csv", table, 64 * MIB, 200 * MIB, id="table", marks=slow),
    pytest.param("draw", "in.ir", tanh_chain, 3000, 100_000, id="drawing", marks=slow),
]


@pytest.mark.parametrize(("command", "name", "content_of", "limit", "far"), FILES)
def test_a_files_limit(tmp_path, command, name, content_of, limit, far):
    source, target = tmp_path / name, tmp_path / ("out.svg" if command == "draw" else "out")

    def attempt(amount, status):
        content = content_of(amount)
        source.write_bytes(content.encode() if isinstance(content, str) else content)
        return run(command, source, "-o", target, status=status, program=capped()).stderr

    attempt(limit, status=0)
    earlier = target.read_bytes()
    assert f"limit of {limit}" in attempt(far, status=1)
    assert target.read_bytes() == earlier


@slow
def test_functions_that_double_at_each_call(tmp_path):
    for depth, status in [(19, 0), (90, 1)]:
        (tmp_path / "in.onnx").write_bytes(calls(depth, each=2))
        flags = ["-o", tmp_path / "out.onnx"]
        done = run("compile", tmp_path / "in.onnx", *flags, status=status, program=capped(2, 60))
    assert "limit of 1000000 nodes" in done.stderr


def with_options(**options):
    return chain(["Relu"], options=options)


def with_inputs(count):
    request = chain(["Sum"])
    request.graph.main.nodes[0].inputs.extend(["v0"] * (count - 5))
    return request


def padded(size, field):
    """A request of this size, most of it in one field."""
    request = chain(["Relu"])
    fill = size - request.ByteSize() - 30
    if field == "graph":
        request.graph.main.nodes[0].scope = "s" * fill
    else:
        request.options.bounds.add(symbol="s" * fill)
    return request


def with_regions(depth):
    if depth > 100:
        return in_field(1, in_field(2, nested([4, 5, 10], depth)))
    request = chain(["Relu"])
    region = request.graph.main
    for _ in range(depth):
        region = region.nodes.add(op="Run", domain="acme").attributes.add(name="body").regions.add()
    return request


def with_rank(rank):
    request = chain(["Relu"])
    request.graph.main.constants.add(name="k", tensor={"dtype": "u8", "shape": [1] * rank, "data": b"1"})
    return request


def report(job="job", world_size=2, name="all", node="sum"):
    collectives = [{"op": "all_reduce", "node": node}]
    fields = {"world_size": world_size, "channels": [{"name": name}], "collectives": collectives}
    return pb.CheckRanksRequest(job=job, report=fields)


REQUESTS = {
    "bytes": (lambda n: padded(n, "graph"), 32 * MIB, 200 * MIB),
    "bytes beside the graph": (lambda n: padded(n, "options"), MIB, 30 * MIB),
    "nodes": (lambda n: chain(["Tanh"] * n), 1000, 200_000),
    "inputs": (with_inputs, 16_000, 5_000_000),
    "regions": (with_regions, 24, 100_000),
    "rank": (with_rank, 64, 5_000_000),
    "passes": (lambda n: with_options(passes=["algebra"] * n), 64, 100_000),
    "bounds": (lambda n: with_options(bounds=[{"symbol": f"s{i}"} for i in range(n)]), 1024, 50_000),
    "streams": (lambda n: with_options(streams=n), 16, 2**32 - 1),
    "alignment": (lambda n: with_options(alignment=n), 2 * MIB, 2**63),
    "module": (lambda n: chain(["Relu"], module="m" * n), 1024, 1_000_000),
    "name": (lambda n: chain(["Relu"], name="n" * n), 1024, 1_000_000),
    "job": (lambda n: report(job="j" * n), 1024, 30 * MIB),
    "ranks": (lambda n: report(world_size=n), 2**20, 2**32 - 1),
    "channel": (lambda n: report(name="c" * n), 1024, 30 * MIB),
    "collective": (lambda n: report(node="c" * n), 1024, 30 * MIB),
}


def hold_against(server, request_of, limit, far):
    def send(amount):
        request = request_of(amount)
        method = "CheckRanks" if isinstance(request, pb.CheckRanksRequest) else "Compile"
        server.method(method)(request if isinstance(request, bytes) else request.SerializeToString())

    with pytest.raises(grpc.RpcError) as refusal:
        send(far)
    assert refusal.value.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED)
    assert str(limit) in refusal.value.details()
    send(limit)


@pytest.mark.parametrize("name", REQUESTS)
def test_a_requests_limit(name):
    with Server("--max-request-bytes=32MiB", "--max-nodes=1000", "--threads=1", program=capped()) as server:
        hold_against(server, *REQUESTS[name])


@slow
@pytest.mark.parametrize(
    ("name", "limit", "far"), [("bytes", 512 * MIB, 1500 * MIB), ("nodes", 2 * 10**6, 10**7)]
)
def test_the_largest_request(name, limit, far):
    with Server(program=capped(6, 200)) as server:
        hold_against(server, REQUESTS[name][0], limit, far)
