"""Writes the loop of a group with a short axis. `row` counts along the long axis, and `col` along the short."""

from __future__ import annotations

from npu_core import ir
from npu_core.analysis.outline import Step, Use
from npu_core.ops import cpp
from npu_core.targets.sim.access import is_contiguous, step_along
from npu_core.targets.sim.loops import FusedLoop
from npu_core.targets.sim.short_axes import is_transposition, short_axis

_MOST_UNROLLED = 48
"""Instructions. Unrolling keeps the columns in registers, which only a short body notices."""


class ShortRowsLoop(FusedLoop):
    def _write_loops(self, out: cpp.Writer) -> None:
        with out.braces("for (int64 row = 0; row < rows; row += npu::kLanes)"):
            out.add("const int count = int(npu::min<int64>(rows - row, npu::kLanes));", *self._row_start)
            is_unrolled = len(self.group.members) * (ir.static(self.group.shape[1]) or 0) <= _MOST_UNROLLED
            with out.braces("NPU_EACH(col, cols)" if is_unrolled else "for (int64 col = 0; col < cols; ++col)"):
                out.add(*self._body)
            out.add(*self._row_end)

    def _coordinates(self, step: Step) -> tuple[str, str]:
        long, short = "npu::Coordinate{row, 1}", "npu::Coordinate{col, 0}"
        return (short, long) if short_axis(step) == 0 else (long, short)

    def _is_flipped(self, use: Use) -> bool:
        return (short_axis(use.step) == 0) != (is_transposition(use.step) and use.argument.reads)

    def _load(self, name: str, use: Use, broadcast_axis: int | None) -> None:
        if broadcast_axis == 1:
            self._row_start.append(f"const auto {name} = {self._down_columns(use, 'in')}.load(0, row, count);")
        elif broadcast_axis == 0:
            source = self._accessor(use, "in", self._scalars(use), not self._is_flipped(use))
            self._body.append(f"const auto {name} = {source}.load(col);")
        elif self._is_transposed_in_registers(use):
            source, columns = self._in_columns(use, "in")
            self._row_start.append(f"{source}.load(row, count, {columns});")
            self._body.append(f"const auto {name} = {columns}[col];")
        else:
            self._body.append(f"const auto {name} = {self._down_columns(use, 'in')}.load(col, row, count);")

    def _write(self, use: Use, held: str) -> None:
        if self._is_transposed_in_registers(use):
            target, columns = self._in_columns(use, "out")
            self._body.append(f"{columns}[col] = {held};")
            self._row_end.append(f"{target}.store(row, count, {columns});")
        else:
            self._body.append(f"{self._down_columns(use, 'out')}.store(col, row, count, {held});")

    def _fold(self, combiner: str, value: str, result: Use, along_rows: bool) -> None:
        name = self._name("fold")
        self._row_start.append(f"npu::ShortFold<{combiner}, cols, {cpp.literal(along_rows)}> {name};")
        self._body.append(f"{name}.add(col, {value});")
        self._row_end.append(f"{self._down_columns(result, 'out')}.store(0, row, count, {name}.result());")

    def _is_transposed_in_registers(self, use: Use) -> bool:
        flipped, window = self._is_flipped(use), self._reached(use)
        return window.dtype.bits <= 32 and is_contiguous(window, flipped) and not is_contiguous(window, not flipped)

    def _down_columns(self, use: Use, stem: str) -> str:
        transposed = not self._is_flipped(use)
        return self._accessor(use, stem, self._vectors(use, transposed), transposed)

    def _in_columns(self, use: Use, stem: str) -> tuple[str, str]:
        """An accessor, and the array of vectors that it reads to or writes from."""
        lanes, columns, flipped = cpp.lane_type(self._reached(use).dtype), self._name("columns"), self._is_flipped(use)
        self._row_start.append(f"npu::Columns<{lanes}, cols> {columns};")
        pitch = step_along(self._reached(use), 1 if flipped else 0) or 0
        kind = f"ShortRows<{lanes}, cols, {pitch}, {cpp.literal(self._is_streamed(use))}>"
        return self._accessor(use, stem, kind, flipped), columns
