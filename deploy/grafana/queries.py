"""The PromQL that the dashboards share."""

from panels import label_variable

SERVERS = 'job=~"$job", instance=~"$instance"'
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
