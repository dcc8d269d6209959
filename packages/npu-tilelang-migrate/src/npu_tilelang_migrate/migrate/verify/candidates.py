"""Values to try for a factory's argument that nothing gives, the most likely first.

A wrong guess is harmless: the original either rejects it, or computes something that the port must compute too.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.reader.source import last_name, names_in

_LENGTHS = (128, 64, 256, 32, 16, 8, 4, 2, 1, 512, 1024)
_FLAG = (True, False)
_BY_NAME: Sequence[tuple[str, Sequence[Any]]] = (
    (r"^(is|has|use|with|without|enable|trans)_|_(only|exists|mode)$|causal", _FLAG),
    (r"eps", (1e-5,)),
    (r"^(min|low|neginf)", (-0.5, 1)),
    (r"^(scale|scalar|alpha|beta|p)$|_(scale|val|value|slope)$|threshold|softcap", (0.75, 2)),
    (r"thr(eads?)?(_|$)(?<!per_thread)", (128, 32, 256)),
    (r"stage", (2, 1)),
    (r"^(stride|dilation|pad|correction)", (1, 2, 0)),
    (r"^kernel_", (3, 2, 1)),
    (r"stride", (512, 1024, 4096, 128)),
    (r"(tokens|rows|warps)_per_block", (4, 2, 1)),
    (r"experts$", (16, 64, 8, 128)),
    (r"_aligned$", (128, 256)),
    (r"block|blk|tile|chunk", (32, 64, 128, 16, 256, 8, 4, 1)),
    (r"batch|heads?(_kv)?$|split|^[bh]$", (2, 4, 1, 8, 16, 64)),
    (r"top_?k|mult|group|sms?(_count)?$|repeat|layers|npt|per_thread|^c_|^[dhw]_in$", (4, 8, 2, 1, 16, 32, 64)),
)
"""What names usually mean in kernels. Counts stay small, so that a product of several is still a small tensor."""
_RARER_DTYPES = ("int8", "uint8", "int16", "float8_e4m3fn", "float8_e5m2", "bool")
"""These are tried only if the file names them."""
_TYPES = {"int": int, "float": float, "bool": bool, "str": str}


class Candidates:
    """`entry` names the function or class that holds the kernel. `literals` are those of the project's call sites."""

    def __init__(self, file: SourceFile, entry: str, literals: Mapping[str, Sequence[Any]]) -> None:
        holders = (node for node in file.nodes if isinstance(node, ast.FunctionDef | ast.ClassDef))
        factory = next((node for node in holders if node.name == entry), ast.Pass(lineno=0))
        self._file, self._nodes, self._literals = file, list(ast.walk(factory)), literals
        self._multiplies = any(isinstance(node, ast.Call) and "gemm" in last_name(node) for node in self._nodes)

    def of(self, name: str, annotation: Any = inspect.Parameter.empty, is_length: bool = False) -> list[Any]:
        text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
        if "dtype" in name.lower() or "dtype" in text.lower():
            return self._dtypes(name, "torch.dtype" in text)
        if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
            with contextlib.suppress(Exception):
                return [annotation()]
        kind = next((_TYPES[word] for word in re.findall(r"\w+", text) if word in _TYPES), None)
        compared, seen = list(_compared_with(name, self._nodes)), self._literals.get(name, ())
        usual = next((found for pattern, found in _BY_NAME if re.search(pattern, name.lower())), None)
        if (
            kind is bool
            or (kind is None and not compared and usual == _FLAG)
            or (kind is None and self._is_tested(name))
        ):
            return list(_FLAG)
        words = [value for value in compared if isinstance(value, str)]
        if kind is str or words:  # An `else` has no word of its own in the factory.
            others = (value for value in (*_compared_with(name, self._file.nodes), *seen) if isinstance(value, str))
            return list(dict.fromkeys([*words, *others])) or [""]
        if usual is not None:  # A table of aliases gives words to the names of numbers too.
            seen = [value for value in seen if not isinstance(value, str)]
        if kind is int:
            seen = [value for value in seen if type(value) is int and value > 0]
            usual = usual if usual and type(usual[0]) is int else None
        # A length from a call site is meant for a GPU, or is 1 and checks little. Other values are best as they are.
        ordered = [*(usual or _LENGTHS), *compared, *seen] if is_length else [*seen, *(usual or ()), *compared]
        found = [*ordered, *((0.75,) if kind is float else _LENGTHS)]
        return list(dict.fromkeys(value for value in found if kind is None or isinstance(value, kind | int)))

    def _dtypes(self, name: str, is_torch: bool) -> list[Any]:
        floats = ("float16", "float32") if self._multiplies and "acc" not in name else ("float32", "float16")
        integers = ("int32", "int64")
        names = (*integers, *floats) if re.search("ind|idx|len|mask", name) else (*floats, "bfloat16", *integers)
        named = (word for word in _RARER_DTYPES if re.search(rf"\b{word}\b", self._file.text))
        return [getattr(torch, one) if is_torch else m.DType(one) for one in (*names, *named)]

    def _is_tested(self, name: str) -> bool:
        tests = (node.test for node in self._nodes if isinstance(node, ast.If | ast.IfExp))
        bare = (test.operand if isinstance(test, ast.UnaryOp) else test for test in tests)
        return any(isinstance(test, ast.Name) and test.id == name for test in bare)

    def behind(self, line: int) -> set[str]:
        """The names that decide whether the statement at a line fails: its own, its `if`'s, and their sources.

        An earlier `if` that returns counts too, since it may have led past the line.
        """
        around = (node for node in self._nodes if isinstance(node, ast.stmt | ast.arg))
        holders = [node for node in around if node.lineno <= line <= (node.end_lineno or 0)]
        exits = [node for node in self._nodes if isinstance(node, ast.If) and node.lineno < line and _returns(node)]
        found = {name for node in (*holders, *exits) for head in _heads(node) for name in names_in(head)}
        assignments = [node for node in self._nodes if isinstance(node, ast.Assign)]
        for node in sorted(assignments, key=lambda node: -node.lineno):
            if not found.isdisjoint(names_in(node, ast.Store)):
                found.update(names_in(node.value))
        return found


def _compared_with(name: str, nodes: Iterable[ast.AST]) -> Iterator[Any]:
    """The literals in tests such as `kind == "sum"` and `assert hidden in (4096, 7168)`."""
    for node in nodes:
        if isinstance(node, ast.Compare) and isinstance(node.left, ast.Name) and node.left.id == name:
            parts = (part for other in node.comparators for part in getattr(other, "elts", [other]))
            yield from (part.value for part in parts if isinstance(part, ast.Constant) and part.value)


def _returns(branch: ast.If) -> bool:
    return any(isinstance(arm[-1], ast.Return) for arm in (branch.body, branch.orelse) if arm)


def _heads(node: ast.AST) -> Sequence[ast.AST]:
    """A simple statement, or what a compound one tests, goes over or enters."""
    if not hasattr(node, "body"):
        return [node]
    return [getattr(node, part) for part in ("test", "iter") if hasattr(node, part)] + getattr(node, "items", [])
