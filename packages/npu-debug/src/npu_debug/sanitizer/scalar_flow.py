"""Which scalars that a kernel reads from memory become operands of which instructions.

An observer sees memory only, so this is how an undefined value is followed through the scalar unit.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from npu_core import ir
from npu_core.pipeline import Site


def scalar_flows(kernel: ir.Kernel, sites: Sequence[Site]) -> list[tuple[int, int]]:
    """Pairs of a site with a scalar result and a site with an operand that is certainly made from it."""
    calls = {index: site.statement for index, site in enumerate(sites) if isinstance(site.statement, ir.Call)}
    sources = {call.result: {index} for index, call in calls.items() if call.result is not None}
    if not sources:
        return []
    assignments = [statement for statement in ir.walk(kernel.body) if isinstance(statement, ir.Assign)]
    # A variable that is set in several places may hold the value of any of them, so it is not followed.
    times_set = Counter([*(step.target for step in assignments), *(call.result for call in calls.values())])
    sources = {var: found for var, found in sources.items() if times_set[var] == 1}

    def sources_of(value: ir.Expr) -> set[int]:
        return {source for var in _always_used(value) for source in sources.get(var, ())}

    for step in assignments:
        if times_set[step.target] == 1:
            sources[step.target] = sources_of(step.value)
    return [
        (source, index)
        for index, call in calls.items()
        for operand in call.operands
        if isinstance(operand, ir.Expr)
        for source in sorted(sources_of(operand))
    ]


def _always_used(value: ir.Expr) -> Iterator[ir.Var]:
    if isinstance(value, ir.Var):
        yield value
    elif isinstance(value, ir.Apply) and value.op not in ("and", "or"):
        for argument in value.args[:1] if value.op == "select" else value.args:
            yield from _always_used(argument)
