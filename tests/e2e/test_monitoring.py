"""The dashboards' queries and the rules, on a real Prometheus that scrapes a loaded server."""

import contextlib
import json
import math
import re
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request

import pytest
import yaml

import graphkiln
from cluster import Cluster
from deployment import DEPLOY, daemon, fetch, final_finding, load_yaml, rank_report, rules
from graphkiln.v1.compiler_pb2 import CheckRanksRequest
from graphkiln.v1.traces_pb2 import ReportStartRequest
from harness import BINARY, ROOT, chain, vacant_address, wait_until
from store import Replicas

SCRAPE_SECONDS = 0.2
# Their series must be there, but only a broken disk or store, a pass or C compiler at fault, or a race
# between replicas would move them.
STAY_ZERO = re.compile(
    "failures_total|fallbacks_total|fixed_point_limit_total|store_(evictions|rejections|waits)_total"
)
# These take a crash or a full server, and test_isolation.py and test_quarantine.py move them.
MOVED_ELSEWHERE = re.compile(
    r"suspect|quarantine|lone_runs|_evictions|caller_refusals|compile_memory_(waiting|restarts|refusals)"
)


class Prometheus:
    def __init__(self, address):
        self._api = f"http://{address}/api/v1"
        self.started = time.time()

    def get(self, path, **parameters):
        try:
            with urllib.request.urlopen(f"{self._api}/{path}?{urllib.parse.urlencode(parameters)}") as page:
                return json.load(page)["data"]
        except urllib.error.HTTPError as error:
            pytest.fail(f"{parameters}: {error.read().decode()}")

    def now(self, query):
        return [float(series["value"][1]) for series in self.get("query", query=query)["result"]]

    def so_far(self, query):
        found = self.get("query_range", query=query, start=self.started, end=time.time(), step=SCRAPE_SECONDS)
        return [float(value) for series in found["result"] for _, value in series["values"]]


@contextlib.contextmanager
def scraping(server, proxy, directory):
    """The compose file's Prometheus, but quicker, and with these targets."""
    config = load_yaml(DEPLOY / "prometheus" / "prometheus.yml")
    config["global"] = dict.fromkeys(config["global"], f"{SCRAPE_SECONDS * 1000:.0f}ms")
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [server.metrics_url.split("/")[2]]
    proxies = [{"targets": [proxy.url.split("/")[2]]}]
    config["scrape_configs"].append({"job_name": "graphkiln-proxy", "static_configs": proxies})
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    flags = [f"--config.file={directory}/prometheus.yml", f"--storage.tsdb.path={directory}/data"]
    with vacant_address() as address, daemon("prometheus", *flags, f"--web.listen-address={address}"):
        wait_until(lambda: fetch(f"http://{address}/-/ready"))
        prometheus = Prometheus(address)
        # A counter's rise shows only against an earlier sample.
        wait_until(lambda: prometheus.now("up") == [1, 1])
        yield prometheus


def load(server, prometheus, token_file):
    """A little of all that the panels show."""
    client = graphkiln.Client(server.address, token_file=token_file)
    for job in range(5):  # More than there is room for.
        client.check_ranks(rank_report(str(job), 0, 2))
    client.check_ranks(CheckRanksRequest(job="4", waiting_rank=0, hold={"milliseconds": 1100}))
    # The first graph is too large for the memory cache, so its second request is a hit on disk.
    for length in (1000, 1000, 1, 2, 3):
        client.compile(chain(["Relu", "Neg"] * length).graph)
    build = graphkiln.GraphBuilder()
    result = build.op("aten::exp", build.input("x", "f32[9]"), type="f32[9]", traits=["pure"])
    client.compile(build.finish(result), kernel_target="x86-64")
    with pytest.raises(graphkiln.CompileError):
        client.compile(chain([]).graph, pipeline="absent")
    with pytest.raises(graphkiln.CredentialsError):
        graphkiln.Client(server.address).list_passes()
    for rank, op in enumerate(["all_reduce", "all_gather"]):
        client.check_ranks(rank_report("job", rank, 2, op))
    final_finding(client, "job")
    client.report_start(ReportStartRequest(result="RESULT_SERVER_HIT", seconds_saved=2), timeout=30)

    flags = ["--concurrency=8", "--duration=60", "--nodes=2000", "--graphs=8", "--cache=bypass"]
    with daemon(BINARY, "bench", "--server", server.address, "--token-file", token_file, *flags):
        wait_until(lambda: prometheus.now("count_over_time((graphkiln_queue_depth > 0)[1m:200ms]) > 4"))
    wait_until(lambda: any(prometheus.now("graphkiln_undecided_rank_checks_total")))


def lose_a_replica(cluster, proxy, replica):
    replica.process.kill()
    replica.process.wait()
    for job in range(20):
        cluster.client(proxy).compile(chain(["Relu"]).graph, module=str(job))


def substitute(query, values):
    return re.sub(r"\$(\w+)", lambda match: values[match[1]], query)


