"""Whether to ask for kernels, and for which processor."""

import functools
import logging
import platform

import torch

from graphkiln.client import Client

_log = logging.getLogger("graphkiln")
_LEVELS = {"AVX512": "x86-64-v4", "AVX2": "x86-64-v3"}


def choose_target(client: Client) -> str:
    """Empty for no kernels."""
    return local_target() if client.trusts_server else ""


def local_target() -> str:
    """PyTorch's ATEN_CPU_CAPABILITY lowers it, as it does for PyTorch's own kernels."""
    if platform.machine() != "x86_64" or platform.libc_ver()[0] != "glibc":
        return ""
    return _LEVELS.get(torch.backends.cpu.get_cpu_capability(), "x86-64")


def can_run(target: str) -> bool:
    return target <= local_target()  # Their names sort by what they need.


def warn_of_no_kernels(client: Client) -> None:
    _warn_once(
        f"they are native code, and nothing proves that {client.server} is the server that you mean. "
        "Use TLS, or set GRAPHKILN_TRUST_SERVER=1"
        if local_target()
        else "kernels are made only for x86-64 with glibc"
    )


@functools.cache
def _warn_once(reason: str) -> None:
    _log.warning(
        "graphkiln: graphs run without fused kernels: %s. The option fusion=False ends this warning.", reason
    )
