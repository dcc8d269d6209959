"""Writes the statements of a reference kernel, whose threads have been split, as C++."""

from __future__ import annotations

import contextlib
import math
from pathlib import Path

from npu_core import ir, ops
from npu_core.analysis.outline import Step
from npu_core.ops import cpp
from npu_core.pipeline import Options
from npu_core.targets.sim.body import Body
from npu_core.targets.sim.fusion import Plan
from npu_core.targets.sim.parts import Part
from npu_core.targets.sim.reference.elements import Elements

_HEADER = Path(__file__).with_name("reference.h")
_ALIGNMENT = 64
_SHORT_LOOP = 1 << 16
"""An innermost loop up to this length need not poll for the time-out."""


class ReferenceBody(Body):
    _spell: Elements

    def __init__(self, spell: Elements, ranges: ir.Ranges, options: Options) -> None:
        super().__init__(spell, Plan(), ranges, options)
        self.headers[_HEADER] = None
        self._grids: dict[ir.Node, str] = {}
        """The declaration of each tensor and buffer."""
        self._arena_bytes = 0

    def declarations(self) -> list[str]:
        lines = [self._grid(base) for base in list(self._spell.memories)]
        arena = f"char* const {self._arena()} = npu::poisoned(core, {self._arena_bytes});"
        return [arena, *lines] if self._arena_bytes else lines

    def _part_declarations(self, part: Part) -> list[str]:
        """A part declares its memories again, so that the compiler knows their shapes and can drop checks."""
        nodes = ir.find(tuple(step.statement for step in part.steps), ir.Node)
        bases = dict.fromkeys(node for node in nodes if isinstance(node, ir.Tensor | ir.Buffer))
        grids = [self._grid(base) for base in bases if base in self._spell.memories]
        return [*super()._part_declarations(part), *grids]

    def _arena(self) -> str:
        return self._spell.names.of(ir.Buffer, "buffers")

    def _grid(self, base: ir.Tensor | ir.Buffer) -> str:
        if base in self._grids:
            return self._grids[base]
        spell = self._spell
        site = spell.site = spell.memories[base]
        if isinstance(base, ir.Buffer):
            layout = ir.Tensor.dense(ir.Pointer(base.name, base.dtype), base.shape)
            start, placing = f"{self._arena()} + {self._arena_bytes}", ""
            self._arena_bytes += ir.round_up(base.dtype.bytes_for(math.prod(base.shape)), _ALIGNMENT)
        else:
            layout, start = base, "nullptr"
            use = f"npu::Use::{'write' if base.pointer.name in spell.written else 'read'}"
            placing = f".in(core, {site}, {spell.pointers.index(base.pointer)}, {spell(base.offset)}, {use})"
        axes = zip(layout.shape, layout.strides, strict=True)
        sides = ", ".join("{{{}, {}}}".format(*(spell(ir.cast(x, ir.INDEX)) for x in axis)) for axis in axes)
        fields = f"{cpp.string(base.name)}, npu::Space::{base.space}, {start}, {{{sides or '{1, 0}'}}}"
        kind = f"npu::Grid<{cpp.lane_type(base.dtype)}, {max(base.rank, 1)}>"
        self._grids[base] = f"const auto {spell.memory(base)} = {kind}{{{fields}}}{placing};"
        return self._grids[base]

    def _instruction(self, step: Step, bound: ops.Bound, site: int) -> None:
        # An observer is told nothing: it would see these accesses without those by element.
        self._unfused(step, bound, site)
        self._declared = {}

    def _statement(self, step: Step, site: int) -> None:
        spell = self._spell
        match step.statement:
            case ir.Parallel(axes):
                self._loops(step, axes, site)
            case ir.Store(ir.Tensor() | ir.Buffer() as base, indices, value, mask, True):
                self._atomic(ir.Atomic("add", base, indices, value, mask))
            case ir.Store(ir.Tensor() | ir.Buffer() as base, indices, value, mask):
                self._write_masked(mask, f"{spell.memory(base)}.store({spell.place(indices)}, {spell(value)});")
            case ir.Store(base, indices, value, mask, atomic):
                element = ir.Element(base, indices)
                self._write_masked(mask, f"{spell(element)} = {spell(element + value if atomic else value)};")
            case ir.Atomic() as atomic:
                self._atomic(atomic)
            case _:
                super()._statement(step, site)

    def _write_masked(self, mask: ir.Expr | None, line: str) -> None:
        self.out.add(line if mask is None else f"if ({self._spell(mask)}) {line}")

    def _loops(self, step: Step, axes: tuple[ir.Axis, ...], site: int) -> None:
        spell = self._spell
        with contextlib.ExitStack() as nest:
            for axis in axes:
                counter, end = (spell.names.fresh(f"{stem}_{axis.var.name}") for stem in ("next", "end"))
                head = f"for (int64 {counter} = 0, {end} = {spell(axis.extent)}; {counter} < {end}; ++{counter})"
                nest.enter_context(self.out.braces(head))
                self.out.add(f"{spell(axis.var)} = {counter};")
                if axis is not axes[-1] or axis.capacity > _SHORT_LOOP:
                    self.out.add(f"core.poll({site});")
            self.write(step.blocks[0])

    def _atomic(self, atomic: ir.Atomic) -> None:
        spell, base = self._spell, atomic.base
        held, given = (ir.Var(f"atomic {role}", base.dtype) for role in ("held", "given"))
        kind = cpp.scalar_type(base.dtype)
        combine = (
            f"[]({kind} {spell(held)}, {kind} {spell(given)}) {{ return {spell(ir.apply(atomic.op, held, given))}; }}"
        )
        call = f"{spell.memory(base)}.atomic({spell.place(atomic.indices)}, {spell(atomic.value)}, {combine})"
        if atomic.result is None:
            self._write_masked(atomic.mask, f"{call};")
        else:
            masked = call if atomic.mask is None else f"({spell(atomic.mask)}) ? {call} : 0"
            self.out.add(f"{spell(atomic.result)} = {masked};")
