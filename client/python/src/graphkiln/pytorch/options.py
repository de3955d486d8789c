"""What `torch.compile(options=...)` may say. docs/pytorch.md explains each."""

import difflib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

from graphkiln.client import CompileOptions
from graphkiln.credentials import CredentialOptions
from graphkiln.pytorch.observer import Observer

NO_LIMIT = 2**61  # In bytes, as the planner has it.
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
    "reserved_bytes",
    "streams",
    "keep_order",
)
_OF_BACKEND = (
    "memory_budget",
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
_SIZE = re.compile(
    r"(?P<number>\d+(\.\d+)?(e\d\d?)?) *((?P<prefix>[kmgtp])(?P<binary>i)?)?b?", re.IGNORECASE | re.ASCII
)


@dataclass(frozen=True)
class Options:
    client: dict[str, Any]
    request: CompileOptions
    memory_budget: int | Literal["auto"] | None = None
    on_unreachable: str = "error"
    check_ranks: bool = True
    rank_timeout: float = 30
    report: str | os.PathLike[str] | None = None
    fusion: bool = True
    gpu_kernels: bool = False
    fallback_random: bool = False
    cache_max_bytes: int = 2**30
    observer: Observer | None = None  # Only `explain` has one.


def _bytes_in(name: str, value: object) -> int:
    """8e9 and "1.5 GiB" are counts of bytes. 0.5 is not: it is how PyTorch's own budget is given."""
    count = value
    if isinstance(value, str) and (parts := _SIZE.fullmatch(value.strip())):
        power = " kmgtp".index((parts["prefix"] or " ").lower())
        count = Fraction(parts["number"]) * (1024 if parts["binary"] else 1000) ** power
        count = int(count) if power else count
    if isinstance(count, int | float | Fraction) and 0 <= count < NO_LIMIT and count == int(count):
        return int(count)
    raise ValueError(
        f"the option {name!r} needs a whole number of bytes, not {value!r}; a text such as '6GiB' will do"
    )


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
        if name == "memory_budget" and str(value).strip().lower() == "auto":
            given[name] = "auto"
        elif name in ("memory_budget", "reserved_bytes", "cache_max_bytes"):
            given[name] = _bytes_in(name, value)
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
