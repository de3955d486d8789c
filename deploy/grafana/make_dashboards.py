"""Writes the dashboards' JSON into the folder that it is given."""

import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import Dashboard
from panels import Panel, Sections, bars, board, buckets, label_variable, lines, number

SERVERS = 'job=~"$job", instance=~"$instance"'
PIPELINES = f'{SERVERS}, pipeline=~"$pipeline"'
PASSES = f'{PIPELINES}, pass=~"$pass"'
PERCENTILES = (50, 95, 99)
SERVER_VARIABLES = (
    label_variable("job", "graphkiln_build_info"),
    label_variable("instance", 'graphkiln_build_info{job=~"$job"}'),
)


def total(expr: str, by: str = "") -> str:
    return f"sum by ({by}) ({expr})" if by else f"sum({expr})"


def gauge(metric: str, by: str = "") -> str:
    return total(f"graphkiln_{metric}{{{SERVERS}}}", by)


def rate(metric: str, by: str = "", where: str = SERVERS) -> str:
    return total(f"rate(graphkiln_{metric}{{{where}}}[$__rate_interval])", by)


def increase(metric: str, by: str = "", where: str = SERVERS, window: str = "$__rate_interval") -> str:
    return total(f"increase(graphkiln_{metric}{{{where}}}[{window}])", by)


def percentile(percent: int, histogram: str, by: str = "", where: str = SERVERS) -> str:
    labels = f"{by}, le" if by else "le"
    return f"histogram_quantile({percent / 100}, {rate(f'{histogram}_bucket', labels, where)})"


def percentiles(histogram: str) -> dict[str, str]:
    return {f"p{percent}": percentile(percent, histogram) for percent in PERCENTILES}


def share(counter: str, matcher: str) -> str:
    return f"{rate(counter, where=f'{SERVERS}, {matcher}')} / {rate(counter)}"


def passes() -> Dashboard:
    histogram = "pass_duration_seconds"
    seconds, runs = f"{histogram}_sum", f"{histogram}_count"
    seconds_in_range = increase(seconds, "pass", PASSES, "$__range")
    runs_in_range = increase(runs, "pass", PASSES, "$__range")
    variables = [
        *SERVER_VARIABLES,
        label_variable("pipeline", f"graphkiln_{runs}{{{SERVERS}}}"),
        label_variable("pass", f"graphkiln_{runs}{{{PIPELINES}}}"),
    ]
    latency = [
        lines(
            f"p{percent} by pass",
            "The time of one run of a pass.",
            "s",
            {"{{pass}}": percentile(percent, histogram, "pass", PASSES)},
        )
        for percent in PERCENTILES
    ]
    spread = buckets(
        "Runs by duration",
        "Runs a second of the chosen passes, in each bucket.",
        "s",
        rate(f"{histogram}_bucket", "le", PASSES),
    )
    shares = lines(
        "Share of time",
        "Each pass's part of the time that the chosen pipelines spend in all passes.",
        "percentunit",
        {"{{pass}}": f"{rate(seconds, 'pass', PASSES)} / scalar({rate(seconds, where=PIPELINES)})"},
        stacked=True,
    )
    slowest = bars(
        "Slowest passes",
        "The mean time of one run, over the whole time range.",
        "s",
        f"topk(8, {seconds_in_range} / ({runs_in_range} > 0))",
        "{{pass}}",
    )
    frequency = lines(
        "Runs",
        "A pipeline that goes to a fixed point runs each pass once in every round.",
        "ops",
        {"{{pass}}": rate(runs, "pass", PASSES)},
    )
    limits = lines(
        "Fixed-point limits hit",
        "Compiles whose passes were still changing the graph in the last round.",
        "short",
        {"{{pipeline}}": increase("fixed_point_limit_total", "pipeline", PIPELINES)},
    )
    planning = lines(
        "Planning",
        "The time to make and check one plan, after the passes.",
        "s",
        percentiles("plan_duration_seconds"),
    )
    sections: Sections = {
        "Latency": [latency, [spread, planning]],
        "Where the time goes": [[shares, slowest], [frequency, limits]],
    }
    return board("passes", variables, sections)


