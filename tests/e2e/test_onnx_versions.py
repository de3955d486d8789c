"""The registry and the passes against each version of each op in the `onnx` package."""

import collections
import itertools
import re

import grpc
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from graphkiln.builder import GraphBuilder
from graphkiln.v1 import compiler_pb2 as pb
from harness import EXAMPLE, Server, run
from oracle import assert_equivalent, parse, session

FIRST, NEWEST = 7, onnx.defs.onnx_opset_version()
NAMES = sorted({schema.name for schema in onnx.defs.get_all_schemas_with_history() if schema.domain == ""})
MANY = 2**31 - 1
# Later versions of these only allow more, and one entry of the registry serves them all.
WIDENED = {"LinearAttention", "Loop", "OptionalHasElement"}


def schemas_of(name):
    """By opset, with None where the op does not exist yet."""
    opsets = range(FIRST, NEWEST + 1)
    return {v: onnx.defs.get_schema(name, v) if onnx.defs.has(name, v) else None for v in opsets}


def version_of(entry):
    return entry[1] and entry[1].since_version


def spans_of(name):
    """Each schema, with the first and the last opset in which it holds."""
    for _, entries in itertools.groupby(schemas_of(name).items(), version_of):
        opsets, schemas = zip(*entries, strict=True)
        yield schemas[0], opsets[0], opsets[-1]


def complaint(server, name, opset, inputs, outputs):
    builder = GraphBuilder(opset=opset)
    builder.node(name, *[builder.input("x")] * inputs, types=[""] * outputs)
    try:
        server.send(pb.CompileRequest(graph=builder.finish(), options={"passes": ["dead_code"]}))
    except grpc.RpcError as error:
        return error.details()
    return ""


def range_of(least, most):
    return str(least) if least == most else f"{least} or more" if most == MANY else f"{least} to {most}"


def probes_of(schema):
    """Counts of inputs and outputs, and how the complaint about them ends."""
    if schema.name in WIDENED:
        schema = onnx.defs.get_schema(schema.name)
    inputs, outputs = (schema.min_input, schema.max_input), (schema.min_output, schema.max_output)
    yield inputs[0] - 1 if inputs[1] == MANY else inputs[1] + 1, outputs[0], f"takes {range_of(*inputs)}"
    yield inputs[0], outputs[0] - 1 if outputs[1] == MANY else outputs[1] + 1, f"takes {range_of(*outputs)}"


def test_each_version_of_each_op_has_its_schemas_arity():
    faults = []
    with Server() as server:
        for name in NAMES:
            for schema, first, last in spans_of(name):
                if schema is None:
                    if said := complaint(server, name, last, 99, 99):
                        faults.append((last, said))
                    continue
                for opset, (inputs, outputs, end) in itertools.product({first, last}, probes_of(schema)):
                    if not (said := complaint(server, name, opset, inputs, outputs)).endswith(end):
                        faults.append((name, opset, end, said))
    assert faults == []


def lost_input_types():
    for name in NAMES:
        for (old, _, last), (new, first, _) in itertools.pairwise(spans_of(name)):
            if old and old.inputs and (lost := set(old.inputs[0].types) - set(new.inputs[0].types)):
                yield name, last, first, min(lost).removeprefix("tensor(").removesuffix(")")


@pytest.mark.parametrize(("name", "opset", "target", "dtype"), list(lost_input_types()))
def test_an_opset_is_not_raised_past_the_last_with_an_inputs_type(
    optimise, tmp_path, name, opset, target, dtype
):
    def model_in(dtype):
        return parse(f"({dtype}[n] x) => ({dtype}[?] y) {{ y = {name}(x) }}", opset)

    assert_equivalent(model_in("float"), optimise(model_in("float"), f"--target-opset={target}"))
    onnx.save(model_in(dtype), tmp_path / "in.onnx")
    done = run(
        "compile", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--target-opset", target, status=1
    )
    assert f"cannot go to opset {target}" in done.stderr


