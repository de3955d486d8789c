"""Requests that take far more memory than their size suggests."""

import graphkiln
from graphkiln.v1 import compiler_pb2 as pb
from harness import chain

TENSOR, ROWS = "f32[8,64,256]", "f32[8,64,1]"


def long_types(nodes, **fields):
    """Rank 64, with long symbols. The request states the type once, and the answer for every value."""
    request = chain(["Tanh"] * nodes, eager=True, **fields)
    request.graph.main.inputs[0].type = f"f32[{','.join(f's{axis}' + 'x' * 240 for axis in range(64))}]"
    return request


def expanding(ops, nodes):
    """A chain of ATen ops, each of which may become many primitives."""
    build = graphkiln.GraphBuilder()
    x, weight = build.input("x", TENSOR), build.input("weight", "f32[256]")
    attributes = {
        "native_layer_norm": {"normalized_shape": [256], "eps": 1e-5},
        "_softmax": {"dim": -1, "half_to_float": 0},
    }
    for index in range(nodes):
        op = ops[index % len(ops)]
        is_norm = op == "native_layer_norm"
        inputs, types = ([x, weight, weight], [TENSOR, ROWS, ROWS]) if is_norm else ([x], [TENSOR])
        x = build.node(f"aten::{op}", *inputs, types=types, traits=["pure"], attributes=attributes.get(op))[0]
    options = {"kernel_target": "x86-64"}
    return pb.CompileRequest(graph=build.finish(x), options=options, executable={"version": 1})
