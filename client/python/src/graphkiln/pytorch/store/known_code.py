"""A graph only names the functions that it calls. That will do where PyTorch's version decides their code."""

import functools
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from graphkiln.pytorch import compat
from graphkiln.pytorch.runtime.operators import name_of
from graphkiln.pytorch.store.plain import UnstorableError

_KNOWN_PACKAGES = {"torch", "typing_extensions", *sys.stdlib_module_names} - {"__main__"}
_NAMESPACES = [vars(each) for each in (torch, torch.Tensor, torch.nn.functional, torch.functional)]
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
_TRACED_KERNEL = re.compile(r"aten/.*/(Autograd\w*|Autocast\w*|CompositeImplicitAutograd|Functionalize)")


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
        self.name_of = functools.cache(self._name_of)

    def check_name(self, name: str) -> None:
        """Nothing that a function or a method of that name leads to has been replaced."""
        for namespace in _NAMESPACES:
            found = namespace.get(name)
            if isinstance(found, types.FunctionType | functools.partial | functools.partialmethod):
                self._check_function(found)

    def _name_of(self, function: Any) -> str:
        if isinstance(function, compat.OpOverloadPacket):
            return check_operator(str(function).replace(".", "::")) + ".*"
        if isinstance(function, compat.OpOverload | compat.HigherOrderOperator):
            return check_operator(name_of(function))
        if isinstance(function, types.FunctionType):
            self._check_function(function)
            cells = [self.name_of(each) for each in _functions_held_by(function)]
            return " ".join([f"{function.__module__}.{function.__qualname__}", *cells])
        owner = getattr(function, "__objclass__", function)
        is_native = isinstance(
            function,
            types.BuiltinFunctionType | types.MethodDescriptorType | types.WrapperDescriptorType | type,
        )
        if not (is_native and _is_known(owner.__module__)):
            raise UnstorableError(f"it calls {_described(function)}, whose code it only names")
        return f"{owner.__module__}.{function.__qualname__}"

    def _check_function(self, function: Any) -> None:
        if function in self._checked:
            return
        self._checked.add(function)
        # A wrapper takes the name and the module of what it wraps, but not its globals.
        if not _is_known(getattr(function, "__globals__", {}).get("__name__")):
            raise UnstorableError(f"it calls {_described(function)}, whose code it only names")
        for name in function.__code__.co_names:
            self.check_name(name)
        for held in _functions_held_by(function):
            self._check_function(held)


def _is_known(module: str | None) -> bool:
    return module is not None and module.partition(".")[0] in _KNOWN_PACKAGES


def _functions_held_by(function: types.FunctionType) -> Iterator[types.FunctionType]:
    held = (cell.cell_contents for cell in function.__closure__ or ())
    return (each for each in held if isinstance(each, types.FunctionType) and each is not function)


def _described(function: Any) -> str:
    return repr(getattr(function, "__qualname__", type(function).__qualname__))
