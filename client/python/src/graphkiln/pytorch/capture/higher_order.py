"""What a call of a higher-order op holds while it runs. The figures follow PyTorch's dense implementations,
which are what an executable calls. Sizes are ints or sympy expressions, so nothing here adds a guard."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from operator import methodcaller
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node

from graphkiln.pytorch.capture.value_types import expression, is_plain, is_row_major, symbolic_sizes
from graphkiln.pytorch.compat import HigherOrderOperator, OpOverload, tree_leaves

Size = Any
_INDEX_BYTES = 8
_GROWTH = 1024


def scratch_of(node: Node, slots: Mapping[str, Any]) -> Size:
    """The most bytes beyond its arguments and results. A size that depends on data counts as 0."""
    if not isinstance(node.target, HigherOrderOperator):
        return 0
    scratch = sympy.expand(_Call(node, lambda each: slots.get(each.name), {}).scratch())
    return int(scratch) if scratch.is_number else scratch


def _tensors_of(nodes: Any) -> list[torch.Tensor]:
    values = [each.meta.get("val") for each in tree_leaves(nodes) if isinstance(each, Node)]
    return list(filter(is_plain, tree_leaves(values)))


class _Sizes:
    def __init__(self, hints: dict[Any, Any]) -> None:
        self.hints = hints  # By symbol.

    def shape(self, tensor: torch.Tensor) -> list[Size]:
        for size, traced in symbolic_sizes([tensor]).items():
            known = traced.node.shape_env.backed_var_to_val
            self.hints |= {symbol: known[symbol] for symbol in size.free_symbols if symbol in known}
        sizes = [sympy.sympify(expression(size)) for size in tensor.shape]
        return [size if size.free_symbols <= self.hints.keys() else 0 for size in sizes]

    def elements(self, tensor: torch.Tensor) -> Size:
        return math.prod(self.shape(tensor))

    def bytes(self, nodes: Any) -> Size:
        return sum(self.elements(each) * each.dtype.itemsize for each in _tensors_of(nodes))

    def most(self, *sizes: Size) -> Size:
        """The largest at the present sizes. A plan serves longer inputs too, so each term is raised to that
        of any size which would overtake it."""
        expanded = [sympy.expand(size) for size in sizes]
        grown = {symbol: _GROWTH * hint for symbol, hint in self.hints.items()}
        # Two symbols may grow together, as the queries and the keys do.
        pairs = itertools.combinations_with_replacement(grown.items(), 2)
        points = [self.hints, *(self.hints | dict(pair) for pair in pairs)]
        largest = {max(expanded, key=methodcaller("xreplace", point)) for point in points}
        terms = [size.as_coefficients_dict() for size in largest]
        return sum(term * max(each.get(term, 0) for each in terms) for term in set().union(*terms))


class _Body(_Sizes):
    """Its Python frees each value after the last use."""

    def __init__(self, module: GraphModule, hints: dict[Any, Any]) -> None:
        super().__init__(hints)
        self.module = module

    def play(self) -> tuple[Size, Size]:
        """The most that it holds beyond its arguments, and how much of that it returns."""
        nodes = list(self.module.graph.nodes)
        owners: dict[Any, tuple[Node, torch.Tensor]] = {}  # By storage, as is the next.
        last_uses: dict[Any, Node] = {}
        for node in nodes:
            for tensor in _tensors_of([node, node.all_input_nodes]):
                owners.setdefault(tensor.untyped_storage(), (node, tensor))
                last_uses[tensor.untyped_storage()] = node
        made: dict[Node, Size] = defaultdict(int)
        freed: dict[Node, Size] = defaultdict(int)
        for storage, (owner, tensor) in owners.items():
            if owner.op == "call_function":
                size = self._count(owner, tensor) * self._itemsize(owner, tensor.dtype)
                made[owner] += size
                freed[last_uses[storage]] += size
        held, heights = 0, []
        for node in nodes:
            heights.append(held + made[node] + self._scratch(node))
            held += made[node] - freed[node]
        return self.most(*heights), heights[-1]

    def _count(self, node: Node, tensor: torch.Tensor) -> Size:
        return self.elements(tensor)

    def _itemsize(self, node: Node, dtype: torch.dtype) -> int:
        return dtype.itemsize

    def _scratch(self, node: Node) -> Size:
        if isinstance(node.target, HigherOrderOperator):
            return _Call(node, lambda each: getattr(self.module, str(each.target)), self.hints).scratch()
        if not (isinstance(node.target, OpOverload) and torch.Tag.pointwise in node.target.tags):
            return 0
        # On the CPU, an operand of another type is converted first.
        operands = node.args[1:] if node.target is torch.ops.aten.where.self else node.args
        return sum(
            self._count(operand, tensor) * self._itemsize(node, result.dtype)
            for result in _tensors_of(node)
            for operand in operands
            for tensor in _tensors_of(operand)
            if isinstance(operand, Node) and result.is_cpu and result.dtype not in (torch.bool, tensor.dtype)
        )


class _Modifier(_Body):
    """A score_mod or a mask_mod. It was traced on one score, and runs on all at once: each value has the axes
    of the arguments that it comes from."""

    def __init__(self, body: _Body, scores: Sequence[Size], itemsize: int, arguments: Sequence[str]) -> None:
        super().__init__(body.module, body.hints)
        self._lengths, self._least_float = dict(zip("bhqk", scores, strict=True)), itemsize
        self._axes: dict[Node, set[str]] = {}
        given = iter(arguments)
        for node in self.module.graph.nodes:
            own = next(given, "") if node.op == "placeholder" else ""
            self._axes[node] = set(own).union(*(self._axes[each] for each in node.all_input_nodes))
            if "zeros_and_scatter" in str(node.target):  # It sums the gradient of a captured tensor.
                self._axes[node] = set()

    def _count(self, node: Node, tensor: torch.Tensor) -> Size:
        return self.elements(tensor) * math.prod(self._lengths[axis] for axis in self._axes[node])

    def _itemsize(self, node: Node, dtype: torch.dtype) -> int:
        """Indices were traced as int32, and scores with the queries' type."""
        if dtype.is_floating_point and len(self._axes[node]) == len(self._lengths):
            return max(dtype.itemsize, self._least_float)
        return _INDEX_BYTES if dtype is torch.int32 and self._axes[node] else dtype.itemsize


