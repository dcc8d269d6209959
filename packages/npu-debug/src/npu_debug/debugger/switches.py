"""What turns the debugger on: its settings, and the lines that they name."""

from __future__ import annotations

import functools
import os
import re
from typing import NamedTuple, Self

from npu_core import settings


class Line(NamedTuple):
    """A line of a file, with the condition under which a core stops there."""

    file: str
    number: int
    condition: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read pdb's form, `FILE:LINE` or `FILE:LINE, CONDITION`. It raises ValueError for any other."""
        if (parts := re.fullmatch(r"(.+?):([1-9]\d*)\s*(?:,(.*))?", text.strip())) is None:
            raise ValueError(text)
        return cls(real_path(os.path.expanduser(parts[1])), int(parts[2]), (parts[3] or "").strip() or None)

    def __str__(self) -> str:
        return f"{self.file}:{self.number}" + (f", {self.condition}" if self.condition else "")

    def is_in(self, file: str, lines: range) -> bool:
        return self.number in lines and self.file == real_path(file)


def real_path(file: str) -> str:
    """A name in angle brackets, such as a notebook gives its cells, is no path."""
    return file if file.startswith("<") else _resolved(os.path.abspath(file))


_resolved = functools.cache(os.path.realpath)

_LINES = settings.ValueType(
    "FILE:LINE or FILE:LINE,CONDITION, with `;` between several",
    lambda text: tuple(Line.parse(part) for part in re.split(r";(?=[^;]+:\d)", text)),
)

BREAK: settings.Setting[tuple[Line, ...]] = settings.Setting(
    "NPU_BREAK", _LINES, (), "Lines of kernels at which to stop in pdb, as `npu run --break` does."
)
PDB = settings.Setting(
    "NPU_PDB", settings.FLAG, False, "After a kernel's fault, stop in pdb at its line, as `npu run --pdb` does."
)
TRAP_NAN = settings.Setting(
    "NPU_TRAP_NAN",
    settings.FLAG,
    False,
    "Raise an error where a kernel makes a NaN or an infinity that reaches an output, as `npu run --trap-nan` does.",
)
RECORD: settings.Setting[tuple[Line, ...]] = settings.Setting(
    "NPU_RECORD", _LINES, (), "Set by `npu_debug.debugger.record`: the lines that it records."
)
PYTHONBREAKPOINT: settings.Setting[str | None] = settings.Setting(
    "PYTHONBREAKPOINT", settings.TEXT, None, "With 0, a `breakpoint()` in a kernel does nothing, as in other Python."
)

ADDRESSES = "addresses"
"""A front end sets this key of `Options.extras` for a kernel that reaches tensors through addresses in a table."""


def as_setting(lines: list[Line]) -> str:
    return ";".join(map(str, lines))
