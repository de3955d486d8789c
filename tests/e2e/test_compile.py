"""Models come back smaller and right, and their weights never leave."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from harness import EXAMPLE, run
from oracle import assert_equivalent, ops_of, parse


def test_a_real_export_comes_back_smaller_and_right(server, tmp_path):
    report = server.compile(EXAMPLE, tmp_path / "out.onnx")
    original, optimised = onnx.load(EXAMPLE), onnx.load(tmp_path / "out.onnx")
    assert_equivalent(original, optimised)
    onnx.checker.check_model(optimised, full_check=True)
    assert report["ops_before"] == len(original.graph.node)
    assert report["ops_after"] == report["steps"] == len(optimised.graph.node) <= 80
    for count in report["op_counts"]:
        assert count["before"] == ops_of(original).count(count["op"])
        assert count["after"] == ops_of(optimised).count(count["op"])
    assert "BatchNormalization" not in ops_of(optimised)


def test_the_output_is_the_same_anywhere_and_stays_so(server, tmp_path):
    server.compile(EXAMPLE, tmp_path / "served.onnx")
    run("compile", EXAMPLE, "-o", tmp_path / "local.onnx")
    run("compile", tmp_path / "local.onnx", "-o", tmp_path / "again.onnx")
    assert len({(tmp_path / f"{name}.onnx").read_bytes() for name in ("served", "local", "again")}) == 1


def test_the_next_checkpoint_sends_the_same_request_and_gets_its_own_weights(optimise, tmp_path):
    model = onnx.load(EXAMPLE)
    optimise(model, "--save-request", tmp_path / "first.dat")
    for tensor in model.graph.initializer:
        tensor.raw_data = (numpy_helper.to_array(tensor) * np.float32(1.25)).tobytes()
    assert_equivalent(model, optimise(model, "--save-request", tmp_path / "second.dat"))
    request = (tmp_path / "second.dat").read_bytes()
    assert request == (tmp_path / "first.dat").read_bytes()
    assert not any(tensor.raw_data[:8] in request for tensor in model.graph.initializer)


# ONNX Runtime refuses to load the first branch once it can see the shape of r.
HIDDEN = """<int64[1] last = {-1}, int64[1] one = {1}> {
    s = Shape(x)  v = Abs(s)  r = Reshape(x, v)"""
BRANCHES = """then_branch = t() => (float[?,?] p) { o = Squeeze(r, last)  p = Unsqueeze(o, last) },
              else_branch = e() => (float[?,?] q) { q = com.microsoft.Gelu(r) }"""

# Each is a model, what it should come down to, and its opset and IR version if they are not the usual ones.
CASES = {
    "default that the caller overrides": (
        "(float[2] x, float[2] k) => (float[2] y) <float[2] k = {1,1}> { a = Mul(x, k)  y = Relu(a) }",
        ["Mul", "Relu"],
    ),
    "outputs that are inputs, constants or each other": (
        """(float[2] x) => (float[2] a, float[2] b, float[2] c, float[2] d, float[2] x) <float[2] k = {1,2}> {
            a = Identity(x)  b = Relu(x)  c = Identity(b)  d = Add(k, k) }""",
        ["Identity", "Relu", "Identity"],
    ),
    "two convolutions with one filter": (
        """(float[n,2,3] x) => (float[n,2,3] y)
            <float[2,1,1] w = {2,3}, float[2] b = {1,-1}, float[2] g = {1,2}, float[2] v = {2,4}> {
            p = Conv<group=2>(x, w, b)  q = BatchNormalization(p, g, b, g, v)
            r = Conv<group=2>(q, w)  y = BatchNormalization<epsilon=0.1>(r, v, g, b, g) }""",
        ["Conv", "Conv"],
    ),
    "branch that the shapes rule out": (
        f"""(float[3,2] x) => (float[3,2] y) {HIDDEN}
            n = Shape<start=1>(r)  c = Equal(n, one)  y = If(c) <{BRANCHES}> }}""",
        ["Gelu"],
    ),
    "branch that would not fit, and that the data rules out": (
        f"""(float[3,2] x) => (float[3,2] y) {HIDDEN}
            m = ReduceMax(x)  c = IsNaN(m)  y = If(c) <{BRANCHES}> }}""",
        ["Shape", "Abs", "Reshape", "ReduceMax", "IsNaN", "If"],
    ),
    "branch whose nodes have the names of outer ones": (
        """(float[2] x) => (float[2] y) <bool yes = {1}> { [n] r = Relu(x)
            y = If(yes) <then_branch = t() => (float[2] p) { [n] p = Neg(r) },
                         else_branch = e() => (float[2] q) { q = Abs(r) }> }""",
        ["Relu", "Neg"],
    ),
    "branches that return a weight and an outer value": (
        """(bool c, float[2] x) => (float[2] y) <float[2] w = {1,2}> { r = Relu(x)
            y = If(c) <then_branch = t() => (float[2] p) { p = Neg(w) },
                       else_branch = e() => (float[2] p) { p = Relu(x) }> }""",
        ["If"],
    ),
    "loop whose carried value grows, under a name that it hides": (
        """(float[1] x) => (int64[1] y) <int64 turns = {3}, bool go = {1}> {
            grown = Loop(turns, go, x) <body = b(int64 i, bool c, float[1] x) => (bool d, float[?] next) {
                d = Identity(c)  size = Shape(x)  more = ConstantOfShape(size)
                next = Concat<axis=0>(x, more) }>
            y = Shape(grown) }""",
        ["Loop", "Shape"],
    ),
    "stale shapes from before the input was made dynamic": (
        "(float[n,2] x) => (int64[2] y) <float[1,2] r> { r = Relu(x)  y = Shape(r) }",
        ["Relu", "Shape"],
    ),
    "sequences": (
        """(float[n,2] x) => (float[n,1] y) <int64 i = {1}> {
            s = SplitToSequence<axis=1>(x)  t = Identity(s)  y = SequenceAt(t, i) }""",
        ["Split"],
    ),
    "op of another domain": (
        """(float[n] x) => (float[n] y) {
            a = com.microsoft.Gelu(x)  b = Identity(a)  y = com.microsoft.Gelu(b) }""",
        ["Gelu", "Gelu"],
    ),
    "local function": (
        """(float[n] x) => (float[n] y) { a = Identity(x)  y = acme.Twice(a) }
            <domain: "acme", opset_import: ["" : 17]>
            Twice(v) => (w) { two = Constant<value=float {2}>()  w = Mul(v, two) }""",
        ["Mul"],
    ),
    "initializers that must be inputs": (
        """(float[2,1,3] x, float[3] w) => (float[2,3] y) <float[3] w = {1,2,3}> {
            a = Unsqueeze<axes=[0]>(x)  b = Squeeze<axes=[0,2]>(a)  k = Neg(w)  y = Mul(b, k) }""",
        ["Reshape", "Mul"],
        8,
        3,
    ),
    "result far larger than the model": (
        """(float[1] x) => (float y) <float[1,2] k = {1,2}, int64[2] r = {512,256}> {
            t = Tile(k, r)  a = Mul(t, x)  y = ReduceMax<keepdims=0>(a) }""",
        ["Tile", "Mul", "ReduceMax"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_awkward_models(optimise, case):
    text, expected_ops, *versions = CASES[case]
    model = parse(text, *versions)
    optimised = optimise(model)
    assert ops_of(optimised) == expected_ops
    assert_equivalent(model, optimised)


def test_the_fold_budget_is_an_option(optimise):
    model = parse(CASES["result far larger than the model"][0])
    optimised = optimise(model, "--fold-budget", "2MiB")
    assert ops_of(optimised) == ["Mul", "ReduceMax"]
    assert_equivalent(model, optimised)


def test_an_unsorted_file_comes_back_sorted(optimise):
    model = parse("(float[2] x) => (float[2] y) { y = Neg(a)  a = Relu(x) }")
    assert ops_of(optimise(model)) == ["Relu", "Neg"]


@pytest.mark.parametrize("extension", ["ir", "dat"])
def test_our_own_formats_hold_a_whole_model(server, tmp_path, extension):
    server.compile(EXAMPLE, tmp_path / f"model.{extension}", "--pipeline", "quick")
    server.compile(tmp_path / f"model.{extension}", tmp_path / "out.onnx")
    assert_equivalent(onnx.load(EXAMPLE), onnx.load(tmp_path / "out.onnx"))


def test_our_own_formats_refuse_a_model_that_they_would_break(tmp_path):
    onnx.save(parse(CASES["local function"][0]), tmp_path / "in.onnx")
    command = ["compile", tmp_path / "in.onnx", "-o", tmp_path / "o.dat", "--disable=inline_functions"]
    assert "local functions" in run(*command, status=1).stderr


def test_a_stale_output_shape_is_corrected(optimise):
    model = parse("(float[2,3] x) => (float[9,9] y) { s = Shape(x)  r = Reshape(x, s)  y = Relu(r) }")
    optimised = optimise(model)
    onnx.checker.check_model(optimised, full_check=True)
    assert [dim.dim_value for dim in optimised.graph.output[0].type.tensor_type.shape.dim] == [2, 3]
