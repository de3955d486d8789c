"""Whether to ask for kernels, and for which processor."""

import functools
import logging
import platform
from collections.abc import Collection

import torch

from graphkiln.client import Client

_log = logging.getLogger("graphkiln")
_LEVELS = {"AVX512": "x86-64-v4", "AVX2": "x86-64-v3"}
_GPU_TARGETS = {8: "sm_80", 9: "sm_90", 10: "sm_100"}  # A cubin runs on each GPU of its major version.


def choose_target(client: Client, gpus: Collection[torch.device] = ()) -> str:
    """For those GPUs, or without any for the CPU. Empty for no kernels."""
    if not client.trusts_server:
        return ""
    targets = set(map(_target_of, gpus)) or {local_target()}
    return targets.pop() if len(targets) == 1 else ""


def is_for_gpu(target: str) -> bool:
    return target.startswith("sm_")


def _target_of(gpu: torch.device | int) -> str:
    return "" if torch.version.hip else _GPU_TARGETS.get(torch.cuda.get_device_capability(gpu)[0], "")


def local_target() -> str:
    """PyTorch's ATEN_CPU_CAPABILITY lowers it, as it does for PyTorch's own kernels."""
    if platform.machine() != "x86_64" or platform.libc_ver()[0] != "glibc":
        return ""
    return _LEVELS.get(torch.backends.cpu.get_cpu_capability(), "x86-64")


def can_run(target: str) -> bool:
    if is_for_gpu(target):
        return target in map(_target_of, range(torch.cuda.device_count()))
    return target <= local_target()  # Their names sort by what they need.


def warn_of_no_kernels(client: Client, is_on_gpu: bool) -> None:
    if is_on_gpu and client.trusts_server:
        _warn_once("a graph's GPUs must be NVIDIA's, and all of compute capability 8, 9 or 10")
    elif is_on_gpu or local_target():
        _warn_once(
            f"they are native code, and nothing proves that {client.server} is the server that you mean. "
            "Use TLS, or set GRAPHKILN_TRUST_SERVER=1"
        )
    else:
        _warn_once("kernels are made only for x86-64 with glibc")


@functools.cache
def _warn_once(reason: str) -> None:
    _log.warning(
        "graphkiln: graphs run without fused kernels: %s. The option fusion=False ends this warning.", reason
    )
