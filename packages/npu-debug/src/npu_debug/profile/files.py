"""The files that `npu profile` leaves. docs/guides/profile.md describes them."""

from __future__ import annotations

import json
from pathlib import Path

from npu_core.base.files import write_whole
from npu_core.errors import NpuError
from npu_debug.profile import stored
from npu_debug.profile.comparison import Comparison
from npu_debug.profile.memory_map import memory_map
from npu_debug.profile.page import page
from npu_debug.profile.run import Run
from npu_debug.profile.trace import trace

REPORT = "report.html"


def write(run: Run, folder: Path, title: str, comparison: Comparison | None = None) -> None:
    profiles = [profile for _, profile, _ in run.kernels()]
    files: dict[str, str | bytes] = {
        REPORT: page(run, title, comparison),
        stored.FILE: json.dumps(stored.to_json(run), indent=1) + "\n",
        "trace.json": trace(profiles),
        "memory.svg": memory_map(profiles) + "\n",
    }
    try:
        write_whole({folder / name: content for name, content in files.items()})
    except OSError as error:
        raise NpuError(f"{error.filename} cannot be written: {error.strerror}", kind="FILE") from None
