"""Reads the `--param` options, and writes a script's text with other values. The file itself is only read."""

from __future__ import annotations

import ast
import difflib
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from npu_core.diagnostics import Location
from npu_core.errors import NpuError
from npu_debug.tune.sites import Site, all_sites, sites_to_edit

_OPTION = re.compile(r"\s*(?P<name>\w+)(?:@(?P<line>\d+))?\s*=(?P<values>.*)", re.DOTALL)


class ParamError(NpuError):
    """A `--param` of `npu tune` cannot be read, names nothing in the script, or has no effect."""

    kind = "BAD_PARAM"


@dataclass(frozen=True)
class Param:
    name: str
    values: tuple[str, ...]
    """As Python source."""
    sites: tuple[Site, ...]


class ScriptText:
    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        try:
            self.text = decode_source(Path(path).read_bytes())
            self._tree = ast.parse(self.text, self.path)
        except (SyntaxError, ValueError) as error:
            line = getattr(error, "lineno", None)
            message = f"{path} is not valid Python: {getattr(error, 'msg', error)}"
            raise NpuError(message, kind="SCRIPT_FAILED", location=Location(path, line) if line else None) from None
        self._sites = all_sites(self._tree)
        self._line_starts = [0, *itertools.accumulate(map(len, self.text.encode().splitlines(keepends=True)))]

    def params(self, options: Sequence[str]) -> list[Param]:
        params = [self._param(option) for option in options]
        for one, other in itertools.permutations(params, 2):
            for outer, inner in itertools.product(one.sites, other.sites):
                if outer == inner or (outer.shared_in is None and inner.value in ast.walk(outer.value)):
                    raise ParamError(
                        f"`--param {one.name}` and `--param {other.name}` set the same value",
                        location=Location(self.path, inner.line),
                        hint="give all values of a name in one option",
                    )
        return params

    def with_values(self, values: Mapping[Param, str]) -> str:
        """The text with these values. Each line keeps its number, and a value that is there already stays as it is."""
        edits = [
            self._edit(site, value)
            for param, value in values.items()
            for site in param.sites
            if ast.unparse(site.value) != ast.unparse(ast.parse(value))
        ]
        text, pieces, done = self.text.encode(), [], 0
        for begin, end, new in sorted(edits):
            if begin >= done:  # A site may lie inside another of its name.
                pieces += [text[done:begin], new.encode()]
                done = end
        return b"".join([*pieces, text[done:]]).decode()

    def own_value(self, param: Param) -> str:
        """The value that the script spells out, or all of them if its sites differ."""
        return " or ".join(dict.fromkeys(ast.unparse(site.value) for site in param.sites))

    def _edit(self, site: Site, value: str) -> tuple[int, int, str]:
        """The bytes to replace, and their new text."""
        node = site.shared_in or site.value
        assert node.end_lineno is not None and node.end_col_offset is not None
        begin = self._line_starts[node.lineno - 1] + node.col_offset
        end = self._line_starts[node.end_lineno - 1] + node.end_col_offset
        if site.shared_in is not None:
            return end, end, f"; {site.name} = {value}"
        line_breaks = "\n" * (node.end_lineno - node.lineno)
        return begin, end, f"({value}{line_breaks})" if line_breaks else value

    def _param(self, option: str) -> Param:
        if (parts := _OPTION.fullmatch(option)) is None:
            raise ParamError(f"`--param {option}` is not of the form NAME=A,B,C", hint="write `--param BLOCK=64,128`")
        name = parts["name"]
        namesakes = [site for site in self._sites if site.name == name]
        if not namesakes:
            close = difflib.get_close_matches(name.lower(), {site.name.lower() for site in self._sites}, 3)
            similar = " or ".join(sorted({f"`{site.name}`" for site in self._sites if site.name.lower() in close}))
            raise ParamError(
                f"{os.path.basename(self.path)} gives no value to `{name}`",
                hint=f"did you mean {similar}?"
                if similar
                else "name a constant, a default or an argument in the script itself, not in a module that it imports",
            )
        line = parts["line"] and int(parts["line"])
        sites = [site for site in namesakes if site.line == line] if parts["line"] else sites_to_edit(namesakes)
        if not sites:
            lines = ", ".join(dict.fromkeys(str(site.line) for site in namesakes))
            raise ParamError(f"line {line} gives no value to `{name}`", hint=f"these lines do: {lines}")
        return Param(name, self._values(option, parts["values"], sites), tuple(sites))

    def _values(self, option: str, text: str, sites: Sequence[Site]) -> tuple[str, ...]:
        try:
            listed = ast.parse(f"[{text}]", mode="eval").body
        except (SyntaxError, ValueError):
            listed = None
        if not isinstance(listed, ast.List) or not listed.elts:
            raise ParamError(
                f"the values of `--param {option}` cannot be read",
                hint="write Python values with commas between them, such as `64,128` or `(8,16),(16,8)`",
            )
        # The shell has taken the quotes from `dtype="float16","float32"`.
        wants_text = any(isinstance(site.value, ast.Constant) and isinstance(site.value.value, str) for site in sites)
        variables = {site.name for site in self._sites if site.is_assignment}
        values = (
            repr(node.id)
            if wants_text and isinstance(node, ast.Name) and node.id not in variables
            else ast.unparse(node)
            for node in listed.elts
        )
        return tuple(dict.fromkeys(values))
