"""What the tests of deploy/ share."""

import contextlib
import os
import shutil
import signal
import subprocess
import urllib.request

import yaml

from graphkiln.v1 import compiler_pb2 as pb
from graphkiln.v1.ranks_pb2 import FINDING_UNDECIDED
from harness import ROOT, wait_until

DEPLOY = ROOT / "deploy"
KUBERNETES = DEPLOY / "kubernetes" / "base"


def load_yaml(path):
    return yaml.safe_load(path.read_text())


def manifest(kind, name):
    resources = load_yaml(KUBERNETES / "kustomization.yaml")["resources"]
    documents = [item for path in resources for item in yaml.safe_load_all((KUBERNETES / path).read_text())]
    (found,) = (item for item in documents if (item["kind"], item["metadata"]["name"]) == (kind, name))
    return found


def container(kind, name):
    (only,) = manifest(kind, name)["spec"]["template"]["spec"]["containers"]
    return only


def rules(kind):
    """Those of one kind, "alert" or "record", by name."""
    groups = load_yaml(DEPLOY / "prometheus" / "rules.yml")["groups"]
    return {rule[kind]: rule for group in groups for rule in group["rules"] if kind in rule}


def fetch(url):
    """Gives the body, or nothing if the server is away or not ready."""
    try:
        with urllib.request.urlopen(url, timeout=30) as page:
            return page.read().decode()
    except OSError:
        return ""


def rank_report(job, rank, world_size, op="all_reduce"):
    request = pb.CheckRanksRequest(job=job, report={"rank": rank, "world_size": world_size})
    request.report.channels.add(name="world")
    request.report.collectives.add(op=op)
    return request


def final_finding(client, job):
    """The server rests between judgements, so the answer to the last report may not cover it."""

    def ask():
        return client.check_ranks(pb.CheckRanksRequest(job=job, waiting_rank=0)).verdict.finding

    wait_until(lambda: ask() != FINDING_UNDECIDED)
    return ask()


@contextlib.contextmanager
def daemon(program, *arguments, **options):
    """Its output is the test's, so that a failure shows it."""
    path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    assert path, f"{program} is not installed"
    with subprocess.Popen([path, *map(str, arguments)], start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
