"""From a kernel function to placed IR."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from npu_core import ir
from npu_core.chips import Chip
from npu_core.errors import NpuError, TooLargeError
from npu_pypto.errors import ParserError
from npu_pypto.tracing import cleanup
from npu_pypto.tracing.emitter import Emitter
from npu_pypto.tracing.source import Source
from npu_pypto.tracing.statements import execute_all
from npu_pypto.tracing.tracer import Frame, Tracer, Watcher
from npu_pypto.values.base import Value


@dataclass(frozen=True)
class Program:
    """A kernel function, with all that decides what it means."""

    source: Source
    outer_names: Mapping[str, Any]
    constants: Mapping[str, Value]
    chip: Chip
    auto_mutex: bool
    kept_globals: dict[str, Any]
    """Those of the kernel's module, as they were when it was defined."""
    watcher: Watcher | None = None


@dataclass(frozen=True)
class Traced:
    body: ir.Block
    workspaces: tuple[ir.Workspace, ...]
    conflicts: tuple[ParserError, ...]
    dense: frozenset[int]
    """The positions of the parameters that are accessed by their declared shape."""
    accesses: frozenset[tuple[int, ir.DType]]
    """The position of each parameter that is accessed, with each type that it is taken for."""
    warnings: tuple[str, ...]


def trace(
    program: Program, parameters: Mapping[str, Callable[[Emitter], Value]], names: ir.Names, block_dim: ir.Var
) -> Traced:
    """Walk the function once for each kind of core that it has a section for, or for vector cores if it has none.

    Code outside the sections runs on both kinds, and each has its own copy of the variables.
    """
    tracers: dict[ir.Unit, Tracer] = {}
    failures: dict[ir.Unit, NpuError] = {}
    sections: set[ir.Unit] = set()
    tile_names: dict[Hashable, str] = {}
    for unit in (ir.Unit.VECTOR, ir.Unit.CUBE):
        emitter = Emitter(ir.Builder(names), program.chip, unit, program.auto_mutex, tile_names)
        tracers[unit] = tracer = Tracer(
            emitter,
            Frame(program.source, program.outer_names),
            program.constants,
            program.kept_globals,
            program.watcher,
        )
        try:
            for name, make in parameters.items():
                tracer.bind(name, make(emitter))
            execute_all(tracer, program.source.body)
        except TooLargeError:
            raise
        except NpuError as error:
            # It counts only if the kernel turns out to run on this kind of core.
            failures[unit] = error
        sections |= tracer.sections
        if not failures and ir.Unit.CUBE not in sections:
            break

    units = [unit for unit in tracers if unit in (sections or {ir.Unit.VECTOR})]
    if errors := [failures[unit] for unit in units if unit in failures]:
        raise min(errors, key=_line_in_kernel)
    emitters = [tracers[unit].emitter for unit in reversed(units)]
    location = program.source.locate(program.source.body[0])
    scratch = {pointer: size for emitter in emitters for pointer, size in emitter.scratch.items()}
    return Traced(
        tuple(ir.Section(e.unit, cleanup.finish([e.prologue, *e.builder.body]), location=location) for e in emitters),
        tuple(ir.Workspace(pointer, block_dim * size) for pointer, size in scratch.items()),
        tuple(conflict for emitter in emitters for conflict in emitter.conflicts),
        frozenset(position for emitter in emitters for position in emitter.dense),
        frozenset(access for emitter in emitters for access in emitter.accesses),
        tuple({warning: None for emitter in emitters for warning in emitter.warnings}),
    )


def _line_in_kernel(error: NpuError) -> int:
    location = error.diagnostic.location
    return [*location.chain()][-1].line if location else 0
