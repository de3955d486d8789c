"""Makes a program's routines ready to call in this job, whether it was just compiled or was stored."""

import functools
import logging
from dataclasses import dataclass
from typing import Any, cast

from graphkiln.client import Client
from graphkiln.pytorch.capture.arguments import Input, with_inputs
from graphkiln.pytorch.compat import boxed
from graphkiln.pytorch.halves import Run
from graphkiln.pytorch.options import Options
from graphkiln.pytorch.ranks.collectives import has_collectives
from graphkiln.pytorch.ranks.gate import GatedRoutine
from graphkiln.pytorch.ranks.job import Job, current_job, default_group
from graphkiln.pytorch.ranks.reporter import Reporter
from graphkiln.pytorch.runtime.executable import Program
from graphkiln.v1.executable_pb2 import Executable

_log = logging.getLogger("graphkiln")
_reporters: dict[tuple[str, Job], Reporter] = {}


def load(program: Program, half: str, options: Options, is_checked: bool = False) -> Run:
    """It `is_checked` if the ranks have matched its collectives before."""
    routine = {"forward": program.executable.forward, "backward": program.executable.backward}[half]
    run: Any
    if options.observer:
        run = boxed(options.observer.load(program, routine))
    elif reporter := _find_reporter(options, program.executable):
        run = boxed(GatedRoutine(program, routine, reporter, options.rank_timeout, is_checked))
    else:
        run = program.function(routine)
    run.loaded_from = program, half
    return cast(Run, run)


def returning(results: Any, run: Run) -> Run:
    is_flat = isinstance(results, tuple | list) and all(result is Input for result in results)
    return run if is_flat else WithResults(results, run)


@dataclass
class WithResults:
    """A routine gives a flat tuple, without the constants among the graph's results."""

    results: Any
    run: Run
    _boxed_call = True

    def __call__(self, arguments: list[Any]) -> Any:
        results = with_inputs(self.results, iter(self.run(arguments)))
        return list(results) if isinstance(results, list) else results  # FX's lists cannot be changed.


def _find_reporter(options: Options, executable: Executable) -> Reporter | None:
    job = current_job()
    if not options.check_ranks or job.world_size == 1 or default_group() is None:
        return None
    client = Client(**options.client)
    if client.server is None:
        if has_collectives(executable):
            _warn_of_private_servers()
        return None
    if (client.server, job) not in _reporters:
        _reporters[client.server, job] = Reporter(client, job)
    return _reporters[client.server, job]


@functools.cache
def _warn_of_private_servers() -> None:
    _log.warning("graphkiln: collectives go unchecked, since the ranks share no server; set GRAPHKILN_SERVER")