class _Call(_Sizes):
    def __init__(self, node: Node, attribute: Callable[[Node], Any], hints: dict[Any, Any]) -> None:
        super().__init__(hints)
        self.node = node
        self.arguments: Any = node.args
        given = (each for each in tree_leaves((node.args, node.kwargs)) if isinstance(each, Node))
        found = (attribute(each) for each in given if each.op == "get_attr")
        self.bodies = [_Body(each, hints) for each in found if isinstance(each, GraphModule)]

    def scratch(self) -> Size:
        match getattr(self.node.target, "__name__", None):
            case "flex_attention":
                return _Attention(self).forward() - self.bytes(self.node)
            case "flex_attention_backward":
                return _Attention(self).backward()
            case "while_loop" | "while_loop_stack_output":  # One turn's results are held through the next.
                return self.most(*(body.play()[0] for body in self.bodies))
            case "scan":
                return self._of_scan()
            case "map_impl":  # All results are held twice as they are stacked.
                peak, returned = self.bodies[0].play()
                return self.most(self.bytes(self.node), peak - returned)
            case "associative_scan":
                return self._of_associative_scan()
        return self.most(0, *(peak - returned for peak, returned in map(_Body.play, self.bodies)))

    def _of_scan(self) -> Size:
        """It keeps its first turn's copies and results, and scatters each result by a tensor of indices."""
        body, carries = self.bodies[0], len(self.arguments[1])
        peak, _ = body.play()
        items = body.module.graph.find_nodes(op="placeholder")[carries : carries + len(self.arguments[2])]
        outputs = tree_leaves(body.module.graph.output_node().args)[carries:]
        indices = [_INDEX_BYTES * self.elements(each) for each in _tensors_of(outputs)]
        kept = (
            self.most(self.bytes(items), self.bytes(self.arguments[1])) + self.bytes(outputs) + sum(indices)
        )
        return kept + self.bytes(outputs) + self.most(peak, self.most(0, *indices))

    def _of_associative_scan(self) -> Size:
        """Its body runs on half of the items at once, and then the halves are padded and interleaved."""
        count = self.shape(_tensors_of(self.arguments[1])[0])[0]
        halves = 3 if count % 2 == 0 else 4
        return self.most(count * self.bodies[0].play()[0], halves * self.bytes(self.node)) / sympy.Integer(2)


