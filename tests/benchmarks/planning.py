"""Prints how the time to plan grows from 10,000 nodes to 100,000, by the server's own clock.

Usage: planning.py BINARY
"""

import random
import statistics
import sys
from collections.abc import Callable

import graphkiln
from common import QUICK, header, row
from graphkiln.v1 import graph_pb2 as pb

SIZES, REPEATS = ((100, 1000), 1) if QUICK else ((10_000, 100_000), 7)


def add(graph: pb.Graph, inputs: list[str], width: int, *traits: pb.Trait) -> str:
    name = f"v{len(graph.main.nodes)}"
    output = pb.Value(name=name, type=f"f32[64,{width}]")
    graph.main.nodes.add(domain="bench", op="op", inputs=inputs, outputs=[output], traits=traits)
    return name


def branches(graph: pb.Graph, size: int, choose: random.Random) -> None:
    """Blocks of eight branches, listed breadth first."""
    latest = "x"
    while len(graph.main.nodes) < size:
        ends = [latest] * 8
        for most in (4096, 1024, 64):
            ends = [add(graph, [end], choose.randint(1, most), pb.TRAIT_PURE) for end in ends]
        latest = add(graph, ends, 256, pb.TRAIT_PURE)
    graph.main.outputs.append(latest)


def tangle(graph: pb.Graph, size: int, choose: random.Random) -> None:
    """Each node reads two of the fifty before it."""
    values = ["x", "x"]
    while len(values) < size:
        values.append(add(graph, choose.sample(values[-50:], 2), choose.randint(1, 4096), pb.TRAIT_PURE))
    graph.main.outputs.append(values[-1])


def training(graph: pb.Graph, size: int, choose: random.Random) -> None:
    """Residual layers, and a backward pass that reads all that they make."""
    values = ["x"]
    while len(values) < size / 2:
        values.append(add(graph, values[-1:], 1024, pb.TRAIT_PURE, pb.TRAIT_COSTLY))
        values.append(add(graph, values[-1:], 1024, pb.TRAIT_PURE, pb.TRAIT_ELEMENTWISE))
        values.append(add(graph, values[-1:], 256, pb.TRAIT_PURE, pb.TRAIT_COSTLY))
        values.append(add(graph, [values[-1], values[-4]], 256, pb.TRAIT_PURE, pb.TRAIT_ELEMENTWISE))
    gradient = add(graph, values[-1:], 256, pb.TRAIT_STARTS_BACKWARD)
    for value in reversed(values[:-1]):
        gradient = add(graph, [gradient, value], choose.choice([256, 1024]), pb.TRAIT_PURE)
    graph.main.outputs.extend([values[-1], gradient])


def measure(client: graphkiln.Client, shape: Callable[..., None], streams: int, share: float | None) -> None:
    requests = []
    for size in SIZES:
        graph = pb.Graph(main=pb.Region(inputs=[pb.Value(name="x", type="f32[64,256]")]))
        shape(graph, size, random.Random(0))
        options = graphkiln.client.CompileOptions(passes=["shape_inference"], streams=streams, cache="bypass")
        if share:
            submitted = client.compile(graph, **options).result.plan.summary.submitted_peak_bytes
            options["memory_budget"] = int(share * submitted)
        requests.append((graph, options))
    runs = [[client.compile(g, **o).plan_microseconds / 1e6 for g, o in requests] for _ in range(REPEATS)]
    small, large = map(statistics.median, zip(*runs, strict=True))
    row(shape.__name__, streams, share or "", f"{small:.3f}", large, f"{large / small:.1f}")


if __name__ == "__main__":
    server = graphkiln.Client(binary=sys.argv[1])
    header("graph", "streams", "budget", *(f"{size:,} nodes (s)" for size in SIZES), "ratio")
    for case in ((branches, 1, None), (tangle, 4, None), (training, 1, None), (training, 1, 0.25)):
        measure(server, *case)
