"""Turns functional updates of part of an input, such as a token's write to a cache, back into writes.

Each functional value on the way from the input to its final copy is taken to lie in the input's memory. The
graph is played in order, counting writes, and stays as it is if anything would read a value that is gone.
"""

import functools
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from graphkiln.pytorch.capture import traits
from graphkiln.pytorch.capture.provenance import provenance_of
from graphkiln.pytorch.capture.value_types import expression, is_plain
from graphkiln.v1 import graph_pb2 as pb

_aten = torch.ops.aten
_IN_PLACE: dict[Any, Any] = {
    getattr(getattr(_aten, name), overload): getattr(getattr(_aten, f"{name}_"), overload)
    for name, overloads in {
        "index_put": "default",
        "index_copy": "default",
        "index_add": "default",
        "index_fill": "int_Scalar int_Tensor",
        "scatter": "src value",
        "scatter_add": "default",
        "scatter_reduce": "two",
    }.items()
    for overload in overloads.split()
}
# Each puts its second argument into this view of its first.
_VIEW_OF_SCATTER: dict[Any, Any] = {
    _aten.slice_scatter.default: _aten.slice.Tensor,
    _aten.select_scatter.default: _aten.select.int,
    _aten.diagonal_scatter.default: _aten.diagonal.default,
    _aten.copy.default: _aten.alias.default,
}
# None of these shows an element twice.
_PLAIN_VIEWS = {
    *(_aten.slice, _aten.select, _aten.diagonal, _aten.split, _aten.split_with_sizes, _aten.unbind),
    *(_aten.view, _aten._unsafe_view, _aten.squeeze, _aten.unsqueeze, _aten.alias, _aten.detach),
    *(_aten.t, _aten.transpose, _aten.permute),
}


class _Place(NamedTuple):
    value: Any  # A fake view of the input, or a list of them.
    writes: int  # How many the value has seen.


class _UnprovedError(Exception):
    """The functional graph might give something else."""


def write_in_place(final_copy: Node) -> list[Node]:
    """The writes that take its place, or none."""
    target = final_copy.all_input_nodes[0]
    updates = _updates_behind(_source_of(final_copy), target)
    if all(each.target is _aten.copy.default for each in updates) or not _lies_apart(target.meta["val"]):
        return []
    try:
        playback = _Playback(final_copy, updates)
    except _UnprovedError:
        return []
    return _rewrite(final_copy, playback)


def _is_plain_view(node: Node) -> bool:
    return node.target is operator.getitem or getattr(node.target, "overloadpacket", None) in _PLAIN_VIEWS


def _is_update(node: Node) -> bool:
    return node.target in _IN_PLACE or node.target in _VIEW_OF_SCATTER


def _lineage(node: Node) -> list[Node]:
    """The node, what it is a view or an update of, and so on."""
    nodes = [node]
    while _is_plain_view(nodes[-1]) or _is_update(nodes[-1]):
        nodes.append(nodes[-1].all_input_nodes[0])
    return nodes


def _updates_behind(result: Node, target: Node) -> set[Node]:
    """Those that lead from the target to the result, and from the target to what those scatter."""
    updates: set[Node] = set()
    pending = [result]
    while pending:
        lineage = _lineage(pending.pop())
        found = set(filter(_is_update, lineage)) - updates if lineage[-1] is target else set()
        updates |= found
        pending += [_source_of(each) for each in found if each.target in _VIEW_OF_SCATTER]
    return updates


def _source_of(scatter: Node) -> Any:
    return scatter.args[1]


def _geometry(tensor: Tensor) -> list[tuple[Any, Any]]:
    sizes, strides = map(expression, tensor.shape), map(expression, tensor.stride())
    return [(size, 0 if size == 1 else stride) for size, stride in zip(sizes, strides, strict=True)]


def _coincide(a: Tensor, b: Tensor) -> bool:
    return _geometry(a) == _geometry(b) and expression(a.storage_offset()) == expression(b.storage_offset())


def _lies_apart(tensor: Tensor) -> bool:
    """Its axes, in some order, each step past all that the ones before reach."""
    axes, span = [axis for axis in _geometry(tensor) if axis[0] != 1], 1
    while axes:
        gaps = [(stride - span, position) for position, (_, stride) in enumerate(axes)]
        gaps = [(int(gap), at) for gap, at in gaps if (isinstance(gap, int) or gap.is_Integer) and gap >= 0]
        if not gaps:
            return False
        size, stride = axes.pop(min(gaps)[1])
        span += stride * (size - 1)
        span = span if isinstance(span, int) else span.expand()
    return True


def _require(holds: bool) -> None:
    if not holds:
        raise _UnprovedError


