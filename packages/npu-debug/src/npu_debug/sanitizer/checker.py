"""Runs one launch under the sanitizer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from npu_core import device, ir, ops, pipeline
from npu_core.base.tensor_memory import is_readable, span_in_bytes
from npu_core.diagnostics import Location, Related, Severity
from npu_core.errors import AICError
from npu_core.pipeline.formats import with_formats
from npu_core.sanitizing import EQUAL_STORES
from npu_core.simulator import Order, Simulation
from npu_debug import builds
from npu_debug.sanitizer import ledger, records, switches, unwritten
from npu_debug.sanitizer.findings import HINTS, Finding, fold, fold_barrier_warnings
from npu_debug.sanitizer.hints import spell_calls
from npu_debug.sanitizer.observer import Observation, Observer
from npu_debug.sanitizer.repetition import repetition
from npu_debug.sanitizer.scalar_flow import scalar_flows
from npu_debug.sanitizer.writers import BEGIN, END, Writers, WriteSite


@dataclass(frozen=True)
class Outcome:
    """What a sanitized launch came to."""

    findings: tuple[Finding, ...]
    """In the order of the kernel's statements. A fault comes last."""
    error: AICError | None
    """The fault that stopped it."""
    is_partial: bool = False
    """Whether the launch went past a limit on work, after which only bounds were checked."""


class _Output(NamedTuple):
    position: int
    name: str
    tensor: torch.Tensor
    ranges: npt.NDArray[np.int64]
    """Who wrote it, as `Writers.ranges` has it."""


def check(artifact: pipeline.Artifact, args: Sequence[Any], order: Order = Order.FREE) -> Outcome:
    """Launch a kernel on the simulator, sanitized. It reports nothing, and neither findings nor faults raise."""
    checker = Checker(builds.observable(artifact))
    return with_formats(artifact, lambda *packed: checker.run(packed, order))(*args)


