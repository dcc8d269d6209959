"""Names a buffer that holds several values in turn, so that the name is true of all of them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit.dataflow import sources_of
from npu_tilelang_migrate.migrate.emit.instructions import PortCall
from npu_tilelang_migrate.migrate.transform import nodes

_FORM = re.compile(r"(_(ub|row|part|cast|t|f16|bf16|f32|i32|i64))+$")
"""What the migrator adds to the name of a value for another form of it."""


def shared_name(members: Sequence[m.Buffer], steps: Sequence[PortCall]) -> str:
    """The name of a member, if all the others are copies of it or steps on the way to it. Else a neutral one."""
    named = sorted((member for member in members if member.name), key=lambda member: member.location is None)
    group = set(members)
    own = [step for step in steps if step.result in group] if named else []
    for owner in named:
        if _lead_to(owner, members, own).issuperset(members):
            return owner.name
    if members[0].dtype == m.BOOL:
        return "mask"
    moved = {buffer for step in steps if _is_transfer(step) for buffer in m.find(step.args, m.Buffer)}
    return "staging" if moved.issuperset(members) else "work" if named else "tmp"


def _is_transfer(step: PortCall) -> bool:
    return step.name == "copy" and any(nodes.is_global(side) for side in step.args)


def _lead_to(owner: m.Buffer, members: Sequence[m.Buffer], steps: Sequence[PortCall]) -> set[m.Buffer]:
    """The members that hold its value in some form. One that the author named otherwise must be a plain copy."""
    stem = _FORM.sub("", owner.name).lower()
    found = {member for member in members if _FORM.sub("", member.name).lower() == stem}
    for step in (*reversed(steps), *steps):
        sources = sources_of(step).intersection(members)
        if step.is_move and (step.result in found or sources & found):
            found |= {step.result, *sources}
        elif step.in_place and step.result in found:
            found |= {source for source in sources if not source.name or (owner.location and not source.location)}
    return found
