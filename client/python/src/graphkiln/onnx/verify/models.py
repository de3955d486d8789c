"""A model's file, with changes that are made only in memory, and ONNX Runtime's sessions of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnx.inliner
import onnxruntime

from graphkiln.errors import Error


@contextmanager
def naming(subject: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The runtime's errors share no base class.
        raise Error(f"{subject}: {error}") from None


def nodes_in(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    """Each is followed by the nodes of its subgraphs."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_in(attribute.g)


class Model:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_edited = False
        with naming(path):
            self.proto = onnx.load(path, format="protobuf", load_external_data=False)

    def inline_functions(self) -> None:
        if self.proto.functions:
            with naming(self.path):
                self.proto, self.is_edited = onnx.inliner.inline_local_functions(self.proto), True

    def session(self, optimises: bool = False, in_file_order: bool = False) -> onnxruntime.InferenceSession:
        """By default the runtime's own optimiser is off, so that it neither hides nor causes a difference."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if not optimises:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if in_file_order:
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        if self.is_edited:
            folder = str(self.path.absolute().parent)
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        with naming(self.path):
            source = self.proto.SerializeToString() if self.is_edited else self.path
            return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
