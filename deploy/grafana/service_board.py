"""The dashboard of the service and its shared store."""

from grafana_foundation_sdk.models.dashboard import Dashboard
from panels import Panel, Sections, board, lines, number
from queries import (
    SERVER_VARIABLES,
    SERVERS,
    gauge,
    increase,
    percentiles,
    rate,
    share,
)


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
            "If they are many, the store is too small. Those by the store itself ignore callers' shares.",
            "ops",
            {
                "by replicas": rate("store_share_evictions_total"),
                "by the store": f"max(rate(graphkiln_store_evictions_total{{{SERVERS}}}[$__rate_interval]))",
            },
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
