"""Options that change what a model takes: new sizes, cuts, and weights that are listed as inputs."""

import numpy as np
import onnx
import pytest

from harness import run, run_json
from oracle import assert_close, assert_same_results, floats, ops_of, parse, session, with_weights
from test_optimiser import refusal, shapes_of


def ints(**lists):
    return {name: np.array(numbers, np.int64) for name, numbers in lists.items()}


def classifier(batch, side):
    text = f"""(float[{batch},3,{side},{side}] x) => (float[{batch},5] y, float[{batch},4,?,?] r) {{
        c = Conv<strides=[2,2], pads=[1,1,1,1]>(x, k)  r = Relu(c)  p = GlobalAveragePool(r)
        f = Reshape(p, rows)  y = MatMul(f, w) }}"""
    model = with_weights(parse(text), k=floats(4, 3, 3, 3), w=floats(4, 5), **ints(rows=[-1, 4]))
    return onnx.shape_inference.infer_shapes(model)


@pytest.mark.parametrize(
    ("sizes", "declared", "features"),
    [
        ("1,3,12,12", [1, 3, 12, 12], [1, 4, 6, 6]),
        ("2x3x8x8", [2, 3, 8, 8], [2, 4, 4, 4]),
        ("max_batch,3,8,8", ["max_batch", 3, 8, 8], ["max_batch", 4, 4, 4]),
        ("?,3,h,8", [0, 3, "h", 8], [0, 4, "div(h+1,2)", 4]),
    ],
)
def test_a_fixed_size_changes_or_opens(optimise, sizes, declared, features):
    optimised = optimise(classifier(1, 8), f"--input-shape=x:{sizes}")
    onnx.checker.check_model(optimised, full_check=True)
    assert shapes_of(optimised.graph.input) == {"x": declared}
    assert shapes_of(optimised.graph.output) == {"y": [declared[0], 5], "r": features}
    assert shapes_of(optimised.graph.value_info)["c"] == features
    example = floats(*(size if isinstance(size, int) and size else 7 for size in declared))
    assert_same_results(classifier("n", "?"), optimised, {"x": example})


def chain(old, body, **constants):
    model = parse(f"(float[{old}] x) => (float[] y) {{ {body} }}")
    arrays = {
        name: np.array(value) if isinstance(value, list) else value for name, value in constants.items()
    }
    return with_weights(model, **arrays)


RESHAPE = "[culprit] y = Reshape(x, t)"
AND_BACK = "f = Reshape(x, rows)  r = Relu(f)  [culprit] y = Reshape(r, t)"
SLICE = "[culprit] y = Slice(x, a, b, axis)"
# The old and the new shape, a body, and its constants. Most would run, and give something else.
BAKED = {
    "target": ("1,8,4", "1,6,4", RESHAPE, {"t": [1, 8, 2, 2]}),
    "opened target": ("1,8,4", "n,8,4", RESHAPE, {"t": [1, 8, 2, 2]}),
    "target beside an open axis": ("n,8,4", "?,6,4", RESHAPE, {"t": [-1, 32]}),
    "batch in one row": ("1,4,1,1", "n,4,1,1", RESHAPE, {"t": [1, -1]}),
    "image in the batch": ("1,4,1,1", "1,4,2,2", RESHAPE, {"t": [-1, 4]}),
    "batch in the channels": ("1,4,3,3", "2,4,3,3", RESHAPE, {"t": [1, 4, -1]}),
    "equal count": ("4,6", "6,4", RESHAPE, {"t": [4, 2, 3]}),
    "length in the batch": ("2,6,4", "2,12,4", AND_BACK, {"rows": [-1, 4], "t": [-1, 6, 4]}),
    "batch in the length": ("2,6,4", "4,6,4", AND_BACK, {"rows": [-1, 4], "t": [2, -1, 4]}),
    "batch of one in the length": ("1,6,4", "n,6,4", AND_BACK, {"rows": [-1, 4], "t": [1, -1, 4]}),
    "positions": ("1,8,4", "1,9,4", "[culprit] y = Add(x, p)", {"p": floats(8, 4)}),
    "opened positions": ("1,8,4", "1,n,4", "[culprit] y = Add(x, p)", {"p": floats(8, 4)}),
    "positions that broadcast": ("1,8,4", "1,1,4", "[culprit] y = Add(x, p)", {"p": floats(8, 4)}),
    "resize": ("1,2,4,4", "1,2,6,6", '[culprit] y = Resize(x, "", "", t)', {"t": [1, 2, 8, 8]}),
    "global pool": (
        "1,2,4,4",
        "1,2,6,6",
        "[culprit] y = AveragePool<kernel_shape=[4,4], strides=[4,4]>(x)",
        {},
    ),
    "last token": ("1,8,4", "1,9,4", "[culprit] y = Gather<axis=1>(x, i)", {"i": [7]}),
    "whole slice": ("1,8,4", "1,n,4", SLICE, {"a": [0], "b": [8], "axis": [1]}),
    "mean": ("8", "9", "s = ReduceSum(x)  [culprit] y = Div(s, n)", {"n": np.float32([8])}),
    "squeeze": ("1,4,1", "n,4,1", "[culprit] y = Squeeze(x)", {}),
    "channels": ("1,3,4", "1,2,4", "[culprit] y = Conv(x, k)", {"k": floats(2, 3, 1)}),
    "first state": (
        "5,1,2",
        "5,n,2",
        '[culprit] y = RNN<hidden_size=2>(x, w, w, "", "", h)',
        {"w": floats(1, 2, 2), "h": floats(1, 1, 2)},
    ),
    "branch": (
        "8",
        "9",
        """m = ReduceMax(x)  c = IsNaN(m)  y = If(c) <then_branch = a() => (float[8] p) { p = Neg(x) },
            else_branch = b() => (float[8] q) { [culprit] q = Add(x, w) }>""",
        {"w": floats(8)},
    ),
}


