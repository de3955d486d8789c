"""The options of `graphkiln compile` for ONNX files, and what the client does by itself."""

import os
import pty
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphkiln
from harness import BINARY, EXAMPLE, limited, run, run_json
from oracle import assert_equivalent, feeds_for, ops_of, parse, session

TWO_INPUTS = """(float[n,m] x, float[n,1] k) => (float[n,m] y, int64[2] s) {
    a = Add(x, k)  b = Relu(a)  y = Exp(b)  s = Shape(y) }"""


def shapes_of(values):
    return {v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in values}


def refusal(tmp_path, model, *flags):
    onnx.save(model, tmp_path / "in.onnx")
    return run("compile", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", *flags, status=1).stderr


@pytest.mark.parametrize("flags", [["x:2,3"], ["n=2", "m=3"], ["k:[2, 1]", "x=?x3"]])
def test_input_shapes_are_fixed_wherever_their_symbols_are(optimise, flags):
    optimised = optimise(parse(TWO_INPUTS), *(f"--input-shape={flag}" for flag in flags))
    assert shapes_of(optimised.graph.input) == {"x": [2, 3], "k": [2, 1]}
    assert shapes_of(optimised.graph.output) == {"y": [2, 3], "s": [2]}
    assert ops_of(optimised) == ["Add", "Relu", "Exp"]


def test_outputs_cut_a_part_out(optimise):
    optimised = optimise(parse(TWO_INPUTS), "--outputs=b,a")
    onnx.checker.check_model(optimised, full_check=True)
    assert shapes_of(optimised.graph.output) == {"b": ["n", "m"], "a": ["n", "m"]}
    feeds = feeds_for(optimised, 2)
    np.testing.assert_array_equal(session(optimised).run(["a"], feeds)[0], feeds["x"] + feeds["k"])


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--input-shape=xx:2,3", 'no input or symbol named "xx"; did you mean "x"'),
        ("--input-shape=x:2", "that input has the shape [n,m]"),
        ("--input-shape=x:2,3rd", '"3rd" is neither a size'),
        ("--input-shape=n=many", "a symbol needs one size"),
        ("--input-shape=x", "expected INPUT:"),
        ("--outputs=z", 'no value named "z"'),
        ("--target-opset=13", "opset 17 cannot become 13"),
        ("--target-opset=99", "outside 7 to"),
        ("--disable=gelo", 'did you mean "gelu"'),
    ],
)
def test_a_bad_option_is_named(tmp_path, flag, cause):
    assert cause in refusal(tmp_path, parse(TWO_INPUTS), flag)


OLD_FORMS = {
    7: """a = Upsample<scales=[1.0,1.0,2.0,1.0]>(x)  b, i = TopK<k=2>(a)  c = Dropout<ratio=0.5>(b)
          y = Softmax(c)""",
    9: """a = Slice<starts=[1], ends=[9], axes=[2]>(x)  b = Pad<pads=[0,0,1,0,0,0,0,1], value=2.0>(a)
          c = Clip<min=-1.0>(b)  d, e = Split<axis=1>(c)  f = ReduceSum<axes=[3]>(d)  y = Add(f, e)""",
    10: 'k = Constant<value=float[4] {1,1,1.5,2}>()  a = Resize<mode="linear">(x, k)  y = Resize(a, k)',
    12: """a = Unsqueeze<axes=[0]>(x)  b = ReduceMean<axes=[-1]>(a)  c = Squeeze<axes=[0]>(b)
           d, e = Split<axis=2, split=[1,2]>(c)  f = LogSoftmax<axis=-3>(e)  y = Mul(f, d)""",
    16: """g = Slice(x, k0, k2, k3)  y = GridSample<mode="bicubic">(x, g)
           k0 = Constant<value=int64[1] {0}>()  k2 = Constant<value=int64[1] {2}>()
           k3 = Constant<value=int64[1] {3}>()""",
}


