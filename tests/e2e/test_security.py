"""TLS, tokens, and what one caller may do to another."""

import os
import queue
import shutil
import subprocess

import grpc
import pytest

import graphkiln
from deployment import final_finding, rank_report
from graphkiln.v1 import compiler_pb2 as pb
from graphkiln.v1 import ranks_pb2
from harness import BINARY, COMPILER, EXAMPLE, Server, chain, run, run_json, wait_until

TOKENS = {name: f"{name}-0123456789abcdef" for name in ("alice", "bob", "root", "unknown")}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """NAME.token for each of TOKENS, and NAME.pem with NAME.key for each certificate."""
    folder = tmp_path_factory.mktemp("keys")
    for name, token in TOKENS.items():
        (folder / f"{name}.token").write_text(f"{name} {token}\n")
    (folder / "users.token").write_text("".join(f"{name} {TOKENS[name]}\n" for name in ("alice", "bob")))
    issuers = {
        "ca": None,
        "other-ca": None,
        "server": "ca",
        "alice": "ca",
        "root": "ca",
        "stranger": "other-ca",
    }
    for name, issuer in issuers.items():
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
        command += f" -subj /CN={name} -keyout {name}.key -out {name}.pem"
        if issuer:
            command += (
                f" -CA {issuer}.pem -CAkey {issuer}.key -addext subjectAltName=IP:127.0.0.1,DNS:{name}.test"
            )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def identity(keys, name):
    return {"tls_cert": keys / f"{name}.pem", "tls_key": keys / f"{name}.key"}


