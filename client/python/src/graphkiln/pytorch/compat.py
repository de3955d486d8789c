"""The one door to PyTorch's private names, which any of its releases may move."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from types import CodeType
from typing import Any, cast
from unittest import mock

import torch
from torch.fx import GraphModule, Node

from graphkiln.errors import Error

OLDEST_TESTED, NEWEST_TESTED = "2.11", "2.16"

try:
    from torch._C import _DisableAutocast as DisableAutocast
    from torch._C import _distributed_c10d as c10d
    from torch._C import _functionalization as functionalization
    from torch._C import _get_mkldnn_enabled as is_onednn_enabled
    from torch._C import _is_any_autocast_enabled as is_autocasting
    from torch._C import _SchemaInfo as SchemaInfo
    from torch._C._autograd import _get_current_graph_task_keep_graph as retains_graph
    from torch._C._autograd import _profiler_enabled as is_profiling
    from torch._C._autograd import _unsafe_set_version_counter as set_versions
    from torch._C._distributed_c10d import _resolve_process_group as resolve_process_group
    from torch._C._dynamo import eval_frame as frame_cache
    from torch._C._profiler import _ExtraFields_Allocation as Allocation
    from torch._C._profiler import _RecordFunctionFast as RecordFunction
    from torch._dispatch.python import no_python_dispatcher
    from torch._dynamo import cache_size, convert_frame, pgo
    from torch._dynamo.aot_compile_types import SerializableCallable
    from torch._dynamo.backends.common import aot_autograd
    from torch._dynamo.backends.debugging import boxed_nop
    from torch._dynamo.callback import callback_handler as compile_callbacks
    from torch._dynamo.eval_frame import OptimizedModule, innermost_backend
    from torch._dynamo.exc import TensorifyScalarRestartAnalysis
    from torch._dynamo.symbolic_convert import InstructionTranslatorBase, TensorifyState
    from torch._functorch import config as aot_config
    from torch._functorch import partitioners
    from torch._functorch._aot_autograd import descriptors as aot_descriptors
    from torch._functorch._aot_autograd import graph_compile
    from torch._functorch._aot_autograd import schemas as aot_schemas
    from torch._functorch._aot_autograd.aot_autograd_result import GenericAOTAutogradResult
    from torch._functorch._aot_autograd.functional_utils import ViewMetaSequence
    from torch._functorch.aot_autograd import AOT_COUNTER
    from torch._functorch.partitioners import (
        _extract_fwd_bwd_modules,
        cleanup_recompute_tags,
        default_partition,
        has_recomputable_ops,
        must_recompute,
    )
    from torch._functorch.partitioners import _has_tag_is_backward as is_traced_in_backward
    from torch._functorch.partitioners import _is_bwd_seed_offset as is_backward_seed
    from torch._functorch.partitioners import _is_tangent as is_tangent
    from torch._functorch.partitioners import _must_be_in_backward as must_be_in_backward
    from torch._guards import TracingContext, detect_fake_mode
    from torch._higher_order_ops.invoke_subgraph import invoke_subgraph
    from torch._inductor.runtime.cache_dir_utils import cache_dir as inductor_folder
    from torch._library.utils import is_impure
    from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
    from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
    from torch._subclasses.functional_tensor import FunctionalTensor
    from torch.compiler._cache import CacheArtifactManager
    from torch.distributed.distributed_c10d import _get_default_store as default_store
    from torch.distributed.distributed_c10d import _world as world
    from torch.fx.experimental import _config as symbols_config
    from torch.fx.experimental.proxy_tensor import is_sym_node
    from torch.utils._device import DeviceContext
    from torch.utils._python_dispatch import is_traceable_wrapper_subclass as is_wrapper_subclass
    from torch.utils._pytree import tree_leaves, tree_map_only
    from torch.utils._sympy import functions as size_functions
    from torch.utils._sympy.functions import FloorDiv
    from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

    # Inductor's own, which skip the dispatcher.
    _guards: Any = torch._C._dynamo.guards
    allocate, reinterpret = _guards._empty_strided_cpu, _guards._reinterpret_tensor
    TensorGuards = _guards.TensorGuards
    is_zero_tensor = torch.Tensor._is_zerotensor
    backend_of, devices_of = c10d.ProcessGroup._get_backend, c10d.ProcessGroup._device_types.__get__
    is_view, is_transformed = torch.Tensor._is_view, torch._C._functorch.is_functorch_wrapped_tensor
    count_dispatch_modes = torch._C._len_torch_dispatch_stack
    function_modes: Callable[[], list[Any]] = torch.overrides._get_current_function_mode_stack
    cache_entries = frame_cache._debug_get_cache_entry_list
    next_autograd_number = torch._C._autograd._get_sequence_nr
    # Older releases hold a function's tangents until it returns.
    FREES_TANGENTS = hasattr(torch.autograd.Function, "boxed_grads_call")
    # Its symbols are those of all the libraries that it loads.
    NATIVE_LIBRARY: str = torch._C.__file__
except (ImportError, AttributeError) as error:
    raise Error(
        f"graphkiln is tested with PyTorch {OLDEST_TESTED} to {NEWEST_TESTED}, and needs a name that "
        f"PyTorch {torch.__version__} lacks: {error}"
    ) from error

__all__ = [
    "AOT_COUNTER",
    "FREES_TANGENTS",
    "NATIVE_LIBRARY",
    "Allocation",
    "CacheArtifactManager",
    "DeviceContext",
    "DisableAutocast",
    "FakeTensor",
    "FloorDiv",
    "FunctionalTensor",
    "GenericAOTAutogradResult",
    "HigherOrderOperator",
    "InstructionTranslatorBase",
    "OpOverload",
    "OpOverloadPacket",
    "OptimizedModule",
    "RecordFunction",
    "SchemaInfo",
    "SerializableCallable",
    "TensorifyScalarRestartAnalysis",
    "TensorifyState",
    "TracingContext",
    "ValueRanges",
    "ViewMetaSequence",
    "allocate",
    "aot_autograd",
    "aot_config",
    "aot_descriptors",
    "aot_schemas",
    "bound_sympy",
    "boxed_nop",
    "c10d",
    "cleanup_recompute_tags",
    "compile_callbacks",
    "convert_frame",
    "default_partition",
    "default_store",
    "detect_fake_mode",
    "extract_halves",
    "frame_cache",
    "functionalization",
    "graph_compile",
    "has_recomputable_ops",
    "inductor_folder",
    "innermost_backend",
    "invoke_subgraph",
    "is_autocasting",
    "is_backward_seed",
    "is_impure",
    "is_onednn_enabled",
    "is_profiling",
    "is_sym_node",
    "is_tangent",
    "is_traced_in_backward",
    "is_wrapper_subclass",
    "must_be_in_backward",
    "must_recompute",
    "no_python_dispatcher",
    "reinterpret",
    "resolve_process_group",
    "retains_graph",
    "set_versions",
    "size_functions",
    "symbols_config",
    "tree_leaves",
    "tree_map_only",
    "unset_fake_temporarily",
    "world",
]


def schema_of(op: OpOverload) -> torch.FunctionSchema:
    return op._schema


def declared_maxima(inputs: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """What `mark_dynamic` has said of the sizes of Dynamo's inputs. Each of DDP's buckets sees them all."""
    fake_mode = detect_fake_mode(inputs)
    for tracked in (fake_mode and fake_mode.shape_env and fake_mode.shape_env.tracked_fakes) or ():
        for axis, constraint in enumerate(getattr(tracked.symbolic_context, "constraint_sizes", None) or ()):
            if hasattr(constraint, "vr"):
                yield tracked.fake.shape[axis], constraint.vr.upper


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def sharded_weights() -> Iterator[tuple[Any, torch.Tensor]]:
    """For each of FSDP2's weights: the whole one that graphs get, or None, and the shard that keeps its
    gradient."""
    for reference in list(
        getattr(sys.modules.get("torch.distributed._composable_state"), "_module_state_mapping", {}).values()
    ):
        state = reference()
        groups = getattr(state, "_fsdp_param_groups", None) or [getattr(state, "_fsdp_param_group", None)]
        for each in (weight for group in groups if group for weight in group.fsdp_params):
            yield getattr(each, "_unsharded_param", None), each.sharded_param


def count_holders(storage: torch.UntypedStorage) -> int:
    """The tensors that view it."""
    return torch._C._storage_Use_Count(storage._cdata) - 1


def is_held_once(tensor: torch.Tensor) -> bool:
    """By Python alone, and with no view beside it but its base."""
    return tensor._use_count() == 1 and count_holders(tensor.untyped_storage()) <= 1 + (
        tensor._base is not None
    )


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def after_backward(function: Callable[[], None]) -> None:
    """Calls it when the backward pass that is running has ended."""
    torch.autograd.Variable._execution_engine.queue_callback(function)


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def is_in_forward_of_function() -> bool:
    """Of an autograd.Function, such as a reentrant checkpoint. Unlike no_grad, that stops both kinds of
    AD."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def hidden_settings() -> list[Any]:
    """Those that a trace depends on, and that have no public name."""
    native: Any = torch._C
    return [
        native._get_sdp_priority_order(),
        native._get_overrideable_sdp_enabled(),
        native._get_nnpack_enabled(),
        native._is_view_replay_enabled(),
        torch.autograd.forward_ad._current_level,
    ]


