"""Graphs written in Python."""

import itertools
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from graphkiln.v1.graph_pb2 import Attribute, Graph, Node, Region, Tensor, Value, Weight

AttributeValue = int | float | str | Sequence[int] | Sequence[float] | Sequence[str] | Tensor | Region

_STRUCT_CODES = {
    **{"bool": "?", "f16": "e", "f32": "f", "f64": "d"},
    **{"i8": "b", "i16": "h", "i32": "i", "i64": "q", "u8": "B", "u16": "H", "u32": "I", "u64": "Q"},
}


class GraphBuilder:
    """Values are their names, and types are text such as "f32[batch,3]". The server checks the graph."""

    def __init__(self, name: str = "main", *, opset: int = 17) -> None:
        self._graph = Graph(main=Region(name=name))
        self._graph.opsets.add(version=opset)
        self._serials = itertools.count()

    def input(self, name: str, type: str = "") -> str:
        self._graph.main.inputs.add(name=name, type=type)
        return name

    def constant(self, dtype: str, shape: Sequence[int], elements: Sequence[float] | bytes) -> str:
        """The elements are in row-major order, or their bytes are. They travel to the server."""
        return self._add_constant(make_tensor(dtype, shape, elements))

    def weight(self, id: int, dtype: str, shape: Sequence[int]) -> str:
        """A tensor that stays with the caller, who knows it by `id`."""
        return self._add_constant(Tensor(dtype=dtype, shape=shape, weight=Weight(id=id)))

    def op(
        self,
        op: str,
        *inputs: str,
        attributes: Mapping[str, AttributeValue] | None = None,
        type: str = "",
        traits: Sequence[str] = (),
        scope: str = "",
    ) -> str:
        """Adds a node with one output. `op` is "Relu", or "domain::Name" for the caller's own."""
        return self.node(op, *inputs, attributes=attributes, types=[type], traits=traits, scope=scope)[0]

    def node(
        self,
        op: str,
        *inputs: str,
        attributes: Mapping[str, AttributeValue] | None = None,
        types: Sequence[str],
        traits: Sequence[str] = (),
        scope: str = "",
    ) -> list[str]:
        """Adds a node with an output for each of `types`, which may be empty texts."""
        domain, _, name = op.rpartition("::")
        stated = [f"TRAIT_{trait.upper()}" for trait in traits]
        node = Node(op=name, domain=domain, inputs=inputs, scope=scope, traits=stated)
        node.outputs.extend(Value(name=self._new_name(name), type=type) for type in types)
        node.attributes.extend(make_attribute(*item) for item in (attributes or {}).items())
        self._graph.main.nodes.append(node)
        return [output.name for output in node.outputs]

    def finish(self, *outputs: str) -> Graph:
        graph = Graph(main=Region(outputs=outputs))
        graph.MergeFrom(self._graph)
        return graph

    def _add_constant(self, tensor: Tensor) -> str:
        name = self._new_name("constant")
        self._graph.main.constants.add(name=name, tensor=tensor)
        return name

    def _new_name(self, stem: str) -> str:
        return f"{self._graph.main.name}/{stem}_{next(self._serials)}"


def make_tensor(dtype: str, shape: Sequence[int], elements: Sequence[float] | bytes) -> Tensor:
    if not isinstance(elements, bytes):
        if dtype not in _STRUCT_CODES:
            raise ValueError(f"give the elements of a tensor of type {dtype!r} as bytes")
        elements = struct.pack(f"<{len(elements)}{_STRUCT_CODES[dtype]}", *elements)
    return Tensor(dtype=dtype, shape=shape, data=elements)


def make_attribute(name: str, value: Any) -> Attribute:
    match value:
        case int():
            return Attribute(name=name, int_value=int(value))
        case float():
            return Attribute(name=name, float_value=value)
        case str():
            return Attribute(name=name, string_value=value.encode())
        case Tensor():
            return Attribute(name=name, tensor=value)
        case Region():
            return Attribute(name=name, regions=[value])
        case [*items] if all(isinstance(item, int) for item in items):
            return Attribute(name=name, ints=Attribute.Ints(values=map(int, items)))
        case [*items] if all(isinstance(item, int | float) for item in items):
            return Attribute(name=name, floats=Attribute.Floats(values=items))
        case [*items] if all(isinstance(item, str) for item in items):
            return Attribute(name=name, strings=Attribute.Strings(values=[item.encode() for item in items]))
    raise TypeError(f"the attribute {name!r} cannot hold {value!r}")
