"""Runs the benchmarks of docs/benchmarks.md, and prints their tables under that page's headings."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from common import QUICK_VARIABLE, folder_for

SECTIONS = {
    "onnx": ("## ONNX models", "against_runtime.py"),
    "peers": ("### Beside four optimisers", "against_peers.py"),
    "weights": ("### Large weights", "weights.py"),
    "correctness": ("## Correctness", "correctness.py"),
    "scaling": ("## Large graphs", "scaling.py"),
    "serving": ("## Serving", "serving.py"),
    "isolation": ("### Isolation", "isolation.py"),
    "fusion": ("## Fused kernels", "fusion.py"),
    "small": ("### Small steps", "small_steps.py"),
    "optimisers": ("### Optimisers", "optimisers.py"),
    "gpu": ("### For GPUs", "gpu_kernels.py"),
    "restarts": ("## Restarts", "restart_times.py"),
    "regions": ("### Repeated layers", "regions.py"),
    "training": ("## Training steps without kernels", "training.py"),
    "peak": ("### A step's peak", "peak.py"),
    "split": ("### The smallest budget", "smallest_budget.py"),
    "curve": ("### Memory against time", "memory_curve.py"),
    "planning": ("### The time to plan", "planning.py"),
    "packing": ("### Packing", "packing.py"),
    "ranks": ("## The rank check", "rank_check.py"),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=os.path.abspath)
    parser.add_argument("sections", nargs="*", default=[], help=f"of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="only show that each works, on a small case")
    parser.add_argument("--tables", type=Path, metavar="FOLDER", help="pack the .csv files in and below it")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"no section is named {min(unknown)}; there are {', '.join(SECTIONS)}")
    if not os.access(arguments.binary, os.X_OK):
        parser.error(f"{arguments.binary} is not a program")
    if arguments.tables and not any(arguments.tables.rglob("*.csv")):
        parser.error(f"{arguments.tables.absolute()} has no .csv file")
    return arguments


def run(section: str, arguments: argparse.Namespace) -> bool:
    """Says whether it worked. Only then is its table kept."""
    heading, program = SECTIONS[section]
    command = [Path(sys.executable), Path(__file__).with_name(program), arguments.binary]
    if section == "packing" and arguments.tables:
        command += sorted(arguments.tables.rglob("*.csv"))
    text = f"{heading}\n\n" + "A quick run: these figures only show that it works.\n\n" * arguments.quick
    print(text, end="", flush=True)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        for line in process.stdout:
            print(line, end="", flush=True)
            text += line
    print()
    if process.returncode == 0:
        (folder_for(arguments.binary, arguments.quick) / f"{section}.md").write_text(text)
    return process.returncode == 0


def main() -> None:
    arguments = parse()
    os.environ[QUICK_VARIABLE] = "1" if arguments.quick else ""
    os.environ.pop("GRAPHKILN_SERVER", None)  # The benchmarks start their own.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or PyTorch's profiler writes between the rows.
    if failed := [section for section in arguments.sections or SECTIONS if not run(section, arguments)]:
        sys.exit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
