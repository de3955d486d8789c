"""Models that run in ONNX Runtime although they break what would be convenient to assume."""

import numpy as np
import pytest

from oracle import assert_equivalent, assert_same_results, floats, ops_of, parse, session, with_weights


def taken_by(model, cases):
    loaded, taken = session(model), []
    for feeds in cases:
        try:
            loaded.run(None, feeds)
        except Exception:  # The runtime's errors share no base class.
            continue
        taken.append(feeds)
    return taken


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(
    ("window", "stride", "more"),
    [(2, 2, ""), (5, 3, ""), (3, 2, ", pads=[1,1]"), (4, 2, ', auto_pad="VALID"'), (5, 2, ", ceil_mode=1")],
)
def test_an_axis_shorter_than_a_pools_window(optimise, op, window, stride, more):
    """The outputs have the pool's length, and what the specification's formula gives."""
    shift = stride - window + 2 * ("pads" in more) + (stride - 1) * ("ceil" in more) + 4 * stride
    model = parse(
        f"""(float[n,1,t] x) => (int64[1] y, int64[1] z)
        <int64[1] shift = {{{shift}}}, int64[1] stride = {{{stride}}}, int64[1] four = {{4}}> {{
        l = Shape<start=2>(x)  a = Add(l, shift)  q = Div(a, stride)  z = Sub(q, four)
        p = {op}<kernel_shape=[{window}], strides=[{stride}]{more}>(x)  y = Shape<start=2>(p) }}""",
        19,
    )
    cases = taken_by(model, [{"x": floats(n, 1, t)} for n in (0, 1) for t in range(8)])
    assert any(feeds["x"].shape[2] < window for feeds in cases)
    assert_same_results(model, optimise(model), *cases)


ROWS = {
    "in_the_body": ("", "s = Shape(x)  t = Abs(s)  row = Reshape(x, t)"),
    "before_it": ("s = Shape(x)  t = Abs(s)  r = Reshape(x, t)", "row = Neg(r)"),
    "by_an_outer_constant": ("", "row = Reshape(x, target)"),
    "from_a_branch": (
        """r = If(yes) <then_branch = a() => (float[] p) { p = Neg(x) },
                        else_branch = b() => (float[] q) { q = Transpose(x) }>""",
        "row = Abs(r)",
    ),
}


def loop(turns, condition, rows):
    before, body = ROWS[rows]
    return parse(f"""(float[2,3] x, int64 n, bool go) => (float[?,?,?] y)
        <bool yes = {{1}}, int64 two = {{2}}, int64[2] target = {{3,2}}> {{ {before}
        y = Loop({turns}, {condition}) <body = b(int64 i, bool c) => (bool d, float[?,?] row) {{
            d = Identity(c)  {body} }}> }}""")


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(("turns", "condition"), [("n", "yes"), ("two", "go")])
def test_a_loop_of_no_turns(optimise, turns, condition, rows):
    model = loop(turns, condition, rows)
    cases = ({"x": floats(2, 3), "n": np.array(n), "go": np.array(n > 0)} for n in (0, 2))
    assert_same_results(model, optimise(model), *cases)


def test_a_loop_that_is_sure_to_turn_is_simplified(optimise):
    assert ops_of(optimise(loop("two", "yes", "before_it"))) == ["Loop"]


HALF = """s = Shape<start=1>(x)  f = Cast<to=1>(s)  {}  c = Cast<to=7>(h)
          t = Concat<axis=0>(rest, c)  r = Reshape(x, t)"""
