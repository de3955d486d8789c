"""Where in the model a traced node came from."""

import functools
import os
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

_FRAME = re.compile(r'^ *File "(.*)", line (\d+)', re.MULTILINE)
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


def scope_of(node: Node) -> str:
    """Such as "layers.3.mlp". A backward node has the scope of the forward node that it belongs to."""
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    return _module_path(next(reversed(modules.values()))[0]) if modules else ""


def source_of(node: Node) -> str:
    """Such as "model.py:42": the innermost line outside PyTorch. Folders would differ between machines."""
    return _innermost_line(node.meta.get("stack_trace") or "")


@functools.lru_cache(maxsize=4096)
def _module_path(code: str) -> str:
    """`code` is such as L['self']._modules['layers'][3].mlp."""
    words = re.findall(r"[^\[\]'().,\s]+", re.sub(r"\b[LG]\[|getattr\(", "", code))
    return _printable(".".join(word for word in words if word not in ("self", "_modules")))


@functools.lru_cache(maxsize=4096)
def _innermost_line(trace: str) -> str:
    return line_among(_FRAME.findall(trace))


def line_among(frames: Sequence[tuple[str, object]]) -> str:
    """Each is a file and a line, from the outermost."""
    frames = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)] or frames
    return _printable(f"{os.path.basename(frames[-1][0])}:{frames[-1][1]}") if frames else ""


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()  # A file's name need not be UTF-8.


def provenance_of(node: Node) -> dict[str, Any]:
    """The meta that gives another node the same scope and source."""
    keys = ("stack_trace", "nn_module_stack", "fwd_nn_module_stack")
    return {key: node.meta[key] for key in keys if key in node.meta}
