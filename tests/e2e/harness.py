"""Runs the real binary, as a command and as a server."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import grpc

import graphkiln
from graphkiln.v1 import compiler_pb2 as pb
from graphkiln.v1.executable_pb2 import Executable

ROOT = Path(__file__).parents[2]
BINARY = ROOT / "build" / "graphkiln"
EXAMPLE = ROOT / "examples" / "tiny_vit.onnx"
SAMPLES = ROOT / "tests" / "samples" / "v1"
COMPILER = "graphkiln.v1.Compiler"


def limited(*limits):
    """The program under prlimit. A `preexec_fn` would fork inside gRPC, which then sometimes aborts."""
    return "prlimit", *limits, BINARY


def run(*arguments, status=0, program=(BINARY,), **options):
    options.setdefault("env", {k: v for k, v in os.environ.items() if k != "GRAPHKILN_SERVER"})
    command = [*program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60, **options)
    assert done.returncode == status, done.stderr
    return done


def run_json(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def chain(ops, **fields):
    request = pb.CompileRequest(**fields)
    main = request.graph.main
    main.inputs.add(name="v0", type="f32[batch,3]")
    for i, op in enumerate(ops):
        main.nodes.add(op=op, inputs=[f"v{i}"], outputs=[{"name": f"v{i + 1}"}], origin=100 + i)
    main.outputs.append(f"v{len(ops)}")
    return request


def long_chain(length, **fields):
    """Keeps a thread busy until it is called off: each of 64 passes has every node to look at."""
    return chain(["Tanh"] * length, options={"passes": ["shape_inference"] * 64}, eager=True, **fields)


def one_kernel(size=9, op="neg"):
    build, tensor = graphkiln.GraphBuilder(), f"f32[{size}]"
    graph = build.finish(build.op(f"aten::{op}", build.input("x", tensor), type=tensor, traits=["pure"]))
    return pb.CompileRequest(graph=graph, options={"kernel_target": "x86-64"}, executable={"version": 1})


def executable_of(response):
    return Executable.FromString(response.result.executable.content)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return path


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def probe(server, page):
    try:
        return urllib.request.urlopen(server.metrics_url.replace("metrics", page)).status
    except urllib.error.HTTPError as error:
        return error.code


@contextlib.contextmanager
def vacant_address():
    """Refuses connections. The port is held, so that only a server that asks for it by number gets it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def torchrun(server, *command, succeeds=True):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    with subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *flags, *command],
        env=os.environ
        | {"GRAPHKILN_SERVER": server.address, "GRAPHKILN_TRUST_SERVER": "1", "GLOO_SOCKET_IFNAME": "lo"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as launcher:
        try:
            output, _ = launcher.communicate(timeout=300)
        finally:
            launcher.terminate()  # Unlike a kill, this takes the ranks with it.
    assert (launcher.returncode == 0) == succeeds, output
    return output


class Server:
    def __init__(self, *flags, listen="127.0.0.1:0", program=(BINARY,), **options):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command = [*program, "serve", "--listen", listen, "--metrics-listen", "127.0.0.1:0", *flags]
        options.setdefault("stderr", self._log)
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
        lines = [self.process.stdout.readline() for _ in range(2)]
        assert all(lines), (self.process.wait(), self.log())
        self.address, self.metrics_url = (line.split()[-1] for line in lines)
        self.channel = grpc.insecure_channel(self.address, [("grpc.max_receive_message_length", -1)])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.process.send_signal(signal.SIGTERM)
        try:
            assert self.process.wait(timeout=20) == 0, self.log()
        finally:
            self.process.kill()

    def send(self, request, **options):
        return pb.CompileResponse.FromString(self.method("Compile")(request.SerializeToString(), **options))

    def start(self, request, **options):
        return self.method("Compile").future(request.SerializeToString(), **options)

    def compile(self, source, target, *flags):
        return run_json("compile", source, "-o", target, "--server", self.address, *flags)

    def records(self, *flags):
        return run_json("records", "--server", self.address, *flags)["records"]

    def method(self, name):
        """Takes and gives serialised messages."""
        return self.channel.unary_unary(f"/{COMPILER}/{name}")

    def log(self):
        return Path(self._log.name).read_text()

    def metrics(self):
        with urllib.request.urlopen(self.metrics_url) as page:
            samples = (line.rsplit(" ", 1) for line in page.read().decode().splitlines() if line[0] != "#")
            return {series: float(value) for series, value in samples}
