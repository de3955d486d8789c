"""How far apart two results of ONNX Runtime are."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Difference:
    absolute: float = 0
    relative: float = 0  # To the original's largest value. Infinite where no rounding could explain it.
    noise: float = 0  # The original's own relative difference, between two of the runtime's levels.


def largest(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda each: each.relative, default=Difference())


def difference(expected: Any, actual: Any) -> Difference:
    unexplained = Difference(math.inf, math.inf)
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
        return difference(np.array([*expected.values()]), np.array([actual[key] for key in expected]))
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return largest(map(difference, expected, actual))
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        return Difference() if expected is actual else unexplained
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return unexplained
    if expected.dtype.kind != "f":
        return Difference() if np.array_equal(expected, actual) else unexplained
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return unexplained
    absolute = float(np.abs(expected[finite].astype(float) - actual[finite]).max(initial=0))
    scale = float(np.abs(expected[finite]).max(initial=0))
    return Difference(absolute, absolute / (scale or 1))