class _Playback:
    def __init__(self, final_copy: Node, updates: set[Node]) -> None:
        target, self._result = final_copy.all_input_nodes
        self.places = {target: _Place(target.meta["val"], 0)}
        self._fake_mode = target.meta["val"].fake_mode
        self.regions: dict[Node, Tensor] = {}  # By update, in order: what it writes. Others write nothing.
        self._final = {self._result}  # The result and its views.
        for node in final_copy.graph.nodes:
            operands = [each for each in node.all_input_nodes if each in self.places]
            if node is final_copy:
                _require(self._is_current(self._result))
                _require(_coincide(self.places[self._result].value, target.meta["val"]))
            elif node in updates:
                self._update(node, operands)
            elif operands and node.op == "call_function" and self._is_view(node, operands):
                view = self._run(node.target, (node.args, node.kwargs))
                self.places[node] = _Place(view, self.places[operands[0]].writes)
                self._final.update([node] if operands[0] in self._final else [])
            elif node.target is not _aten.sym_size.int:
                for operand in operands:
                    self._read(node, operand)

    def _is_current(self, node: Node) -> bool:
        return node in self.places and self.places[node].writes == len(self.regions)

    def _is_view(self, node: Node, operands: list[Node]) -> bool:
        own = traits.traits_of(node, copies_can_go=False)
        if pb.TRAIT_VIEW not in own and pb.TRAIT_WRITES_INPUT not in own:
            return False
        _require(pb.TRAIT_ONLY_FIRST_INPUT in own or node.target is operator.getitem)
        if node.args[0] not in operands:
            return False
        _require(not traits.has_effects(own) and not traits.addresses_storage(node.target))
        _require(len(operands) == 1)
        return True

    def _run(self, op: Any, arguments: Any) -> Any:
        """A view, of where its source now lies."""

        def value(each: Node) -> Any:
            return self.places[each].value if each in self.places else each.meta["val"]

        args, kwargs = map_arg(arguments, value)
        try:
            with self._fake_mode:
                return op(*args, **kwargs)
        except (RuntimeError, ValueError) as error:  # Its strides allow no such view.
            raise _UnprovedError from error

    def _read(self, reader: Node, operand: Node) -> None:
        place, traced = self.places[operand], operand.meta["val"]
        _require(self._is_current(operand) and is_plain(traced))
        _require(_geometry(place.value) == _geometry(traced))
        # In eager mode, only the result is sure to be the input. Another value may be a tensor of its own.
        can_keep_it = getattr(reader.target, "namespace", None) not in ("aten", "prims")
        _require(not can_keep_it or place.writes == 0 or operand in self._final)

    def _update(self, node: Node, operands: list[Node]) -> None:
        base = node.all_input_nodes[0]
        _require(base in self.places and is_plain(node.meta.get("val")))
        region = self.places[base].value
        if node.target in _VIEW_OF_SCATTER:
            region = self._run(*_view_written_by(node))
            if self._is_there_already(node, region):
                self.places[node] = _Place(self.places[base].value, len(self.regions))
                return
        _require(all(map(self._is_current, operands)))
        self.regions[node] = region
        self.places[node] = _Place(self.places[base].value, len(self.regions))

    def _is_there_already(self, scatter: Node, region: Tensor) -> bool:
        """Its source is that very view of its base, with updates that were all made in place."""
        base, source = scatter.all_input_nodes[0], _source_of(scatter)
        if not self._is_current(source) or not _coincide(self.places[source].value, region):
            return False
        before = self.places[base].writes
        return any(
            place.writes == before and is_plain(place.value) and _coincide(place.value, region)
            for each in _lineage(source)
            if (place := self.places.get(each))
        )


def _view_written_by(scatter: Node) -> tuple[Any, tuple[Any, Any]]:
    """The op, with its positional and its named arguments."""
    base, _, *others = scatter.args
    settings = ((), {}) if scatter.target is _aten.copy.default else (others, scatter.kwargs)
    return _VIEW_OF_SCATTER[scatter.target], ((base, *settings[0]), settings[1])


def _rewrite(final_copy: Node, playback: _Playback) -> list[Node]:
    graph, places, writes = final_copy.graph, playback.places, []

    def add(model: Node, op: Any, args: Any, kwargs: Any, value: Any) -> Node:
        with graph.inserting_before(model):
            node = graph.call_function(op, tuple(args), dict(kwargs))
        node.meta = provenance_of(model) | {"val": value}
        return node

    def apart(update: Node, operand: Node) -> Node:
        """A write must not read the memory that it changes."""
        if operand not in places:
            return operand
        with places[operand].value.fake_mode:
            return add(update, _aten.clone.default, [operand], {}, places[operand].value.clone())

    for node, place in places.items():
        node.meta["val"] = place.value
    for update, region in playback.regions.items():
        base = update.args[0]
        others, kwargs = map_arg((update.args[1:], update.kwargs), functools.partial(apart, update))
        if update.target in _IN_PLACE:
            writes.append(add(update, _IN_PLACE[update.target], [base, *others], kwargs, region))
            continue
        op, arguments = _view_written_by(update)
        view = add(update, op, *arguments, region)
        settings = (others, kwargs) if update.target is _aten.copy.default else (others[:1], {})
        writes.append(add(update, _aten.copy_.default, [view, *settings[0]], settings[1], region))
    # Each update is now a fresh view of its base. Kernels may read a view that comes after the last write.
    for node in filter(_is_update, places):
        node.target, node.args, node.kwargs = _aten.alias.default, node.args[:1], {}
    final_copy.replace_all_uses_with(final_copy.all_input_nodes[0])
    graph.erase_node(final_copy)
    return writes
