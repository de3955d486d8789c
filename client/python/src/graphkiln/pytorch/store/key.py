"""All that a trace depends on, as one digest for each part, so that a miss can say which part differs."""

import functools
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from graphkiln.pytorch import compat
from graphkiln.pytorch.capture.bounds import planned_size
from graphkiln.pytorch.capture.provenance import scope_of
from graphkiln.pytorch.capture.value_types import is_plain, symbolic_sizes
from graphkiln.pytorch.compiler import Compiler
from graphkiln.pytorch.store.known_code import KnownCode, check_no_op_is_overridden
from graphkiln.pytorch.store.plain import Codec, Parts, UnstorableError, rows_of
from graphkiln.pytorch.wrapping import tensors_held_by

PARTS = (
    "the graph",
    "the types of its inputs",
    "the guards and bounds of its sizes",
    "autocast",
    "PyTorch's global settings",
    "the process groups",
    "the options",
    "the target",
    "PyTorch's version",
    "the graphkiln package",
)
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter, compat.FakeTensor)
# What Dynamo notes of how it found a node. All else that a node or a graph carries is keyed.
_NOTES = frozenset(
    [
        "example_value",
        "val",
        "grapharg",
        "tensor_dict",
        "stack_trace",
        "nn_module_stack",
        "source_fn_stack",
        "creation_timestamp",
        "seq_nr",
        "unbacked_bindings",
        "mutation_region_id",
        "user_stack",
        "dynamo_flat_name_to_original_fqn",
        "dynamo_compile_id",
        "backend_id",
    ]
)


def key_of(module: GraphModule, inputs: Sequence[Any], compiler: Compiler) -> str:
    _check_context()
    held = tensors_held_by(module)
    codec, options = _KeyCodec(held), compiler.options
    examples = [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]
    parts: list[Any] = [
        [module, [*module.children()]],  # AOTAutograd also traces hooks that no node names.
        [*_describe_inputs([*held, *examples], [*held, *inputs])],
        _describe_sizes(module, inputs, compiler),
        _describe_autocast(),
        _describe_settings(),
    ]
    parts = [*map(codec.encode, parts)]
    parts[0].append(sorted(codec.code.reached))
    parts += [
        _describe_groups() if codec.has_collectives else None,
        [
            sorted(each for each in options.request.items() if each[0] not in ("cache", "save_graphs")),
            options.memory_budget,
            options.fusion,
            options.gpu_kernels,
            options.fallback_random,
        ],
        _describe_target(inputs, compiler),
        [torch.__version__, torch.version.git_version],
        _package_digest(),
    ]
    digests = [hashlib.sha256(json.dumps(part, default=list).encode()).hexdigest() for part in parts]
    return "-".join([digests[0][:32], *(each[:16] for each in digests[1:])])


def differences(key: str, other: str) -> list[str]:
    return [name for name, a, b in zip(PARTS, key.split("-"), other.split("-"), strict=False) if a != b]


def graphs_in(module: GraphModule) -> Iterator[GraphModule]:
    return (each for each in module.modules() if isinstance(each, GraphModule))


