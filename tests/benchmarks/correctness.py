"""Counts what the end-to-end tests' own checks find in ONNX's node cases, and in many more random graphs.

Usage: correctness.py BINARY
"""

import collections
import sys
from pathlib import Path

from common import QUICK, header, row

sys.path.append(str(Path(__file__).parents[1] / "e2e"))

import fuzz
import harness
import test_onnx_node_cases as node_cases

FIRST_SEEDS, GRAPHS = ((0,), 20) if QUICK else ((0, 1_000_000), 25_000)


def main() -> None:
    harness.BINARY = Path(sys.argv[1])
    names = node_cases.NAMES[:: 100 if QUICK else 1]
    outcomes = collections.Counter(map(node_cases.outcome, names))  # A wrong result raises.
    header("what", "count")
    row("Node cases, all right", len(names))
    row("With constant inputs, those that fold away", outcomes["folds"])
    row("Others that get their whole shapes", outcomes["has its shapes"])
    faults = [fault for seed in FIRST_SEEDS for fault in fuzz.fuzz(seed, GRAPHS)[0]]
    row("Random graphs", GRAPHS * len(FIRST_SEEDS))
    row("Those that differ, or change in a second compile", len(faults))
    for fault in faults:
        print(f"\n- {fault}")


if __name__ == "__main__":
    main()
