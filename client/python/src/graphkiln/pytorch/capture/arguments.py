"""A call's arguments as typed data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.node import map_aggregate

from graphkiln.pytorch.capture.value_types import DeviceNames
from graphkiln.pytorch.dtypes import DTYPE_NAMES
from graphkiln.v1.graph_pb2 import Argument, Attribute

_DEEPEST_LIST = 8


class Input:
    """Stands in a call's arguments for the node's next input."""


@dataclass(frozen=True)
class Dimension:
    """Stands for a symbolic size that the graph's inputs decide."""

    text: str


@dataclass
class BoundCall:
    """A call whose function or arguments cannot travel, as a function of its inputs."""

    target: Any
    args: Any
    kwargs: Any

    def __call__(self, *inputs: Any) -> Any:
        given, keywords = with_inputs((self.args, self.kwargs), iter(inputs))
        return self.target(*given, **keywords)


class _NotDataError(Exception):
    """Only this process has the value."""


def with_inputs(template: Any, inputs: Iterator[Any]) -> Any:
    return map_aggregate(template, lambda each: next(inputs) if each is Input else each)


def attribute_of(name: str, value: Any, devices: DeviceNames, tuples_are_lists: bool) -> Attribute:
    """It is opaque if the value cannot travel. 1 is neither 1.0 nor True, or the server would merge calls
    that differ."""
    if type(value) is float:
        return Attribute(name=name, float_value=value)
    if _is_int64(value):
        return Attribute(name=name, int_value=value)
    if isinstance(value, list) and all(map(_is_int64, value)):
        return Attribute(name=name, ints=Attribute.Ints(values=value))
    try:
        sequences = (list, tuple) if tuples_are_lists else (list,)
        return Attribute(name=name, argument=_argument_of(value, devices, sequences, 0))
    except (_NotDataError, UnicodeEncodeError):
        return Attribute(name=name, opaque=0)


def _argument_of(value: Any, devices: DeviceNames, sequences: tuple[type[Any], ...], depth: int) -> Argument:
    if value is None or value is Input:
        return Argument(none={}) if value is None else Argument(input={})
    if isinstance(value, sequences) and depth < _DEEPEST_LIST:
        return Argument(list={"items": [_argument_of(item, devices, sequences, depth + 1) for item in value]})
    match value:
        case bool():
            return Argument(boolean=value)
        case int() if _is_int64(value):
            return Argument(integer=value)
        case float():
            return Argument(real=value)
        case str():
            return Argument(text=value.encode())
        case Dimension(text):
            return Argument(size=text)
        case torch.dtype() if value in DTYPE_NAMES:
            return Argument(dtype=DTYPE_NAMES[value])
        case torch.device():
            return Argument(device=devices.name_of(value))
        case torch.layout() if value is torch.strided:
            return Argument(layout="strided")
        case torch.memory_format():
            return Argument(memory_format=str(value).removeprefix("torch."))
    raise _NotDataError


def _is_int64(value: object) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63