RUNTIME_GAPS = {
    "Bernoulli(x)": (15, 22),
    "GlobalLpPool(x)": (17, 22),
    "MaxRoiPool<pooled_shape=[1,1]>(x, rois)": (17, 22),
    "Multinomial(rois)": (17, 22),
    "RandomNormal<shape=[2]>()": (17, 22),
    "RandomNormalLike(x)": (15, 22),
    "RandomUniform<shape=[2]>()": (17, 22),
    "RandomUniformLike(x)": (17, 22),
    "RoiAlign(x, boxes, which)": (16, 22),
    "Swish(x)": (24, 25),
    "QuantizeLinear(x, scale)": (21, 28),
    "DequantizeLinear(bytes, scale)": (21, 28),
    "OptionalHasElement(x)": (18, 28),
    "OptionalGetElement(x)": (18, 28),
    "Optional(x)": (18, 28),
}


@pytest.mark.parametrize("call", RUNTIME_GAPS)
def test_an_opset_is_not_raised_past_the_last_that_the_runtime_loads(optimise, tmp_path, call):
    opset, gap = RUNTIME_GAPS[call]
    inputs = (
        "float[1,1,2,2] x, float[1,5] rois, float[1,4] boxes, int64[1] which, float scale, uint8[2] bytes"
    )
    model = parse(f"({inputs}) => (float y) {{ y = {call} }}", opset, 10)
    model.graph.output[0].ClearField("type")
    session(optimise(model, f"--target-opset={gap - 1}"))
    with pytest.raises(Exception, match="NOT_IMPLEMENTED"):
        session(optimise(model, f"--target-opset={gap}", "--pipeline=unguarded"))
    target = tmp_path / "refused.onnx"
    said = run("compile", tmp_path / "in.onnx", "-o", target, "--target-opset=28", status=1).stderr
    assert f"the highest target opset for it is {gap - 1}" in said
    assert not target.exists()


def test_every_op_that_the_runtime_loses_is_among_those():
    """A newer runtime may lose more. Ops with a function for a body have no kernel to lose."""
    versions = collections.defaultdict(set)
    for kernel in onnxruntime.capi.onnxruntime_pybind11_state.get_all_opkernel_def():
        if kernel.domain == "":
            first, last = kernel.version_range
            versions[kernel.op_name] |= {first} if last == MANY else set(range(first, last + 1))
    lost = set()
    for name in versions.keys() & NAMES:
        schema = onnx.defs.get_schema(name, 28)
        has_body = schema.has_function or schema.has_context_dependent_function
        if schema.since_version not in versions[name] and not (has_body or schema.deprecated):
            lost.add(name)
    assert lost == {re.match(r"\w+", call)[0] for call in RUNTIME_GAPS} - {"Bernoulli", "Swish"}


def test_an_opset_that_the_runtime_lacks_gets_a_warning(tmp_path):
    said = run("compile", EXAMPLE, "-o", tmp_path / "out.onnx", "--target-opset=29").stderr
    assert "loads no opset after 28" in said
    with pytest.raises(Exception, match="opset 28"):
        session(tmp_path / "out.onnx")


def test_a_raised_opset_keeps_a_hamming_windows_coefficients(optimise):
    model = parse("(int64 n) => (float[?] y) { y = HammingWindow(n) }")
    feeds = {"n": np.array(10)}
    raised = ReferenceEvaluator(optimise(model, "--target-opset=29"))  # The runtime lacks that opset.
    np.testing.assert_allclose(raised.run(None, feeds), session(model).run(None, feeds), atol=1e-6)


def test_a_raised_opset_retypes_a_dropouts_unread_mask(optimise):
    model = parse("(float[2] x) => (float[2] y) <float[2] mask> { y, mask = Dropout(x) }", 9)
    assert_equivalent(model, optimise(model, "--target-opset=13", "--disable=noop_removal"))


def test_a_result_of_packed_elements_stays_loadable(optimise):
    model = parse("(int4[2,4] x) => (int4[2,4] y) { t = Transpose(x)  y = Transpose(t) }", 21, 10)
    assert session(optimise(model)).get_outputs()[0].shape == [2, 4]
