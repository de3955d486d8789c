import importlib
import subprocess
import sys
from types import SimpleNamespace

import onnx
import pytest

from harness import ROOT, Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by the tests that need no flags or counters of their own."""
    with Server("--dump-dir", tmp_path_factory.mktemp("server") / "dumps", "--threads", "2") as running:
        yield running


@pytest.fixture
def optimise(server, tmp_path):
    """Sends a model through the server, and gives the model that comes back."""

    def through_server(model, *flags):
        onnx.save(model, tmp_path / "in.onnx")
        server.compile(tmp_path / "in.onnx", tmp_path / "out.onnx", *flags)
        return onnx.load(tmp_path / "out.onnx")

    return through_server


@pytest.fixture(scope="session")
def protos(tmp_path_factory):
    """What protoc makes of the project's .proto files."""
    folder = tmp_path_factory.mktemp("protos")
    files = sorted(ROOT.glob("proto/graphkiln/*/*.proto"))
    subprocess.run(["protoc", f"-I{ROOT / 'proto'}", f"--python_out={folder}", *files], check=True)
    sys.path.insert(0, str(folder))
    return SimpleNamespace(
        **{
            file.stem: importlib.import_module(f"graphkiln.{file.parent.name}.{file.stem}_pb2")
            for file in files
        }
    )