@pytest.mark.parametrize("target", [17, 23])
@pytest.mark.parametrize("opset", OLD_FORMS)
def test_a_raised_opset_keeps_each_ops_meaning(optimise, opset, target):
    model = parse(
        f"(float[n,2,3,4] x) => (float[?,?,?,?] y) {{ {OLD_FORMS[opset]} }}", opset, 3 if opset == 7 else 6
    )
    optimised = optimise(model, f"--target-opset={target}")
    assert optimised.opset_import[0].version == target
    assert_equivalent(model, optimised)


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (11, "(float[2,n,3] x) => (float[2,n,3] y) { y = Softmax<axis=0>(x) }"),
        (
            9,
            """(float[1,1,n,2] x, float[4] k) => (float[?,?,?,?] y) <float[4] s = {1,1,2,3}> {
               z = Sub(k, k)  t = Add(z, s)  y = Upsample(x, t) }""",
        ),
        (10, "(float[n] x) => (float[n] y) { a = com.microsoft.Gelu(x)  y = Clip<min=0.5>(a) }"),
    ],
    ids=["empty_softmax", "computed_scales", "unknown_type"],
)
def test_a_raised_opset_needs_no_more_than_the_model_says(optimise, opset, text):
    model = parse(text, opset, 6)
    assert_equivalent(model, optimise(model, "--target-opset=17"), sizes=(0, 2) if opset == 11 else (2,))


def test_a_raised_opset_drops_outputs_that_were_left_out(optimise):
    model = parse(
        "(float[n,2] x) => (float[n,2] y) <float[2] k = {1,2}> { y = BatchNormalization(x, k, k, k, k) }", 13
    )
    padded = onnx.ModelProto.FromString(model.SerializeToString())
    padded.graph.node[0].output.extend([""] * 4)
    assert_equivalent(model, optimise(padded, "--target-opset=17"))


def test_a_size_computed_in_floats_keeps_its_last_bit(optimise):
    model = parse("""(float[n] x) => (int64[1] y) <float a = {0.1}, float b = {3.0}, float c = {3.3333333}> {
        s = Shape(x)  f = Cast<to=1>(s)  g = Mul(f, a)  h = Mul(g, b)  i = Mul(h, c)  y = Cast<to=7>(i) }""")
    assert_equivalent(model, optimise(model), sizes=range(1, 60))


@pytest.mark.parametrize(
    "unfit",
    [
        "p, i = TopK(r, five)",
        "p, q, u, v = Split<axis=1>(r)",
        "p, q = Split<axis=1>(r, lengths)",
        "d = Det(r)  p = Add(r, d)",
        "p = GatherElements(w, far)",
        "p = GatherND(w, far)",
    ],
)
def test_a_branch_that_could_not_run_leaves_the_model_loadable(optimise, unfit):
    model = parse(f"""(float[2,3] x, bool c) => (float[?,?] y)
        <int64[1] five = {{5}}, int64[2] lengths = {{1,1}}, float[2,1] w = {{1,2}}, int64[1,1] far = {{9}}> {{
        s = Shape(x)  t = Abs(s)  r = Reshape(x, t)
        y = If(c) <then_branch = a() => (float[?,?] p) {{ {unfit} }},
                   else_branch = b() => (float[?,?] n) {{ n = Neg(r) }}> }}""")
    assert_equivalent(model, optimise(model), sizes=(2,))


def test_a_branch_that_gives_a_sequence_stays_valid_in_an_old_opset(optimise):
    model = parse(
        """(float[n] x) => (float[?] y) <bool c = {1}> {
        s = If(c) <then_branch = a() => (seq(float[?]) p) { p = SequenceConstruct(x, x) },
                   else_branch = b() => (seq(float[?]) q) { q = SequenceConstruct(x) }>
        y = ConcatFromSequence<axis=0>(s) }""",
        13,
    )
    assert_equivalent(model, optimise(model, "--pipeline=quick", "--disable=sequences"))