def shared_store() -> list[list[Panel]]:
    def of_store(metric: str) -> str:
        return f"max(graphkiln_store_{metric}{{{SERVERS}}})"

    state: list[Panel] = [
        lines(
            "In use",
            "At 0 a server compiles for itself, and hears of no purge.",
            "short",
            {"{{instance}}": gauge("store_up", "instance")},
        ),
        lines(
            "Round trip",
            "The mean of those that requests make.",
            "s",
            {"mean": f"{rate('store_exchange_seconds_total')} / {rate('store_exchanges_total')}"},
        ),
        lines(
            "Store size",
            "As the store reports it. A limit of 0 is none.",
            "bytes",
            {"used": of_store("size_bytes"), "limit": of_store("max_bytes")},
        ),
    ]
    traffic: list[Panel] = [
        lines(
            "Entries",
            "Results, kernels and traces. A wait is for another replica's compile.",
            "ops",
            {name: rate(f"store_{name}_total") for name in ("hits", "writes", "waits")},
        ),
        lines(
            "Store evictions",
            "Keys of all callers. If they are many, the store is too small.",
            "ops",
            {"evicted": f"max(rate(graphkiln_store_evictions_total{{{SERVERS}}}[$__rate_interval]))"},
        ),
        lines(
            "Store faults",
            "Each costs a compile at most.",
            "ops",
            {
                "away or late": rate("store_failures_total"),
                "full": rate("store_write_failures_total"),
                "wrong seal": rate("store_rejections_total"),
            },
        ),
    ]
    return [state, traffic]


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


