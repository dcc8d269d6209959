"""Finds the loops of shuffles that are a warp's reduction written out. One reduction replaces a gather at each step."""

from __future__ import annotations

from dataclasses import replace

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu import warps
from npu_tilelang_migrate.migrate.symbolic.algebra import simplified
from npu_tilelang_migrate.migrate.transform import nodes

_KINDS = {operation: kind for kind, operation in nodes.REDUCTIONS.items()}
_STEPS = warps.WARP_SIZE.bit_length() - 1


def as_reduction(loop: m.Loop) -> m.Call | None:
    """The reduction for `x += T.shfl_xor(x, d)` and its kin, if `d` takes each power of two below some width once."""
    steps = [step for step in loop.body if not isinstance(step, m.Allocate | m.Let)]
    match steps, loop.axes:
        case [m.Call(instruction=warps.SHUFFLE) as shuffle, m.Store(total, value)], [axis] if loop.kind != "Parallel":
            given = nodes.written_out(dict(shuffle.arguments)) if _has_only_own_lets(loop) else None
        case _:
            return None
    if given is None or given["mode"] != "xor" or total.buffer.scope not in nodes.PRIVATE:
        return None
    joined, operands = nodes.written_out(value), {total.key(), given["result"].key()}
    if (
        not isinstance(joined, m.Op)
        or joined.op not in _KINDS
        or set(map(m.expressions.key_of, joined.args)) != operands
    ):
        return None
    start, stop, step = map(m.static, (axis.start, axis.stop, axis.step))
    if (
        start is None
        or stop is None
        or not step
        or nodes.mentions(total, axis.var)
        or not m.same(given["value"], total)
    ):
        return None
    turns = range(start, stop, step)[: _STEPS + 1]
    distances = {m.static(simplified(nodes.substituted(given["lane"], {axis.var: turn}))) for turn in turns}
    width = 1 << len(turns)
    if distances != {1 << bit for bit in range(len(turns))} or not 1 < width <= (m.static(given["width"]) or 0):
        return None
    arguments = {"kind": _KINDS[joined.op], "value": total, "width": width, "result": total}
    return replace(shuffle, instruction=warps.REDUCE, arguments=arguments)


def _has_only_own_lets(loop: m.Loop) -> bool:
    """Whether each variable in it that was read from memory is bound in it, so that it may be written out."""
    own = [let.var for let in m.find(loop, m.Let)]
    return all(nodes.among(var, own) or not m.contains(nodes.written_out(var), m.Load) for var in m.find(loop, m.Var))
