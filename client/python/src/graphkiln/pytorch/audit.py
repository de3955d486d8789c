"""What a job makes sure of before it runs an answer."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from graphkiln.errors import CompileError
from graphkiln.pytorch.capture import traits
from graphkiln.pytorch.capture.export import Export
from graphkiln.v1.executable_pb2 import Executable, Routine, Step
from graphkiln.v1.graph_pb2 import Argument, Attribute, Graph


@dataclass
class Effects:
    """Each must run once, in the traced order and in its own pass, so all plans of a graph issue the same
    collectives. Writes to different updated inputs may change places, since those share no memory."""

    origins: list[list[int]]  # By routine.
    updates: dict[int, int]

    @classmethod
    def of(cls, export: Export) -> "Effects":
        traced: list[list[int]] = [[]]
        for origin, call in export.calls.items():
            if call.node.target is traits.start_backward:
                traced.append([])
            elif traits.has_effects(call.traits):
                traced[-1].append(origin)
        return cls([[], *traced, []][:3], export.updates())

    def check(self, executable: Executable) -> None:
        effects = {origin for origins in self.origins for origin in origins}

        def planned(routine: Routine) -> Iterator[int]:
            for step in routine.steps:
                yield from (update.origin for update in step.launch.updates)
                if step.HasField("call") and step.origin in effects:
                    yield step.origin

        found = [_by_input(list(planned(routine)), self.updates) for routine in _routines(executable)]
        wanted = [_by_input(origins, self.updates) for origins in self.origins]
        if found != wanted or not _writes_its_targets(executable.forward, self.updates):
            raise CompileError("the server's plan drops or reorders a collective, a random op or a write")


def _by_input(effects: list[int], updates: Mapping[int, int]) -> list[int]:
    """With each run of updates sorted by their inputs."""
    runs = itertools.groupby(effects, updates.__contains__)
    return [origin for _, run in runs for origin in sorted(run, key=lambda each: updates.get(each, 0))]


def _writes_its_targets(routine: Routine, updates: Mapping[int, int]) -> bool:
    positions = {variable: at for at, variable in enumerate(routine.arguments)}
    return list(map(positions.get, routine.updated)) == sorted(set(updates.values())) and all(
        updates.get(update.origin, -1) == positions.get(update.argument)
        for step in routine.steps
        for update in step.launch.updates
    )


def check_only_traced_calls(executable: Executable, graph: Graph) -> None:
    """A server that was not asked for kernels may be anybody. It may arrange the job's own calls, but gets to
    name no other op and no other text, such as a file, and to touch no memory directly."""
    nodes = {node.origin: node for node in graph.main.nodes}

    def is_allowed(step: Step) -> bool:
        if step.HasField("free") or (step.call.op == "aten::sym_size.int" and not step.call.slot):
            return True
        node = nodes.get(step.origin)
        return (
            node is not None
            and step.call.op == f"{node.domain}::{node.op}"
            and step.call.slot in ("", f"call {step.origin}")
            and _texts(*step.call.arguments) == _texts(*node.attributes)
        )

    if not all(is_allowed(step) for routine in _routines(executable) for step in routine.steps):
        raise CompileError("the server's answer has a step that is none of the graph's own calls")


def _routines(executable: Executable) -> tuple[Routine, ...]:
    return executable.load, executable.forward, executable.backward


def _texts(*attributes: Attribute) -> list[tuple[str, bytes]]:
    def inside(argument: Argument) -> Iterator[bytes]:
        yield argument.text
        for item in argument.list.items:
            yield from inside(item)

    return [
        (each.name, text)
        for each in attributes
        for text in (each.string_value, *each.strings.values, *inside(each.argument))
        if text and not each.name.startswith("graphkiln.")
    ]