def test_a_raised_opset_lets_more_fuse_and_each_rewrite_can_be_left_out(server, tmp_path):
    def fired(*flags):
        report = server.compile(EXAMPLE, tmp_path / "out.onnx", *flags)
        assert_equivalent(onnx.load(EXAMPLE), onnx.load(tmp_path / "out.onnx"))
        return {count["rewrite"]: count["count"] for count in report["rewrite_counts"]}

    assert "gelu" not in fired()
    raised = fired("--target-opset=23")
    assert raised["gelu"] == ops_of(onnx.load(tmp_path / "out.onnx")).count("Gelu") > 0
    assert raised["attention"] > 0
    assert "gelu" not in fired("--target-opset=23", "--disable=gelu")
    listed = [rewrite for each in run_json("passes")["passes"] for rewrite in each["rewrites"]]
    rounding = {rewrite["name"] for rewrite in listed if rewrite["changes_rounding"]}
    assert raised.keys() & rounding
    assert not fired("--target-opset=23", "--keep-rounding").keys() & rounding


FUNCTIONS = """(float[n] x, bool c) => (float[n] y, float[n] z) {
        a = acme.Outer<slope=0.5>(x, c)  y, z = acme.Leak(a) }
    <domain: "acme", opset_import: ["" : 17, "acme" : 1]>
    Outer<slope>(v, c) => (w) {
        w = If(c) <then_branch = t() => (float[n] p) { p, a = acme.Leak<alpha: float = @slope>(v) },
                   else_branch = e() => (float[n] q) { q = Neg(v) }> }
    <domain: "acme", opset_import: ["" : 17]>
    Leak<alpha: float = 0.25>(v, low) => (w, a) {
        a = LeakyRelu<alpha: float = @alpha>(v)  w = Clip(a, low) }"""


def test_local_functions_are_inlined_with_their_attributes(optimise):
    model = parse(FUNCTIONS, ir_version=9)
    optimised = optimise(model)
    assert (ops_of(optimised), len(optimised.functions)) == (["If", "LeakyRelu", "Clip"], 0)
    assert_equivalent(model, optimised)


def test_a_body_may_hide_a_name_of_its_function(optimise):
    model = parse(
        """(float[n] x) => (float[n] y) { y = acme.Twice(x) }
        <domain: "acme", opset_import: ["" : 17]>
        Twice(v) => (w) {
            two = Constant<value=int64 {2}>()  start = Neg(v)  on = Constant<value=bool {1}>()
            last = Loop(two, on, start) <body = b(int64 i, bool c, float[?] v) => (bool d, float[?] u) {
                d = Identity(c)  u = Add(v, v) }>
            w = Add(last, v) }""",
        ir_version=9,
    )
    assert_equivalent(model, optimise(model))


@pytest.mark.parametrize(("last", "cause"), [("acme.F0", "call themselves"), ("Neg", "over the limit")])
def test_functions_without_end_are_refused(tmp_path, last, cause):
    text = "(float[n] x) => (float[n] y) { y = acme.F0(x) }"
    for i, op in enumerate([*(f"acme.F{n}" for n in range(1, 40)), last]):
        text += f'<domain: "acme", opset_import: ["" : 17]> F{i}(v) => (w) {{ u = {op}(v)  w = {op}(u) }}'
    model = parse(text)
    model.functions[-1].node[0].doc_string = "long" * 250_000
    assert cause in refusal(tmp_path, model)


def test_equal_weights_are_stored_once_and_untrained_ones_still_hit_the_cache(server, tmp_path):
    def compile_with(gain, other_gain):
        model = parse("""(float[n,8] x) => (float[n,8] y) {
            a = MatMul(x, w)  b = LayerNormalization(a, g)  c = MatMul(b, tied)
            y = LayerNormalization(c, h) }""")
        matrix = np.random.default_rng().random((8, 8))
        for name, array in {"w": matrix, "tied": matrix, "g": gain, "h": other_gain}.items():
            model.graph.initializer.append(numpy_helper.from_array(array.astype(np.float32), name))
        onnx.save(model, tmp_path / "in.onnx")
        report = server.compile(tmp_path / "in.onnx", tmp_path / "out.onnx")
        optimised = onnx.load(tmp_path / "out.onnx")
        assert_equivalent(model, optimised)
        return report["cache"], [tensor.name for tensor in optimised.graph.initializer]

    assert compile_with(np.ones(8), np.ones(8)) == ("miss", ["w", "g"])
    assert compile_with(np.arange(8), -np.arange(8)) == ("hit", ["w", "g", "h"])


