"""The debugger's own build of a kernel: in step mode, silent, and with probes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace

from npu_core import ir, pipeline
from npu_core.chips import Space, Unit
from npu_core.diagnostics import Location
from npu_core.errors import MemoryOverflowError
from npu_core.ops.breakpoints import MarkKind, is_mark, kind_of, without_marks
from npu_core.ops.debug import PRINTING
from npu_core.pipeline.stages import lower_as_written
from npu_core.simulator import Simulation
from npu_debug.debugger import marks
from npu_debug.debugger.keeping import named_buffers
from npu_debug.debugger.nan_probes import NanProbes
from npu_debug.debugger.probes import ADDRESS, PROBE, probe

_VALUES_PER_PROBE = 16
_UB_PAGE_BYTES = 4096


@dataclass(frozen=True)
class Mark:
    """A place where a core can stop."""

    kind: MarkKind
    location: Location
    lines: range
    scopes: ir.Scopes
    scalars: Mapping[ir.Expr, ir.Expr | None]
    """The variable or constant that holds each scalar of the scopes here, or None if this core lacks it."""
    thread: ir.Var | None
    """In a region of threads, the variable with the thread's number."""


class DebugBuild:
    """`wants` says which marks it keeps. It has none if that is None."""

    def __init__(
        self,
        lowered: ir.Kernel,
        unlowered: ir.Kernel | None,
        options: pipeline.Options,
        wants: Callable[[ir.Call], bool] | None,
        follows_nans: bool = False,
    ) -> None:
        options = replace(options, target="sim", mode="step", wrapper=False, rebuild=False, keeps_breakpoints=True)
        self._has_values = unlowered is not None and any(one.is_value for one in ir.find(unlowered.body, ir.Buffer))
        """Whether a compiler made the buffers. Their names are on the vector core, and the cube core has none."""
        if wants and unlowered is not None and self._has_values:
            options = _with_room(unlowered, options)
        self.marks: list[Mark] = []
        self.slots: dict[Hashable, int] = {}
        """The number under which the kernel exposes each variable, and each space, register and buffer by name."""
        self.kept: dict[str, tuple[int, int]] = {}
        """The number and the bytes of each array that `keeping` fills."""
        self.kernel = kernel = _with_marks(lowered, unlowered, options) if wants else lowered
        self._wants = wants or (lambda _: False)
        self._names = ir.Names.beside(kernel)
        self._threads = {region.var for region in ir.find(unlowered and unlowered.body, ir.Threads)}
        self._constants = {*kernel.scalar_params, *(assignment.target for assignment in kernel.tiling)}
        self._copies: dict[ir.Expr, ir.Var] = {}
        self._variables: dict[ir.Var, None] = {}
        self._kept_bytes = dict(_kept_bytes(kernel))

        body = ir.replace_statements(kernel.body, ir.Call, lambda call: () if call.op in PRINTING else (call,))
        self.nan_probes = NanProbes(kernel, unlowered or lowered, self._names)
        body = self._with_probes(self.nan_probes.add_to(body) if follows_nans else body, None)
        probed = replace(kernel, params=(*kernel.params, ADDRESS), body=(*self._prologue(), *body))
        self.simulation = Simulation(pipeline.compile_lowered(probed, options))

    @functools.cached_property
    def buffers(self) -> dict[str, ir.Buffer]:
        """Those of a reference kernel. One of which each thread has its own has got an axis for the threads."""
        return {buffer.name: buffer for buffer in ir.find(self.kernel.body, ir.Buffer)}

    def _with_probes(self, block: ir.Block, thread: ir.Var | None) -> ir.Block:
        return tuple(part for statement in block for part in self._probed(statement, thread))

    def _probed(self, statement: ir.Statement, thread: ir.Var | None) -> Iterator[ir.Statement]:
        match statement:
            case ir.Call() if is_mark(statement):
                if statement.location is not None and self._wants(statement):
                    yield from self._reach(statement, statement.location, thread)
            case ir.Call(PROBE.name, (None, *values)):
                name = str(dict(statement.attributes)["buffer"])
                if name in self._kept_bytes:
                    number, _ = self.kept.setdefault(name, (len(self.kept), self._kept_bytes[name]))
                    yield probe("keep", number, *filter(None, values), location=statement.location)
            case ir.Section(Unit.CUBE, body) if self._has_values:
                yield replace(statement, body=self._with_probes(without_marks(body), thread))
            case ir.VectorFunction(body):
                registers = {register.name: register for register in ir.find(body, ir.Register)}
                exposed = [self._expose({name: register}) for name, register in registers.items() if self.marks]
                yield replace(statement, body=(*exposed, *self._with_probes(body, thread)))
            case ir.Threads(var, body=body):
                yield replace(statement, body=self._with_probes(body, var))
            case ir.Parallel((ir.Axis(var),), body) if var in self._threads:
                yield replace(statement, body=self._with_probes(body, var))
            case _:
                yield ir.map_blocks(statement, functools.partial(self._with_probes, thread=thread))

    def _reach(self, call: ir.Call, location: Location, thread: ir.Var | None) -> Iterator[ir.Statement]:
        scopes = call.scopes or ir.Scopes(())
        scalars: dict[ir.Expr, ir.Expr | None] = {}
        # Passes have rewritten the operands of a front end's marks. A derived mark has none, and names variables.
        for scalar, now in zip(_scalars(scopes), call.operands or _scalars(scopes), strict=True):
            assert now is None or isinstance(now, ir.Expr)
            scalars[scalar] = held = None if now is None else self._variable_for(now)
            if held != now and isinstance(held, ir.Var) and isinstance(now, ir.Apply | ir.Element):
                yield ir.Assign(held, now, location=location)
        if thread is not None:
            self._variable_for(thread)
        self.marks.append(Mark(kind_of(call), location, marks.lines_of(call), scopes, scalars, thread))
        yield probe("reach", len(self.marks) - 1, location=location)

    def _variable_for(self, value: ir.Expr) -> ir.Expr:
        """Only a variable of the kernel's own has an address that lasts, so any other value is copied into one."""
        if isinstance(value, ir.Const):
            return value
        if not isinstance(value, ir.Var) or value in self._constants:
            if value not in self._copies:
                self._copies[value] = ir.Var(self._names.fresh("shown"), value.dtype)
            value = self._copies[value]
        self._variables[value] = None
        return value

    def _prologue(self) -> Iterator[ir.Statement]:
        if not self.marks:
            return
        variables = iter(self._variables)
        while chunk := list(itertools.islice(variables, _VALUES_PER_PROBE)):
            yield self._expose({var: var for var in chunk})
        for value, copy in self._copies.items():
            if isinstance(value, ir.Var | ir.Builtin):
                yield ir.Assign(copy, value)
        for name, buffer in self.buffers.items():
            yield self._expose({name: ir.View(buffer, (ir.ZERO,) * buffer.rank, (ir.UNIT, ir.UNIT))})
        all_scopes = dict.fromkeys(mark.scopes for mark in self.marks)
        tiles = (value for scopes in all_scopes for value in scopes.values() if isinstance(value, ir.Tile))
        for space in dict.fromkeys(tile.space for tile in tiles):
            start = ir.Tile.whole("start", ir.TileType(space, ir.DType.U8, 1, 1), 0)
            if (unit := Unit.VECTOR if space is Space.UB else Unit.CUBE) in ir.units(self.kernel):
                yield ir.Section(unit, (self._expose({space: start}),))

    def _expose(self, values: Mapping[Hashable, ir.Operand]) -> ir.Call:
        numbers = [self.slots.setdefault(key, len(self.slots)) for key in values]
        return probe("expose", numbers[0], *values.values())