@pytest.mark.parametrize("case", BAKED)
def test_the_node_with_the_old_size_is_named(tmp_path, case):
    old, new, body, constants = BAKED[case]
    said = refusal(tmp_path, chain(old, body, **constants), f"--input-shape=x:{new}")
    assert "the old size is baked into" in said
    assert 'node "culprit"' in said
    assert not (tmp_path / "out.onnx").exists()


POSITIONS = "n = Shape<start=1,end=2>(x)  p = Slice(table, zero, n)  y = Add(x, p)"
FREE = {
    "heads": ("1,8,4", "1,n,4", RESHAPE, {"t": [1, -1, 2, 2]}),
    "pixels": ("1,4,3,3", "1,4,5,2", RESHAPE, {"t": [1, 4, -1]}),
    "batch through rows": ("1,6,4", "n,6,4", AND_BACK, {"rows": [-1, 4], "t": [-1, 6, 4]}),
    "length through rows": ("2,6,4", "2,n,4", AND_BACK, {"rows": [-1, 4], "t": [2, -1, 4]}),
    "first and last token": ("1,8,4", "1,n,4", "y = Gather<axis=1>(x, i)", {"i": [0, -1]}),
    "all but the first": ("1,8,4", "1,n,4", SLICE, {"a": [1], "b": [2**63 - 1], "axis": [1]}),
    "table that ends at the old size": ("1,8,4", "1,n,4", POSITIONS, {"table": floats(8, 4), "zero": [0]}),
    "branches": (
        "8",
        "n",
        """m = ReduceMax(x)  c = IsNaN(m)  y = If(c) <then_branch = a() => (float[8] p) { p = Neg(x) },
            else_branch = b() => (float[8] q) <float[8] r> { r = Relu(x)  q = Exp(r) }>""",
        {},
    ),
}


@pytest.mark.parametrize("case", FREE)
def test_constants_that_suit_any_size_are_accepted(optimise, case):
    old, new, body, constants = FREE[case]
    optimised = optimise(chain(old, body, **constants), f"--input-shape=x:{new}")
    example = floats(*map(int, new.replace("n", "5").split(",")))
    assert_same_results(chain(new, body.replace("[8]", "[n]"), **constants), optimised, {"x": example})


def test_a_warning_says_where_sizes_cannot_be_followed(server, tmp_path):
    onnx.save(
        chain("1,4", "[opaque] g = com.microsoft.Gelu(x)  y = Reshape(g, t)", t=[1, -1]), tmp_path / "in.onnx"
    )
    (warning,) = server.compile(tmp_path / "in.onnx", tmp_path / "out.onnx", "--input-shape=x:2,4")[
        "warnings"
    ]
    assert 'unknown past the com.microsoft::Gelu node "opaque"' in warning


def test_a_head_with_the_old_size_can_be_cut_off(optimise):
    model = chain("1,4", "r = Relu(x)  y = Reshape(r, t)", t=[4])
    assert shapes_of(optimise(model, "--input-shape=x:n,4", "--outputs=r").graph.output) == {"r": ["n", 4]}


