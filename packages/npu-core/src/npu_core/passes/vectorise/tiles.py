"""The values of a region as tiles, and the instructions that have been emitted for them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import TypeAlias

from npu_core import ir
from npu_core.analysis.affine import Variation
from npu_core.chips import Chip

SINGLE = Variation(rows=False, cols=False)
ROW = Variation(rows=False, cols=True)
COLUMN = Variation(rows=True, cols=False)
MATRIX = Variation(rows=True, cols=True)


@dataclass(frozen=True)
class Tiled:
    """A value in UB. A bool is a mask or, as memory holds it, a byte."""

    view: ir.View
    variation: Variation

    @property
    def dtype(self) -> ir.DType:
        return ir.DType.BOOL if self.view.dtype is ir.DType.MASK else self.view.dtype

    def repeated(self) -> ir.Broadcast:
        """A row or a column, repeated along the other axis."""
        return ir.Broadcast(self.view, int(self.variation.rows))


Value: TypeAlias = Tiled | ir.Expr
"""A scalar is the same for all elements."""
_Computation: TypeAlias = tuple[ir.Call, Variation, ir.DType]


def variation_of(*values: Value) -> Variation:
    variations = [value.variation for value in values if isinstance(value, Tiled)]
    return Variation(any(variation.rows for variation in variations), any(variation.cols for variation in variations))


class Emitter(ir.Builder):
    """Gives each result a buffer of its own, and emits nothing twice. Memory planning shares the buffers later."""

    def __init__(self, rows: ir.Axis | None, cols: ir.Axis | None, names: ir.Names, chip: Chip) -> None:
        super().__init__(names)
        self.rows, self.cols, self.chip = rows, cols, chip
        self.whole = Variation(rows is not None, cols is not None)
        self.temporaries: set[str] = set()
        self._results: dict[_Computation, Tiled] = {}
        self._reading: defaultdict[str, list[_Computation]] = defaultdict(list)
        """The computations that read each buffer or tensor."""
        self._scalars: dict[Tiled, ir.Var] = {}

    def temporary(self, name: str, dtype: ir.DType, variation: Variation, transposed: bool = False) -> ir.View:
        name = self.names.fresh(name)
        self.temporaries.add(name)
        return self.view(name, dtype, variation, transposed)

    def view(self, name: str, dtype: ir.DType, variation: Variation, transposed: bool = False) -> ir.View:
        """A buffer with room for the axes that a value varies along, seen as rows and columns."""
        axes = [self.rows if variation.rows else None, self.cols if variation.cols else None]
        if transposed:
            axes.reverse()
        buffer = ir.Buffer(name, dtype, tuple(axis.capacity for axis in axes if axis) or (1,))
        positions = iter(range(2))
        dims = tuple(ir.Dim(axis.extent, next(positions)) if axis else ir.UNIT for axis in axes)
        return ir.View(buffer, (ir.ZERO,) * buffer.rank, dims)

    def compute(
        self,
        op: str,
        dtype: ir.DType,
        variation: Variation,
        sources: tuple[ir.Operand | None, ...],
        name: str = "",
        **attributes: ir.Attribute,
    ) -> Tiled:
        """The result of an instruction whose first operand is its destination."""
        key = ir.call(op, *sources, result=None, location=None, **attributes), variation, dtype
        if key not in self._results:
            self._results[key] = Tiled(self.temporary(name or op, dtype, variation), variation)
            self.call(op, self._results[key].view, *sources, result=None, **attributes)
            for window in filter(None, map(ir.window_of, sources)):
                self._reading[window.name].append(key)
        return self._results[key]

    def let(self, name: str, value: ir.ExprLike) -> ir.Var:
        """Keep a value, even a constant, in a variable that is dropped if nothing reads it."""
        self.assign(var := self.var(name, ir.as_expr(value).dtype), value)
        self.temporaries.add(var.name)
        return var

    def read_scalar(self, value: Tiled) -> ir.Var:
        """The one element of a tile, in a variable."""
        if value not in self._scalars:
            var = self._scalars[value] = self.var(f"{value.view.name}_value", value.view.dtype)
            self.temporaries.add(var.name)
            self.call("getval", value.view, result=var)
        return self._scalars[value]

    def forget(self, name: str) -> None:
        """Drop what is known of a buffer or tensor that is about to be written."""
        for key in self._reading.pop(name, ()):
            self._results.pop(key, None)
        self._scalars = {value: var for value, var in self._scalars.items() if value.view.name != name}
