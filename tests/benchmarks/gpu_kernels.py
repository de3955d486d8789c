"""What can be known of the jobs' GPU kernels without a GPU. The jobs are traced on the CPU, in bfloat16.

Usage: gpu_kernels.py BINARY
"""

import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers

import jobs
from common import QUICK, header, row
from graphkiln import Client
from graphkiln.private_server import nvrtc_libraries
from graphkiln.pytorch.compiler import Compiler
from graphkiln.pytorch.dtypes import DTYPES
from graphkiln.pytorch.runtime.executable import unseal
from graphkiln.v1 import executable_pb2 as pb
from graphkiln.v1.compiler_pb2 import CompileRequest
from graphkiln.v1.graph_pb2 import TRAIT_VIEW

TARGETS = ("sm_90",) if QUICK else ("sm_80", "sm_90", "sm_100")


def requests_of(job: jobs.Job) -> list[CompileRequest]:
    torch.compiler.reset()
    options: Any = {"fusion": False, "cache": "bypass"}
    with mock.patch.object(Compiler, "_send", autospec=True, side_effect=Compiler._send) as send:
        job.loss_of(torch.compile(job.model.train().bfloat16(), backend="graphkiln", options=options))
    return [call.args[1] for call in send.call_args_list]


def compile_for(target: str, requests: list[CompileRequest]) -> tuple[list[pb.Executable], float]:
    client = Client()
    subprocess.run([sys.argv[1], "purge", f"--server={client.address}"], check=True, capture_output=True)
    began, executables = time.perf_counter(), []
    for request in requests:
        request.options.kernel_target = target
        response = client.send(request)
        assert not response.warnings, response.warnings
        executables.append(unseal(response.result.executable))
    return executables, time.perf_counter() - began


def resources_of(text: str, target: str) -> tuple[int, int]:
    """Registers and bytes of spills, as NVRTC's assembler reports them."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(text)
        command: Any = [
            Path(sys.argv[1]).with_name("graphkiln-nvrtc"),
            nvrtc_libraries()[0],
            "kernel.cu",
            "cubin",
        ]
        command += [f"-arch={target}", "--std=c++17", "--fmad=false", "--ptxas-options=-v", "--no-cache"]
        log = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stderr
    [registers] = re.findall(r"Used (\d+) registers", log)
    return int(registers), sum(map(int, re.findall(r"(\d+) bytes spill stores", log)))


def steps_of(executable: pb.Executable) -> Iterator[pb.Step]:
    yield from (*executable.forward.steps, *executable.backward.steps)


def traffic_of(executable: pb.Executable) -> tuple[int, int]:
    """The bytes that kernels move, and those that they would if none had to pass a tensor on to another, or
    read one that another of its routine does."""
    moved = least = 0
    for routine in (executable.forward, executable.backward):
        memory = {step.view.output: step.view.source for step in routine.steps if step.HasField("view")}

        def root_of(variable: int, memory: dict[int, int] = memory) -> int:
            return root_of(memory[variable]) if variable in memory else variable

        outside = {root_of(each) for step in routine.steps for each in step.call.inputs}
        outside |= set(map(root_of, routine.results))
        sizes: dict[int, int] = {}
        for launch in (step.launch for step in routine.steps if step.HasField("launch")):
            kernel, numbers = (
                executable.kernels[launch.kernel],
                [executable.sizes[n].integer for n in launch.numbers],
            )
            for operand, variable in zip(kernel.operands, (*launch.inputs, *launch.outputs), strict=True):
                loops = zip(kernel.loops, operand.strides, strict=True)
                points = math.prod(
                    numbers[loop.number]
                    for loop, stride in loops
                    if stride.constant or stride.HasField("number")
                )
                moved += (size := points * DTYPES[operand.dtype].itemsize)
                if operand.is_written:
                    sizes[variable] = 0
                    least += size * (variable in outside)
                elif sizes.get(root := root_of(variable)) != 0:
                    sizes[root] = max(sizes.get(root, 0), size)
        least += sum(sizes.values())
    return moved, least


def launches_of(executable: pb.Executable) -> int:
    """A call of PyTorch's counts as one, unless it is a view."""
    steps = list(steps_of(executable))
    ours = sum(
        len(executable.kernels[each.launch.kernel].grid.stages) for each in steps if each.HasField("launch")
    )
    return ours + sum(each.call.memory != pb.Call.MEMORY_UNKNOWN or each.call.has_effects for each in steps)


def report(name: str, job: jobs.Job) -> None:
    requests = requests_of(job)
    ops = sum(TRAIT_VIEW not in node.traits for each in requests for node in each.graph.main.nodes)
    for target in TARGETS:
        executables, seconds = compile_for(target, requests)
        texts = {each.prelude + kernel.source for each in executables for kernel in each.kernels}
        registers, spills = zip(*(resources_of(text, target) for text in texts), strict=True)
        moved, least = map(sum, zip(*map(traffic_of, executables), strict=True))
        launches = sum(map(launches_of, executables))
        row(
            name,
            target,
            len(texts),
            f"{seconds:.1f}",
            max(registers),
            sum(spills),
            launches,
            ops,
            moved / least,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(GRAPHKILN_BINARY=sys.argv[1], XDG_CACHE_HOME=cache)
        header(
            "job",
            "target",
            "kernels",
            "cold compile (s)",
            "most registers",
            "spilled bytes",
            "launches",
            "eager's ops",
            "bytes / least",
        )
        for name in ["minilm"] if QUICK else ["minilm", "smollm", "mobilenet_v2"]:
            report(name, jobs.make(name))
        if not QUICK:
            report("gpt2, 12 layers", jobs.on_text("CausalLM", transformers.GPT2Config(), 4, 128))
