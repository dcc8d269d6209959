"""Which variables each statement of a kernel reads and sets.

An observer sees memory only, so this is how an undefined value is followed through the scalar unit.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npu_core import ir
from npu_core.pipeline import Site


class Flow(NamedTuple):
    """The statement at `site` sets a variable, or certainly uses it."""

    site: int
    variable: int
    is_target: bool


def scalar_flows(kernel: ir.Kernel, sites: Sequence[Site]) -> list[Flow]:
    if not any(call.result for call in ir.calls(kernel.body)):
        return []
    # A loop sets its counter unseen, so counters are not followed.
    counters = {statement.var for statement in ir.walk(kernel.body) if isinstance(statement, ir.For)}
    numbers: dict[ir.Var, int] = {}
    flows = []
    for index, site in enumerate(sites):
        match site.statement:
            case ir.Assign(target, value):
                used, changed = [value], [target]
            case ir.Call(operands=operands, result=result):
                used, changed = [value for value in operands if isinstance(value, ir.Expr)], [result] if result else []
            case _:
                continue
        for var, is_target in (*((var, False) for e in used for var in _always_used(e)), *((v, True) for v in changed)):
            if var not in counters:
                flows.append(Flow(index, numbers.setdefault(var, len(numbers)), is_target))
    return flows


def _always_used(value: ir.Expr) -> Iterator[ir.Var]:
    if isinstance(value, ir.Var):
        yield value
    elif isinstance(value, ir.Apply) and value.op not in ("and", "or"):
        for argument in value.args[:1] if value.op == "select" else value.args:
            yield from _always_used(argument)
