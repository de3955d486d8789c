"""Gives the server's own nodes a call each, like those that were traced. From here on the backend treats both
alike."""

import contextlib
import functools
from dataclasses import replace
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.fx import Graph, Node

from graphkiln.errors import CompileError
from graphkiln.pytorch.export import Call, Export, Input
from graphkiln.pytorch.fused.dimensions import Dimensions, evaluate
from graphkiln.pytorch.fused.operation import DOMAIN, Operation
from graphkiln.pytorch.provenance import provenance_of
from graphkiln.v1 import graph_pb2 as pb
from graphkiln.v1.compiler_pb2 import CompileResult

_SETTINGS = ("axis", "owns", "scale")


def adopt(export: Export, result: CompileResult) -> None:
    """Changes both: the nodes get new origins, and read the graph's symbols too."""
    try:
        _Adopter(export, result).run()
    except (KeyError, IndexError, SyntaxError) as error:
        raise CompileError(f"the server's answer does not fit the graph: {error!r}") from error


class _Adopter:
    def __init__(self, export: Export, result: CompileResult) -> None:
        self._export, self._result = export, result
        self._dimensions = Dimensions(export)
        self._symbols = tuple(self._dimensions.inputs)
        self._graph = Graph()
        self._target = functools.cache(Operation.as_target)
        self._libraries = list(result.libraries)
        main = result.graph.main
        self._types = {value.name: value.type for value in main.inputs}
        self._types.update((value.name, value.type) for node in main.nodes for value in node.outputs)
        self._mode: Any = detect_fake_mode([node.meta.get("val") for node in export.arguments])

    def run(self) -> None:
        environment = self._mode.shape_env
        with self._mode, environment.suppress_guards() if environment else contextlib.nullcontext():
            for node in self._result.graph.main.nodes:
                if node.domain == DOMAIN:
                    self._register(node, self._call_for(node))
                elif any(attribute.name == "graphkiln.relaid" for attribute in node.attributes):
                    self._register(node, self._relaid(node))

    def _register(self, node: pb.Node, call: Call) -> None:
        node.origin = len(self._export.calls) + 1
        self._export.calls[node.origin] = call

    def _relaid(self, node: pb.Node) -> Call:
        call = self._export.calls[node.origin]
        values = [self._fake(value.type) if value.type else None for value in node.outputs]
        meta = call.node.meta | {"val": values if call.gives_sequence else values[0]}
        return replace(call, node=self._fx_node(call.node.target, call.node.name, meta))

    def _call_for(self, node: pb.Node) -> Call:
        attributes = {
            each.name: getattr(each, each.WhichOneof("value") or "regions") for each in node.attributes
        }
        settings = {name: attributes[name] for name in _SETTINGS if name in attributes}
        texts = [attributes["offset"]] if "offset" in attributes else []
        if node.op == "kernel":
            settings["library"], texts = self._libraries[attributes["library"]], attributes["numbers"].values
            settings["overwrites"] = tuple(attributes["overwrites"].values)
        layout = self._dimensions.layout
        operation = Operation(
            node.op,
            tuple(layout(self._types[name]) for name in node.inputs),
            tuple(layout(value.type) for value in node.outputs),
            tuple(self._dimensions.size(text.decode()) for text in texts),
            self._symbols,
            tuple(settings.items()),
        )
        node.inputs.extend(size.name for size in self._dimensions.inputs.values())
        meta = provenance_of(self._export.calls[node.origin].node)
        meta["val"] = [self._fake(value.type) for value in node.outputs]
        fx_node = self._fx_node(self._target(operation), node.op, meta)
        return Call(fx_node, (Input,) * len(node.inputs), {}, frozenset(node.traits), gives_sequence=True)

    def _fx_node(self, target: Any, name: str, meta: dict[str, Any]) -> Node:
        node = self._graph.create_node("call_function", target, name=name)
        node.meta = meta
        return node

    def _fake(self, text: str) -> torch.Tensor:
        layout = self._dimensions.layout(text)
        shape, strides = ([self._traced(size) for size in sizes] for sizes in (layout.shape, layout.strides))
        return torch.empty_strided(shape, strides, dtype=layout.dtype, device="cpu")

    def _traced(self, size: Any) -> Any:
        if type(size) is int:
            return size
        hints = tuple(node.meta["val"].node.hint for node in self._dimensions.inputs.values())
        hint = None if None in hints else evaluate([size], self._symbols, hints)[0]
        return self._mode.shape_env.create_symintnode(size, hint=hint)
