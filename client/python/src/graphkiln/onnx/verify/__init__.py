"""Compares two ONNX models by running them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphkiln.errors import Error
from graphkiln.onnx.verify.differences import Difference, difference, largest
from graphkiln.onnx.verify.inputs import Feeds, describe
from graphkiln.onnx.verify.models import Model, naming, nodes_in
from graphkiln.onnx.verify.search import Search
from graphkiln.onnx.verify.seeds import Seeds

_QUANTISER = re.compile("QuantizeLinear|DynamicQuantize|MatMulNBits")
_NOISE_MARGIN = 10

_Run = tuple[Feeds, dict[str, Any]]  # What the original was given, and what it gave.


def compare(
    original: Path,
    optimised: Path,
    runs: int = 3,
    seed: int = 0,
    dims: Mapping[str, int] | None = None,
    inputs: Path | None = None,
    tolerance: float = 1e-3,
) -> dict[str, Difference]:
    """The largest difference in each output of `optimised`, which may be a part of `original`. Other pairings
    of their random ops are tried while that is over `tolerance`."""
    given = {}
    if inputs:
        with naming(inputs):
            given = dict(np.load(inputs))
    after = Model(optimised)
    shapes = {value.name: value.shape for value in after.session().get_inputs()}
    cases = Search(Model(original), shapes, dims or {}, given, seed).cases(runs)

    before = Model(original)
    _expose(before, [*(value.name for value in after.proto.graph.output), *sorted(shapes.keys() - cases[0])])
    seeds = Seeds(before, after)
    plain, default = (_accepted_runs(before, cases, optimises) for optimises in (False, True))
    names = [value.name for value in after.proto.graph.output]
    both = [(one, other) for given, one in plain for same, other in default if given is same]
    noise = {name: largest(difference(a[name], b[name]) for a, b in both).relative for name in names}
    # A quantiser makes a last bit a whole step, so there an optimiser has to keep the bits at each level.
    is_quantised = any(_QUANTISER.search(node.op_type) for node in nodes_in(before.proto.graph))

    def is_noise(name: str, found: Difference) -> bool:
        is_unsteady = noise[name] > tolerance and not is_quantised
        return is_unsteady and found.relative <= _NOISE_MARGIN * noise[name]

    tried = []
    for _ in seeds.pairings():
        found = _differences(after, plain, optimises=False)
        found += (each for each in _differences(after, default, optimises=True) if not is_noise(*each))
        worst = {name: largest(each for of, each in found if of == name) for name in names}
        tried.append({name: replace(each, noise=noise[name]) for name, each in worst.items()})
        if largest(worst.values()).relative <= tolerance:
            break
    return min(tried, key=lambda each: largest(each.values()).relative)


def _expose(original: Model, names: Sequence[str]) -> None:
    """Makes outputs of the values at which the optimised model was cut."""
    graph = original.proto.graph
    outputs = {value.name for value in graph.output}
    values = {name for node in graph.node for name in node.output}
    values |= {value.name for value in graph.input} | {value.name for value in graph.initializer}
    for name in dict.fromkeys(each for each in names if each not in outputs):
        if name not in values:
            raise Error(f"{original.path} has no value named {name!r}")
        graph.output.add(name=name)
        original.is_edited = True


def _accepted_runs(original: Model, cases: Sequence[Feeds], optimises: bool) -> list[_Run]:
    """The runtime may refuse a case here that it took in the search, since it trusts names of sizes."""
    runs: list[_Run] = []
    try:
        session = original.session(optimises)
        names = [value.name for value in session.get_outputs()]
        for feeds in cases:
            with naming(original.path):
                runs.append((feeds, dict(zip(names, session.run(names, feeds), strict=True))))
    except Error:
        if len(cases) > 1:  # From the start, since the failed run has drawn random numbers.
            return _accepted_runs(original, [*cases[: len(runs)], *cases[len(runs) + 1 :]], optimises)
        if not optimises:
            raise
    return runs


def _differences(optimised: Model, runs: Sequence[_Run], optimises: bool) -> list[tuple[str, Difference]]:
    if not runs:
        return []
    session, found = optimised.session(optimises), []
    names = [value.name for value in session.get_outputs()]
    takes = {value.name for value in optimised.proto.graph.input}
    needs = {value.name for value in session.get_inputs()}
    level = " at the runtime's default level" * optimises
    for given, expected in runs:
        feeds = {name: expected[name] for name in needs - given.keys()}
        feeds |= {name: array for name, array in given.items() if name in takes}
        with naming(f"{optimised.path}{level}, with {describe(given)}"):
            actual = dict(zip(names, session.run(names, feeds), strict=True))
        found += [(name, difference(expected[name], actual[name])) for name in names]
    return found
