"""From one of AOTAutograd's graphs to graphkiln's. No tensor's content goes in."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from graphkiln.builder import make_attribute, make_tensor
from graphkiln.errors import CompileError
from graphkiln.pytorch import traits
from graphkiln.pytorch.compat import OpOverload, tree_leaves
from graphkiln.pytorch.provenance import scope_of, source_of
from graphkiln.pytorch.value_types import expression, is_plain, type_of
from graphkiln.v1 import graph_pb2 as pb

_NEUTRAL = {pb.TRAIT_ZERO_IS_NEUTRAL, pb.TRAIT_ONE_IS_NEUTRAL}
_NAMED_BY_REPR = (type(None), bool, int, float, complex, str, torch.dtype, torch.layout, torch.memory_format)


class Input:
    """Stands in a call's arguments for the node's next input."""


@dataclass(frozen=True)
class Call:
    """How to run a node. Passes may change what it reads, and nothing else."""

    node: Node
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    traits: traits.Traits
    gives_sequence: bool  # The node has an output for each item.


class SymbolSource(NamedTuple):
    name: str  # Of the value that holds it in a run.
    traced: Any
    axis_of: tuple[str, int] | None  # A tensor and its axis, unless the value is an argument.


class Export:
    def __init__(self, module: GraphModule, name: str, graph: Graph | None = None) -> None:
        """`graph` stands in for the module's own."""
        self.graph = pb.Graph(main=pb.Region(name=name))
        self.calls: dict[int, Call] = {}  # By origin, in the traced order.
        self.arguments: list[Node] = []
        self.attributes: list[Node] = []
        self.held: dict[str, Any] = {}  # Values that the graph has without being given them.
        self.results: Any = None  # With an Input for each of the graph's outputs.
        self._names: dict[Node, str] = {}
        self._devices: dict[torch.device, int] = {}

        nodes = list((graph or module.graph).nodes)
        self._copies_can_go = not any(traits.addresses_storage(node.target) for node in nodes)
        for node in nodes:
            if node.op == "placeholder":
                self.arguments.append(node)
                self._add_input(node)
            elif node.op == "get_attr":
                self.attributes.append(node)
                self.held[node.name] = operator.attrgetter(str(node.target))(module)
                self._add_input(node)
            elif node.op == "output":
                self.results = self._take_inputs(node.args[0], self.graph.main.outputs)
            elif node.op != "call_function":
                raise CompileError(f"the node {node.name!r} is a {node.op}, which no ATen graph has")
            elif node not in self._names:
                self._add_call(node)

    def traced_values(self) -> Iterator[Any]:
        """Each tensor or number that is an argument, or that a call gives."""
        for node in (*self.arguments, *(call.node for call in self.calls.values())):
            value = node.meta.get("val")
            yield from (value,) if isinstance(value, torch.Tensor) else tree_leaves(value)

    def symbol_sources(self) -> dict[Any, SymbolSource]:
        """For each symbol whose value the arguments give. One that is an argument itself comes from that."""
        values = [(node.name, node.meta.get("val")) for node in self.arguments]
        sources = [
            SymbolSource(f"{name}.size{axis}", size, (name, axis))
            for name, value in values
            if is_plain(value)
            for axis, size in enumerate(value.shape)
        ]
        sources += [SymbolSource(name, value, None) for name, value in values]
        sizes = (each for each in sources if isinstance(each.traced, torch.SymInt))
        return {symbol: each for each in sizes if (symbol := expression(each.traced)).is_Symbol}

    def _add_input(self, node: Node) -> None:
        self._names[node] = node.name
        self.graph.main.inputs.add(name=node.name, type=type_of(node.meta.get("val")))

    def _add_call(self, node: Node) -> None:
        domain, op = _name_of(node.target)
        own_traits = traits.traits_of(node, self._copies_can_go)
        proto = self.graph.main.nodes.add(
            op=op, domain=domain, origin=len(self.calls) + 1, scope=scope_of(node), source=source_of(node)
        )
        proto.traits.extend(sorted(own_traits))
        args, kwargs = self._take_inputs((node.args, node.kwargs), proto.inputs)
        if own_traits & _NEUTRAL and traits.is_neutral_candidate(args[1]):
            proto.inputs.append(self._add_scalar(args[1]))
            args = (args[0], Input)

        names = [a.name for a in node.target._schema.arguments] if isinstance(node.target, OpOverload) else []
        settings = {
            names[i] if i < len(names) else f"arg{i}": a for i, a in enumerate(args) if a is not Input
        }
        proto.attributes.extend(self._attribute(*item) for item in (settings | kwargs).items())
        self.calls[proto.origin] = Call(node, args, kwargs, own_traits, self._add_outputs(node, proto))

    def _take_inputs(self, arguments: Any, inputs: Any) -> Any:
        def take(node: Node) -> Any:
            inputs.append(self._names[node])
            return Input

        return map_arg(arguments, take)

    def _add_scalar(self, number: float) -> str:
        name = f"{number}"
        if name not in self.held:
            self.held[name] = number
            tensor = make_tensor("i64" if isinstance(number, int) else "f64", [], [number])
            self.graph.main.constants.add(name=name, tensor=tensor)
        return name

    def _add_outputs(self, node: Node, proto: pb.Node) -> bool:
        result = node.meta.get("val")
        if not (isinstance(result, list | tuple) and result and all(map(traits.picks_item, node.users))):
            self._names[node] = node.name
            proto.outputs.add(name=node.name, type=type_of(result))
            return False
        for index, item in enumerate(result):
            proto.outputs.add(name=f"{node.name}.{index}", type=type_of(item))
        for user in node.users:
            self._names[user] = proto.outputs[user.args[1]].name  # type: ignore[index]
        return True

    def _attribute(self, name: str, value: Any) -> pb.Attribute:
        """Calls that differ must differ here, or the server would merge them: 1 is neither 1.0 nor True."""
        if (
            type(value) is float
            or _is_int64(value)
            or (isinstance(value, list) and all(map(_is_int64, value)))
        ):
            return make_attribute(name, value)
        try:
            return make_attribute(name, self._spell(value))
        except TypeError:
            return pb.Attribute(name=name, opaque=0)

    def _spell(self, value: Any) -> str:
        if value is Input:
            return "%"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._spell, value))}]"
        if isinstance(value, torch.device):  # Ranks use one GPU each, and should still send one graph.
            return f"{value.type}#{self._devices.setdefault(value, len(self._devices))}"
        if isinstance(value, OpOverload):
            return str(value.name())
        if type(value) in _NAMED_BY_REPR:
            return repr(value)
        raise TypeError(type(value))


def _name_of(target: Any) -> tuple[str, str]:
    if isinstance(target, OpOverload):
        domain, _, name = target.name().partition("::")
        return domain, name
    return getattr(target, "namespace", "python"), getattr(target, "__name__", type(target).__name__)


def _is_int64(value: object) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63
