"""A name in an ONNX file does not prove that two sizes are equal. It still bounds and fixes them."""

import json

import onnx
import pytest

from graphkiln.onnx import verify
from harness import run, run_json
from oracle import assert_same_results, floats, ops_of, parse
from test_optimiser import refusal, shapes_of

IMAGE = """(float[batch,3,size,size] x) => (float[batch,3,size,size] y) {
    s = Shape<start=3>(x)  r = Shape<start=2,end=3>(x)  a = Shape<end=2>(x)
    t = Concat<axis=0>(a, s, r)  y = Reshape(x, t) }"""
PAIR = "(float[n,2] a, float[n,2] b) => (float[?,?] y) {{ {} }}"


def test_height_and_width_keep_their_own_sizes_and_their_name(optimise):
    model = parse(IMAGE)
    optimised = optimise(model)
    assert_same_results(model, optimised, {"x": floats(1, 3, 8, 12)})
    assert (optimised.graph.input, optimised.graph.output) == (model.graph.input, model.graph.output)


@pytest.mark.parametrize(
    "body",
    [
        "s = Shape(b)  y = Expand(a, s)",
        "c = Add(a, b)  s = Shape(a)  y = ConstantOfShape(s)",
        "c = Add(a, b)  s = Shape(c)  t = Shape(a)  d = Sub(s, t)  y = ConstantOfShape(d)",
        "s = Shape(b)  z = ConstantOfShape(s)  y = Add(a, z)",
    ],
)
def test_two_inputs_keep_their_own_lengths(optimise, body):
    model = parse(PAIR.format(body))
    cases = ({"a": floats(a, 2), "b": floats(b, 2)} for a, b in [(1, 3), (3, 1), (3, 3)])
    assert_same_results(model, optimise(model), *cases)


def test_the_sizes_stay_apart_through_the_text_form(tmp_path):
    onnx.save(parse(IMAGE), tmp_path / "in.onnx")
    run("compile", tmp_path / "in.onnx", "-o", tmp_path / "in.ir", "--pipeline=check")
    run("compile", tmp_path / "in.ir", "-o", tmp_path / "out.onnx")
    optimised = onnx.load(tmp_path / "out.onnx")
    assert_same_results(parse(IMAGE), optimised, {"x": floats(1, 3, 8, 12)})
    assert shapes_of(optimised.graph.input) == {"x": ["batch", 3, "size", "size"]}
    assert run_json("inspect", tmp_path / "in.onnx")["inputs"][0]["type"] == "f32[batch,3,size,size]"


def test_a_symbol_of_the_text_form_is_one_size(tmp_path):
    (tmp_path / "in.ir").write_text(
        "g(a: f32[n], b: f32[n]) -> y { s = Shape(b)  e = Expand(a, s)  y = Neg(e) }"
    )
    command = ["compile", tmp_path / "in.ir", "-o", tmp_path / "out.onnx"]
    run(*command)
    assert ops_of(onnx.load(tmp_path / "out.onnx")) == ["Neg"]
    assert (
        "n cannot be both 2 and 3" in run(*command, "--input-shape=a:2", "--input-shape=b:3", status=1).stderr
    )


@pytest.mark.parametrize(
    ("flag", "shape"),
    [
        ("x:1,3,8,12", [1, 3, 8, 12]),
        ("x:?,3,8,?", ["batch", 3, 8, "size"]),
        ("size=8", ["batch", 3, 8, 8]),
    ],
)
def test_input_shape_fixes_what_it_is_given(optimise, flag, shape):
    optimised = optimise(parse(IMAGE), f"--input-shape={flag}")
    assert shapes_of(optimised.graph.input) == {"x": shape}
    example = floats(*(size if isinstance(size, int) else 5 for size in shape))
    assert_same_results(parse(IMAGE), optimised, {"x": example})


def test_input_shape_gives_two_inputs_their_own_sizes(optimise):
    optimised = optimise(
        parse(PAIR.format("y = Concat<axis=0>(a, b)")), "--input-shape=a:5,2", "--input-shape=b:3,2"
    )
    assert shapes_of(optimised.graph.output) == {"y": [8, 2]}


def test_input_shape_must_fit_a_default(tmp_path):
    model = parse("(float[1,n] x, float[m] k) => (float[1,?] y) <float[1] k = {2}> { y = Mul(x, k) }")
    cause = 'the input "k" cannot have the shape [3], since its default has [1]'
    assert cause in refusal(tmp_path, model, "--input-shape=k:3")
    assert not (tmp_path / "out.onnx").exists()


def test_one_bound_plans_every_size_of_its_name(tmp_path):
    text = """(float[1,4,n] a, float[1,1,n] b) => (float[1,4,?] y) {
        c = Add(a, b)  p = MaxPool<kernel_shape=[2], strides=[2]>(c)  y = Exp(p) }"""
    onnx.save(parse(text), tmp_path / "in.onnx")

    def summary(*flags):
        run(
            "compile",
            tmp_path / "in.onnx",
            "-o",
            tmp_path / "out.onnx",
            "--plan",
            tmp_path / "plan.json",
            *flags,
        )
        return json.loads((tmp_path / "plan.json").read_text())["summary"]

    assert summary()["unbounded_symbols"] == ["n"]
    bounded, fixed = summary("--bound=n=1000"), summary("--input-shape=n=1000")
    assert bounded["unsized_values"] == 0
    assert fixed["peak_bytes"] <= bounded["peak_bytes"] <= fixed["peak_bytes"] + 128


def test_verify_tries_two_sizes_for_one_name(tmp_path):
    onnx.save(parse(IMAGE), tmp_path / "a.onnx")
    onnx.save(parse(IMAGE.replace("a, s, r", "a, r, s")), tmp_path / "b.onnx")
    assert verify.compare(tmp_path / "a.onnx", tmp_path / "b.onnx")["y"].relative > 1
    assert verify.compare(tmp_path / "a.onnx", tmp_path / "b.onnx", dims={"size": 4})["y"].relative == 0


@pytest.mark.parametrize("flags", [[], ["--no-value-info"]])
def test_the_runtime_gives_no_value_the_memory_of_a_shorter_namesake(optimise, flags):
    body = """t = Neg(a)  u = ReduceSum(t)  s = Shape(b)  q = Max(s, s)  r = Reshape(b, q)
              v = Mul(r, u)  w = Neg(v)  y = Abs(w)"""
    model = parse(PAIR.format(body))
    optimised = optimise(model, *flags)
    assert "Reshape" not in ops_of(optimised)
    assert_same_results(model, optimised, {"a": floats(2, 2), "b": floats(5, 2)})
    assert optimise(optimised, *flags) == optimised


def test_sizes_that_broadcast_together_get_no_new_names(optimise):
    model = parse(PAIR.format("t = Neg(a)  i = Identity(b)  u = Abs(i)  v = Mul(t, u)  y = Exp(v)"))
    assert not optimise(model, "--no-value-info").graph.value_info