def choices(dashboard, prometheus):
    """What Grafana puts in for each variable when "All" is chosen."""
    values = {"__rate_interval": "1m", "__range": "1h"}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            found = prometheus.get(f"label/{label}/values", **{"match[]": substitute(selector, values)})
            assert found, variable["query"]
            values[variable["name"]] = f"({'|'.join(found)})"
    return values


def check_panels(dashboard, prometheus):
    values = choices(dashboard, prometheus)
    targets = [
        target for panel in dashboard["panels"] if panel["type"] != "row" for target in panel["targets"]
    ]
    assert targets
    for target in targets:
        query = substitute(target["expr"], values)
        numbers = [number for number in prometheus.so_far(query) if math.isfinite(number)]
        assert numbers, query
        assert any(numbers) or STAY_ZERO.search(query) or MOVED_ELSEWHERE.search(query), query

        shown = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        assert all(
            shown <= set(series["metric"]) for series in prometheus.get("query", query=query)["result"]
        )
        # Each variable must narrow each query that it can.
        for name in ("job", "instance"):
            assert not prometheus.so_far(substitute(target["expr"], values | {name: "absent"})), query


def check_rules(prometheus):
    states = [rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]]
    assert {rule["name"]: rule["health"] for rule in states} == dict.fromkeys(
        rules("record") | rules("alert"), "ok"
    )
    wait_until(lambda: all(any(map(math.isfinite, prometheus.so_far(name))) for name in rules("record")))
    # promtool's tests make their series up, so they cannot see a wrong name or label.
    for alert in rules("alert").values():
        for selector in re.findall(
            r"\b(?:up|(?:haproxy|process)_\w+|[\w:]*graphkiln_[\w:]+)\b(?:{.*?})?", alert["expr"]
        ):
            assert prometheus.now(selector), selector
    firing = {alert["labels"]["alertname"] for alert in prometheus.get("alerts")["alerts"]}
    assert "GraphkilnRankFault" in firing


def test_every_query_has_data(tmp_path):
    token_file = tmp_path / "token"
    token_file.write_text("tester a-token-for-the-callers-in-this-test")
    flags = ["--threads=1", "--token-file", token_file, "--memory-cache-max-bytes=10000"]
    flags += ["--record-max-bytes=2500", "--jobs-max-bytes=20000"]
    flags += ["--dump-dir", tmp_path / "dumps", "--cache-dir", tmp_path / "cache"]
    with Replicas(tmp_path) as replicas, Cluster(tmp_path) as cluster:
        store = replicas.store("--maxmemory", "100mb")
        replicas.start(store.url).send(chain(["Relu", "Neg"]))  # For a hit in the store.
        server = replicas.start(store.url, *flags)
        _, lost = (cluster.start_replica(ordinal) for ordinal in range(2))
        proxy = cluster.start_proxy()
        prometheus = replicas.enter_context(scraping(server, proxy, tmp_path))
        lose_a_replica(cluster, proxy.wait_for(2), lost)
        load(server, prometheus, token_file)
        wait_until(lambda: prometheus.now('haproxy_backend_active_servers{proxy="replicas"}') == [1])
        dashboards = sorted(DEPLOY.glob("grafana/dashboards/*.json"))
        assert dashboards
        for path in dashboards:
            check_panels(json.loads(path.read_text()), prometheus)
        check_rules(prometheus)


def test_the_metrics_page_suits_a_strict_prometheus(server):
    with urllib.request.urlopen(server.metrics_url) as page:
        # Prometheus 3 refuses a page of no known type.
        assert page.headers.get("Content-Type", "").startswith("text/plain")
        subprocess.run(["promtool", "check", "metrics"], input=page.read(), check=True)


def test_the_manual_names_every_metric(server):
    served = re.findall(r"^# TYPE graphkiln_(\w+)", fetch(server.metrics_url), re.MULTILINE)
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "metrics.md").read_text(), re.MULTILINE)
    assert sorted(re.findall(r"\w+", " ".join(cells))) == sorted(served) != []


def test_buckets_reach_the_default_limits(server):
    """Or a quantile would stop short, just when it matters."""
    limits = {
        "request_duration_seconds": 600,
        "queue_wait_seconds": 600,
        "request_size_bytes": 512 * 2**20,
        "graph_nodes": 2_000_000,
    }
    page = fetch(server.metrics_url)
    for name, limit in limits.items():
        bounds = re.findall(rf'^graphkiln_{name}_bucket.*le="(\d.*?)"', page, re.MULTILINE)
        assert max(map(float, bounds)) >= limit, name


def test_promtool_passes_the_rules():
    folder = DEPLOY / "prometheus"
    subprocess.run(["promtool", "check", "config", "prometheus.yml"], cwd=folder, check=True)
    subprocess.run(["promtool", "test", "rules", "rules_test.yml"], cwd=folder, check=True)
    cases = [
        case
        for test in load_yaml(folder / "rules_test.yml")["tests"]
        for case in test.get("alert_rule_test", [])
    ]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == set(rules("alert"))
