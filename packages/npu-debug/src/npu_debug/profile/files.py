"""The files that `npu profile` leaves. docs/guides/profile.md describes them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from npu_core.base.files import write_whole
from npu_core.errors import NpuError
from npu_debug.profile.memory_map import memory_map
from npu_debug.profile.records import Profile
from npu_debug.profile.trace import trace

VERSION = 1
_TIMELINE = "events", "events_dropped", "packed_waits"


def write(counted: Sequence[tuple[Profile, int]], folder: Path) -> None:
    """Each profile comes with the number of its launches."""
    profiles = [profile for profile, _ in counted]
    report = {"version": VERSION, "kernels": [_entry(*pair) for pair in counted]}
    files: dict[str, str | bytes] = {
        "profile.json": json.dumps(report, indent=1) + "\n",
        "trace.json": trace(profiles),
        "memory.svg": memory_map(profiles) + "\n",
    }
    try:
        write_whole({folder / name: content for name, content in files.items()})
    except OSError as error:
        raise NpuError(f"{error.filename} cannot be written: {error.strerror}", kind="FILE") from None


def _entry(profile: Profile, launches: int) -> dict[str, Any]:
    without_timeline = {name: value for name, value in profile.to_json().items() if name not in _TIMELINE}
    return without_timeline | {
        "launches": launches,
        "modelled_us": profile.microseconds(profile.modelled_cycles),
        "modelled_bottleneck": profile.modelled_bottleneck,
    }
