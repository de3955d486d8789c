"""`verify` passes right models that are hard to run, and fails wrong ones of the same kinds."""

import math

import onnx
import pytest

import graphkiln
from graphkiln.onnx import verify
from oracle import floats, parse, with_weights


@pytest.fixture
def worst(tmp_path):
    """The largest relative difference between two models, or their texts."""

    def between(*models, **options):
        paths = [tmp_path / "a.onnx", tmp_path / "b.onnx"]
        for model, path in zip(models, paths, strict=True):
            onnx.save(parse(model) if isinstance(model, str) else model, path)
        return max(each.relative for each in verify.compare(*paths, **options).values())

    return between


def noisy(*lines):
    return f"(float[n, 64] x) => (float[n, 64] y) {{ {'  '.join(lines)} }}"


@pytest.mark.parametrize(
    "draw",
    [
        "RandomNormalLike(x)",
        "RandomUniform<shape=[64]>()",
        "Bernoulli(half)",
        "Dropout(x, ratio, yes)",
        "If(yes) <then_branch = t () => (float[] r) { r = RandomUniformLike(x) },"
        " else_branch = e () => (float[] s) { s = Neg(x) }>",
    ],
)
@pytest.mark.parametrize("names", ["ab", "pq"])
def test_random_ops_may_move_and_be_renamed_but_not_merge(worst, draw, names):
    start = (
        """half = Sigmoid(x)  ratio = Constant<value = float {0.5}>()  yes = Constant<value = bool {1}>()"""
    )
    original = noisy(start, "unused = Abs(x)", f"a = {draw}", f"b = {draw}", "c = Exp(b)  y = Sub(a, c)")
    a, b = names
    moved = noisy(start, f"{b} = {draw}", f"c = Exp({b})", f"{a} = {draw}", f"y = Sub({a}, c)")
    assert worst(original, moved) == 0
    assert worst(original, noisy(start, f"{a} = {draw}", f"c = Exp({a})", f"y = Sub({a}, c)")) > 0.1


def test_each_call_of_a_function_draws_for_itself(worst, optimise):
    noise = """<domain: "acme", opset_import: ["" : 17]>
        Noise (v) => (w) { u = Identity(v)  w = RandomNormalLike(u) }"""
    original = parse(
        noisy("dead = acme.Noise(x)  a = acme.Noise(x)  b = acme.Noise(x)  y = Div(a, b)") + noise
    )
    assert worst(original, optimise(original)) == 0
    assert worst(original, noisy("a = RandomNormalLike(x)  y = Div(a, a)")) > 0.1


def test_a_models_own_seed_must_stay(worst):
    original = noisy("y = RandomNormalLike<seed=3.0>(x)")
    assert worst(original, original) == 0
    assert worst(original, noisy("y = RandomNormalLike(x)")) > 0.1


def test_a_model_with_new_seeds_finds_its_external_data(tmp_path):
    for name, first in {"a": "unused = Abs(x)", "b": ""}.items():
        model = with_weights(
            parse(noisy(first, "r = RandomNormalLike(x)  y = MatMul(r, w)")), w=floats(64, 64)
        )
        onnx.save(model, tmp_path / f"{name}.onnx", save_as_external_data=True, location=f"{name}.data")
    assert verify.compare(tmp_path / "a.onnx", tmp_path / "b.onnx")["y"].relative == 0


FUSSY = {
    "channels_and_a_length_that_weights_fix": (
        "(float[n, channels, length] x) => (float[] y) { c = Conv<strides=[2]>(x, w)  r = Add(c, table)",
        {"w": floats(2, 80, 2), "table": floats(2, 1500)},
    ),
    "an_images_sides": (
        """(float[n, c, h, w] x) => (float[] y) { p = Conv<strides=[16, 16]>(x, k)
        s = Constant<value_ints=[0, 2, -1]>()  t = Reshape(p, s)  r = Add(t, table)""",
        {"k": floats(2, 3, 16, 16), "table": floats(2, 196)},
    ),
    "a_mask_as_long_as_the_cache_and_the_tokens": (
        """(float[n, new] x, float[n, past] cache, float[n, total] mask) => (float[] y) {
        all = Concat<axis=1>(cache, x)  r = Mul(all, mask)""",
        {},
    ),
    "a_speed": (
        """(float[n, 8] x, float[1] speed) => (float[] y) { ten = Constant<value = float {10}>()
        d = Div(ten, speed)  times = Cast<to=7>(d)  one = Constant<value_ints=[1]>()
        s = Concat<axis=0>(one, times)  r = Tile(x, s)""",
        {},
    ),
    "lengths_that_hide_the_rest": (
        """(float[1, t] x, int64[1] lengths) => (float[] y) { two = Constant<value_ints=[2]>()
        axes = Constant<value_ints=[1]>()  r = Slice(x, two, lengths, axes)""",
        {},
    ),
    "a_flag": (
        """(float[n, 8] x, bool[1] flag) => (float[] y) { size = Abs(x)  r = Where(flag, x, size)""",
        {},
    ),
    "nan_from_any_negative_number": (
        "(float[n, 64] x) => (float[] y) { logs = Log(x)  r = ReduceSum(logs)",
        {},
    ),
}


