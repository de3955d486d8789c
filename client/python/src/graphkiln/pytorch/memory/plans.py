"""The plans of one graph under a budget. It starts with a lean one, and asks the server for more as steps
show what would fit. Any plan runs at any size, so none of this involves Dynamo."""

import functools
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from graphkiln.client import Client
from graphkiln.errors import Error
from graphkiln.pytorch.audit import Effects
from graphkiln.pytorch.compiler import Compiled, checked, log_response
from graphkiln.pytorch.halves import Run
from graphkiln.pytorch.loader import load
from graphkiln.pytorch.memory.footprint import Needs, SizeReader, Sizes, needs_at
from graphkiln.pytorch.options import Options
from graphkiln.pytorch.ranks.job import current_job
from graphkiln.v1.compiler_pb2 import CompileRequest
from graphkiln.v1.executable_pb2 import Executable, HalfBytes

_log = logging.getLogger("graphkiln")
_MOST_PLANS, _MOST_PLANS_FOR_SPEED = 32, 16
_WORTHWHILE = 0.025  # The share of a graph's time that a new plan must promise to gain.
_SECONDS_OF_REST = 120  # For a server that has failed.
_resting_until: dict[str | None, float] = {}


@dataclass
class Terms:
    """What only the trace can tell of a graph."""

    source: str
    device: torch.device
    is_followed: bool  # By a graph break.
    reserved: int
    declared: dict[str, int]  # The bounds of symbols.
    effects: Effects
    checked_slots: int = 0  # For saved tensors that autograd checks for writes.
    unchecked: list[str] = field(default_factory=list)  # The names of those that it does not.
    page: str = ""  # Of the report.


class Plan:
    def __init__(self, compiled: Compiled, number: int, terms: Terms) -> None:
        self.compiled, self.executable, self.number = compiled, compiled.program.executable, number
        self.names = [bound.symbol for bound in compiled.request.options.bounds]
        self.bounds = tuple(bound.most for bound in compiled.request.options.bounds)
        self.runs: dict[str, Run] = {}
        self.is_logged = self.is_reported = False
        self._is_on_cpu = terms.device.type == "cpu"
        self.needs = functools.lru_cache(maxsize=1024)(self._needs)

    @property
    def recomputed_share(self) -> float:
        footprint = self.executable.footprint
        return footprint.recomputation_nanoseconds / max(footprint.nanoseconds, 1)

    def _needs(self, sizes: Sizes) -> Needs:
        return needs_at(self.executable, dict(zip(self.names, sizes, strict=True)), self._is_on_cpu)


class Option(NamedTuple):
    """A plan, or else an offer: one that the server could make, whose needs are an estimate."""

    needs: Needs
    plan: Plan | None = None
    offer: int = 0


