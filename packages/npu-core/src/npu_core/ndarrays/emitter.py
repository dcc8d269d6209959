"""Computes arrays into buffers, and reads scalars out of them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from npu_core import ir
from npu_core.analysis.affine import Affine, affine, sweep
from npu_core.chips import Chip, Space
from npu_core.ndarrays.value import AXES, NdArray, at, axes_in, broadcast_shape
from npu_core.tracing.emitter import Emitter

_LARGEST_ELEMENT = 120
"""In nodes. An operand that is used twice doubles an expression, so a larger one is computed into a buffer."""
_LARGEST_SCALAR = 12


class ArrayEmitter(Emitter):
    def __init__(self, builder: ir.Builder, chip: Chip) -> None:
        super().__init__(builder)
        self.chip = chip
        self.counters: set[ir.Expr] = set()
        """The variables that are known never to be negative."""

    def buffer(
        self,
        dtype: ir.DType,
        shape: Sequence[int],
        space: Space = Space.UB,
        name: str | None = None,
        outlives_trace: bool = False,
    ) -> ir.Buffer:
        """A new buffer. The names of a loop's discarded trace are used again, unless the buffer outlives it."""
        unique = (self.builder.names.fresh if outlives_trace else self.name)(name or self.target)
        return ir.Buffer(unique, dtype, tuple(shape) or (1,), space, is_value=True)

    def apply(self, function: Callable[..., ir.Expr], *arrays: NdArray) -> NdArray:
        """The array whose element is a function of those of `arrays`, which are broadcast."""
        shape = broadcast_shape(*(array.shape for array in arrays))
        varies = any(array.axes for array in arrays)
        operands = (self._as_operand(array, varies).broadcast_to(shape) for array in arrays)
        return NdArray(shape, function(*(operand.element for operand in operands)))

    def assigned(self, array: NdArray) -> NdArray:
        """What a name holds: data is computed on its own line, while index arithmetic waits for its uses."""
        is_data = any(axes_in(read) == array.axes for read in ir.find(array.element, ir.Element))
        return self.computed(array) if is_data or array.dtype.is_float or not array.axes else array

    def note_moves(self, moves: Sequence[tuple[NdArray, NdArray]]) -> None:
        """Called on each way into a join, with each joined array and what it is there. A language may record that."""

    def computed(self, array: NdArray) -> NdArray:
        """The same values, in a variable or a buffer."""
        if not array.axes:
            return NdArray(array.shape, self.let(self.target, self.scalar(array.element)))
        return array if isinstance(array.element, ir.Element) else self.copied(array)

    def shown(self, array: NdArray) -> ir.Expr | ir.View:
        """A scalar, or a buffer in UB that holds an array in its own shape, for a debugger or for printing."""
        if not array.shape:
            return self.scalar(array.element)
        indices = tuple(AXES[axis] if size > 1 else ir.ZERO for axis, size in enumerate(array.shape))
        held = array.element
        # A debugger cannot see a buffer in GM, such as the one through which a product leaves the cube core.
        base = held.base if isinstance(held, ir.Element) and held.indices == indices else None
        if not isinstance(base, ir.Buffer) or (base.shape, base.space) != (array.shape, Space.UB):
            if ("shown", array) not in self.facts:
                self.facts["shown", array] = copy = ir.Element(self.buffer(array.dtype, array.shape), indices)
                self.write(copy, array)
            held = self.facts["shown", array]
        assert isinstance(held, ir.Element) and isinstance(held.base, ir.Buffer)
        return ir.View.of(held.base)

    def copied(self, array: NdArray, axes: Sequence[int] | None = None, space: Space = Space.UB) -> NdArray:
        """The same values in a new buffer, which has the given axes or else those that the array varies along."""
        axes = array.axes if axes is None else axes
        buffer = self.buffer(array.dtype, [array.shape[axis] for axis in axes], space)
        self.write(element := ir.Element(buffer, tuple(AXES[axis] for axis in axes) or (ir.ZERO,)), array)
        held = NdArray.of(array.shape, element)
        return held if held.axes else NdArray(array.shape, self.scalar(held.element))

    def write(self, target: ir.Element, array: NdArray) -> None:
        """Store each element of an array at `target`, whose indices are in terms of the array's axes."""
        order = dict.fromkeys(axis for index in target.indices for axis in axes_in(index))
        extents = {axis: ir.as_expr(array.shape[axis]) for axis in order}
        self.region(array.shape, extents, ir.Store(target.base, target.indices, array.element))

    def region(self, shape: Sequence[int], extents: Mapping[int, ir.Expr], statement: ir.Store | ir.Reduce) -> None:
        """Run a statement for all indices below `extents`, whose axes go from the outermost to the innermost."""
        axes = [ir.Axis(AXES[axis], extent, shape[axis]) for axis, extent in extents.items()]
        tile = [axis for axis in axes if axis.extent != ir.ONE][-2:]

        def reachable(node: ir.Node) -> ir.Node:
            if not isinstance(node, ir.Element) or not isinstance(node.base, ir.Buffer):
                return node
            if node.base.space is not Space.UB or is_window(node, tile):
                return node
            return replace(node, base=self._in_gm(node.base))

        statement = ir.rewrite(replace(statement, location=self.builder.location), reachable)
        named = [replace(axis, var=self.var("ij"[axis is axes[-1]])) for axis in axes]
        body = ir.substitute(statement, {old.var: new.var for old, new in zip(axes, named, strict=True)})
        unit = () if named else (ir.Axis(self.var("i"), ir.ONE, 1),)
        self.builder.body.append(ir.Parallel((*named, *unit), (body,), location=self.builder.location))

    def scalar(self, value: ir.Expr) -> ir.Expr:
        """An expression without axes, with each element that it reads in a variable."""

        def read(node: ir.Node) -> ir.Node:
            if not isinstance(node, ir.Element):
                return node
            self.builder.call("getval", view_of(node), result=(var := self.var(self.target, node.dtype)))
            return var

        return ir.rewrite(value, read)

    def element(self, array: NdArray, indices: Sequence[ir.Expr]) -> ir.Expr:
        return self.scalar(at(array.element, dict(enumerate(indices))))

    def set_element(self, target: ir.Element, value: ir.Expr) -> None:
        self.builder.call("setval", view_of(target), value)

    @contextlib.contextmanager
    def loops(self, shape: Sequence[int], axes: Sequence[int]) -> Iterator[dict[int, ir.Expr]]:
        """A nest of loops over some axes. It gives the index along each."""
        indices: dict[int, ir.Expr] = {}
        with contextlib.ExitStack() as nest:
            for axis in axes:
                indices[axis] = nest.enter_context(self.loop(0, shape[axis]))
            yield indices

    @contextlib.contextmanager
    def loop(self, start: int, stop: int) -> Iterator[ir.Var]:
        counter = self.var("index")
        self.counters.add(counter)
        with self.block() as body:
            yield counter
        bounds = ir.as_expr(start), ir.as_expr(stop), ir.ONE
        self.builder.body.append(ir.For(counter, *bounds, tuple(body), location=self.builder.location))

    def var(self, name: str, dtype: ir.DType = ir.INDEX) -> ir.Var:
        made = super().var(name, dtype)
        self.counters.discard(made)  # A discarded trace of a loop may have had a counter of this name.
        return made

    def is_nonnegative(self, value: ir.Expr, depth: int = 12) -> bool:
        """Whether a scalar's form shows that it is not negative, short of an overflow."""
        if value in self.counters or value.dtype.limits[0] == 0:
            return True
        match self.definition(value):
            case ir.Const(number):
                return number >= 0
            case ir.Apply("max", args) if depth:
                return any(self.is_nonnegative(arg, depth - 1) for arg in args)
            case ir.Apply("cast" | "add" | "mul" | "div" | "rem" | "min" | "shr" | "floordiv" | "mod", args) if depth:
                return all(not arg.dtype.is_float and self.is_nonnegative(arg, depth - 1) for arg in args)
        return False

    def expanded(self, value: ir.Expr, depth: int = 4) -> ir.Expr:
        """A scalar with the definitions of its variables written out."""
        if not depth:
            return value
        known = {var: found for var in ir.find(value, ir.Var) if (found := self.definition(var)) is not var}
        return ir.substitute(value, {var: self.expanded(found, depth - 1) for var, found in known.items()})

    def _as_operand(self, array: NdArray, among_arrays: bool) -> NdArray:
        size = sum(1 for _ in ir.find(array.element, ir.Expr))
        if array.axes:
            return self.copied(array) if size > _LARGEST_ELEMENT else array
        element = self.scalar(array.element)
        return NdArray(array.shape, self.let("scalar", element) if among_arrays or size > _LARGEST_SCALAR else element)

    def _in_gm(self, buffer: ir.Buffer) -> ir.Buffer:
        """A copy in GM, where transfers can start anywhere and take any strides."""
        copy, indices = self.buffer(buffer.dtype, buffer.shape, Space.GM, f"{buffer.name}_moved"), AXES[: buffer.rank]
        self.write(ir.Element(copy, indices), NdArray(buffer.shape, ir.Element(buffer, indices)))
        return copy


