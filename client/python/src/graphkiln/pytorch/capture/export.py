"""From one of AOTAutograd's graphs to graphkiln's. No tensor's content goes in."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from graphkiln.builder import make_attribute, make_tensor
from graphkiln.client import EXECUTABLE_VERSION
from graphkiln.errors import CompileError
from graphkiln.pytorch.capture import traits
from graphkiln.pytorch.capture.arguments import BoundCall, Dimension, Input, attribute_of
from graphkiln.pytorch.capture.provenance import scope_of, source_of
from graphkiln.pytorch.capture.symbols import define, dimension, has_floats, server_symbols
from graphkiln.pytorch.capture.value_types import DeviceNames, expression, is_plain, symbolic_sizes, type_of
from graphkiln.pytorch.compat import OpOverload, schema_of, tree_leaves
from graphkiln.pytorch.runtime.operators import find_operator, name_of
from graphkiln.v1 import graph_pb2 as pb
from graphkiln.v1.executable_pb2 import ExecutableOptions

_NEUTRAL = {pb.TRAIT_ZERO_IS_NEUTRAL, pb.TRAIT_ONE_IS_NEUTRAL}
TYPED_ARGUMENTS = pb.Opset(domain="aten", version=2)
_LONGEST_DIMENSION = 64  # In characters, and well within the server's limits on one.


class Call(NamedTuple):
    node: Node
    traits: traits.Traits


class Export:
    def __init__(self, module: GraphModule, name: str, graph: Graph | None = None) -> None:
        """`graph` stands in for the module's own."""
        self.graph = pb.Graph(opsets=[TYPED_ARGUMENTS], main=pb.Region(name=name))
        self.calls: dict[int, Call] = {}  # By origin, in the traced order.
        self.attributes: list[Node] = []  # What the graph has without being given it.
        self.slots: dict[str, Any] = {}  # Those, and all else that only this process has.
        self.results: Any = None  # With an Input for each of the graph's outputs.
        self.metas: dict[str, dict[str, Any]] = {}  # What was traced of each value, by its name.
        self._names: dict[Node, str] = {}
        self._devices = DeviceNames()
        self._scalars: set[str] = set()

        nodes = list((graph or module.graph).nodes)
        self._arguments = [node for node in nodes if node.op == "placeholder"]
        self.symbols = _symbols_of(self._arguments)
        self._copies_can_go = not any(traits.addresses_storage(node.target) for node in nodes)
        for node in nodes:
            if node.op == "get_attr":
                self.attributes.append(node)
                self.slots[node.name] = operator.attrgetter(str(node.target))(module)
            if node.op in ("placeholder", "get_attr"):
                self._define(self.graph.main.inputs, node)
            elif node.op == "output":
                self.results = self._take_inputs(node.args[0], self.graph.main.outputs)
            elif node.op != "call_function":
                raise CompileError(f"the node {node.name!r} is a {node.op}, which no ATen graph has")
            elif node not in self._names:
                self._add_call(node)
        self.slots |= self._devices.by_name()

    def traced_values(self) -> Iterator[Any]:
        """Each tensor or number that is an argument, or that a call gives."""
        for node in (*self._arguments, *(call.node for call in self.calls.values())):
            value = node.meta.get("val")
            yield from (value,) if isinstance(value, torch.Tensor) else tree_leaves(value)

    def executable_options(self) -> ExecutableOptions:
        symbols = server_symbols(symbolic_sizes(self.traced_values())) if self.symbols else {}
        if any(_chains_floats(call.node) for call in self.calls.values()):
            symbols = {name: symbol for name, symbol in symbols.items() if not has_floats(symbol)}
        slots = [node.name for node in self.attributes]
        return ExecutableOptions(
            version=EXECUTABLE_VERSION,
            slots=slots,
            sizes=define(symbols.values(), self.symbols),
            updated_inputs=[self._arguments[at].name for at in sorted(set(self.updates().values()))],
        )

    def updates(self) -> dict[int, int]:
        """By the origin of each write to an updated input: that input's position among the arguments."""
        positions = {node: at for at, node in enumerate(self._arguments)}
        metas = {origin: call.node.meta for origin, call in self.calls.items()}
        return {origin: positions[meta["updates"]] for origin, meta in metas.items() if "updates" in meta}

    def _define(self, values: Any, node: Node) -> None:
        self._names[node] = node.name
        self.metas[node.name] = node.meta
        values.add(name=node.name, type=type_of(node.meta.get("val"), self._devices))

    def _add_call(self, node: Node) -> None:
        domain, _, op = name_of(node.target).partition("::")
        own_traits, origin = traits.traits_of(node, self._copies_can_go), len(self.calls) + 1
        self.calls[origin] = Call(node, own_traits)
        proto = self.graph.main.nodes.add(
            op=op, domain=domain, origin=origin, scope=scope_of(node), source=source_of(node)
        )
        proto.traits.extend(sorted(own_traits))
        if node.target is traits.start_backward:
            self._take_inputs(node.args, proto.inputs)
            proto.attributes.append(make_attribute("graphkiln.forward_results", node.meta["forward_results"]))
        else:
            self._add_arguments(node, proto, takes_scalar=bool(own_traits & _NEUTRAL))
        self._add_outputs(node, proto)

    def _add_arguments(self, node: Node, proto: pb.Node, takes_scalar: bool) -> None:
        """Inputs come in the schema's order. One that is a whole positional argument needs no attribute."""
        target, has_schema = node.target, isinstance(node.target, OpOverload)
        names = [each.name for each in schema_of(target).arguments] if isinstance(target, OpOverload) else []
        names += [f"arg{i}" for i in range(len(names), len(node.args))]
        keywords = {name: node.kwargs[name] for name in names if name in node.kwargs} | dict(node.kwargs)

        def add(with_dimensions: bool) -> tuple[Any, Any]:
            args, kwargs = self._take_inputs((node.args, keywords), proto.inputs, with_dimensions)
            if takes_scalar and traits.is_neutral_candidate(args[1]):
                proto.inputs.append(self._add_scalar(args[1]))
                args = (args[0], Input)
            stated = {name: each for name, each in zip(names, args, strict=False) if each is not Input}
            proto.attributes.extend(
                attribute_of(name, value, self._devices, tuples_are_lists=has_schema)
                for name, value in (stated | kwargs).items()
            )
            return args, kwargs

        # Python's arithmetic keeps its inputs. It tests at run time what the trace assumes of sizes, and
        # their expressions have those assumptions built in.
        add(with_dimensions=has_schema)
        is_named = find_operator(name_of(target)) is target and (has_schema or not keywords)
        if is_named and not any(attribute.HasField("opaque") for attribute in proto.attributes):
            return
        del proto.inputs[:], proto.attributes[:]
        self.slots[f"call {proto.origin}"] = BoundCall(target, *add(with_dimensions=False))
        if not is_named:
            proto.attributes.add(name="graphkiln.function", opaque=0)

    def _take_inputs(self, arguments: Any, inputs: Any, with_dimensions: bool = False) -> Any:
        def take(node: Node) -> Any:
            if with_dimensions and (size := self._as_size(node.meta.get("val"))) is not None:
                return size
            inputs.append(self._names[node])
            return Input

        return map_arg(arguments, take)

    def _as_size(self, value: object) -> int | Dimension | None:
        if not isinstance(value, torch.SymInt):
            return None
        if (size := expression(value)).is_Integer:
            return int(size)
        is_given = all(symbol in self.symbols for symbol in server_symbols([size]).values())
        return Dimension(dimension(size)) if is_given and len(dimension(size)) <= _LONGEST_DIMENSION else None

    def _add_scalar(self, number: float) -> str:
        name = f"{number}"
        if name not in self._scalars:
            self._scalars.add(name)
            tensor = make_tensor("i64" if isinstance(number, int) else "f64", [], [number])
            self.graph.main.constants.add(name=name, tensor=tensor)
        return name

    def _add_outputs(self, node: Node, proto: pb.Node) -> None:
        result = node.meta.get("val")
        if not (isinstance(result, list | tuple) and all(map(traits.picks_item, node.users)) and result):
            self._define(proto.outputs, node)
            return
        for index, item in enumerate(result):
            name = proto.outputs.add(name=f"{node.name}.{index}", type=type_of(item, self._devices)).name
            self.metas[name] = {"val": item}
        for user in node.users:
            self._names[user] = proto.outputs[user.args[1]].name  # type: ignore[index]
        if len(result) == 1 and node.target is not traits.start_backward:
            proto.attributes.append(make_attribute("graphkiln.unpacks", 1))


def _symbols_of(arguments: list[Node]) -> dict[Any, Any]:
    """The SymInt of each symbol that is an argument, or the size of an argument's axis."""
    values = [node.meta.get("val") for node in arguments]
    sizes = (size for value in values for size in (value.shape if is_plain(value) else [value]))
    return {symbol: n for n in sizes if isinstance(n, torch.SymInt) and (symbol := expression(n)).is_Symbol}


def _chains_floats(node: Node) -> bool:
    """sympy regroups a chain such as `size * 0.7 * 3`, and may then round it to another integer."""

    def computes_float(each: Node) -> bool:
        return isinstance(each.meta.get("val"), torch.SymFloat) and each.target is not torch.sym_float

    return computes_float(node) and any(map(computes_float, node.all_input_nodes))