def current_stream(gpu: int) -> int:
    """The driver's handle. A build of PyTorch for the CPU alone lacks this name."""
    return torch._C._cuda_getCurrentRawStream(gpu)


def autocast_devices() -> list[str]:
    return list(torch._C._autocast_supported_devices())


def python_kernels() -> set[str]:
    """What torch.library has registered, each as "aten/gelu/CPU"."""
    return torch.library._impls


def count_collectives(backend: Any) -> int:
    return int(backend._get_sequence_number_for_group())


def onednn_linear(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")
    return result


def boxed(function: Any) -> Callable[..., Any]:
    """Tells AOTAutograd that it takes its arguments as one list."""
    function._boxed_call = True
    return cast(Callable[..., Any], function)


def without_wrapper(op: OpOverload) -> Any:
    """What calling the op calls, a Python frame sooner. A subclass may do more."""
    return op._op if type(op) is OpOverload else op


def extract_halves(
    joint: GraphModule, saved: list[Node], forward_outputs: int
) -> tuple[GraphModule, GraphModule]:
    """The forward and the backward graph, with what is saved in the order that AOTAutograd expects."""
    # Older releases take objects, such as process groups, among the tensors.
    is_object = getattr(partitioners, "is_opaque_node", lambda _: False)
    sizes, objects = list(filter(is_sym_node, saved)), list(filter(is_object, saved))
    tensors = [node for node in saved if not is_sym_node(node) and not is_object(node)]
    kinds = [tensors, sizes, objects] if objects else [tensors, sizes]
    return _extract_fwd_bwd_modules(joint, *kinds, num_fwd_outputs=forward_outputs)


def version_of(tensor: torch.Tensor) -> int:
    return tensor._version


def autograd_number(node: Any) -> int:
    """Nodes are numbered as they are made. One that accumulates a leaf's gradient has the highest number."""
    return int(node._sequence_nr())


def event_tree(profile: Any) -> list[Any]:
    return list(profile.kineto_results.experimental_event_tree())


def backend_wrapper_of(model: Any) -> Any:
    """What torch.compile made of its arguments. None unless `model` is compiled."""
    call = (
        model.forward if isinstance(model, OptimizedModule) else getattr(model, "_compiled_call_impl", model)
    )
    call = getattr(call, "__func__", call)
    if not (inspect.isfunction(call) and hasattr(call, "_torchdynamo_orig_callable")):
        return None
    callback = inspect.getclosurevars(call).nonlocals.get("callback")
    return innermost_backend(callback) if callback else None


def reconsider(code: CodeType) -> None:
    """Dynamo no longer skips it."""
    usual = frame_cache._FrameAction.DEFAULT
    frame_cache.set_code_exec_strategy(code, frame_cache._FrameExecStrategy(usual, usual))


def forgetting_sizes() -> AbstractContextManager[Any]:
    """Dynamo makes a size dynamic once it has seen two values. Meanwhile it keeps another list of those."""
    return mock.patch.object(pgo, "_CODE_STATE", defaultdict(pgo.CodeState))


def counting_only(counts: Callable[[Any], bool]) -> AbstractContextManager[Any]:
    """Meanwhile, only those entries of its cache count towards Dynamo's limit of recompiles."""
    usual = cache_size._has_same_id_matched_objs
    return mock.patch.object(
        cache_size, "_has_same_id_matched_objs", lambda frame, entry: counts(entry) and usual(frame, entry)
    )


def around_frames(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> AbstractContextManager[Any]:
    """Wraps the function with which Dynamo compiles a frame. Its first argument is the frame's code."""
    return mock.patch.object(convert_frame, "_compile", wrap(convert_frame._compile))