def view_of(element: ir.Element) -> ir.View:
    """The window that holds just one element."""
    assert not isinstance(element.base, ir.Array)
    return ir.View(element.base, element.indices, (ir.UNIT, ir.UNIT))


def is_window(element: ir.Element, tile: Sequence[ir.Axis]) -> bool:
    """Whether the vector unit reaches what an element of a buffer sweeps: unbroken lines that start on a block."""
    assert isinstance(element.base, ir.Buffer)
    rows, cols = [None, None, *tile][-2:]
    steps = (Affine(ir.ZERO, per_row=ir.ONE), Affine(ir.ZERO, per_col=ir.ONE))
    known = {axis.var: step for axis, step in zip((rows, cols), steps, strict=True) if axis}

    def uniform(index: ir.Expr) -> ir.Expr | None:
        return index if known.keys().isdisjoint(ir.find(index, ir.Var)) else None

    indices = [linear for index in element.indices if (linear := affine(index, known, uniform)) is not None]
    if len(indices) < element.base.rank or (found := sweep(element.base, indices, rows, cols)) is None:
        return False
    view, variation = found
    if not any(variation):
        return True
    along = [dim.axis for dim in view.dims if dim.axis is not None]
    if len(set(along)) < len(along) or any(dim.step != ir.ONE for dim in view.dims):
        return False
    inner = max((axis for axis, size in enumerate(element.base.shape) if size > 1), default=0)
    is_aligned = ir.is_multiple(view.offsets[inner], ir.BLOCK_BYTES * 8 // element.dtype.bits)
    return is_aligned and (len(along) == 1 or inner in along)
