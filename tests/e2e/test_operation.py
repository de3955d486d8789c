"""The server as a process: its settings, its log, its probes, and how it ends."""

import json
import os
import resource
import secrets
import signal
import subprocess

import pytest

from harness import (
    BINARY,
    EXAMPLE,
    SAMPLES,
    Server,
    chain,
    limited,
    long_chain,
    probe,
    run,
    run_json,
    wait_until,
)


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path):
    dumps = tmp_path / "é #1, dumps"
    lines = [
        "\ufeff# Ours",
        "[serve]",
        "",
        "threads = “5” ; five",
        "MAX_QUEUE=6",
        f'dump-dir = "{dumps}"  # here',
    ]
    lines += [
        f"cache-dir: {tmp_path}/my cache ",
        "log-format = JSON",
        "stop-with-stdin = false",
        "dump-max-bytes = 1 MiB",
    ]
    (tmp_path / "serve.conf").write_bytes("\r\n".join(lines).encode())
    settings = {"CONFIG": str(tmp_path / "serve.conf"), "THREADS": "4", "MAX_QUEUE": "7"}
    with Server(
        "--threads=3", env=os.environ | {f"GRAPHKILN_SERVE_{k}": v for k, v in settings.items()}
    ) as server:
        server.send(chain(["Relu"]))
        assert [server.metrics()[f"graphkiln_{name}"] for name in ("threads", "queue_max_depth")] == [3, 7]
        assert server.log().startswith("{")
    assert [len(os.listdir(folder)) for folder in (dumps, tmp_path / "my cache")] == [1, 1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\nthreds = 2", 'line 2: there is no setting named "threds"; did you mean "threads"'),
        ("threads = many", "line 1: --threads"),
        ("threads = 1\nthreads = 2", "line 2: threads is set twice"),
        ("Our settings\nthreads = 2", "line 1: expected NAME = VALUE"),
        ("allow-unauthenticated = perhaps", "line 1: Could not convert"),
        ("cache-dir = ~/cache", "line 1: only a shell knows"),
        ("token-file =", "line 1: --token-file: the file's name is empty"),
        ("cache-max-bytes = -1", "line 1: --cache-max-bytes: a size cannot be negative"),
        ("max-request-bytes = 2GiB", "line 1: --max-request-bytes: Value 2147483648 not in range"),
        ("config = other", "line 1: there is no setting"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, content, cause):
    (tmp_path / "serve.conf").write_text(content)
    assert f"serve.conf: {cause}" in run("serve", "--config", tmp_path / "serve.conf", status=2).stderr


def test_a_leading_zero_does_not_make_a_setting_octal(tmp_path):
    (tmp_path / "serve.conf").write_text("threads = 010\njob-expiry = 09\ncache-max-bytes = 08 MiB")
    environment = os.environ | {"GRAPHKILN_SERVE_MAX_QUEUE": "0100"}
    with Server("--config", tmp_path / "serve.conf", "--max-nodes=+010", env=environment) as server:
        assert [server.metrics()[f"graphkiln_{name}"] for name in ("threads", "queue_max_depth")] == [10, 100]
        assert "limit of 10 nodes" in server.start(chain(["Relu"] * 11)).exception().details()


def test_nor_any_number_of_another_command(tmp_path):
    def plan(zero):
        flags = "--alignment={}64 --reserved-bytes={}10KiB --bound=batch={}10 --streams={}9 --timeout={}9"
        flags += " --target-opset={}18 --input-shape=image:?,3,{}16,16 --fold-budget={}0"
        files = ["-o", tmp_path / "out.onnx", "--plan", tmp_path / "plan.json"]
        run("compile", EXAMPLE, *files, *flags.replace("{}", zero).split())
        return (tmp_path / "plan.json").read_text()

    assert plan("0") == plan("")
    assert run_json("inspect", EXAMPLE, "--layer=08")["nodes"] == []
    (tmp_path / "in.csv").write_text("id,lower,upper,size\na,0,1,010\n")
    packed = run_json("pack", tmp_path / "in.csv", "-o", tmp_path / "o", "--capacity=010", "--effort=09")
    assert packed["height"] == 10
    assert "rank 10" in run("ranks", SAMPLES, "--compare=0,010", status=1).stderr


def test_a_misspelt_variable_is_refused_and_those_of_kubernetes_are_not():
    environment = os.environ | {"GRAPHKILN_SERVE_TOKENFILE": "tokens"}
    refusal = run("serve", "--listen=127.0.0.1:0", env=environment, status=2).stderr
    assert 'did you mean "GRAPHKILN_SERVE_TOKEN_FILE"' in refusal
    links = {"SERVICE_HOST": "a", "SERVICE_PORT_GRPC": "1", "PORT": "tcp://a:1", "PORT_1_TCP_PROTO": "tcp"}
    with Server(env=os.environ | {f"GRAPHKILN_SERVE_{k}": v for k, v in links.items()}) as server:
        assert probe(server, "readyz") == 200


@pytest.mark.parametrize("no", ["false", "0", "off", "No"])
def test_a_switch_that_is_set_to_no_is_off(no):
    environment = os.environ | {"GRAPHKILN_SERVE_ALLOW_UNAUTHENTICATED": no}
    assert "anyone who reaches" in run("serve", "--listen=0.0.0.0:0", env=environment, status=1).stderr


@pytest.mark.parametrize("host", ["localhost", "0.0.0.0"])
def test_a_name_or_a_wildcard_is_listened_on(tmp_path, host):
    token = tmp_path / "token"
    token.write_text(f"tester {secrets.token_hex(16)}")
    with Server("--token-file", token, listen=f"{host}:0") as server:
        named, _, port = server.address.rpartition(":")
        assert named == host
        assert "dead_code" in run("passes", "--server", f"127.0.0.1:{port}", "--token-file", token).stdout


def test_threads_follow_the_cores_that_the_process_may_use():
    with Server(program=("taskset", "-c", str(min(os.sched_getaffinity(0))), BINARY)) as server:
        metrics = server.metrics()
    assert metrics["graphkiln_threads"] == 1
    assert metrics["process_max_fds"] == resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    assert 1e6 < metrics["process_resident_memory_bytes"] < metrics["process_virtual_memory_bytes"]


def test_every_line_of_a_json_log_is_json():
    with Server("--log-format=json") as server:
        response = server.send(chain(["Relu"], module='a"\n\\{'))
        server.method("Compile").future(b"\x1a\x01\xff").exception()  # Protobuf itself complains of this.
    events = [json.loads(line) for line in server.log().splitlines()]
    assert all(event.keys() >= {"time", "level", "message"} for event in events)
    assert any("invalid UTF-8" in event["message"] for event in events)
    about_it = [event["message"] for event in events if event.get("request_id") == response.request_id]
    assert (about_it[0].split()[0], about_it[-1].split()[0]) == ("compiling", "ok")


def test_readiness_goes_first_and_calls_are_served_through_the_delay():
    with Server("--drain-delay=2") as server:
        pages = server.metrics_url.split("/")[2]
        assert [probe(server, page) for page in ("healthz", "readyz", "other")] == [200, 200, 404]
        run("health", pages)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: probe(server, "readyz") == 503)
        assert (probe(server, "healthz"), server.metrics()["graphkiln_ready"]) == (200, 0)
        assert server.send(chain(["Relu"])).result.plan.order == [0]
        assert "not ready" in run("health", pages, status=1).stderr
        assert server.process.wait(timeout=20) == 0