class Plans:
    def __init__(
        self,
        compiles: Sequence[Compiled],
        terms: Terms,
        options: Options,
        vet: Callable[[Executable], None] = lambda _: None,
        is_stored: bool = False,
    ) -> None:
        """`vet` refuses an executable that a stored request has no right to give."""
        self.terms, self.options, self._vet = terms, options, vet
        self.all = [Plan(each, number, terms) for number, each in enumerate(compiles)]
        for plan in self.all:
            plan.is_logged = is_stored
        self.first = self.all[0]
        self.reader = SizeReader(self.first.executable, self.first.names)
        self.courses: dict[bool, list[Any]] = {}  # Of the steps that start with this graph.
        self.hooked_steps = 0  # Those among them that leave no course.
        # As for a GAN's generator, other graphs' backward passes and then new forward passes precede its own.
        self.returns_late = False
        self.steady: dict[Sizes, Plan] = {}  # For calls whose saved tensors go through hooks.
        self._offers = dict(enumerate(self.first.executable.footprint.offers))
        self._squeezed: set[tuple[Sizes, bool]] = set()
        self._has_run: set[str] = set()
        self._on_page = self.first

    def sizes_of(self, symbols: Mapping[str, int]) -> Sizes:
        return self.reader.sizes(symbols, self.first.bounds) if self.first.bounds else ()

    def volume(self, sizes: Sizes) -> int:
        return self.first.needs(sizes).volume

    def leanest(self, sizes: Sizes, fits: Callable[[Needs], bool]) -> Plan:
        """Of those that fit, if any does."""
        fitting = [each for each in self.all if fits(each.needs(sizes))]
        if fitting and not self.first.executable.HasField("backward"):
            return fitting[0]  # It leaves nothing behind, and the first is the fastest.
        return min(fitting or self.all, key=lambda each: each.needs(sizes).bulk)

    def find_fitting(self, sizes: Sizes, fits: Callable[[Needs], bool]) -> bool:
        for may_drop_kernels in (False, True):
            if any(fits(each.needs(sizes)) for each in self.all):
                return True
            self.squeeze(sizes, may_drop_kernels)
        return any(fits(each.needs(sizes)) for each in self.all)

    def lowest_peak(self, sizes: Sizes) -> int:
        return min(each.needs(sizes).peak(self.terms.is_followed) for each in self.all)

    def menu(self, sizes: Sizes, has_offers: bool) -> list[Option]:
        footprint = self.first.executable.footprint
        then, now = self.first.needs(self.first.bounds), self.first.needs(sizes)
        growth = now.volume / then.volume
        whole = footprint.nanoseconds * growth
        menu = [
            Option(each.needs(sizes)._replace(nanoseconds=whole * each.recomputed_share), each)
            for each in self.all
        ]
        if not (has_offers and len(self.all) < _MOST_PLANS_FOR_SPEED and self._can_ask()):
            return menu
        for number, offer in self._offers.items():
            saved = int(offer.bytes.saved * growth)
            forward = now.forward + int((offer.bytes.forward - then.forward) * growth)
            more = offer.bytes.backward + then.uncounted_tangents - then.freeing
            freeing = now.freeing + int(more * growth)
            backward = freeing - now.uncounted_tangents
            estimate = now._replace(forward=forward, saved=saved, backward=backward, freeing=freeing)
            nanoseconds = offer.recomputation_nanoseconds * growth + _WORTHWHILE * whole
            estimate = estimate._replace(retaining=backward + saved, nanoseconds=nanoseconds)
            menu.append(Option(estimate, offer=number))
        return menu

    def take_offer(self, offer: int, sizes: Sizes, limits: Needs) -> None:
        """Each is taken once, whatever comes of it."""
        if self._offers.pop(offer, None) is not None:
            self.ask(sizes, limits)

    def squeeze(self, sizes: Sizes, may_drop_kernels: bool) -> None:
        """Asks for the very leanest plan at these sizes, unless it has already."""
        has_kernels = bool(self.first.compiled.request.options.kernel_target)
        if (sizes, may_drop_kernels) in self._squeezed or (may_drop_kernels and not has_kernels):
            return
        if self.ask(sizes, Needs(0, 0, 0), has_kernels=not may_drop_kernels):
            self._squeezed.add((sizes, may_drop_kernels))

    def ask(self, sizes: Sizes, limits: Needs, has_kernels: bool = True) -> bool:
        """Gives whether the server answered."""
        if not self._can_ask():
            return False
        request = CompileRequest()
        request.CopyFrom(self.first.compiled.request)
        options, job = request.options, current_job()
        request.module, request.name, request.include_order = job.id, job.rank_name, True
        forward, saved, backward = (max(each, 0) for each in limits[:3])
        options.half_limits.CopyFrom(HalfBytes(forward=forward, saved=saved, backward=backward))
        options.is_quick, options.kernel_target = False, options.kernel_target if has_kernels else ""
        for bound, size in zip(options.bounds, sizes, strict=True):
            bound.most = size
        try:
            response = Client(**self.options.client).send(request)
            compiled = checked(request, response, self.terms.effects, self.first.compiled.program.slots)
        except Error as error:
            _resting_until[self.options.client.get("server")] = time.monotonic() + _SECONDS_OF_REST
            _log.warning("graphkiln: the step goes on with the plans that it has: %s", error)
            return False
        self._vet(compiled.program.executable)
        plan = Plan(compiled, len(self.all), self.terms)
        if not self.terms.checked_slots or plan.executable.saved_count <= self.terms.checked_slots:
            self.all.append(plan)
        return True

    def run(self, plan: Plan, half: str) -> Run:
        if half not in plan.runs:
            # Other ranks may stay with their plans, and so would not report this one's collectives.
            plan.runs[half] = load(
                plan.compiled.program, half, self.options, is_checked=half in self._has_run
            )
            self._has_run.add(half)
        return plan.runs[half]

    def log(self, plan: Plan, peak: int) -> None:
        """`peak` replaces the server's figure, which knows neither the sizes nor what the job holds."""
        if plan.is_logged:
            return
        plan.is_logged, plan.compiled.response.result.plan.summary.peak_bytes = True, peak
        if self.first.executable.kernel_target and not plan.executable.kernel_target:
            _log.warning(
                "graphkiln: no op is fused, since only a plan without kernels fits the memory_budget"
            )
        log_response(plan.executable.name, plan.compiled.response, self.options)

    def write_page(self, plan: Plan) -> None:
        if plan is not self._on_page:
            self._on_page = plan
            Client(**self.options.client).report(plan.compiled.request, self.terms.page)

    @property
    def was_squeezed(self) -> bool:
        return bool(self._squeezed)

    def _can_ask(self) -> bool:
        """A function that was saved ahead of time has no graph."""
        is_resting = time.monotonic() < _resting_until.get(self.options.client.get("server"), 0)
        return (
            self.first.compiled.request.HasField("graph") and not is_resting and len(self.all) < _MOST_PLANS
        )
