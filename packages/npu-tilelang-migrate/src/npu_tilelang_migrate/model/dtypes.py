"""TileLang's element types, which are strings, and how they combine."""

from __future__ import annotations

import re
from typing import Any

from npu_tilelang_migrate.errors import TileLangError

_ALIASES = {
    "float": "float32",
    "half": "float16",
    "double": "float64",
    "int": "int32",
    "uint": "uint32",
    "short": "int16",
    "long": "int64",
    "e4m3_float8": "float8_e4m3fn",
    "e5m2_float8": "float8_e5m2",
}
_FORM = re.compile(r"bool|handle|(u?int|b?float)\d{1,3}([a-z_]\w*)?")


class DType(str):
    """A dtype by its full name, such as `float16`. Calling it makes a value of that type."""

    __slots__ = ()

    def __new__(cls, given: object) -> DType:
        given = getattr(given, "__dtype__", given)  # The migrator's stand-in for a variable that holds a dtype.
        name = given.__name__ if isinstance(given, type) else str(given).removeprefix("torch.")
        name = _ALIASES.get(name, name)
        if not _FORM.fullmatch(name):
            raise TileLangError(f"{given!r} is not a dtype", hint='name one such as "float16"', kind="WRONG_DTYPE")
        return super().__new__(cls, name)

    def __call__(self, value: Any = None) -> Any:
        from npu_tilelang_migrate.model.expressions import Role, Var, cast

        return Var("", self, Role.SYMBOL) if value is None else cast(value, self)

    @property
    def bits(self) -> int:
        found = re.search(r"\d+", self)
        return int(found[0]) if found else 8 if self == "bool" else 64

    @property
    def bytes(self) -> int:
        return (self.bits + 7) // 8

    itemsize = bytes

    @property
    def is_float(self) -> bool:
        return "float" in self

    @property
    def is_integer(self) -> bool:
        return "int" in self

    def holding(self, number: int | float) -> int | float:
        """A number as a constant of this type has it. Integers wrap."""
        if self.is_float or self == "bool":
            return float(number) if self.is_float else bool(number)
        lowest = 0 if self.startswith("u") else -(1 << self.bits - 1)
        return (int(number) - lowest) % (1 << self.bits) + lowest

    def as_torch(self) -> Any:
        import torch

        return getattr(torch, self)


BOOL, INT32, INT64, FLOAT32 = map(DType, ("bool", "int32", "int64", "float32"))


def wider(a: DType, b: DType) -> DType:
    """The type that two operands meet in: a float before an integer, then the wider, then the unsigned one."""
    if a != b and a.is_float and b.is_float and a.bits == b.bits:
        return FLOAT32
    return max(a, b, key=lambda dtype: (dtype.is_float, dtype != BOOL, dtype.bits, dtype.startswith("u")))
