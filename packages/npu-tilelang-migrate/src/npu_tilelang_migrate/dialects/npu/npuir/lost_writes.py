"""The writes that the npuir compiler loses in Developer mode, by its source (`src/target/codegen_npuir_dev.cc`).

In that mode a buffer is a value. A loop or a branch hands on only the buffers that `LoopCarriedVarCollector` finds in
it, which knows just some instructions. Any other buffer has its old value again afterwards.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.npu.npuir.slices import BINARY, UNARY
from npu_tilelang_migrate.errors import TileLangError

_CARRYING = (*BINARY, *UNARY, "vlog2", "vclamp", "gemm")
_WITHOUT_RESULT = {
    "transpose": "use `T.reshape` between a row and a column, and else assign `y[j, i] = x[i, j]` in `T.serial` loops",
    "interleave": "assign `y[i, 2 * j]` and `y[i, 2 * j + 1]` in `T.serial` loops",
    "deinterleave": "read `x[i, 2 * j]` and `x[i, 2 * j + 1]` in `T.serial` loops",
    "concat": "`T.copy` each part to its slice of the result",
    "pad": "fill the result with `T.vbrc`, and `T.copy` the source to its slice",
    "flip": "assign `y[i, j] = x[i, n - 1 - j]` in `T.serial` loops",
    "gather": "assign `y[i, j] = x[i, index[i, j]]` in `T.serial` loops",
}
"""The instructions whose code generators never give the destination its new value, and what to write instead."""


class LostWrite(NamedTuple):
    call: m.Call
    message: str
    hint: str

    @property
    def error(self) -> TileLangError:
        return TileLangError(self.message, hint=self.hint, location=self.call.location, kind="LOST_WRITE")


def carried_by(statement: m.Statement) -> set[m.Buffer]:
    """The buffers that the loops and branches around a statement hand on because of it."""
    if isinstance(statement, m.Store):
        return {statement.target.buffer}
    if not isinstance(statement, m.Call):
        return set()
    if (name := statement.main_name) == "copy":
        return {result.buffer for result in statement.operands()[1]}
    if name in _CARRYING or name.startswith("reduce"):
        return {operand.buffer for operand in statement.arguments.values() if isinstance(operand, m.Memory)}
    return set()


def lost_writes(block: m.Block, paths: Sequence[m.Block] = ((),)) -> Iterator[LostWrite]:
    """`paths` are the ways to go on after the block: to the end of the kernel, or into the next turn of a loop."""
    for position, statement in enumerate(block):
        if isinstance(statement, m.Call) and (instead := _WITHOUT_RESULT.get(statement.main_name)):
            message = f"in Developer mode the npuir compiler drops the result of `T.{statement.name}`"
            yield LostWrite(statement, message, f"{instead}; or write the kernel for Expert mode")
        if not (inside := m.inside(statement)):
            continue
        after = [(*block[position + 1 :], *path) for path in paths]
        if isinstance(statement, m.If):
            yield from _lost_at_end(statement, after)
            yield from lost_writes(statement.body, after)
            yield from lost_writes(statement.otherwise, after)
        elif isinstance(statement, m.Loop) and not _is_removed(statement):
            yield from _lost_at_end(statement, [*after, inside])
            yield from lost_writes(inside, [*after, inside])
        else:
            yield from lost_writes(inside, after)


def _is_removed(loop: m.Loop) -> bool:
    """TVM replaces a plain loop of one turn by its body."""
    return loop.kind != "Pipelined" and all((m.static(axis.start), m.static(axis.stop)) == (0, 1) for axis in loop.axes)


def _lost_at_end(construct: m.If | m.Loop, paths: Sequence[m.Block]) -> Iterator[LostWrite]:
    inside = list(m.walk(m.inside(construct)))
    kept = {buffer for statement in inside for buffer in carried_by(statement)}
    kept |= {statement.buffer for statement in inside if isinstance(statement, m.Allocate)}
    for call in (statement for statement in inside if isinstance(statement, m.Call)):
        for buffer in (result.buffer for result in call.operands()[1]):
            if buffer in kept or buffer.scope == "global" or call.main_name in _WITHOUT_RESULT:
                continue
            is_used_inside = any(_reads(one, buffer) for one in inside if one is not call)
            if any(_is_needed(buffer, path, is_used_inside) for path in paths):
                where = "loop" if isinstance(construct, m.Loop) else "branch"
                message = f"in Developer mode the npuir compiler loses this write of `{buffer}` when its {where} ends"
                yield LostWrite(call, message, f"add `T.copy({buffer}, {buffer})` after it, which moves nothing")


def _is_needed(buffer: m.Buffer, path: m.Block, has_served: bool) -> bool:
    """Whether a path reads what a buffer holds.

    A value that `has_served` a reader ends at the next write. Any other may be the padding around what is written next.
    """
    for statement in m.walk(path):
        if buffer not in m.find(m.head(statement), m.Buffer):
            continue
        if _reads(statement, buffer):
            return True
        if has_served or isinstance(statement, m.Allocate):
            break
    return False


def _reads(statement: m.Statement, buffer: m.Buffer) -> bool:
    if isinstance(statement, m.Call):
        return buffer in m.find(statement.operands()[0], m.Buffer)
    if isinstance(statement, m.Store):
        return buffer in m.find((statement.value, statement.target.starts), m.Buffer)
    return not isinstance(statement, m.Allocate) and buffer in m.find(m.head(statement), m.Buffer)
