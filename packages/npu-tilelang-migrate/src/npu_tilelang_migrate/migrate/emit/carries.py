"""Makes each loop and branch hand on the buffers that it writes, where the npuir compiler would lose them.

It hands on the destination of a `T.copy`, and makes no instruction of a copy from a buffer to itself.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.npu.npuir.lost_writes import carried_by
from npu_tilelang_migrate.migrate.emit import dataflow
from npu_tilelang_migrate.migrate.emit.emitter import Serial
from npu_tilelang_migrate.migrate.emit.instructions import PortCall
from npu_tilelang_migrate.migrate.symbolic.meta import is_python
from npu_tilelang_migrate.migrate.transform import nodes

Slots = Mapping[m.Buffer, m.Buffer]


def with_carries(block: m.Block, slots: Slots, later: m.Block = ()) -> m.Block:
    """`slots` gives the buffer that will replace each, and `later` is what may run after the block."""
    made = []
    for position, step in enumerate(block):
        if isinstance(step, Serial | m.If):
            after = (*block[position + (not isinstance(step, Serial)) :], *later)
            step = nodes.with_blocks(step, lambda inner, after=after: with_carries(inner, slots, after))  # type: ignore[misc]
        if isinstance(step, Serial) or (isinstance(step, m.If) and not is_python(step.condition)):
            copies = (PortCall.of("copy", one, one, overwrites=False) for one in _lost(step, slots, after))
            step = dataclasses.replace(step, body=(*step.body, *copies))
        made.append(step)
    return tuple(made)


def _lost(construct: Serial | m.If, slots: Slots, after: m.Block) -> list[m.Buffer]:
    doubtful, live = _not_carried(m.inside(construct), slots), set[m.Buffer]()
    if doubtful:
        dataflow.remove_dead_writes(after, live)
    return list({slots[buffer]: buffer for buffer in doubtful if buffer in live}.values())


def _not_carried(block: m.Block, slots: Slots) -> list[m.Buffer]:
    """The buffers that a block writes, and that nothing which is compiled together with the write hands on."""
    written: list[m.Buffer] = []
    for step in block:
        if isinstance(step, PortCall) and step.name and not nodes.is_global(step.result):
            written.append(step.result)
        elif isinstance(step, Serial | m.If):
            written += _not_carried(step.body, slots) + _not_carried(getattr(step, "otherwise", ()), slots)
    carried = _carried(block, slots) if written else set()
    return [buffer for buffer in written if slots[buffer] not in carried]


def _carried(block: m.Block, slots: Slots) -> set[m.Buffer]:
    """The compiler sees only one arm of a compile-time branch, and no move within a slot."""
    found: set[m.Buffer] = set()
    for step in block:
        if isinstance(step, m.If) and is_python(step.condition):
            found |= _carried(step.body, slots) & _carried(step.otherwise, slots)
        elif not (isinstance(step, PortCall) and step.is_move and slots[step.args[0]] is slots[step.result]):
            found |= {slots.get(buffer, buffer) for buffer in carried_by(step)} | _carried(m.inside(step), slots)
    return found
