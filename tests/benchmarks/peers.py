"""Other optimisers of ONNX files, each with its default settings.

Usage: peers.py MODULE SOURCE TARGET
Prints the seconds from file to file. Only that peer is imported, so that no other counts in its memory.
"""

import importlib
import sys
import time
from collections.abc import Callable
from typing import Any

import onnx


def with_runtime(onnxruntime: Any, source: str, target: str) -> None:
    """Higher levels than the basic one leave ops that only this runtime knows."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = target
    options.add_session_config_entry("session.disable_prepacking", "1")  # Work that serves running only.
    onnxruntime.InferenceSession(source, options)


PEERS: dict[str, Callable[[Any, str, str], None]] = {
    "onnxsim": lambda module, source, target: onnx.save(module.simplify(source)[0], target),
    "onnxslim": lambda module, source, target: onnx.save(module.slim(source), target),
    "onnxscript": lambda module, source, target: onnx.save(
        module.optimizer.optimize(onnx.load(source)), target
    ),
    "onnxruntime": with_runtime,
}

if __name__ == "__main__":
    name, source, target = sys.argv[1:]
    module = importlib.import_module(name)
    began = time.perf_counter()
    PEERS[name](module, source, target)
    print(f"\n{time.perf_counter() - began}")
