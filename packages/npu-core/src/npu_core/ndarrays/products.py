"""Matrix products on the cube unit, and the rewrites that keep their factors and sums out of UB."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from npu_core import ir
from npu_core.analysis.affine import Affine, affine, sweep
from npu_core.chips import Space
from npu_core.ndarrays.cleanup import only_statement, writers_by_buffer
from npu_core.ndarrays.emitter import ArrayEmitter
from npu_core.ndarrays.value import AXES, NdArray, at
from npu_core.ops.cube import ACCUMULATORS


def product(out: ArrayEmitter, left: NdArray, right: NdArray) -> NdArray:
    """`left @ right` over the last two axes, in the dtype that the cube unit sums in."""
    shape, batches = (*left.shape[:-1], right.shape[-1]), range(left.rank - 2)
    dtype = ACCUMULATORS[left.dtype]
    passed = out.buffer(dtype, shape, Space.GM)
    with out.loops(shape, batches) as outer:
        moved = {**outer, left.rank - 2: AXES[0], left.rank - 1: AXES[1]}
        factors = [_factor(out, NdArray(array.shape[-2:], at(array.element, moved))) for array in (left, right)]
        sums = ir.View.of(out.buffer(dtype, shape[-2:], Space.L0C))
        out.builder.call("matmul", sums, *factors)
        out.builder.call("drain", ir.View.of(passed, [*outer.values(), 0, 0], shape[-2:]), sums)
    result = NdArray.of(shape, ir.Element(passed, AXES[: len(shape)]))
    return result if result.axes else out.assigned(result)


def _factor(out: ArrayEmitter, matrix: NdArray) -> ir.View:
    """A buffer that holds a matrix or its transpose. What has yet to be computed goes straight to a channel."""
    read = matrix.element
    if isinstance(read, ir.Element) and isinstance(read.base, ir.Buffer):
        if (read.indices, read.base.shape) == (AXES[:2], matrix.shape):
            return ir.View.of(read.base)
        if (read.indices[::-1], read.base.shape[::-1]) == (AXES[:2], matrix.shape):
            return ir.View.of(read.base).transposed()
    passed = out.buffer(matrix.dtype, matrix.shape, Space.GM, "factor")
    out.write(ir.Element(passed, AXES[:2]), matrix)
    return ir.View.of(passed)


def load_factors_to_l1(block: ir.Block, names: ir.Names) -> ir.Block:
    """Where a factor is just what one transfer loaded, let the cube core load it for itself."""
    writers = writers_by_buffer(block)
    factors = (view.base for call in ir.calls(block) if call.op == "matmul" for view in ir.find(call, ir.View))
    twins: dict[ir.Node, ir.Buffer] = {
        buffer: replace(buffer, name=names.fresh(f"{buffer.name}_l1"), space=Space.L1)
        for buffer in dict.fromkeys(factors)
        if isinstance(buffer, ir.Buffer) and buffer.space is Space.UB and _is_only_loaded(writers[buffer])
    }

    def with_twin(statement: ir.Parallel | ir.Call) -> ir.Block:
        if isinstance(statement, ir.Parallel):
            store = only_statement(statement)
            if not isinstance(store, ir.Store) or store.base not in twins or (source := _source(statement)) is None:
                return (statement,)
            tile = ir.View.of(twins[store.base], sizes=source.shape)
            return statement, ir.call("load", tile, source, location=statement.location)
        in_l1 = ir.rewrite(statement, lambda node: twins.get(node, node) if isinstance(node, ir.Buffer) else node)
        if statement.op == "fillpad" and in_l1 != statement:
            return statement, in_l1
        return (in_l1 if statement.op == "matmul" else statement,)

    return ir.replace_statements(block, ir.Parallel | ir.Call, with_twin) if twins else block  # type: ignore[arg-type]


def _is_only_loaded(writers: list[ir.Statement]) -> bool:
    if not writers or not isinstance(load := writers[0], ir.Parallel) or _source(load) is None:
        return False
    zero = ir.const(0, next(ir.find(load, ir.Element)).dtype)
    return all(isinstance(one, ir.Call) and (one.op, one.operands[-1]) == ("fillpad", zero) for one in writers[1:])


def _source(region: ir.Parallel) -> ir.View | None:
    """The window of GM that a region copies to the origin of a buffer, if its rows are unbroken."""
    match only_statement(region), region.axes:
        case ir.Store(_, indices, ir.Element(ir.Tensor() as tensor, (offset,), None)), (rows, cols) if indices == (
            rows.var,
            cols.var,
        ):
            known = {rows.var: Affine(ir.ZERO, per_row=ir.ONE), cols.var: Affine(ir.ZERO, per_col=ir.ONE)}
            index = affine(offset, known, lambda part: part if isinstance(part, ir.Var | ir.Const) else None)
            found = index and sweep(tensor, [index], rows, cols)
            return found[0] if found and all(found[1]) and found[0].is_dense(1) else None
    return None


def accumulate_in_l0c(block: ir.Block, names: ir.Names) -> ir.Block:
    """Where a loop does nothing with a buffer but add a product to it, sum those in L0C and add them after the loop."""
    mentions, writers = Counter(ir.find(block, ir.Buffer)), writers_by_buffer(block)
    replaced: dict[ir.Node, ir.Buffer] = {}

    def visit(statements: ir.Block) -> ir.Block:
        done: list[ir.Statement] = []
        for statement in statements:
            after: list[ir.Statement] = []
            for matmul, drain, addition in _sums(statement, mentions) if isinstance(statement, ir.For) else ():
                started, place = ir.Var(names.fresh("started"), ir.DType.BOOL), matmul.location
                adding = replace(matmul, operands=(*matmul.operands, matmul.operands[0]))
                step = (
                    ir.If(ir.apply("not", started), (matmul,), (adding,), location=place),
                    ir.Assign(started, ir.as_expr(True), location=place),
                )
                statement = _edited(statement, {id(matmul): step, id(drain): (), id(addition): ()})
                total, passed = next(ir.find(addition, ir.Store)).base, next(ir.find(drain, ir.Buffer))
                assert isinstance(total, ir.Buffer)
                start = writers[total][0]
                if len(writers[total]) == 2 and _sets_zero(start) and any(one is start for one in done):
                    # The sum is all that the buffer ever holds, so its readers can take it from the channel.
                    replaced[total] = passed
                    done = [one for one in done if one is not start]
                    after.append(ir.If(started, (drain,), (start,), location=place))
                else:
                    after.append(ir.If(started, (drain, addition), location=place))
                done.append(ir.Assign(started, ir.as_expr(False), location=place))
            done += [ir.map_blocks(statement, visit) if not isinstance(statement, ir.Parallel) else statement, *after]
        return tuple(done)

    return ir.rewrite(visit(block), lambda node: replaced.get(node, node) if isinstance(node, ir.Buffer) else node)


def _sums(loop: ir.For, mentions: Counter[ir.Buffer]) -> list[tuple[ir.Call, ir.Call, ir.Parallel]]:
    """Each product in a loop that is drained only to be added to a buffer, which the loop does not otherwise use."""
    inside, found = Counter(ir.find(loop, ir.Buffer)), []
    for body in _blocks(loop):
        for position, drain in enumerate(body):
            if not isinstance(drain, ir.Call) or drain.op != "drain":
                continue
            matmul, passed = body[position - 1], next(ir.find(drain, ir.Buffer))
            reader = next((one for one in body[position + 1 :] if passed in ir.find(one, ir.Buffer)), None)
            if isinstance(matmul, ir.Call) and isinstance(reader, ir.Parallel) and mentions[passed] == 2:
                total = _added_to(reader, passed)
                if total is not None and inside[total] == 2 < mentions[total]:
                    found.append((matmul, drain, reader))
    return found


def _blocks(statement: ir.Statement) -> Iterator[ir.Block]:
    return (body for inner in ir.walk((statement,)) for body in ir.blocks_of(inner))


def _added_to(region: ir.Parallel, passed: ir.Buffer) -> ir.Buffer | None:
    match only_statement(region):
        case ir.Store(ir.Buffer() as total, indices, ir.Apply("add", args)) if total.shape == passed.shape:
            return total if set(args) == {ir.Element(total, indices), ir.Element(passed, indices)} else None
    return None


def _sets_zero(statement: ir.Statement) -> bool:
    store = only_statement(statement)
    return isinstance(store, ir.Store) and store.value == ir.const(0, store.value.dtype)


def _edited(statement: ir.Statement, edits: dict[int, ir.Block]) -> ir.Statement:
    """`statement` with others in place of some that are inside it, which are given by their `id`."""
    if not any(id(inner) in edits for inner in ir.walk((statement,))):
        return statement

    def change(block: ir.Block) -> ir.Block:
        return tuple(part for one in block for part in (edits[id(one)] if id(one) in edits else (_edited(one, edits),)))

    return ir.map_blocks(statement, change)
