"""Servers that belong to this process, for when none is named."""

import atexit
import contextlib
import functools
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import threading
from pathlib import Path

from graphkiln.errors import ServerUnavailableError

_READY = b"listening on "
_STOP_SECONDS = 10


@functools.cache
def _installed_binary() -> str | None:
    """The program that came with this package. It is not on PATH unless the environment is activated."""
    packages = importlib.metadata.distributions(name="graphkiln", path=[str(Path(__file__).parents[1])])
    scripts = (file for package in packages for file in package.files or () if file.name == "graphkiln")
    return next((shutil.which(str(script.locate())) for script in scripts), None)


def find_binary(named: str | os.PathLike[str] | None) -> str:
    wanted = os.fspath(named or os.environ.get("GRAPHKILN_BINARY") or _installed_binary() or "graphkiln")
    if found := shutil.which(wanted):
        return os.path.abspath(found)
    raise ServerUnavailableError(
        f"cannot find the program {wanted!r}. Put graphkiln on PATH, or give its path in GRAPHKILN_BINARY or "
        "the option `binary`. Graphs, unlike ONNX files, also compile with only GRAPHKILN_SERVER set."
    )


@functools.cache
def nvrtc_libraries() -> list[Path]:
    """PyTorch brings the one that suits its own CUDA."""
    packages = importlib.util.find_spec("nvidia")
    folders = packages.submodule_search_locations or [] if packages else []
    return [path for folder in folders for path in sorted(Path(folder).glob("*/lib/libnvrtc.so.[0-9][0-9]"))]


class _Server:
    """It listens on a socket in a folder that only this user may enter. It stops when its standard input
    ends, as that does however this process dies."""

    def __init__(self, command: tuple[str, ...]) -> None:
        self.address = ""
        try:
            self.process = subprocess.Popen(
                command,
                bufsize=0,
                env={k: v for k, v in os.environ.items() if not k.startswith("GRAPHKILN_SERVE_")},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C is for the job, which may catch it and go on.
            )
        except OSError as error:
            raise ServerUnavailableError(f"cannot start a private server: {error}") from error
        assert self.process.stdout
        complaint = b""
        with self.process.stdout as output:
            for line in output:
                if line.startswith(_READY):
                    self.address = line.removeprefix(_READY).decode().strip()
                    return
                complaint += line
        self.stop()
        raise ServerUnavailableError(
            f"the private server {command[0]!r} ended with status {self.process.returncode}: "
            + complaint.decode(errors="replace").strip()
        )

    @property
    def is_reachable(self) -> bool:
        """A job can outlast the files in a temporary directory."""
        return self.process.poll() is None and os.path.exists(self.address.removeprefix("unix:"))

    def let_go(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def stop(self) -> None:
        self.let_go()
        try:
            self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
        if self.process.returncode != 0 and self.address.startswith("unix:"):
            socket = Path(self.address.removeprefix("unix:"))
            with contextlib.suppress(OSError):
                socket.unlink()
                socket.parent.rmdir()


class _Servers:
    def __init__(self) -> None:
        self._running: dict[tuple[str, ...], _Server] = {}
        self._lock = threading.Lock()
        atexit.register(self._stop)
        os.register_at_fork(
            before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._leave_parent
        )

    def address(self, binary: str, dump_dir: str | None) -> str:
        """Starts the server, unless it is running."""
        flags = ["--listen=private", "--metrics-listen=off", "--log-level=off", "--stop-with-stdin"]
        flags += [f"--nvrtc-library={path}" for path in nvrtc_libraries()[:1]]
        command = (binary, "serve", *flags, f"--dump-dir={dump_dir}" if dump_dir else "--record=off")
        with self._lock:
            if command in self._running and not self._running[command].is_reachable:
                self._running.pop(command).stop()
            if command not in self._running:
                self._running[command] = _Server(command)
            return self._running[command].address

    def _stop(self) -> None:
        for server in self._running.values():
            server.stop()

    def _leave_parent(self) -> None:
        for server in self._running.values():
            server.let_go()  # A worker that outlives the job must not keep the server alive.
            server.process.poll()  # It is not our child, so this marks it as done with.
        self._running = {}
        self._lock.release()


private_address = _Servers().address