@pytest.mark.parametrize("name", FUSSY)
def test_it_finds_inputs_that_run_and_that_show_a_fault(worst, name):
    text, weights = FUSSY[name]
    right, wrong = (with_weights(parse(f"{text}  y = {op}(r) }}"), **weights) for op in ("Identity", "Abs"))
    assert worst(right, right) == 0
    assert worst(right, wrong) > 0.1


def test_a_model_that_accepts_nothing_gets_the_runtimes_error(worst):
    text = """(float[n, m] x) => (float[] y) { s = Constant<value_ints=[4099, 4111]>()  y = Reshape(x, s) }"""
    with pytest.raises(
        graphkiln.Error, match=r"accepts none .* --dim or --inputs\. With x \[1, 8\]: .*Reshape"
    ):
        worst(text, text)


@pytest.mark.parametrize("second", ["size", "other"])
def test_two_sizes_differ_while_those_that_must_be_equal_stay_so(worst, second):
    def sized_by(name):
        return f"""(float[n, size] a, float[n, {second}] b) => (float[] all, int64[2] y) {{
            all = Concat<axis=1>(a, b)  y = Shape({name}) }}"""

    assert worst(sized_by("a"), sized_by("a")) == 0
    assert worst(sized_by("a"), sized_by("b")) == math.inf


def test_a_cache_and_the_new_tokens_differ_in_length_although_the_mask_must_follow(worst):
    def sized_by(name):
        text, _ = FUSSY["a_mask_as_long_as_the_cache_and_the_tokens"]
        return f"{text}  s = Shape({name})  y = ConstantOfShape(s) }}".replace("y)", "y, float[] r)")

    assert worst(sized_by("x"), sized_by("cache")) == math.inf


def test_a_part_of_a_model_is_held_against_the_values_inside_the_whole(worst):
    whole = "(float[n, 8] x) => (float[n, 8] y) { a = Exp(x)  b = Sin(a)  y = Neg(b) }"
    part = "(float[n, 8] a) => (float[n, 8] b) { b = Sin(a) }"
    assert worst(whole, part) == 0
    assert worst(whole, part.replace("Sin", "Cos")) > 0.1
    with pytest.raises(graphkiln.Error, match="has no value named 'c'"):
        worst(whole, part.replace("b", "c"))


def test_either_model_may_fix_a_size_but_not_to_another_number(worst):
    def of(size):
        return f"(float[{size}] x) => (float[{size}] y) {{ y = Neg(x) }}"

    assert worst(of(5), of("n")) == worst(of("n"), of(5)) == 0
    with pytest.raises(graphkiln.Error, match=r"no input 'x' fits both models, which take \[5\] and \[6\]"):
        worst(of(5), of(6))


def test_what_the_runtimes_optimiser_does_to_the_original_too_is_no_fault(worst):
    def chaotic(step, last="Sin"):
        text = f"""(float[n, 300] x) => (float[n, 64] y) {{ third = Constant<value = float {{0.3}}>()
            a = Mul(x, third)  b = {step}(a)  p = MatMul(b, w)  square = Mul(p, p)  e = Mul(square, square)
            f = Mul(e, e)  y = {last}(f) }}"""
        return with_weights(parse(text), w=floats(300, 64))

    assert worst(chaotic("Identity"), chaotic("Sum")) == 0  # The runtime fuses only the first's factor.
    assert worst(chaotic("Identity"), chaotic("Sum", "Cos")) > 0.1
