"""The pods of deploy/kubernetes as processes on loopback, with their own configuration files and real DNS."""

import contextlib
import hashlib
import os
import signal
import subprocess

import grpc

import graphkiln
from deployment import KUBERNETES, container, daemon, fetch
from harness import BINARY, vacant_address, wait_until

TOKEN = "a-token-for-the-callers-in-this-test"
AUTHORIZED = [("authorization", f"Bearer {TOKEN}")]
_DOMAIN = "replicas.test"


def samples(url):
    lines = (line.rsplit(" ", 1) for line in fetch(url).splitlines() if line and line[0] != "#")
    return {series: float(value) for series, value in lines}


def make_certificate(directory, name):
    """Its own authority, like the one in docs/deploying.md."""
    directory.mkdir()
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    subprocess.run([*command, "-keyout", "tls.key", "-out", "tls.crt"], cwd=directory, check=True)
    (directory / "ca.crt").symlink_to("tls.crt")


class Pod:
    def __init__(self, process, host, grpc_port, http_port):
        self.process = process
        self.address = f"{host}:{grpc_port}"
        self.url = f"http://{host}:{http_port}"

    def metrics(self):
        return samples(f"{self.url}/metrics")


class Replica(Pod):
    def requests(self, status="ok"):
        return self.metrics()[f'graphkiln_requests_total{{status="{status}"}}']


class Proxy(Pod):
    def total(self, name):
        """Of all replicas."""
        prefix = f"haproxy_server_{name}{{"
        return sum(value for series, value in self.metrics().items() if series.startswith(prefix))

    def replica_count(self):
        return self.metrics().get('haproxy_backend_active_servers{proxy="replicas"}')

    def calls_in(self, ordinal):
        return self.metrics()[
            f'haproxy_server_current_sessions{{proxy="replicas",server="graphkiln-{ordinal}"}}'
        ]

    def check_result(self, ordinal):
        prefix = f'haproxy_server_check_status{{proxy="replicas",server="graphkiln-{ordinal}",state="'
        states = (key for key, value in self.metrics().items() if key.startswith(prefix) and value == 1)
        return next(states, "").removeprefix(prefix).removesuffix('"}')

    def wait_for(self, count):
        wait_until(lambda: self.replica_count() == count)
        return self

    def wait_for_checks(self, *ordinals):
        """Until its first check, a replica is in use on trial."""
        wait_until(lambda: all(self.check_result(ordinal) == "L6OK" for ordinal in ordinals))
        return self.wait_for(len(ordinals))


