"""One of the server's own nodes, with its types and attributes read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphkiln.pytorch.fused.dimensions import Dimensions, Layout
from graphkiln.v1 import graph_pb2 as pb

DOMAIN = "graphkiln"


@dataclass(frozen=True)
class Operation:
    op: str
    inputs: tuple[Layout, ...]
    outputs: tuple[Layout, ...]
    numbers: tuple[Any, ...]  # A kernel's sizes and strides, or a view's offset.
    settings: Mapping[str, Any]


def read_operation(
    node: pb.Node, types: Mapping[str, str], dimensions: Dimensions, libraries: Sequence[bytes]
) -> Operation:
    settings = {each.name: getattr(each, each.WhichOneof("value") or "regions") for each in node.attributes}
    numbers = [settings["offset"]] if "offset" in settings else []
    if node.op == "kernel":
        settings["library"], numbers = libraries[settings["library"]], settings["numbers"].values
        settings |= {name: tuple(settings[name].values) for name in ("overwrites", "origins")}
    return Operation(
        node.op,
        tuple(dimensions.layout(types[name]) for name in node.inputs),
        tuple(dimensions.layout(value.type) for value in node.outputs),
        tuple(dimensions.size(text.decode()) for text in numbers),
        settings,
    )
