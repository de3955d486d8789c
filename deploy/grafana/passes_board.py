"""The dashboard of each pass's time."""

from grafana_foundation_sdk.models.dashboard import Dashboard
from panels import Sections, bars, board, buckets, label_variable, lines
from queries import (
    PERCENTILES,
    SERVER_VARIABLES,
    SERVERS,
    increase,
    percentile,
    percentiles,
    rate,
)

PIPELINES = f'{SERVERS}, pipeline=~"$pipeline"'
PASSES = f'{PIPELINES}, pass=~"$pass"'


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
