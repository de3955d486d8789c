"""Debian's redis-server as the replicas' shared store, and servers that use it."""

import contextlib
import signal

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from deployment import daemon
from harness import Server, script, vacant_address, wait_until

SECRET = "a-secret-that-only-the-replicas-in-this-test-have"


class Store(contextlib.ExitStack):
    """`admin` is the test's own connection. It always speaks plain text, over a socket in `directory`."""

    def __init__(self, directory, *settings, port_setting="--port", host="127.0.0.1", password=None):
        super().__init__()
        self.port = self.enter_context(vacant_address()).split(":")[1]
        self.url = f"redis://{host}:{self.port}"
        socket = f"{directory}/{self.port}"
        self._command = ["redis-server", *settings, "--port", 0, port_setting, self.port, "--bind", host]
        self._command += ["--unixsocket", socket, "--dir", directory, "--save", "", "--loglevel", "warning"]
        self.admin = redis.Redis(unix_socket_path=socket, password=password, retry=Retry(NoBackoff(), 1))
        self.callback(self.admin.close)
        self.start()

    def start(self):
        self.process = self.enter_context(daemon(*self._command))
        wait_until(self._answers)

    def _answers(self):
        assert self.process.poll() is None
        with contextlib.suppress(redis.ConnectionError):
            return self.admin.ping()

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def values(self, kind="entry"):
        return {name: self.admin.get(name) for name in self.admin.keys(f"graphkiln:*:{kind}*")}


class Replica(Server):
    def store_metric(self, name):
        return self.metrics()[f"graphkiln_store_{name}"]

    def wait_for_store(self, up=True):
        wait_until(lambda: self.store_metric("up") == up)
        return self

    def compiles(self):
        return self.metrics()['graphkiln_graph_nodes_count{stage="before"}']

    def kernels_compiled(self):
        return self.metrics()['graphkiln_kernels_total{result="compiled"}']

    def stop(self):
        super().__exit__()

    def __exit__(self, *_):
        if self.process.returncode is None:
            self.stop()


class Replicas(contextlib.ExitStack):
    def __init__(self, directory):
        super().__init__()
        self._directory = directory

    def file(self, name, text):
        (self._directory / name).write_text(text)
        return self._directory / name

    def store(self, *settings, **options):
        return self.enter_context(Store(self._directory, *settings, **options))

    def start(self, url, *flags, secret=SECRET, timeout_ms=20_000, **options):
        """With much patience, so that a busy machine causes no miss."""
        flags = [*flags, f"--cache-url={url}", f"--cache-secret-file={self.file('secret', secret)}"]
        return self.enter_context(Replica(*flags, f"--cache-timeout-ms={timeout_ms}", **options))


class Gate:
    """A C compiler, given by `flag`, that counts each kernel as begun and then waits until this is open."""

    def __init__(self, folder):
        self._begun, self._open = folder / "begun", folder / "open"
        self._begun.touch()
        lines = f"""for word; do case $word in *.c) source=$word;; esac; done
            if grep -qs k_ "$source"; then
                echo >>{self._begun}; until [ -e {self._open} ]; do sleep 0.01; done
            fi
            exec cc "$@" """
        self.flag = f"--kernel-compiler={script(folder / 'cc', lines)}"

    def begun(self):
        return len(self._begun.read_text())

    def open(self):
        self._open.touch()

    def close(self):
        self._open.unlink()

    def stop_at(self, server, request):
        """Gives the call, once it waits here."""
        begun, call = self.begun(), server.start(request)
        wait_until(lambda: self.begun() > begun or call.done())
        return call
