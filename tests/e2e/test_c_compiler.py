"""The C compiler is part of every cache's key, and ends with the server."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from graphkiln.v1 import compiler_pb2 as pb
from harness import Server, chain, executable_of, one_kernel, script, wait_until


def marking(path, mark):
    return script(path, f'exec cc "$@" -Wl,-soname,{mark}')


def test_no_cache_serves_the_code_of_a_compiler_that_was_replaced(tmp_path):
    compiler = marking(tmp_path / "compiler", "first-mark")
    with Server(f"--kernel-compiler={compiler}") as server:
        assert b"first-mark" in executable_of(server.send(one_kernel())).kernels[0].binary
        server.send(chain(["Relu"]))
        marking(compiler, "other-mark")
        same_graph, same_kernel = server.send(one_kernel()), server.send(one_kernel(10))
        assert server.send(chain(["Relu"])).cache == pb.CACHE_RESULT_HIT
    assert same_graph.miss_reason == pb.MISS_REASON_OTHER_VERSION
    assert all(
        b"other-mark" in executable_of(response).kernels[0].binary for response in (same_graph, same_kernel)
    )


def test_the_disk_cache_goes_by_the_compiler_and_not_by_its_name(tmp_path):
    def ask(compiler, *flags):
        with Server(f"--kernel-compiler={compiler}", "--cache-dir", tmp_path / "cache", *flags) as server:
            response = server.send(one_kernel())
        return response.cache == pb.CACHE_RESULT_HIT, b"mark" in executable_of(response).kernels[0].binary

    (tmp_path / "alias").symlink_to(shutil.which("cc"))
    wrapper = script(tmp_path / "wrapper", f'exec {tmp_path}/inner "$@"')
    script(tmp_path / "inner", 'exec cc "$@"')
    assert ask("cc") == (False, False)
    assert ask(marking(tmp_path / "other", "mark")) == (False, True)
    assert ask(tmp_path / "alias", "--kernel-timeout=29") == (True, False)
    assert ask(wrapper) == (False, False)
    marking(tmp_path / "inner", "mark")
    assert ask(wrapper) == (False, True)


@pytest.mark.parametrize("level", ["x86-64", "x86-64-v3", "x86-64-v4"])
def test_kernels_compile_with_gcc_11_and_need_no_glibc_after_2_28(level):
    versions = set()
    with Server("--kernel-compiler=gcc-11") as server:
        for op in ("exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos"):
            request = one_kernel(op=op)
            request.options.kernel_target = level
            [kernel] = executable_of(server.send(request)).kernels
            versions.update(map(int, re.findall(rb"GLIBC_2\.(\d+)", kernel.binary)))
    assert max(versions) <= 28


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("ending", ["a kill", "a kill of its group", "a second signal", "a cancelled call"])
def test_a_compiler_and_its_folder_end_with_the_server(tmp_path, ending):
    temporary, started = tmp_path / "a b'$c", tmp_path / "started"
    temporary.mkdir()
    hang = f"trap '' TERM HUP; sleep 60 & echo $$ $! >{started}; wait"
    compiler = script(tmp_path / "compiler", f'case "$*" in *-march=x86-64-v3*) {hang};; esac')
    environment = os.environ | {"TMPDIR": str(temporary)}
    server = Server(f"--kernel-compiler={compiler}", env=environment, start_new_session=True)
    slow = one_kernel()
    slow.options.kernel_target = "x86-64-v3"
    with server.process, server.channel:
        try:
            call = server.start(slow)
            wait_until(lambda: started.exists() and started.read_text())
            processes = started.read_text().split()
            assert (all(map(is_running, processes)), len(os.listdir(temporary))) == (True, 1)
            if ending == "a kill":
                server.process.kill()
            elif ending == "a kill of its group":
                os.killpg(server.process.pid, signal.SIGKILL)
            elif ending == "a second signal":
                server.process.terminate()
                wait_until(lambda: "stopping" in server.log())
                server.process.terminate()
            else:
                call.cancel()
            wait_until(lambda: not any(map(is_running, processes)) and not os.listdir(temporary))
        finally:
            server.process.kill()
