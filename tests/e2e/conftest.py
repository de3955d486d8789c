import gc
import os
import subprocess

import onnx
import pytest
from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

from harness import ROOT, Server


def pytest_collection_finish():
    """The libraries are a million objects that never die, and every full collection would visit them."""
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by the tests that need no flags or counters of their own."""
    with Server("--dump-dir", tmp_path_factory.mktemp("server") / "dumps", "--threads", "2") as running:
        yield running


@pytest.fixture(autouse=True)
def traces(tmp_path_factory, monkeypatch):
    """Each test starts on a machine that has stored none, and leaves the user's own alone."""
    home = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    return home / "graphkiln"


@pytest.fixture
def optimise(server, tmp_path):
    """Sends a model through the server, and gives the model that comes back."""

    def through_server(model, *flags):
        onnx.save(model, tmp_path / "in.onnx")
        server.compile(tmp_path / "in.onnx", tmp_path / "out.onnx", *flags)
        return onnx.load(tmp_path / "out.onnx")

    return through_server


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    """An environment in which the program has faults.c in front of the C library."""
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    subprocess.run(["cc", "-shared", "-fPIC", ROOT / "tests/e2e/faults.c", "-o", library], check=True)
    return {"PATH": os.environ["PATH"], "LD_PRELOAD": str(library)}


@pytest.fixture(scope="session")
def schemas(tmp_path_factory):
    """All the project's .proto files, those that the Python package has no use for too."""
    compiled = tmp_path_factory.mktemp("schemas") / "all.pb"
    files = sorted(ROOT.glob("proto/graphkiln/*/*.proto"))
    subprocess.run(["protoc", f"-I{ROOT / 'proto'}", f"--descriptor_set_out={compiled}", *files], check=True)
    pool = DescriptorPool()
    message_factory.GetMessages(FileDescriptorSet.FromString(compiled.read_bytes()).file, pool)
    return pool
