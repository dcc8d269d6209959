"""Writes the C++ function that runs one group of instructions over host vectors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from npu_core import ir, ops
from npu_core.analysis.outline import Step, Use
from npu_core.ops import cpp
from npu_core.targets.sim.access import has_short_step, is_contiguous, step_along
from npu_core.targets.sim.fusion import Group
from npu_core.targets.sim.scalars import fill_in, type_words

_PLAIN = ir.Layout.ND, ir.Layout.DN


@dataclass
class FusedLoop:
    """A loop that is built member by member. Its text uses no name of the kernel, so equal loops share it."""

    group: Group
    window_of: Callable[[Use], str]
    """Declares a window in the kernel, and gives its name."""
    scalar_of: Callable[[ir.Expr], str]
    """Declares a scalar in the kernel, and gives its name."""
    arguments: list[str] = field(default_factory=list)
    _parameters: list[str] = field(default_factory=list)
    _setup: list[str] = field(default_factory=list)
    _row_start: list[str] = field(default_factory=list)
    _body: list[str] = field(default_factory=list)
    _row_end: list[str] = field(default_factory=list)
    _finish: list[str] = field(default_factory=list)
    _held: dict[object, str] = field(default_factory=dict)
    _counts: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        shape = self.group.shape[::-1] if self.group.transposed else self.group.shape
        for name, size in zip(("rows", "cols"), shape, strict=True):
            if isinstance(size, ir.Const):
                self._setup.append(f"constexpr int64 {name} = {cpp.constant(size)};")
            else:
                self._parameters.append(f"int64 {name}")
                self.arguments.append(self.scalar_of(size))
        for use in self.group.fetches_ahead:
            if is_contiguous(window := self._reached(use), transposed := self.group.transposed):
                following = self._accessor(use, "next", f"Following<{cpp.lane_type(window.dtype)}>", transposed)
                self._body.append(f"{following}.fetch(row, col);")

    def add(self, step: Step) -> None:
        bound = step.bound
        assert bound is not None
        uses = {use.argument.port.name: use for use in step.uses}
        result, meaning = uses["dst"], bound.instruction.meaning
        words = type_words(bound)
        for argument in bound.arguments:
            if argument.access in (ops.Access.READ, ops.Access.UPDATE, ops.Access.VALUE):
                name = argument.port.name
                dtype = self._lane_dtype(argument, bound)
                held = self._read(uses[name]) if name in uses else self._splat(argument.value, dtype)
                words[f"held_{name}"], words[name] = held, _widened(dtype, held)
        if isinstance(meaning, ops.Fold):
            if self.group.reaches_memory(result):
                self._fold(f"{meaning.combiner}<{words['T']}>", words["src"], result, bound.attributes["axis"] == 1)
            return
        if isinstance(meaning, ops.Lanes):
            words["row"], words["col"] = self._coordinates(step)
            value = fill_in(meaning.code, bound, words)
            value = value if _is_wide(result.window.dtype) else f"{words['T_dst']}::narrow({value})"
            held = self._name("v")
            self._body.append(f"const auto {held} = {value};  // {bound.call.op}")
        else:
            held = words["held_src"]
        self._held[result] = held
        if self.group.reaches_memory(result):
            self._write(result, held)

    def definition(self) -> str:
        """The function, from its parameters on."""
        out = cpp.Writer()
        with out.braces(f"({', '.join(['npu::Core& core', *self._parameters])})"):
            out.add(*self._setup)
            self._write_loops(out)
            out.add(*self._finish)
        return out.text()

    def _write_loops(self, out: cpp.Writer) -> None:
        with out.braces("for (int64 row = 0; row < rows; ++row)"):
            out.add(*self._row_start)
            with out.braces("npu::for_each_vector(cols, [&](int64 col, int count) NPU_LAMBDA", ");"):
                out.add(*self._body)
            out.add(*self._row_end)

    def _is_flipped(self, use: Use) -> bool:
        """Whether the loop's rows are the window's columns."""
        return self.group.transposed

    def _coordinates(self, step: Step) -> tuple[str, str]:
        along, across = "npu::Coordinate{col, 1}", "npu::Coordinate{row, 0}"
        return (along, across) if self.group.transposed else (across, along)

    @staticmethod
    def _lane_dtype(argument: ops.Argument, bound: ops.Bound) -> ir.DType:
        # A bool scalar beside masks is a mask.
        return bound.dtype if argument.port.dtype == "main" and bound.dtype is not None else argument.value.dtype

    def _name(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"

    def _parameter(self, kind: str, stem: str, argument: str) -> str:
        self._parameters.append(f"{kind} {(name := self._name(stem))}")
        self.arguments.append(argument)
        return name

    def _splat(self, value: ir.Operand, dtype: ir.DType) -> str:
        assert isinstance(value, ir.Expr)
        if not isinstance(value, ir.Const):
            scalar = self._parameter(cpp.scalar_type(value.dtype), "scalar", self.scalar_of(value))
        elif len(self.group.members) == 1 and dtype.is_float and isinstance(value.value, float):
            # Lone instructions that differ only in a constant then share a loop, which is compiled once.
            scalar = self._parameter("float", "scalar", cpp.literal(value.value))
        else:
            return f"npu::splat<{cpp.lane_type(dtype)}>({cpp.literal(value.value)})"
        name = self._name("v")
        self._setup.append(f"const auto {name} = npu::splat<{cpp.lane_type(dtype)}>({scalar});")
        return name

    def _accessor(self, use: Use, stem: str, kind: str, transposed: bool) -> str:
        source = self._parameter("const npu::Window&", "window", self.window_of(use))
        name, transpose = self._name(stem), ".transposed()" if transposed else ""
        self._setup.append(f"const npu::{kind} {name}({source}{transpose});")
        return name

    def _is_streamed(self, use: Use) -> bool:
        return isinstance(self._reached(use), ir.View) and not use.is_broadcast

    def _reached(self, use: Use) -> ir.Window:
        return self.group.plan.forwarding.window_reached(use)

    def _vectors(self, use: Use, transposed: bool) -> str:
        """The class that reads and writes a window in vectors: along its rows or, transposed, down its columns."""
        window = self._reached(use)
        if use.argument.reads and has_short_step(window, transposed):
            return f"Strided<{cpp.lane_type(window.dtype)}, {step_along(window, 0 if transposed else 1)}>"
        if is_contiguous(window, transposed):
            return f"{'Stream' if self._is_streamed(use) else 'Dense'}<{cpp.lane_type(window.dtype)}>"
        if window.shape[0 if transposed else 1] == ir.ONE and window.dtype.bits >= 8:
            return self._scalars(use)
        return f"Scattered<{cpp.lane_type(window.dtype)}>"

    def _scalars(self, use: Use) -> str:
        """The class that reads and writes a window with one element for each turn of the outer loop."""
        window = self._reached(use)
        is_fractal = window.layout is ir.Layout.NZ if isinstance(window, ir.View) else window.type.layout not in _PLAIN
        return f"{'FractalColumn' if is_fractal else 'Column'}<{cpp.lane_type(window.dtype)}>"

    def _read(self, use: Use) -> str:
        if self.group.in_registers(use):
            return self._held[use.source]
        operand = use.argument.value
        axis = operand.axis ^ self._is_flipped(use) if isinstance(operand, ir.Broadcast) else None
        if (key := (self.window_of(use), axis)) not in self._held:
            self._held[key] = self._name("v")
            self._load(self._held[key], use, axis)
        stored = self._reached(use).dtype
        return self._held[key] if stored is use.window.dtype else _widened(stored, self._held[key])

    def _load(self, name: str, use: Use, broadcast_axis: int | None) -> None:
        transposed = self.group.transposed
        kind = self._scalars(use) if broadcast_axis == 1 else self._vectors(use, transposed)
        source = self._accessor(use, "in", kind, transposed)
        if broadcast_axis == 1:
            self._row_start.append(f"const auto {name} = {source}.load(row);")
        else:
            row = "row" if broadcast_axis is None else "0"
            self._body.append(f"const auto {name} = {source}.load({row}, col, count);")

    def _write(self, use: Use, held: str) -> None:
        target = self._accessor(use, "out", self._vectors(use, self.group.transposed), self.group.transposed)
        self._body.append(f"{target}.store(row, col, count, {held});")

    def _fold(self, combiner: str, value: str, result: Use, along_rows: bool) -> None:
        name = self._name("fold")
        if along_rows:
            short = ", (cols <= npu::kLanes)" if isinstance(self.group.shape[1], ir.Const) else ""
            self._row_start.append(f"npu::RowFold<{combiner}{short}> {name};")
            self._body.append(f"{name}.add({value}, count);")
            target = self._accessor(result, "out", self._scalars(result), transposed=False)
            self._row_end.append(f"{target}.store(row, {name}.result());")
        else:
            self._setup.append(f"const npu::ColumnFold<{combiner}> {name}(core, {len(self._finish)}, cols);")
            self._body.append(f"{name}.add(col, {value});")
            target = self._accessor(result, "out", self._vectors(result, transposed=False), transposed=False)
            self._finish.append(f"{name}.store({target});")


def _is_wide(dtype: ir.DType) -> bool:
    """Whether a dtype is held as it is computed, with nothing to round or wrap."""
    return dtype.bits >= 32 or dtype is ir.DType.MASK


def _widened(dtype: ir.DType, held: str) -> str:
    return held if _is_wide(dtype) else f"{cpp.lane_type(dtype)}::widen({held})"
