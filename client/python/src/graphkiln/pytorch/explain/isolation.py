"""Dynamo keeps what it compiles and learns on code objects, which the job's own functions share."""

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any
from unittest import mock

import torch

from graphkiln.pytorch import compat


@contextlib.contextmanager
def isolated(backend: Callable[..., Any], expected: Iterable[CodeType]) -> Iterator[None]:
    """All that is compiled meanwhile goes to `backend`, and later compiles do not notice it. Dynamo looks
    anew at the `expected` functions, since it says only once why it gives up on one."""

    def is_ours(entry: Any) -> bool:
        return compat.innermost_backend(entry.backend) is backend

    known, seen = compat.convert_frame.input_codes, compat.convert_frame.Tracker()
    for code in expected:
        if code in known:
            compat.reconsider(code)
    try:
        with (
            mock.patch.object(compat.convert_frame, "input_codes", seen),
            compat.forgetting_sizes(),
            compat.counting_only(is_ours),
            torch.compiler.set_stance(force_backend=backend),
        ):
            yield
    finally:
        for code in filter(None, [reference() for reference in seen.seen]):
            entries = compat.cache_entries(code)
            if all(map(is_ours, entries)) and (entries or code not in known):
                compat.frame_cache.reset_code(code)
                continue
            # One entry cannot be removed. One that is for another object counts towards no limit.
            for entry in filter(is_ours, entries):
                entry.guard_manager.id_matched_objs["explained by"] = weakref.ref(isolated)
