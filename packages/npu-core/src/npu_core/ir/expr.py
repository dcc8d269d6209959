"""Scalar expressions. They are pure, and the functions that build them fold what they can."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from npu_core.errors import InvalidKernelError
from npu_core.ir.dtypes import DType

INDEX = DType.I64
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_PREDICATES = (*COMPARISONS, "isnan", "isinf", "signbit")


class Node:
    """Any part of a kernel. Nodes are frozen dataclasses and compare by structure."""

    __slots__ = ()


class Expr(Node):
    """A typed scalar. `//` and `%` round down, as in Python. `==` compares structure: use `apply("eq", …)`."""

    __slots__ = ()
    dtype: DType

    def __add__(self, other: ExprLike) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: ExprLike) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: ExprLike) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: ExprLike) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: ExprLike) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: ExprLike) -> Expr:
        return apply("mul", other, self)

    def __truediv__(self, other: ExprLike) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: ExprLike) -> Expr:
        return apply("div", other, self)

    def __floordiv__(self, other: ExprLike) -> Expr:
        return apply("floordiv", self, other)

    def __mod__(self, other: ExprLike) -> Expr:
        return apply("mod", self, other)

    def __neg__(self) -> Expr:
        return apply("neg", self)


ExprLike: TypeAlias = Expr | int | float


@dataclass(frozen=True, slots=True, eq=False)
class Const(Expr):
    """A constant. A float is rounded to `dtype` where it is used."""

    value: int | float
    dtype: DType = INDEX

    # By text, so that 0.0 and -0.0 differ and NaN equals itself.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self.dtype is other.dtype and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash((repr(self.value), self.dtype.label))


@dataclass(frozen=True, slots=True)
class Var(Expr):
    """A parameter, a loop counter or a variable. Variables belong to the whole kernel and start at zero."""

    name: str
    dtype: DType = INDEX


@dataclass(frozen=True, slots=True)
class Builtin(Expr):
    """Which core this is.

    A block is one core or, in a mixed kernel, a cube core with two vector cores, its subblocks.
    `subblock_idx` is 0 and `subblock_num` is 1 everywhere else.
    """

    name: Literal["block_idx", "block_num", "subblock_idx", "subblock_num"]
    dtype: DType = INDEX


@dataclass(frozen=True, slots=True)
class Apply(Expr):
    """An elementwise instruction of the instruction table, on scalars. Build it with `apply` or `cast`."""

    op: str
    args: tuple[Expr, ...]
    dtype: DType


BLOCK_IDX = Builtin("block_idx")
BLOCK_NUM = Builtin("block_num")
SUBBLOCK_IDX = Builtin("subblock_idx")
SUBBLOCK_NUM = Builtin("subblock_num")
ZERO = Const(0)
ONE = Const(1)

INTEGER_MEANING: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "neg", "abs", *COMPARISONS)},
    "min": min,
    "max": max,
}
"""What can be worked out at compile time."""


def const(value: int | float, dtype: DType = INDEX) -> Const:
    """A constant of `dtype`. Integers wrap."""
    if dtype.is_float:
        return Const(float(value), dtype)
    if isinstance(value, float) and not value.is_integer():
        raise InvalidKernelError(f"{value} is not a value of {dtype}", hint="cast the other operand to a float type")
    return Const(bool(value) if dtype.is_bool else dtype.wrap(int(value)), dtype)


def as_expr(value: ExprLike) -> Expr:
    """Python's bool, int and float become bool, i64 and f32."""
    if isinstance(value, Expr):
        return value
    return const(value, DType.BOOL if isinstance(value, bool) else INDEX if isinstance(value, int) else DType.F32)


def static(value: Expr) -> int | None:
    """The value of an integer constant, or None."""
    return int(value.value) if isinstance(value, Const) and not value.dtype.is_float else None


def apply(op: str, *operands: ExprLike) -> Expr:
    """`op` on operands of one dtype, which Python numbers take on. `select` takes its condition first."""
    condition = (as_expr(operands[0]),) if op == "select" else ()
    values = operands[len(condition) :]
    dtype = as_expr(next((value for value in values if isinstance(value, Expr)), values[0])).dtype
    args = tuple(value if isinstance(value, Expr) else const(value, dtype) for value in values)
    if any(arg.dtype is not dtype for arg in args):
        found = " and ".join(str(arg.dtype) for arg in args)
        raise InvalidKernelError(f"`{op}` mixes {found}", hint="cast the operands to one dtype")
    return _fold(Apply(op, condition + args, DType.BOOL if op in _PREDICATES else dtype))


def cast(value: ExprLike, dtype: DType) -> Expr:
    """Convert as torch does: floats round to nearest, float to integer truncates, integers wrap."""
    source = as_expr(value)
    if source.dtype is dtype:
        return source
    known = static(source)
    if known is not None and (not dtype.is_float or abs(known) <= 1 << 24):
        return const(known, dtype)
    return Apply("cast", (source,), dtype)


def bitcast(value: Expr, dtype: DType) -> Expr:
    """The same bits, read as another type of the same width."""
    return value if value.dtype is dtype else Apply("bitcast", (value,), dtype)


def minimum(a: ExprLike, b: ExprLike) -> Expr:
    return apply("min", a, b)


def maximum(a: ExprLike, b: ExprLike) -> Expr:
    return apply("max", a, b)


def select(condition: ExprLike, if_true: ExprLike, if_false: ExprLike) -> Expr:
    return apply("select", condition, if_true, if_false)


def ceil_div(a: ExprLike, b: ExprLike) -> Expr:
    """`a / b` rounded up, for a positive `b`."""
    return (as_expr(a) + (b - 1)) // b


def _fold(node: Apply) -> Expr:
    op, args = node.op, node.args
    known = [static(arg) for arg in args]
    if op == "select":
        return node if known[0] is None else args[1 if known[0] else 2]
    if args[0].dtype is DType.BOOL:
        if op == "not" and known[0] is not None:
            return const(not known[0], DType.BOOL)
        if op in ("and", "or") and known != [None, None]:
            fixed, other = args if known[0] is not None else args[::-1]
            return other if bool(static(fixed)) == (op == "and") else fixed
    if not args[0].dtype.is_integer:
        return node
    if op in INTEGER_MEANING and None not in known and not (op in ("floordiv", "mod") and known[1] == 0):
        return const(INTEGER_MEANING[op](*known), node.dtype)
    match op, known:
        case ("add" | "sub", [_, 0]) | ("mul" | "floordiv", [_, 1]):
            return args[0]
        case ("add", [0, _]) | ("mul", [1, _]):
            return args[1]
        case ("mul", [0, _] | [_, 0]) | ("mod", [_, 1]):
            return const(0, node.dtype)
        case ("min" | "max", _) if args[0] == args[1]:
            return args[0]
        case ("sub", _) if args[0] == args[1]:
            return const(0, node.dtype)
    return node
