"""TilingData: a dataclass that a launch packs into a C struct in GM, and that the kernel reads."""

from __future__ import annotations

import ast
import ctypes
import dataclasses
import functools
import inspect
import numbers
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from npu_core import ir
from npu_core.base.limits import parse_python
from npu_core.tracing.emitter import Edge
from npu_core.tracing.source import imported_lines
from npu_core.tracing.values import Value
from npu_pypto.emitting.emitter import Emitter
from npu_pypto.errors import TilingDataError
from npu_pypto.values import scalars
from npu_pypto.values.base import StructuredValue
from npu_pypto.values.tiles import check_offset

_MAX_LENGTH = 2048
_FIELD_TYPE = re.compile(r"(int|float|bool)(?:\[(\w+)\])?")
_KINDS: dict[str, tuple[ir.DType, Any, str]] = {
    "int": (ir.DType.I64, ctypes.c_int64, "long long"),
    "float": (ir.DType.F32, ctypes.c_float, "float"),
    "bool": (ir.DType.BOOL, ctypes.c_bool, "bool"),
}


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    length: int | None
    """None for a scalar."""


class TilingLayout:
    """Where each field of a TilingData class lies."""

    def __init__(self, declaration: type) -> None:
        self.name = declaration.__name__
        _refuse_repeats(declaration)
        self.fields = {field.name: _parse(self.name, field) for field in dataclasses.fields(declaration)}
        if not self.fields:
            raise TilingDataError(f"{self.name} has no fields", hint="give it at least one")
        members = [(f.name, _KINDS[f.kind][1] * (f.length or 1)) for f in self.fields.values()]
        self._struct: Any = type(self.name, (ctypes.Structure,), {"_fields_": members})

    def check_class(self, instance: object) -> None:
        if not dataclasses.is_dataclass(instance) or layout_of(type(instance)).fields != self.fields:
            raise TilingDataError(
                f"the kernel takes a {self.name}, not a {type(instance).__name__}",
                hint=f"pass a dataclass with the fields {', '.join(self.fields)}, of the same types",
            )

    def pack(self, instance: object) -> bytearray:
        return bytearray(self._struct(*(self._elements(f, getattr(instance, f.name)) for f in self.fields.values())))

    def tensor(self, pointer: ir.Pointer, field: Field) -> ir.Tensor:
        offset = ir.Const(getattr(self._struct, field.name).offset)
        return ir.Tensor(pointer, _KINDS[field.kind][0], (ir.Const(field.length or 1),), (ir.ONE,), offset)

    def header(self) -> str:
        """The struct in C++. Compiling it proves that the kernel's offsets are the compiler's."""
        lines = ["#pragma once", "", "namespace tiling_data {", "", f"struct {_in_cpp(self.name)} {{"]
        checks = [f"static_assert(sizeof({_in_cpp(self.name)}) == {ctypes.sizeof(self._struct)});"]
        for field in self.fields.values():
            name, offset = _in_cpp(field.name), getattr(self._struct, field.name).offset
            lines.append(f"  {_KINDS[field.kind][2]} {name}{f'[{field.length}]' if field.length else ''};")
            checks.append(f"static_assert(__builtin_offsetof({_in_cpp(self.name)}, {name}) == {offset});")
        return "\n".join([*lines, "};", "", *checks, "", "}  // namespace tiling_data", ""])

    def _elements(self, field: Field, value: Any) -> tuple[int | float, ...]:
        where = f"{self.name}.{field.name}"
        if field.length is not None and (not hasattr(value, "__len__") or len(value) != field.length):
            found = f"{len(value)} elements" if hasattr(value, "__len__") else repr(value)
            raise TilingDataError(f"{where} cannot hold {found}", hint=f"give it a list of {field.length}")
        elements = tuple(
            part.item() if hasattr(part, "item") else part for part in (value if field.length else [value])
        )
        lowest, highest = ir.DType.I64.limits
        for part in elements:
            whole = isinstance(part, int) and lowest <= part <= highest
            if not (isinstance(part, numbers.Real) if field.kind == "float" else whole):
                raise TilingDataError(f"{where} cannot hold {part!r}", hint=f"it is declared as {field.kind}")
        return elements


layout_of: Callable[[type], TilingLayout] = functools.lru_cache(maxsize=1024)(TilingLayout)


