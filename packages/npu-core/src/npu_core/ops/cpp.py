"""Spelling C++: types, literals, identifiers and indented text."""

from __future__ import annotations

import contextlib
import ctypes
import math
import re
from collections.abc import Iterable, Iterator

from npu_core.ir import Attribute, Const, DType, Names

_TAKEN = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default delete do
double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace
new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires return
short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try typedef
typeid typename union unsigned using virtual void volatile wchar_t while xor xor_eq
Arguments arguments blocks core entry int64 main npu packed pointers program request sites workspace_bytes
workspace_sizes
"""


def lane_type(dtype: DType) -> str:
    """The class that describes vectors of a dtype."""
    return "npu::boolean" if dtype is DType.BOOL else f"npu::{dtype}"


def scalar_type(dtype: DType) -> str:
    """Scalars of every float type are floats that have been rounded to it."""
    if dtype.is_integer:
        return "int64" if dtype is DType.I64 else f"npu::{'' if dtype.is_signed else 'u'}int{dtype.bits}"
    return "float" if dtype.is_float else "bool"


def string(text: str) -> str:
    """A string literal that holds any text as text."""
    plain = {ord("\n"): "\\n", **{code: chr(code) for code in range(32, 127) if chr(code) not in '"\\?'}}
    return '"' + "".join(plain.get(byte, f"\\{byte:03o}") for byte in text.encode(errors="replace")) + '"'


def comment(text: str) -> str:
    return "// " + "".join(char if char.isprintable() and char != "\\" else "_" for char in text)


def literal(value: Attribute) -> str:
    if isinstance(value, str):
        return string(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return f"int64({value % (1 << 64)}ull)" if abs(value) >= 1 << 63 else str(value)
    single = ctypes.c_float(value).value
    if not math.isfinite(single):
        return "npu::kNaN" if math.isnan(single) else "npu::kInfinity" if single > 0 else "-npu::kInfinity"
    return f"{float(f'{single:.9g}')!r}f"


def constant(node: Const) -> str:
    text = literal(node.value)
    if node.dtype.is_float and node.dtype is not DType.F32:
        return f"npu::rounded<{lane_type(node.dtype)}>({text})"
    return f"{scalar_type(node.dtype)}({text})" if node.dtype.is_integer and node.dtype is not DType.I64 else text


class Identifiers:
    """Gives things C++ names that stay close to the user's."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._names = Names([*_TAKEN.split(), *reserved])
        self._given: dict[object, str] = {}

    def fresh(self, wanted: str) -> str:
        name = re.sub(r"_+", "_", re.sub(r"\W", "_", wanted, flags=re.ASCII)).strip("_")
        return self._names.fresh(name if name[:1].isalpha() and not name.startswith("NPU_") else f"v{name}")

    def of(self, thing: object, wanted: str) -> str:
        if thing not in self._given:
            self._given[thing] = self.fresh(wanted)
        return self._given[thing]


class Writer:
    """Indented lines."""

    def __init__(self, depth: int = 0) -> None:
        self.lines: list[str] = []
        self._depth = depth

    def add(self, *lines: str) -> None:
        self.lines.extend("  " * self._depth + line if line else "" for line in lines)

    def insert(self, position: int, *lines: str) -> None:
        self.lines[position:position] = ("  " * self._depth + line for line in lines)

    @contextlib.contextmanager
    def braces(self, head: str = "", tail: str = "") -> Iterator[None]:
        self.add(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}" + tail)

    def text(self) -> str:
        return "\n".join(self.lines) + "\n"
