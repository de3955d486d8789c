"""Holds graphkiln against the best right result of four other optimisers: in ops left, time and memory.

Usage: against_peers.py BINARY [MODEL ...]
Each compile runs once, in a fresh process. graphkiln is timed as a whole, and a peer without its imports.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import onnx

import peers
from common import finish, header, row, start
from graphkiln import Error
from graphkiln.onnx import verify
from onnx_models import EXPORTED, PUBLISHED, count_ops, inputs_of, obtain

TOLERANCE = 1e-3
MODELS = [*EXPORTED, *PUBLISHED, "t5_small.dynamo", "whisper_tiny.dynamo"]
FIGURES = ("ops left", "time, file to file", "peak memory")


class Figures(NamedTuple):
    ops: int
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.ops}, {self.seconds:.2f} s, {self.megabytes:.0f} MB"


def measure(tool: str, model: Path) -> Figures | str:
    """`tool` is a peer or our binary. Where there is no right result, this says why."""
    with tempfile.TemporaryDirectory() as folder:
        target, began = Path(folder, "out.onnx"), time.perf_counter()
        try:
            if tool in peers.PEERS:
                output, megabytes = finish(start(sys.executable, peers.__file__, tool, model, target))
                seconds = float(output.split()[-1])
            else:
                _, megabytes = finish(start(tool, "compile", model, "-o", target))
                seconds = time.perf_counter() - began
            onnx.checker.check_model(target)
            differences = verify.compare(model, target, runs=2, inputs=inputs_of(model))
        except (ChildProcessError, onnx.checker.ValidationError, Error) as error:
            print(f"{tool} on {model.stem}: {str(error)[-500:]}", file=sys.stderr)
            return "fails" if isinstance(error, ChildProcessError) else "invalid"
        if (worst := max(each.relative for each in differences.values())) > TOLERANCE:
            return f"differs by {worst:.2g}"
        return Figures(count_ops(target), seconds, megabytes)


def main(binary: str, *chosen: str) -> None:
    models, ratios, left_out = obtain(binary, list(chosen), MODELS), [], []
    header("model", "ops", "graphkiln", *peers.PEERS)
    for model in models:
        ours, *theirs = (measure(tool, model) for tool in (binary, *peers.PEERS))
        row(model.stem, count_ops(model), ours, *theirs)
        right = [each for each in theirs if isinstance(each, Figures)]
        if isinstance(ours, Figures) and right:
            ratios.append([figure / min(others) for figure, *others in zip(ours, *right, strict=True)])
        else:
            left_out.append(model.stem)
    if ratios:
        print()
        header("figure", "geometric mean", "worst model")
        for figure, *values in zip(FIGURES, *ratios, strict=True):
            row(figure, statistics.geometric_mean(values), max(values))
    if left_out:
        print(f"\nLeft out, as graphkiln or every peer has no right result: {', '.join(left_out)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
