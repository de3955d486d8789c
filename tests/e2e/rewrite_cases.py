"""The text cases of rewrites in tests/passes/cases, as ONNX models with random weights."""

import functools
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx

from harness import ROOT, run

_CASE = re.compile(r"^== (\w+: .*?)\n(.*?)\n-- ", re.MULTILINE | re.DOTALL)
_WEIGHT = re.compile(r"f(\d+)\[([\d,]*)\] weight\((\d+)(?:, (\w+))?\)")
# A caller's own op, or an input of unknown rank.
_NOT_ONNX = re.compile(r"::|x: f32\)")

ALL_CASES = {
    title: text
    for file in sorted(ROOT.glob("tests/passes/cases/*.ir"))
    for title, text in _CASE.findall(file.read_text())
}
CASES = {title: text for title, text in ALL_CASES.items() if not _NOT_ONNX.search(text)}


def _with_bytes(weight):
    bits, dims, seed, fill = weight.groups()
    shape = [int(dim) for dim in dims.split(",") if dim]
    numbers = (
        np.full(shape, fill == "ones") if fill else np.random.default_rng(int(seed)).uniform(0.5, 1.5, shape)
    )
    return f'f{bits}[{dims}] bytes("{numbers.astype(f"float{bits}").tobytes().hex()}")'


@functools.cache
def _serialised(title):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder) / "case.ir", Path(folder) / "case.onnx"
        source.write_text(_WEIGHT.sub(_with_bytes, CASES[title]))
        run("compile", source, "-o", target, "--pipeline=check")
        return target.read_bytes()


def model_of(title):
    return onnx.load_from_string(_serialised(title))
