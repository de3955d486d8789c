"""Times two forms of a model in ONNX Runtime, at its default level of optimisation.

A model takes its inputs from the .npz file of its name if there is one, and otherwise random ones.
"""

import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from common import QUICK
from onnx_models import inputs_of

BATCH, LENGTH = 1, 128
SECONDS, LEAST_PAIRS = (0, 1) if QUICK else (3, 5)


def load(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Two sessions share the cores.
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def inputs_for(model: Path, session: onnxruntime.InferenceSession) -> dict[str, Any]:
    if given := inputs_of(model):
        return dict(np.load(given))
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


def running_ratio(original: Path, optimised: Path) -> float:
    """The two take turns, and the first pair only warms up."""
    sessions = [load(original), load(optimised)]
    feeds = inputs_for(original, sessions[0])
    pairs: list[list[float]] = []
    while len(pairs) <= LEAST_PAIRS or sum(map(sum, pairs)) < SECONDS:
        pairs.append([seconds(session, feeds) for session in sessions])
    return statistics.median(after / before for before, after in pairs[1:])
