"""Writes one call, by its declaration's spelling."""

from __future__ import annotations

import re

from npu_core import ir, ops
from npu_core.analysis.outline import Step
from npu_core.chips import UNIT_OF_PIPE
from npu_core.errors import NoSpellingError
from npu_core.ops.pto.tiles import tile_at
from npu_core.ops.scratch import BORROW, RETURN
from npu_core.ops.spelling import refusal
from npu_core.targets.ascend import TARGET
from npu_core.targets.ascend.elementwise import write_elementwise
from npu_core.targets.ascend.forms import Form, form_of
from npu_core.targets.ascend.words import CoreCode, Words

_PTO_CALL = re.compile(r"\bT[A-Z_0-9]{2,}[(<]")


def write_call(core: CoreCode, step: Step, bound: ops.Bound) -> None:
    pipes = {bound.attributes.get(name) for name in ("pipe", "src", "dst")}
    absent = {pipe for pipe, unit in UNIT_OF_PIPE.items() if unit is not core.unit}
    if bound.instruction.ordering is ops.Ordering.PIPES and not pipes.isdisjoint(absent):
        return  # It stands outside the sections, and is meant for the other kind of core.
    if bound.call.op == BORROW:
        tile = tile_at(bound, "scratch")
        core.borrowed[tile.name] = tile.address
    elif bound.call.op == RETURN:
        core.borrowed.clear()
    form = form_of(step, core.chip)
    if not form.code:
        return
    try:
        _write_guarded(core, form)
    except NoSpellingError as error:
        raise refusal(form.bound, core.chip, TARGET, error) from None


def _write_guarded(core: CoreCode, form: Form) -> None:
    """Skip a call whose window is empty, because many instructions take a size of zero for the full size."""
    bound = form.bound
    domain = ir.window_of(bound.get(bound.instruction.domain))
    if bound.instruction.spread is ops.Spread.REDUCE:
        domain = ir.window_of(bound.get("dst"))
    sizes = () if domain is None or bound.call.op == "dump_data" else domain.shape
    if any(core.ranges.bounds(size)[1] <= 0 for size in sizes):
        return
    unsure = [ir.apply("gt", size, 0) for size in dict.fromkeys(sizes) if core.ranges.bounds(size)[0] <= 0]
    if not unsure:
        _write(core, form)
        return
    outer = dict(core.declared)
    with core.out.braces(f"if ({' && '.join(map(core.spell, unsure))})"):
        _write(core, form)
    core.declared = outer


def _write(core: CoreCode, form: Form) -> None:
    bound, words = form.bound, Words(core, form.step, form.bound)
    if form.is_elementwise:
        write_elementwise(core, form, words)
        return
    text = words.fill_in(form.code)
    if _PTO_CALL.search(form.code) and (unsure := [*map(words.window, form.unaligned)]):
        text = f"npu::require(npu::aligned({', '.join(unsure)})); {text}"
    if bound.call.result is not None:
        text = f"{core.spell(bound.call.result)} = {text}"
    words.declare()
    core.out.add(f"{text};")
