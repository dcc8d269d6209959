"""Names a buffer that holds several values in turn, so that the name is true of all of them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit.dataflow import sources_of
from npu_tilelang_migrate.migrate.emit.instructions import PortCall

_FORM = re.compile(r"(_(ub|row|part|cast|t|f16|bf16|f32|i32|i64))+$")
"""What the migrator adds to the name of a value for another form of it."""


def shared_name(members: Sequence[m.Buffer], steps: Sequence[PortCall]) -> str:
    """`members` are in the order of their first use. The author's names go before those that the migrator made."""
    named = sorted((member for member in members if member.name), key=lambda member: member.location is None)
    stems = list(dict.fromkeys(_FORM.sub("", member.name).lower() for member in members if member.name))
    if named and _all_lead_to(named, members, steps):
        if len(stems) == 1:
            return named[0].name
        if all(member.name.endswith("_ub") for member in named):
            return "staging"
        if len(stems) == 2:
            return "_or_".join(stems)
    return "mask" if members[0].dtype == m.BOOL else "tmp"


def _all_lead_to(named: Sequence[m.Buffer], members: Sequence[m.Buffer], steps: Sequence[PortCall]) -> bool:
    """Whether each value without a name is a step on the way to one with a name, in the same buffer."""
    found = set(named)
    for step in reversed(steps):
        if step.result in found and (step.in_place or step.is_move):
            found |= sources_of(step).intersection(members)
    return found.issuperset(members)
