"""What a newer client asks for is refused, and not ignored."""

import re
import subprocess

import grpc
import pytest

import graphkiln
from deployment import rank_report
from graphkiln.v1 import compiler_pb2 as pb
from graphkiln.v1.stored_pb2 import StoredFile
from harness import BINARY, chain, run

FIELD_99 = b"\x98\x06\x01"


@pytest.fixture(scope="module")
def build():
    [build_id] = re.findall(
        r"Build ID: (\w{12})", subprocess.check_output(["readelf", "-n", BINARY], text=True)
    )
    return f"graphkiln/{run('--version').stdout.split()[1]}+{build_id}"


@pytest.mark.parametrize(
    ("method", "message", "part"),
    [
        ("Compile", chain(["Relu"]), lambda request: request),
        ("Compile", chain(["Relu"]), lambda request: request.options),
        ("Compile", chain(["Relu"]), lambda request: request.options.bounds.add(symbol="batch")),
        ("Compile", chain(["Relu"]), lambda request: request.graph),
        ("Compile", chain(["Relu"]), lambda request: request.graph.main.nodes[0].outputs[0]),
        ("CheckRanks", rank_report("unknown fields", 0, 1), lambda request: request.report.collectives[0]),
        ("ListPasses", pb.ListPassesRequest(), lambda request: request),
        ("ListRecords", pb.ListRecordsRequest(), lambda request: request.filter),
        ("ExportRecords", pb.ExportRecordsRequest(), lambda request: request.filter),
        ("PurgeCache", pb.PurgeCacheRequest(), lambda request: request),
    ],
)
def test_a_field_is_refused_by_number(server, build, method, message, part):
    server.send(chain(["Relu"]))  # The cache must not answer either.
    newer = part(message)
    newer.MergeFromString(FIELD_99)
    error = server.method(method).future(message.SerializeToString()).exception()
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert f"{build}, does not know field 99 of {newer.DESCRIPTOR.full_name}," in error.details()
    assert f"grpc-python/{grpc.__version__}" in error.details()


def test_so_is_a_known_number_of_another_type(server):
    request = chain(["Relu"])
    request.options.MergeFromString(b"\x5a\x01x")  # `streams` as a string.
    assert "field 11 of" in server.start(request).exception().details()


def test_our_clients_name_their_builds(server, build, tmp_path):
    request = chain(["Relu"])
    request.graph.MergeFromString(FIELD_99)
    version = build.partition("+")[0].replace("/", "-python/")
    with pytest.raises(graphkiln.CompileError, match=rf'{re.escape(build)}, .* "{version}\+\w{{12}} '):
        graphkiln.Client(server.address).compile(request.graph)
    stored = StoredFile(magic="graphkiln", version=1, request=request.SerializeToString())
    (tmp_path / "newer.dat").write_bytes(stored.SerializeToString())
    assert (
        run("replay", tmp_path / "newer.dat", "--server", server.address, status=1).stderr.count(build) == 2
    )
    assert "field 99" in run("replay", tmp_path / "newer.dat", status=1).stderr
