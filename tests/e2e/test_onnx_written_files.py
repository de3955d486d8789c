"""What a written model declares, where its weights go, and the check before it replaces another."""

import os
import shutil
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import graphkiln
from harness import BINARY, EXAMPLE, run, script
from oracle import assert_equivalent, assert_same_results, floats, parse, session
from test_optimiser import refusal, shapes_of
from test_round_trip import save_with_external_data


def test_every_value_gets_its_shape(optimise):
    optimised = optimise(onnx.load(EXAMPLE))
    graph = optimised.graph
    inner = {name for node in graph.node for name in node.output} - {each.name for each in graph.output}
    declared = shapes_of(graph.value_info)
    assert (declared.keys(), len(graph.value_info)) == (inner, len(inner))
    graph.output.extend(graph.value_info)
    arrays = session(optimised).run(list(declared), {"image": floats(3, 3, 16, 16)})
    for shape, array in zip(declared.values(), arrays, strict=True):
        assert array.shape == tuple(eval(str(size), {"batch": 3}) for size in shape)
    assert not optimise(onnx.load(EXAMPLE), "--no-value-info").graph.value_info


def test_only_proved_sizes_share_a_name(optimise):
    model = parse("""(float[n,m] a, float[n,2] b) => (float[?,?] y) <float[n,2] s, int64[2,n] i> {
        p = ReduceMax<axes=[1]>(a)  q = Abs(b)  s = Add(p, q)  c = Concat<axis=0>(a, a)  i = NonZero(c)
        j = Cast<to=1>(i)  t = ReduceSum(j)  y = Add(s, t) }""")
    optimised = optimise(model)
    declared = shapes_of(optimised.graph.value_info)
    assert [declared[name] for name in "pqsci"] == [
        ["n~1", 1],
        ["n~2", 2],
        ["n~1,2", 2],
        ["2*n", "m"],
        [2, 0],
    ]
    assert_same_results(
        model, optimised, *({"a": floats(a, 3), "b": floats(b, 2)} for a, b in [(1, 4), (4, 1)])
    )


def test_a_removed_node_proves_nothing(optimise):
    model = parse("""(float[n,2] a, float[n,3] b) => (float[?,?] y)
        <int64[1] from = {2}, int64[1] to = {5}, int64[1] axis = {1}> {
        c = Concat<axis=1>(a, b)  s = Slice(c, from, to, axis)  r = Relu(s)  y = Exp(r) }""")
    assert shapes_of(optimise(model).graph.value_info) == {"r": ["n~2", 3]}


def test_an_expression_is_not_taken_for_an_inputs_name(optimise):
    model = parse(
        "(float[n] a, float[m] b) => (float[?] y) { c = Concat<axis=0>(a, a)  y = Concat<axis=0>(c, b)}"
    )
    model.graph.node.insert(1, helper.make_node("Neg", ["c"], ["d"]))
    model.graph.node[2].input[0] = "d"
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "2*n"
    assert shapes_of(optimise(model).graph.value_info) == {"c": [0], "d": [0]}


def test_weights_move_out_and_back_in(server, tmp_path):
    server.compile(EXAMPLE, tmp_path / "plain.onnx")
    report = server.compile(EXAMPLE, tmp_path / "apart.onnx", "--weights=external")
    assert report["bytes_after"] == sum(file.stat().st_size for file in tmp_path.glob("apart.*"))
    assert (tmp_path / "apart.onnx.data").stat().st_size > 10_000
    again = server.compile(tmp_path / "apart.onnx", tmp_path / "whole.onnx", "--weights=inline")
    assert again["bytes_before"] == report["bytes_after"]
    assert not (tmp_path / "whole.onnx.data").exists()
    assert (tmp_path / "whole.onnx").read_bytes() == (tmp_path / "plain.onnx").read_bytes()


