"""Kernels' profiles as text."""

from __future__ import annotations

import linecache
import os
from collections.abc import Sequence

from npu_core.chips import Space, find_chip
from npu_core.cli.tables import print_table
from npu_core.tracing.source import imported_lines
from npu_debug.profile.records import DEVICE_MEMORY, PIPES, Profile

_CAUSES_SHOWN = 3
_BURST_CLASSES = (("under 32 B", 0, 32), ("32 to 511 B", 32, 512), ("512 B or more", 512, 1 << 63))


def print_summary(kernels: Sequence[tuple[str, Profile, int]]) -> None:
    """Each profile comes with its label and the number of its launches."""
    headings = "Kernel", "Launches", "GM bytes", "x least", "Cores", "Balance", "UB", "Modelled us", "Bottleneck"
    print_table(headings, [_row(*kernel) for kernel in kernels])


def print_details(label: str, profile: Profile) -> None:
    chip, cycles = find_chip(profile.chip), max(profile.modelled_cycles, 1)
    print(f"\n{label}({profile.arguments}) on {chip.name}, block_dim {profile.block_dim}")
    pipes = (f"{pipe} {busy / cycles:.0%}" for pipe in PIPES if (busy := profile.modelled_busy_cycles(pipe)))
    bottleneck = profile.modelled_bottleneck
    rows = {} if label.partition(" #")[0] == profile.kernel else {"Full name": profile.kernel}
    rows |= facts(profile) | {
        "Modelled time": f"{profile.microseconds(profile.modelled_cycles):.1f} us, {profile.modelled_cycles} cycles",
        "Modelled parts": time_parts(profile),
        "Modelled pipes": ", ".join(pipes),
        "Modelled bottleneck": "device memory's bandwidth" if bottleneck == DEVICE_MEMORY else f"pipe {bottleneck}",
    }
    if profile.unchecked:
        rows["Not checked"] = "; ".join(profile.unchecked)
    for heading, text in rows.items():
        print(f"  {heading:<21}{text or 'none'}")
    for (file, line), names, share in profile.causes()[:_CAUSES_SHOWN]:
        print(f"    {share:4.0%}  {place(file, line)}  ({', '.join(names[:6])}{', ...' if len(names) > 6 else ''})")
        if text := source_line(file, line).strip():
            print(f"          {text}")


def facts(profile: Profile) -> dict[str, str]:
    """The exact counts, by heading."""
    chip = find_chip(profile.chip)
    memories = (
        f"{space.name} {size(used)} of {size(chip.memory[space])}"
        for space in Space
        if (used := profile.bytes_used(space))
    )
    shares = (
        (label, sum(burst.gm_bytes for burst in profile.bursts if least <= burst.size < limit))
        for label, least, limit in _BURST_CLASSES
    )
    moved = f"{size(profile.gm_bytes_read)} read, {size(profile.gm_bytes_written)} written"
    return {
        "GM": f"{moved}; the least possible is {size(profile.least_gm_bytes)}",
        "Bursts": ", ".join(f"{part / profile.gm_bytes:.0%} {label}" for label, part in shares if part),
        "Memories": ", ".join(memories),
    }


def time_parts(profile: Profile) -> str:
    """The timeline is only a part of the time, so no pipe of a short kernel comes near 100%."""
    launch, timeline = profile.modelled_launch_cycles, profile.modelled_timeline_cycles
    parts = {"launch": launch, "timeline": timeline, "queueing for memory": profile.modelled_cycles - launch - timeline}
    times = {name: round(profile.microseconds(cycles), 1) for name, cycles in parts.items()}
    return ", ".join(f"{name} {time} us" for name, time in times.items() if time)


def cores_used(profile: Profile) -> str:
    chip = find_chip(profile.chip)
    units = (("cube", chip.cube_cores), ("vector", chip.vector_cores))
    return ", ".join(f"{len(used)}/{total} {unit}" for unit, total in units if (used := profile.cores_of(unit)))


def short_path(file: str) -> str:
    """A file below the working folder is named from there, and an installed one from its package."""
    return file.removeprefix(os.path.join(os.getcwd(), "")).rpartition("/site-packages/")[2]


def place(file: str, line: int) -> str:
    return f"{short_path(file)}:{line}" if file else "(no line)"


def source_line(file: str, line: int) -> str:
    """Empty if the file cannot be read."""
    return "".join((imported_lines(file) or linecache.getlines(file))[line - 1 : line]).rstrip()


def size(count: int) -> str:
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >> power:
            return f"{count / (1 << power):.4g} {unit}"
    return f"{count} B"


def _row(label: str, profile: Profile, launches: int) -> list[str]:
    chip = find_chip(profile.chip)
    return [
        label,
        str(launches),
        size(profile.gm_bytes),
        f"{profile.gm_bytes / profile.least_gm_bytes:.2f}" if profile.least_gm_bytes else "",
        cores_used(profile),
        f"{profile.balance:.0%}",
        f"{profile.bytes_used(Space.UB) / chip.memory[Space.UB]:.0%}",
        f"{profile.microseconds(profile.modelled_cycles):.1f}",
        profile.modelled_bottleneck,
    ]
