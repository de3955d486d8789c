"""What the server leaves on disk."""

import math
import re
import stat
import subprocess
from pathlib import Path

import onnx
import pytest

from harness import EXAMPLE, Server, chain, limited, run, run_json

BANNER = "================== execution order =================="
FAILING = "g(x: f32[2]) -> y { y = Softmax(x) <axis=3> }"


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.fixture
def dumps(tmp_path):
    return tmp_path / "dumps"


@pytest.mark.parametrize("umask", [0o000, 0o277])
def test_the_order_is_on_disk_when_the_answer_comes(tmp_path, dumps, umask):
    with Server("--dump-dir", dumps, umask=umask) as server:
        report = server.compile(EXAMPLE, tmp_path / "out.onnx", "--module", "vision")
        (dump,) = dumps.iterdir()
    assert str(dump) == report["record_path"]
    assert re.fullmatch(rf"vision\.tiny_vit\..*{report['request_id']}\.txt", dump.name)
    assert (mode(dump), mode(dumps)) == (0o400, 0o700)

    nodes = onnx.load(tmp_path / "out.onnx").graph.node
    first, size, *steps, last = dump.read_text().splitlines()
    assert (first, size, last) == (BANNER, f"execution_order size: {len(nodes)}", BANNER)
    assert steps[0::4] == [f"{i}:" for i in range(len(nodes))]
    assert [re.match(r"\t.*? = (\w+)\(", text)[1] for text in steps[1::4]] == [node.op_type for node in nodes]
    assert set(steps[2::4]) == set(steps[3::4]) == {"\t0"}


def test_a_repeated_name_adds_a_record_and_an_eager_request_none(tmp_path, dumps):
    with Server("--dump-dir", dumps) as server:
        for flags in ([], [], ["--eager"]):
            server.compile(EXAMPLE, tmp_path / "out.onnx", "--name", "../../same", *flags)
        records = server.records("--name", "../../same")
    assert {Path(record["path"]) for record in records} == set(dumps.iterdir())
    assert len(records) == 2


def test_off(tmp_path, dumps):
    with Server("--dump-dir", dumps, "--record", "off") as server:
        server.compile(EXAMPLE, tmp_path / "out.onnx")
        assert server.records("--export") == list(dumps.iterdir()) == []


def test_a_failure_exports_the_records_and_leaves_a_file_that_replays_it(tmp_path, dumps):
    (tmp_path / "bad.ir").write_text(FAILING)
    with Server("--dump-dir", dumps, "--record", "on-failure") as server:
        server.compile(EXAMPLE, tmp_path / "out.onnx")
        assert list(dumps.iterdir()) == []
        failure = run(
            "compile", tmp_path / "bad.ir", "-o", tmp_path / "o", "--server", server.address, status=1
        )
    assert len(list(dumps.glob("graphkiln.tiny_vit.*.txt"))) == 1
    cause, reproducer = re.search(
        r"(hwopt_default_0_shape_inference: .*) \(to replay: (.*)\)", failure.stderr
    ).groups()
    assert cause in run("replay", reproducer, status=1).stderr


def test_export_on_demand(tmp_path, dumps):
    with Server("--dump-dir", dumps, "--record", "on-failure") as server:
        for name in "ab":
            server.compile(EXAMPLE, tmp_path / "out.onnx", "--name", name)
        (shown,) = server.records("--name", "b", "--show")
        table = run("records", "--server", server.address, "--name", "b", "--export").stdout
    (dump,) = dumps.iterdir()
    assert str(dump) in table
    assert dump.read_text() == shown["text"]


def test_without_a_dump_directory_records_stay_in_memory(tmp_path):
    with Server() as server:
        server.compile(EXAMPLE, tmp_path / "out.onnx")
        assert BANNER in run("records", "--server", server.address, "--show").stdout
        for command in (["records", "--export"], ["compile", EXAMPLE, "-o", tmp_path / "o", "--save-graphs"]):
            assert "--dump-dir" in run(*command, "--server", server.address, status=1).stderr


def test_texts_that_are_shared_in_memory_do_not_make_an_unbounded_answer():
    with Server("--record-max-bytes=64KiB") as server:
        for rank in range(20):
            server.send(chain(["Tanh"] * 200, name=f"rank_{rank}"))
        show = ["records", "--server", server.address, "--show"]
        assert "ask for one module or name" in run(*show, status=1).stderr
        assert BANNER in run(*show, "--name=rank_0").stdout


def test_retention_keeps_the_newest(dumps):
    with Server("--dump-dir", dumps, "--dump-max-bytes", "50KiB") as server:
        paths = [Path(server.send(chain(["Tanh"] * (200 + n))).record_path) for n in range(6)]
    fitting = 50 // 4 // math.ceil(paths[-1].stat().st_size / 4096)
    assert 0 < fitting < len(paths)
    assert set(dumps.iterdir()) == set(paths[-fitting:])


@pytest.mark.parametrize("trouble", ["full", "unusable"])
def test_a_bad_disk_is_a_warning_and_a_metric(tmp_path, dumps, trouble):
    if trouble == "unusable":
        dumps.write_text("a file is in the way")
    with Server("--dump-dir", dumps, program=limited("--fsize=8000")) as server:
        report = server.compile(EXAMPLE, tmp_path / "out.onnx", "--pipeline", "check")
        assert "could not save the execution order" in report["warnings"][0]
        assert "could not save the execution order" in server.log()
        assert server.metrics()["graphkiln_dump_failures_total"] == 1
        assert [record["path"] for record in server.records()] == [""]
    assert list(dumps.glob("*")) == []


def test_saved_graphs(tmp_path, dumps):
    flags = ["--dump-dir", dumps, "--save-graphs", "--pipeline", "quick"]
    report = run_json("compile", EXAMPLE, "-o", tmp_path / "out.onnx", *flags)
    folder = Path(report["saved_graphs_directory"])
    names = [r["full_name"] for r in report["pass_runs"]]
    assert {file.name for file in folder.iterdir()} == {
        f"{n}.{e}" for n in names for e in ("ir", "dot", "dat")
    }
    assert (folder.parent, mode(folder), {mode(file) for file in folder.iterdir()}) == (dumps, 0o700, {0o400})

    last = folder / names[-1]
    texts = {run("inspect", last.with_suffix(suffix), "--text").stdout for suffix in (".ir", ".dat")}
    assert len(texts) == 1
    assert "= BatchNormalization(" not in texts.pop()
    subprocess.run(["nop", last.with_suffix(".dot")], check=True, capture_output=True)
    assert (
        run_json("compile", last.with_suffix(".dat"), "-o", tmp_path / "on.ir")["ops_before"]
        == report["ops_after"]
    )


def test_saved_graphs_that_do_not_fit_are_a_warning(tmp_path, dumps):
    with Server("--dump-dir", dumps, "--dump-max-bytes", "300KiB") as server:
        report = server.compile(EXAMPLE, tmp_path / "out.onnx", "--save-graphs")
    assert "over the dump directory's limit" in report["warnings"][0]