class Checker:
    """A kernel that was built for the simulator in step mode, ready for sanitized launches."""

    def __init__(self, artifact: pipeline.Artifact) -> None:
        kernel = self._kernel = artifact.kernel
        self._options = artifact.options
        self._sites = artifact.sources.sites
        self._simulation = Simulation(artifact)
        self._check_overlaps = switches.PLACED_BY_USER in artifact.options.extras
        self._allows_equal_stores = EQUAL_STORES in artifact.options.extras
        self._repetition = repetition(kernel)
        self._flows = scalar_flows(kernel, self._sites)
        self._steps = tuple(WriteSite(kernel.name, site.op, site.location) for site in self._sites)
        is_asked = switches.WRITABLE in artifact.options.extras
        refusal = pipeline.chip_refusal(kernel, artifact.options) if is_asked else None
        self._refusals = [Finding.of(refusal)] if refusal else []
        written = ops.written_pointers(kernel)
        pointers = [at for at, param in enumerate(kernel.params) if isinstance(param, ir.Pointer)]
        self.outputs = {at: number for number, at in enumerate(pointers) if kernel.params[at].name in written}
        """For each argument that the kernel can write, by its position, its number among the pointers."""
        write_only = ops.write_only_pointers(kernel)
        self._inputs = {at: number for number, at in enumerate(pointers) if kernel.params[at].name not in write_only}

    def run(self, args: Sequence[Any], order: Order = Order.FREE, most_work: int = 0) -> Outcome:
        """With a `most_work` of zero there is no limit."""
        error = None
        device.synchronize()  # The tensors are read here, and an earlier kernel's fault is no finding of this one.
        tensors = {at: arg for at, arg in enumerate(args) if isinstance(arg, torch.Tensor)}
        inputs = {number: tensors[at] for at, number in self._inputs.items() if at in tensors}
        suspects = {number: found for number, tensor in inputs.items() if (found := unwritten.suspect(tensor))}
        earlier = {at: unwritten.written_so_far(tensors[at]) for at in self.outputs if at in tensors}
        with Observer(self._check_overlaps, self._repetition, self._flows, suspects, most_work) as observer:
            observer.set_chip(self._options.chip)
            if self._allows_equal_stores:
                observer.allow_equal_stores()
            try:
                with ledger.ignoring_diagnostics():
                    self._simulation.run(args, observer.address, order)
            except AICError as fault:
                error = fault
            observations, is_partial = list(observer.observations()), observer.is_partial
            outputs = [] if is_partial else list(self._written(observer, args))
        if self._allows_equal_stores:
            observations = _without_incidental_warnings(observations)
        elif error is None:  # A launch that was stopped may not have come to the rest of its outputs.
            results = [output for output in outputs if output.position not in self._inputs]
            observations = [_escalate_partial_writes(seen, results) for seen in observations]
        observations.sort(key=lambda seen: (seen.site, seen.kind, seen.other_site, seen.severity))
        findings = fold_barrier_warnings(fold(map(self._finding, observations)))
        findings = [*self._refusals, *findings]
        if self._kernel.level is not ir.Level.REFERENCE:  # Such a kernel tells an observer nothing.
            for position, name, tensor, ranges in outputs:
                if error is None and (before := earlier[position]) is not None:
                    unwritten.note_launch(tensor, before, ranges[:, [BEGIN, END]])
                layout = tuple(tensor.shape), tensor.stride(), tensor.element_size()
                records.remember(tensor, Writers(self._kernel.name, name, *layout, ranges, self._steps))
        return Outcome((*findings, *([self._fault(error)] if error else ())), error, is_partial)

    def _written(self, observer: Observer, args: Sequence[Any]) -> Iterator[_Output]:
        for position, pointer in self.outputs.items():
            tensor = args[position]
            if tensor is not None and tensor.numel() and is_readable(tensor):
                ranges = observer.written_ranges(pointer, span_in_bytes(tensor))
                yield _Output(position, self._kernel.params[position].name, tensor, ranges)

    def _finding(self, seen: Observation) -> Finding:
        other = self._location(seen.other_site) if seen.other_site >= 0 else None
        related = (Related(seen.related, other),) if other else ()
        own_hint = self._options.hint_for(seen.kind, Severity(seen.severity))
        hint = own_hint or spell_calls(seen.hint or HINTS.get(seen.kind, ""), self._options)
        return Finding(
            seen.kind, seen.message, Severity(seen.severity), hint, self._location(seen.site), related, seen.hits
        )

    def _location(self, site: int) -> Location | None:
        return self._sites[site].location or self._kernel.location

    def _fault(self, error: AICError) -> Finding:
        diagnostic = error.diagnostic
        there = [site for site in self._sites if site.location == diagnostic.location and site.pipe == error.pipe]
        waits = [site.statement for site in there if site.op == "wait_flag"]
        flags = {"{src} {dst}".format_map(dict(wait.attributes)) for wait in waits if isinstance(wait, ir.Call)}
        if diagnostic.kind != "DEADLOCK" or not flags:
            return Finding.of(diagnostic)
        hint = HINTS["SYNC_UNPAIRED_DST"]
        if len(flags) == 1:
            hint = f"set it first with <set_flag {flags.pop()}>, or remove this wait"
        return Finding.of(diagnostic, kind="SYNC_UNPAIRED_DST", hint=spell_calls(hint, self._options))


def _without_incidental_warnings(observations: list[Observation]) -> list[Observation]:
    """Where cores race, whether some of their stores are equal depends on the order in which they ran."""
    if not any((seen.kind, seen.severity) == ("CORE_RACE", Severity.ERROR) for seen in observations):
        return observations
    return [seen for seen in observations if (seen.kind, seen.severity) != ("CORE_RACE", Severity.WARNING)]


def _escalate_partial_writes(seen: Observation, outputs: Sequence[_Output]) -> Observation:
    """Cores that repeat each other only waste time, unless they leave out the parts that were meant for them."""
    if (seen.kind, seen.severity) != ("CORE_RACE", Severity.WARNING):
        return seen
    for _, name, tensor, ranges in outputs:
        if 0 < (ranges[:, END] - ranges[:, BEGIN]).sum() < min(tensor.nbytes, span_in_bytes(tensor)):
            message = f"{seen.message}, and none writes the rest of `{name}`"
            return seen._replace(severity=Severity.ERROR, message=message)
    return seen