@dataclass(frozen=True)
class TilingData(StructuredValue):
    """The parameter, as the kernel sees it."""

    layout: TilingLayout
    pointer: ir.Pointer

    def describe(self) -> str:
        return f"the TilingData {self.layout.name}"

    def attribute(self, emitter: Emitter, name: str) -> Value:
        if name not in self.layout.fields:
            raise TilingDataError(
                f"{self.layout.name} has no field `{name}`", hint=f"its fields are {', '.join(self.layout.fields)}"
            )
        field = self.layout.fields[name]
        array = TilingArray(name, self.layout.tensor(self.pointer, field))
        return array if field.length else array.item(emitter, 0)

    def shown(self, emitter: Emitter) -> ir.Fields:
        """The fields are read from GM when they are shown, so the kernel reads none that it does not use."""
        tensors = {name: self.layout.tensor(self.pointer, field) for name, field in self.layout.fields.items()}
        single = {name for name, field in self.layout.fields.items() if not field.length}
        return ir.Fields(
            {name: replace(t, shape=(), strides=()) if name in single else t for name, t in tensors.items()}
        )

    def set_attribute(self, emitter: Emitter, name: str, value: Value) -> None:
        raise _read_only(name)


@dataclass(frozen=True)
class TilingArray(StructuredValue):
    noun = "an array of a TilingData"

    name: str
    tensor: ir.Tensor

    def item(self, emitter: Emitter, index: Value) -> Value:
        position = emitter.let("index", scalars.index(index, "an array's index"))
        check_offset(position, self.tensor.shape[0], 0, self.name)
        element = ir.View.of(self.tensor, [position], [1])
        if not isinstance(position, ir.Const):
            emitter.require_within(position, self._length, f"the index is out of range for `{self.name}`")
            emitter.builder.call("getval", element, result=(value := emitter.var(self.name, self.tensor.dtype)))
            return value
        if element not in emitter.once:
            emitter.once[element] = value = emitter.builder.var(self.name, self.tensor.dtype)
            with emitter.on(Edge({}, emitter.prologue)):
                emitter.builder.call("getval", element, result=value)
        return emitter.once[element]

    def shown(self, emitter: Emitter) -> ir.Tensor:
        return self.tensor

    def set_item(self, emitter: Emitter, index: Value, value: Value) -> None:
        raise _read_only(self.name)

    def items(self, emitter: Emitter) -> tuple[Value, ...]:
        return tuple(self.item(emitter, at) for at in range(self._length))

    @property
    def _length(self) -> int:
        return scalars.constant(self.tensor.shape[0], "the length")


def _read_only(name: str) -> TilingDataError:
    return TilingDataError(f"`{name}` is TilingData, which a kernel only reads", hint="copy it to a variable")


def _parse(owner: str, field: dataclasses.Field[Any]) -> Field:
    text = field.type if isinstance(field.type, str) else getattr(field.type, "__name__", str(field.type))
    match = _FIELD_TYPE.fullmatch(text.replace(" ", "").strip("'\""))
    if match is None or (match[2] is not None and not (match[2].isdecimal() and 1 <= int(match[2]) <= _MAX_LENGTH)):
        raise TilingDataError(
            f"{owner}.{field.name} cannot have the type {text}",
            hint=f"use int, float, bool, or an array such as int[4] with a literal length from 1 to {_MAX_LENGTH}",
        )
    return Field(field.name, match[1], int(match[2]) if match[2] else None)


def _refuse_repeats(declaration: type) -> None:
    """Python keeps the last of two fields with one name, so only the source shows them."""
    file = getattr(sys.modules.get(declaration.__module__), "__file__", None)
    try:
        tree = parse_python("".join(imported_lines(str(file)) or ()))
    except (SyntaxError, ValueError):
        return
    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.name == declaration.__name__]
    bodies = ([ast.unparse(part.target) for part in node.body if isinstance(part, ast.AnnAssign)] for node in classes)
    # Several classes may have this name, so the fields must match too.
    fitting = [names for names in bodies if list(dict.fromkeys(names)) == list(inspect.get_annotations(declaration))]
    names = min(fitting, key=len, default=[])
    for name in (name for name in names if names.count(name) > 1):
        raise TilingDataError(f"{declaration.__name__} has a duplicate field `{name}`", hint="rename one of them")


def _in_cpp(name: str) -> str:
    """Python allows names that C++ has taken."""
    return f"{name}_" if name in _CPP_WORDS or _TAKEN_FORMS.fullmatch(name) else name


_TAKEN_FORMS = re.compile(
    r"\w+_(cast|t)|co_(await|return|yield)|static_assert|thread_local|NULL|EOF|NAN|INFINITY|errno|NPU_\w+|M_(PI|E)"
    r"|(U?(INT|LONG|LLONG|CHAR)\w*|SIZE|FLT|DBL)_(MAX|MIN)"
)
_CPP_WORDS = frozenset(
    """alignas alignof and_eq asm auto bitand bitor bool case catch char compl concept const consteval constexpr
    constinit decltype default delete do double enum explicit export extern false float friend goto inline int
    linux long mutable namespace new noexcept not_eq nullptr operator or_eq private protected public register
    requires short signed sizeof static struct switch template this throw true typedef typeid typename union unix
    unsigned using virtual void volatile xor xor_eq""".split()  # noqa: SIM905
)
