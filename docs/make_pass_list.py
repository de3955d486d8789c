"""Turns `graphkiln passes --json`, on standard input, into pass-list.md."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any


def print_table(heading: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n{heading}\n")
    for row in [columns, ["---"] * len(columns), *rows]:
        print("|", " | ".join(cell.replace("|", r"\|") for cell in row), "|")


def named(entry: Any) -> list[str]:
    return [f"`{entry['name']}`", entry["summary"].replace("*", r"\*")]


def row_for(rewrite: Any) -> list[str]:
    pattern = " ".join(rewrite["pattern"].split())
    opset = str(rewrite["first_opset"] or "")
    return [f"`{rewrite['name']}`", f"`{pattern}`", opset, "yes" if rewrite["changes_rounding"] else ""]


def main() -> None:
    listed = json.load(sys.stdin)
    print("# The list of passes\n")
    print("`./run generate` writes this page from the registry. [Passes](passes.md) explains their use.")
    pipelines = [
        [*named(each), "all" if len(each["passes"]) == len(listed["passes"]) else ", ".join(each["passes"])]
        for each in listed["pipelines"]
    ]
    print_table("## Pipelines", ["pipeline", "what it does", "passes"], pipelines)
    print_table("## Passes, in order", ["pass", "what it does"], map(named, listed["passes"]))
    print_table("## Kernel passes, in order", ["pass", "what it does"], map(named, listed["kernel_passes"]))
    print("\n## Rewrites\n\n[`pattern.h`](../core/passes/rewriting/pattern.h) has the patterns' syntax.")
    for family in listed["passes"]:
        if family["rewrites"]:
            columns = ["rewrite", "pattern", "from opset", "changes rounding"]
            print_table(f"### {family['name']}", columns, map(row_for, family["rewrites"]))


if __name__ == "__main__":
    main()
