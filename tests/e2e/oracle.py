"""Small models to test with, and ONNX Runtime as the judge of their results."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime


def parse(text, opset=17, ir_version=8):
    """A model from ONNX's own text syntax."""
    imports = f'"" : {opset}, "acme" : 1, "com.microsoft" : 1'
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]> g {text}")


def ops_of(model):
    return [node.op_type for node in model.graph.node]


def session(model, optimises=False):
    """By default the runtime's own optimiser is off, so that it neither hides nor causes a difference."""
    options = onnxruntime.SessionOptions()
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def feeds_for(model, size):
    """Random inputs, with `size` for every dimension that the model leaves open."""
    random = np.random.default_rng(size)
    feeds = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [dim.dim_value if dim.HasField("dim_value") else size for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[value.name] = np.asarray(
            size % 2 + np.zeros(shape) if dtype.kind == "b" else random.normal(0, 2, shape)
        ).astype(dtype)
    return feeds


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def with_weights(model, **arrays):
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()
    )
    return model


def assert_close(actual, expected, slack=100):
    """`slack` is in units of the last bit of the largest value."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=slack * np.finfo(expected.dtype).eps * scale
        )
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_same_results(original, optimised, *cases):
    """Each case has a run's inputs."""
    _assert_runs_alike(session(original), session(optimised), cases)


def _assert_runs_alike(before, after, cases):
    for feeds in cases:
        for actual, expected in zip(after.run(None, feeds), before.run(None, feeds), strict=True):
            assert_close(actual, expected)


def assert_equivalent(original, optimised, sizes=(1, 2, 3)):
    onnx.checker.check_model(optimised)
    before, after = session(original), session(optimised)
    for side in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert [v.name for v in getattr(after, side)()] == [v.name for v in getattr(before, side)()]
    names = {value.name for value in before.get_inputs() + before.get_overridable_initializers()}
    cases = (
        {name: value for name, value in feeds_for(original, size).items() if name in names} for size in sizes
    )
    _assert_runs_alike(before, after, cases)
