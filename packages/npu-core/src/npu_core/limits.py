"""Limits on the size of what a front end reads. Each is far above real use, and ends a mistake quickly."""

from __future__ import annotations

import ast
import contextlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from npu_core.diagnostics import Location
from npu_core.errors import NpuError, TooLargeError

__all__ = ["Limit", "parse_python", "within_stack"]

_parsing = threading.RLock()
os.register_at_fork(before=_parsing.acquire, after_in_parent=_parsing.release, after_in_child=_parsing.release)


@dataclass(frozen=True)
class Limit:
    """At most `most` of what `counted` names. A subclass may raise an `error` of its own."""

    most: int
    counted: str
    hint: str

    error: ClassVar[type[NpuError]] = TooLargeError

    def check(self, count: int) -> None:
        if count > self.most:
            raise self.error(f"this passes the limit of {self.most:,} {self.counted}", hint=self.hint)


@contextlib.contextmanager
def within_stack(location: Location | None) -> Iterator[None]:
    """Refuse a kernel that nests too deeply for Python's stack, which no single limit can rule out."""
    try:
        yield
    except RecursionError:
        raise TooLargeError(
            "the kernel's calls, blocks and expressions together nest too deeply",
            hint="assign parts of long expressions to variables, and flatten the loops and branches",
            location=location,
        ) from None


def parse_python(text: str) -> ast.Module:
    """`ast.parse`, for one thread at a time. Python 3.11 has one depth counter for all, and fails when two meet."""
    with _parsing:
        return ast.parse(text)
