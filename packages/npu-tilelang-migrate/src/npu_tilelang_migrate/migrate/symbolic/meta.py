"""Values that a kernel's factory knows, and the migrator only by name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.reader.names import reader

_TYPED = ("cast", "_bits", "lshr", "as_unsigned", "low_word")
"""How the names of the operations end whose results depend on a dtype, which Python's numbers lack."""

DERIVED: dict[object, Any] = {}
"""Normal forms and proofs that have been worked out. They rest on the bounds of `Meta`s and `Counter`s."""


class _Bounded:
    """The passes change these in place, and whatever was derived from the old bounds is forgotten then."""

    def __setattr__(self, name: str, value: object) -> None:
        if vars(self).get(name, value) is not value and name not in ("name", "live"):
            DERIVED.clear()
        super().__setattr__(name, value)


@dataclass(eq=False)
class Meta(_Bounded, m.Expr):
    """A Python value at compile time. `text` gives it in the scope of the kernel."""

    text: str
    dtype: m.DType = m.INT32
    definition: m.Scalar | None = None
    """The integer arithmetic that it was assigned."""
    least: int | None = None
    """A lower bound, where its use as a size implies one."""
    has_known_dtype: bool = False
    """Whether `dtype` was seen. Otherwise what counts as an integer here may be a float."""
    roots: frozenset[str] = frozenset()
    """The variables that it was worked out from."""
    multiple: int = 1
    """A number that is sure to divide it."""
    formula: m.Scalar | None = None
    """The arithmetic on floats that it was assigned."""

    def __post_init__(self) -> None:
        DERIVED.clear()  # One of another kernel or variant may have had the same text, and so the same key.

    def key(self) -> object:
        return "meta", self.text

    def __str__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        current: Any = reader()
        return bool(current.decide(self))

    @property
    def __dtype__(self) -> m.DType:
        current: Any = reader()
        dtype: m.DType = current.dtypes.named(self)
        return dtype


class SymbolicFloat(m.DType):
    """The dtype that a variable of the factory holds, which the port asserts is float16, bfloat16 or float32.

    It counts as 16 bits wide, so the port computes in float32 and rounds when it stores, which suits all three.
    """

    variable: str
    """The Python expression that gives the dtype in the scope of the kernel."""
    bits, is_float, is_integer = 16, True, False

    def __new__(cls, variable: str) -> SymbolicFloat:
        made = str.__new__(cls, f"dtype({variable})")
        made.variable = variable
        return made

    def __getnewargs__(self) -> tuple[str]:
        return (self.variable,)


def roots_of(tree: object) -> set[str]:
    """The variables that the compile-time values in it were worked out from."""
    return {root for meta in m.find(tree, Meta) for root in meta.roots}


def is_static(value: object) -> bool:
    """Whether a scalar is known when the kernel is built."""
    if isinstance(value, m.Op):
        return all(map(is_static, value.args))
    return isinstance(value, Meta | m.Const | int | float)


def is_python(value: object) -> bool:
    """Whether a scalar is one of Python's own when the kernel is built."""
    if isinstance(value, m.Op):
        return not value.op.endswith(_TYPED) and all(map(is_python, value.args))
    return isinstance(value, Meta | int | float)


def number(value: object) -> int | float | None:
    """The value of a constant, typed or not."""
    if isinstance(value, m.Op) and value.op == "neg" and (inner := number(value.args[0])) is not None:
        return -inner
    value = value.value if isinstance(value, m.Const) else value
    return value if isinstance(value, int | float) else None


@dataclass(eq=False)
class Counter(_Bounded, m.Var):
    """A variable that runs from zero up to `extent`: an axis of the grid, of a loop or of a tile."""

    extent: m.Scalar = 1
    live: m.Scalar | None = None
    """For an axis of a tile: no result depends on the elements from here on."""