@pytest.mark.parametrize("first", [signal.SIGTERM, signal.SIGHUP])
def test_only_a_second_signal_cuts_a_stop_short(first):
    heeding_hangups = "env", "--default-signal=HUP", BINARY
    server = Server("--drain-delay=60", "--stop-with-stdin", stdin=subprocess.PIPE, program=heeding_hangups)
    with server.process, server.channel:
        server.process.send_signal(first)
        wait_until(lambda: "stopping" in server.log())
        server.process.stdin.close()
        assert server.send(chain(["Relu"])).result.plan.order == [0]
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(timeout=20) == 128 + signal.SIGINT


def test_a_stop_writes_the_records_that_the_disk_had_refused(tmp_path):
    dumps = tmp_path / "dumps"
    dumps.write_text("a file is in the way")
    with Server("--dump-dir", dumps) as server:
        response = server.send(chain(["Relu"]))
        dumps.unlink()
    assert (response.record_path, len(list(dumps.glob(f"*{response.request_id}.txt")))) == ("", 1)


@pytest.mark.parametrize("fatal", [signal.SIGSEGV, signal.SIGABRT])
def test_a_fatal_signal_leaves_the_requests_in_progress(tmp_path, fatal):
    server = Server("--log-format=json", "--dump-dir", tmp_path, program=limited("--core=0"))
    with server.process, server.channel:
        finished = server.send(chain(["Relu"], options={"passes": ["dead_code"]}))
        call = server.start(long_chain(50_000, module="job", name='rank"3'))
        wait_until(lambda: "shape_inference took" in server.log())
        server.process.send_signal(fatal)
        assert (server.process.wait(timeout=20), bool(call.exception())) == (-fatal, True)
    events = [json.loads(line) for line in server.log().splitlines()]
    running = next(event["request_id"] for event in events if "shape_inference took" in event["message"])
    assert [event["request_id"] for event in events if event["level"] == "critical"] == ["", running]
    (report,) = (file.read_text() for file in tmp_path.glob("graphkiln.crash.*"))
    assert ("job.rank_3" in report, running in report, finished.request_id in report) == (True, True, False)
