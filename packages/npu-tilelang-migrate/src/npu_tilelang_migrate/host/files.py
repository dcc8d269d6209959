"""Opens Python files as Python does, and writes them back in the form that they had."""

from __future__ import annotations

import ast
import functools
import io
import linecache
import os
import re
import shutil
import tokenize
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from npu_core.base.files import write_whole
from npu_core.diagnostics import Location, character_column
from npu_core.errors import NpuError

_LINES = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_NOT_SOURCE = ("__pycache__", "node_modules", "site-packages")


class UnreadableError(NpuError):
    """A file cannot be opened, decoded or parsed."""

    kind = "SYNTAX_ERROR"


@dataclass(frozen=True, eq=False)
class SourceFile:
    name: str
    text: str = field(repr=False)
    """The text has the line ends that it has on disk, and no BOM."""
    tree: ast.Module = field(repr=False)
    encoding: str = "utf-8"
    """It is `utf-8-sig` for a file with a BOM."""

    @classmethod
    def open(cls, path: str | Path) -> SourceFile:
        name = str(path)
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise UnreadableError(f"the file cannot be read: {error.strerror}", location=Location(name, 1)) from None
        linecache.cache.pop(name, None)
        encoding = "utf-8"
        hint = "save the file as UTF-8, or name its encoding in the first line, as in `# coding: gbk`"
        try:
            # `tokenize` wants the first two lines in UTF-8, while Python takes them in the encoding that they name.
            lines = (line.decode(errors="replace").encode() for line in data.splitlines(keepends=True))
            encoding, _ = tokenize.detect_encoding(lines.__next__)
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            place = Location(name, len((error.object[: error.start] + b".").splitlines()))
            raise UnreadableError(f"the file is not valid {encoding}", hint=hint, location=place) from None
        except (SyntaxError, LookupError, UnicodeError) as error:
            raise UnreadableError(
                f"the file cannot be decoded: {error}", hint=hint, location=Location(name, 1)
            ) from None
        return cls(name, text, _parse(text, name), encoding)

    @classmethod
    def of_text(cls, text: str, name: str = "<text>") -> SourceFile:
        """A file that is not on disk. Diagnostics under its name show lines of this text."""
        text = text.removeprefix("\ufeff")
        linecache.cache[name] = (len(text), None, _LINES.findall(text), name)
        return cls(name, text, _parse(text, name))

    @functools.cached_property
    def lines(self) -> list[str]:
        """The lines as Python counts them, each with its end."""
        return _LINES.findall(self.text)

    @functools.cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.tree))

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        """The name of every variable and parameter, in whichever scope."""
        return frozenset(getattr(node, "id", None) or getattr(node, "arg", None) or "" for node in self.nodes) - {""}

    @functools.cached_property
    def stripped_lines(self) -> frozenset[str]:
        return frozenset(line.strip() for line in self.lines)

    @functools.cached_property
    def comments(self) -> dict[int, str]:
        """The comment of each line that has one."""
        tokens = tokenize.generate_tokens(io.StringIO(self.text, newline=None).readline)
        return {token.start[0]: token.string.rstrip() for token in tokens if token.type == tokenize.COMMENT}

    def location(self, node: ast.AST) -> Location:
        line, offset = getattr(node, "lineno", 1), getattr(node, "col_offset", 0)
        return Location(self.name, line, character_column("".join(self.lines[line - 1 : line]), offset))

    def replace(self, text: str) -> None:
        """Put `text` in the file's place, with its encoding, owner and permissions. It is whole at every moment.

        Where something would be lost, it raises an `OSError` and leaves the file alone.
        """
        target, data = Path(self.name).resolve(), text.encode(self.encoding)
        status = target.stat()
        if not status.st_mode & 0o222 or not os.access(target, os.W_OK):
            raise PermissionError("it is read-only")
        if status.st_nlink > 1:
            raise OSError("it has other hard links, which would keep the old text")
        if target.read_bytes() != self.text.encode(self.encoding):
            raise OSError(f"it has changed since it was read, or {self.encoding} does not give its bytes back")

        def make_like_the_original(draft: Path) -> None:
            with draft.open("rb") as stream:
                os.fsync(stream.fileno())
            os.chown(draft, status.st_uid, status.st_gid)
            shutil.copystat(target, draft)
            os.utime(draft)

        write_whole({target: data}, private=True, prepare=make_like_the_original)
        linecache.cache.pop(self.name, None)


def _parse(text: str, name: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(re.sub(r"\r\n?", "\n", text), name)
    except SyntaxError as error:
        place = Location(name, error.lineno or 1, max((error.offset or 1) - 1, 0))
        raise UnreadableError(error.msg, location=place) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UnreadableError(f"Python cannot parse the file: {error}", location=Location(name, 1)) from None


def python_files(path: Path) -> Iterator[Path]:
    """A file itself, or the Python files under a folder."""
    return (file for file in files_under(path) if file.suffix == ".py") if path.is_dir() else iter([path])


def files_under(path: Path) -> Iterator[Path]:
    """The files under a folder, in order. Hidden folders and environments are left out."""
    for folder, folders, files in os.walk(path):
        kept = (name for name in folders if not name.startswith(".") and name not in _NOT_SOURCE)
        folders[:] = sorted(name for name in kept if not os.path.exists(os.path.join(folder, name, "pyvenv.cfg")))
        found = (Path(folder, name) for name in sorted(files))
        yield from (file for file in found if os.path.isfile(file))
