"""Compiles ever larger graphs, file to file, and prints how time and memory grow.

Usage: scaling.py BINARY
Each graph is compiled inside the command's process, and through a server that records its order on disk.
"""

import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnx
from onnx import helper

from common import QUICK, finish, header, row, start

SIZES, REPEATS = ((100, 1000), 1) if QUICK else ((100_000, 1_000_000), 5)
UNARY_OPS = ("Relu", "Neg", "Tanh", "Abs")


def chain(graph: onnx.GraphProto, size: int) -> None:
    """Each node reads the one before it."""
    names = ["x", *(f"v{i}" for i in range(size - 1)), "y"]
    for i in range(size):
        graph.node.add(op_type=UNARY_OPS[i % 4], name=f"n{i}", input=[names[i]], output=[names[i + 1]])


def wide(graph: onnx.GraphProto, size: int) -> None:
    """All nodes read the input, no two are equal, and the last reads them all."""
    for i in range(size - 1):
        node = graph.node.add(op_type="LeakyRelu", name=f"n{i}", input=["x"], output=[f"v{i}"])
        node.attribute.add(name="alpha", type=onnx.AttributeProto.FLOAT, f=i / size)
    graph.node.add(op_type="Sum", input=[f"v{i}" for i in range(size - 1)], output=["y"])


def write_model(shape: Callable[[onnx.GraphProto, int], None], size: int, path: Path) -> None:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 8]) for name in "xy")
    graph = helper.make_graph([], shape.__name__, [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    shape(model.graph, size)
    onnx.save(model, path)


def measure(binary: str, model: Path, use_server: bool) -> tuple[float, float]:
    """Seconds, and the peak memory of client and server together."""
    with tempfile.TemporaryDirectory() as folder:
        flags, server = [], None
        if use_server:
            free_port = ["--listen", "127.0.0.1:0", "--metrics-listen", ""]
            server = start(binary, "serve", *free_port, "--dump-dir", Path(folder, "dumps"), own_group=True)
            assert server.stdout
            flags = ["--server", server.stdout.readline().split()[-1]]
        try:
            began = time.perf_counter()
            _, memory = finish(start(binary, "compile", model, "-o", Path(folder, "out.onnx"), *flags))
            seconds = time.perf_counter() - began
        finally:
            if server:
                os.killpg(server.pid, signal.SIGINT)  # GNU time ignores it, and stays to report.
        return seconds, memory + (finish(server)[1] if server else 0)


def main(binary: str) -> None:
    header("graph", "where", *(f"{size:,} nodes (s)" for size in SIZES), "ratio", "peak (MB)")
    for shape in (chain, wide):
        with tempfile.TemporaryDirectory() as folder:
            models = [Path(folder, f"{size}.onnx") for size in SIZES]
            for size, model in zip(SIZES, models, strict=True):
                write_model(shape, size, model)
            for use_server in (False, True):
                runs = [[measure(binary, model, use_server) for model in models] for _ in range(REPEATS)]
                small, large = (statistics.median(run[i][0] for run in runs) for i in range(len(SIZES)))
                memory = max(run[-1][1] for run in runs)
                where = "server" if use_server else "in process"
                row(shape.__name__, where, small, large, f"{large / small:.1f}", round(memory))


if __name__ == "__main__":
    main(sys.argv[1])
