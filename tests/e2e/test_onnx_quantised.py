"""What reaches a quantiser keeps every bit, also under ONNX Runtime's own optimiser."""

import numpy as np
import onnx
import pytest

from graphkiln.onnx import verify
from oracle import floats, ops_of, parse, session, with_weights

HEAD = "s = Shape(x)  z = Gather(s, last)  f = Cast<to=1>(z)  k = Sqrt(f)"
BEFORE = {
    "a_scale_from_a_size": f"{HEAD}  a = Div(x, k)  t = Transpose(x)  r = MatMul(a, t)",
    "a_scale_after_the_product": f"{HEAD}  t = Transpose(x)  p = MatMul(x, t)  r = Div(p, k)",
    "an_idle_reshape": "a = Mul(x, third)  s = Shape(a)  b = Reshape(a, s)  r = MatMul(b, w)",
    "two_idle_steps": "a = Mul(x, third)  b = Concat<axis=0>(a)  c = Concat<axis=0>(b)  r = MatMul(c, w)",
    "an_idle_sum": "a = Mul(x, third)  b = Sum(a)  r = MatMul(b, w)",
    "an_expanded_scale": "s = Shape(x)  e = Expand(third, s)  a = Mul(x, e)  r = MatMul(a, w)",
    "a_bias_behind_a_computed_shape": """s = Shape(x)  t = Abs(s)  a = Reshape(x, t)
        p = MatMul(a, w)  r = Add(p, bias)""",
    "a_function_of_weights": "e = Erf(w)  r = MatMul(x, e)",
}
QUANTISERS = {
    "dynamic": "q, scale, zero = DynamicQuantizeLinear(r)  y = DequantizeLinear(q, scale, zero)",
    "static": "q = QuantizeLinear(r, third)  y = DequantizeLinear(q, third)",
    "contributed": "q = com.microsoft.QuantizeLinear(r, third)  y = DequantizeLinear(q, third)",
}


def model_of(before, quantiser):
    text = f"""(float[n,300] x) => (float[?,?] y, float[?,?] r) <int64 last = {{1}}, float third = {{0.3}}> {{
        {before}  {quantiser} }}"""
    return with_weights(parse(text), w=floats(300, 300), bias=floats(300))


@pytest.mark.parametrize("quantiser", QUANTISERS)
@pytest.mark.parametrize("before", BEFORE)
def test_a_quantisers_input_keeps_its_bits(optimise, before, quantiser):
    model = model_of(BEFORE[before], QUANTISERS[quantiser])
    optimised, feeds = optimise(model), {"x": floats(7, 300)}
    for optimises in (True, False):
        actual, expected = (session(each, optimises).run(None, feeds) for each in (optimised, model))
        np.testing.assert_array_equal(actual, expected)


def test_a_product_keeps_the_reader_that_hides_it_from_the_runtime(optimise):
    ending = "q, scale, zero = DynamicQuantizeLinear(r)  o = Cast<to=1>(q)  s = Shape(p)  y = Reshape(o, s)"
    model = model_of("p = MatMul(x, w)  r = Div(p, third)", ending)
    actual, expected = (
        session(each, True).run(None, {"x": floats(7, 300)}) for each in (optimise(model), model)
    )
    np.testing.assert_array_equal(actual, expected)


def test_without_a_quantiser_the_scale_is_folded(optimise):
    assert "Sqrt" not in ops_of(optimise(model_of(BEFORE["a_scale_from_a_size"], "y = Neg(r)")))


def test_shapes_between_quantised_layers_are_still_simplified(optimise):
    before = "s = Shape(x)  a = Reshape(x, s)  r = Relu(a)"
    optimised = optimise(model_of(before, QUANTISERS["dynamic"]))
    assert ops_of(optimised) == ["Relu", "DynamicQuantizeLinear", "DequantizeLinear"]


@pytest.mark.parametrize("ending", [QUANTISERS["dynamic"], "y = Neg(r)"])
def test_verify_also_runs_a_model_under_the_runtimes_optimiser(tmp_path, ending):
    for name, step in {"a": "Sum", "b": "Identity"}.items():
        before = f"a = Mul(x, third)  b = {step}(a)  r = MatMul(b, w)"
        onnx.save(model_of(before, ending), tmp_path / f"{name}.onnx")
    assert verify.compare(tmp_path / "a.onnx", tmp_path / "b.onnx")["r"].absolute > 0
