"""The writes that the npuir compiler loses in Developer mode, by its source (`src/target/codegen_npuir_dev.cc`).

In that mode a buffer is a value. A loop or a branch hands on only the buffers that `LoopCarriedVarCollector` finds in
it, which knows just some instructions. Any other buffer has its old value again afterwards. These are warnings, since
TVM may first simplify the loop or the branch away.
"""

from __future__ import annotations

from collections.abc import Iterator

from npu_core.diagnostics import Diagnostic, Severity
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.npu.npuir.slices import BINARY, UNARY

_CARRYING = (*BINARY, *UNARY, "vlog2", "vclamp", "gemm")
_WITHOUT_RESULT = ("transpose", "interleave", "deinterleave", "concat", "pad", "flip", "gather")
"""Their code generators never give the destination its new value."""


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


def lost_writes(block: m.Block) -> Iterator[Diagnostic]:
    for position, statement in enumerate(block):
        if isinstance(statement, m.If | m.Loop):
            yield from _lost_at_end(statement, block[position + 1 :])
        elif isinstance(statement, m.Call) and statement.main_name in _WITHOUT_RESULT:
            message = f"in Developer mode the npuir compiler drops the result of `T.{statement.name}`"
            yield _warning(statement, message, "try this kernel on a chip early, or write it for Expert mode")
        yield from lost_writes(m.inside(statement))


def _lost_at_end(construct: m.If | m.Loop, later: m.Block) -> Iterator[Diagnostic]:
    """A write is needed afterwards if nothing inside reads it, or if the next statement to use its buffer does."""
    inside = list(m.walk(m.inside(construct)))
    kept = {buffer for statement in inside for buffer in carried_by(statement)}
    kept |= {statement.buffer for statement in inside if isinstance(statement, m.Allocate)}
    for call in (statement for statement in inside if isinstance(statement, m.Call)):
        for buffer in (result.buffer for result in call.operands()[1]):
            if buffer in kept or buffer.scope == "global":
                continue
            user = next((one for one in m.walk(later) if buffer in m.find(m.head(one), m.Buffer)), None)
            if not any(_reads(one, buffer) for one in inside if one is not call) or (user and _reads(user, buffer)):
                where = "loop" if isinstance(construct, m.Loop) else "branch"
                message = f"in Developer mode the npuir compiler loses this write of `{buffer}` when its {where} ends"
                yield _warning(call, message, f"add `T.copy({buffer}, {buffer})` after it, which moves nothing")


def _reads(statement: m.Statement, buffer: m.Buffer) -> bool:
    if isinstance(statement, m.Call):
        return buffer in m.find(statement.operands()[0], m.Buffer)
    return buffer in m.find(statement.value if isinstance(statement, m.Store) else m.head(statement), m.Buffer)


def _warning(call: m.Call, message: str, hint: str) -> Diagnostic:
    return Diagnostic("VENDOR_DIFFERS", message, Severity.WARNING, hint, call.location)
