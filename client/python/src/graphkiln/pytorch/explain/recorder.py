"""A backend that notes graphs and the breaks between them, and labels their steps for PyTorch's profiler."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any
from unittest import mock

from torch.fx import GraphModule

from graphkiln.client import Client
from graphkiln.pytorch import compat
from graphkiln.pytorch.backend import compile_graph
from graphkiln.pytorch.capture.provenance import line_among, source_of
from graphkiln.pytorch.explain.step_rows import Labels, StepRows
from graphkiln.pytorch.explain.table import Row
from graphkiln.pytorch.options import Options
from graphkiln.pytorch.runtime.target import choose_target


class Recorder:
    def __init__(self, options: Options) -> None:
        self.rows: list[Row] = []
        self.labels = Labels()
        self.graph_count = 0
        self._options = options
        self._breaks: list[Row] = []  # Dynamo finds one before it compiles the graph that leads to it.

    def __call__(self, module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        row = Row("graph", source=next(filter(None, map(source_of, _ops_in(module))), ""))
        steps = StepRows(row, self.labels, self._why_no_kernels())
        function = compile_graph(module, example_inputs, dataclasses.replace(self._options, observer=steps))
        self.graph_count += 1
        self.rows.append(row)
        label = self.labels.of(row)

        def labelled(*arguments: Any) -> Any:
            with compat.RecordFunction(label):
                return function(*arguments)

        return labelled

    @contextlib.contextmanager
    def noting_breaks(self) -> Iterator[None]:
        log = compat.InstructionTranslatorBase.log_graph_break

        def note(translator: Any, code_options: Any, reason: str, exc: Any) -> None:
            if not exc.logged:
                self._breaks.append(_break_for(exc))
            log(translator, code_options, reason, exc)

        with (
            mock.patch.object(compat.InstructionTranslatorBase, "log_graph_break", note),
            compat.around_frames(self._watched),
        ):
            yield

    def _watched(self, compile_frame: Callable[..., Any]) -> Callable[..., Any]:
        def watched(code: CodeType, *args: Any, **kwargs: Any) -> Any:
            try:
                return compile_frame(code, *args, **kwargs)
            except Exception as error:
                source = f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}"
                name = code.co_name.removeprefix("torch_dynamo_resume_in_")
                reason = getattr(error, "gb_type", "") or _first_cause_of(error)
                self._breaks.append(Row("break", f"{name} is not compiled", source, reason))
                raise
            finally:
                self._keep_breaks()

        return watched

    def _keep_breaks(self) -> None:
        """Dynamo meets a break again in each function on the way to it. Each graph keeps its own."""
        for row in self._breaks:
            for place, earlier in enumerate(self.rows):
                if vars(earlier) == vars(row) and (place == 0 or self.rows[place - 1].kind != "graph"):
                    del self.rows[place]
                    break
            if not self.rows or vars(self.rows[-1]) != vars(row):
                self.rows.append(row)
        self._breaks = []

    def _why_no_kernels(self) -> str:
        if not self._options.fusion:
            return "the option fusion is off"
        client = Client(**self._options.client)
        if not client.trusts_server:
            return "the server is not trusted with kernels"
        return "" if choose_target(client) else "this processor gets no kernels"


def _ops_in(module: GraphModule) -> Iterator[Any]:
    return (node for node in module.graph.nodes if node.op.startswith("call_"))


def _break_for(error: BaseException) -> Row:
    frames = [(frame.filename, frame.lineno) for frame in getattr(error, "real_stack", None) or ()]
    return Row("break", "break", line_among(frames), _first_cause_of(error))


def _first_cause_of(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
