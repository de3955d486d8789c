"""Programs written against a release keep working, and what users stored with it still opens."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tomllib

import graphkiln
import public_names
from graphkiln.v1.compiler_pb2 import CompileOptions
from harness import BINARY, EXAMPLE, ROOT, SAMPLES, Server, run, run_json
from oracle import session


@pytest.fixture(scope="module")
def names():
    return public_names.current()


def protos_with(folder, old, new):
    shutil.copytree(ROOT / "proto", folder, dirs_exist_ok=True)
    for schema in folder.glob("graphkiln/v1/*.proto"):
        schema.write_text(schema.read_text().replace(old, new))
    return set(public_names.of_protos(folder))


def test_no_listed_name_is_gone(names):
    assert public_names.gone(public_names.listed(), names) == [], "see tests/samples/README.md"


def test_each_name_that_the_manual_promises_is_listed(names):
    assert sorted(public_names.promised(names) - public_names.listed()) == [], "./run generate adds them"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Give --effort to pack.", []),
        ("`--outputs a,b`", ["flag --outputs"]),
        ("```sh\nrun --effort 3\n```", ["flag --effort"]),
        ("`--max-nodes`", ["environment GRAPHKILN_SERVE_MAX_NODES", "setting --max-nodes"]),
        ("`Client().list_passes()`", ["python Client", "python Client.list_passes"]),
        ("`queue_wait_seconds`", ["metric graphkiln_queue_wait_seconds_bucket{le}"]),
    ],
)
def test_a_name_is_promised_once_the_manual_shows_it(names, tmp_path, text, expected):
    page = tmp_path / "page.md"
    page.write_text(text)
    assert sorted(public_names.promised(names, [page]) - public_names.promised(names, [])) == expected


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("bool eager = 5;", "", "eager"),
        ("bool eager = 5;", "bool eager = 50;", "eager"),
        ("bool eager = 5;", "bool is_eager = 5;", "eager"),
        ("bool eager = 5;", "string eager = 5;", "eager"),
        ("bool eager = 5;", "repeated bool eager = 5;", "eager"),
        ("bool eager = 5;", "oneof mode { bool eager = 5; }", "eager"),
        ("bool eager = 5;", 'bool eager = 5 [json_name = "lazy"];', "eager"),
        ("bool eager = 5;", 'reserved 5; reserved "eager";', "eager"),
        ("optional uint64 memory_budget", "uint64 memory_budget", "memory_budget"),
        ("CACHE_MODE_REFRESH = 2", "CACHE_MODE_REFRESH = 3", "CACHE_MODE_REFRESH"),
        ("returns (CompileResponse)", "returns (stream CompileResponse)", "Compiler.Compile"),
        ("rpc PurgeCache", "rpc Purge", "Compiler.PurgeCache"),
        ("string sha256 = 3;\n}\n\n// What", "bytes sha256 = 3;\n}\n\n// What", "SealedExecutable.sha256"),
    ],
)
def test_a_breaking_change_to_the_api_is_seen(tmp_path, old, new, named):
    lines = public_names.listed() & {line for (line,) in public_names.of_protos()}
    [broken] = public_names.gone(lines, protos_with(tmp_path, old, new))
    assert named in broken


@pytest.mark.parametrize(
    ("old", "line"),
    [
        ("bool eager = 5;", "reserved CompileRequest.eager = 5"),
        ("CACHE_MODE_REFRESH = 2;", "reserved CacheMode.CACHE_MODE_REFRESH = 2"),
    ],
)
def test_what_is_removed_must_have_its_number_and_name_reserved(tmp_path, old, line):
    name, number = line.split(".")[1].split(" = ")
    both = f'reserved {number}; reserved "{name}";'
    assert public_names.gone([line], protos_with(tmp_path, old, both)) == []
    for less in (old, "", f"reserved {number};", f'reserved 99; reserved "{name}";'):
        assert public_names.gone([line], protos_with(tmp_path, old, less)) == [line]


def test_the_changelog_names_each_field_that_was_removed():
    removed = re.findall(r"^reserved \S+\.(\w+) ", public_names.LISTED.read_text(), re.MULTILINE)
    assert set(removed) <= public_names.words_in_code([ROOT / "CHANGELOG.md"])


def test_the_released_manuals_python_client_works(server, tmp_path):
    """It passes arguments by position, which the list of names does not record."""
    client = graphkiln.Client(server=server.address, binary=BINARY)
    assert client.compile_onnx(EXAMPLE, tmp_path / "out.onnx", pipeline="quick").result.pipeline == "quick"
    client.report(EXAMPLE, tmp_path / "plan.html")
    assert "<html" in (tmp_path / "plan.html").read_text()

    build = graphkiln.GraphBuilder()
    x = build.input("x", "f32[batch,3]")
    y = build.op("MatMul", build.op("Relu", x), build.weight(0, "f32", [3, 8]))
    result = client.compile(build.finish(y)).result
    assert result.graph.main.nodes[-1].outputs[0].type == "f32[batch,8]"

    for name in ("Compile", "ServerUnavailable", "Credentials", "CollectiveMismatch"):
        assert issubclass(getattr(graphkiln, f"{name}Error"), graphkiln.Error)


def test_a_compile_option_has_one_name():
    flags = run("compile", "--help").stdout
    for name in CompileOptions.DESCRIPTOR.fields_by_name:
        assert name in graphkiln.CompileOptions.__annotations__
        assert re.search(rf"--{name.replace('_', '-')}\b" if name != "bounds" else "--bound ", flags)


def test_the_program_and_the_package_have_one_version():
    project = tomllib.loads((ROOT / "client/python/pyproject.toml").read_text())["project"]
    assert run("--version").stdout == f"graphkiln {project['version']}\n"


@pytest.mark.parametrize("name", ["model.ir", "model.dat"])
def test_a_stored_model_computes_the_same(tmp_path, name):
    run("compile", SAMPLES / name, "-o", tmp_path / "out.onnx")
    model, x = session(tmp_path / "out.onnx"), np.float32([[1, 10]])
    assert model.run(None, {"x": x, "c": np.array(True)})[0].tolist() == [[21.5, 3, 65]]
    assert model.run(None, {"x": x, "c": np.array(False)})[0].tolist() == [[-21.5, -3, -65]]


def test_stored_requests_replay():
    model = run_json("replay", SAMPLES / "model.replay.dat")
    assert (model["ops_before"], model["steps"]) == (6, 4)
    assert "algebra" not in {each["pass_name"] for each in model["pass_runs"]}
    training = run_json("replay", SAMPLES / "training.replay.dat")
    assert "graphkiln::kernel" in {count["op"] for count in training["op_counts"]}


def test_stored_rank_reports_give_their_verdict():
    verdict = json.loads(run("ranks", SAMPLES, "--json", status=1).stdout)
    assert verdict["finding"] == "missing_collective"
    assert [party["collective"]["description"] for party in verdict["parties"]] == [
        "all_reduce f32[] (max) at rank_dependent_collective.py:25, node all_reduce",
        "all_reduce f32[8] (sum) at rank_dependent_collective.py:27, node all_reduce",
    ]


def test_stored_rank_reports_find_their_lists():
    verdict = json.loads(run("ranks", SAMPLES.with_name("v2"), "--json", status=1).stdout)
    assert [party["collective"]["description"] for party in verdict["parties"]] == [
        f"broadcast with root {rank}, node broadcast_0" for rank in range(2)
    ]


def test_plans_and_orders_keep_their_form(tmp_path):
    """Users' own programs read these two."""
    flags = [
        "--bound=batch=4",
        "--streams=2",
        "--plan",
        tmp_path / "plan.json",
        "--dump-dir",
        tmp_path / "dumps",
    ]
    report = run_json("compile", SAMPLES / "model.ir", "-o", tmp_path / "out.ir", *flags)
    stored, fresh = (json.loads((folder / "plan.json").read_text()) for folder in (SAMPLES, tmp_path))
    assert set(public_names.keys_of("", stored)) <= set(public_names.keys_of("", fresh))
    assert (fresh["format"], fresh["version"]) == (stored["format"], stored["version"])
    assert Path(report["record_path"]).read_text() == (SAMPLES / "order.txt").read_text()


def test_a_stored_config_is_read():
    with Server("--config", SAMPLES / "serve.conf") as server:
        assert [server.metrics()[f"graphkiln_{name}"] for name in ("threads", "queue_max_depth")] == [3, 5]
