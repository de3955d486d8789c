"""The calls that soak.py makes. Each raises if its answer is wrong.

Jobs' calls go through the proxy, with our clients. Bad ones go straight to a replica, with no retry.
"""

import random
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import grpc

from cluster import AUTHORIZED
from deployment import rank_report
from graphkiln.v1 import compiler_pb2 as pb
from graphkiln.v1.ranks_pb2 import FINDING_AGREED, FINDING_UNDECIDED
from graphkiln.v1.stored_pb2 import StoredFile
from graphkiln.v1.traces_pb2 import FindTraceRequest, StoreTraceRequest
from harness import BINARY, COMPILER, EXAMPLE, SAMPLES, chain, long_chain

TRAINING = StoredFile.FromString((SAMPLES / "training.replay.dat").read_bytes()).request
LONG, TOO_MANY_NODES = (each.SerializeToString() for each in (long_chain(5000), chain(["Neg"] * 20_000)))


class Targets:
    """`replicas` stay alive throughout. `reference` has no cache, and gives the right answers."""

    def __init__(self, cluster, proxy, replicas, reference):
        self.cluster, self.proxy, self.replicas, self.reference = cluster, proxy, replicas, reference
        self.client = cluster.client(proxy)
        self._channels = [cluster.channel(replica) for replica in replicas]
        self.model = _compile_model(f"--server={reference.address}")

    def compile(self, request, choose):
        """For a job of its own, and so on any replica."""
        request.module, request.name = str(choose.random()), str(choose.random())
        response = self.client.send(request)
        assert request.save_graphs or not response.warnings, "a warning"  # Saved graphs may not fit.
        request.save_graphs = False
        assert response.result == self.reference.send(request).result, "a wrong result"

    def directly(self, choose):
        return choose.choice(self._channels).unary_unary(f"/{COMPILER}/Compile")


def _compile_model(*flags):
    with tempfile.TemporaryDirectory() as folder:
        command = [BINARY, "compile", EXAMPLE, "-o", f"{folder}/out.onnx", *flags]
        subprocess.run(command, check=True, capture_output=True)
        return Path(folder, "out.onnx").read_bytes()


def _random_chain(choose):
    return chain(choose.choices(["Relu", "Neg", "Tanh", "Identity", "Transpose"], k=choose.randrange(1, 300)))


def new_graph(targets, choose):
    request = _random_chain(choose)
    request.save_graphs = choose.random() < 0.01
    targets.compile(request, choose)


def known_graph(targets, choose):
    targets.compile(chain(["Tanh"] * choose.randrange(1, 9)), choose)


def recent_graph(targets, choose):
    """Several jobs want it within a second or two, mostly on different replicas."""
    targets.compile(_random_chain(random.Random(int(time.monotonic()))), choose)


def kernels(targets, choose):
    request = pb.CompileRequest.FromString(TRAINING)
    request.executable.version = 1
    request.options.bounds[0].most = choose.randrange(1, 10**6)
    if choose.random() < 0.1:
        request.graph.main.nodes[0].attributes[1].float_value = choose.random()  # Another source.
    targets.compile(request, choose)


def trace(targets, choose):
    key = f"{choose.randrange(100):x}"
    content = key.encode() * 1000
    found = targets.client.find_trace(FindTraceRequest(key=key), timeout=60)
    assert found.trace == (content if found.is_found else b""), "a wrong trace"
    targets.client.store_trace(StoreTraceRequest(key=key, trace=content), timeout=60)


def ranks(targets, choose):
    job = str(choose.random())
    ops = choose.choices(["all_reduce", "all_reduce", "all_gather"], k=2)
    for rank, op in enumerate(ops):
        finding = targets.client.check_ranks(rank_report(job, rank, 2, op), timeout=60).verdict.finding
        is_right = rank == 1 and (finding == FINDING_AGREED) == (ops[0] == ops[1])
        assert is_right or finding == FINDING_UNDECIDED, "a wrong verdict"


def model_file(targets, _):
    model = _compile_model(f"--server={targets.proxy.address}", *targets.cluster.flags)
    assert model == targets.model, "a wrong model"


def damaged(targets, choose):
    content = bytearray(chain(["Relu", "Transpose"] * 5).SerializeToString())
    content[choose.randrange(len(content))] = choose.randrange(256)
    targets.directly(choose)(bytes(content), metadata=AUTHORIZED)


def unknown_pipeline(targets, choose):
    request = chain(["Relu"], options={"pipeline": str(choose.random())})
    targets.directly(choose)(request.SerializeToString(), metadata=AUTHORIZED)


def cancelled(targets, choose):
    call = targets.directly(choose).future(LONG, metadata=AUTHORIZED)
    time.sleep(choose.random() / 50)
    call.cancel()


def late(targets, choose):
    targets.directly(choose)(LONG, metadata=AUTHORIZED, timeout=choose.random() / 50)


def oversized(targets, choose):
    targets.directly(choose)(choose.choice([bytes(3 << 20), TOO_MANY_NODES]), metadata=AUTHORIZED)


def new_connection(targets, choose):
    address = choose.choice(targets.replicas).address
    method = choose.choice(["ListPasses", "ListRecords", choose.random()])
    with grpc.secure_channel(address, *targets.cluster.channel_settings) as channel:
        channel.unary_unary(f"/{COMPILER}/{method}")(b"", metadata=AUTHORIZED)


def noise(targets, choose):
    pod = choose.choice([targets.proxy, *targets.replicas])
    host, port = choose.choice([pod.address, pod.url.removeprefix("http://")]).split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(choose.randbytes(choose.randrange(200)))


FULL = "RESOURCE_EXHAUSTED"
# Each kind of call, how often it comes, and how it may be refused.
KINDS = {
    new_graph: (8, []),
    known_graph: (4, []),
    recent_graph: (3, []),
    kernels: (1, []),
    trace: (1, []),
    ranks: (2, []),
    model_file: (0.3, []),
    damaged: (4, ["INVALID_ARGUMENT", FULL]),
    unknown_pipeline: (1, ["INVALID_ARGUMENT", FULL]),
    cancelled: (1, []),
    late: (1, ["DEADLINE_EXCEEDED", FULL]),
    oversized: (1, [FULL]),
    new_connection: (1, ["UNIMPLEMENTED", FULL]),
    noise: (1, []),
}
