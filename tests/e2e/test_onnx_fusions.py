"""A fusion keeps what a model gives for unusual inputs too, in two versions of ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest

import rewrite_cases
from harness import ROOT
from oracle import assert_close, feeds_for, floats, ops_of, parse, with_weights
from runtimes import OLDER, older_runtime, run_here

LOWEST = np.finfo(np.float32).min
FAMILIES = ["attention_fusions", "fusions", "layer_folding", "sibling_merging"]
FUSING = "".join((ROOT / f"tests/passes/cases/{family}.ir").read_text() for family in FAMILIES)


@pytest.fixture(scope="module", params=["current", OLDER])
def check(request):
    """Compares two models on the inputs that the first takes, and says how many those were."""

    def with_runtime(run):
        def compare(original, optimised, cases, slack=200):
            pairs = zip(
                *(run(model.SerializeToString(), cases) for model in (original, optimised)), strict=True
            )
            taken = [(expected, actual) for expected, actual in pairs if not isinstance(expected, str)]
            for expected, actual in taken:
                assert not isinstance(actual, str), actual
                for pair in zip(actual, expected, strict=True):
                    assert_close(*pair, slack)
            return len(taken)

        return compare

    if request.param == OLDER:
        with older_runtime() as run:
            yield with_runtime(run)
    else:
        yield with_runtime(run_here)


def test_each_case_of_a_fusion_keeps_its_values(check, optimise):
    titles = [title for title in rewrite_cases.CASES if f"== {title}\n" in FUSING and "training" not in title]
    faults = {}
    for title in titles:
        model = rewrite_cases.model_of(title)
        # The older ConvTranspose crashes on an empty axis.
        sizes = (1, 3) if "ConvTranspose" in ops_of(model) else (0, 1, 3)
        try:
            assert check(model, optimise(model), [feeds_for(model, size) for size in sizes]) >= 2
        except AssertionError as error:
            faults[title] = str(error)[:300]
    assert faults == {}
    assert len(titles) > 50


def attention(b, s, t):
    return parse(
        f"""(float[{b},2,{s},4] q, float[{b},2,4,{t}] k, float[{b},2,{t},4] v, float[{b},1,{s},{t}] mask)
        => (float[{b},2,{s},4] y) {{
        p = MatMul(q, k)  a = Add(p, mask)  w = Softmax(a)  y = MatMul(w, v) }}""",
        opset=23,
        ir_version=11,
    )


def attention_inputs(b, s, t):
    return {
        "q": floats(b, 2, s, 4),
        "k": floats(b, 2, 4, t),
        "v": floats(b, 2, t, 4),
        "mask": floats(b, 1, s, t),
    }


@pytest.mark.parametrize("is_stored", [False, True])
def test_attention_weighs_a_masked_row_as_softmax_does(check, optimise, is_stored):
    rows = list(itertools.product([0, -1e9, np.nextafter(LOWEST, 0), LOWEST, -np.inf], repeat=3))
    model, feeds = attention(1, len(rows), 3), attention_inputs(1, len(rows), 3)
    feeds["mask"] = np.float32([[rows]])
    if is_stored:
        del with_weights(model, mask=feeds.pop("mask")).graph.input[-1]
    fused = optimise(model)
    assert "Attention" in ops_of(fused)
    assert check(model, fused, [feeds]) == 1


@pytest.mark.parametrize("axis", range(3))
def test_attention_over_nothing(check, optimise, axis):
    declared, empty = [2, 3, 5], [2, 3, 5]
    declared[axis], empty[axis] = "n", 0
    model = attention(*declared)
    assert check(model, optimise(model), [attention_inputs(*empty), attention_inputs(2, 3, 5)]) == 2


@pytest.mark.parametrize("allowzero", [0, 1])
def test_attention_is_fused_where_the_model_fails_on_nothing_anyway(check, optimise, allowzero):
    text = f"""(float[b,s,8] x) => (float[?,?,?,?] y) <int64[2] tail = {{-1,4}}> {{
        lead = Shape<end=2>(x)  t = Concat<axis=0>(lead, tail)  h = Reshape<allowzero={allowzero}>(x, t)
        q = Transpose<perm=[0,2,1,3]>(h)  k = Transpose<perm=[0,2,3,1]>(h)
        p = MatMul(q, k)  w = Softmax(p)  y = MatMul(w, q) }}"""
    model = parse(text, 23, 11)
    optimised = optimise(model)
    assert ("Attention" in ops_of(optimised)) == (not allowzero)
    assert check(model, optimised, [{"x": floats(*sizes, 8)} for sizes in [(2, 3), (0, 3), (2, 0)]]) >= 1


def standardised(source, opset=18):
    model = parse(
        f"""(float[n,64] u) => (float[n,64] y) <float eps = {{1e-5}}, int64[1] last = {{1}}> {{ {source}
        m = ReduceMean(x, last)  d = Sub(x, m)  q = Mul(d, d)  v = ReduceMean(q, last)
        e = Add(v, eps)  s = Sqrt(e)  y = Div(d, s) }}""",
        opset=opset,
    )
    return with_weights(model, w=floats(64, 64) / 8, b=floats(64))


@pytest.mark.parametrize("opset", [18, 23])
@pytest.mark.parametrize(
    ("source", "fuses"),
    [
        ("x = Abs(u)", False),
        ("x = Add(u, b)", False),
        ("t = Tanh(u)  p = MatMul(t, w)  x = Add(u, p)", False),
        ("t = Tanh(u)  x = Gemm(t, w, u)", False),
        ("p = MatMul(u, w)  x = Add(p, b)", True),
    ],
)
def test_layer_norm_of_raw_readings(check, optimise, source, fuses, opset):
    model = standardised(source, opset)
    optimised = optimise(model)
    assert ("LayerNormalization" in ops_of(optimised)) == fuses
    assert check(model, optimised, [{"u": floats(20, 64) * spread + 101325} for spread in (10, 0.1)]) == 2


@pytest.mark.parametrize("bias", ["offset", "offsets"])
def test_layer_norm_of_a_layer_that_gives_raw_readings(check, optimise, bias):
    model = standardised(f"p = MatMul(u, w)  x = Add(p, {bias})")
    with_weights(model, offset=np.float32(101325), offsets=floats(64) + 101325)
    optimised = optimise(model)
    assert "LayerNormalization" not in ops_of(optimised)
    # The bias moves into the product, which rounds a reading otherwise.
    assert check(model, optimised, [{"u": floats(20, 64) * 10}], slack=10_000) == 1


@pytest.mark.parametrize(
    ("source", "weight", "mean"),
    [
        ("x = MatMul(u, k)", np.eye(64), 101325),
        ("x = MatMul(u, k)", sum(np.roll(np.eye(64), i, 0) for i in range(4)) / 4, 101325),
        ("i = ArgMax<axis=1, keepdims=0>(u)  x = Gather(k, i)", floats(300, 64) * 10 + 101325, 0),
        ("p = MatMul(u, w)  x = Add(p, k)", np.full(64, 30), 0),
        ("p = MatMul(u, w)  x = Add(p, k)", floats(20, 1) * 1e5 + floats(20, 64), 0),
    ],
    ids=["identity", "moving_average", "table", "even_bias", "offset_by_row"],
)
def test_layer_norm_behind_weights_that_are_not_learnt(check, optimise, source, weight, mean):
    model = with_weights(standardised(source), k=np.float32(weight))
    optimised = optimise(model)
    assert "LayerNormalization" not in ops_of(optimised)
    assert check(model, optimised, [{"u": floats(20, 64) * 10 + mean}], slack=100_000) == 1


def test_every_norm_of_a_deep_residual_stream_is_fused(optimise):
    blocks = "".join(
        f"""m{i} = ReduceMean<axes=[1]>(x{i})  d{i} = Sub(x{i}, m{i})  q{i} = Mul(d{i}, d{i})
        v{i} = ReduceMean<axes=[1]>(q{i})  e{i} = Add(v{i}, eps)  s{i} = Sqrt(e{i})  n{i} = Div(d{i}, s{i})
        p{i} = MatMul(n{i}, w)  x{i + 1} = Add(x{i}, p{i})\n"""
        for i in range(80)
    )
    text = f"(int64[n] ids) => (float[n,8] x80) <float eps = {{1e-5}}> {{ x0 = Gather(w, ids)  {blocks} }}"
    assert ops_of(optimise(with_weights(parse(text), w=floats(8, 8)))).count("LayerNormalization") == 80


def test_the_unguarded_pipeline_fuses_all_the_same(check, optimise):
    for model, op, feeds in [
        (attention("b", 3, 5), "Attention", attention_inputs(2, 3, 5)),
        (standardised("x = Identity(u)"), "LayerNormalization", {"u": floats(2, 64)}),
    ]:
        fused = optimise(model, "--pipeline=unguarded")
        assert (ops_of(fused)[-1], len(fused.graph.node) <= 2) == (op, True)
        onnx.checker.check_model(fused)
        assert check(model, fused, [feeds]) == 1
