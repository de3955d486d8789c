"""Holds graphkiln against ONNX Runtime on seeded random graphs.

Usage: fuzz.py FIRST_SEED COUNT
Graphs of one opset are compiled side by side in one model, since a process costs more than any of them.
"""

import collections
import contextlib
import copy
import itertools
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.compose
from onnx import helper, numpy_helper

from harness import run_json
from near_misses import Mutator
from oracle import assert_close, ops_of, session
from random_graphs import Generator

GRAPHS_IN_A_MODEL = 40
FLAGS = [(), (), ("--keep-rounding",), ("--target-opset=23",)]


@dataclass
class Sample:
    seed: int
    model: onnx.ModelProto
    runs: list  # Of inputs, and the outputs that they give.


def draw_inputs(model, random, sizes, heeds_names=True):
    feeds = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [
            d.dim_value
            if d.HasField("dim_value")
            else sizes[(heeds_names and d.dim_param) or (value.name, i)]
            for i, d in enumerate(tensor.shape.dim)
        ]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[value.name] = np.asarray(
            random.random(shape) < 0.5 if dtype.kind == "b" else random.normal(0, 2, shape)
        ).astype(dtype)
    return feeds


def may_draw(model):
    """A Dropout in training gives another answer in each run."""
    zeros = {tensor.name for tensor in model.graph.initializer if not numpy_helper.to_array(tensor).any()}
    dropouts = (node for node in model.graph.node if node.op_type == "Dropout")
    return any(len(node.input) > 2 and zeros.isdisjoint(node.input[1:]) for node in dropouts)


def check_shapes(model, feeds):
    """The runtime's Concat does not check an empty input, and then leaves part of its result unwritten."""
    fixed = copy.deepcopy(model)
    for value in fixed.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, feeds[value.name].shape, strict=True):
            dim.dim_value = size
    onnx.shape_inference.infer_shapes(fixed, strict_mode=True)


def runs_on_empty_inputs(model):
    """The runtime's Conv hangs on an empty filter."""
    filters = {node.input[1] for node in model.graph.node if node.op_type.startswith("Conv")}
    return filters <= {tensor.name for tensor in model.graph.initializer}


def try_inputs(model, runtime, random):
    """Each run that succeeds: with small sizes, and now and then with one of them 0, or two for one name."""
    names = [output.name for output in model.graph.output]
    may_be_empty = runs_on_empty_inputs(model)
    for turn in range(3):
        sizes = collections.defaultdict(lambda: random.integers(1, 5))
        feeds = draw_inputs(model, random, sizes, heeds_names=turn < 2)
        with contextlib.suppress(Exception):
            if may_be_empty and sizes and random.random() < 0.25:
                symbol = list(sizes)[random.integers(len(sizes))]
                runtime.run(None, draw_inputs(model, random, sizes | {symbol: 7}))
                feeds = draw_inputs(model, random, sizes | {symbol: 0})
            if "Concat" in ops_of(model):
                check_shapes(model, feeds)
            yield feeds, dict(zip(names, runtime.run(None, feeds), strict=True))


def sample(seed):
    return sample_of(Generator(seed).model(steps=14) if seed % 8 == 0 else Mutator(seed).mutant(), seed)


def sample_of(model, seed):
    """None unless the model is valid, and runs on some inputs."""
    if may_draw(model):
        return None
    model = onnx.compose.add_prefix(model, f"s{seed}/")
    for dim in (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim):
        if dim.dim_param:
            dim.dim_param += str(seed)
    for output in model.graph.output:
        output.ClearField("type")
    random, runs = np.random.default_rng(seed), []
    with contextlib.suppress(Exception):  # Neither the checker's errors nor the runtime's share a base class.
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        runs = list(try_inputs(model, session(model), random))
    if not runs or not all(isinstance(array, np.ndarray) for array in runs[0][1].values()):
        return None
    for output, array in zip(model.graph.output, runs[0][1].values(), strict=True):
        output.type.CopyFrom(
            helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)
        )
    with contextlib.suppress(onnx.checker.ValidationError):
        onnx.checker.check_model(model)
        return Sample(seed, model, runs)
    return None


def check(samples, flags, fired):
    whole = onnx.ModelProto(ir_version=11, opset_import=samples[0].model.opset_import)
    for each in samples:
        whole.graph.MergeFrom(each.model.graph)
    with tempfile.TemporaryDirectory() as folder:
        source, once, twice = (Path(folder) / f"{name}.onnx" for name in ("source", "once", "twice"))
        onnx.save(whole, source)
        report = run_json("compile", source, "-o", once, *flags)
        assert not report["warnings"], report["warnings"]
        onnx.checker.check_model(once)
        runtime = session(once)
        for turn in range(3):
            runs = [each.runs[turn % len(each.runs)] for each in samples]
            expected = {name: array for _, outputs in runs for name, array in outputs.items()}
            actual = runtime.run(
                list(expected), {name: array for feeds, _ in runs for name, array in feeds.items()}
            )
            for pair in zip(actual, expected.values(), strict=True):
                assert_close(*pair, slack=4 if "--keep-rounding" in flags else 200)
        again = run_json("compile", once, "-o", twice, *flags)
        assert once.read_bytes() == twice.read_bytes(), (
            f"a second compile changes it: {again['rewrite_counts']}"
        )
    if fired is not None:
        fired.update({count["rewrite"]: count["count"] for count in report["rewrite_counts"]})


def faults_among(samples, flags, fired=None):
    try:
        check(samples, flags, fired)
    except Exception as error:
        half = len(samples) // 2
        inner = (
            faults_among(samples[:half], flags, fired) + faults_among(samples[half:], flags, fired)
            if half
            else []
        )
        return inner or [
            f"seeds {[each.seed for each in samples]} {flags}: {' '.join(str(error).split())[-300:]}"
        ]
    return []


def fuzz(first_seed, count):
    """Gives what went wrong in that many valid graphs, and how often each rewrite fired."""
    faults, fired, waiting = [], collections.Counter(), collections.defaultdict(list)
    flags = itertools.cycle(FLAGS)
    for each in itertools.islice(filter(None, map(sample, itertools.count(first_seed))), count):
        alike = waiting[each.model.opset_import[0].version]
        alike.append(each)
        if len(alike) == GRAPHS_IN_A_MODEL:
            faults += faults_among(alike, next(flags), fired)
            alike.clear()
    for alike in filter(None, waiting.values()):
        faults += faults_among(alike, (), fired)
    return faults, fired


if __name__ == "__main__":
    found, counts = fuzz(int(sys.argv[1]), int(sys.argv[2]))
    print(*found, f"{len(found)} faults; {len(counts)} rewrites fired {counts.total()} times", sep="\n")
    sys.exit(bool(found))
