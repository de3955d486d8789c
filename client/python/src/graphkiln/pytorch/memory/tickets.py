"""Autograd saves a fixed list for a graph, whichever plan runs. So a plan's tensors go into padded slots, and
one more tensor, the ticket, names the plan and has what else it saved. Hooks may copy that like any other."""

import json
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from graphkiln.pytorch.memory.ledger import Call
from graphkiln.pytorch.memory.plans import Plan, Plans

_objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # Such as process groups.


def _unchecked_in(graph: Plans, plan: Plan) -> set[int]:
    """Positions among what the plan saves."""
    names, executable = graph.terms.unchecked, plan.executable
    saved = executable.backward.arguments[: executable.saved_count] if names else ()
    return {at for at, each in enumerate(saved) if executable.variables[each].name in names}


def pack(call: Call, saved: Sequence[Any]) -> list[Tensor]:
    """The ticket, the slots that autograd checks for writes, and those that it does not."""
    terms, is_unchecked = call.graph.terms, _unchecked_in(call.graph, call.plan)
    checked, unchecked, others = list[Tensor](), list[Tensor](), dict[int, Any]()
    for at, value in enumerate(saved):
        if isinstance(value, Tensor):
            (unchecked if at in is_unchecked else checked).append(value)
        elif value is None or isinstance(value, int | float):
            others[at] = value
        else:
            others[at], _objects[id(value)] = [id(value)], value
            call.objects.append(value)
    text = json.dumps([call.plan.number, list(others.items())])
    ticket = torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu")
    blank = ticket.new_empty(0)
    checked += [blank] * (terms.checked_slots - len(checked))
    return [ticket, *checked, *unchecked, *[blank] * (len(terms.unchecked) - len(unchecked))]


def unpack(graph: Plans, arguments: list[Any]) -> Plan:
    """Turns the ticket and the slots at the start of `arguments` into what the plan saved."""
    number, pairs = json.loads(bytes(arguments[0].tolist()))
    plan, others, end = graph.all[int(number)], dict(pairs), 1 + graph.terms.checked_slots
    checked, unchecked, is_unchecked = (
        iter(arguments[1:end]),
        iter(arguments[end:]),
        _unchecked_in(graph, plan),
    )

    def saved(at: int) -> Any:
        if at not in others:
            return next(unchecked if at in is_unchecked else checked)
        return _objects[others[at][0]] if isinstance(others[at], list) else others[at]

    arguments[: end + len(graph.terms.unchecked)] = list(map(saved, range(plan.executable.saved_count)))
    return plan