class _Attention:
    """flex_attention makes whole matrices of scores, in float32 at least."""

    def __init__(self, call: _Call) -> None:
        self._call = call
        query, _, value = _tensors_of(call.arguments[:3])
        batch, heads, queries, features = call.shape(query)
        key_batch, key_heads, keys, value_features = call.shape(value)
        self._shape = (batch, heads, queries, keys)
        self._count = math.prod(self._shape)
        self._narrow, self._wide = query.dtype.itemsize, max(query.dtype.itemsize, 4)
        self._matrix = self._count * self._wide
        # Each is 0 or 1, and counts a copy.
        self._is_narrow, self._shares_keys = int(self._narrow < self._wide), int(key_batch != batch)
        self._has_gaps = int(not is_row_major(query))
        # In elements, with keys and values for each head and sequence.
        self._query, self._result = call.elements(query), batch * heads * queries * value_features
        self._key, self._value = batch * heads * keys * features, batch * heads * keys * value_features
        self._of_groups = batch * key_heads * keys * features, batch * key_heads * keys * value_features
        self._repeated = key_batch * heads * keys * (features + value_features) * self._narrow

    def _modifier(self, position: int, *arguments: str) -> tuple[Size, Size]:
        return _Modifier(self._call.bodies[position], self._shape, self._wide, arguments).play()

    def _scoring(self, copies_keys: int) -> list[Size]:
        """The heights until there are scores both before and after the modifiers."""
        matrix = self._matrix
        copies = (self._is_narrow + self._has_gaps) * self._query + (
            self._is_narrow or copies_keys
        ) * self._key
        masking, mask = self._modifier(-1, *"bhqk")
        modifying, modified = self._modifier(0, "bhqk", *"bhqk")
        return [
            matrix + copies * self._wide,
            matrix + masking,
            matrix + mask + modifying,
            2 * matrix + mask + modified,
        ]

    def forward(self) -> Size:
        """With its results."""
        matrix, narrow = self._matrix, self._narrow
        softmax = 3 * matrix + self._count
        weighing = 2 * matrix + narrow * (
            self._is_narrow * self._count + self._shares_keys * self._value + self._result
        )
        rows = 2 * math.prod(self._shape[:3]) * self._wide
        heights = (*self._scoring(self._shares_keys), softmax + rows, weighing + 2 * rows)
        return self._call.most(self._repeated + self._call.most(*heights), 2 * self._result * narrow + rows)

    def backward(self) -> Size:
        """It makes its results first, and holds five matrices to the end."""
        matrix, narrow = self._matrix, self._narrow
        differentiating, gradients = self._modifier(1, "bhqk", *"bhqk", "bhqk")
        masking, mask = self._modifier(-1, *"bhqk")
        of_scores, widened = self._count * narrow, self._is_narrow * self._wide
        late = self._call.most(
            widened * (self._result + self._value) - matrix,
            (3 * widened or self._wide) * self._result - matrix,
            differentiating,
            gradients + matrix,
            matrix + self._is_narrow * of_scores,
            of_scores + masking,
            2 * of_scores + mask,
            of_scores + mask + narrow * ((1 + self._has_gaps) * self._query + self._key + self._of_groups[0]),
        )
        # With shared keys, their gradients are summed over the sequences only at the end.
        operands = narrow * (self._key + self._value + self._shares_keys * sum(self._of_groups))
        return operands + self._call.most(
            *self._scoring(copies_keys=0), 5 * matrix + narrow * self._value + late
        )
