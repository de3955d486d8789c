"""Whatever no pass touched comes back as it was."""

import numpy as np
import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor
from onnx import TensorProto, helper, numpy_helper

from harness import EXAMPLE, run
from oracle import assert_equivalent, ops_of, parse, session

UNKNOWN_FIELD = b"\xba\x3e\x06future"  # Number 999.


def add_unknown_fields(message):
    for field, value in message.ListFields():
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            for inner in value if field.is_repeated else [value]:
                add_unknown_fields(inner)
    message.MergeFromString(UNKNOWN_FIELD)


def annotate(*messages):
    for message in messages:
        message.doc_string = "what it is for"
        if hasattr(message, "metadata_props"):
            message.metadata_props.add(key="owner", value="vision team")


def test_the_schema_agrees_with_onnx(schemas):
    same_on_the_wire = {
        FieldDescriptor.TYPE_STRING: FieldDescriptor.TYPE_BYTES,
        FieldDescriptor.TYPE_ENUM: FieldDescriptor.TYPE_INT32,
    }

    def holds_tensors(message, seen=()):
        inner = (f.message_type for f in message.fields if f.message_type and f.message_type not in seen)
        return message.name == "TensorProto" or any(holds_tensors(m, (*seen, message)) for m in inner)

    def describe(field):
        kind = field.message_type.name if field.message_type else same_on_the_wire.get(field.type, field.type)
        return field.number, kind, field.is_repeated, field.is_packed

    def compare(ours, theirs):
        for field in ours.fields:
            expected = describe(theirs.fields_by_name[field.name])
            if field.full_name.endswith(("GraphProto.node", "GraphProto.value_info")):  # Kept serialised.
                expected = (expected[0], FieldDescriptor.TYPE_BYTES, *expected[2:])
            assert describe(field) == expected, field.full_name
        for field in theirs.fields:  # A tensor that we did not see could be external, and would be lost.
            assert field.name in ours.fields_by_name or not (
                field.message_type and holds_tensors(field.message_type)
            )
        for name, value in ours.enum_values_by_name.items():
            assert value.number == theirs.enum_values_by_name[name].number
        for nested in ours.nested_types:
            compare(nested, theirs.nested_types_by_name[nested.name])

    for name, message in schemas.FindFileByName("graphkiln/onnx/model.proto").message_types_by_name.items():
        compare(message, getattr(onnx, name).DESCRIPTOR)


def test_a_real_export_keeps_every_byte(server, tmp_path):
    server.compile(EXAMPLE, tmp_path / "out.onnx", "--pipeline", "check")
    assert (tmp_path / "out.onnx").read_bytes() == EXAMPLE.read_bytes()


def test_everything_around_a_rewrite_stays(optimise):
    def build(first_lines):
        model = parse(f"""(bool c, float[n] x, seq(float[2]) s) => (float[n] y)
            <float[1] w = {{2}}, float[n] a> {{
            {first_lines}
            b = acme.Scale<gain=0.5, table=float[2] {{1,2}}, words=["a","b"]>(a, s, sparse)
            y = If(c) <then_branch = t() => (float[n] p) <float[1] v = {{3}}> {{ p = Mul(b, v) }},
                       else_branch = e() => (float[n] p) {{ p = Neg(b) }}> }}
            <domain: "acme", opset_import: ["" : 17]>
            Unused(v) => (w) {{ w = Constant<value=float {{2}}>() }}""")
        graph = model.graph
        values, indices = (
            numpy_helper.from_array(np.float32([5]), "sparse"),
            numpy_helper.from_array(np.int64([1])),
        )
        sparse = helper.make_sparse_tensor(values, indices, [4])
        graph.sparse_initializer.append(sparse)
        graph.initializer.append(numpy_helper.from_array(np.float32(0.1), "step"))
        graph.quantization_annotation.add(tensor_name="b").quant_parameter_tensor_names.add(
            key="SCALE_TENSOR", value="step"
        )
        graph.value_info.add(name="acme::Unused/w")
        graph.input[1].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
        scale = graph.node[-2]
        scale.overload = "fast"
        scale.attribute.extend(
            helper.make_attribute(name, value)
            for name, value in {
                "sparse": sparse,
                "kind": graph.input[2].type,
                "many": [values, indices],
            }.items()
        )
        annotate(model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer, *scale.attribute)
        add_unknown_fields(model)
        return model

    optimised = optimise(build("i = Identity(x)  a = Mul(i, w)"), "--disable=inline_functions")
    assert optimised == build("a = Mul(x, w)")


