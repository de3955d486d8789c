"""What the files in deploy/ must agree on. deploy/check-manifests holds them against their own tools."""

import collections
import json
import os
import re
import subprocess
import sys

from deployment import DEPLOY, KUBERNETES, container, daemon, load_yaml, manifest, rules
from harness import ROOT, Server, chain, run, vacant_address, wait_until

DOCKERFILE = (ROOT / "Dockerfile").read_text()
IMAGE_ENVIRONMENT = dict(re.findall(r"(GRAPHKILN_\w+)=(\S+)", DOCKERFILE))
IMAGE_VOLUMES = set(re.findall(r'"(/.*?)"', re.search("^VOLUME .*", DOCKERFILE, re.MULTILINE)[0]))
SERVE_CONF = dict(re.findall(r"^([\w-]+) = (.*)", (KUBERNETES / "serve.conf").read_text(), re.MULTILINE))


def gibibytes(text):
    return int(re.fullmatch(r"(\d+)GiB?", text)[1])


def test_generated_files_are_current(tmp_path):
    subprocess.run([sys.executable, "-B", DEPLOY / "grafana" / "make_dashboards.py", tmp_path], check=True)
    made, kept = (
        {path.name: path.read_text() for path in folder.iterdir()}
        for folder in (tmp_path, DEPLOY / "grafana" / "dashboards")
    )
    assert made == kept, "run deploy/generate"
    wrapped = load_yaml(DEPLOY / "kubernetes" / "monitoring" / "prometheus-rule.yaml")
    assert wrapped["spec"] == load_yaml(DEPLOY / "prometheus" / "rules.yml"), "run deploy/generate"
    (config_map,) = load_yaml(DEPLOY / "grafana" / "kustomization.yaml")["configMapGenerator"]
    assert {entry.rpartition("/")[2] for entry in config_map["files"]} == set(made)


def test_panels_fill_each_line_of_grafanas_grid():
    for path in (DEPLOY / "grafana" / "dashboards").iterdir():
        widths = collections.Counter()
        for panel in json.loads(path.read_text())["panels"]:
            widths[panel["gridPos"]["y"]] += panel["gridPos"]["w"]
        assert set(widths.values()) == {24}, path.name


def test_every_alert_has_its_paragraph_in_the_runbook():
    runbook = (ROOT / "docs" / "runbook.md").read_text()
    assert re.findall(r"^## (\w+)\n\n[^#\n]", runbook, re.MULTILINE) == list(rules("alert"))
    for name, alert in rules("alert").items():
        assert alert["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"


def test_the_server_reads_every_variable_that_is_set_for_it():
    service = load_yaml(DEPLOY / "compose.yaml")["services"]["graphkiln"]
    in_pod = [item["name"] for item in container("StatefulSet", "graphkiln")["env"]]
    known = set(re.findall(r"GRAPHKILN_\w+", run("serve", "--help").stdout + run("purge", "--help").stdout))
    assert IMAGE_ENVIRONMENT
    assert {*IMAGE_ENVIRONMENT, *service["environment"], *in_pod} <= known


def test_nothing_is_open_by_default():
    assert not any("UNAUTHENTICATED" in name for name in IMAGE_ENVIRONMENT)
    assert "allow-unauthenticated" not in SERVE_CONF
    services = load_yaml(DEPLOY / "compose.yaml")["services"].values()
    assert {port.split(":")[0] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


def test_the_store_gets_neither_the_seal_nor_the_services_key():
    volumes = manifest("Deployment", "graphkiln-store")["spec"]["template"]["spec"]["volumes"]
    assert [volume["secret"]["secretName"] for volume in volumes if "secret" in volume] == ["graphkiln-store"]
    in_compose = load_yaml(DEPLOY / "compose.yaml")["services"]["store"]["volumes"]
    assert [volume.split(":")[0] for volume in in_compose] == ["password"]


def test_the_compose_files_commands_give_the_server_its_store(tmp_path):
    services = load_yaml(DEPLOY / "compose.yaml")["services"]
    for volume in ("store", "seal"):
        (tmp_path / volume).mkdir()
    with vacant_address() as address:
        here = {
            "$$": "$",
            "/etc/graphkiln": str(tmp_path),
            "store:6379": address,
            "port 6379": f"bind 127.0.0.1\nport {address.split(':')[1]}",
            "valkey-server": "redis-server",
        }

        def moved(text):
            return re.sub("|".join(map(re.escape, here)), lambda match: here[match[0]], text)

        subprocess.run(list(map(moved, services["secrets"]["entrypoint"])), check=True)
        variables = {name: moved(value) for name, value in services["graphkiln"]["environment"].items()}
        with (
            daemon(*map(moved, services["store"]["entrypoint"]), cwd=tmp_path),
            Server("--cache-timeout-ms=20000", env=os.environ | variables) as server,
        ):
            wait_until(lambda: server.metrics()["graphkiln_store_up"])
            server.send(chain(["Relu"]))
            assert server.metrics()["graphkiln_store_writes_total"] == 1


def test_the_images_volumes_are_mounted():
    """Or the runtime gives each one a volume that dies with the container."""
    in_compose = load_yaml(DEPLOY / "compose.yaml")["services"]["graphkiln"]["volumes"]
    assert {volume.split(":")[1] for volume in in_compose if not volume.endswith(":ro")} == IMAGE_VOLUMES
    mounts = {
        mount["name"]: mount["mountPath"] for mount in container("StatefulSet", "graphkiln")["volumeMounts"]
    }
    claims = manifest("StatefulSet", "graphkiln")["spec"]["volumeClaimTemplates"]
    sizes = {
        mounts[claim["metadata"]["name"]]: claim["spec"]["resources"]["requests"]["storage"]
        for claim in claims
    }
    assert set(sizes) == IMAGE_VOLUMES
    for kind in ("cache", "dump"):
        volume = IMAGE_ENVIRONMENT[f"GRAPHKILN_SERVE_{kind.upper()}_DIR"].rpartition("/")[0]
        assert gibibytes(SERVE_CONF[f"{kind}-max-bytes"]) < gibibytes(sizes[volume])


def test_the_proxy_has_a_line_for_every_pod():
    config = (KUBERNETES / "haproxy.cfg").read_text()
    replicas = manifest("StatefulSet", "graphkiln")
    most = manifest("HorizontalPodAutoscaler", "graphkiln")["spec"]["maxReplicas"]
    lines = re.findall(r'^ *server \S+ "([\w-]+)\.\${REPLICA_DOMAIN}.* id (\d+)$', config, re.MULTILINE)
    assert lines == [(f"{replicas['metadata']['name']}-{n}", str(n + 1)) for n in range(most)]
    environment = {
        item["name"]: item.get("value") for item in container("Deployment", "graphkiln-proxy")["env"]
    }
    service = manifest("Service", environment["REPLICA_DOMAIN"].split(".")[0])
    assert service["metadata"]["name"] == replicas["spec"]["serviceName"]
    assert service["spec"]["selector"] == replicas["spec"]["template"]["metadata"]["labels"]