class _KeyCodec(Codec):
    def __init__(self, held: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._held = {id(tensor): position for position, tensor in enumerate(held)}
        self.code = KnownCode()
        self.has_collectives = False

    def take_apart(self, value: Any) -> Parts:
        if isinstance(value, GraphModule):
            nodes = list(value.graph.nodes)
            for method in {str(node.target) for node in nodes if node.op == "call_method"}:
                self.code.check_name(method)
            notes = [(scope_of(node), _keyed(node.meta)) for node in nodes]
            return "graph", [rows_of(value), notes, _keyed(value.meta)]
        if id(value) in self._held:
            return "held", [self._held[id(value)]]
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            return type(value).__name__, [str(value.node.expr)]
        if callable(value) and not isinstance(value, torch.nn.Module):
            name = self.code.name_of(value)
            self.has_collectives |= "c10d" in name or "distributed" in name
            return "function", [name]
        return super().take_apart(value)


def _keyed(meta: dict[str, Any]) -> dict[str, Any]:
    return {name: meta[name] for name in sorted(meta.keys() - _NOTES)}


def _check_context() -> None:
    check_no_op_is_overridden()
    if compat.count_dispatch_modes() or any(
        type(m) is not compat.DeviceContext for m in compat.function_modes()
    ):
        raise UnstorableError("a mode would change its trace")


def _describe_inputs(examples: Sequence[Any], inputs: Sequence[Any]) -> Iterator[Any]:
    first_with: dict[Any, int] = {}
    for position, (example, given) in enumerate(zip(examples, inputs, strict=True)):
        if not isinstance(given, torch.Tensor):
            yield given
            continue
        if type(given) not in _PLAIN_TENSORS or compat.is_transformed(given):
            raise UnstorableError(f"an input is a {type(given).__name__} of a special kind")
        if given.layout != torch.strided or given.is_nested or given.is_quantized:
            raise UnstorableError("an input is sparse, nested or quantised")
        # Dynamo's own has the symbols, but is as the graph leaves it.
        traced, actual = _layout_of(example), _layout_of(given)
        yield (
            traced,
            None if [*map(_value_now, traced)] == [*map(_value_now, actual)] else actual,
            (given.dtype, given.device, given.is_conj(), given.is_neg(), given.is_inference()),
            (
                given.requires_grad,
                given.is_leaf,
                compat.is_view(given),
                getattr(given, "grad_dtype", None) if given.is_leaf else None,
            ),
            first_with.setdefault(id(given), position),
            first_with.setdefault(given.untyped_storage(), position),
        )


def _layout_of(tensor: torch.Tensor) -> list[Any]:
    return [*tensor.shape, *tensor.stride(), tensor.storage_offset()]


def _value_now(size: Any) -> Any:
    return size if type(size) is int else size.node.hint


def _describe_sizes(module: GraphModule, inputs: Sequence[Any], compiler: Compiler) -> Any:
    if (sizes := shape_environment(inputs)) is None:
        return None
    # A counter, such as a batch norm's, has a symbol too. Its value is no part of a plan.
    values = [node.meta.get("example_value") for each in graphs_in(module) for node in each.graph.nodes]
    extents = symbolic_sizes(filter(is_plain, compat.tree_leaves(values))) if sizes.backed_var_to_val else ()
    used = {symbol for extent in extents for symbol in extent.free_symbols}
    planned = (
        f"{symbol} {compiler.declared_bounds.get(symbol, planned_size(now))}"
        for symbol, now in sizes.backed_var_to_val.items()
        if symbol in used
    )
    return [
        [str(guard.expr) for guard in sizes.guards],
        sorted(str(each.expr) for some in sizes.deferred_runtime_asserts.values() for each in some),
        sorted(map(str, [*sizes.var_to_range.items(), *sizes.replacements.items()])),
        sorted(planned),
        repr(sizes.settings),
    ]


def shape_environment(inputs: Sequence[Any]) -> Any:
    fake_mode = compat.detect_fake_mode(inputs)
    return fake_mode and fake_mode.shape_env


def _describe_autocast() -> Any:
    # A graph may turn it on without naming a dtype.
    states = [(torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in compat.autocast_devices()]
    return [states, torch.is_autocast_cache_enabled()]


def _describe_settings() -> Any:
    backends: Any = torch.backends
    cuda, mkldnn = backends.cuda, backends.mkldnn
    configs = [
        each.save_config_portable(ignore_private_configs=False)
        for each in (compat.aot_config, compat.symbols_config)
    ]
    return [
        (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_default_dtype()),
        [mode.device for mode in compat.function_modes()],
        (torch.get_deterministic_debug_mode(), torch.utils.deterministic.fill_uninitialized_memory),  # type: ignore[attr-defined]
        (cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled()),
        (cuda.math_sdp_enabled(), cuda.fp16_bf16_reduction_math_sdp_allowed(), cuda.matmul.fp32_precision),
        (mkldnn.enabled, mkldnn.matmul.fp32_precision, backends.cudnn.enabled),
        (backends.opt_einsum.is_available(), backends.opt_einsum.enabled, backends.opt_einsum.strategy),
        compat.hidden_settings(),
        torch.compiler.config.cache_key_tag,
        configs,
    ]


def _describe_groups() -> Any:
    dist = torch.distributed
    return sorted(
        (name, group.size(), group.rank(), dist.get_backend(group))
        for group, name in compat.world.pg_names.items()
    )


def _describe_target(inputs: Sequence[Any], compiler: Compiler) -> Any:
    gpus = {each.device for each in inputs if isinstance(each, torch.Tensor) and each.is_cuda}
    target: list[Any] = [
        compiler.target,
        compiler.client.trusts_server,
        torch.backends.cpu.get_cpu_capability(),
    ]
    target += sorted(map(torch.cuda.get_device_capability, gpus))
    if compiler.options.memory_budget is not None:  # The plan then counts each thread's buffers.
        models = re.findall("model name.*", Path("/proc/cpuinfo").read_text())
        target += [torch.get_num_threads(), *models[:1]]
    return target


@functools.cache
def _package_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
