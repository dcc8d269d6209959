"""Vectorises the regions of a kernel: evaluates their statements over tiles instead of elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from npu_core import ir, ops
from npu_core.analysis.affine import Affine, Variation, affine, sweep
from npu_core.chips import Chip
from npu_core.errors import InvalidKernelError, UnsupportedError, attach_location
from npu_core.ir import DType
from npu_core.passes.vectorise.legalise import Legaliser
from npu_core.passes.vectorise.masks import with_outer_loop
from npu_core.passes.vectorise.tidy import tidy
from npu_core.passes.vectorise.tiles import COLUMN, MATRIX, ROW, SINGLE, Emitter, Tiled, Value, variation_of

_COMBINE = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
_BOUNDED_DIM: dict[tuple[int | None, int | None], int | None] = {(-1, 0): 0, (0, -1): 1, (0, 0): None}
"""The dimension that `a < b` ends, by how `b - a` changes along the rows and the columns."""
_LONGEST_INLINE_SCALAR = 12
_WIDE_ROW = 128
"""From this many columns on, a reduction over both axes does the rows first."""


def vectorise(kernel: ir.Kernel, chip: Chip) -> ir.Kernel:
    names = ir.Names.beside(kernel)

    def lower(region: ir.Parallel) -> ir.Block:
        if len(region.axes) > 2:
            return ir.replace_statements((with_outer_loop(region),), ir.Parallel, lower)
        return _lower(region, names, chip)

    return replace(kernel, body=ir.replace_statements(kernel.body, ir.Parallel, lower))


def _lower(region: ir.Parallel, names: ir.Names, chip: Chip) -> ir.Block:
    inner = [axis for axis in region.axes if axis.extent != ir.ONE]
    rows, cols = [None, None, *inner][-2:]
    evaluator = Evaluator(Emitter(rows, cols, names, chip))
    evaluator.out.location = region.location
    for axis in region.axes:
        evaluator.bind_axis(axis)
    for statement in region.body:
        evaluator.out.location = statement.location or region.location
        with attach_location(evaluator.out.location):
            evaluator.run(statement)
    return tidy(evaluator.out)


def _may_start_inside_block(view: ir.View) -> bool:
    """Whether a view of a value's buffer is one that only the scalar unit is sure to reach."""
    return isinstance(view.base, ir.Buffer) and view.base.is_value and view.offsets[-1] != ir.ZERO


