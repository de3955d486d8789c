"""`graphkiln report`: the page in a real browser, and the trace."""

import collections
import itertools
import json

import onnx
from onnx import helper

import graphkiln
from browser import visit
from harness import BINARY, EXAMPLE, run, run_json

HOSTILE = [
    "</script><script>console.log('ran')</script>",
    "<!--<script>",
    "<img src=x onerror=\"console.log('ran')\">",
    "{{data}} ${console.log('ran')} \\u003c \u2028 &lt; \"'`",
    "__proto__",
]


def save_chain(path, names):
    values = ["x", *names]
    ops = itertools.cycle(["Sin", "Softmax"])
    nodes = [helper.make_node(next(ops), [a], [b], name=b) for a, b in itertools.pairwise(values)]
    x, y = (helper.make_tensor_value_info(values[i], onnx.TensorProto.FLOAT, [256]) for i in (0, -1))
    graph = helper.make_graph(nodes, "chain", [x], [y])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def test_the_page_shows_the_plan(server, tmp_path):
    flags = ["--bound=batch=8", "--streams=2", "--server", server.address]
    summary = run_json("compile", EXAMPLE, "-o", tmp_path / "out.onnx", *flags)["plan"]["summary"]
    run("report", EXAMPLE, "-o", tmp_path / "page.html", *flags)
    seen = visit(
        tmp_path / "page.html",
        """
        const colours = ["memory", "arena", "streams", "graph"].map((id) => new Set(pixels(id)).size);
        const marks = () => ["arena", "streams", "graph"].map(highlighted);
        const look = () => [boxes.length, text("graph-status").split("; ")[1] ?? "", ...marks()];
        const states = [look()];
        for (const act of [() => type("SOFTMAX"), pressEnter, () => byId("collapse").click()]) {
          act();
          states.push(look());
        }
        const alive = tensors.filter((each) => each.first <= peakStep && peakStep <= each.last);
        return { colours, states, figures: text("figures"), passes: rows("passes"), layers: rows("by-layer"),
                 alive: alive.reduce((sum, each) => sum + each.bytes, 0), labels: boxes.map(labelOf),
                 fetched: performance.getEntriesByType("resource").length };
        """,
    )
    assert min(seen["colours"]) > 10
    assert seen["figures"].startswith(f"peak{summary['peak_bytes'] / 1024:.1f} KiB")
    assert seen["alive"] == summary["peak_bytes"]
    assert seen["passes"]
    assert seen["layers"]
    assert seen["fetched"] == 0
    assert any(label.endswith("* \N{MULTIPLICATION SIGN} 2") for label in seen["labels"])
    at_first, searched, opened, collapsed = seen["states"]
    assert at_first[1:] == ["", False, False, False]
    assert searched[1:] == ["2 match", True, True, True]
    assert at_first[0] == searched[0] == collapsed[0] < opened[0]


def test_hostile_names_stay_text(tmp_path):
    source = save_chain(tmp_path / "<b onclick=x>&amp;{{data}}.onnx", HOSTILE)
    run("report", source, "-o", tmp_path / "page.html", "--trace", tmp_path / "trace.json")
    seen = visit(
        tmp_path / "page.html",
        """
        const aliveAt = (step) => (listAlive(step.index), rows("by-tensor").map(([name]) => name));
        const names = steps.flatMap(aliveAt);
        return { names, title: text("title"), added: document.querySelectorAll("img, b").length };
        """,
    )
    assert (set(seen["names"]), seen["title"], seen["added"]) == (
        set(HOSTILE),
        f"graphkiln: {source.stem}",
        0,
    )
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["args"]["node"] for event in events if event["ph"] == "X"] == HOSTILE


def test_fifty_thousand_nodes(tmp_path):
    source = save_chain(tmp_path / "deep.onnx", [f"/layers.{i // 50}/op{i}" for i in range(50_000)])
    run("report", source, "-o", tmp_path / "page.html")
    script = """
        const before = [text("graph-status"), document.querySelectorAll("*").length < 500];
        type("op49999");
        pressEnter();
        return [...before, text("graph-status"), highlighted("graph")];
    """
    expected = ["50000 steps in 1 boxes", True, "50000 steps in 1049 boxes; 1 match", True]
    assert visit(tmp_path / "page.html", script) == expected


def test_a_graph_with_no_steps(tmp_path):
    run("report", save_chain(tmp_path / "empty.onnx", []), "-o", tmp_path / "page.html")
    assert visit(tmp_path / "page.html", 'return text("graph-status")') == "0 steps in 0 boxes"


def test_the_trace_has_each_step_on_its_stream(server, tmp_path):
    client, options = graphkiln.Client(server.address, binary=BINARY), {"bounds": {"batch": 8}, "streams": 3}
    client.report(EXAMPLE, tmp_path / "page.html", trace=tmp_path / "trace.json", **options)
    plan = client.compile_onnx(EXAMPLE, tmp_path / "out.onnx", **options).result.plan
    events = collections.defaultdict(list)
    for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]:
        events[event["ph"]].append(event)
    assert max(event["args"]["bytes"] for event in events["C"]) == plan.summary.peak_bytes
    ends = {}
    for event in events["X"]:
        assert event["ts"] >= ends.get(event["tid"], 0) - 1e-6
        ends[event["tid"]] = event["ts"] + event["dur"]
    assert len(ends) > 1
    assert round(1000 * max(ends.values())) == plan.summary.estimated_nanoseconds
    assert 0 < len(events["s"]) == len(events["f"])
