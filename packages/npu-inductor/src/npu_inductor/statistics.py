"""Which operators were lowered, which fell back and why, and which kernels were loaded."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from npu_core.base.logs import is_logged, log

_NAMES_ON_THE_NPU = {
    "aten._scaled_dot_product_flash_attention_for_cpu.default": "aten.scaled_dot_product_attention.default",
    "aten._scaled_dot_product_flash_attention_for_cpu_backward.default": "aten.scaled_dot_product_attention_backward",
}
"""The simulated device borrows these kernels from the CPU. The report names what the user called."""


@dataclass(frozen=True)
class Operator:
    """An operator of a compiled graph, such as `aten.add.Tensor`, with its arguments and results."""

    name: str
    signature: str
    reason: str = ""
    """Why it runs eagerly, or an empty string if it was lowered."""


@dataclass
class Statistics:
    """What the graphs that were compiled, or loaded from Inductor's cache, are made of."""

    lowered: Counter[Operator] = field(default_factory=Counter)
    fallbacks: Counter[Operator] = field(default_factory=Counter)
    kernels: dict[str, Path] = field(default_factory=dict)
    """Each kernel's name, and its folder in the cache."""


_process = Statistics()
_open = {id(_process): _process}
_placed: Counter[tuple[Operator, str]] = Counter()


@contextlib.contextmanager
def recording() -> Iterator[Statistics]:
    """Collect the statistics of the graphs that are compiled or loaded inside a `with` block."""
    statistics = Statistics()
    _open[id(statistics)] = statistics
    try:
        yield statistics
    finally:
        del _open[id(statistics)]


def note_operator(operator: Operator, count: int, place: str = "") -> None:
    """`place` is the user's line that led to the operator."""
    for statistics in list(_open.values()):
        (statistics.fallbacks if operator.reason else statistics.lowered)[operator] += count
    _placed[operator, place] += count


def note_kernel(name: str, folder: Path) -> None:
    for statistics in list(_open.values()):
        statistics.kernels[name] = folder


def report() -> None:
    """Log the statistics of the whole process: what was lowered, the counts, and last what the user can act on."""
    if not _placed:
        return
    merged = _merged_lines()
    for line, signatures in merged.items():
        if not line.reason:
            _log_line(line, signatures)
    lowered, fallbacks, kernels = _process.lowered.total(), _process.fallbacks.total(), len(_process.kernels)
    log.info(
        f"Operators lowered: {lowered}. Fused kernels: {kernels}. Fallbacks: {fallbacks}.",
        lowered=lowered,
        kernels=kernels,
        fallbacks=fallbacks,
    )
    for line, signatures in merged.items():
        if line.reason:
            _log_line(line, signatures)


class _Line(NamedTuple):
    """What the operators on one line of the report have in common."""

    name: str
    reason: str
    place: str
    signature: str
    """Empty unless the log level is `debug`, where each signature has its own line."""


def _merged_lines() -> dict[_Line, Counter[str]]:
    merged: defaultdict[_Line, Counter[str]] = defaultdict(Counter)
    is_debugging = is_logged("debug")
    for (operator, place), count in _placed.most_common():
        name = _NAMES_ON_THE_NPU.get(operator.name, operator.name)
        line = _Line(name, operator.reason, place, operator.signature if is_debugging else "")
        merged[line][operator.signature] += count
    return dict(sorted(merged.items(), key=lambda item: -item[1].total()))


def _log_line(line: _Line, signatures: Counter[str]) -> None:
    """The line has the form of inductor-npu-ext's, which scripts may search for. What it lacks comes at the end."""
    [(signature, _)], count = signatures.most_common(1), signatures.total()
    text = f"{count}x {line.name}{signature}"
    others = f" (the commonest of {len(signatures)} signatures)" if len(signatures) > 1 else ""
    if not line.reason:
        log.info(f"Lowered {text}{others}", operator=line.name, count=count)
        return
    where = f", at {line.place}" if line.place else ""
    fields = {"operator": line.name, "count": count, "reason": line.reason, "location": line.place}
    log.info(f"Fallback {text} as {line.reason}{others}{where}", **fields)
