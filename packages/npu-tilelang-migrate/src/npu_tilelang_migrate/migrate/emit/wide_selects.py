"""Gives a select of int64 a mask that nothing else uses.

The vendor's compiler keeps the mask of such a select in bytes, and then rejects any logic on the same buffer.
"""

from __future__ import annotations

import dataclasses
import functools

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit.instructions import PortCall
from npu_tilelang_migrate.migrate.transform import nodes

_LOGIC = ("vand", "vor", "vxor", "vnot")


def separate_masks(block: m.Block) -> m.Block:
    """It comes after buffers are shared, which could put such a mask with others again."""
    logic = (step for step in m.find(block, PortCall) if step.name in _LOGIC)
    in_logic = {buffer for step in logic for buffer in m.find(step.args, m.Buffer)}

    @functools.cache
    def scratch(name: str, shape: tuple[m.Scalar, ...], dtype: m.DType) -> m.Buffer:
        return m.Buffer(name, shape, dtype, "shared")

    def change(step: m.Statement) -> m.Statement | m.Block:
        if not isinstance(step, PortCall) or step.name != "vselect" or step.result.dtype != m.INT64:
            return step
        if (mask := step.args[0]) not in in_logic:
            return step
        taken, zeros = (scratch(name, mask.shape, m.FLOAT32) for name in ("is_taken", "zeros"))
        own, one = scratch("wide_mask", mask.shape, m.BOOL), m.Var("one", m.FLOAT32, m.Role.LET, m.cast(1, m.FLOAT32))
        copying = (
            m.Let(one, m.cast(1, m.FLOAT32)),
            PortCall.of("vbrc", one, taken),
            PortCall.of("clear", zeros),
            PortCall.of("vselect", mask, taken, zeros, taken),
            PortCall.of("vcmp", taken, zeros, own, "ne"),
        )
        return *(dataclasses.replace(part, location=step.location) for part in copying), nodes.substituted(
            step, {mask: own}
        )

    return nodes.each_statement(block, change)
