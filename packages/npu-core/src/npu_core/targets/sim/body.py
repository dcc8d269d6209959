"""Writes the statements of a kernel as the body of its C++ function."""

from __future__ import annotations

from pathlib import Path

from npu_core import ir, ops
from npu_core.analysis.outline import Step, Use, flatten, inputs_of
from npu_core.chips import MAX_VECTOR_LOOP_ITERATIONS, Pipe
from npu_core.ops import cpp
from npu_core.pipeline import Options, Site
from npu_core.targets.sim.deferring import cube_spaces
from npu_core.targets.sim.fusion import Plan
from npu_core.targets.sim.loops import FusedLoop
from npu_core.targets.sim.parts import Part, plan_parts
from npu_core.targets.sim.scalars import Scalars, fill_in, type_words
from npu_core.targets.sim.short_rows import ShortRowsLoop
from npu_core.targets.statements import write_plain


class Body:
    """After `write_kernel`, holds the text and what it needs: loop functions, headers and the table of sites."""

    def __init__(self, spell: Scalars, plan: Plan, ranges: ir.Ranges, options: Options) -> None:
        self.out = cpp.Writer(depth=1)
        self.functions: dict[str, str] = {}
        """The name of each loop, by its definition."""
        self.headers: dict[Path, None] = {}
        self.sites: list[tuple[Site, ops.Bound | None]] = []
        self.announces_variables = False
        """Whether each assignment is reported to observers."""
        self._spell, self._plan, self._ranges, self._options = spell, plan, ranges, options
        self._loop: FusedLoop | None = None
        self._group_changes: set[ir.Var | ir.Array] = set()
        self._declared: dict[tuple[ir.Window, bool], str] = {}
        """Windows that are in scope and whose variables have not changed, each with whether it is written in GM."""
        self._hoisted: dict[ir.Window, str] = {}
        """Windows that last for the whole of the vector function that is being written."""
        self._forwarded: dict[Step, str] = {}
        self._last_comment = ""
        self._parts: dict[Step, Part] = {}
        self._prologue: list[str] = []
        self._kept_count = 0
        """How many forwarded windows are kept in an array, since a later part may read them."""

    def enter(self, statement: ir.Statement, bound: ops.Bound | None = None) -> int:
        """Give a statement its site."""
        op = bound.call.op if bound else type(statement).__name__.lower()
        self.sites.append((Site(op, bound.pipe if bound else Pipe.S, statement.location, statement), bound))
        self._spell.site = len(self.sites) - 1
        return self._spell.site

    def write_kernel(self, steps: list[Step], prologue: list[str]) -> None:
        """`prologue` has the lines that each function starts with."""
        self._parts, self._prologue = plan_parts(steps, self._plan), prologue
        self.write(steps)

    def write(self, steps: list[Step]) -> None:
        self._declared = {}
        position = 0
        while position < len(steps):
            if part := self._parts.get(steps[position]):
                self._part(part)
            else:
                self._step(steps[position])
            position += len(part.steps) if part else 1

    def declarations(self) -> list[str]:
        """The lines that come before the text."""
        return [f"npu::Window {self._kept_windows()}[{self._kept_count}];"] if self._kept_count else []

    def _kept_windows(self) -> str:
        return self._spell.names.of(Part, "forwarded")

    def _part_declarations(self, part: Part) -> list[str]:
        """The lines that come before the text of a part, once that is written."""
        own = (f"{cpp.scalar_type(var.dtype)} {self._spell(var)}{{}};" for var in part.own_variables)
        return [*self._prologue, *own]

    def _part(self, part: Part) -> None:
        with self.out.braces("[&]() NPU_APART", "();"):
            start = len(self.out.lines)
            for step in part.steps:
                self._step(step)
            self.out.insert(start, *self._part_declarations(part))
        self._declared = {}

    def _step(self, step: Step) -> None:
        site = self.enter(step.statement, step.bound)
        self._comment(step)
        if step.bound is None:
            self._statement(step, site)
        else:
            if step.bound.instruction.header is not None:
                self.headers[step.bound.instruction.header] = None
            self._instruction(step, step.bound, site)
        if step.changes or step.blocks:
            self._declared = {}

    def _comment(self, step: Step) -> None:
        location = step.statement.location
        if location is not None and self._options.source_comments:
            text = cpp.comment(f"{Path(location.file).name}:{location.line}")
            if text != self._last_comment:
                if self.out.lines and self.out.lines[-1].strip() == self._last_comment:
                    self.out.lines.pop()
                self.out.add(text)
            self._last_comment = text

    def _statement(self, step: Step, site: int) -> None:
        out, spell = self.out, self._spell
        match step.statement:
            case ir.For(var, start, stop, stride) as loop:
                if any(isinstance(outer.statement, ir.VectorFunction) for outer in step.enclosing()):
                    self._check_iteration_count(loop, site)
                counter = spell.names.fresh(f"next_{var.name}")
                bounds = ", ".join(map(spell, (start, stop, stride)))
                with out.braces(f"for (int64 {counter} : npu::range({site}, {bounds}))"):
                    out.add(f"{spell(var)} = {counter};", f"core.poll({site});")
                    self.write(step.blocks[0])
            case ir.While(condition):
                with out.braces(f"while ({spell(condition)})"):
                    out.add(f"core.spin({site});")
                    self.write(step.blocks[0])
            case ir.Section(unit):
                with out.braces(f"if (core.unit == npu::Unit::{unit})"):
                    self.write(step.blocks[0])
            case ir.VectorFunction():
                with out.braces():
                    self._vector_function(step, site)
            case ir.Threads(var, count, body):
                with out.braces(f"for ({spell(var)} = 0; {spell(var)} < {count}; ++{spell(var)})"):
                    out.add(*sorted(f"{spell(own)} = {{}};" for own in ir.assigned(body)))
                    self._announce_thread(site, spell(var))
                    self.write(step.blocks[0])
                self._announce_thread(site)
            case _:
                write_plain(step, out, spell, self.write)
                if self.announces_variables and isinstance(step.statement, ir.Assign):
                    out.add(f"core.assigned({site});")

    def _check_iteration_count(self, loop: ir.For, site: int) -> None:
        """A chip counts the iterations of a vector function's loop in 16 bits, and would silently run fewer."""
        if not (stride := ir.static(loop.step)):
            return
        distance = loop.stop - loop.start if stride > 0 else loop.start - loop.stop
        most = MAX_VECTOR_LOOP_ITERATIONS * abs(stride)
        if self._ranges.bounds(distance)[1] > most:
            message = f"a loop of a vector function has at most {MAX_VECTOR_LOOP_ITERATIONS} turns"
            fault = f'core.fault({site}, "TRAP", "{message}")'
            self.out.add(f"if ({self._spell(distance)} > {cpp.literal(most)}) {fault};")

    def _vector_function(self, step: Step, site: int) -> None:
        registers = dict.fromkeys(map(self._spell.register, ir.find(step.statement, ir.Register)))
        self.out.add(*(f"npu::Register {name};" for name in registers))
        uses = (use for inner in flatten(step.blocks[0]) for use in inner.uses if use.is_addressed)
        self._hoisted = {
            use.window: self._window(use) for use in uses if step.changes.isdisjoint(inputs_of(use.window))
        }
        self.write(step.blocks[0])
        self._hoisted = {}
        self._announce_thread(site)

    def _announce_thread(self, site: int, thread: str = "npu::kFence") -> None:
        if self._options.mode == "step":
            self.out.add(f"core.strand({site}, {thread});")

    def _instruction(self, step: Step, bound: ops.Bound, site: int) -> None:
        if step in self._plan.forwarding.skipped:
            self._check_bounds(step.uses[0])
            self._forwarded[step] = self._kept(self._window(step.uses[1]))
            return
        if step in self._plan.deferred:
            self._copy_later(step, bound, site)
            return
        if self._plan.deferred and step.op != "matmul":
            self._settle(step)
        if self._options.mode == "step" and bound.instruction.ordering is ops.Ordering.NONE:
            self._announce(step, site)
            if self._options.is_dry_run and step.uses:
                return
        group = self._plan.groups.get(step)
        if group is None:
            self._unfused(step, bound, site)
            return
        if self._loop is None:
            span = step.siblings[step.position : group.members[-1].position]
            self._group_changes = {changed for other in span for changed in other.changes}
            self._loop = (ShortRowsLoop if group.has_short_rows else FusedLoop)(group, self._window, self._snapshot)
        loop = self._loop
        loop.add(step)
        for use in step.uses:
            if use.source is None:
                self._check_bounds(use)
        if step is group.members[-1]:
            names = dict.fromkeys(member.op for member in group.members if member.op)
            definition = loop.definition()
            if definition not in self.functions:
                self.functions[definition] = self._spell.names.fresh("_".join([*list(names)[:5], "loop"]))
            self.out.add(f"{self.functions[definition]}({', '.join(['core', *loop.arguments])});")
            self._loop = None

    def _copy_later(self, step: Step, bound: ops.Bound, site: int) -> None:
        target, source, *padding = map(self._window, step.uses)
        later = f"npu::copy_later(core, {target}, {source});"
        if not padding:
            self.out.add(later)
            return
        self.out.add(f"if ({padding[0]}.empty()) {later}")
        with self.out.braces("else"):
            self._settle(step)
            self._unfused(step, bound, site)

    def _settle(self, step: Step) -> None:
        self.out.add(*(f"npu::settle(core, npu::Space::{space.name.lower()});" for space in cube_spaces(step)))

    def _unfused(self, step: Step, bound: ops.Bound, site: int) -> None:
        meaning = bound.instruction.meaning
        if isinstance(meaning, ops.Copy):
            source = "$src.transposed()" if meaning.transposed else "$src"
            code: ops.Code = meaning.unless(bound) or f"npu::copy($dst, {source})"
        else:
            assert isinstance(meaning, ops.Native), "the verifier refuses instructions without a meaning"
            code = meaning.code
            if meaning.definition and meaning.definition not in self._spell.definitions:
                self._spell.definitions.append(meaning.definition)
        windows = {id(use.argument): self._window(use) for use in step.uses}
        windows |= {id(a): self._spell.register(a.value) for a in bound.arguments if isinstance(a.value, ir.Register)}
        words = type_words(bound) | {"site": str(site)}
        for port in bound.instruction.ports:
            given = [
                self._spell(argument.value) if isinstance(argument.value, ir.Expr) else windows[id(argument)]
                for argument in bound.arguments
                if argument.port is port
            ]
            words[port.name] = ", ".join(given) if given or port.variadic else "nullptr"
        result = "" if bound.call.result is None else f"{self._spell(bound.call.result)} = "
        self.out.add(f"{result}{fill_in(code, bound, words)};")

    def _announce(self, step: Step, site: int) -> None:
        operands = []
        for use in (use for use in step.uses if not use.is_addressed):
            port, value = cpp.string(use.argument.port.name), use.argument.value
            axis = value.axis if isinstance(value, ir.Broadcast) else -1
            operands.append(f"{{{port}, npu::Use::{use.argument.access}, {axis}, &{self._window(use)}}}")
        arguments = f"{{{', '.join(operands)}}}" if operands else "nullptr, 0"
        self.out.add(f"core.step({site}, {arguments});")

    def _window(self, use: Use) -> str:
        if (origin := self._plan.forwarding.origins.get(use)) is not None:
            if use.source is not None:
                return self._forwarded[origin]
            part = use.window
            assert isinstance(part, ir.Tile)
            place = ", ".join(map(self._spell, (part.row, part.col, *part.shape)))
            return f"npu::part_of({self._forwarded[origin]}, {place})"
        if use.window in self._hoisted:
            return self._hoisted[use.window]
        key = use.window, _writes_whole_view(use)
        if key not in self._declared:
            name = self._declared[key] = self._spell.names.fresh(use.window.name)
            self.out.add(f"const npu::Window {name} = {self._spell.window(*key)};")
        return self._declared[key]

    def _kept(self, window: str) -> str:
        """A name for a window that lasts beyond the present part."""
        if not self._parts:
            return window
        name = f"{self._kept_windows()}[{self._kept_count}]"
        self._kept_count += 1
        self.out.add(f"{name} = {window};")
        return name

    def _snapshot(self, value: ir.Expr) -> str:
        """A scalar as it is now, for a loop that runs further down."""
        if self._group_changes.isdisjoint(inputs_of(value)) and isinstance(value, ir.Var):
            return self._spell(value)
        name = self._spell.names.fresh(f"{value.name}_now" if isinstance(value, ir.Var) else "scalar")
        self.out.add(f"const {cpp.scalar_type(value.dtype)} {name} = {self._spell(value)};")
        return name

    def _check_bounds(self, use: Use) -> None:
        """Check the bounds of a tile that may never be touched, unless they are certain."""
        tile = use.window
        if not isinstance(tile, ir.Tile) or (tile, False) in self._declared:
            return
        size, bounds = self._options.chip.memory[tile.space], self._ranges.bounds
        axes = (tile.row, tile.rows, tile.type.rows), (tile.col, tile.cols, tile.type.cols)
        inside = all(
            bounds(start)[0] >= 0 and bounds(start)[1] + bounds(count)[1] <= most for start, count, most in axes
        )
        if not inside or not all(begin >= 0 and end <= size for begin, end in use.spans):
            self._window(use)


def _writes_whole_view(use: Use) -> bool:
    """A scatter writes only some elements of its view, and checks those itself."""
    return isinstance(use.window, ir.View) and use.argument.writes and use.step.op != "scatter_gm"