class Cluster(contextlib.ExitStack):
    """Each pod has an address of its own and the same two ports, as in Kubernetes."""

    def __init__(self, directory):
        super().__init__()
        self._directory = directory
        self._hosts = (f"127.0.0.{n}" for n in range(2, 255))
        self._ports = [self.enter_context(vacant_address()).split(":")[1] for _ in range(2)]
        self._proxy_pod = container("Deployment", "graphkiln-proxy")
        self._proxy_environment = {item["name"]: item.get("value") for item in self._proxy_pod["env"]}
        self.tls_name = self._proxy_environment["TLS_NAME"]

        make_certificate(directory / "tls", self.tls_name)
        (directory / "tokens").mkdir()
        (directory / "tokens" / "callers").write_text(f"trainers {TOKEN}\n")
        self.operators = directory / "tokens" / "operators"
        self.operators.write_text("operator a-token-for-the-operator-in-this-test\n")
        config = (KUBERNETES / "serve.conf").read_text()
        (directory / "serve.conf").write_text(config.replace("/etc/graphkiln", str(directory)))
        self.credentials = {
            "tls_ca": directory / "tls" / "ca.crt",
            "tls_server_name": self.tls_name,
            "token_file": directory / "tokens" / "callers",
        }
        self.flags = [f"--{name.replace('_', '-')}={value}" for name, value in self.credentials.items()]
        trust = grpc.ssl_channel_credentials(self.credentials["tls_ca"].read_bytes())
        options = {
            "grpc.ssl_target_name_override": self.tls_name,
            "grpc.max_receive_message_length": -1,
            "grpc.enable_retries": 0,
            "grpc.enable_http_proxy": 0,
            "grpc.use_local_subchannel_pool": 1,
        }
        self.channel_settings = trust, list(options.items())
        self._prepare_store()
        self._start_dns()

    def _here(self, text):
        """A pod's paths, and the store's name and port, as they are on this machine."""
        text = text.replace("/etc/graphkiln/config", str(self._directory)).replace("6379", self._store_port)
        return text.replace("/etc/graphkiln", str(self._directory)).replace("graphkiln-store", "localhost")

    def _prepare_store(self):
        self._store_port = self.enter_context(vacant_address()).split(":")[1]
        make_certificate(self._directory / "store", "localhost")
        (self._directory / "store" / "password").write_text("the-password-of-the-store-in-this-test\n")
        (self._directory / "seal").mkdir()
        (self._directory / "seal" / "secret").write_text(
            "a-secret-that-only-the-replicas-in-this-test-have\n"
        )
        config = self._here((KUBERNETES / "store.conf").read_text())
        (self._directory / "store.conf").write_text(f"{config}bind 127.0.0.1\nloglevel warning\n")

    def start_store(self):
        command = container("Deployment", "graphkiln-store")["command"]
        words = (self._here(word).replace("valkey-server", "redis-server") for word in command)
        return self.enter_context(daemon(*words, cwd=self._directory))

    def _start_dns(self):
        self._names = {}
        self._hosts_file = self._directory / "hosts"
        self._hosts_file.touch()
        host, port = next(self._hosts), self._ports[0]
        self._nameserver = f"{host}:{port}"
        flags = ["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", f"--local=/{_DOMAIN}/"]
        flags += [f"--addn-hosts={self._hosts_file}", f"--listen-address={host}", f"--port={port}"]
        self._dns = self.enter_context(daemon("dnsmasq", *flags, "--bind-interfaces", stderr=subprocess.PIPE))
        # Until it has read the file, SIGHUP would end it.
        assert any(b"read " in line for line in self._dns.stderr)

    def start_replica(self, ordinal, *flags, **variables):
        """At a new address each time, like a pod that is made anew."""
        host = next(self._hosts)
        flags = [*flags, "--config", self._directory / "serve.conf"]
        flags += [f"--listen={host}:{self._ports[0]}", f"--metrics-listen={host}:{self._ports[1]}"]
        flags += [f"--{kind}-dir={self._directory}/{kind}-{ordinal}" for kind in ("cache", "dump")]
        pod = container("StatefulSet", "graphkiln")
        environment = os.environ | {item["name"]: self._here(item["value"]) for item in pod["env"]}
        environment |= {"GRAPHKILN_SERVE_LOG_LEVEL": "warning", "GRAPHKILN_SERVE_THREADS": "1"} | variables
        process = self.enter_context(daemon(BINARY, "serve", *flags, stdout=subprocess.PIPE, env=environment))
        assert process.stdout.readline()
        self._names[f"graphkiln-{ordinal}.{_DOMAIN}"] = host
        self._hosts_file.write_text("".join(f"{host} {name}\n" for name, host in self._names.items()))
        self._dns.send_signal(signal.SIGHUP)
        return Replica(process, host, *self._ports)

    def start_proxy(self, **options):
        host = next(self._hosts)
        environment = self._proxy_environment | {
            "NAMESPACE": "",
            "REPLICA_DOMAIN": _DOMAIN,
            "TLS_DIRECTORY": str(self._directory / "tls"),
            "NAMESERVER": self._nameserver,
            "PROXY_HOST": host,
            "GRPC_PORT": self._ports[0],
            "HTTP_PORT": self._ports[1],
            "MAX_CONNECTIONS": "1500",  # Within the usual hard limit on open files.
        }
        command = [
            word.replace("/etc/graphkiln/config", str(KUBERNETES)) for word in self._proxy_pod["command"]
        ]
        process = self.enter_context(daemon(*command, env=os.environ | environment, **options))
        return Proxy(process, host, *self._ports)

    def client(self, pod, **options):
        return graphkiln.Client(pod.address, **(self.credentials | options))

    def channel(self, pod):
        """With no token and no retries."""
        return self.enter_context(grpc.secure_channel(pod.address, *self.channel_settings))

    @staticmethod
    def route(job):
        """The header that our clients send."""
        return "graphkiln-route", hashlib.sha256(job.encode()).hexdigest()
