"""On the GPU a dtype is an object with a width and limits. npuir has no `T.dtype`, and takes dtypes as strings."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.lint.edits import Edit, end_of, source_of, start_of
from npu_tilelang_migrate.lint.spelling import ImportAliases
from npu_tilelang_migrate.model.minifloats import MINIFLOATS

NAME = "DTypeName"
_ALIASES = ", ".join(f'"{name}": "{m.DType(name)}"' for name in ("half", "float", "int", "long", "float8_e4m3"))
_LARGEST = ", ".join(f'"{name}": {float(form.largest)}' for name, form in MINIFLOATS.items())
DEFINITION = f'''\
class {NAME}(str):
    """Stands for the GPU's `T.dtype`. npuir takes dtypes as strings, and knows no floats of 8 or 4 bits."""

    ALIASES = {{{_ALIASES}}}
    LARGEST = {{{_LARGEST}}}

    def __new__(cls, dtype):
        name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
        return super().__new__(cls, cls.ALIASES.get(name, name))

    @property
    def bits(self):
        return int("".join(filter(str.isdigit, self.partition("_")[0])) or 8)

    @property
    def bytes(self):
        return (self.bits + 7) // 8

    itemsize = bytes

    def as_torch(self):
        return getattr(torch, "float4_e2m1fn_x2" if self == "float4_e2m1fn" else self)

    def max_value(self, of_npuir):
        return self.LARGEST[self] if self in self.LARGEST else of_npuir(str(self))

    def min_value(self, of_npuir):
        return -self.LARGEST[self] if self in self.LARGEST else of_npuir(str(self))
'''
_DTYPE = re.compile(r"bool|half|double|long|short|(u?int|b?float)\d*(_e\w+)?")
_MEMBERS = ("bits", "bytes", "as_torch")
"""Those of a GPU's dtype that neither a string nor a dtype of torch has."""


def dtype_edits(file: SourceFile) -> Iterator[Edit]:
    spelling, calls = ImportAliases(file.nodes), {node.func: node for node in file.nodes if isinstance(node, ast.Call)}
    arguments = [node for node in file.nodes if isinstance(node, ast.arg) and node.annotation is not None]
    annotations = {argument.annotation for argument in arguments}
    declared = {one.arg for one in arguments if one.annotation and spelling.name(one.annotation) == "dtype"}

    def needs_class(member: ast.Attribute) -> bool:
        """A name that only sounds like a dtype may hold one of torch, which has `itemsize` itself."""
        word = getattr(member.value, "id", None) or getattr(member.value, "attr", "")
        if word in declared or _DTYPE.fullmatch(spelling.name(member.value)):
            return member.attr in (*_MEMBERS, "itemsize")
        return member.attr in _MEMBERS and word.lower().endswith("dtype")

    for node in (node for node in file.nodes if isinstance(node, ast.Name | ast.Attribute)):
        name, call = spelling.name(node), calls.get(node)
        if _DTYPE.fullmatch(name) and call is None and node not in annotations:
            yield Edit.replace(node, f'"{m.DType(name)}"')
        elif name == "dtype":
            yield Edit.replace(node, "str" if call is None else NAME)
        elif name in ("max_value", "min_value") and call is not None and _may_be_narrow(call, spelling):
            yield from (Edit.replace(node, NAME), Edit.after(call, f".{name}({source_of(file, node)})"))
        elif isinstance(node, ast.Attribute) and needs_class(node):
            start, end = start_of(node.value), end_of(node.value)
            yield from (Edit(start, start, f"{NAME}("), Edit(end, end, ")"))


def _may_be_narrow(call: ast.Call, spelling: ImportAliases) -> bool:
    """Whether the one argument of a call may name a float of 8 or 4 bits."""
    if len(call.args) != 1:
        return False
    (given,) = call.args
    name = str(given.value) if isinstance(given, ast.Constant) else spelling.name(given)
    return not _DTYPE.fullmatch(name) or m.DType(name).is_minifloat
