"""Compares two ONNX models by running them."""

import math
import mmap
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from graphkiln.errors import Error

_Array = np.ndarray[Any, Any]
_Shape = list[int | str | None]
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}


@dataclass(frozen=True)
class Difference:
    absolute: float = 0
    relative: float = 0  # To the original's largest value. Infinite where no rounding could explain it.


def compare(
    original: Path,
    optimised: Path,
    runs: int = 3,
    seed: int = 0,
    dims: Mapping[str, int] | None = None,
    inputs: Path | None = None,
) -> dict[str, Difference]:
    """The largest difference in each output of `optimised`, which may have fewer than `original`."""
    before, after = pair = _session(original), _session(optimised)
    # A runtime's own rewrites move a last bit, which a quantiser makes a whole step.
    pairs = [pair]
    if _quantises(original):
        pairs.append((_session(original, optimises=True), _session(optimised, optimises=True)))
    names = [output.name for output in after.get_outputs()]
    if unknown := set(names) - {output.name for output in before.get_outputs()}:
        raise Error(f"{original} has no output named {min(unknown)!r}")
    given = {}
    if inputs:
        with _naming(inputs):
            given = dict(np.load(inputs))
    # The optimised model may have fixed sizes that the original leaves open.
    wanted = {value.name: value for value in before.get_inputs() + after.get_inputs()}
    if unknown := (dims or {}).keys() - {dim for value in wanted.values() for dim in value.shape}:
        raise Error(f"no input has a dimension named {min(unknown)!r}")

    random = np.random.default_rng(abs(seed))
    largest = dict.fromkeys(names, Difference())
    for run in range(runs + 1):
        sizes: dict[str | None, int] = dict((dims or {}).items())
        for name in given.keys() & wanted.keys():
            sizes |= {
                dim: size for dim, size in zip(wanted[name].shape, given[name].shape, strict=False) if dim
            }
        shapes = {name: value.shape for name, value in wanted.items() if name not in given}
        if run == runs and not _part_namesakes(shapes, sizes):
            break
        feeds = {
            name: _draw(wanted[name], shape, sizes, run % runs, random) for name, shape in shapes.items()
        } | given
        for before, after in pairs:
            try:
                with _naming(original):
                    expected = before.run(names, feeds)
            except Error:
                if run < runs:
                    raise
                break  # The model does need those sizes to be equal.
            with _naming(optimised):
                actual = after.run(names, feeds)
            for name, *both in zip(names, expected, actual, strict=True):
                largest[name] = max(largest[name], _difference(*both), key=lambda each: each.relative)
    return largest


def _part_namesakes(shapes: dict[str, _Shape], chosen: Mapping[str | None, int]) -> bool:
    """Gives another size to each axis whose name came before, and says whether there was one."""
    seen, before = set(), dict(shapes)
    for name, shape in before.items():
        shapes[name] = []
        for axis, dim in enumerate(shape):
            shapes[name].append((16 if axis else 2) if dim in seen else dim)
            if isinstance(dim, str) and dim not in chosen:
                seen.add(dim)
    return shapes != before


def _quantises(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return re.search(rb"QuantizeLinear|DynamicQuantize|MatMulNBits", content) is not None


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The runtime's errors share no base class.
        raise Error(f"{path}: {error}") from None


def _session(path: Path, optimises: bool = False) -> onnxruntime.InferenceSession:
    """By default the runtime's own optimiser is off, so that it neither hides nor causes a difference."""
    options = onnxruntime.SessionOptions()
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    onnxruntime.set_seed(1)  # Both models then draw the same random numbers.
    with _naming(path):
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _draw(
    value: onnxruntime.NodeArg,
    dims: _Shape,
    sizes: dict[str | None, int],
    run: int,
    random: np.random.Generator,
) -> _Array:
    element = value.type.removeprefix("tensor(").removesuffix(")")
    if _NUMPY_NAMES.get(element, element) not in np.sctypeDict or not value.type.startswith("tensor("):
        raise Error(f"cannot make up the input {value.name!r}, of type {value.type}; give it with --inputs")
    dtype = np.dtype(_NUMPY_NAMES.get(element, element))
    shape = []
    for axis, dim in enumerate(dims):
        usual = 8 * (run + 1) if axis else run + 1
        shape.append(dim if isinstance(dim, int) else sizes.setdefault(dim, usual) if dim else usual)
    # Any table has rows 0 and 1, and a mask takes no other numbers.
    return np.asarray(
        random.standard_normal(shape) if dtype.kind == "f" else random.integers(2, size=shape)
    ).astype(dtype)


def _difference(expected: Any, actual: Any) -> Difference:
    unexplained = Difference(math.inf, math.inf)
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
        return _difference(np.array([*expected.values()]), np.array([actual[key] for key in expected]))
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return max(map(_difference, expected, actual), key=lambda each: each.relative, default=Difference())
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
