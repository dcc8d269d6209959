"""What the page shows of a run. The scripts only draw it."""

from __future__ import annotations

from typing import Any

from npu_debug.profile import groups
from npu_debug.profile.comparison import Change, Comparison
from npu_debug.profile.groups import Group
from npu_debug.profile.page.kernels import kernel_data
from npu_debug.profile.run import Operator, Run, caveats
from npu_debug.profile.table import place, source_line

_KERNELS_IN_DETAIL = 100
_INSTRUCTIONS_OF_A_KERNEL, _INSTRUCTIONS_IN_ALL, _LEAST_INSTRUCTIONS = 3_000, 20_000, 200
"""The timelines are most of the file. The slowest kernels get their room first."""


def page_data(run: Run, title: str, comparison: Comparison | None) -> dict[str, Any]:
    kernels, room = {}, _INSTRUCTIONS_IN_ALL
    for label, profile, _ in run.kernels()[:_KERNELS_IN_DETAIL]:
        kernels[label] = kernel_data(profile, max(min(room, _INSTRUCTIONS_OF_A_KERNEL), _LEAST_INSTRUCTIONS))
        room -= len(kernels[label]["timeline"]["events"])
    return {
        "title": title,
        "chip": {"name": run.chip.name, "gm_bytes": run.chip.gm_bytes},
        "modelled_us": run.modelled_us,
        "peak_memory_bytes": run.peak_memory_bytes,
        "caveats": caveats(run),
        "operators": [_operator(label, operator, kernels.get(label)) for label, operator in run.by_time()],
        "modules": [{"path": path, **_group(group)} for path, group in groups.by_module(run).items()],
        "lines": [{**_line(*line), **_group(group)} for line, group in groups.by_line(run).items()],
        "fallbacks": [
            {"name": name, "reason": reason, **_line(file, line), **_group(group)}
            for (name, reason, file, line), group in groups.by_fallback(run).items()
        ],
        "comparison": comparison and _comparison(comparison),
    }


def _operator(label: str, operator: Operator, kernel: dict[str, Any] | None) -> dict[str, Any]:
    figures = {name: value for name, value in vars(operator).items() if name not in ("profile", "calls")}
    unchecked = operator.profile.unchecked if operator.profile else []
    totals = {"count": operator.count, "total_us": operator.total_us}
    return figures | totals | {"label": label, "unchecked": unchecked, "kernel": kernel}


def _group(group: Group) -> dict[str, Any]:
    return {"total_us": group.total_us, "backward_us": group.backward_us, "calls": [*group.calls.items()]}


def _line(file: str, line: int) -> dict[str, str]:
    return {"place": place(file, line), "text": source_line(file, line).strip()}


def _comparison(comparison: Comparison) -> dict[str, Any]:
    def row(change: Change) -> dict[str, Any]:
        before, after = (side and side._asdict() for side in (change.before, change.after))
        return change._asdict() | {"before": before, "after": after, "gained_us": change.gained_us}

    rows = {"operators": [*map(row, comparison.operators)], "modules": [*map(row, comparison.modules)]}
    return vars(comparison) | rows | {"total": row(comparison.total)}
