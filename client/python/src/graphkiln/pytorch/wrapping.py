"""What AOTAutograd puts around compiled graphs: an autograd function, and the replay of writes and views.
It is seen as a trace ends, and made again without one, in the way of AOTAutograd's own cache."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.fx import GraphModule

from graphkiln.pytorch import compat
from graphkiln.pytorch.halves import Run

# Each gets all that a cache would need, whether or not there is one.
_OBSERVED = ("_cache_autograd_info", "_cache_inference_info")
_NO_CACHE = {"force_autograd_cache": False, "bundled_autograd_cache": False, "strict_autograd_cache": False}


@dataclasses.dataclass
class Wrapping:
    metadata: Any
    subclass_metadata: Any
    wrappers: list[Any]  # For inputs that are the same, or share memory.
    saved_count: int | None
    saved_size_count: int
    detached_inputs: list[int]
    is_autocasting: bool


@contextlib.contextmanager
def observe_wrapping(note: Callable[[Wrapping, GraphModule | None], None]) -> Iterator[None]:
    """`note` also gets the backward graph."""

    def observed(original: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            given = inspect.signature(original).bind(*args, **kwargs).arguments
            wrapping = Wrapping(
                given["fw_metadata"],
                given["maybe_subclass_meta"],
                [each for each in given["wrappers"] if each.needs_post_compile],
                given.get("num_fw_outs_saved_for_bw"),
                given.get("num_symints_saved_for_bw", 0),
                given.get("_indices_of_inps_to_detach", []),
                compat.is_autocasting(),
            )
            note(wrapping, given.get("bw_module"))
            return result

        return call

    observers: Any = {name: observed(getattr(compat.graph_compile, name)) for name in _OBSERVED}
    with mock.patch.multiple(compat.graph_compile, **observers), compat.aot_config.patch(_NO_CACHE):
        yield


def tensors_held_by(module: GraphModule) -> list[torch.Tensor]:
    """Such as an optimiser's state. AOTAutograd makes them the first inputs."""
    named = (*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False))
    return [tensor for _, tensor in named]


def wrap(
    wrapping: Wrapping, forward: Run, backward: GraphModule | None, held: list[torch.Tensor]
) -> Callable[..., Any]:
    def loaded(run: Run, **others: Any) -> SimpleNamespace:
        return SimpleNamespace(load=lambda _: run, post_compile=lambda *_: run, **others)

    result = _with_fields(
        compat.GenericAOTAutogradResult,
        compiled_fw=loaded(forward),
        runtime_metadata=wrapping.metadata,
        dispatch_wrappers=wrapping.wrappers,
        maybe_subclass_meta=wrapping.subclass_metadata,
        num_fw_outs_saved_for_bw=wrapping.saved_count,
        indices_of_inps_to_detach=wrapping.detached_inputs,
    )
    if backward is not None:
        run = torch.compiler.disable(compat.boxed_nop(backward, []))
        result.compiled_bw = loaded(
            run, backward_state_indices=[], num_symints_saved_for_bw_=wrapping.saved_size_count
        )
        result.serialized_bw_module = SimpleNamespace(deserialize=lambda: backward)  # For compiled autograd.
    config = _with_fields(
        compat.aot_schemas.AOTConfig,
        num_params_buffers=len(held),
        aot_id=next(compat.AOT_COUNTER),
        keep_inference_input_mutations=True,
    )
    # The function turns autocast off for its graphs only if that is on while it is made.
    with torch.autocast("cpu") if wrapping.is_autocasting else compat.DisableAutocast():
        function = result.wrap_post_compile([], config, {})
    return torch.compiler.disable(lambda *arguments: function([*held, *arguments]))  # type: ignore[no-any-return]


def _with_fields(kind: Any, **given: Any) -> Any:
    """The others that it needs are None. Which those are depends on PyTorch's release."""
    needed = (each.name for each in dataclasses.fields(kind) if each.default is dataclasses.MISSING)
    return kind(**dict.fromkeys(needed) | given)
