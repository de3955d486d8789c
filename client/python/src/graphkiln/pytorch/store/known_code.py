"""A graph only names the functions that it calls. That will do where PyTorch's version decides their code."""

import functools
import re
import types
from typing import Any

import torch

from graphkiln.pytorch import compat
from graphkiln.pytorch.runtime.operators import name_of
from graphkiln.pytorch.store.plain import SCALARS, UnstorableError

# Dynamo's own helpers look the job's objects up in tables.
_KNOWN_MODULES = re.compile(
    r"torch(\.(?!_dynamo)[\w.]+)?|builtins|math|_?operator|typing(_extensions)?|contextlib"
)
_NAMESPACES = [vars(each) for each in (torch, torch.Tensor, torch.nn.functional, torch.functional)]
_NATIVE = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType, type)
# The code that these run is in graphs, which are their arguments.
_HIGHER_ORDER = (
    "cond|while_loop|while_loop_stack_output|map_impl|scan|associative_scan|invoke_subgraph|wrap"
    "|tag_activation_checkpoint|autograd_function_apply|wrap_with_autocast|wrap_with_set_grad_enabled"
    "|flex_attention|flex_attention_backward|run_and_save_rng_state|run_with_rng_state"
)
_OPERATORS = re.compile(
    r"aten::(?!from_file|save)[\w.]+|(prims|python|graphkiln|_c10d_functional(_autograd)?)::[\w.]+"
    rf"|higher_order::({_HIGHER_ORDER})"
)
# With no key, a kernel is registered as a composite.
_TRACED_KERNEL = re.compile(r"aten/.*/(Autograd\w*|Autocast\w*|CompositeImplicitAutograd|Functionalize|)")


def check_operator(name: str) -> str:
    """Refuses custom ops, whose formulas are the job's own code, and those that touch files."""
    if not _OPERATORS.fullmatch(name):
        raise UnstorableError(f"it calls the op {name!r}")
    return name


def check_no_op_is_overridden() -> None:
    for kernel in filter(_TRACED_KERNEL.fullmatch, compat.python_kernels()):
        raise UnstorableError(f"torch.library has replaced {kernel}")


class KnownCode:
    def __init__(self) -> None:
        self._checked: set[Any] = set()
        self.reached: set[str] = set()  # One of PyTorch's functions may stand in another's place.
        self.name_of = functools.cache(self._name_of)

    def check_name(self, name: str) -> None:
        """Nothing that a function or a method of that name leads to has been replaced by the job's code."""
        for place, found in enumerate(namespace.get(name) for namespace in _NAMESPACES):
            if not callable(found) or type(found).__module__ == "typing":
                continue
            if isinstance(found, types.FunctionType):
                self._check_function(found)
            elif not isinstance(found, type | compat.OpOverloadPacket):
                _native_module_of(found)
            self.reached.add(f"{place} {name} {found.__name__}")

    def _name_of(self, function: Any) -> str:
        if isinstance(function, compat.OpOverloadPacket):
            return check_operator(str(function).replace(".", "::")) + ".*"
        if isinstance(function, compat.OpOverload | compat.HigherOrderOperator):
            return check_operator(name_of(function))
        if isinstance(function, types.FunctionType):
            self._check_function(function)
            held = [
                repr(each) if type(each) in SCALARS else self.name_of(each) for each in _held_by(function)
            ]
            return " ".join([f"{function.__module__}.{function.__qualname__}", *held])
        module = _native_module_of(function)
        if module == "_operator":
            for prefix in ("", "r"):
                self.check_name(f"__{prefix}{function.__name__.rstrip('_')}__")
        return f"{module}.{function.__qualname__}"

    def _check_function(self, function: Any) -> None:
        if function in self._checked:
            return
        self._checked.add(function)
        # A wrapper takes the name and the module of what it wraps, but not its globals.
        _check_module(getattr(function, "__globals__", {}).get("__name__"), function)
        for name in function.__code__.co_names:
            self.check_name(name)
        for held in _held_by(function):
            if isinstance(held, types.FunctionType):
                self._check_function(held)


def _native_module_of(function: Any) -> str | None:
    module = getattr(getattr(function, "__objclass__", function), "__module__", None)
    _check_module(module if isinstance(function, _NATIVE) else None, function)
    return module


def _check_module(module: str | None, function: Any) -> None:
    if not _KNOWN_MODULES.fullmatch(module or ""):
        name = getattr(function, "__qualname__", type(function).__qualname__)
        raise UnstorableError(f"it calls {name!r}, whose code it only names")


def _held_by(function: types.FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or () if cell.cell_contents is not function]