class Evaluator:
    """Evaluates per-element code over whole tiles. `known` has the variables that already stand for a tile."""

    def __init__(self, out: Emitter, known: Mapping[ir.Var, Value] | None = None) -> None:
        self.out = out
        self._legal = Legaliser(out, self._expand)
        self._values = dict(known or {})
        self._affine: dict[ir.Var, Affine | None] = {}

    def bind_axis(self, axis: ir.Axis) -> None:
        if axis not in (self.out.rows, self.out.cols):
            self._values[axis.var] = ir.const(0, axis.var.dtype)
            return
        along_cols = axis == self.out.cols
        self._affine[axis.var] = Affine(ir.ZERO, per_col=ir.ONE) if along_cols else Affine(ir.ZERO, per_row=ir.ONE)
        start = (ir.const(0, DType.I32),)
        counts = self.out.compute("iota", DType.I32, ROW if along_cols else COLUMN, start, axis=int(along_cols))
        self._values[axis.var] = self._legal.cast(counts, axis.var.dtype)

    def run(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Assign(target, expr):
                value = self._value(expr)
                if isinstance(value, ir.Expr) and len(list(ir.find(value, ir.Expr))) > _LONGEST_INLINE_SCALAR:
                    value = self.out.let(target.name, value)
                linear = self._linear(expr) if isinstance(value, Tiled) and target.dtype is ir.INDEX else None
                self._values[target], self._affine[target] = value, linear
            case ir.Store(base, indices, expr, mask, atomic):
                self._store(ir.Element(base, indices, mask), self._value(expr), atomic, by_element=True)
            case ir.Reduce():
                self._reduce(statement)

    def assign(self, target: Tiled, expr: ir.Expr) -> None:
        """Compute an expression into a tile that it does not read."""
        self.out.call("move", target.view, self._legal.as_storable(self._value(expr), target.variation).view)

    def _value(self, expr: ir.Expr, memo: dict[int, Value] | None = None) -> Value:
        # Expansions use one node many times, so nodes are remembered by identity.
        memo = {} if memo is None else memo
        if id(expr) not in memo:
            value: Value = expr
            match expr:
                case ir.Var():
                    value = self._values.get(expr, expr)
                case ir.Element():
                    value = self._load(expr)
                case ir.Apply("cast", (source,), DType.I32) if (counts := self._counts(source)) is not None:
                    value = counts
                case ir.Apply("cast", (source,), dtype):
                    value = self._legal.cast(self._value(source, memo), dtype)
                case ir.Apply("bitcast", (source,), dtype):
                    value = self._legal.bitcast(self._value(source, memo), dtype)
                case ir.Apply(op, args):
                    value = self._legal.apply(op, *(self._value(arg, memo) for arg in args))
            memo[id(expr)] = value
        return memo[id(expr)]

    def _counts(self, index: ir.Expr) -> Tiled | None:
        """An index that goes up by one along an axis, counted in i32 at once and not by way of i64."""
        linear = affine(index, self._affine, lambda part: part if self._is_from_outside(part) else None)
        if linear is None or {linear.per_row, linear.per_col} != {ir.ZERO, ir.ONE}:
            return None
        along_cols, start = linear.per_col == ir.ONE, (ir.cast(linear.start, DType.I32),)
        return self.out.compute("iota", DType.I32, ROW if along_cols else COLUMN, start, axis=int(along_cols))

    def _is_from_outside(self, value: ir.Expr) -> bool:
        return isinstance(value, ir.Const) or (isinstance(value, ir.Var) and value not in self._values)

    def _expand(self, function: Callable[..., ir.Expr], args: Sequence[Value]) -> Value:
        holes = [ir.Var("", arg.dtype) for arg in args]
        return self._value(function(*holes), {id(hole): arg for hole, arg in zip(holes, args, strict=True)})

    def _linear(self, index: ir.Expr) -> Affine | None:
        def uniform(expr: ir.Expr) -> ir.Expr | None:
            value = self._legal.to_scalar(self._value(expr))
            return value if isinstance(value, ir.Expr) else None

        return affine(index, self._affine, uniform)

    def _window(self, element: ir.Element) -> tuple[ir.View, Variation] | None:
        """The window that an element sweeps, or None if it must be reached element by element."""
        base = element.base
        indices = [linear for index in element.indices if (linear := self._linear(index)) is not None]
        found = None
        unmasked = element.mask is None or self._value(element.mask) == ir.as_expr(True)
        if unmasked and len(indices) == base.rank and not isinstance(base, ir.Array):
            found = sweep(base, indices, self.out.rows, self.out.cols)
        if isinstance(base, ir.Tensor):
            return found
        if not unmasked:
            raise UnsupportedError(
                f"`{base.name}` is on the chip, where this mask cannot become the extent of a region",
                hint="leave the mask out, and `select` with it",
            )
        if found is None or not (found[1] != MATRIX or found[0].is_dense(0) or found[0].is_dense(1)):
            raise UnsupportedError(
                f"these indices of `{base.name}` do not sweep rows or columns of it",
                hint="index an on-chip buffer with the loop variables plus offsets",
            )
        return found

    def _bounded_window(self, element: ir.Element) -> tuple[ir.View, Variation] | None:
        """The part of a tensor's window that a mask leaves, if the mask only ends the axes early."""
        if element.mask is None or not isinstance(element.base, ir.Tensor):
            return None
        sizes = [ir.cast(axis.extent, ir.INDEX) if axis else ir.ONE for axis in (self.out.rows, self.out.cols)]
        tests, holds = [element.mask], ir.as_expr(True)
        for test in tests:
            if isinstance(test, ir.Apply) and test.op == "and":
                tests += test.args
                continue
            if not isinstance(test, ir.Apply) or test.op != "lt" or test.args[0].dtype is not ir.INDEX:
                return None
            margin = self._linear(test.args[1] - test.args[0])
            if margin is None or (slopes := (ir.static(margin.per_row), ir.static(margin.per_col))) not in _BOUNDED_DIM:
                return None
            holds = ir.apply("and", holds, ir.apply("gt", margin.start, 0))
            if (dim := _BOUNDED_DIM[slopes]) is not None:
                sizes[dim] = ir.minimum(sizes[dim], margin.start)
        if (found := self._window(replace(element, mask=None))) is None or found[1] == SINGLE:
            return None
        view, variation = found
        shape = (
            self.out.let("valid", ir.select(holds, size, 0)) if varies else ir.ONE
            for size, varies in zip(sizes, variation, strict=True)
        )
        return view.with_shape(*shape), variation

    def _load(self, element: ir.Element) -> Value:
        out, name, dtype = self.out, f"{element.base.name}_ub", element.dtype
        if isinstance(element.base, ir.Array) and (index := self._linear(element.indices[0])) and index.is_uniform:
            return ir.Element(element.base, (index.start,))
        whole = self._window(element)
        can_pad = whole is None and ops.lookup("fillpad").accepts(dtype, out.chip)
        if (found := self._bounded_window(element) if can_pad else whole) is None:
            source, places, mask = self._indexed(element, SINGLE)
            return out.compute("gather_gm", dtype, places.variation, (source, places.view, mask), name)
        view, variation = found
        if variation == SINGLE and _may_start_inside_block(view):
            return out.read_scalar(Tiled(view, SINGLE))
        is_transposed = variation == MATRIX and view.is_transposed
        if isinstance(view.base, ir.Tensor) and whole and not is_transposed:
            return out.compute("load", dtype, variation, (view,), name)
        view = view.transposed() if is_transposed else view
        if isinstance(view.base, ir.Tensor):
            view, source = out.temporary(name, dtype, variation, is_transposed), view
            out.call("load", valid := view.with_shape(*source.shape), source)
            if whole is None:
                view = out.temporary("padded", dtype, variation, is_transposed)
                out.call("fillpad", view, valid, ir.const(0, dtype))
        tile = out.compute("transpose", dtype, variation, (view,)) if is_transposed else Tiled(view, variation)
        if whole or variation == out.whole or element.mask is None:
            return tile
        # The mask may also end the axis along which the tile is repeated.
        return self._legal.apply("select", self._value(element.mask), tile, ir.const(0, dtype))

    def _indexed(self, element: ir.Element, at_least: Variation) -> tuple[ir.View, Tiled, ir.View | None]:
        """A tensor as one row, each element's place in that row, and the mask."""
        tensor = element.base
        assert isinstance(tensor, ir.Tensor)
        indices = [ir.cast(index, ir.INDEX) for index in element.indices]
        if tensor.rank != 1:
            axes = list(zip(indices, tensor.shape, tensor.strides, strict=True))
            tests = (ir.apply("and", ir.apply("ge", i, 0), ir.apply("lt", i, size)) for i, size, _ in axes)
            inside = functools.reduce(functools.partial(ir.apply, "and"), tests, ir.as_expr(True))
            indices = [ir.select(inside, sum((i * stride for i, _, stride in axes), ir.as_expr(0)), -1)]
            span = sum(((size - 1) * stride for _, size, stride in axes), ir.as_expr(1))
            tensor = replace(tensor, shape=(ir.maximum(span, 0),), strides=(ir.ONE,))
        values = [self._value(expr) for expr in (indices[0], element.mask) if expr is not None]
        places, *mask = (self._legal.as_tile(value, variation_of(*values).join(at_least)) for value in values)
        return ir.View.of(tensor), places, mask[0].view if mask else None

    def _store(self, element: ir.Element, value: Value, atomic: bool = False, by_element: bool = False) -> None:
        """With `by_element`, nothing is stored if the region has no element."""
        out, name = self.out, element.base.name
        options = {"atomic": True} if atomic else {}
        found = self._window(element)
        if found is None and (found := self._bounded_window(element)):
            # Where the mask picks one of several elements that share a place, a scatter finds which.
            found = found if variation_of(value).join(found[1]) == found[1] else None
        if atomic and not isinstance(element.base, ir.Tensor):
            raise InvalidKernelError(f"`{name}` is on the chip, and only GM takes atomic adds")
        # Every element adds, even those that share a place.
        if found is None or (atomic and found[1] != out.whole):
            may_be_empty = self._has_elements(variation_of(value)) != ir.as_expr(True)
            target, places, mask = self._indexed(element, out.whole if atomic or may_be_empty else variation_of(value))
            source = self._legal.as_storable(value, places.variation).view
            out.forget(name)
            out.call("scatter_gm", target, source, places.view, mask, result=None, **options)
            return
        view, variation = found
        if variation_of(value).join(variation) != variation:
            raise InvalidKernelError(
                f"several elements write different values to one place of `{name}`", hint="reduce them"
            )
        source = (self._legal.as_bits if view.dtype is DType.MASK else self._legal.as_storable)(value, variation).view
        if variation == MATRIX and view.is_transposed:
            view, transposed = view.transposed(), out.temporary("transpose", element.dtype, variation, transposed=True)
            out.call("transpose", transposed, source)
            source = transposed
        for var, held in self._values.items():
            if isinstance(held, Tiled) and held.view.name == name:
                self._values[var] = out.compute("move", held.view.dtype, held.variation, (held.view,))
        out.forget(name)
        if by_element and (has_elements := self._has_elements(variation)) != ir.as_expr(True):
            view = view.with_shape(out.let("valid", ir.select(has_elements, view.shape[0], 0)), view.shape[1])
        source = source.with_shape(*view.shape)
        out.call("store" if isinstance(view.base, ir.Tensor) else "move", view, source, result=None, **options)

    def _has_elements(self, variation: Variation) -> ir.Expr:
        """Whether the axes that a value does not vary along are not empty."""
        axes = zip((self.out.rows, self.out.cols), variation, strict=True)
        tests = (ir.apply("gt", axis.extent, 0) for axis, varies in axes if axis and not varies)
        return functools.reduce(functools.partial(ir.apply, "and"), tests, ir.as_expr(True))

    def _reduce(self, statement: ir.Reduce) -> None:
        out, legal, op, dtype = self.out, self._legal, statement.op, statement.base.dtype
        target = ir.Element(statement.base, statement.indices)
        if (found := self._window(target)) is None:
            raise UnsupportedError(f"the results of a reduction must lie in a row or a column of `{target.base.name}`")
        if dtype is DType.BOOL:
            op = "max" if op in ("sum", "max") else "min"
        wide = DType.F32 if dtype is DType.BOOL else legal.wider(ops.lookup(f"reduce_{op}"), dtype)
        partial = legal.as_tile(legal.cast(self._value(statement.value), wide), out.whole)
        for axis in (1, 0) if out.cols and out.cols.capacity >= _WIDE_ROW else (0, 1):
            if partial.variation[axis] and not found[1][axis]:
                left = Variation(partial.variation.rows and axis == 1, partial.variation.cols and axis == 0)
                sources = partial.view, self._scratch(partial) if axis == 1 else None
                partial = out.compute(f"reduce_{op}", wide, left, sources, axis=axis)
        value: Value = partial
        if statement.accumulate:
            value = legal.apply(_COMBINE[op], legal.cast(self._load(target), wide), value)
        # An empty reduction gives the wide type's identity, which must not wrap.
        if dtype is DType.BOOL:
            value = legal.apply("gt", value, ir.const(0, wide))
        elif wide is not dtype and dtype.is_integer and op in ("max", "min"):
            value = legal.apply(op, value, ir.const(dtype.limits[op == "min"], wide))
        self._store(target, legal.cast(value, dtype))

    def _scratch(self, source: Tiled) -> ir.View:
        """The chip reduces a row by folding its halves into a tile of half the width."""
        out = self.out
        rows = out.rows.capacity if out.rows and source.variation.rows else 1
        cols = (out.cols.capacity + 1) // 2 if out.cols else 1
        buffer = out.buffer("scratch", source.dtype, (rows, cols))
        out.temporaries.add(buffer.name)
        return ir.View.of(buffer)
