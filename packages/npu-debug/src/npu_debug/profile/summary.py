"""A whole run as text, and its comparison with another."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from npu_core.cli.tables import print_table
from npu_debug.profile import groups
from npu_debug.profile.comparison import Change, Comparison, Totals
from npu_debug.profile.groups import Group
from npu_debug.profile.run import Estimate, Run, caveats
from npu_debug.profile.table import place, size, source_line

_ROWS_SHOWN, _LINES_SHOWN, _TEXT_WIDTH = 20, 10, 56
_LEAST_MODULE_SHARE = 0.01


def print_breakdown(run: Run) -> None:
    """The tables of operators, modules, lines and fallbacks. One that would say nothing new is left out."""
    has_backward = any(origin.is_backward for operator in run.operators for origin in operator.calls)
    headings = "Modelled us", "Share", *(["Of it backward"] if has_backward else [])

    def times(group: Group) -> list[str]:
        backward = [f"{group.backward_us:.1f}"] if has_backward else []
        return [f"{group.total_us:.1f}", f"{run.share(group.total_us):.0%}", *backward]

    if len(run.operators) > 1 or not run.kernels():
        rows = [
            [
                label,
                op.estimate,
                str(op.count),
                f"{op.total_us:.1f}",
                f"{run.share(op.total_us):.0%}",
                _cut(op.arguments),
            ]
            for label, op in run.by_time()
        ]
        _print(("Operator", "Estimate", "Calls", "Modelled us", "Share", "Arguments"), rows)
    modules = groups.by_module(run, merge_layers=groups.has_many_modules(run))
    if list(modules) != [(groups.NO_MODULE,)]:
        large = [(path, group) for path, group in modules.items() if run.share(group.total_us) >= _LEAST_MODULE_SHARE]
        _print(("Module", *headings), [["  " * (len(path) - 1) + path[-1], *times(group)] for path, group in large])
    if len(lines := groups.by_line(run)) > 1:
        rows = [[place(*line), *times(group), _cut(source_line(*line).strip())] for line, group in lines.items()]
        _print(("Line", *headings, "Source"), rows, _LINES_SHOWN)
    rows = [
        [name, str(group.calls.total()), f"{group.total_us:.1f}", place(file, line), reason]
        for (name, reason, file, line), group in groups.by_fallback(run).items()
    ]
    _print(("Fell back to eager", "Calls", "Modelled us", "Line", "Reason"), rows, _LINES_SHOWN)


def print_totals(run: Run) -> None:
    parts = (
        f"{run.modelled_us_by(estimate):.1f} us in {_calls(count)} by the {estimate}"
        for estimate in Estimate
        if (count := sum(operator.count for operator in run.operators if operator.estimate is estimate))
    )
    peak, capacity = run.peak_memory_bytes or 0, run.chip.gm_bytes
    print(f"\nModelled total  {run.modelled_us:.1f} us on {run.chip.name}: {', '.join(parts)}")
    print(f"Peak memory     {size(peak)} of {size(capacity)} ({peak / capacity:.1%})")
    if unchecked := sum(op.total_us for op in run.operators if op.profile and op.profile.unchecked):
        print(f"Not checked     {unchecked:.1f} us are in kernels outside the model's checked range")
    print(*caveats(run), sep="\n")


def print_comparison(comparison: Comparison) -> None:
    print(f"\nAgainst {comparison.source}", *comparison.notes, sep="\n")
    headings = "Modelled us", "Change", "Calls", "GM bytes"
    rows = [
        [change.name, *_cells(change), _cut(change.arguments)] for change in (comparison.total, *comparison.operators)
    ]
    _print(("Operator", *headings, "Arguments"), rows)
    _print(("Module", *headings), [[change.name, *_cells(change)] for change in comparison.modules], _LINES_SHOWN)
    before, after = comparison.peak_memory_bytes
    if before is not None and after is not None:
        print(f"\nPeak memory  {size(before)} -> {size(after)}")
    if not comparison.operators:
        print("No operator has changed.")


def _cells(change: Change) -> list[str]:
    def both(show: Callable[[Totals], str]) -> str:
        return " -> ".join(show(side) if side else "none" for side in (change.before, change.after))

    if change.before and change.after and change.before.modelled_us:
        verdict = f"{change.gained_us / change.before.modelled_us:+.1%}"
    else:
        verdict = "new" if change.after else "gone"
    time, calls = both(lambda side: f"{side.modelled_us:.1f}"), both(lambda side: str(side.calls))
    return [time, verdict, calls, both(lambda side: size(side.gm_bytes))]


def _print(headings: Sequence[str], rows: Sequence[Sequence[str]], limit: int = _ROWS_SHOWN) -> None:
    if rows:
        print()
        print_table(headings, rows[:limit])
    if len(rows) > limit:
        print(f"... and {len(rows) - limit} more in the report")


def _cut(text: str) -> str:
    return text if len(text) <= _TEXT_WIDTH else f"{text[: _TEXT_WIDTH - 3]}..."


def _calls(count: int) -> str:
    return "1 call" if count == 1 else f"{count} calls"
