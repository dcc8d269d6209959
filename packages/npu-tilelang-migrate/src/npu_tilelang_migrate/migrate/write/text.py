"""A file's text: where its functions stand, and what edits make of it."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from collections.abc import Iterable

from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.lint.edits import Edit, apply_edits
from npu_tilelang_migrate.migrate.write.wrapping import wrapped

_INDENT = "    "
_DRAFT = "<port>"


def plain(file: SourceFile) -> SourceFile:
    """Convert line ends to LF, and indenting tabs to spaces. Lines keep their numbers."""
    text = re.sub(r"\r\n?", "\n", file.text)
    text = text.removesuffix("\n") + "\n"
    tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    in_strings = {line for token in tokens for line in range(token.start[0] + 1, token.end[0] + 1)}
    lines = re.findall(r".*\n", text)
    for number, line in enumerate(lines, 1):
        if number not in in_strings:
            rest = line.lstrip(" \t")
            lines[number - 1] = line[: len(line) - len(rest)].expandtabs(4) + rest
    return SourceFile.of_text("".join(lines), file.name)


def without_coding(text: str) -> str:
    """Remove each line that would make Python read the port as something other than UTF-8."""
    lines = text.encode().splitlines(keepends=True)
    while not _is_read_as_utf8(lines):
        del lines[1 if _is_read_as_utf8(lines[:1]) else 0]
    return b"".join(lines).decode()


def _is_read_as_utf8(lines: list[bytes]) -> bool:
    try:
        return tokenize.detect_encoding(iter(lines).__next__)[0] == "utf-8"
    except SyntaxError:  # A comment that has moved up to the second line names no known encoding.
        return False


def edited(file: SourceFile, edits: Iterable[Edit]) -> SourceFile:
    changes = list(edits)
    if not changes and file.name == _DRAFT:
        return file
    return SourceFile.of_text(apply_edits(file, changes), _DRAFT)


def is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "'__main__'" in ast.unparse(statement.test)


def first_line(statement: ast.stmt) -> int:
    """The first line of a statement, counting its decorators."""
    return min(part.lineno for part in (statement, *getattr(statement, "decorator_list", ())))


def last_line(file: SourceFile, node: ast.FunctionDef) -> int:
    """The last line of a function, counting the comments that trail its last statement."""
    last = node.end_lineno or node.lineno
    while (
        last < len(file.lines)
        and file.lines[last].startswith(" " * (node.col_offset + 1))
        and file.lines[last].lstrip().startswith("#")
    ):
        last += 1
    return last


def header_end(file: SourceFile, node: ast.FunctionDef) -> int:
    """The last line of a function's signature, or of its docstring."""
    if ast.get_docstring(node) is not None:
        return node.body[0].end_lineno or node.lineno
    line = first_line(node.body[0])
    while not file.lines[line - 2].strip() or file.lines[line - 2].lstrip().startswith("#"):
        line -= 1
    return line - 1


def header_lines(file: SourceFile, node: ast.FunctionDef, first: int) -> list[str]:
    """The lines from `first` to `header_end`, indented for a function at the margin."""
    lines, body = [], node.body[0]
    for number in range(first, header_end(file, node) + 1):
        if number < body.lineno:
            lines.append(dedented(file.lines[number - 1], node.col_offset))
        else:
            lines += indented([dedented(file.lines[number - 1], body.col_offset)])
    return lines


def dedented(line: str, columns: int) -> str:
    """Remove a line's end and up to `columns` spaces. A comment or a line of a string may have fewer."""
    return re.sub(f"^ {{0,{columns}}}", "", line.rstrip())


def indented(lines: Iterable[str]) -> list[str]:
    return [line and _INDENT + line for line in lines]


def replacing(file: SourceFile, node: ast.FunctionDef, lines: list[str]) -> Edit:
    """The edit that replaces a function by `lines`. New lines that are too long are wrapped."""
    own = file.stripped_lines
    placed = (line and " " * node.col_offset + line for line in lines)
    text = "".join(f"{part}\n" for line in placed for part in ([line] if line.strip() in own else wrapped(line)))
    return Edit((first_line(node), 0), (last_line(file, node) + 1, 0), text)
