"""The kinds of panel and variable that the dashboards use, on Grafana's own typed builders."""

import string
from collections.abc import Mapping, Sequence
from typing import TypeVar

from grafana_foundation_sdk.builders import bargauge, common, dashboard, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as common_model
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

# Rows of panels, by title. A row's panels share its width.
Panel = bargauge.Panel | heatmap.Panel | stat.Panel | timeseries.Panel
Sections = Mapping[str, Sequence[Sequence[Panel]]]
_Panel = TypeVar("_Panel", bargauge.Panel, heatmap.Panel, stat.Panel, timeseries.Panel)

_DATASOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
_GRID_WIDTH = 24


def lines(
    title: str, about: str, unit: str, by_legend: Mapping[str, str], *, stacked: bool = False
) -> timeseries.Panel:
    queries = [_query(expr).range().legend_format(legend) for legend, expr in by_legend.items()]
    stacking = common_model.StackingMode.NORMAL if stacked else common_model.StackingMode.NONE
    tooltip = common.VizTooltipOptions().mode(common_model.TooltipDisplayMode.MULTI)
    return (
        _filled(timeseries.Panel(), title, about, queries)
        .unit(unit)
        .min(0)
        .fill_opacity(50 if stacked else 0)
        .stacking(common.StackingConfig().mode(stacking))
        .legend(common.VizLegendOptions().show_legend(True))
        .tooltip(tooltip.sort(common_model.SortOrder.DESCENDING))
    )


def number(title: str, about: str, unit: str, expr: str, legend: str = "") -> stat.Panel:
    return (
        _filled(stat.Panel(), title, about, [_query(expr).instant().legend_format(legend)])
        .unit(unit)
        .height(4)
        .color_mode(common_model.BigValueColorMode.NONE)
        .graph_mode(common_model.BigValueGraphMode.NONE)
        .text_mode(common_model.BigValueTextMode.NAME if legend else common_model.BigValueTextMode.VALUE)
        .reduce_options(_latest())
    )


def bars(title: str, about: str, unit: str, expr: str, legend: str) -> bargauge.Panel:
    return (
        _filled(bargauge.Panel(), title, about, [_query(expr).instant().legend_format(legend)])
        .unit(unit)
        .min(0)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("blue"))
        .orientation(common_model.VizOrientation.HORIZONTAL)
        .reduce_options(_latest())
    )


def buckets(title: str, about: str, unit: str, expr: str) -> heatmap.Panel:
    query = _query(expr).range().format(PromQueryFormat.HEATMAP).legend_format("{{le}}")
    colors = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges").steps(64)
    return (
        _filled(heatmap.Panel(), title, about, [query])
        .max_data_points(100)
        .calculate(False)
        .unit("ops")
        .color(colors.fill("orange").exponent(0.5))
        .y_axis(heatmap.YAxisConfig().unit(unit))
        .mode(common_model.TooltipDisplayMode.SINGLE)
    )


def label_variable(label: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .datasource(_DATASOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .current(model.VariableOption(text="All", value="$__all"))
    )


def board(name: str, variables: Sequence[dashboard.QueryVariable], sections: Sections) -> model.Dashboard:
    others = dashboard.DashboardLink("graphkiln").type(model.DashboardLinkType.DASHBOARDS).tags(["graphkiln"])
    result = (
        dashboard.Dashboard(f"graphkiln: {name}")
        .uid(f"graphkiln-{name}")
        .tags(["graphkiln"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .variables([dashboard.DatasourceVariable("datasource").type("prometheus"), *variables])
    )
    for title, rows in sections.items():
        result.with_row(dashboard.Row(title))
        for row in rows:
            for panel in row:
                result.with_panel(panel.span(_GRID_WIDTH // len(row)))
    built = result.build()
    for serial, placed in enumerate(built.panels or [], start=1):
        placed.id_val = serial
    return built


def _query(expr: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(_DATASOURCE).expr(expr)


def _latest() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def _filled(panel: _Panel, title: str, about: str, queries: Sequence[prometheus.Dataquery]) -> _Panel:
    for letter, query in zip(string.ascii_uppercase, queries, strict=False):
        panel.with_target(query.ref_id(letter))
    return panel.title(title).description(about).datasource(_DATASOURCE).height(8)
