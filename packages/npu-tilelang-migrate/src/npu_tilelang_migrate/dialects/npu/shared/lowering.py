"""Lowers a launch for the NPU: its buffers, its elements, its scopes and its regions of per-element code."""

from __future__ import annotations

import contextlib
import enum
import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from npu_core import ir
from npu_core.chips import Chip, Space
from npu_core.diagnostics import Diagnostic, Location, Severity
from npu_core.errors import NpuError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.lowering import Lowering, ir_dtype
from npu_tilelang_migrate.dialects.npu.shared import division, parallel
from npu_tilelang_migrate.dialects.npu.shared.homes import homes
from npu_tilelang_migrate.dialects.npu.shared.windows import Window
from npu_tilelang_migrate.errors import DialectError, TileLangError

_STRIP_ELEMENTS = 512


class UbSaving(enum.IntEnum):
    """How little UB a lowering spends on buffers of its own. The first with which a kernel fits is used."""

    NONE = 0
    STRIPS = 1
    """It works in strips, and does not double-buffer."""
    THIN_STRIPS = 2
    """A reduction's strips may be so thin that their results start inside a block, which the vector unit cannot do."""


class NpuLowering(Lowering):
    def __init__(self, kernel: m.Kernel, launch: m.Launch, chip: Chip, ub_saving: UbSaving) -> None:
        self._never_negative: set[m.Var] = set()
        super().__init__(kernel, launch)
        self.chip, self.ub_saving = chip, ub_saving
        self.buffers: dict[m.Buffer, ir.Buffer] = {}
        self.declared: set[ir.Buffer] = set()
        """The buffers that the kernel's author knows of, unlike those that an instruction needs for itself."""
        self.variables: dict[m.Buffer, ir.Var] = {}
        self.addresses: dict[m.Buffer, int] = {}
        self.aliases: dict[str, Callable[[], None]] = {}
        """For a buffer that stands for the same bytes as another: what brings the other up to date."""
        self.packed_masks: set[m.Buffer] = set()
        """The bool buffers that hold a bit for each element."""
        self.warnings: list[Diagnostic] = []
        self.scopes: list[m.Scope] = []
        self.overlaps_stages = not ub_saving
        self.block_count: ir.Expr = ir.ONE
        self.core = self.builder.var("core"), self.builder.var("subblock")
        self._homes = homes(kernel.body)

    @functools.cached_property
    def used(self) -> set[m.Buffer]:
        """The real compilers drop every other buffer before they look at it."""
        users = [m.head(statement) for statement in m.walk(self.kernel.body) if not isinstance(statement, m.Allocate)]
        return {buffer.storage for buffer in m.find(users, m.Buffer)}

    def warn(self, kind: str, message: str, hint: str, location: Location | None = None) -> None:
        self.warnings.append(Diagnostic(kind, message, Severity.WARNING, hint, location or self.builder.location))

    def extent(self, blocks: m.Scalar) -> ir.Expr:
        """An axis of the grid, which the host works out."""
        try:
            return self.builder.on_host("blocks", self.index(blocks))
        except NpuError as error:
            raise error.at(self.launch.location) from None

    def base(self, buffer: m.Buffer) -> ir.Tensor | ir.Buffer:
        found = self.tensors.get(buffer) or self.buffers.get(buffer)
        if found is None:
            raise TileLangError(f"`{buffer.name}` is a scalar variable, where a buffer is needed")
        return found

    def window(self, memory: Any, sizes: Sequence[Any] | None = None) -> Window:
        """A buffer, a slice or one element. `sizes` are for the last axes, and a slice ignores them."""
        if not isinstance(memory, m.Memory):
            raise TileLangError(f"`T.{self.call.name}` needs a buffer, not `{memory}`", kind="BAD_ARGUMENTS")
        base = self.base(memory.buffer)
        if isinstance(memory, m.Slice) or (sizes is None and isinstance(memory, m.Buffer)):
            sizes = memory.shape
        extents = [*[1] * base.rank, *(sizes or ())][-base.rank :]
        lowered = (size if isinstance(size, ir.Expr) else self.index(size) for size in extents)
        return Window(base, tuple(map(self.index, memory.starts)), tuple(lowered))

    def temporary(self, name: str, dtype: ir.DType, like: Window, space: Space = Space.UB) -> Window:
        buffer = self.builder.buffer(name, dtype, like.capacities, space)
        return Window(buffer, (ir.ZERO,) * like.rank, like.sizes)

    @contextlib.contextmanager
    def region(
        self, axes: Sequence[tuple[ir.Expr, int]], whole: Collection[int] = (), block: int = 1
    ) -> Iterator[tuple[ir.Expr, ...]]:
        """Per-element code over extents with their bounds.

        The axes in `whole` are never cut into strips, and the others at multiples of `block` if there is room.
        """
        builder, starts, spans = self.builder, [], []
        axes = axes or [(ir.ONE, 1)]
        with contextlib.ExitStack() as stack:
            for position, (extent, capacity) in enumerate(axes):
                inner = axes[position + 1][1] if position == len(axes) - 2 else 1
                strip = ir.round_up(max(_STRIP_ELEMENTS // inner, 1), block if self.ub_saving is UbSaving.STRIPS else 1)
                start: ir.Expr = ir.ZERO
                if self.ub_saving and position >= len(axes) - 2 and position not in whole and capacity > strip:
                    start = stack.enter_context(builder.loop("strip", 0, extent, strip))
                    even = (ir.static(extent) or 1) % strip == 0 and (strip == 1 or ir.static(extent) is not None)
                    extent = ir.as_expr(strip) if even else builder.let("count", ir.minimum(extent - start, strip))
                    capacity = strip
                starts.append(start)
                spans.append(("ijklmn"[position % 6], extent, capacity))
            counters = stack.enter_context(builder.parallel(*spans))
            self.in_region = True
            try:
                yield tuple(start + counter for start, counter in zip(starts, counters, strict=True))
            finally:
                self.in_region = False

    def statement(self, statement: m.Statement) -> None:
        first, known = len(self.builder.body), dict(self.aliases)
        super().statement(statement)
        is_leaf = isinstance(statement, m.Call | m.Store) or getattr(statement, "kind", "") == "Parallel"
        if known and is_leaf and not self.in_region:
            for name in sorted(_written(tuple(self.builder.body[first:])) & known.keys()):
                known[name]()

    def on_allocate(self, statement: m.Allocate) -> None:
        buffer = statement.buffer
        dtype, space = ir_dtype(buffer.dtype), self._homes[buffer]
        if buffer.scope == "var":
            self.variables[buffer] = self.builder.var(buffer.name or "variable", dtype)
        elif space is not Space.GM:
            shape = [ir.static(self.index(size)) or 0 for size in buffer.shape]
            if min(shape, default=0) < 1:
                raise TileLangError(f"the sizes of `{buffer.name}` must be positive, and known at compile time")
            dtype = ir.DType.MASK if buffer in self.packed_masks else dtype
            made = self.builder.buffer(buffer.name or "buffer", self.held_as(dtype, space), shape, space)
            self.buffers[buffer] = replace(made, at=self.addresses.get(buffer))
            self.declared.add(self.buffers[buffer])

    def held_as(self, dtype: ir.DType, space: Space) -> ir.DType:
        if space is not Space.L0C or dtype not in (ir.DType.F16, ir.DType.BF16):
            return dtype
        self.warn("NARROW_ACCUMULATOR", f"a GEMM accumulator of {dtype} can hang the chip", "accumulate in float32")
        return ir.DType.F32

    def load(self, element: m.Load) -> ir.Expr:
        if element.buffer in self.variables:
            return self.variables[element.buffer]
        window = self.window(element)
        if self.in_region:
            return ir.Element(window.base, window.starts)
        value = self.builder.var(f"{window.name}_value", window.dtype)
        self.builder.call("getval", window.view(), result=value)
        return value

    def operation(self, node: m.Op) -> ir.Expr:
        if node.op == "div" and node.dtype.is_integer:
            raise DialectError("`/` of two integers is ambiguous", hint="use `//`, or cast one of them to a float")
        if node.op == "floordiv" and self.overflows.may_overflow(node.args[0]):
            node = replace(node, op="truncdiv")  # A dividend that wraps can be negative, whatever its terms are.
        return super().operation(division.as_compiled(node, self._never_negative))

    def on_let(self, statement: m.Let) -> None:
        if division.never_negative(statement.value, self._never_negative):
            self._never_negative.add(statement.var)
        super().on_let(statement)

    def on_store(self, statement: m.Store) -> None:
        buffer = statement.target.buffer
        value = self.scalar(statement.value, ir_dtype(buffer.dtype))
        if buffer in self.variables:
            self.builder.assign(self.variables[buffer], value)
            return
        window = self.window(statement.target)
        if self.in_region:
            self.builder.store(window.base, window.starts, value)
        else:
            self.builder.call("setval", window.view(), value)

    def on_loop(self, statement: m.Loop, stages: int = 1) -> None:
        if statement.kind == "thread_binding":
            raise TileLangError("the NPU has no threads to bind", hint="work on whole tiles, or use `T.Parallel`")
        statement = parallel.merged(statement) if statement.kind == "Parallel" else statement
        for axis in statement.axes:
            if all(division.never_negative(bound, self._never_negative) for bound in (axis.start, axis.step)):
                self._never_negative.add(axis.var)
        if statement.kind == "Parallel":
            extents = [ir.maximum(self.index(axis.stop), 0) for axis in statement.axes]
            bounds = parallel.capacities(statement, list(map(ir.static, extents)))
            if bounds is not None and math.prod(bounds) > 0 and not self._shares_bytes(statement):
                spans = [
                    (self.builder.let("extent", extent), bound) for extent, bound in zip(extents, bounds, strict=True)
                ]
                with self.region(spans) as counters:
                    self.values.update(zip((axis.var for axis in statement.axes), counters, strict=True))
                    self.block(statement.body)
                return
        is_pipelined = self.overlaps_stages and (m.static(statement.options.get("num_stages")) or 0) > 1
        super().on_loop(statement, 2 if is_pipelined else 1)
        if is_pipelined and isinstance(loop := self.builder.body[-1], ir.For):
            allocated = (step.buffer for step in statement.body if isinstance(step, m.Allocate))
            private = tuple(self.buffers[buffer].name for buffer in allocated if buffer in self.buffers)
            self.builder.body[-1] = replace(loop, private=private)

    def _shares_bytes(self, loop: m.Loop) -> bool:
        bases = {self.base(load.buffer) for load in m.find(loop, m.Load) if load.buffer.scope not in ("global", "var")}
        return len({base.owner for base in bases if isinstance(base, ir.Buffer)}) < len(bases)

    def on_scope(self, statement: m.Scope) -> None:
        unit = statement.arguments.get("unit")
        self.scopes.append(statement)
        with contextlib.nullcontext() if unit is None else self.builder.section(unit):
            self.block(statement.body)
        self.scopes.pop()


def _written(block: ir.Block) -> set[str]:
    names = {store.base.name for store in ir.walk(block) if isinstance(store, ir.Store | ir.Reduce)}
    firsts = (call.operands[0] for call in ir.calls(block) if call.operands and call.op not in ("getval", "dump_data"))
    return names | {first.name for first in firsts if isinstance(first, ir.View)}
