"""The check that is on by default: a kernel's first launch with each set of sizes runs under the sanitizer."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch

from npu_core import ir, pipeline
from npu_core.base.logs import log
from npu_core.diagnostics import Severity
from npu_core.simulator import Simulation
from npu_debug.sanitizer import exit_code, ledger, switches
from npu_debug.sanitizer.checker import Checker
from npu_debug.sanitizer.findings import Finding
from npu_debug.sanitizer.printer import Printer

MOST_SIZES = 8
"""How many sets of sizes of one kernel are checked."""
MOST_WORK = 1 << 21
"""How much of one launch is checked. An instruction counts as one, and as one more for each 2,048 elements."""


class FirstLaunches:
    def __init__(self, artifact: pipeline.Artifact) -> None:
        self._artifact, self._checker = artifact, Checker(artifact)
        self._name, self._printer = artifact.kernel.name, Printer(artifact.kernel.name)
        self._size_positions = _size_positions(artifact.kernel)
        self._errors: dict[Hashable, list[Finding]] = {}
        """For each set of sizes that was checked, its errors."""
        self._has_skipped = self._has_cut = False

    def launch(self, *args: Any) -> None:
        sizes = self._sizes(args)
        errors = self._errors.get(sizes)
        if errors is None and len(self._errors) < MOST_SIZES:
            self._check(sizes, args)
            return
        if errors:
            exit_code.fail_again(errors)
        elif errors is None and not self._has_skipped:
            self._has_skipped = True
            self._say_unchecked(f"for sizes beyond its first {MOST_SIZES} sets")
        self._unchecked(*args)

    def _sizes(self, args: Sequence[Any]) -> Hashable:
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        shapes = [tensor.shape for tensor in tensors]
        # A launch that works in place can race where one with separate tensors does not.
        storages = [id(tensor.untyped_storage()) for tensor in tensors if tensor.layout is torch.strided]
        # The launch refuses arguments that are missing, or are no numbers.
        numbers = [args[at] for at in self._size_positions if at < len(args) and isinstance(args[at], Hashable)]
        return *shapes, *numbers, *map(storages.index, storages)

    def _check(self, sizes: Hashable, args: Sequence[Any]) -> None:
        outcome = self._checker.run(args, most_work=MOST_WORK)
        ledger.add(outcome.findings)
        # The simulator has announced its own fault, which the script may catch.
        findings = outcome.findings[:-1] if outcome.error else outcome.findings
        ledger.announce(findings)
        self._printer.show(findings)
        if errors := [finding for finding in findings if finding.severity is Severity.ERROR]:
            exit_code.fail(errors)
        if outcome.error:
            raise outcome.error
        self._errors[sizes] = errors
        if outcome.is_partial and not self._has_cut:
            self._has_cut = True
            self._say_unchecked("for races and undefined values in the later part of a long launch")

    def _say_unchecked(self, what: str) -> None:
        log.warning(f"Kernel `{self._name}` was not checked {what}. `npu run --sanitize` checks everything.")

    @functools.cached_property
    def _unchecked(self) -> pipeline.Launcher:
        """It is built at the first launch that needs it, so a kernel that is launched once is compiled once."""
        artifact = self._artifact
        if artifact.options.extras[switches.CHECKED] == "fast":
            artifact = pipeline.compile_lowered(artifact.kernel, replace(artifact.options, mode="fast"))
        return Simulation(artifact).launch


def _size_positions(kernel: ir.Kernel) -> list[int]:
    """The scalar parameters from which `block_dim` and the tensors' shapes and strides are worked out."""
    layouts = tuple((tensor.shape, tensor.strides) for tensor in ir.find(kernel.body, ir.Tensor))
    needed = set(ir.find((kernel.block_dim, layouts), ir.Var))
    for step in reversed((*kernel.tiling, *ir.walk(kernel.body))):
        if isinstance(step, ir.Assign) and step.target in needed:
            needed.update(ir.find(step.value, ir.Var))
    return [position for position, param in enumerate(kernel.params) if param in needed]
