"""Real jobs of two gloo ranks, under torchrun."""

import json
import re
from pathlib import Path

import pytest

from harness import ROOT, Server, run, torchrun, wait_until

SCENARIOS = Path(__file__).with_name("rank_scenarios.py")


def outcomes(folder, name):
    return [(folder / f"{name}.{rank}").read_text() for rank in range(2)]


def test_correct_jobs_are_neither_failed_nor_kept_waiting(tmp_path):
    names = ["data_parallel", "tensor_parallel", "each_collective", "breaks_differ_by_rank"]
    names += ["one_rank_recompiles", "pipeline_stages", "batched_transfers", "an_error_that_the_job_survives"]
    names += ["data_parallel_again", "one_rank_hits_and_both_agree", "plans_differ_by_rank"]
    with Server("--dump-dir", tmp_path / "dumps") as server:
        output = torchrun(server, SCENARIOS, tmp_path, "+".join(names))
        records, log = server.records(), server.log()
    assert {name: outcomes(tmp_path, name) for name in names} == {name: ["ran", "ran"] for name in names}
    assert "graphkiln:" not in output
    assert " error " not in log
    assert len({record["module"] for record in records}) == 1
    assert {record["name"] for record in records} == {"rank_0", "rank_1"}
    assert re.search(r"no fault: .*collectives: \d\d, ranks: 2 of 2", run("ranks", tmp_path / "dumps").stdout)


def test_each_fault_gets_its_verdict(tmp_path):
    differences = [f"different_{part}" for part in ("op", "type", "shape", "reduce_op", "root")]
    expected = {"silent_rank": ["ran", "ran"], "both_receive_first": ["wait_cycle", "wait_cycle"]}
    expected |= {name: [name, name] for name in [*differences, "wait_cycle"]}
    expected["one_rank_hits_and_they_differ"] = ["different_reduce_op"] * 2
    with Server() as server:
        after_an_error = "an_error_that_the_job_survives+different_reduce_op"
        jobs = [after_an_error if name == "different_reduce_op" else name for name in expected]
        output = torchrun(server, SCENARIOS, tmp_path, *jobs, "forgotten_count")
        wait_until(lambda: "stopped waiting after 1 s" in server.log())  # For the silent rank.
    assert output.count("raise TORCH_FR_BUFFER_SIZE") == 2
    assert {name: outcomes(tmp_path, name) for name in expected} == expected
    assert output.count("going on unchecked") == 1


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("missing_collective", ["missing_collective", "ran"]),
        pytest.param("unmatched_transfer", ["ran", "unmatched_transfer"], marks=pytest.mark.slow),
        ("other_rank_is_already_stuck", ["ran", "different_op"]),
        pytest.param("other_rank_is_stuck_in_a_graph_break", ["ran", "different_op"], marks=pytest.mark.slow),
    ],
)
def test_a_rank_that_finishes_or_hangs_without_announcing(tmp_path, name, expected):
    with Server() as server:
        torchrun(server, SCENARIOS, tmp_path, name)
    assert outcomes(tmp_path, name) == expected


@pytest.mark.slow
def test_a_waiting_rank_reports_again_to_a_server_that_has_lost_its_report(tmp_path):
    with Server("--job-expiry=1") as server:
        torchrun(server, SCENARIOS, tmp_path, "the_server_forgets_a_waiting_rank")
    assert outcomes(tmp_path, "the_server_forgets_a_waiting_rank") == ["different_reduce_op"] * 2


def test_the_example_with_a_mistake_gets_the_verdict_in_each_launch(tmp_path):
    example = ROOT / "examples" / "rank_dependent_collective.py"
    line = 1 + next(i for i, text in enumerate(example.read_text().splitlines()) if "The mistake" in text)
    with Server("--dump-dir", tmp_path) as server:
        outputs = [torchrun(server, example, succeeds=False) for _ in range(2)]
        assert server.metrics()['graphkiln_rank_faults_total{finding="missing_collective"}'] == 2
    for output in outputs:
        job = re.search(r"CollectiveMismatchError: job (\S+): a collective is missing", output)[1]
        saved = json.loads(run("ranks", tmp_path, "--job", job, "--json", status=1).stdout)
        assert f"rank 0: all_reduce f32[] (max) at {example.name}:{line}" in saved["message"]
        assert all(text in output for text in saved["message"].splitlines())
        assert [each["shape"] for each in saved["difference"]["next"]] == ["[]", "[8]"]
        assert len(list(tmp_path.glob(f"{job}.rank_?.*.txt"))) == 2


def test_the_fine_tuning_example_follows_eager_and_compiles_each_graph_once(tmp_path):
    from transformers import ByT5Tokenizer, GPT2Config, GPT2LMHeadModel

    ByT5Tokenizer().save_pretrained(tmp_path)
    GPT2LMHeadModel(GPT2Config(vocab_size=384, n_embd=16, n_layer=1, n_head=2)).save_pretrained(tmp_path)
    with Server() as server:
        output = torchrun(server, ROOT / "examples" / "finetune_gpt2.py", "--model", tmp_path, "--steps", "4")
        orders, metrics = [record["text"] for record in server.records("--show")], server.metrics()
    rows = re.findall(r"^ +\d +(\S+) +(\S+)$", output, re.MULTILINE)
    assert len(rows) == 4
    assert [float(ours) for _, ours in rows] == pytest.approx([float(eager) for eager, _ in rows], abs=1e-5)
    assert metrics['graphkiln_cache_requests_total{result="miss"}'] == len(set(orders)) == len(orders) / 2