STAGES = """(float[n,4] x, float[n,2] skip) => (float[n,2] y) <float[2] w = {2,3}> {
    g = com.microsoft.Gelu(x)  r = Relu(x)  a, b = Split<axis=1>(r)  m = Mul(a, w)  s = Add(m, skip)
    y = Sub(s, b) }"""


@pytest.mark.parametrize(
    ("flags", "inputs", "ops"),
    [
        (["--inputs=r"], {"r": ["n", 4], "skip": ["n", 2]}, ["Split", "Mul", "Add", "Sub"]),
        (["--inputs=b,s"], {"b": ["n", 2], "s": ["n", 2]}, ["Sub"]),
        (["--inputs=s"], {"s": ["n", 2], "x": ["n", 4]}, ["Relu", "Split", "Sub"]),
        (["--inputs=w,a", "--outputs=m"], {"w": [2], "a": ["n", 2]}, ["Mul"]),
        (["--inputs=a", "--outputs=m", "--input-shape=x:3,4"], {"a": [3, 2]}, ["Mul"]),
        (["--inputs=a", "--outputs=m", "--input-shape=a:3,2"], {"a": [3, 2]}, ["Mul"]),
    ],
)
def test_inputs_cut_the_front_off(optimise, flags, inputs, ops):
    optimised = optimise(parse(STAGES), *flags)
    onnx.checker.check_model(optimised, full_check=True)
    assert list(shapes_of(optimised.graph.input).items()) == list(inputs.items())
    assert ops_of(optimised) == ops
    values = {"x": floats(3, 4), "skip": floats(3, 2), "w": np.float32([2, 3])}
    values["r"] = np.maximum(values["x"], 0)
    values["a"], values["b"] = np.split(values["r"], 2, axis=1)
    values["m"] = values["a"] * values["w"]
    values["s"] = values["m"] + values["skip"]
    values["y"] = values["s"] - values["b"]
    (actual,) = session(optimised).run(None, {name: values[name] for name in inputs})
    assert_close(actual, values[optimised.graph.output[0].name])


def test_cut_inputs_are_no_longer_known_to_be_of_one_size(optimise):
    model = parse("(float[n] x) => (float[n] y) { a = Neg(x)  b = Abs(x)  s = Shape(b)  y = Expand(a, s) }")
    (y,) = session(optimise(model, "--inputs=a,b")).run(None, {"a": floats(1), "b": floats(3)})
    assert y.shape == (3,)


def test_a_cut_of_a_model_whose_weights_must_be_inputs(optimise):
    text = """(float[2] x, float[2] v, float[2] w) => (float[2] y) <float[2] v = {4,5}, float[2] w = {2,3}> {
        a = Add(x, v)  y = Mul(a, w) }"""
    optimised = optimise(parse(text, 8, 3), "--inputs=a")
    onnx.checker.check_model(optimised, full_check=True)
    assert session(optimised).run(None, {"a": np.ones(2, np.float32)})[0].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--inputs=rr"], '--inputs: the model has no value named "rr"; did you mean "r"'),
        (["--inputs=r,r"], '"r" is named twice'),
        (["--inputs=s", "--outputs=m"], 'no output needs "s"'),
        (["--inputs=g"], '"g" is not a tensor, or its element type is unknown'),
        (["--input-shape=x:2,4", "--input-shape=x:2,6"], "has been given another shape"),
    ],
)
def test_a_bad_cut_is_named(tmp_path, flags, cause):
    assert cause in refusal(tmp_path, parse(STAGES), *flags)


def test_a_cut_value_of_unknown_rank_needs_a_shape(optimise, tmp_path):
    model = parse("(float[2] x) => (float[2] y) <float[] g> { g = com.microsoft.Gelu(x)  y = Neg(g) }")
    assert 'the shape of "g" is unknown' in refusal(tmp_path, model, "--inputs=g")
    assert shapes_of(optimise(model, "--inputs=g", "--input-shape=g:n").graph.input) == {"g": ["n"]}


def test_fold_inputs(optimise, tmp_path):
    model = parse("""(float[2] v, float[2] x, float[2] w) => (float[2] y)
        <float[2] v = {4,5}, float[2] w = {2,3}> { s = Add(v, w)  y = Mul(x, s) }""")
    folded = optimise(model, "--fold-inputs")
    assert (ops_of(folded), list(shapes_of(folded.graph.input))) == (["Mul"], ["x"])
    assert_same_results(model, folded, {"x": floats(2)})
    command = ["compile", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx"]
    assert "2 weights are listed as inputs; --fold-inputs" in run(*command).stdout
    assert [run_json(*command, *flags)["weights_as_inputs"] for flags in ([], ["--fold-inputs"])] == [2, 0]