@pytest.mark.parametrize("raw", [False, True])
def test_every_element_type(optimise, tmp_path, raw):
    model = parse("() => (float y) { y = acme.Use() }")
    for name, number in TensorProto.DataType.items()[1:]:
        if number == TensorProto.STRING:
            tensor = helper.make_tensor(name, number, [2], [b"", b"\xff"])
        else:
            array = np.array([1, 1, 1, 0.5, 1]).astype(helper.tensor_dtype_to_np_dtype(number))
            tensor = (
                numpy_helper.from_array(array, name) if raw else helper.make_tensor(name, number, [5], array)
            )
        model.graph.initializer.append(tensor)
        model.graph.node[0].input.append(name)
    assert optimise(model) == model

    # Through our own format, each is rewritten from the IR's bytes.
    run("compile", tmp_path / "in.onnx", "-o", tmp_path / "stored.dat")
    run("compile", tmp_path / "stored.dat", "-o", tmp_path / "back.onnx")
    for ours, theirs in zip(
        onnx.load(tmp_path / "back.onnx").graph.initializer[:], model.graph.initializer, strict=True
    ):
        if theirs.data_type == TensorProto.STRING:
            assert ours == theirs
        else:
            assert numpy_helper.to_array(ours).tobytes() == numpy_helper.to_array(theirs).tobytes(), ours.name


def test_names_that_are_not_utf8(server, tmp_path):
    model = parse("(float[2] INPUT) => (float[2] y) { [NODE] y = Relu(INPUT) }")
    content = (
        model.SerializeToString().replace(b"INPUT", b"\xe9\xff\xef\x9e\x80").replace(b"NODE", b"a\xc3/\n")
    )
    (tmp_path / "in.onnx").write_bytes(content)
    server.compile(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == content


def test_an_initializer_that_training_updates_is_no_constant(optimise):
    model = parse(
        "(float[2] x) => (float[2] y) <float[2] w = {1,1}> { hidden = Neg(x)  a = Mul(x, w)  y = Relu(a) }"
    )
    training = model.training_info.add()
    training.algorithm.node.append(helper.make_node("Sub", ["w", "hidden"], ["next"]))
    training.update_binding.add(key="w", value="next")
    assert optimise(model) == model


@pytest.mark.parametrize("opset", [6, 999])
def test_an_opset_that_we_do_not_know_is_left_alone(server, tmp_path, opset):
    model = parse("(float[2] x) => (float[2] y) { a = Identity(x)  y = Relu(a) }", opset)
    onnx.save(model, tmp_path / "in.onnx")
    report = server.compile(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert f"opset {opset} is outside" in report["warnings"][0]
    assert onnx.load(tmp_path / "out.onnx") == model


def save_with_external_data(path, **options):
    path.parent.mkdir(exist_ok=True)
    onnx.save(onnx.load(EXAMPLE), path, save_as_external_data=True, size_threshold=512, **options)


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_stays_external_and_moves_with_the_model(server, tmp_path, one_file):
    save_with_external_data(tmp_path / "in" / "model.onnx", all_tensors_to_one_file=one_file)
    server.compile(tmp_path / "in" / "model.onnx", tmp_path / "out.onnx")
    (tmp_path / "in").rename(tmp_path / "gone")
    assert (tmp_path / "out.onnx.data").stat().st_size > 15_000
    assert "BatchNormalization" not in ops_of(onnx.load(tmp_path / "out.onnx"))
    assert_equivalent(onnx.load(EXAMPLE), onnx.load(tmp_path / "out.onnx"))
    session(tmp_path / "out.onnx")


def test_a_long_setting_stays_in_the_model(server, tmp_path):
    parts = ", ".join(f"p{i}" for i in range(200))
    model = parse(f"""(float[200] x) => (float[1] p7) {{
        a = Add(x, w)  sizes = Constant<value_ints={[1] * 200}>()  {parts} = Split(a, sizes) }}""")
    model.graph.initializer.append(numpy_helper.from_array(np.arange(200, dtype=np.float32), "w"))
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, size_threshold=0)
    server.compile(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert session(tmp_path / "out.onnx").run(None, {"x": np.ones(200, np.float32)}) == [8]


def test_a_model_can_replace_itself_but_not_the_weights_of_another(tmp_path):
    save_with_external_data(tmp_path / "model.onnx", location="other.onnx.data")
    for target in ("other.onnx", "other.onnx.data"):
        assert (
            "holds the input's weights"
            in run("compile", tmp_path / "model.onnx", "-o", tmp_path / target, status=1).stderr
        )
    for _ in range(2):
        run("compile", tmp_path / "model.onnx", "-o", tmp_path / "model.onnx")
    assert_equivalent(onnx.load(EXAMPLE), onnx.load(tmp_path / "model.onnx"))


def test_a_download_cache_that_links_to_its_files(tmp_path):
    save_with_external_data(tmp_path / "blobs" / "model.onnx", location="weights")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    run("compile", tmp_path / "snapshot" / "model.onnx", "-o", tmp_path / "out.onnx")
    assert_equivalent(onnx.load(EXAMPLE), onnx.load(tmp_path / "out.onnx"))