def flags(**options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def assert_served(server, **credentials):
    assert graphkiln.Client(server.address, **credentials).compile(
        chain(["Relu"]).graph
    ).result.plan.order == [0]
    assert run_json("passes", "--server", server.address, *flags(**credentials))["passes"]


def assert_turned_away(server, cause, **credentials):
    with pytest.raises(graphkiln.Error, match=cause):
        graphkiln.Client(server.address, connect_timeout=0, **credentials).compile(chain(["Relu"]).graph)
    assert (
        cause
        in run("passes", *flags(server=server.address, connect_timeout=0, **credentials), status=1).stderr
    )


def test_tls(keys, tmp_path, monkeypatch):
    with Server(*flags(**identity(keys, "server"))) as server:
        assert_served(server, tls_ca=keys / "ca.pem")
        assert_served(server, tls_ca=keys / "ca.pem", tls_server_name="server.test")
        (tmp_path / "saved.pem").write_text((keys / "ca.pem").read_text(), "utf-8-sig", newline="\r\n")
        assert_served(server, tls_ca=tmp_path / "saved.pem")
        assert_turned_away(server, "without TLS")
        assert_turned_away(server, "over TLS", tls=True)
        assert_turned_away(server, "over TLS", tls_ca=keys / "other-ca.pem")
        assert_turned_away(server, "over TLS", tls_ca=keys / "ca.pem", tls_server_name="other.test")
        assert_turned_away(server, "ca.key", tls_ca=keys / "ca.key")
        client = graphkiln.Client(server.address, binary=BINARY, tls_ca=keys / "ca.pem")
        assert client.compile_onnx(EXAMPLE, tmp_path / "out.onnx").result.op_counts
        monkeypatch.setenv("GRAPHKILN_TLS_CA", str(keys / "ca.pem"))
        assert graphkiln.Client(server.address).list_passes().passes


def test_a_private_server_takes_no_setting_that_is_meant_for_a_shared_one(keys, tmp_path, monkeypatch):
    monkeypatch.delenv("GRAPHKILN_SERVER", raising=False)
    monkeypatch.setenv("GRAPHKILN_TLS_CA", str(keys / "ca.pem"))
    monkeypatch.setenv("GRAPHKILN_SERVE_TOKEN_FILE", str(keys / "users.token"))
    client = graphkiln.Client(binary=BINARY, dump_dir=tmp_path / "dumps")
    assert client.compile_onnx(EXAMPLE, tmp_path / "out.onnx").record_path


def test_mutual_tls(keys):
    trust = {"tls_ca": keys / "ca.pem"}
    with Server(
        *flags(**identity(keys, "server"), tls_client_ca=keys / "ca.pem", operator_cert_names="root")
    ) as server:
        assert_served(server, **trust, **identity(keys, "alice"))
        assert_turned_away(server, "over TLS", **trust)
        assert_turned_away(server, "over TLS", **trust, **identity(keys, "stranger"))
        with pytest.raises(graphkiln.CredentialsError, match="operator"):
            graphkiln.Client(server.address, **trust, **identity(keys, "alice")).purge_cache()
        assert (
            graphkiln.Client(server.address, **trust, **identity(keys, "root")).purge_cache().memory_entries
            == 1
        )
        assert [r["caller"] for r in server.records(*flags(**trust, **identity(keys, "root")))] == ["alice"]


def test_certificates_and_tokens_are_replaced_while_the_server_runs(keys, tmp_path):
    def install(certificate, token):
        for ending, name in {"pem": certificate, "key": certificate, "token": token}.items():
            os.replace(shutil.copy(keys / f"{name}.{ending}", tmp_path), tmp_path / f"live.{ending}")

    def serves(authority, token):
        credentials = flags(tls_ca=keys / f"{authority}.pem", token_file=keys / f"{token}.token")
        command = [BINARY, "passes", "--connect-timeout=0", "--server", server.address, *credentials]
        return subprocess.run(command, capture_output=True).returncode == 0

    install("server", "alice")
    with Server(*flags(**identity(tmp_path, "live"), token_file=tmp_path / "live.token")) as server:
        for ending in ("pem", "token"):
            (tmp_path / f"live.{ending}").write_text("")
        wait_until(lambda: "the earlier certificates stay" in server.log())
        wait_until(lambda: serves("ca", "alice") and "the earlier tokens stay" in server.log())
        install("stranger", "bob")
        wait_until(lambda: serves("other-ca", "bob"))
        assert not serves("other-ca", "alice")


@pytest.fixture
def guarded(keys, tmp_path):
    with Server(
        *flags(
            token_file=keys / "users.token",
            operator_token_file=keys / "root.token",
            dump_dir=tmp_path / "dumps",
        )
    ) as server:
        yield server


def test_every_call_needs_a_token(guarded, keys):
    assert_served(guarded, token_file=keys / "alice.token")
    assert_turned_away(guarded, "needs a token")
    assert_turned_away(guarded, "not one that this server knows", token_file=keys / "unknown.token")
    assert_turned_away(guarded, "needs one", token_file=keys / "users.token")
    methods = pb.DESCRIPTOR.services_by_name["Compiler"].methods
    codes = {guarded.method(method.name).future(b"").code() for method in methods}
    assert codes == {grpc.StatusCode.UNAUTHENTICATED}
    assert guarded.metrics()['graphkiln_denied_calls_total{status="unauthenticated"}'] == 4 + len(methods)
    assert "0123456789abcdef" not in guarded.log()


def test_only_an_operator_purges_and_reads_the_records_of_others(guarded, keys):
    def as_(name):
        return flags(token_file=keys / f"{name}.token", server=guarded.address)

    for name in ("alice", "bob"):
        graphkiln.Client(guarded.address, token_file=keys / f"{name}.token").compile(chain(["Relu"]).graph)
    for action in ("--show", "--export"):
        seen = {
            name: [r["caller"] for r in run_json("records", action, *as_(name))["records"]]
            for name in ("bob", "root")
        }
        assert seen == {"bob": ["bob"], "root": ["alice", "bob"]}
    assert "operator's credential" in run("purge", *as_("bob"), status=1).stderr
    assert run_json("purge", *as_("root"))["memory_entries"] == 1


def test_one_caller_cannot_reach_the_ranks_of_another(guarded, keys, tmp_path):
    alice, bob = (graphkiln.Client(guarded.address, token_file=keys / f"{n}.token") for n in ("alice", "bob"))
    first = alice.check_ranks(rank_report("same", 0, 2))
    other = bob.check_ranks(rank_report("same", 1, 2, "broadcast"))
    assert first.verdict.finding == other.verdict.finding == ranks_pb2.FINDING_UNDECIDED
    alice.check_ranks(rank_report("same", 1, 2))
    assert final_finding(alice, "same") == ranks_pb2.FINDING_AGREED
    findings = [
        run_json("ranks", tmp_path / "dumps", "--caller", name)["finding"] for name in ("alice", "bob")
    ]
    assert findings == ["agreed", "undecided"]


def test_a_caller_whose_uploads_stall_leaves_room_for_others(keys):
    def headers(caller, size=None):
        announced = [("graphkiln-request-bytes", str(size))] if size else []
        return [("authorization", f"Bearer {TOKENS[caller]}"), *announced]

    def stall(size=None):
        upload = server.channel.stream_unary(f"/{COMPILER}/Compile")
        return upload.future(iter(resume.get, None), metadata=headers("alice", size))

    resume = queue.Queue()
    with Server("--token-file", keys / "users.token", "--max-queue-bytes=16MiB") as server:
        calls = [stall(3_000_000) for _ in range(5)]
        wait_until(lambda: sum(call.done() for call in calls) == 2)
        assert server.send(chain(["Relu"]), metadata=headers("bob", 6_000_000)).result.plan.order == [0]
        calls += [stall() for _ in range(4)]
        assert server.send(chain(["Relu"]), metadata=headers("bob")).result.plan.order == [0]
        fifth = server.start(chain(["Relu"]), metadata=headers("alice"))
        with pytest.raises(grpc.FutureTimeoutError):
            fifth.result(timeout=0.2)
        for call in calls:
            call.cancel()
        assert fifth.result()
    for _ in calls:
        resume.put(None)


def test_no_header_chooses_a_cache_entry(server):
    route = [("graphkiln-route", "same")]
    results = [
        server.send(chain([op], module="same", name="same"), metadata=route).result for op in ("Sin", "Cos")
    ]
    assert [result.graph.main.nodes[0].op for result in results] == ["Sin", "Cos"]


@pytest.mark.parametrize(
    "spelling",
    ["me {}", "\ufeff# ours\r\n\r\n  é {}  \r\n", "me,{}\r", "me\t{} # for now", '"me";"{}"', "me: {}\n\n"],
)
def test_a_token_file_as_people_save_it(tmp_path, spelling):
    (tmp_path / "token").write_bytes(spelling.format("Az09-._~+/Az09-._~==").encode())
    with Server("--token-file", tmp_path / "token") as server:
        assert_served(server, token_file=tmp_path / "token")


def test_a_server_that_would_be_unsafe_or_useless_does_not_start(keys, tmp_path):
    (tmp_path / "titled").write_text(f"name token\nalice {TOKENS['alice']}")
    (tmp_path / "worded").write_text("caller AuthenticationToken")
    (tmp_path / "nameless").write_text("training-cluster-01")
    (tmp_path / "twice").write_text(f"alice {TOKENS['alice']}\nbob {TOKENS['alice']}")
    (tmp_path / "wide").write_text(TOKENS["alice"], encoding="utf-16")
    for options, cause in [
        ({"listen": "0.0.0.0:0"}, "--allow-unauthenticated"),
        ({"listen": "127.example.test:0"}, "--allow-unauthenticated"),
        (
            {"listen": "[::]:0", **identity(keys, "server"), "operator_token_file": keys / "root.token"},
            "--token-file",
        ),
        ({"tls_cert": keys / "server.pem"}, "go together"),
        ({"tls_client_ca": keys / "ca.pem"}, "needs --tls-cert"),
        ({"tls_cert": keys / "server.pem", "tls_key": keys / "alice.key"}, "alice.key: it is not the key"),
        (
            {"tls_cert": keys / "server.key", "tls_key": keys / "server.key"},
            "server.key: it holds no certificate",
        ),
        ({"token_file": tmp_path / "absent"}, "absent: cannot read"),
        ({"token_file": tmp_path / "titled"}, "titled: line 1: a token needs at least 16"),
        ({"token_file": tmp_path / "worded"}, "if this is a title"),
        ({"token_file": tmp_path / "nameless"}, "line 1: a server needs NAME TOKEN"),
        ({"token_file": tmp_path / "twice"}, "has the same token"),
        ({"token_file": tmp_path / "wide"}, "UTF-16"),
    ]:
        assert (
            cause
            in run(
                "serve", *flags(**{"listen": "127.0.0.1:0"} | options), "--metrics-listen", "", status=1
            ).stderr
        )