SOURCES = {
    "floats": HALF.format("h = Mul(f, half)"),
    "a_function": HALF.format("l = Log(f)  h = Ceil(l)"),
    "a_folded_scale": 'k = Concat<axis=0>(unit, unit)  r = Resize(x, "", k)',
    "a_sequence": """e = SequenceConstruct(x, rest_of_x)  r = SequenceAt(e, zero)""",
    "a_branch": """r = If(yes) <then_branch = c() => (float[] c1) { c1 = Neg(x) },
                                else_branch = d() => (float[] d1) { d1 = ReduceMax<axes=[1]>(x) }>""",
}
UNFIT = {
    "branch": """y = If(flag) <then_branch = a() => (float[] p) { p = Squeeze(r, one) },
                               else_branch = b() => (float[] q) { q = Neg(r) }>""",
    "loop": """y, o = Loop("", flag, r)
               <body = a(int64 i, bool g, float[] v) => (bool k1, float[] w, float z) {
                   k1 = Not(g)  w = Neg(v)  p = Squeeze(r, one)  z = ReduceMax<keepdims=0>(p) }>""",
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("unfit", UNFIT)
def test_a_body_that_never_runs_does_not_fit(optimise, source, unfit):
    model = parse(
        f"""(float[1,6] x, bool flag) => (float[?,?] y) <float half = {{0.5}}, float[1] unit = {{1}},
        int64[1] rest = {{-1}}, int64[1] one = {{1}}, int64 zero = {{0}}, bool yes = {{1}}> {{
        rest_of_x = ReduceMax<axes=[1]>(x)  {SOURCES[source]}  {UNFIT[unfit]} }}"""
    )
    assert_same_results(model, optimise(model), {"x": floats(1, 6), "flag": np.array(False)})


def test_a_size_from_floats_is_still_folded_before_a_branch_that_fits(optimise):
    model = parse(f"""(float[1,6] x, bool flag) => (float[?,?] y)
        <float half = {{0.5}}, int64[1] rest = {{-1}}> {{ {SOURCES["floats"]}
        y = If(flag) <then_branch = a() => (float[?,?] p) {{ p = Abs(r) }},
                      else_branch = b() => (float[?,?] q) {{ q = Neg(r) }}> }}""")
    optimised = optimise(model)
    assert ops_of(optimised) == ["Reshape", "If"]
    assert_equivalent(model, optimised)


@pytest.mark.parametrize(
    "arithmetic",
    [
        "a = Mul(n, million)  b = Cast<to=6>(a)  y = Cast<to=7>(b)  z = Identity(a)",
        "a = Mul(n, n)  b = Cast<to=6>(a)  y = Cast<to=7>(b)  z = Identity(a)",
        "a = Mul(n, huge)  y = Div(a, huge)  z = Identity(n)",
        "a = Mul(n, huge)  b = Less(a, zero)  y = Cast<to=7>(b)  z = Identity(n)",
        "a = Mul(n, n)  b = Mul(a, a)  c = Less(b, zero)  y = Cast<to=7>(c)  z = Identity(n)",
    ],
)
def test_arithmetic_on_a_size_wraps(optimise, arithmetic):
    model = parse(f"""(float[t] x) => (int64[1] y, int64[1] z)
        <int64[1] million = {{1000003}}, int64[1] huge = {{3141592653589793238}}, int64[1] zero = {{0}}> {{
        n = Shape(x)  {arithmetic} }}""")
    assert_equivalent(model, optimise(model), sizes=(3, 60_000))


def test_a_size_that_passes_through_int32_is_still_followed(optimise):
    model = parse("""(float[n,m,4] x) => (float[?,4] y) <int32[1] four = {4}> {
        a = Shape<end=1>(x)  b = Shape<start=1,end=2>(x)  c = Cast<to=6>(a)  d = Cast<to=6>(b)  e = Mul(c, d)
        f = Concat<axis=0>(e, four)  t = Cast<to=7>(f)  y = Reshape(x, t) }""")
    optimised = optimise(model)
    assert ops_of(optimised) == ["Reshape"]
    assert_equivalent(model, optimised)


def test_a_slice_to_the_last_int32_takes_all(optimise):
    model = parse("""(float[0,2147483653] x) => (int64[2] y)
        <int64[1] one = {1}, int64[1] end = {2147483647}> { c = Slice(x, one, end, one)  y = Shape(c) }""")
    assert_same_results(model, optimise(model), {"x": np.zeros((0, 2**31 + 5), np.float32)})


def test_two_sizes_of_a_reshapes_target_are_zero_at_once(optimise):
    model = parse("""(float[b,s,4] x) => (float[?,?,?] y) <int64[2] rows = {-1,4}> {
        f = Reshape(x, rows)  r = Relu(f)  t = Shape(x)  u = Reshape(r, t)  y = Neg(u) }""")
    assert_equivalent(model, optimise(model), sizes=(0, 2))


@pytest.mark.parametrize(
    ("weight", "factor", "folds"), [(3, 2, True), (3, np.inf, False), (np.finfo("f").min, 2, False)]
)
def test_a_weight_that_would_not_stay_finite_is_not_scaled(optimise, weight, factor, folds):
    model = parse("(float[n,2] x) => (float[n,2] y) { p = MatMul(x, w)  y = Mul(p, k) }")
    with_weights(model, w=np.float32([[-2, 1], [weight, 1]]), k=np.float32([factor, 0.5]))
    optimised = optimise(model)
    assert ops_of(optimised) == ["MatMul"] + ["Mul"] * (not folds)
    assert_same_results(model, optimised, {"x": np.float32([[1, 0]])})


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_softmax_raised_to_13_takes_empty_tensors(optimise, op, axis):
    model = parse(f"(float[a,b,c,d] x) => (float[a,b,c,d] y) {{ y = {op}<axis={axis}>(x) }}", 11)
    shapes = [(2, 3, 4, 5), (0, 3, 4, 5), (2, 0, 4, 5), (2, 3, 0, 5), (2, 3, 4, 0), (0, 3, 0, 5)]
    assert_same_results(
        model, optimise(model, "--target-opset=13"), *({"x": floats(*each)} for each in shapes)
    )


@pytest.mark.parametrize("to", [18, 20], ids=["e4m3fnuz", "e5m2fnuz"])
def test_a_cast_of_infinity_raised_to_24(optimise, to):
    """The specification changes there, and ONNX Runtime does not."""
    model = parse(f"(float[3] x) => (float[3] y) {{ c = Cast<to={to}>(x)  y = Cast<to=1>(c) }}", 21, 10)
    assert_same_results(
        model, optimise(model, "--target-opset=24"), {"x": np.float32([np.inf, -np.inf, 1e30])}
    )