def service() -> Dashboard:
    reuse = share("cache_requests_total", 'result!="miss"')
    now = [
        number("Ready", "Servers that take compiles.", "short", gauge("ready")),
        number("Requests", "Compile requests, however they ended.", "reqps", rate("requests_total")),
        number("Reused", "Requests that needed no compile of their own.", "percentunit", reuse),
        number("Versions", "What the servers run.", "short", gauge("build_info", "version"), "{{version}}"),
    ]
    traffic = [
        lines(
            "Requests by server",
            "All of a job's requests go to one server, so shares are uneven.",
            "reqps",
            {"{{instance}}": rate("requests_total", "instance")},
            stacked=True,
        ),
        lines(
            "Errors",
            "Clients retry unavailable, and resource_exhausted from a full queue.",
            "reqps",
            {"{{status}}": rate("requests_total", "status", f'{SERVERS}, status!="ok"')},
        ),
        lines(
            "Denied calls",
            "Calls of any kind with no good credential, or with too weak a one.",
            "reqps",
            {"{{status}}": rate("denied_calls_total", "status")},
        ),
    ]
    sizes = [
        lines("Duration", "Without the wait in the queue.", "s", percentiles("request_duration_seconds")),
        lines("Request size", "Weights do not travel.", "bytes", percentiles("request_size_bytes")),
        lines(
            "Mean graph size",
            "Nodes, before and after the passes.",
            "short",
            {"{{stage}}": f"{rate('graph_nodes_sum', 'stage')} / {rate('graph_nodes_count', 'stage')}"},
        ),
    ]
    queue = [
        lines("Wait", "From admission until a thread is free.", "s", percentiles("queue_wait_seconds")),
        lines(
            "Depth",
            "Waiting requests, as a part of --max-queue.",
            "percentunit",
            {"{{instance}}": f"{gauge('queue_depth', 'instance')} / {gauge('queue_max_depth', 'instance')}"},
        ),
        lines(
            "Size",
            "Waiting requests' bytes, which --max-queue-bytes bounds.",
            "bytes",
            {"{{instance}}": gauge("queue_size_bytes", "instance")},
        ),
        lines(
            "Busy threads",
            "As a part of --threads, at each scrape. Kernels' helpers can take it past the whole.",
            "percentunit",
            {"{{instance}}": f"{gauge('busy_threads', 'instance')} / {gauge('threads', 'instance')}"},
        ),
    ]
    cache = [
        lines(
            "Results",
            "merged: the request came while an equal one was being compiled.",
            "reqps",
            {"{{result}}": rate("cache_requests_total", "result")},
            stacked=True,
        ),
        lines(
            "Misses by reason",
            "Why a request had to be compiled.",
            "reqps",
            {"{{reason}}": rate("cache_misses_total", "reason")},
            stacked=True,
        ),
        lines(
            "Disk",
            "Hits that memory could not answer, and results that could not be stored.",
            "ops",
            {"hits": rate("disk_cache_hits_total"), "failed writes": rate("disk_cache_write_failures_total")},
        ),
        lines(
            "Cache size",
            "Of all chosen servers together.",
            "bytes",
            {"memory": gauge("memory_cache_size_bytes"), "disk": gauge("disk_cache_size_bytes")},
        ),
    ]
    restarts: list[Panel] = [
        lines(
            "Stored traces",
            "Jobs' graphs. A hit needs no tracing, and an unstored graph is traced at every start.",
            "ops",
            {"{{result}}": rate("trace_lookups_total", "result")},
            stacked=True,
        ),
        number(
            "Time saved",
            "What hits saved all ranks together in the chosen range, as jobs report it.",
            "s",
            increase("trace_saved_seconds_total", window="$__range"),
        ),
    ]
    kernels = [
        lines(
            "Kernels",
            "Each graph's distinct kernels. Where one fails, its ops stay unfused.",
            "ops",
            {"{{result}}": rate("kernels_total", "result")},
            stacked=True,
        ),
        lines(
            "Fallbacks",
            "Compiles that left ops unfused after a fault.",
            "short",
            {"{{instance}}": increase("fusion_fallbacks_total", "instance")},
        ),
    ]
    recorder = [
        lines(
            "Records", "Execution orders in memory.", "short", {"{{instance}}": gauge("records", "instance")}
        ),
        lines(
            "Dumps",
            "Records, rank reports, saved graphs and reproducers.",
            "ops",
            {"written": rate("dumps_total"), "failed": rate("dump_failures_total")},
        ),
        lines(
            "Recorder size",
            "Of all chosen servers together.",
            "bytes",
            {"memory": gauge("records_size_bytes"), "disk": gauge("dump_directory_size_bytes")},
        ),
        lines(
            "Evicted records",
            "From memory and from disk. early: less than an hour old, and if in memory, never exported.",
            "short",
            {
                "{{kind}}, {{timing}}": increase(
                    "job_evictions_total", "kind, timing", f'{SERVERS}, kind!="report"'
                )
            },
        ),
    ]
    ranks = [
        lines(
            "Verdicts",
            "Every answer to a rank. Most hear undecided while others have yet to report.",
            "reqps",
            {"{{finding}}": rate("rank_verdicts_total", "finding")},
        ),
        lines(
            "Faults",
            "Jobs whose collectives cannot complete. Each job counts once.",
            "short",
            {"{{finding}}": increase("rank_faults_total", "finding")},
        ),
        lines("Jobs", "Jobs whose reports are held.", "short", {"{{instance}}": gauge("jobs", "instance")}),
        lines(
            "Reports' size",
            "Past --jobs-max-bytes, reports are evicted.",
            "bytes",
            {"{{instance}}": gauge("jobs_size_bytes", "instance")},
        ),
        lines(
            "Evicted reports",
            "early: a verdict may have needed it.",
            "short",
            {"{{timing}}": increase("job_evictions_total", "timing", f'{SERVERS}, kind="report"')},
        ),
        lines(
            "Undecided checks",
            "Times that a job's ranks stopped waiting, and went on unchecked.",
            "short",
            {"{{instance}}": increase("undecided_rank_checks_total", "instance")},
        ),
        lines(
            "Waiting ranks",
            "Calls that are held open for a verdict, up to --max-held-calls.",
            "short",
            {"{{instance}}": gauge("held_rank_calls", "instance")},
        ),
        lines(
            "Judging",
            "As a part of one core. A job takes at most a fifth.",
            "percentunit",
            {"{{instance}}": rate("rank_judging_seconds_total", "instance")},
        ),
    ]
    process = [
        lines(
            "CPU",
            "Cores in use.",
            "short",
            {"{{instance}}": f"rate(process_cpu_seconds_total{{{SERVERS}}}[$__rate_interval])"},
        ),
        lines(
            "Memory", "Resident.", "bytes", {"{{instance}}": f"process_resident_memory_bytes{{{SERVERS}}}"}
        ),
        lines(
            "File descriptors",
            "As a part of the limit. Each connection takes one.",
            "percentunit",
            {"{{instance}}": f"process_open_fds{{{SERVERS}}} / process_max_fds{{{SERVERS}}}"},
        ),
    ]
    sections: Sections = {
        "Now": [now],
        "Requests": [traffic, sizes],
        "Queue": [queue],
        "Cache": [cache],
        "Shared store": shared_store(),
        "Jobs' starts": [restarts],
        "Kernels": [kernels],
        "Flight recorder": [recorder],
        "Ranks": [ranks],
        "Process": [process],
    }
    return board("service", SERVER_VARIABLES, sections)