def test_a_quantised_pattern_stays(optimise):
    model = parse("""(float[n,2] x) => (float[n,2] y)
        <float s = {0.1}, int8 z = {0}, int8[2,2] q = {1,2,3,4}, float[2] b = {1,2}> {
        xq = QuantizeLinear(x, s, z)  a = DequantizeLinear(xq, s, z)  w = DequantizeLinear(q, s, z)
        t = Transpose(w)  p = MatMul(a, t)  r = Add(p, b)
        yq = QuantizeLinear(r, s, z)  y = DequantizeLinear(yq, s, z) }""")
    assert optimise(model, "--no-value-info") == model


def test_a_large_model_is_folded_in_little_memory_and_shows_progress(tmp_path):
    layers, size = 12, 4 * 4096 * 4096
    model = parse("(float[n,4096] v0) => (float[n,4096] v12) {}")
    with open(tmp_path / "weights", "wb") as weights:
        for i in range(layers):
            tensor = model.graph.initializer.add(
                name=f"w{i}", data_type=1, dims=[4096, 4096], data_location=1
            )
            for key, value in {"location": "weights", "offset": i * size, "length": size}.items():
                tensor.external_data.add(key=key, value=str(value))
            os.pwrite(weights.fileno(), np.float32([0, i + 1]).tobytes(), i * size)
            model.graph.node.append(helper.make_node("Transpose", [f"w{i}"], [f"t{i}"]))
            model.graph.node.append(helper.make_node("MatMul", [f"v{i}", f"t{i}"], [f"v{i + 1}"]))
        weights.truncate(layers * size)
    onnx.save(model, tmp_path / "in.onnx")

    terminal, line = pty.openpty()
    subprocess.run(
        [*limited(f"--data={300 << 20}"), "compile", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx"],
        stdout=subprocess.DEVNULL,
        stderr=line,
        check=True,
    )
    os.write(line, b"end")
    assert b" of 805 MB" in os.read(terminal, 4096)
    assert ops_of(onnx.load(tmp_path / "out.onnx", load_external_data=False)) == ["MatMul"] * layers
    written = np.memmap(tmp_path / "out.onnx.data", np.float32, "r", shape=(layers, 4096, 4096))
    assert written[:, 1, 0].tolist() == list(range(1, layers + 1))
    (tmp_path / "out.onnx.data").unlink()


def test_the_python_client_has_the_same_options(server, tmp_path):
    onnx.save(parse(TWO_INPUTS), tmp_path / "in.onnx")
    graphkiln.Client(server.address, binary=BINARY).compile_onnx(
        tmp_path / "in.onnx",
        tmp_path / "out.onnx",
        input_shapes={"k": (2, 1), "m": 3},
        outputs=["a"],
        target_opset=20,
        keep_rounding=True,
    )
    optimised = onnx.load(tmp_path / "out.onnx")
    assert (shapes_of(optimised.graph.output), optimised.opset_import[0].version) == ({"a": [2, 3]}, 20)


@pytest.mark.parametrize(
    ("other", "flags", "status", "said"),
    [
        (TWO_INPUTS, ["--dim=m=5"], 0, "largest difference: 0, within"),
        (TWO_INPUTS.replace("Relu", "Abs"), [], 1, "over the tolerance"),
        (TWO_INPUTS.replace("Shape(y)", "Shape(k)"), [], 1, "'s': differs by inf"),
        (TWO_INPUTS.replace("Relu", "Unheard"), [], 1, "b.onnx: "),
        (TWO_INPUTS, ["--dim=z=5"], 1, "no input has a dimension named 'z'"),
    ],
    ids=["equal", "values", "integers", "invalid", "option"],
)
def test_verify(tmp_path, other, flags, status, said):
    for name, text in {"a": TWO_INPUTS, "b": other}.items():
        onnx.save(parse(text), tmp_path / f"{name}.onnx")
    command = [sys.executable, "-m", "graphkiln", "verify", "a.onnx", "b.onnx", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, said in done.stdout + done.stderr) == (status, True), done
