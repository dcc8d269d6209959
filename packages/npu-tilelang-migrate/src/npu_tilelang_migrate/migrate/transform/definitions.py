"""Finds out whether a block needs anything of what a buffer held before it."""

from __future__ import annotations

from typing import TypeAlias

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic.meta import is_static
from npu_tilelang_migrate.migrate.transform import axes, nodes
from npu_tilelang_migrate.migrate.transform.nodes import UNMASKED, For, Map

_Known: TypeAlias = dict[m.Buffer, frozenset[m.Scalar] | None]
"""For the buffers that may hold old values: the mask under which they are sure not to, or None if there is none."""


class _ReadsOldValue(Exception):
    pass


def is_written_before_read(buffer: m.Buffer, block: m.Block) -> bool:
    """A masked write counts for the statements that have at least its mask, and read the element that it tests for."""
    uses = [load for load in nodes.accesses(block) if load.buffer is buffer]
    axes_apart = [indices for indices in zip(*(use.starts for use in uses), strict=True) if len({*indices}) > 1]
    masks = [step.mask for step in nodes.maps(block) if step.target.buffer is buffer]
    if any(nodes.mentions(masks, lane) for lane in nodes.lanes_in(axes_apart)):
        return False
    try:
        _after_block(block, {buffer: None})
    except _ReadsOldValue:
        return False
    return True


def _after_block(block: m.Block, known: _Known) -> _Known:
    for step in block:
        if isinstance(step, Map):
            known = _after_map(step, known)
            continue
        head = step.counter.extent if isinstance(step, For) else step.condition if isinstance(step, m.If) else step
        if _needed_mask(head, known):
            raise _ReadsOldValue
        if isinstance(step, For) and _goes_by_elements(step, known):
            lane = nodes.lane(step.counter.name, step.counter.extent)
            known = _after_block(nodes.substituted(step.body, {step.counter: lane}), known)
        elif isinstance(step, For):  # It may run any number of times, or never.
            known = _without_changed_masks(known, nodes.written_in(step))
            known = _either(known, _after_block(step.body, known))
        elif isinstance(step, m.If):
            known = _either(_after_block(step.body, known), _after_block(step.otherwise, known))
    return known


def _goes_by_elements(loop: For, known: _Known) -> bool:
    """Whether each turn has an element of its own in these buffers, so that the loop is as good as a lane."""
    steps, counter = nodes.maps(loop), loop.counter
    uses = [load for load in nodes.accesses(loop) if load.buffer in known]
    masks = [step.mask for step in steps]
    return (
        is_static(counter.extent)
        and all(isinstance(step, Map) for step in loop.body)
        and all(m.same(use, uses[0]) and nodes.among(counter, use.starts) for use in uses)
        and not nodes.mentions(masks, counter)
        and nodes.read_in(masks).isdisjoint(nodes.written_in(loop))
    )


def _after_map(step: Map, known: _Known) -> _Known:
    needed, mask, buffer = _needed_mask(step, known), frozenset(step.mask), step.target.buffer
    if buffer.scope in UNMASKED and needed:  # Idle lanes write these too, so the question passes to their readers.
        known = {**known, buffer: needed}
    elif not needed <= mask:
        raise _ReadsOldValue
    elif buffer in known and not step.op and axes.covers_buffer(step.target) and (known[buffer] is None or not mask):
        known = {**known, buffer: mask}
    return _without_changed_masks(known, {buffer})


def _needed_mask(tree: object, known: _Known) -> frozenset[m.Scalar]:
    needed = frozenset[m.Scalar]()
    for buffer in nodes.read_in(tree) & known.keys():
        if (mask := known[buffer]) is None:
            raise _ReadsOldValue
        needed |= mask
    return needed


def _without_changed_masks(known: _Known, written: set[m.Buffer]) -> _Known:
    return {buffer: None if mask and nodes.read_in([*mask]) & written else mask for buffer, mask in known.items()}


def _either(first: _Known, second: _Known) -> _Known:
    nothing = frozenset[m.Scalar]()
    pairs = ((buffer, first.get(buffer, nothing), second.get(buffer, nothing)) for buffer in {*first, *second})
    return {buffer: None if a is None or b is None else a | b for buffer, a, b in pairs}
