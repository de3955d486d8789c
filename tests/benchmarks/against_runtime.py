"""Times graphkiln beside ONNX Runtime's basic optimiser, file to file, on the models given.

Usage: against_runtime.py BINARY MODEL.onnx ...
graphkiln is timed as a whole process, and ONNX Runtime without Python's start and imports.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
import onnxruntime

REPEATS = 5


def with_graphkiln(binary: str, model: Path, target: Path) -> int:
    """Gives the size of the request."""
    done = subprocess.run([binary, "compile", model, "-o", target, "--json"], check=True, capture_output=True)
    return int(json.loads(done.stdout)["request_bytes"])


def with_runtime(model: Path, target: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    options.add_session_config_entry("session.disable_prepacking", "1")  # Work that serves running only.
    onnxruntime.InferenceSession(model, options)


def count_ops(model: Path) -> int:
    return sum(node.op_type != "Constant" for node in onnx.load(model, load_external_data=False).graph.node)


def compare(binary: str, model: Path) -> str:
    ours, theirs = [], []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            targets = Path(folder, "ours.onnx"), Path(folder, "theirs.onnx")
            start = time.perf_counter()
            request_bytes = with_graphkiln(binary, model, targets[0])
            middle = time.perf_counter()
            with_runtime(model, targets[1])
            theirs.append(time.perf_counter() - middle)
            ours.append(middle - start)
            ops = " | ".join(str(count_ops(path)) for path in (model, *targets))
    seconds = statistics.median(ours)
    share = request_bytes / model.stat().st_size
    return (
        f"| {model.stem} | {ops} | {seconds:.2f} | {seconds / statistics.median(theirs):.2f} | {share:.2%} |"
    )


if __name__ == "__main__":
    print("| model | ops | left | left by the peer | seconds | time / peer's | request / file |")
    print("| --- " * 7 + "|")
    for name in sys.argv[2:]:
        print(compare(sys.argv[1], Path(name)), flush=True)
