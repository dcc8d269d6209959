"""Gives each GEMM an accumulator of its own, which stays on the cube core for as long as only GEMMs use it."""

from __future__ import annotations

import dataclasses

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.algebra import polynomial
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, SymbolicFloat, number
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.activations import without_compare
from npu_tilelang_migrate.migrate.transform.nodes import For, Map, MapProgram

ACCUMULATOR = "accumulator"


def separate_products(program: MapProgram) -> None:
    def visit(block: m.Block) -> m.Block:
        steps = list(block)
        for loop in [step for step in steps if isinstance(step, For)]:
            for gemm in [step for step in loop.body if isinstance(step, Map) and step.op == "gemm"]:
                own = (n for n, step in enumerate(steps) if isinstance(step, For) and step.counter is loop.counter)
                if (position := next(own, None)) is not None:  # Else it is in a branch now, and is visited there.
                    steps = _accumulate_across_loop(steps, position, gemm, program.body) or steps
        return tuple(nodes.with_blocks(step, visit) for step in steps)

    program.body = nodes.each_statement(visit(program.body), _alone)
    if any(step.op == "gemm" for step in nodes.maps(program.body)):
        program.body = nodes.rewrite(program.body, lambda node: without_compare(node, program.assumptions))
    while (forwarded := _store_from_accumulator(program.body, program.body)) is not None:
        program.body = forwarded
    for gemm in (step for step in nodes.maps(program.body) if step.op == "gemm"):
        if gemm.lanes[2].live is None:
            gemm.lanes[2].live = _depth(program.body, gemm)


def _accumulator(gemm: Map) -> m.Load:
    dtype = m.FLOAT32 if gemm.target.dtype.is_float else m.INT32
    shape = tuple(lane.extent for lane in gemm.lanes[:2])
    return m.Load(m.Buffer("product", shape, dtype, ACCUMULATOR), gemm.lanes[:2])


def _accumulate_across_loop(
    steps: list[m.Statement], position: int, gemm: Map, whole: m.Block
) -> list[m.Statement] | None:
    """For a loop that only adds products to a buffer: they add up in the accumulator, and the buffer gets the sum."""
    loop, buffer = steps[position], gemm.target.buffer
    assert isinstance(loop, For)
    if buffer.scope == ACCUMULATOR:
        return None
    others = [step for step in loop.body if step is not gemm]
    first_turn = m.apply("eq", loop.counter, 0)
    restarts = m.same(gemm.clear, first_turn)
    if any(load.buffer is buffer for load in nodes.accesses(others)) or not (gemm.clear is False or restarts):
        return None
    if nodes.mentions(gemm.target, loop.counter):
        return None
    total = _accumulator(gemm)
    inner = dataclasses.replace(gemm, target=total, clear=first_turn)
    loop = dataclasses.replace(loop, body=tuple(inner if step is gemm else step for step in loop.body))
    before = [step for step in steps[:position] if any(load.buffer is buffer for load in nodes.accesses(step))][-1:]
    zeroing = [step for step in before if isinstance(step, Map) and _zeroes(step, gemm.target)]
    value = total if zeroing or restarts else gemm.target + total
    if zeroing:
        total.buffer.name, buffer.name = buffer.name, f"{buffer.name}_ub"
    result = Map(gemm.target, value, gemm.lanes[:2], location=gemm.location)
    summed: m.Block = loop, result
    later = steps[position + 1 :]
    if not algebra.at_most(1, loop.counter.extent):  # Without a turn, nothing would start the accumulator.
        unsummed: m.Block = tuple(zeroing)
        store = later[0] if later else None
        is_only_use = buffer not in nodes.read_in([step for step in nodes.maps(whole) if step not in (gemm, store)])
        if zeroing and is_only_use and isinstance(store, Map) and m.same(store.value, gemm.target):
            summed, unsummed, later = (*summed, store), (dataclasses.replace(store, value=0),), later[1:]
        summed = (m.If(m.apply("gt", loop.counter.extent, 0), summed, unsummed, location=loop.location),)
    return [*(step for step in steps[:position] if step not in zeroing), *summed, *later]


def _zeroes(step: Map, target: m.Load) -> bool:
    return m.same(step.target, target) and step.overwrites and not step.op and number(step.value) == 0


def _alone(step: m.Statement) -> m.Statement | m.Block:
    if not isinstance(step, Map) or step.op != "gemm" or step.target.buffer.scope == ACCUMULATOR:
        return step
    product = _accumulator(step)
    taken, added = (
        Map(step.target, v, step.lanes[:2], location=step.location) for v in (product, step.target + product)
    )
    use = m.If(step.clear, (taken,), (added,)) if isinstance(step.clear, m.Expr) else taken if step.clear else added
    return dataclasses.replace(step, target=product, clear=True), use


def _store_from_accumulator(block: m.Block, whole: m.Block) -> m.Block | None:
    """Lets the next copy take a product from the accumulator, if that is all that the buffer between is for."""
    used = [load.buffer for load in nodes.accesses(whole)]
    for position, (first, second) in enumerate(zip(block, (*block[1:], None), strict=False)):
        if isinstance(first, Map) and isinstance(second, Map) and isinstance(first.value, m.Load):
            passes_on = first.overwrites and not first.op and m.same(first.target, second.value)
            is_product = first.value.buffer.scope == ACCUMULATOR and not nodes.is_global(first.target)
            between = first.target.dtype
            is_exact = between in (first.value.dtype, second.target.dtype) or isinstance(between, SymbolicFloat)
            if (
                passes_on
                and is_product
                and is_exact
                and used.count(first.target.buffer) == 2
                and second.op in ("", "atomic")
            ):
                return (*block[:position], dataclasses.replace(second, value=first.value), *block[position + 2 :])
        for part in ("body", "otherwise"):
            if inner := _store_from_accumulator(getattr(first, part, ()), whole):
                return (*block[:position], dataclasses.replace(first, **{part: inner}), *block[position + 1 :])  # type: ignore[arg-type]
    return None


def _depth(whole: m.Block, gemm: Map) -> m.Scalar | None:
    """Where the data of both operands ends along the summed axis. Stopping there spares filling them with zeros."""
    lane = gemm.lanes[2]
    others = [step for step in nodes.maps(whole) if nodes.among(lane, step.lanes) and step is not gemm]
    homes = [loop.body for loop in m.find(whole, For)] + [whole]
    home = next((block for block in homes if gemm in block), ())
    ends = []
    for step in others:
        source = step.value
        if not isinstance(source, m.Load) or not nodes.is_global(source) or nodes.is_global(step.target) or step.mask:
            return None
        for index, size in zip(source.starts, source.buffer.shape, strict=True):
            slope, rest = polynomial(index).split(lane)
            moves = any(counter.role is m.Role.LOOP for counter in m.find(rest.atoms, Counter))
            if (
                slope == 1
                and not nodes.lanes_in(rest.atoms)
                and (not moves or step in home[: home.index(gemm) if home else 0])
            ):
                ends.append(polynomial(size) - rest)
    if len(ends) != len(others) or len(others) != 2 or ends[0] != ends[1] or not algebra.is_natural(ends[0] - 1):
        return None
    return ends[0].expression()
