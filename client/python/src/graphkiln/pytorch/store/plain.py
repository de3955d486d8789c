"""Python's and PyTorch's values as JSON. Unlike a pickle, reading it makes only the kinds that are listed.

A scalar stands for itself, and an object for a dict whose keys are identifiers. Any other value is a list of
its tag and its parts.
"""

import itertools
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.fx.node import map_aggregate, map_arg

from graphkiln.errors import Error
from graphkiln.pytorch.compat import HigherOrderOperator, OpOverload

Parts = tuple[str, Iterable[Any]]

SCALARS = (type(None), bool, int, float, str)
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, torch.Size)}
_OF_TORCH = (torch.dtype, torch.layout, torch.memory_format)
_TARGETS = (OpOverload, HigherOrderOperator, types.FunctionType, types.BuiltinFunctionType)


class UnstorableError(Error):
    """Its text completes "the graph is not stored, since"."""


@dataclass(frozen=True)
class Row:
    """Stands in a graph's arguments for the node at this position."""

    position: int


class Codec:
    """For one document, in one direction. A subclass adds kinds."""

    constants: ClassVar[Mapping[str, Any]] = {
        "...": ...,
        **{str(each): each for each in vars(torch).values() if type(each) in _OF_TORCH},
    }
    records: ClassVar[Mapping[str, type]] = {}  # Each is no more than its attributes.
    shared: ClassVar[tuple[str, ...]] = (
        "graph",
    )  # The tags of what is written once, however often it occurs.

    def __init__(self) -> None:
        self._tags = {id(each): tag for tag, each in self.constants.items()}
        self._shared: list[Any] = []
        self._numbers: dict[int, int] = {}

    def encode(self, value: Any) -> Any:
        if type(value) in SCALARS:
            return value
        if type(value) in (dict, immutable_dict) and all(type(k) is str and k.isidentifier() for k in value):
            return {name: self.encode(item) for name, item in value.items()}
        if id(value) in self._tags:
            return [self._tags[id(value)]]
        if id(value) in self._numbers:
            return ["again", self._numbers[id(value)]]
        tag, parts = self.take_apart(value)
        data = [tag, *map(self.encode, parts)]
        if tag in self.shared:
            self._numbers[id(value)] = len(self._shared)
            self._shared.append(value)
        return data

    def decode(self, data: Any) -> Any:
        if type(data) is dict:
            _require(all(map(str.isidentifier, data)))
            return {name: self.decode(item) for name, item in data.items()}
        if type(data) is not list:
            return data
        tag, *parts = data
        if tag in self.constants:
            return self.constants[tag]
        value = self.build(tag, [*map(self.decode, parts)])
        if tag in self.shared:
            self._shared.append(value)
        return value

    def take_apart(self, value: Any) -> Parts:
        kind = list if type(value) is immutable_list else type(value)
        if kind in _SEQUENCES.values():
            return kind.__name__, value
        if kind in self.records.values():
            return kind.__name__, [vars(value)]
        match value:
            case Row(position):
                return "row", [position]
            case dict() if kind in (dict, immutable_dict):
                return "dict", itertools.chain(*value.items())
            case set() | frozenset():
                return "set", sorted(value, key=repr)
            case slice():
                return "slice", (value.start, value.stop, value.step)
            case complex():
                return "complex", (value.real, value.imag)
            case torch.device():
                return "device", [str(value)]
            case GraphModule():
                return "graph", rows_of(value)
        raise UnstorableError(f"it holds an object of the type {kind.__module__}.{kind.__qualname__}")

    def build(self, tag: str, parts: list[Any]) -> Any:
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](parts)
        if tag in self.records:
            record: Any = object.__new__(self.records[tag])
            vars(record).update(*parts)
            _require(not any(name.startswith("__") for name in vars(record)))
            return record
        builders: dict[str, Callable[..., Any]] = {
            "row": Row,
            "again": self._shared.__getitem__,
            "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
            "set": lambda *items: set(items),
            "slice": slice,
            "complex": complex,
            "device": torch.device,
            "graph": _graph_of,
        }
        return builders[tag](*parts)


def rows_of(module: GraphModule) -> list[tuple[Any, ...]]:
    """Nodes' names are left out, and an attribute stands for itself."""
    rows: dict[Node, Any] = {node: Row(position) for position, node in enumerate(module.graph.nodes)}

    def target_of(node: Node) -> Any:
        if node.op in ("get_attr", "call_module"):
            owner, _, name = str(node.target).rpartition(".")
            return getattr(module.get_submodule(owner), name)
        return node.target if node.op.startswith("call") else None

    return [(node.op, target_of(node), *map_arg((node.args, node.kwargs), rows.__getitem__)) for node in rows]


def _graph_of(*rows: tuple[Any, ...]) -> GraphModule:
    """FX writes Python from it, so all text that is not quoted there is made here, or is an identifier."""
    graph, attributes, nodes = Graph(), {}, list[Node]()

    def resolve(argument: Any) -> Any:
        return nodes[argument.position] if type(argument) is Row else argument

    for op, target, *arguments in rows:
        args, kwargs = map_aggregate(arguments, resolve)
        _require(op != "call_module" and op != "call_method" and all(map(str.isidentifier, kwargs)))
        name = f"v{len(nodes)}"
        if op == "get_attr":
            attributes[name] = target
        if op == "call_function":
            _require(isinstance(target, _TARGETS))  # FX writes its name unquoted.
        nodes.append(graph.create_node(op, target if op == "call_function" else name, args, kwargs, name))
    return GraphModule(attributes, graph)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("the data has a form that no trace has")
