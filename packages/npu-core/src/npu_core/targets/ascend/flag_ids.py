"""The pass `renumber-flags`: the languages allow 16 flag ids for a pair of pipes, and the chip has 8."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from npu_core import ir
from npu_core.chips import HARDWARE_FLAG_IDS, Pipe

_FLAGS = ("set_flag", "wait_flag")
_ON_THE_CHIP = set(range(HARDWARE_FLAG_IDS))


def renumber_flags(kernel: ir.Kernel) -> ir.Kernel:
    """Gives each id that is too high one that its pair of pipes leaves free. Writing the kernel refuses the rest."""
    ranges, taken = ir.Ranges(kernel), defaultdict[object, set[int]](set)
    for call in ir.calls(kernel.body):
        if call.op in _FLAGS:
            taken[_pipes(call)] |= ranges.values(_id(call)) or _ON_THE_CHIP
    changes = {
        pipes: list(zip(sorted(ids - _ON_THE_CHIP), sorted(_ON_THE_CHIP - ids), strict=False))
        for pipes, ids in taken.items()
    }

    def renumbered(call: ir.Call) -> ir.Block:
        if call.op not in _FLAGS:
            return (call,)
        given = new = _id(call)
        for old, free in changes[_pipes(call)]:
            new = ir.select(ir.apply("eq", given, old), ir.const(free, given.dtype), new)
        return (replace(call, operands=(new,)),)

    return replace(kernel, body=_without_high_pairs(ir.replace_statements(kernel.body, ir.Call, renumbered)))


def _without_high_pairs(block: ir.Block) -> ir.Block:
    """A flag that is awaited as soon as it is set needs no id, because a barrier of all pipes does as much."""
    kept: list[ir.Statement] = []
    for statement in block:
        match kept[-1:], statement:
            case [ir.Call("set_flag") as first], ir.Call("wait_flag") as second if (
                replace(first, op=second.op) == second and (ir.static(_id(first)) or 0) >= HARDWARE_FLAG_IDS
            ):
                kept[-1] = ir.call("barrier", pipe=Pipe.ALL.value, location=first.location)
            case _:
                kept.append(ir.map_blocks(statement, _without_high_pairs))
    return tuple(kept)


def _pipes(flag: ir.Call) -> object:
    return frozenset(flag.attributes)


def _id(flag: ir.Call) -> ir.Expr:
    (operand,) = flag.operands
    assert isinstance(operand, ir.Expr)
    return operand
