"""Turns a routine into a Python function. After a large op the interpreter runs from cold caches, so its
lines call as little as they can."""

import sys
from collections.abc import Callable, Collection
from typing import Any

from graphkiln.pytorch import compat
from graphkiln.pytorch.runtime import tensors, updates
from graphkiln.pytorch.runtime.calls import write_call
from graphkiln.pytorch.runtime.launches import GpuLaunchWriter, LaunchWriter
from graphkiln.pytorch.runtime.layout_guard import LayoutGuard
from graphkiln.pytorch.runtime.sizes import symbol_variables
from graphkiln.pytorch.runtime.source import Source
from graphkiln.v1 import executable_pb2 as pb


class RoutineWriter:
    def __init__(self, source: Source, routine: pb.Routine) -> None:
        self._source, self._routine, self._executable = source, routine, source.executable
        self._steps: dict[int, pb.Step] = {}  # By line.
        self._guarded_arguments: dict[int, tuple[Any, ...]] = {}
        self._launches = GpuLaunchWriter(source, routine) if source.has_gpu_kernels else LaunchWriter(source)

    def write(self, hooked: Collection[int], load: Callable[[], list[Any]] | None) -> Callable[..., Any]:
        source, routine = self._source, self._routine
        if routine.updated:
            positions = {variable: at for at, variable in enumerate(routine.arguments)}
            separate = updates.Separator([positions[each] for each in routine.updated])
            source.add(f"targets = {source.hold(separate)}(arguments)")
        source.add(f"[{source.define(*routine.arguments)}] = arguments; arguments.clear()")
        if load:
            source.add(f"[{source.define(*self._executable.load.results)}] = {source.hold(load)}()")
        self._write_guard()
        symbols = symbol_variables(self._executable.sizes)
        for position, step in enumerate(routine.steps):
            if position in hooked or step.HasField("call"):
                self._launches.flush()
            if position in hooked:
                source.add(f"hook({position}, {{{', '.join(f'{v}: {source.read(v)}' for v in symbols)}}})")
            first_line = source.next_line
            self._write_step(step)
            self._steps.update(dict.fromkeys(range(first_line, source.next_line), step))
        self._launches.flush()
        if routine.updated:
            updated = ", ".join(map(source.read, routine.updated))
            source.add(f"{source.hold(updates.write_back)}(targets, [{updated}])")
        source.add(f"return ({''.join(f'{source.read(result)}, ' for result in routine.results)})")
        return self._wrapped(*source.finish())

    def _write_guard(self) -> None:
        """For the arguments of constant sizes that are conformed before any op could change their layout."""
        source, candidates, guarded = self._source, set(self._routine.arguments), self._guarded_arguments
        for step in self._routine.steps:
            if step.call.has_effects:
                candidates.difference_update(step.call.inputs)
            elif (
                step.HasField("conform")
                and step.conform in candidates
                and (layout := source.constant_layout(step.conform))
            ):
                guarded[step.conform] = (*layout, source.device_of(step.conform))
        if guarded:
            guard, given = source.hold(LayoutGuard([*guarded.values()])), ", ".join(map(source.read, guarded))
            source.add(f"unsure = not ({guard}.check({given}) or {guard}.learn({given}))")

    def _wrapped(self, plain: Callable[..., Any], profiled: Callable[..., Any]) -> Callable[..., Any]:
        steps, executable = self._steps, self._executable
        # The job's autocast could reach a backward pass that was traced without it, and change a type.
        relies_on_types = any(step.HasField("conform") or step.HasField("launch") for step in steps.values())
        is_profiling, is_autocasting = compat.is_profiling, compat.is_autocasting

        def run(arguments: list[Any], hook: Any = None) -> Any:
            function = profiled if is_profiling() else plain
            try:
                if not (relies_on_types and is_autocasting()):
                    return function(arguments, hook)
                with compat.DisableAutocast():
                    return function(arguments, hook)
            except Exception as error:
                inside = error.__traceback__ and error.__traceback__.tb_next
                if step := inside and steps.get(inside.tb_lineno):
                    place = step.source or "an unknown line"
                    _add_note(error, f"in the node {name_of(step, executable)}, from {place}")
                raise

        return compat.boxed(run)

    def _write_step(self, step: pb.Step) -> None:
        source = self._source
        match step.WhichOneof("action"):
            case "free":
                self._launches.free(step.free.variables)
            case "call":
                call, outputs = write_call(source, step.call), source.define(*step.call.outputs)
                source.add(f"[{outputs}] = {call}" if step.call.unpacks else f"{outputs} = {call}")
            case "launch":
                self._write_launch(step.launch)
            case "view":
                view = self._view(
                    step.view.source, step.view.output, source.size(step.view.offset), step.view.is_tracked
                )
                source.add(f"{source.define(step.view.output)} = {view}")
                self._launches.share(step.view.output, step.view.source)
            case "allocate":
                source.add(f"{source.define(step.allocate)} = {source.allocation(step.allocate)}")
            case "conform":
                self._launches.flush(step.conform)
                tensor, device = source.read(step.conform), source.hold(source.device_of(step.conform))
                layout = ", ".join((*source.layout_of(step.conform), device))
                line = f"{source.define(step.conform)} = {source.hold(tensors.conform)}({tensor}, {layout})"
                source.add(f"if unsure: {line}" if step.conform in self._guarded_arguments else line)

    def _view(self, viewed: int, output: int, offset: str = "0", is_tracked: bool = False) -> str:
        source = self._source
        shape, strides, _ = source.layout_of(output)
        function = source.hold(tensors.tracked_view if is_tracked else compat.reinterpret)
        return f"{function}({source.read(viewed)}, {shape}, {strides}, {offset})"

    def _write_launch(self, launch: pb.Launch) -> None:
        source, variables = self._source, self._executable.variables
        for reuse in launch.reuses:
            donor, output = launch.inputs[reuse.input], launch.outputs[reuse.output]
            is_alike = variables[donor].layout == variables[output].layout
            source.add(
                f"{source.define(output)} = {source.read(donor) if is_alike else self._view(donor, output)}"
            )
            self._launches.share(output, donor)
        for update in launch.updates:
            source.add(f"{source.define(launch.outputs[update.output])} = {source.read(update.argument)}")
            self._launches.share(launch.outputs[update.output], update.argument)
        self._launches.write(launch)


def name_of(step: pb.Step, executable: pb.Executable) -> str:
    """That of the traced node, where the step is a call."""
    outputs = [*step.call.outputs, *step.launch.outputs] or [
        step.allocate or step.conform or step.view.output
    ]
    return executable.variables[outputs[0]].name.partition(".")[0]


def _add_note(error: Exception, note: str) -> None:
    if sys.version_info >= (3, 11):
        error.add_note(note)
    elif len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]}\n{note}",)