@functools.lru_cache(maxsize=1)
def _scalars(scopes: ir.Scopes) -> tuple[ir.Expr, ...]:
    """All derived marks of a kernel share their scopes."""
    return scopes.scalars()


def _with_room(unlowered: ir.Kernel, options: pipeline.Options) -> pipeline.Options:
    """A chip with enough UB for a buffer under each name. Whether the kernel fits is for its real build to say."""
    try:
        lower_as_written(unlowered, options)
    except MemoryOverflowError as overflow:
        memory = options.chip.memory
        size = max(ir.round_up(overflow.needed, _UB_PAGE_BYTES), memory[Space.UB])
        return replace(options, chip=replace(options.chip, memory={**memory, Space.UB: size}))
    return options


def _with_marks(lowered: ir.Kernel, unlowered: ir.Kernel | None, options: pipeline.Options) -> ir.Kernel:
    if unlowered is None or not marks.has_marks(unlowered):
        return marks.with_derived_marks(lowered)
    kernel = pipeline.lower(unlowered, options)
    return kernel if marks.has_names(unlowered) else marks.with_derived_marks(kernel)


def _kept_bytes(kernel: ir.Kernel) -> Iterator[tuple[str, int]]:
    """An element takes at least a byte there."""
    for buffer in named_buffers(kernel) if kernel.level is ir.Level.PLACED else ():
        yield buffer.name, math.prod(buffer.shape) * buffer.dtype.bytes_for(1)
    all_scopes = dict.fromkeys(call.scopes for call in ir.calls(kernel.body) if call.scopes)
    for tile in (value for scopes in all_scopes for value in scopes.values() if isinstance(value, marks.KeptTile)):
        yield tile.key, tile.type.rows * tile.type.cols * tile.type.dtype.bytes_for(1)
