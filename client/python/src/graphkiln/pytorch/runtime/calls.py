"""Python for the call of one op."""

import itertools
import keyword
from collections.abc import Callable, Iterable
from typing import Any

import torch

from graphkiln.errors import CompileError
from graphkiln.pytorch.compat import OpOverload, reinterpret, without_wrapper
from graphkiln.pytorch.dtypes import DTYPES
from graphkiln.pytorch.runtime import head_loss, tensors
from graphkiln.pytorch.runtime.cuda import head_loss as gpu_head_loss
from graphkiln.pytorch.runtime.operators import find_operator, positional_names
from graphkiln.pytorch.runtime.products import Operand, choose_product, plain_product
from graphkiln.pytorch.runtime.source import Source
from graphkiln.v1.executable_pb2 import Call
from graphkiln.v1.graph_pb2 import Argument, Attribute

_NEXT_INPUT = "%s"
_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
_CONSTANTS = {str(each).removeprefix("torch."): each for each in (torch.strided, *_FORMATS)}


def write_call(source: Source, call: Call) -> str:
    inputs = tuple(map(source.read, call.inputs))
    if call.slot:
        return f"{source.slot(call.slot)}({', '.join(inputs)})"
    stated = {attribute.name: _write_attribute(source, attribute) for attribute in call.arguments}
    if call.op.startswith("graphkiln::"):
        return _write_library_call(source, call, ", ".join(inputs), stated)
    if (op := find_operator(call.op)) is None:
        raise CompileError(f"the executable calls {call.op!r}, which this process does not have")

    names: Iterable[str] = (f"arg{i}" for i in itertools.count())
    if isinstance(op, OpOverload):
        names, op = positional_names(op), without_wrapper(op)
    unmarked, parts = len(inputs) - sum(text.count(_NEXT_INPUT) for text in stated.values()), []
    for name in names:
        if name not in stated and (unmarked := unmarked - 1) < 0:
            break
        parts.append(stated.pop(name, _NEXT_INPUT))
    for name, text in stated.items():
        is_usable = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        parts.append(f"{name}={text}" if is_usable else f"**{{{source.hold(name)}: {text}}}")
    return f"{source.hold(op)}({', '.join(parts)})" % inputs


def value_of(attribute: Attribute) -> Any:
    """Of a number, a text, or a list of one of those. None for any other."""
    match attribute.WhichOneof("value"):
        case "int_value" | "float_value" as kind:
            return getattr(attribute, kind)
        case "ints" | "floats" as kind:
            return tuple(getattr(attribute, kind).values)
        case "string_value":
            return attribute.string_value.decode()
        case "strings":
            return [text.decode() for text in attribute.strings.values]
    return None


def _write_attribute(source: Source, attribute: Attribute) -> str:
    if attribute.HasField("argument"):
        return _write_argument(source, attribute.argument)
    if attribute.HasField("ints"):
        return str(list(attribute.ints.values))
    return str(attribute.int_value) if attribute.HasField("int_value") else source.hold(value_of(attribute))


def _write_argument(source: Source, argument: Argument) -> str:
    match argument.WhichOneof("kind"):
        case "none":
            return "None"
        case "input":
            return _NEXT_INPUT
        case "boolean" | "integer" as kind:
            return str(getattr(argument, kind))
        case "real":
            return source.hold(argument.real)
        case "text":
            return source.hold(argument.text.decode())
        case "dtype":
            return source.hold(DTYPES[argument.dtype])
        case "device":
            return source.device(argument.device)
        case "layout" | "memory_format" as kind:
            return source.hold(_CONSTANTS[getattr(argument, kind)])
        case "size_number":
            return source.size(argument.size_number)
    return f"[{', '.join(_write_argument(source, item) for item in argument.list.items)}]"


def _write_library_call(source: Source, call: Call, inputs: str, stated: dict[str, str]) -> str:
    head = gpu_head_loss if source.has_gpu_kernels else head_loss
    match call.op.removeprefix("graphkiln::"):
        case "product":
            return f"{_write_product(source, call)}({inputs})"
        case "concat":
            out = source.allocation(call.outputs[0])
            return f"{source.hold(torch.cat)}([{inputs}], {stated['axis']}, out={out})"
        case "relayout":
            return f"{source.allocation(call.outputs[0])}.copy_({inputs})"
        case "group_rows":
            return f"{source.hold(tensors.group_rows)}({inputs}, {stated['ids']}, {stated['ignored']})"
        case "borrow":
            shape, strides, _ = source.layout_of(call.outputs[0])
            return f"{source.hold(reinterpret)}({inputs}, {shape}, {strides}, 0)"
        case "head_loss":
            return _write_named_call(source, call, head.forward)
        case "head_loss_backward":
            return _write_named_call(source, call, head.backward)
        case "seed":
            return f"{source.allocation(call.outputs[0])}.random_()"
    raise CompileError(f"the executable calls {call.op!r}, which this package does not have; upgrade it")


def _kernel_of(source: Source, call: Call) -> bytes:
    return source.executable.kernels[call.kernel].binary if call.HasField("kernel") else b""


def _write_named_call(source: Source, call: Call, function: Callable[..., Any]) -> str:
    """The argument `tensors` names the inputs."""
    settings = {attribute.name: value_of(attribute) for attribute in call.arguments}
    names = settings.pop("tensors")
    settings["kernel"] = _kernel_of(source, call)

    def run(*inputs: torch.Tensor) -> Any:
        results = function(**dict(zip(names, inputs, strict=True)), **settings)
        return results if call.unpacks else results[0]

    return f"{source.hold_profiled(run, call.op)}({', '.join(map(source.read, call.inputs))})"


def _write_product(source: Source, call: Call) -> str:
    """The function is chosen now, unless that needs sizes which only a run has."""
    executable, kernel = source.executable, _kernel_of(source, call)
    layouts = [source.constant_layout(each) for each in call.inputs]
    if all(layouts) and source.device_of(call.outputs[0]).type == "cpu":
        return source.hold(choose_product(tuple(Operand(*each) for each in layouts if each), kernel))
    # It is a GPU's, or too small at the sizes that were traced to repay a choice in every run.
    if not kernel:
        rank = len(executable.layouts[executable.variables[call.inputs[0]].layout].shape)
        return source.hold(plain_product(rank, len(call.inputs) == 3))
    written = (f"{source.hold(Operand)}({', '.join(source.layout_of(each))})" for each in call.inputs)
    return source.once(f"{source.hold(choose_product)}(({', '.join(written)}), {source.hold(kernel)})")
