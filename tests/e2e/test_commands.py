"""The binary's other commands."""

import os
import socket
from xml.etree import ElementTree

import onnx
import pytest

from harness import EXAMPLE, run, run_json
from oracle import ops_of, parse

SVG = "{http://www.w3.org/2000/svg}"


def drawn(path):
    """The text of each shape, and whether it is highlighted."""
    groups = (g for g in ElementTree.parse(path).iter(SVG + "g") if g.get("class") == "node")
    return [([t.text for t in g.iter(SVG + "text")], any(e.get("fill") == "gold" for e in g)) for g in groups]


@pytest.mark.parametrize("command", ["compile", "inspect", "draw", "passes", "serve", "records", "replay"])
def test_help(command):
    assert command in run("--help").stdout
    assert f"graphkiln {command}" in run(command, "--help").stdout.split("Example:")[1]


def test_bad_usage(tmp_path):
    run(status=2)
    assert "--output is required" in run("compile", EXAMPLE, status=2).stderr
    assert "--threads" in run("serve", "--threads", "0", status=2).stderr
    assert (
        "--fold-budget"
        in run("compile", EXAMPLE, "-o", tmp_path / "o", "--fold-budget", "-1", status=2).stderr
    )


def test_the_summary_fits_one_screen(tmp_path):
    lines = run("compile", EXAMPLE, "-o", tmp_path / "out.onnx").stdout.splitlines()
    rows = [line.split() for line in lines]
    assert len(lines) <= 24
    assert rows[0] == ["input", "image", "f32[batch,3,16,16]"]
    assert ["ops", *(str(len(onnx.load(path).graph.node)) for path in (EXAMPLE, tmp_path / "out.onnx"))] in [
        row[:3] for row in rows
    ]
    assert ["size", f"{EXAMPLE.stat().st_size / 1024:.1f}", "KiB"] in [row[:3] for row in rows]


def test_details_have_every_op_and_pass_times(tmp_path):
    printed = run("compile", EXAMPLE, "-o", tmp_path / "out.onnx", "--details").stdout
    rows = [line.split() for line in printed.splitlines()]
    assert ["BatchNormalization", "1", "0", "-1"] in rows
    assert any(row[0] == "hwopt_default_0_shape_inference" and int(row[1]) > 0 for row in rows if row)


def test_the_environment_names_the_server(server, tmp_path):
    run(
        "compile",
        EXAMPLE,
        "-o",
        tmp_path / "o",
        "--name",
        "by env",
        env={**os.environ, "GRAPHKILN_SERVER": server.address},
    )
    assert len(server.records("--name", "by env")) == 1


def test_a_server_that_is_not_there(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        failure = run("compile", EXAMPLE, "-o", tmp_path / "o", "--server", address, status=1)
    assert f"the server at {address} is unavailable" in failure.stderr


def test_passes(server):
    listed = run_json("passes")
    assert listed == run_json("passes", "--server", server.address)
    assert listed["pipelines"][0]["passes"] == [entry["name"] for entry in listed["passes"]]
    assert "batchnorm_into_layer" in run("passes").stdout


def test_inspect():
    nodes = onnx.load(EXAMPLE).graph.node
    summary = run_json("inspect", EXAMPLE)
    assert summary["inputs"] == [{"name": "image", "type": "f32[batch,3,16,16]"}]
    assert summary["ops"]["MatMul"] == ops_of(onnx.load(EXAMPLE)).count("MatMul")
    in_layers = {i: sum(node.name.startswith(f"/layers.{i}/") for node in nodes) for i in (0, 1)}
    assert {layer["layer"]: layer["node_count"] for layer in summary["layers"]} == in_layers

    found = run_json("inspect", EXAMPLE, "--op", "Softmax,Erf", "--layer", "1", "--name", "atten")["nodes"]
    assert [node["name"] for node in found] == ["/layers.1/attention/Softmax"]
    assert run("inspect", EXAMPLE, "--op", "Softmax").stdout.endswith("nodes found: 2\n")
    assert len(run("inspect", EXAMPLE, "--layers").stdout.splitlines()) == 3
    assert "is not valid" in run("inspect", EXAMPLE, "--name", "(", status=1).stderr


def test_the_newer_exporters_scopes(tmp_path):
    model = parse("(float[2] x) => (float[2] y) { y = Relu(x) }")
    scopes = "['', 'model', 'model.layers.3', 'model.layers.3.mlp', 'relu_7']"
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    onnx.save(model, tmp_path / "model.onnx")
    assert (
        run_json("inspect", tmp_path / "model.onnx", "--layer", "3")["nodes"][0]["scope"]
        == "model.layers.3.mlp"
    )


def test_draw_a_plan_with_highlights(tmp_path):
    run("draw", EXAMPLE, "-o", tmp_path / "plan.svg", "--planned", "--op", "Conv")
    shapes = drawn(tmp_path / "plan.svg")
    assert [lines[:3] for lines, lit in shapes if lit] == [["Conv", "/conv/Conv", "step 0, stream 0"]]
    assert (["image", "f32[batch,3,16,16]"], False) in shapes
    assert run("draw", EXAMPLE).stdout.startswith("digraph")
    assert ".dot or .svg" in run("draw", EXAMPLE, "-o", tmp_path / "plan.png", status=1).stderr


def test_a_name_stays_text_in_a_drawing(tmp_path):
    model = parse("""(bool c) => (bool y) {
        y = If(c) <then_branch = t() => (bool p) { p = Not(c) },
                   else_branch = e() => (bool q) { q = Not(c) }> }""")
    model.graph.node[0].name = '"]; a -> b <script>&amp; \\N\nnext'
    onnx.save(model, tmp_path / "model.onnx")
    run("draw", tmp_path / "model.onnx", "-o", tmp_path / "model.svg")
    shapes = [lines for lines, _ in drawn(tmp_path / "model.svg")]
    assert ["If", '"]; a -> b <script>&amp; \\N\\012next'] in shapes
    assert shapes.count(["Not"]) == 2
