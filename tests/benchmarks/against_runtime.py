"""Times graphkiln beside ONNX Runtime's basic optimiser, file to file.

Usage: against_runtime.py BINARY [MODEL ...]
A model is a name from onnx_models.py, or an .onnx file.
graphkiln is timed as a whole process, and ONNX Runtime without Python's start and imports.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnxruntime

from common import QUICK, header, row
from inference import running_ratio
from onnx_models import EXPORTED, PUBLISHED, count_ops, obtain
from peers import with_runtime

REPEATS = 1 if QUICK else 5


def with_graphkiln(binary: str, model: Path, target: Path) -> int:
    """Gives the size of the request."""
    done = subprocess.run([binary, "compile", model, "-o", target, "--json"], check=True, capture_output=True)
    return int(json.loads(done.stdout)["request_bytes"])


def compare(binary: str, model: Path) -> None:
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        targets = Path(folder, "ours.onnx"), Path(folder, "theirs.onnx")
        for _ in range(REPEATS):
            for target in targets:
                target.unlink(missing_ok=True)  # Or freeing the earlier file would be timed too.
            start = time.perf_counter()
            request_bytes = with_graphkiln(binary, model, targets[0])
            middle = time.perf_counter()
            with_runtime(onnxruntime, str(model), str(targets[1]))
            theirs.append(time.perf_counter() - middle)
            ours.append(middle - start)
        ops, running = [count_ops(path) for path in (model, *targets)], running_ratio(model, targets[0])
    seconds, share = statistics.median(ours), request_bytes / model.stat().st_size
    row(model.stem, *ops, seconds, seconds / statistics.median(theirs), f"{share:.2%}", running)


if __name__ == "__main__":
    models = obtain(sys.argv[1], sys.argv[2:], [*EXPORTED, *PUBLISHED])
    ratios = ("time / peer's", "request / file", "running / original's")
    header("model", "ops", "left", "left by the peer", "seconds", *ratios)
    for path in models:
        compare(sys.argv[1], path)
