"""ONNX's own test case for each op checks the registry's arities, inference and evaluation."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from harness import run_json

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = {case.name: case for case in collect_testcases()}


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None


def check_types(path, outputs):
    """Every constant dimension that inference finds is the real one."""
    for inferred, expected in zip(run_json("inspect", path)["outputs"], outputs, strict=False):
        if expected is not None and "[" in inferred["type"]:
            dims = inferred["type"].split("[")[1].split("]")[0].split(",")
            assert len([dim for dim in dims if dim]) == expected.ndim
            assert all(dim in ("?", str(size)) for dim, size in zip(dims, expected.shape, strict=False))


def fold(case, folder):
    """Makes the inputs constants, checks whatever outputs are then computed, and says whether all were."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs, outputs = ([as_array(value) for value in side] for side in case.data_sets[0])
    if model.ir_version >= 4 and all(value is not None for value in inputs):
        constants = (
            numpy_helper.from_array(v, i.name) for i, v in zip(model.graph.input, inputs, strict=True)
        )
        model.graph.initializer.extend(constants)
        del model.graph.input[:]
    onnx.save(model, folder / "in.onnx")
    check_types(folder / "in.onnx", outputs)
    run_json("compile", folder / "in.onnx", "-o", folder / "out.onnx")
    optimised = onnx.load(folder / "out.onnx")
    onnx.checker.check_model(optimised)
    stored = {tensor.name: tensor for tensor in optimised.graph.initializer}
    for output, expected in zip(optimised.graph.output, outputs, strict=True):
        if output.name in stored:
            actual = numpy_helper.to_array(stored[output.name])
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if actual.dtype.kind in "biuO":
                np.testing.assert_array_equal(actual, expected)
            else:
                np.testing.assert_allclose(actual.astype(float), expected.astype(float), case.rtol, case.atol)
    return not optimised.graph.node


@pytest.mark.parametrize("name", sorted(CASES))
def test_case(name, tmp_path):
    fold(CASES[name], tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "add_bcast",
        "cast_FLOAT_to_FLOAT16",
        "concat_3d_axis_1",
        "constantofshape_int_zeros",
        "erf",
        "expand_dim_changed",
        "gather_negative_indices",
        "mod_mixed_sign_int64",
        "pow",
        "range_int32_type_negative_delta",
        "reshape_zero_dim",
        "shape_start_1",
        "slice_neg_steps",
        "tile_precomputed",
        "transpose_all_permutations_3",
        "unsqueeze_unsorted_axes",
        "where_example",
    ],
)
def test_each_kind_of_evaluation_does_fold(name, tmp_path):
    assert fold(CASES[f"test_{name}"], tmp_path)
