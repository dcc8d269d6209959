"""What turns the sanitizer on: its settings, and its keys in `Options.extras`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from npu_core import settings

if TYPE_CHECKING:
    from npu_core.pipeline import Options

CHECK = settings.Setting(
    "NPU_CHECK",
    settings.FLAG,
    True,
    "Run the first launches of each hand-written kernel under the sanitizer, and check the use of streams.",
)
CHECK_INBOX: settings.Setting[str | None] = settings.Setting(
    "NPU_CHECK_INBOX",
    settings.TEXT,
    None,
    "Set by `npu run`: the address that is told of errors in first launches.",
    rebuilds=False,
)
FINDINGS: settings.Setting[Path | None] = settings.Setting(
    "NPU_FINDINGS",
    settings.PATH,
    None,
    "A JSON file to which the sanitizer adds its findings. Those of `NPU_SANITIZE` then raise no error.",
    rebuilds=False,
)
INBOX: settings.Setting[str | None] = settings.Setting(
    "NPU_FINDINGS_INBOX",
    settings.TEXT,
    None,
    "Set by `npu run`: the address to which the script sends findings.",
    rebuilds=False,
)

LIBRARY = "sanitizer", [Path(__file__).parent / "native" / "observer.cpp"], ["-O1"]
"""The name, sources and flags of its C++. -O2 takes half as long again to build, and gains a few percent."""

SANITIZED = "sanitize"
"""A front end sets it to 1 for a kernel that asks for the sanitizer."""
WITH_ALL = "all"
"""The value of `SANITIZED` for a kernel that is sanitized because all are."""
CHECKED = "checked"
"""Set for a kernel whose first launches are checked. It holds the mode of the other launches."""
WRITABLE = "check_writable"
"""Set for a hand-written kernel that gets a finding if it cannot be written for a chip."""
PLACED_BY_USER = "sanitize_overlaps"
"""Set when the user chose the tiles' addresses. The memory planner overlaps tiles on purpose."""
MEANT_FOR = "sanitize_for"
"""The target that the simulator stands in for."""


def is_sanitized(options: Options) -> bool:
    return options.extras.get(SANITIZED, "0") not in ("", "0")
