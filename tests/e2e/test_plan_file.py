"""The plan that `compile --plan` writes, held against the model that it is for."""

import itertools
import json
import random

import numpy as np
import onnx
import pytest

from harness import EXAMPLE, run, run_json
from oracle import assert_equivalent, feeds_for, ops_of, parse, session

# Listed breadth first, so that all three wide tensors are held at once.
FAN = """(float[batch,4] x) => (float[batch,1] y) <int64[2] r = {1, 256}> {
    a = Sin(x)   b = Cos(x)   c = Tanh(x)
    wa = Tile(a, r)   wb = Tile(b, r)   wc = Tile(c, r)
    ra = ReduceMax<axes = [1]>(wa)   rb = ReduceMax<axes = [1]>(wb)   rc = ReduceMax<axes = [1]>(wc)
    y = Sum(ra, rb, rc)
}"""


def plan_for(folder, model, *flags):
    onnx.save(model, folder / "in.onnx")
    run("compile", folder / "in.onnx", "-o", folder / "out.onnx", "--plan", folder / "plan.json", *flags)
    return onnx.load(folder / "out.onnx"), json.loads((folder / "plan.json").read_text())


def every_value(model, size):
    """What ONNX Runtime computes for each node's outputs."""
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    del exposed.graph.output[:]
    names = [name for node in model.graph.node for name in node.output if name]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return dict(zip(names, session(exposed).run(None, feeds_for(model, size)), strict=True))


def any_timing(steps, choose):
    """The steps in one of the orders that their streams and waits allow."""
    lanes, done = {}, set()
    for index, step in enumerate(steps):
        lanes.setdefault(step["stream"], []).append(index)
    while ready := [lane for lane in lanes.values() if lane and done.issuperset(steps[lane[0]]["after"])]:
        lane = choose.choice(ready)
        while lane and done.issuperset(steps[lane[0]]["after"]):
            done.add(lane[0])
            yield steps[lane.pop(0)]
    assert len(done) == len(steps)


@pytest.mark.parametrize("streams", [1, 4])
@pytest.mark.parametrize("source", [onnx.load(EXAMPLE), parse(FAN)], ids=["example", "fan"])
def test_no_tensor_in_the_arena_is_overwritten_before_it_is_read(tmp_path, source, streams):
    model, plan = plan_for(tmp_path, source, "--bound=batch=3", f"--streams={streams}", "--alignment=32")
    assert (plan["format"], plan["version"], plan["summary"]["unsized_values"]) == ("graphkiln.plan", 1, 0)
    values = {name: value.tobytes() for name, value in every_value(model, 3).items()}
    makers = {node.output[0]: node for node in model.graph.node}
    outputs = itertools.chain.from_iterable(step["outputs"] for step in plan["steps"])
    places = {o["name"]: slice(o["offset"], o["offset"] + o["bytes"]) for o in outputs if "offset" in o}
    assert len(places) > len(values) / 2
    assert all(place.start % 32 == 0 for place in places.values())

    for seed in range(10):
        arena = np.zeros(plan["summary"]["arena_bytes"], np.uint8)
        for step in any_timing(plan["steps"], random.Random(seed)):
            node = makers[step["outputs"][0]["name"]]
            assert all(arena[places[name]].tobytes() == values[name] for name in node.input if name in places)
            for name in places.keys() & node.output:
                arena[places[name]] = np.frombuffer(values[name], np.uint8)


def test_a_better_order_reaches_the_file(tmp_path):
    model, plan = plan_for(tmp_path, parse(FAN), "--bound=batch=8")
    summary, wide = plan["summary"], 8 * 1024 * 4
    assert wide < summary["peak_bytes"] == summary["peak_lower_bound_bytes"] < 2 * wide
    assert summary["submitted_peak_bytes"] > 3 * wide
    assert ops_of(model) == [step["op"] for step in plan["steps"]] != ops_of(parse(FAN))
    assert_equivalent(parse(FAN), model)

    model, plan = plan_for(tmp_path, parse(FAN), "--bound=batch=8", "--keep-order")
    assert plan["summary"]["peak_bytes"] == summary["submitted_peak_bytes"]
    assert ops_of(model) == ops_of(parse(FAN))


def test_a_peak_that_lacks_a_bound_leaves_the_file_in_its_order(tmp_path):
    text = FAN.replace("x) => (", "x, float[n] u) => (float[n] v, ").replace("y = Sum", "v = Abs(u)  y = Sum")
    model, plan = plan_for(tmp_path, parse(text), "--bound=batch=8")
    assert plan["summary"]["peak_bytes"] < plan["summary"]["submitted_peak_bytes"]
    assert ops_of(model) == ops_of(parse(text))


def test_sizes_without_a_bound_are_named(tmp_path):
    summary = plan_for(tmp_path, parse(FAN))[1]["summary"]
    assert (summary["unbounded_symbols"], summary["arena_bytes"]) == (["batch"], 0)
    warning = run("compile", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--memory-budget=1MiB").stderr
    assert 'memory_budget leave out 10 values of unknown size; there is no bound on "batch"' in warning


def test_a_budget_that_cannot_be_met_gives_one_that_can(server, tmp_path):
    peak = plan_for(tmp_path, parse(FAN), "--bound=batch=8")[1]["summary"]["peak_bytes"]
    command = ["compile", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--server", server.address]
    command += ["--bound=batch=8", "--memory-budget"]
    assert f"the smallest found needs {peak} " in run(*command, peak - 1, status=1).stderr
    assert run_json(*command, peak)["plan"]["summary"]["peak_bytes"] == peak


@pytest.mark.parametrize(
    ("flag", "status", "cause"),
    [
        ("--bound=batch", 2, "is not like batch=8"),
        ("--streams=17", 2, "--streams"),
        ("--alignment=48", 1, "alignment"),
        ("--memory-budget=0.5", 2, "--memory-budget"),
        ("--half-limits=1,2", 2, "--half-limits"),
        ("--saved-share=2", 2, "--saved-share"),
    ],
)
def test_bad_options(tmp_path, flag, status, cause):
    assert cause in run("compile", EXAMPLE, "-o", tmp_path / "out.onnx", flag, status=status).stderr
