"""Only the job's own user can reach the server that the Python package starts."""

import os
import shutil
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

import graphkiln
from graphkiln import private_server
from harness import BINARY, EXAMPLE, chain, run, wait_until

NOBODY = 65534


@pytest.fixture
def servers(monkeypatch):
    """Those of this test alone."""
    own = private_server._Servers()
    monkeypatch.delenv("GRAPHKILN_SERVER", raising=False)
    monkeypatch.setattr(graphkiln.client, "private_address", own.address)
    yield own._running
    own._stop()


def socket_of(client):
    return Path(client.address.removeprefix("unix:"))


def network_sockets(process):
    held = {os.readlink(link) for link in Path(f"/proc/{process.pid}/fd").iterdir()}
    lines = [line for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return held & {f"socket:[{line.split()[9]}]" for line in lines}


def test_it_has_no_port_and_no_file_that_is_open_to_others(servers, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_SERVE_METRICS_LISTEN", "127.0.0.1:0")
    client = graphkiln.Client(binary=BINARY, dump_dir=tmp_path / "dumps")
    umask = os.umask(0)
    try:
        record = Path(client.compile(chain(["Relu"]).graph).record_path)
    finally:
        os.umask(umask)
    [server] = servers.values()
    assert not network_sockets(server.process)
    files = [socket_of(client).parent, socket_of(client), record.parent, record]
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o700, 0o600, 0o700, 0o400]
    assert client.purge_cache().memory_entries == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
@pytest.mark.parametrize("command", ["records", "purge"])
def test_another_user_is_turned_away(servers, command):
    def as_nobody(address):
        with open(BINARY, "rb") as program:  # Its folder may be closed to that user.
            words = [f"/proc/self/fd/{program.fileno()}", command, "--server", address, "--connect-timeout=0"]
            options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "pass_fds": [program.fileno()]}
            return subprocess.run(words, capture_output=True, text=True, **options)

    address = graphkiln.Client(binary=BINARY).address
    run(command, "--server", address)
    assert "Permission denied" in as_nobody(address).stderr


@pytest.mark.parametrize("name", ["plain", "a b%41?#é", "long" * 30])
def test_any_temporary_directory_will_do_and_nothing_stays(servers, monkeypatch, tmp_path, name):
    with tempfile.TemporaryDirectory() as parent:
        os.mkdir(f"{parent}/{name}")
        monkeypatch.setenv("TMPDIR", f"{parent}/{name}")
        client = graphkiln.Client(binary=BINARY)
        assert client.compile_onnx(EXAMPLE, tmp_path / "out.onnx").result.op_counts
        folder = socket_of(client).parent
        [server] = servers.values()
        server.let_go()  # As when the job is killed.
        wait_until(lambda: not folder.exists())


def test_one_that_was_killed_or_lost_its_socket_is_replaced(servers):
    client = graphkiln.Client(binary=BINARY)
    first = socket_of(client)
    [server] = servers.values()
    server.process.send_signal(signal.SIGKILL)
    assert client.list_passes().passes
    assert not first.parent.exists()
    shutil.rmtree(socket_of(client).parent)
    assert client.list_passes().passes
