"""ONNX's own test case for each op checks the registry's arities, inference and evaluation, and the rewrites.

With `-s`, each group prints how many fold.
"""

import collections
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from harness import BINARY, run_json
from oracle import session

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = {case.name: case for case in collect_testcases()}
NAMES = sorted(CASES)
GROUPS = 16


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None


def assert_right(actual, expected, case):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.kind in "biuO":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), case.rtol, case.atol)


def is_right_in_the_runtime(model, feeds, outputs, case):
    try:
        for actual, expected in zip(session(model).run(None, feeds), outputs, strict=True):
            assert_right(actual, expected, case)
    except Exception:  # It lacks many ops and types, and its errors share no base class.
        return False
    return True


def check_types(path, outputs):
    """Every constant dimension that inference finds is the real one. Says whether it found all."""
    types = [output["type"] for output in run_json("inspect", path)["outputs"]]
    for inferred, expected in zip(types, outputs, strict=False):
        if expected is not None and "[" in inferred:
            dims = [dim for dim in inferred.split("[")[1].split("]")[0].split(",") if dim]
            assert all(dim in ("?", str(size)) for dim, size in zip(dims, expected.shape, strict=True))
    return all("[" in inferred and "?" not in inferred for inferred in types)


def check(case, as_constants, folder):
    """Gives the optimised model, once its outputs have been checked, as constants or else in the runtime."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs, outputs = ([as_array(value) for value in side] for side in case.data_sets[0])
    feeds = {value.name: array for value, array in zip(model.graph.input, inputs, strict=True)}
    if as_constants and all(array is not None for array in inputs):
        model.ir_version = max(model.ir_version, 4)
        model.graph.initializer.extend(numpy_helper.from_array(feeds.pop(name), name) for name in list(feeds))
        del model.graph.input[:]
    onnx.save(model, folder / "in.onnx")
    run_json("compile", folder / "in.onnx", "-o", folder / "out.onnx")
    optimised = onnx.load(folder / "out.onnx")
    if optimised == model:
        return optimised
    onnx.checker.check_model(optimised)
    stored = {tensor.name: tensor for tensor in optimised.graph.initializer}
    for output, expected in zip(optimised.graph.output, outputs, strict=True):
        if output.name in stored:
            assert_right(numpy_helper.to_array(stored[output.name]), expected, case)
    if optimised.graph.node and not is_right_in_the_runtime(optimised, feeds, outputs, case):
        assert not is_right_in_the_runtime(model, feeds, outputs, case)
    return optimised


def outcome(name):
    case = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        check(case, False, Path(folder))
        if not check(case, True, Path(folder)).graph.node:
            return "folds"
        outputs = [as_array(value) for value in case.data_sets[0][1]]
        return "has its shapes" if check_types(Path(folder) / "in.onnx", outputs) else "stays"


@pytest.mark.parametrize(
    "group", [pytest.param(group, marks=[pytest.mark.slow] * (group % 2)) for group in range(GROUPS)]
)
def test_cases_as_they_are_and_with_constant_inputs(group):
    faults, outcomes = {}, collections.Counter()
    for name in NAMES[group::GROUPS]:
        try:
            outcomes[outcome(name)] += 1
        except Exception as error:
            faults[name] = " ".join(str(error).split())[:200]
    print(dict(outcomes))
    assert faults == {}
    assert outcomes["folds"] > outcomes.total() / 4
    assert outcomes["stays"] < outcomes.total() / 10


def test_every_standard_op_is_known(tmp_path):
    """Only of an op that it knows can graphkiln say that it needs inputs or outputs."""
    names = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    unknown = set()
    for name in names:
        (tmp_path / "in.ir").write_text(f"opset {onnx.defs.onnx_opset_version()} g() -> {{ {name}() }}")
        if subprocess.run([BINARY, "inspect", tmp_path / "in.ir"], capture_output=True).returncode == 0:
            unknown.add(name)
    assert unknown == set()
