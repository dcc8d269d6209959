"""Gives `max` and `min` the GPU's meaning. There they pass over NaN, and on the NPU NaN wins.

An extreme stays as it is where no NaN can reach it, or where the NaN would spoil the same results anyway. Any other
becomes one of these operations:

- `at_least(x, bound)` is `x if x > bound else bound`, and `at_most` likewise. They suit a bound that is never NaN.
- `fmax` and `fmin` are those of C.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.reductions import identity
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import is_static, number
from npu_tilelang_migrate.migrate.transform import axes, nodes
from npu_tilelang_migrate.migrate.transform.nan_spread import spoils_results_anyway
from npu_tilelang_migrate.migrate.transform.nodes import For, Map, MapProgram

BOUNDED = {"max": "at_least", "min": "at_most"}
EXTREMES = {"at_least": "max", "at_most": "min", "fmax": "max", "fmin": "min"}
"""For each operation that this pass makes, the one that it stands for."""

Suspects = frozenset[m.Buffer]
"""The buffers on the chip that may hold NaN on the GPU."""


def pass_over_nans(program: MapProgram) -> None:
    reductions = [step for step in nodes.maps(program.body) if step.op in BOUNDED and step.target.dtype.is_float]
    plain = [step for step in reductions if step.keeps_nan or spoils_results_anyway(program.body, step)]
    program.body, _ = _block(program.body, frozenset(), plain)


def _block(block: m.Block, suspects: Suspects, plain: list[Map]) -> tuple[m.Block, Suspects]:
    """The block rewritten, and the suspects after it. The reductions in `plain` may let NaN win."""
    made: list[m.Statement] = []
    for step in block:
        if isinstance(step, For):
            body, after = _block(step.body, suspects, plain)
            while not after <= suspects:
                body, after = _block(step.body, suspects := suspects | after, plain)
            made.append(dataclasses.replace(step, body=body))
        elif isinstance(step, m.If):
            (body, first), (otherwise, second) = (_block(arm, suspects, plain) for arm in (step.body, step.otherwise))
            condition = _rewritten(step.condition, suspects)
            made.append(dataclasses.replace(step, condition=condition, body=body, otherwise=otherwise))
            suspects = first | second
        elif isinstance(step, Map):
            own = _rewritten(step, suspects)
            is_extreme = step.op in BOUNDED and step.target.dtype.is_float and not nodes.among(step, plain)
            made += _reduction(own, suspects) if is_extreme else [own]
            suspects = _suspects_after(step, suspects)
        else:
            made.append(step)
    return tuple(made), suspects


def _rewritten(tree: Any, suspects: Suspects) -> Any:
    def change(node: Any) -> Any:
        if not isinstance(node, m.Op) or node.op not in BOUNDED:
            return node
        a, b = node.args
        first, second = _may_be_nan(a, suspects), _may_be_nan(b, suspects)
        if first and second:
            return m.Op(f"f{node.op}", (a, b), node.dtype)
        return m.Op(BOUNDED[node.op], (a, b) if first else (b, a), node.dtype) if first or second else node

    return nodes.rewrite(tree, change)


def _reduction(step: Map, suspects: Suspects) -> list[Map]:
    """Each NaN becomes the value that the reduction starts from. So does one in its target, once a number comes."""
    target, value, start = step.target, step.value, identity(step.op, step.target.dtype)
    made = []
    if step.clear is not True and target.buffer in suspects and not nodes.is_global(target):
        counts = m.Load(m.Buffer("has_number", target.buffer.shape, m.FLOAT32, "shared"), target.starts)
        is_number = m.cast(m.Op("eq", (value, value), m.BOOL), m.FLOAT32)
        kept = tuple(lane for lane in step.lanes if not nodes.among(lane, step.joined))
        outer = tuple(test for test in step.mask if not any(nodes.mentions(test, lane) for lane in step.joined))
        revived = m.apply("select", counts > 0, m.Op(BOUNDED[step.op], (target, start), target.dtype), target)
        made += [
            Map(counts, 0.0, kept, outer, location=step.location),
            dataclasses.replace(step, target=counts, value=is_number, op="max"),
            Map(target, revived, kept, outer, location=step.location),
        ]
    if _may_be_nan(value, suspects):
        value = m.Op(BOUNDED[step.op], (value, start), m.dtype_of(value))
    return [*made, dataclasses.replace(step, value=value)]


def _suspects_after(step: Map, suspects: Suspects) -> Suspects:
    buffer = step.target.buffer
    if step.op in BOUNDED and not step.keeps_nan:
        writes_nan = False
    else:  # A sum of numbers is NaN if it has both infinities.
        writes_nan = bool(step.op) or _may_be_nan(step.value, suspects)
    if writes_nan:
        return suspects | {buffer}
    return suspects - {buffer} if step.overwrites and axes.covers_buffer(step.target) else suspects


def _may_be_nan(value: m.Scalar, suspects: Suspects) -> bool:
    """The settings of a factory count as numbers."""
    if (known := number(value)) is not None:
        return math.isnan(known)
    if not m.dtype_of(value).is_float or is_static(value):
        return False
    if isinstance(value, m.Load):
        return nodes.is_global(value) or value.buffer in suspects
    if not isinstance(value, m.Op):
        return True
    doubts = [_may_be_nan(arg, suspects) for arg in value.args]
    if value.op in BOUNDED or value.op in EXTREMES:
        return all(doubts)
    if value.op in ("cast", "abs", "neg", "exp", "exp2", "floor", "ceil", *algebra.SELECTS):
        return any(doubts)
    is_plain = [(known := number(arg)) is not None and math.isfinite(known) and known != 0 for arg in value.args]
    return any(doubts) or not (value.op in ("add", "sub", "mul", "div") and any(is_plain))
