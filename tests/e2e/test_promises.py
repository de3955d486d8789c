"""Programs written against a release keep working, and what users stored with it still opens."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import graphkiln
import public_names
from graphkiln.v1.compiler_pb2 import CompileOptions
from harness import ROOT, SAMPLES, Server, run, run_json
from oracle import session


def test_no_public_name_is_gone_and_each_is_listed():
    current, promised = public_names.current(), public_names.promised()
    assert sorted(promised - current) == [], "these would break programs"
    assert sorted(current - promised) == [], "./run generate adds them"


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("bool eager = 5;", "", "eager"),
        ("bool eager = 5;", "bool eager = 50;", "eager"),
        ("bool eager = 5;", "bool is_eager = 5;", "eager"),
        ("bool eager = 5;", "string eager = 5;", "eager"),
        ("bool eager = 5;", "repeated bool eager = 5;", "eager"),
        ("bool eager = 5;", "oneof mode { bool eager = 5; }", "eager"),
        ("optional uint64 memory_budget", "uint64 memory_budget", "memory_budget"),
        ("CACHE_MODE_REFRESH = 2", "CACHE_MODE_REFRESH = 3", "CACHE_MODE_REFRESH"),
        ("returns (CompileResponse)", "returns (stream CompileResponse)", "Compiler.Compile"),
        ("rpc PurgeCache", "rpc Purge", "Compiler.PurgeCache"),
    ],
)
def test_a_breaking_change_to_the_api_is_seen(tmp_path, old, new, named):
    shutil.copytree(ROOT / "proto", tmp_path, dirs_exist_ok=True)
    before = set(public_names.of_protos(tmp_path)) & public_names.promised()
    schema = tmp_path / "graphkiln/v1/compiler.proto"
    schema.write_text(schema.read_text().replace(old, new))
    [broken] = before - set(public_names.of_protos(tmp_path))
    assert named in broken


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
