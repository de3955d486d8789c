"""The dashboard of callers' loads, memory and crashes."""

from grafana_foundation_sdk.models.dashboard import Dashboard
from panels import Panel, Sections, board, lines
from queries import (
    SERVER_VARIABLES,
    SERVERS,
    gauge,
    increase,
    rate,
    total,
)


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
