"""Computes only the part of a buffer that is read, so that a masked block needs no padding if nothing looks at it."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from npu_core import ir
from npu_core.ndarrays.cleanup import only_statement, writers_by_buffer

_Extents = tuple[ir.Expr, ...]


def narrow_to_reads(block: ir.Block) -> ir.Block:
    mentions, writers = Counter(ir.find(block, ir.Buffer)), writers_by_buffer(block)

    def visit(statements: ir.Block) -> ir.Block:
        here = Counter(ir.find(statements, ir.Buffer))
        reads: dict[ir.Buffer, set[_Extents | None]] = {}
        """The windows from the origin that later statements read. None stands for any other use."""
        assigned_later: set[ir.Var] = set()

        def wanted(buffer: object) -> _Extents | None:
            if not isinstance(buffer, ir.Buffer) or here[buffer] < mentions[buffer] or len(reads.get(buffer, ())) != 1:
                return None
            (extents,) = reads[buffer]
            return extents if assigned_later.isdisjoint(ir.find(extents, ir.Var)) else None

        kept: list[ir.Statement] = []
        for statement in reversed(statements):
            if (valid := _padded_window(statement)) and wanted(valid.base) == valid.shape[-valid.base.rank :]:
                continue
            if isinstance(statement, ir.Parallel):
                write = only_statement(statement)
                if isinstance(write, ir.Store | ir.Reduce) and (extents := wanted(write.base)):
                    assert isinstance(write.base, ir.Buffer)
                    is_only_writer = len(writers[write.base]) == 1
                    statement = _narrowed(statement, write, extents) if is_only_writer else statement
                for read in ir.find(statement, ir.Element):
                    if isinstance(read.base, ir.Buffer):
                        reads.setdefault(read.base, set()).add(_window(statement, read.indices))
            else:
                for buffer in ir.find(statement, ir.Buffer):
                    reads.setdefault(buffer, set()).add(None)
                statement = ir.map_blocks(statement, visit)
            assigned_later |= ir.assigned((statement,))
            kept.append(statement)
        return tuple(reversed(kept))

    return visit(block)


def _padded_window(statement: ir.Statement) -> ir.View | None:
    """The window around which a statement pads, if it does nothing else."""
    match statement:
        case ir.If(_, (inner,), ()):
            return _padded_window(inner)
        case ir.Call("fillpad", (_, ir.View() as valid, _)) if valid.base.rank <= 2:
            return valid if set(valid.offsets) == {ir.ZERO} else None
    return None


def _window(region: ir.Parallel, indices: tuple[ir.Expr, ...]) -> _Extents | None:
    extents: dict[ir.Expr, ir.Expr] = {axis.var: axis.extent for axis in region.axes}
    return tuple(extents[index] for index in indices) if extents.keys() >= set(indices) else None


def _narrowed(region: ir.Parallel, write: ir.Store | ir.Reduce, extents: _Extents) -> ir.Parallel:
    assert isinstance(write.base, ir.Buffer)
    if _window(region, write.indices) != tuple(map(ir.as_expr, write.base.shape)):
        return region
    wanted = dict(zip(write.indices, extents, strict=True))
    return replace(region, axes=tuple(replace(axis, extent=wanted.get(axis.var, axis.extent)) for axis in region.axes))
