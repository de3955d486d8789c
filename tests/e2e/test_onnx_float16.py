"""--fp16 converts what float16 can hold, and the model takes and gives what it did."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from harness import EXAMPLE
from oracle import feeds_for, floats, ops_of, parse, session, with_weights
from test_optimiser import refusal

LOWEST = np.finfo(np.float32).min


def assert_converted_well(original, converted, feeds, tolerance=0.01):
    onnx.checker.check_model(converted, full_check=True)
    assert (converted.graph.input, converted.graph.output) == (original.graph.input, original.graph.output)
    for actual, expected in zip(
        *(session(each).run(None, feeds) for each in (converted, original)), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def ops_in_float32(model):
    """Those that read one, apart from the casts."""
    graph = model.graph
    types = {each.name: each.type.tensor_type.elem_type for each in [*graph.input, *graph.value_info]}
    types |= {each.name: each.data_type for each in graph.initializer}
    nodes = (node for node in graph.node if node.op_type != "Cast")
    return [node.op_type for node in nodes if TensorProto.FLOAT in map(types.get, node.input)]


def test_a_real_export(server, tmp_path):
    wide = server.compile(EXAMPLE, tmp_path / "wide.onnx", "--bound=batch=4")
    narrow = server.compile(EXAMPLE, tmp_path / "out.onnx", "--fp16", "--bound=batch=4")
    original, converted = onnx.load(EXAMPLE), onnx.load(tmp_path / "out.onnx")
    assert_converted_well(original, converted, feeds_for(original, 3))
    assert not {"Conv", "MatMul", "Gemm"} & {*ops_in_float32(converted)}
    assert narrow["ops_before"] == len(original.graph.node)
    assert narrow["ops_after"] == narrow["steps"] == len(converted.graph.node)
    assert narrow["plan"]["summary"]["peak_bytes"] < wide["plan"]["summary"]["peak_bytes"]


def test_weights_round_as_numpy_does_and_stay_home(optimise, tmp_path):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    near = [np.nextafter(ties, np.float32(to)) for to in (0, np.inf)]
    numbers = np.concatenate([halves, ties, *near, np.float32([65519.996, 1e-30, np.inf, np.nan])])
    numbers = np.concatenate([numbers, -numbers])
    model = with_weights(parse("(float[1] x) => (float[?] y) { y = Mul(x, w) }"), w=numbers)
    (weight,) = optimise(model, "--fp16", "--save-request", tmp_path / "sent.dat").graph.initializer
    assert weight.raw_data == numbers.astype(np.float16).tobytes()
    assert (tmp_path / "sent.dat").stat().st_size < 1000


MASKS = {
    "product": "f = Cast<to=1>(keep)  h = Sub(one, f)  m = Mul(h, lowest)  a = Add(s, m)",
    "choice": "b = Cast<to=9>(keep)  a = Where(b, s, lowest)",
    "fill": """b = Cast<to=9>(keep)  n = Shape(s)  l = ConstantOfShape<value=float[1] {-1e9}>(n)
               a = Where(b, s, l)""",
}


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_keeps_its_meaning(optimise, mask):
    text = f"""(float[n,4] x, int64[n,4] keep) => (float[n,4] y) <float one = {{1}}> {{
        s = MatMul(x, w)  {MASKS[mask]}  p = Softmax(a)  y = MatMul(p, w) }}"""
    model = with_weights(parse(text), w=floats(4, 4), lowest=np.array(LOWEST))
    converted = optimise(model, "--fp16")
    assert "MatMul" not in ops_in_float32(converted)
    keep = np.array([[1, 1, 0, 1], [0, 0, 0, 0], [1, 0, 0, 0]])
    assert_converted_well(model, converted, {"x": floats(3, 4) * 3, "keep": keep})


def test_so_does_a_mask_that_is_an_input(optimise):
    text = """(float[2,4] x, float[2,4] m) => (float[2,4] y) {
        s = MatMul(x, w)  a = Add(s, m)  p = Softmax(a)  y = MatMul(p, w) }"""
    model, mask = with_weights(parse(text), w=floats(4, 4)), np.float32([[0, 1, 0, 0], [1, 1, 1, 1]]) * LOWEST
    assert_converted_well(model, optimise(model, "--fp16"), {"x": floats(2, 4), "m": mask})


# A body, the size of its inputs, and the ops that stay in float32.
NEEDS_FLOAT32 = {
    "norm of large values": (
        "q = Mul(h, h)  v = ReduceMean<axes=[1]>(q)  e = Add(v, tiny)  s = Sqrt(e)  z = Div(h, s)",
        1000,
        ["Mul", "ReduceMean", "Add", "Sqrt", "Div"],
    ),
    "epsilon": ("a = Relu(h)  e = Add(a, tiny)  z = Div(a, e)", 1, ["Add", "Div"]),
    "bound": ("z = Max(h, lowest)", 1, ["Max"]),
    "angles": (
        "i = ArgMax<axis=1>(x)  f = Cast<to=1>(i)  a = Add(f, far)  b = Relu(a)  s = Sin(b)  z = Mul(h, s)",
        1,
        ["ArgMax", "Add", "Relu", "Sin"],
    ),
    "whole numbers": ("a = Add(x, far)  f = Floor(a)  g = Sub(f, far)  z = Mul(h, g)", 1, ["Add", "Floor"]),
    "op without float16": ("z = Celu(h)", 1, ["Celu"]),
    "unknown op": ("g = com.microsoft.Gelu(h)  z = Cast<to=1>(g)", 1, ["Gelu"]),
}


@pytest.mark.parametrize("case", NEEDS_FLOAT32)
def test_what_needs_float32_keeps_it(optimise, case):
    body, scale, kept = NEEDS_FLOAT32[case]
    text = f"""(float[n,4] x) => (float[n,4] y) <float tiny = {{1e-12}}, float far = {{300.0}}> {{
        h = MatMul(x, w)  {body}  y = MatMul(z, w) }}"""
    model = with_weights(parse(text), w=floats(4, 4), lowest=np.array(LOWEST))
    converted = optimise(model, "--fp16", "--disable=fusions")
    assert sorted(ops_in_float32(converted)) == sorted(kept)
    assert_converted_well(model, converted, {"x": floats(5, 4) * scale})


def test_resize_keeps_its_scales(optimise):
    model = parse("""(float[1,1,10] x) => (float[1,1,?] y) <float[3] s = {1,1,0.7001}> {
        r = Relu(x)  y = Resize(r, "", s) }""")
    converted = optimise(model, "--fp16")
    assert [each.data_type for each in converted.graph.initializer] == [TensorProto.FLOAT]
    assert_converted_well(model, converted, {"x": floats(1, 1, 10)})


def test_bodies_are_converted(optimise):
    text = """(float[2,4] x, bool c, int64 turns) => (float[2,4] y, float[?,2,4] rows) { h = MatMul(x, w)
        b = If(c) <then_branch = t() => (float[2,4] p) { p = MatMul(h, w) },
                   else_branch = e() => (float[2,4] q) <float[4] own = {1,2,3,4}> { q = Add(h, own) }>
        y, rows = Loop(turns, "", b) <body = l(int64 i, bool go, float[2,4] v)
            => (bool on, float[2,4] next, float[2,4] row) {
            on = Identity(go)  row = MatMul(v, w)  next = Tanh(row) }> }"""
    model = with_weights(parse(text), w=floats(4, 4) / 2)
    converted = optimise(model, "--fp16")
    assert [each.data_type for each in converted.graph.initializer] == [TensorProto.FLOAT16]
    for c in (True, False):
        assert_converted_well(model, converted, {"x": floats(2, 4), "c": np.array(c), "turns": np.array(2)})


@pytest.mark.parametrize(
    "body",
    [
        "y = MatMul(x, big)",
        "t = Transpose(big)  y = MatMul(x, t)",
        "y = Add(x, big)",
        "a = Mul(x, big)  y = Relu(a)",
    ],
)
def test_a_weight_that_overflows_is_refused_or_kept(optimise, tmp_path, body):
    big = floats(4, 4)
    big[1, 2] = -7e4
    model = with_weights(parse(f"(float[4,4] x) => (float[4,4] y) {{ {body} }}"), big=big)
    said = refusal(tmp_path, model, "--fp16")
    assert '"big"' in said
    assert "holds -70000" in said
    assert not (tmp_path / "out.onnx").exists()
    assert_converted_well(model, optimise(model, "--fp16", "--keep-fp32=big"), {"x": floats(4, 4)})


def test_keep_fp32_takes_ops_and_nodes(optimise, tmp_path):
    model = parse("(float[2] x) => (float[2] y) { a = Relu(x)  [second] b = Tanh(a)  y = Neg(b) }")
    assert ops_in_float32(optimise(model, "--fp16", "--keep-fp32=Neg,second,Conv")) == ["Tanh", "Neg"]
    assert 'did you mean "second"' in refusal(tmp_path, model, "--fp16", "--keep-fp32=secnd")


def test_a_converted_weight_takes_no_earlier_name(optimise):
    model = parse("(float[2] x) => (float[2] y) <float[2] w = {2,3}> { y = Mul(x, w) }")
    converted = optimise(with_weights(model, w_fp16=np.float16([7, 8])), "--fp16")
    assert [numpy_helper.to_array(each).tolist() for each in converted.graph.initializer] == [[2, 3]]
    assert ops_of(converted) == ["Cast", "Mul", "Cast"]
