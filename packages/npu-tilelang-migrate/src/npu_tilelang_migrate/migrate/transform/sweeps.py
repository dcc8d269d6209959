"""Goes through an axis in pieces where it cannot be cut into tiles, because some buffer must hold all of it.

A sweep is a run of statements in which the elements of a lane have nothing to do with each other. It becomes a loop
over pieces of the lane. Its temporaries then take the room of one piece, and so does each buffer that hands nothing on
from one sweep to another. This is strip mining, with loop fusion and the contraction of arrays.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.reductions import identity
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.injectivity import undetermined
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, is_python
from npu_tilelang_migrate.migrate.transform import axes, nodes
from npu_tilelang_migrate.migrate.transform.definitions import is_written_before_read
from npu_tilelang_migrate.migrate.transform.nodes import For, Map, MapProgram
from npu_tilelang_migrate.migrate.transform.piece_sizes import CHOICES, PieceSizes
from npu_tilelang_migrate.migrate.transform.storage import Nibbles

_FEW_ROWS = 8


@dataclass(frozen=True, eq=False)
class _Sweep:
    steps: m.Block
    loops: tuple[Counter, ...]
    """The counters of the loops around it."""


def sweep_in_pieces(program: MapProgram, sizes: PieceSizes) -> None:
    orders = [axes.row_and_column(step) for step in nodes.maps(program.body)]
    rows = [lane for order in orders for lane in order[:-1]]
    whole = {id(lane): lane.extent for lane in axes.all_lanes(program.body)}
    contracted: dict[int, set[m.Buffer]] = {}
    """By the counter of each loop over pieces, the buffers that it is known to carry nothing in."""
    for lane in sorted(axes.all_lanes(program.body), key=lambda lane: -_depth_below(lane, orders)):
        is_row = nodes.among(lane, rows)
        if not _is_uncut(lane, program, sizes) or algebra.at_most(lane.extent, _FEW_ROWS if is_row else CHOICES[-1]):
            continue
        body = nodes.each_statement(program.body, lambda step, lane=lane: _with_start_apart(step, lane))  # type: ignore[misc]
        sweeps = list(_sweeps(body, lane, ()))
        small = _contractible(body, sweeps, lane, contracted)
        if not (runs := [run for sweep in sweeps if (run := _without_moves_at_ends(sweep.steps, small, is_row))]):
            continue
        if is_row:
            inner = (order[[*map(id, order)].index(id(lane)) + 1 :] for order in orders if nodes.among(lane, order))
            widths = [math.prod(sizes.columns(whole[id(one)]) for one in lanes) for lanes in inner if lanes]
            step = size = sizes.rows(lane.extent, [algebra.simplified(width) for width in widths])
        else:  # Where the two differ there is one piece. The first is known to keep the copies aligned.
            step, size = sizes.most, sizes.columns(lane.extent)
        part = Counter("part", m.INT32, m.Role.LOOP, extent=m.apply("ceildiv", lane.extent, step))
        piece = nodes.lane(lane.name, size)
        piece.live = lane.extent - part * step
        loops = {
            run[0]: For(part, _for_piece(run, lane, piece, part * step, small), location=run[0].location)
            for run in runs
        }
        for buffer, axis in small.items():
            buffer.shape = (*buffer.shape[:axis], size, *buffer.shape[axis + 1 :])
        program.body = _replaced(body, loops, {step for run in runs for step in run})
        contracted[id(part)] = set(small)
    if contracted:
        program.changes.append("what cannot be cut into tiles is worked on in pieces, as large as UB allows")


def _depth_below(lane: Counter, orders: list[list[Counter]]) -> int:
    """The most lanes that any map has inside this one. Outer lanes get their loops first."""
    return max(len(order) - position for order in orders for position, one in enumerate(order) if one is lane)


def _is_uncut(lane: Counter, program: MapProgram, sizes: PieceSizes) -> bool:
    """The lane of a tile has `live` set. The cube unit needs its operands whole."""
    products = (step for step in nodes.maps(program.body) if step.op == "gemm")
    is_fixed = is_python(lane.extent) and lane.live is None and lane.extent not in sizes
    return is_fixed and not any(nodes.among(lane, step.lanes) for step in products)


def _with_start_apart(step: m.Statement, lane: Counter) -> m.Statement | m.Block:
    """A reduction along the lane starts before the first piece, and each piece adds to it."""
    if not isinstance(step, Map) or step.clear is not True or step.op not in nodes.REDUCTIONS:
        return step
    if not nodes.among(lane, step.joined) or step.target.buffer in nodes.read_in(step):
        return step
    kept = tuple(one for one in step.lanes if not nodes.among(one, step.joined))
    mask = tuple(test for test in step.mask if not any(nodes.mentions(test, one) for one in step.joined))
    start = Map(step.target, identity(step.op, step.target.dtype), kept, mask, location=step.location)
    return start, dataclasses.replace(step, clear=False)


def _sweeps(block: m.Block, lane: Counter, loops: tuple[Counter, ...]) -> Iterator[_Sweep]:
    """The longest sweeps in a block, and in those of its statements that are part of none."""
    run: m.Block = ()
    for step in block:
        steps = nodes.maps(step)
        can_join = bool(steps) and all(nodes.among(lane, one.lanes) and one.op != "cumsum" for one in steps)
        if can_join and _is_independent((*run, step), lane):
            run = (*run, step)
            continue
        yield from [_Sweep(run, loops)] if run else []
        run = (step,) if can_join and run and _is_independent((step,), lane) else ()
        if not run and isinstance(step, For):
            yield from _sweeps(step.body, lane, (*loops, step.counter))
        elif not run and isinstance(step, m.If):
            yield from (sweep for arm in (step.body, step.otherwise) for sweep in _sweeps(arm, lane, loops))
    yield from [_Sweep(run, loops)] if run else []


def _is_independent(run: m.Block, lane: Counter) -> bool:
    """Whether the elements of a lane may go through some statements in any order."""
    steps, loads, written = nodes.maps(run), nodes.accesses(run), nodes.written_in(run)
    for buffer in written:
        uses = [load for load in loads if load.buffer is buffer]
        if _axis_of(lane, uses) is not None:
            continue
        writes = [step for step in steps if step.target.buffer is buffer]
        if len(uses) == 1 and writes[0] in run and not writes[0].op:
            continue  # One store that nothing here reads: its lanes only take turns, as they did before.
        if _only_accumulates(writes, uses):
            continue
        counters = nodes.unique([*(loop.counter for loop in m.find(run, For)), *axes.all_lanes(run)])
        starts = nodes.written_out(uses[0].starts)
        if not all(m.same(use, uses[0]) for use in uses) or nodes.among(lane, undetermined(starts, counters, written)):
            return False
    return True


def _only_accumulates(writes: list[Map], uses: list[m.Load]) -> bool:
    """A sum in 16 bits does not count, since it would be rounded after each piece."""
    ops = {step.op if step.clear is False else "" for step in writes}
    if ops == {"atomic"}:
        return len(uses) == len(writes)
    is_exact = ops != {"sum"} or writes[0].target.dtype.bits >= 32
    return len(ops) == 1 and ops <= {*nodes.REDUCTIONS} and is_exact and len(uses) == 2 * len(writes)


def _axis_of(lane: Counter, uses: list[m.Load]) -> int | None:
    """The axis that the lane itself indexes in all these elements of one buffer."""
    return next((axis for axis in range(uses[0].buffer.rank) if all(use.starts[axis] is lane for use in uses)), None)


def _contractible(
    body: m.Block, sweeps: list[_Sweep], lane: Counter, contracted: dict[int, set[m.Buffer]]
) -> dict[m.Buffer, int]:
    """The buffers that need room for one piece only, each with the axis that the lane indexes."""
    found, loads = {}, nodes.accesses(body)
    inside = [[load.buffer for load in nodes.accesses(sweep.steps)] for sweep in sweeps]
    for buffer in dict.fromkeys(buffer for buffers in inside for buffer in buffers if not nodes.is_global(buffer)):
        uses = [load for load in loads if load.buffer is buffer]
        axis = _axis_of(lane, uses)
        if axis is None or sum(buffers.count(buffer) for buffers in inside) < len(uses):
            continue
        homes = [sweep for sweep, buffers in zip(sweeps, inside, strict=True) if buffer in buffers]
        # What a buffer holds before its only sweep is undefined, unless a loop brings it there again.
        is_new = buffer.scope == "let" or all(buffer in contracted.get(id(loop), ()) for loop in homes[0].loops)
        if (is_new and len(homes) == 1) or all(is_written_before_read(buffer, home.steps) for home in homes):
            found[buffer] = axis
    return found


def _without_moves_at_ends(run: m.Block, small: dict[m.Buffer, int], is_row: bool) -> m.Block:
    """A whole buffer is filled or moved best by one instruction, which needs no temporary.

    The exception is a vector along the rows. Used whole, it would be held as a column, at 32 bytes for each element.
    """

    def is_move(step: m.Statement) -> bool:
        if not isinstance(step, Map) or step.op or step.mask or (is_row and len(step.lanes) == 1):
            return False
        sides = [step.target, *([step.value] if isinstance(step.value, m.Load) else [])]
        is_plain = step.value.dtype == step.target.dtype if isinstance(step.value, m.Load) else is_python(step.value)
        return (
            is_plain
            and not any(side.buffer in small or isinstance(side.buffer, Nibbles) for side in sides)
            and any(not nodes.is_global(side) and axes.covers_buffer(side) for side in sides)
        )

    kept = [position for position, step in enumerate(run) if not is_move(step)]
    return run[kept[0] : kept[-1] + 1] if kept else ()


def _for_piece(run: m.Block, lane: Counter, piece: Counter, first: m.Scalar, small: dict[m.Buffer, int]) -> m.Block:
    def in_piece(node: Any) -> Any:
        if isinstance(node, m.Load) and (axis := small.get(node.buffer)) is not None:
            return m.Load(node.buffer, (*node.starts[:axis], piece, *node.starts[axis + 1 :]))
        if isinstance(node, Map):
            return dataclasses.replace(node, lanes=tuple(piece if one is lane else one for one in node.lanes))
        return node

    return nodes.normalised(nodes.substituted(nodes.rewrite(run, in_piece), {lane: first + piece}))


def _replaced(block: m.Block, loops: dict[m.Statement, For], swept: set[m.Statement]) -> m.Block:
    """With each loop in the place of the first statement of its sweep, and without the others."""
    return tuple(
        loops[step] if step in loops else nodes.with_blocks(step, lambda inner: _replaced(inner, loops, swept))
        for step in block
        if step in loops or step not in swept
    )
