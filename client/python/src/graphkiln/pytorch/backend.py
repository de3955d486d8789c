"""The entry point that torch.compile finds under the name "graphkiln"."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from graphkiln.client import Client
from graphkiln.errors import ServerUnavailableError
from graphkiln.pytorch.collectives import has_collectives
from graphkiln.pytorch.export import Export
from graphkiln.pytorch.gate import GatedProgram
from graphkiln.pytorch.job import Job, current_job, default_group
from graphkiln.pytorch.options import Options, read_options
from graphkiln.pytorch.program import Program
from graphkiln.pytorch.reporter import Reporter

_log = logging.getLogger("graphkiln")
_reporters: dict[tuple[str, Job], Reporter] = {}
_unreachable: set[str | None] = set()


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    if mode is not None:
        raise ValueError(f"the mode {mode!r} is Inductor's; graphkiln takes only `options`")
    settings = read_options(options or {})
    return aot_autograd(
        fw_compiler=functools.partial(_compile, settings, "forward"),
        bw_compiler=functools.partial(_compile, settings, "backward"),
        inference_compiler=functools.partial(_compile, settings, "inference"),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(module, example_inputs)


def _compile(options: Options, kind: str, module: GraphModule, example_inputs: Any) -> Callable[..., Any]:
    client = Client(**options.client)
    if options.on_unreachable == "uncompiled" and client.server in _unreachable:
        impatient: dict[str, Any] = {"connect_timeout": 0}
        client = Client(**options.client | impatient)
    job, export = current_job(), Export(module, kind)
    try:
        response = client.compile(
            export.graph, **options.request | {"module": job.id, "name": f"rank_{job.rank}"}
        )
    except ServerUnavailableError as error:
        if options.on_unreachable == "error":
            raise
        _unreachable.add(client.server)
        _log.warning("graphkiln: a %s graph runs uncompiled: %s", kind, error)
        return boxed_nop(module, example_inputs)
    for warning in response.warnings:
        _log.warning("graphkiln: %s", warning)

    program: Callable[[list[Any]], Any]
    if reporter := _find_reporter(options, client, job, export):
        program = GatedProgram(export, response.result, reporter, options.rank_timeout)
    else:
        program = Program(export, response.result)

    def run(arguments: list[Any]) -> Any:
        return program(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _find_reporter(options: Options, client: Client, job: Job, export: Export) -> Reporter | None:
    if not options.check_ranks or job.world_size == 1 or default_group() is None:
        return None
    if client.server is None:
        if has_collectives(export):
            _warn_of_private_servers()
        return None
    if (client.server, job) not in _reporters:
        _reporters[client.server, job] = Reporter(client, job)
    return _reporters[client.server, job]


@functools.cache
def _warn_of_private_servers() -> None:
    _log.warning("graphkiln: collectives go unchecked, since the ranks share no server; set GRAPHKILN_SERVER")
