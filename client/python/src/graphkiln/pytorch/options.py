"""What `torch.compile(options=...)` may say. docs/pytorch.md explains each."""

import difflib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphkiln.client import CompileOptions
from graphkiln.credentials import CredentialOptions
from graphkiln.pytorch.observer import Observer

_OF_CLIENT = (
    "server",
    "binary",
    "dump_dir",
    "timeout",
    "connect_timeout",
    *CredentialOptions.__annotations__,
)
_OF_REQUEST = (
    "pipeline",
    "passes",
    "fixed_point",
    "disable",
    "fold_budget",
    "save_graphs",
    "cache",
    "memory_budget",
    "reserved_bytes",
    "streams",
    "keep_order",
)
_OF_BACKEND = (
    "on_unreachable",
    "check_ranks",
    "rank_timeout",
    "report",
    "fusion",
    "gpu_kernels",
    "fallback_random",
    "cache_max_bytes",
)
_NAMES = _OF_CLIENT + _OF_REQUEST + _OF_BACKEND
# Inductor's. Trainers pass one whatever the backend is, and each means the same here.
_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "lite")


@dataclass(frozen=True)
class Options:
    client: dict[str, Any]
    request: CompileOptions
    on_unreachable: str = "error"
    check_ranks: bool = True
    rank_timeout: float = 30
    report: str | os.PathLike[str] | None = None
    fusion: bool = True
    gpu_kernels: bool = False
    fallback_random: bool = False
    cache_max_bytes: int = 2**30
    observer: Observer | None = None  # Only `explain` has one.

    @property
    def budget(self) -> int | None:
        return self.request.get("memory_budget")


def _is_byte_count(value: object) -> bool:
    """8e9 is one. 0.5 is not: it is how PyTorch's own budget is given."""
    return isinstance(value, int | float) and 0 <= value < 2**62 and value == int(value)


def check_mode(mode: str | None) -> None:
    if mode is not None and mode not in _MODES:
        raise ValueError(f"the mode {mode!r} is none of {', '.join(_MODES)}")


def read_options(given: Mapping[str, Any]) -> Options:
    chosen = _from_environment() | _checked(given)

    def pick(names: tuple[str, ...]) -> Any:
        return {name: chosen[name] for name in names if name in chosen}

    return Options(pick(_OF_CLIENT), pick(_OF_REQUEST), **pick(_OF_BACKEND))


def _from_environment() -> dict[str, Any]:
    try:
        given = json.loads(os.environ.get("GRAPHKILN_OPTIONS", "").strip() or "{}")
        if not isinstance(given, dict):
            raise ValueError("it is not an object")
        return _checked(given)
    except ValueError as error:
        raise ValueError(f"GRAPHKILN_OPTIONS needs a JSON object of options: {error}") from None


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in given.items() if value is not None or name not in _NAMES}
    for name, value in given.items():
        if name not in _NAMES:
            [nearest] = difflib.get_close_matches(str(name), _NAMES, n=1, cutoff=0)
            raise ValueError(f"graphkiln has no option named {name!r}; did you mean {nearest!r}?")
        if name.endswith("timeout") and not (isinstance(value, int | float) and 0 <= value <= 1e6):
            raise ValueError(f"the option {name!r} needs seconds from 0 to 1,000,000, not {value!r}")
        if name in ("memory_budget", "reserved_bytes", "cache_max_bytes") and not _is_byte_count(value):
            raise ValueError(f"the option {name!r} needs a whole number of bytes, not {value!r}")
        if name == "report" and not isinstance(value, str | os.PathLike):
            raise ValueError(f"the option {name!r} needs the path of an HTML file, not {value!r}")
        if name == "on_unreachable" and value not in ("error", "uncompiled"):
            raise ValueError(f"the option {name!r} needs 'error' or 'uncompiled', not {value!r}")
        if name == "cache" and value not in ("use", "bypass", "refresh"):
            raise ValueError(f"the option {name!r} needs 'use', 'bypass' or 'refresh', not {value!r}")
        if name in ("check_ranks", "tls", "fusion", "gpu_kernels", "fallback_random") and not isinstance(
            value, bool
        ):
            raise ValueError(f"the option {name!r} needs True or False, not {value!r}")
    return dict(given)
