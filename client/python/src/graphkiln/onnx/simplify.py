"""Optimises an ONNX model that is in memory, or is wanted there."""

import inspect
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf.message import EncodeError

from graphkiln.client import Client
from graphkiln.credentials import CredentialOptions
from graphkiln.errors import CompileError

if TYPE_CHECKING:
    from onnx import ModelProto

_OF_CLIENT = {*inspect.signature(Client).parameters, *CredentialOptions.__annotations__}
_MOST_BYTES = 2**31 - 1  # Of one protobuf message.


def simplify(model: "ModelProto | str | os.PathLike[str]", **options: Any) -> "ModelProto":
    """`options` are those of Client and of its compile_onnx. The model that is given stays as it is."""
    import onnx  # The package's other uses do without it.

    client = Client(**{name: options.pop(name) for name in _OF_CLIENT & options.keys()})
    with tempfile.TemporaryDirectory() as given, tempfile.TemporaryDirectory() as optimised:
        if isinstance(model, onnx.ModelProto):
            model = _saved(model, Path(given, "model.onnx"))
        client.compile_onnx(model, result := Path(optimised, "model.onnx"), **options)
        _check_size("optimised model", sum(file.stat().st_size for file in Path(optimised).iterdir()))
        return onnx.load(result)


def _saved(model: "ModelProto", path: Path) -> Path:
    try:
        size = model.ByteSize()
    except EncodeError:  # It is counted by writing it out.
        size = _MOST_BYTES + 1
    _check_size("model", size)
    path.write_bytes(model.SerializeToString())
    return path


def _check_size(what: str, size: int) -> None:
    if size > _MOST_BYTES:
        raise CompileError(
            f"the {what} is over 2 GB, which is the limit of a ModelProto. Keep its weights as external "
            "data, and go from file to file with Client.compile_onnx"
        )
