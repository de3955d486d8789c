"""Times models in ONNX Runtime, at its default level of optimisation, before and after graphkiln.

Usage: inference.py BINARY MODEL.onnx ...
A model takes its inputs from the .npz file of its name if there is one, and otherwise random ones.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

BATCH, LENGTH, SECONDS, LEAST_PAIRS = 1, 128, 3, 5


def load(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Two sessions share the cores.
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def inputs_for(model: Path, session: onnxruntime.InferenceSession) -> dict[str, Any]:
    if model.with_suffix(".npz").exists():
        return dict(np.load(model.with_suffix(".npz")))
    random = np.random.default_rng(0)
    feeds = {}
    for value in session.get_inputs():
        shape = [
            dim if isinstance(dim, int) else LENGTH if axis else BATCH for axis, dim in enumerate(value.shape)
        ]
        is_real = value.type == "tensor(float)"
        feeds[value.name] = (
            random.standard_normal(shape, np.float32) if is_real else random.integers(2, size=shape)
        )
    return feeds


def seconds(session: onnxruntime.InferenceSession, feeds: dict[str, Any]) -> float:
    start = time.perf_counter()
    session.run(None, feeds)
    return time.perf_counter() - start


def main() -> None:
    print("| model | original (ms) | optimised / original | quartiles |\n| --- | --- | --- | --- |")
    for model in map(Path, sys.argv[2:]):
        with tempfile.TemporaryDirectory() as folder:
            target = Path(folder) / "out.onnx"
            subprocess.run([sys.argv[1], "compile", model, "-o", target], check=True, capture_output=True)
            sessions = [load(model), load(target)]
        feeds = inputs_for(model, sessions[0])
        pairs: list[list[float]] = []
        while len(pairs) <= LEAST_PAIRS or sum(map(sum, pairs)) < SECONDS:
            pairs.append([seconds(session, feeds) for session in sessions])
        low, middle, high = statistics.quantiles([after / before for before, after in pairs[1:]])
        original = 1000 * statistics.median(before for before, _ in pairs[1:])
        print(f"| {model.stem} | {original:.1f} | {middle:.2f} | {low:.2f} to {high:.2f} |", flush=True)


if __name__ == "__main__":
    main()
