"""Carries the comments of a kernel over to the statements that its lines became."""

from __future__ import annotations

import re
from collections.abc import Iterable

from npu_core.diagnostics import Location
from npu_tilelang_migrate.host import SourceFile

_PRAGMA = re.compile(r"#\s*(type:\s*ignore|noqa)\S*(\s+[A-Z]+\d+,?)*\s*")


def comments_in(file: SourceFile, lines: range) -> dict[int, str]:
    """The comments by line, without the pragmas that address a checker of the old code."""
    found = {line: file.comments[line] for line in lines if line in file.comments}
    return {line: comment for line, comment in found.items() if not _PRAGMA.fullmatch(comment)}


class Comments:
    """The comments in some ranges of lines. Each is handed out once."""

    def __init__(self, file: SourceFile, ranges: Iterable[range]) -> None:
        self._file = file.name
        self._waiting = {lines: comments_in(file, lines) for lines in ranges}

    def up_to(self, place: Location | None) -> list[str]:
        """The comments before a statement, and before the calls through which it was inlined."""
        taken = []
        for step in reversed(list(place.chain())) if place else ():
            for lines, waiting in self._waiting.items():
                if step.file == self._file and step.line in lines:
                    taken += [waiting.pop(line) for line in list(waiting) if line <= step.line]
        return taken

    def rest(self) -> list[str]:
        return [waiting.pop(line) for waiting in self._waiting.values() for line in list(waiting)]
