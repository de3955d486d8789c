"""The dashboard of the proxies."""

from grafana_foundation_sdk.models.dashboard import Dashboard
from panels import Panel, board, label_variable, lines
from queries import (
    SERVERS,
    total,
)


def proxies() -> Dashboard:
    replicas = f'{SERVERS}, proxy="replicas"'

    def by_replica(counter: str) -> dict[str, str]:
        rise = f"increase(haproxy_server_{counter}{{{replicas}}}[$__rate_interval])"
        return {"{{server}}": total(rise, "server")}

    connections = (f"haproxy_process_{which}_connections{{{SERVERS}}}" for which in ("current", "max"))
    state: list[Panel] = [
        lines(
            "Replicas in use",
            "Where proxies differ, a job's ranks may not meet.",
            "short",
            {"{{instance}}": f"haproxy_backend_active_servers{{{replicas}}}"},
        ),
        lines(
            "Connections",
            "As a part of MAX_CONNECTIONS. Each rank holds one.",
            "percentunit",
            {"{{instance}}": " / ".join(connections)},
        ),
    ]
    faults: list[Panel] = [
        lines("Drops", "Each breaks the replica's calls.", "short", by_replica("check_up_down_total")),
        lines("Failed checks", "15 in a row drop a replica.", "short", by_replica("check_failures_total")),
        lines(
            "Calls sent elsewhere",
            "The proxy could not connect to their job's replica.",
            "short",
            by_replica("redispatch_warnings_total"),
        ),
    ]
    variables = [
        label_variable("job", "haproxy_process_max_connections"),
        label_variable("instance", 'haproxy_process_max_connections{job=~"$job"}'),
    ]
    return board("proxies", variables, {"Proxies": [state], "Dropped replicas": [faults]})
