"""What one job's load does to another's hits, and the memory that fusion takes.

Usage: isolation.py BINARY
"""

import statistics
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product
from typing import Any
from unittest import mock

import torch
import transformers
from torch import nn

import graphkiln
from common import QUICK, header, row
from graphkiln.v1.compiler_pb2 import CompileRequest
from graphkiln.v1.graph_pb2 import Node, Value
from serving import COMPILES, serve

PAIRS, SECONDS, NODES = (1, 1, 2000) if QUICK else (5, 5, 30_000)


def hit_percentile(is_loaded: bool) -> float:
    with serve() as server, ThreadPoolExecutor() as threads:
        if is_loaded:
            threads.submit(server.bench, *COMPILES, "--concurrency=16", f"--duration={SECONDS + 1}")
            while server.metric("graphkiln_queue_depth") == 0:
                time.sleep(0.01)
        report = server.bench("--nodes=30", "--concurrency=1", "--rate=200", f"--duration={SECONDS}")
    return float(report["latency_microseconds"]["p99"])


def hits() -> None:
    pairs = [(hit_percentile(True), hit_percentile(False)) for _ in range(PAIRS)]
    loaded, idle = map(statistics.median, zip(*pairs, strict=True))
    row(
        "A hit's 99th percentile, full load over idle",
        f"{loaded:.0f} µs / {idle:.0f} µs = {loaded / idle:.1f}",
    )


class CapturedError(Exception):
    pass


def capture(model: nn.Module, *inputs: torch.Tensor) -> CompileRequest:
    """The request for its training step."""
    requests = []

    def keep(_: graphkiln.Client, request: CompileRequest) -> None:
        requests.append(request)
        raise CapturedError

    options: dict[str, Any] = {"binary": sys.argv[1], "cache_max_bytes": 0}
    with mock.patch.object(graphkiln.Client, "send", keep), suppress(torch._dynamo.exc.BackendCompilerFailed):
        torch.compile(model, backend="graphkiln", options=options)(*inputs)
    return requests[0]


def side_by_side(request: CompileRequest, nodes: int) -> CompileRequest:
    """One step of many copies of its model, since tracing so large a one would take an hour."""
    main, large = request.graph.main, CompileRequest()
    large.CopyFrom(request)
    for field in ("inputs", "nodes", "outputs"):
        large.graph.main.ClearField(field)
    copies, constants = range(nodes // len(main.nodes)), {constant.name for constant in main.constants}

    def renamed(names: Iterable[str], among: Iterable[int] = copies) -> list[str]:
        return [name if name in constants else f"{name}_of_{copy}" for copy in among for name in names]

    def add(node: Node, among: Sequence[int]) -> Node:
        added = large.graph.main.nodes.add()
        added.CopyFrom(node)
        added.origin = len(large.graph.main.nodes)
        added.inputs[:] = renamed(node.inputs, among)
        added.ClearField("outputs")
        added.outputs.extend(values(node.outputs, among))
        return added

    def values(originals: Sequence[Value], among: Sequence[int]) -> list[Value]:
        return [Value(name=f"{each.name}_of_{copy}", type=each.type) for copy in among for each in originals]

    middle = next(i for i, node in enumerate(main.nodes) if node.op == "start_backward")
    for copy, node in product(copies, main.nodes[:middle]):
        add(node, [copy])
    results = next(
        a for a in add(main.nodes[middle], copies).attributes if a.name.endswith("forward_results")
    )
    for copy, node in product(reversed(copies), main.nodes[middle + 1 :]):
        add(node, [copy])
    large.graph.main.inputs.extend(values(main.inputs, copies))
    large.graph.main.outputs.extend(renamed(main.outputs[: results.int_value]))
    large.graph.main.outputs.extend(renamed(main.outputs[results.int_value :]))
    results.int_value *= len(copies)
    large.executable.updated_inputs[:] = renamed(request.executable.updated_inputs)
    return large


def models() -> Iterator[tuple[str, nn.Module, torch.Tensor]]:
    sizes: dict[str, Any] = {
        "num_hidden_layers": 3,
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_attention_heads": 4,
    }
    tokens = torch.randint(1000, (4, 128))
    for name, kind in (("Llama", transformers.LlamaConfig), ("BERT", transformers.BertConfig)):
        yield (
            name,
            transformers.AutoModel.from_config(kind(**sizes, vocab_size=1000, use_cache=False)),
            tokens,
        )
    layers = [layer for _ in range(8) for layer in (nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3), nn.ReLU())]
    yield "convolutions with batch norms", nn.Sequential(*layers), torch.randn(4, 3, 64, 64)
    yield "layer norms alone", nn.Sequential(*(nn.LayerNorm(256) for _ in range(50))), torch.randn(8, 64, 256)


def fusion_memory() -> None:
    for name, model, example in models():
        request = side_by_side(capture(model, example), NODES)
        with serve() as server:
            before = server.peak_megabytes()
            graphkiln.Client(server.address).send(request)
            megabytes = server.peak_megabytes() - before
        row(f"GB for a million nodes: {name}", 1000 * megabytes / len(request.graph.main.nodes))


if __name__ == "__main__":
    header("what", "figure")
    hits()
    fusion_memory()
