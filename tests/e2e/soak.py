"""Sends one server good, bad, cancelled and oversized requests, and fails unless what it holds levels off.

soak.py [MINUTES]
"""

import collections
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import grpc

from graphkiln.v1 import compiler_pb2 as pb
from graphkiln.v1.stored_pb2 import StoredFile
from harness import BINARY, COMPILER, EXAMPLE, SAMPLES, Server, chain, long_chain

# The stores are small, so that they fill early and then evict all the time.
STORES = ["memory-cache", "cache", "dump", "record", "jobs"]
FLAGS = [f"--{store}-max-bytes=2MiB" for store in STORES]
FLAGS += ["--kernel-cache-max-bytes=256KiB", "--max-request-bytes=2MiB", "--max-nodes=10000", "--threads=2"]
FLAGS += ["--max-queue=2", "--job-expiry=30"]
CLIENTS, PAUSE, SAMPLE_COUNT = 6, 0.1, 60
TRAINING = StoredFile.FromString((SAMPLES / "training.replay.dat").read_bytes()).request
LONG, TOO_MANY_NODES = (each.SerializeToString() for each in (long_chain(5000), chain(["Neg"] * 20_000)))


def new_graph(server, choose):
    ops = choose.choices(["Relu", "Neg", "Tanh", "Identity", "Transpose"], k=choose.randrange(1, 300))
    names = {"module": str(choose.random()), "name": str(choose.random())}
    server.send(chain(ops, save_graphs=choose.random() < 0.01, **names))


def known_graph(server, choose):
    server.send(chain(["Tanh"] * choose.randrange(1, 9)))


def kernels(server, choose):
    request = pb.CompileRequest.FromString(TRAINING)
    request.options.bounds[0].most = choose.randrange(1, 10**6)
    if choose.random() < 0.1:
        request.graph.main.nodes[0].attributes[1].float_value = choose.random()  # Another source.
    assert not server.send(request).warnings


def damaged(server, choose):
    content = bytearray(chain(["Relu", "Transpose"] * 5).SerializeToString())
    content[choose.randrange(len(content))] = choose.randrange(256)
    server.method("Compile")(bytes(content))


def unknown_pipeline(server, choose):
    server.send(chain(["Relu"], options={"pipeline": str(choose.random())}))


def cancelled(server, choose):
    call = server.method("Compile").future(LONG)
    time.sleep(choose.random() / 50)
    call.cancel()


def late(server, choose):
    server.method("Compile")(LONG, timeout=choose.random() / 50)


def oversized(server, choose):
    server.method("Compile")(choose.choice([bytes(3 << 20), TOO_MANY_NODES]))


def ranks(server, choose):
    job = str(choose.random())
    for rank in range(2):
        collectives = [{"op": choose.choice(["all_reduce", "all_reduce", "all_gather"])}]
        report = {"rank": rank, "world_size": 2, "channels": [{"name": job}], "collectives": collectives}
        server.method("CheckRanks")(pb.CheckRanksRequest(job=job, report=report).SerializeToString())


def new_connection(server, choose):
    with grpc.insecure_channel(server.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        channel.unary_unary(f"/{COMPILER}/{choose.choice(['ListPasses', 'ListRecords', choose.random()])}")(
            b""
        )


def noise(server, choose):
    host, port = choose.choice([server.address, server.metrics_url.split("/")[2]]).split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(choose.randbytes(choose.randrange(200)))


def model_file(server, _):
    with tempfile.TemporaryDirectory() as folder:
        command = [BINARY, "compile", EXAMPLE, "-o", f"{folder}/out.onnx", "--server", server.address]
        subprocess.run(command, check=True, capture_output=True)


# Each kind of call, how often it comes, and how it may fail besides on a full queue.
KINDS = {
    new_graph: (8, []),
    known_graph: (6, []),
    kernels: (1, []),
    damaged: (4, ["INVALID_ARGUMENT"]),
    unknown_pipeline: (1, ["INVALID_ARGUMENT"]),
    cancelled: (1, []),
    late: (1, ["DEADLINE_EXCEEDED"]),
    oversized: (1, []),
    ranks: (2, []),
    new_connection: (1, ["UNIMPLEMENTED"]),
    noise: (1, []),
    model_file: (0.3, []),
}


def keep_calling(server, seed, done):
    choose, outcomes = random.Random(seed), collections.Counter()
    while not done.wait(choose.expovariate(1 / PAUSE)):
        [kind] = choose.choices(list(KINDS), [weight for weight, _ in KINDS.values()])
        outcome = "OK"
        try:
            kind(server, choose)
        except grpc.RpcError as error:
            outcome = error.code().name
        outcomes[kind, outcome] += 1
    return outcomes


def mebibytes_below(folder):
    return int(subprocess.run(["du", "-sk", folder], capture_output=True).stdout.split()[0]) / 1024


def levels(server, folder):
    metrics = server.metrics()
    return {
        "resident MiB": metrics["process_resident_memory_bytes"] / 2**20,
        "descriptors": metrics["process_open_fds"],
        "threads": metrics["process_threads"],
        "disk MiB": mebibytes_below(folder),
        "metric series": len(metrics),
    }


def main(minutes):
    done = threading.Event()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(CLIENTS) as pool:
        places = [f"--{kind}-dir={folder}/{kind}" for kind in ("cache", "dump")]
        with Server(*FLAGS, *places, "--log-level=off", env=os.environ | {"TMPDIR": folder}) as server:
            clients = [pool.submit(keep_calling, server, seed, done) for seed in range(CLIENTS)]
            samples = []
            try:
                while len(samples) < SAMPLE_COUNT:
                    time.sleep(minutes * 60 / SAMPLE_COUNT)
                    samples.append(levels(server, folder))
            finally:
                done.set()
            outcomes = sum((client.result() for client in clients), collections.Counter())

    faults = []
    for (kind, outcome), count in sorted(outcomes.items(), key=lambda item: item[0][0].__name__):
        print(f"{kind.__name__}: {count} {outcome}")
        if outcome not in ("OK", "RESOURCE_EXHAUSTED", *KINDS[kind][1]):
            faults.append(f"{kind.__name__} got {outcome}")
    print(f"{outcomes.total()} calls. The median of each sixth of the time:")
    part = SAMPLE_COUNT // 6
    for name in samples[0]:
        medians = [median(each[name] for each in samples[i : i + part]) for i in range(0, SAMPLE_COUNT, part)]
        print(f"{name:14}", *(f"{value:8.1f}" for value in medians))
        if medians[-1] > (medians[0] if name == "metric series" else 1.1 * max(medians[1:3]) + 1):
            faults.append(f"{name} went on rising")
    sys.exit("; ".join(faults) or 0)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 30)
