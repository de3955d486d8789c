"""The part of a report that shows the whole step."""

import html
import re
from collections.abc import Sequence
from pathlib import Path

from graphkiln.pytorch.memory.course import Visit
from graphkiln.pytorch.memory.mix import Moment
from graphkiln.pytorch.memory.plans import Plan

_PLACE = re.compile("(?<=<!--step-->).*?(?=<!--/step-->)", re.DOTALL)
_COLUMNS = ("graph", "source", "sizes", "saves", "forward peak", "backward peak", "recomputes")
_WIDTH, _HEIGHT = 1000, 160


def write_step(
    visits: Sequence[Visit],
    plans: Sequence[Plan],
    moments: Sequence[Moment],
    heights: Sequence[int],
    budget: int,
) -> None:
    """Into each graph's page, when the step has run a plan that none has shown."""
    latest = {graph: plan for (graph, _), plan in zip(visits, plans, strict=True) if graph.terms.page}
    if all(plan.is_reported for (graph, _), plan in zip(visits, plans, strict=True) if graph in latest):
        return
    header = "".join(f"<th>{name}</th>" for name in _COLUMNS)
    rows = "".join(map(_row, range(1, len(plans) + 1), visits, plans))
    section = (
        f'<section id="step" style="grid-column: 1 / -1"><h2>The whole step</h2>'
        f"<p>Its peak is {_mib(max(heights))}, within a budget of {_mib(budget)}. Each bar is one pass of "
        f"one graph, or the code between two, and its darker part is what that pass holds itself.</p>"
        f"{_chart(visits, plans, moments, heights, budget)}"
        f'<table id="step-graphs"><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table></section>'
    )
    for graph, plan in latest.items():
        graph.write_page(plan)
        page = Path(graph.terms.page)
        page.write_text(_PLACE.sub(lambda _: section, page.read_text("utf-8"), count=1), "utf-8")
    for plan in plans:
        plan.is_reported = True


def _mib(count: int) -> str:
    return f"{count / 2**20:.1f} MiB"


def _row(number: int, visit: Visit, plan: Plan) -> str:
    needs, sizes = plan.needs(visit.sizes), ", ".join(map(str, visit.sizes))
    figures = map(_mib, (needs.saved, needs.forward, needs.backward))
    cells = (str(number), visit.graph.terms.source, sizes, *figures, f"{plan.recomputed_share:.0%} more time")
    return f"<tr>{''.join(f'<td>{html.escape(cell)}</td>' for cell in cells)}</tr>"


def _chart(
    visits: Sequence[Visit],
    plans: Sequence[Plan],
    moments: Sequence[Moment],
    heights: Sequence[int],
    budget: int,
) -> str:
    width, scale = _WIDTH / len(moments), _HEIGHT / max(min(budget, 2 * max(heights)), *heights, 1)
    bars = []
    for at, (moment, height) in enumerate(zip(moments, heights, strict=True)):
        name, own = "between graphs", 0
        if (call := moment.call) is not None:
            name = f"graph {call + 1}, {'forward' if moment.phase == 'forward' else 'backward'}"
            own = getattr(plans[call].needs(visits[call].sizes), moment.phase)
        box = f'x="{at * width:.1f}" y="{_HEIGHT - height * scale:.1f}" width="{0.9 * width:.1f}"'
        bars.append(
            f"<g><title>{name}: {_mib(height)}</title>"
            f'<rect {box} height="{height * scale:.1f}" fill="#9bb8d9"/>'
            f'<rect {box} height="{own * scale:.1f}" fill="#3b6ea5"/></g>'
        )
    level = f"{_HEIGHT - budget * scale:.1f}"
    line = f'<line x2="{_WIDTH}" y1="{level}" y2="{level}" stroke="#c0392b" stroke-dasharray="6 4"/>'
    frame = f'viewBox="0 -2 {_WIDTH} {_HEIGHT + 2}" role="img" aria-label="Memory over the step"'
    return f"<svg {frame}>{''.join(bars)}{line}</svg>"