def test_lists_of_numbers_move_out_but_settings_do_not(server, tmp_path):
    parts = ", ".join(f"p{i}" for i in range(300))
    model = parse(f"(float[300] x) => (float[1] p7) {{ a = Add(x, w)  {parts} = Split(a, sizes) }}")
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, [300], range(300)))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(300, np.int64), "sizes"))
    onnx.save(model, tmp_path / "in.onnx")
    server.compile(tmp_path / "in.onnx", tmp_path / "out.onnx", "--weights=external")
    assert (tmp_path / "out.onnx.data").stat().st_size == 1200
    assert session(tmp_path / "out.onnx").run(None, {"x": np.ones(300, np.float32)}) == [8]


def test_over_two_gigabytes_cannot_be_inline(tmp_path):
    model = parse("(int64[1] i) => (float[1] y) { y = Gather(w, i) }")
    weight = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[2**29])
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="sparse")
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(2**31)
    assert "limit of 2 GB for one file; use --weights external" in refusal(
        tmp_path, model, "--weights=inline"
    )
    assert {file.name for file in tmp_path.iterdir()} == {"in.onnx", "sparse"}


def compile_checked(source, target, *flags, python=sys.executable, status=0):
    env = {name: value for name, value in os.environ.items() if name != "GRAPHKILN_SERVER"}
    env["GRAPHKILN_PYTHON"] = str(python)
    return run("compile", source, "-o", target, "--check", *flags, env=env, status=status)


def test_a_failed_check_leaves_the_earlier_output_whole(tmp_path):
    save_with_external_data(tmp_path / "in" / "model.onnx")
    source, target = tmp_path / "in" / "model.onnx", tmp_path / "out.onnx"
    assert "checked: " in compile_checked(source, target, "--fp16").stdout
    earlier = {file: file.read_bytes() for file in tmp_path.glob("out.*")}
    said = compile_checked(source, target, "--fp16", "--keep-fp32=Conv", "--tolerance=1e-7", status=1).stderr
    assert "out.onnx: --check failed, so nothing was written" in said
    assert {file: file.read_bytes() for file in tmp_path.iterdir() if file.is_file()} == earlier
    assert_equivalent(onnx.load(EXAMPLE), onnx.load(source))


def test_the_python_client_checks_against_the_same_cut(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))  # Only the client's own interpreter is left.
    model = parse("""(float[1,4] x, float[4] w) => (float[1,4] y) <float[4] w = {1,2,3,4}> {
        a = Neg(x)  b = Mul(a, w)  c = Tanh(b)  y = Abs(c) }""")
    optimised = graphkiln.simplify(
        model,
        server=server.address,
        binary=BINARY,
        input_shapes={"x": ["batch", 4]},
        inputs=["a"],
        outputs="c",
        fold_inputs=True,
        fp16=True,
        keep_fp32=["Tanh"],
        weights="inline",
        value_info=False,
        check=True,
        tolerance=0.01,
    )
    graph = optimised.graph
    assert shapes_of([*graph.input, *graph.output, *graph.value_info]) == {
        "a": ["batch", 4],
        "c": ["batch", 4],
    }
    assert [node.op_type for node in graph.node] == ["Cast", "Mul", "Cast", "Tanh"]


def test_the_check_takes_the_python_beside_the_program(tmp_path):
    program = shutil.copy(BINARY, tmp_path)
    script(tmp_path / "python3", 'echo "beside, $3"')
    command = ["compile", EXAMPLE, "-o", tmp_path / "out.onnx", "--check"]
    assert "checked: beside, verify" in run(*command, program=[program], env={}).stdout


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("out.onnx", "No such file or directory. Install graphkiln[verify]"),
        ("out.ir", "--check needs an ONNX output"),
        ("/dev/null", "--check needs a regular file"),
    ],
)
def test_a_check_that_cannot_run_writes_nothing(tmp_path, target, cause):
    assert cause in compile_checked(EXAMPLE, tmp_path / target, python=tmp_path / "absent", status=1).stderr
    assert not list(tmp_path.iterdir())
