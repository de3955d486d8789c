"""Makes two models draw the same random numbers.

The runtime seeds an op by its place in the graph, which an optimiser changes. One seed for all ops would hide
that two of them were merged. So each op gets its own, and shares that with its counterpart.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

import onnx

from graphkiln.onnx.verify.models import Model, nodes_in

_RANDOM = {
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial", "Dropout"),
}
_MOST_PAIRINGS = 24
_Seeded = dict[int, onnx.NodeProto]


class Seeds:
    """Seeds the original at once. Counterparts are known by their names, and the rest must be tried."""

    def __init__(self, original: Model, optimised: Model) -> None:
        before, after = _unseeded_in(original), _unseeded_in(optimised)
        # Neighbouring seeds would start the runtime's generator on related numbers. A float holds these.
        seeds = (1 + pow(48271, count, 2**24 - 3) for count in itertools.count(1))
        self._before, self._after = (dict(zip(seeds, nodes, strict=False)) for nodes in (before, after))
        for seed, node in (self._before | self._after).items():
            _set_seed(node, seed)
        self._pair_by(lambda node: node.name)
        self._pair_by(lambda node: node.output[0])

    def pairings(self) -> Iterator[None]:
        """Before each turn, it gives the optimised model another pairing. The first is in file order."""
        places: list[onnx.NodeProto] = []
        choices = []
        for kind, after in _by_kind(self._after).items():
            seeds = list(_by_kind(self._before)[kind])
            seeds += list(after)[len(seeds) :]
            places += after.values()
            choices.append(itertools.islice(itertools.permutations(seeds, len(after)), _MOST_PAIRINGS))
        for choice in itertools.islice(itertools.product(*choices), _MOST_PAIRINGS):
            for node, seed in zip(places, itertools.chain(*choice), strict=True):
                _set_seed(node, seed)
            yield

    def _pair_by(self, name_of: Callable[[onnx.NodeProto], str]) -> None:
        def named_once(nodes: _Seeded) -> dict[tuple[str, str], int]:
            keys = {seed: (_kind_of(node), name_of(node)) for seed, node in nodes.items() if name_of(node)}
            counts = Counter(keys.values())
            return {key: seed for seed, key in keys.items() if counts[key] == 1}

        before, after = named_once(self._before), named_once(self._after)
        for key in before.keys() & after.keys():
            del self._before[before[key]]
            _set_seed(self._after.pop(after[key]), before[key])


def _draws(node: onnx.NodeProto) -> bool:
    if node.op_type == "Dropout" and not any(node.input[2:]):  # It has no training mode.
        return False
    return node.op_type in _RANDOM and node.domain in ("", "ai.onnx")


def _unseeded_in(model: Model) -> Sequence[onnx.NodeProto]:
    if any(_draws(node) for function in model.proto.functions for node in nodes_in(function)):
        model.inline_functions()  # Each call draws for itself.
    drawing = filter(_draws, nodes_in(model.proto.graph))
    nodes = [node for node in drawing if all(attribute.name != "seed" for attribute in node.attribute)]
    for node in nodes:
        node.attribute.add()
        model.is_edited = True
    return nodes


def _set_seed(node: onnx.NodeProto, seed: int) -> None:
    value = seed if node.op_type == "Dropout" else float(seed)
    node.attribute[-1].CopyFrom(onnx.helper.make_attribute("seed", value))


def _kind_of(node: onnx.NodeProto) -> str:
    return node.op_type.removesuffix("Like")


def _by_kind(nodes: _Seeded) -> dict[str, _Seeded]:
    kinds: dict[str, _Seeded] = defaultdict(dict)
    for seed, node in nodes.items():
        kinds[_kind_of(node)][seed] = node
    return kinds