def isolation() -> Dashboard:
    def by_caller(title: str, about: str, unit: str, expr: str) -> Panel:
        return lines(title, about, unit, {"{{caller}}": expr}, stacked=True)

    named = f'{SERVERS}, caller!=""'
    load = [
        by_caller("Requests", "Compile requests.", "reqps", rate("caller_requests_total", "caller", named)),
        by_caller(
            "Threads",
            "Compile threads that each held, counted as its compiles end.",
            "short",
            rate("caller_thread_seconds_total", "caller", named),
        ),
        by_caller(
            "Waiting",
            "Requests in the queue.",
            "short",
            total(f"graphkiln_caller_queue_depth{{{named}}}", "caller"),
        ),
        by_caller(
            "Refused",
            "Requests that found no room, which clients try again.",
            "reqps",
            rate("caller_refusals_total", "caller", named),
        ),
    ]
    cache = [
        by_caller(
            f"Results {place}",
            "Whoever holds the most loses some when room is needed.",
            "bytes",
            total(f"graphkiln_caller_{tier}_cache_size_bytes{{{named}}}", "caller"),
        )
        for tier, place in (("memory", "in memory"), ("disk", "on disk"))
    ]
    evictions = {tier: rate(f"{tier}_cache_evictions_total") for tier in ("memory", "disk")}
    cache.append(lines("Evictions", "Results that went for want of room.", "ops", evictions))
    leased, budget = (gauge(f"compile_memory_{part}_bytes", "instance") for part in ("leased", "max"))
    memory = [
        lines(
            "Leased",
            "As a part of the memory for compiles.",
            "percentunit",
            {"{{instance}}": f"{leased} / {budget}"},
        ),
        lines(
            "Waiting for memory",
            "Compiles that hold a thread meanwhile.",
            "short",
            {"{{instance}}": gauge("compile_memory_waiting", "instance")},
        ),
        lines(
            "Over their lease",
            "A compile starts again if others hold the memory, and is refused if it can never fit.",
            "short",
            {
                "started again": increase("compile_memory_restarts_total"),
                "refused": increase("compile_memory_refusals_total"),
            },
        ),
    ]
    crashes = [
        lines(
            "Requests",
            "A suspect was in flight at a crash. One that then crashes alone is in quarantine for a day.",
            "short",
            {"suspect": gauge("suspect_requests"), "in quarantine": gauge("quarantined_requests")},
        ),
        lines(
            "What became of them",
            "No other compile runs beside a suspect.",
            "short",
            {"ran alone": increase("lone_runs_total"), "refused": increase("quarantine_refusals_total")},
        ),
    ]
    sections: Sections = {"Named callers": [load], "Cache": [cache], "Memory": [memory], "Crashes": [crashes]}
    return board("isolation", SERVER_VARIABLES, sections)


if __name__ == "__main__":
    encoder = JSONEncoder(indent=1, sort_keys=True)
    for make in (passes, proxies, service, isolation):
        Path(sys.argv[1], f"{make.__name__}.json").write_text(encoder.encode(make()) + "\n")
