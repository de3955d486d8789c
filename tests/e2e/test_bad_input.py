"""Bad input gets a message that names the cause. The server lives on, and an earlier output stays."""

import onnx
import pytest
from onnx import TensorProto

from harness import EXAMPLE, limited, run
from oracle import parse

GOOD = EXAMPLE.read_bytes()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a21\nsize 60482\n"


def graph(body):
    return parse(f"(float[2,3] x) => (float[2,3] y) {{ {body} }}").SerializeToString()


def with_weight(**fields):
    model = parse("(float[2] x) => (float[2] y) { y = Add(x, w) }")
    model.graph.initializer.add(**{"name": "w", "data_type": TensorProto.FLOAT, "dims": [2], **fields})
    return model.SerializeToString()


def external(**entries):
    pairs = [onnx.StringStringEntryProto(key=key, value=value) for key, value in entries.items()]
    return with_weight(data_location=TensorProto.EXTERNAL, external_data=pairs)


CASES = {
    "the file is empty": b"",
    "the file is cut short": GOOD[: len(GOOD) // 2],
    "cut short or damaged": GOOD[:30_000].ljust(len(GOOD), b"\0"),
    "names no opset": GOOD[:-4],
    "Git LFS pointer": LFS_POINTER,
    "HTML page": b"\xef\xbb\xbf\r\n<!DOCTYPE html><html>Sign in</html>",
    "ZIP archive": b"PK\x03\x04\0\0archive/data.pkl",
    "this is text": b'{"error": "Entry not found"}',
    'cycle of 2 nodes: "p" -> "q" -> "p"': graph("[p] a = Add(x, y)  [q] y = Neg(a)"),
    'Add node "sum" reads "ghost", which is not defined': graph("[sum] y = Add(x, ghost)"),
    'the output "y" is not defined': graph("z = Neg(x)"),
    'Abs node "second": the value "y" is defined twice': graph("y = Neg(x)  [second] y = Abs(x)"),
    'the value "x" is defined twice': graph("y = acme.Run<body = b() => (float x) { x = acme.Make() }>()"),
    'Relu node "act" has 2 inputs, but the op takes 1': graph("[act] y = Relu(x, x)"),
    'Softmax node "s": axis 2 is out of range for rank 2': graph("[s] y = Softmax<axis=2>(x)"),
    '"w": f32[2] needs 8 bytes, but the tensor has 7': with_weight(raw_data=bytes(7)),
    '"w": f32[2] needs 8 bytes, but the tensor has 12': with_weight(float_data=[1, 2, 3]),
    "negative dimension": with_weight(dims=[-2]),
    "is too large": with_weight(dims=[2**40, 2**40]),
    '"../secret": the path is outside the model\'s folder': external(location="../secret"),
    '"sub/../../secret": the path is outside': external(location="sub/../../secret"),
    '"/secret": the path is outside': external(location="/secret"),
    "a link to outside": external(location="link"),
    '"absent": cannot read the file': external(location="absent"),
    '"short" is cut short': external(location="short"),
    'offset of its external data is "-1"': external(location="short", offset="-1"),
}


@pytest.mark.parametrize("cause", CASES)
def test_a_bad_file(server, tmp_path, cause):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "secret").write_bytes(bytes(8))
    (folder / "link").symlink_to("../secret")
    (folder / "short").write_bytes(bytes(4))
    source, target = folder / "bad.onnx", folder / "out.onnx"
    source.write_bytes(CASES[cause])
    target.write_text("earlier")
    files = set(folder.iterdir())

    message = run("compile", source, "-o", target, "--server", server.address, status=1).stderr
    assert str(source) in message
    assert cause in message
    assert target.read_text() == "earlier"
    assert set(folder.iterdir()) == files
    assert server.compile(EXAMPLE, target)["steps"] > 0


def test_a_full_disk_leaves_the_earlier_output(tmp_path):
    target = tmp_path / "out.onnx"
    target.write_text("earlier")

    assert (
        f"{target}: cannot write"
        in run("compile", EXAMPLE, "-o", target, status=1, program=limited("--fsize=1000")).stderr
    )
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_paths_that_are_no_files(tmp_path):
    assert "No such file" in run("compile", tmp_path / "absent.onnx", "-o", tmp_path / "o", status=1).stderr
    assert "not a regular file" in run("compile", tmp_path, "-o", tmp_path / "o", status=1).stderr
    assert "absent/o: cannot create" in run("compile", EXAMPLE, "-o", tmp_path / "absent/o", status=1).stderr


def test_references_cannot_become_a_model(tmp_path):
    (tmp_path / "bare.ir").write_text(run("inspect", EXAMPLE, "--text").stdout)
    assert (
        "only a reference" in run("compile", tmp_path / "bare.ir", "-o", tmp_path / "o.onnx", status=1).stderr
    )
