"""Scalars that are known only at run time, and their dtypes. What is known at compile time stays a Python value.

The two share a module because each needs the other: calling a dtype, as in `T.float16(x)`, makes a scalar.
"""

from __future__ import annotations

import enum
import functools
import operator
import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

from npu_tilelang_migrate import limits
from npu_tilelang_migrate.errors import NotADTypeError, TileLangError
from npu_tilelang_migrate.model.minifloats import MINIFLOATS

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
    "float8_e4m3": "float8_e4m3fn",
    "tfloat32": "float32",
}
_FORM = re.compile(r"bool|handle|(u?int|b?float)\d{1,3}([a-z_]\w*)?")
_LANES = re.compile(r"_?x(\d+)$")
_BITWISE = ("and", "or", "xor", "shl", "shr")

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
PREDICATES = (*COMPARISONS, "logical_and", "logical_or", "logical_not", "isnan", "isinf", "isfinite")

WIDENS_INTEGERS: ContextVar[bool] = ContextVar("widens_integers", default=False)
"""Whether a Python integer counts as an int32. The reader sets it for the dialects in which it does."""

MAX_EXPONENT = 1024
_AT_COMPILE_TIME: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "neg", "pow", "xor")},
    **{name: getattr(operator, name) for name in COMPARISONS},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "min": min,
    "max": max,
    "abs": abs,
    "ceildiv": lambda a, b: -(-a // b),
    "logical_and": lambda a, b: bool(a and b),
    "logical_or": lambda a, b: bool(a or b),
    "logical_not": operator.not_,
}


class DType(str):
    """A dtype by its full name, such as `float16`. Calling it makes a value of that type."""

    __slots__ = ()

    def __new__(cls, given: object) -> DType:
        given = getattr(given, "__dtype__", given)  # The migrator's stand-in for a variable that holds a dtype.
        if isinstance(given, DType):
            return given
        name = given.__name__ if isinstance(given, type) else str(given).removeprefix("torch.")
        name = _ALIASES.get(name, name)
        if not _FORM.fullmatch(name):
            raise NotADTypeError(given)
        return super().__new__(cls, name)

    def __call__(self, value: Any = None, *others: Any) -> Any:
        if self.lanes > 1:
            given = (value, *others) if others else (value,) * self.lanes
            if len(given) != self.lanes:
                raise TileLangError(f"a {self} has {self.lanes} lanes, not {len(given)}", kind="BAD_ARGUMENTS")
            return Vector(tuple(cast(lane, self.element) for lane in given))
        if others:
            raise TileLangError(f"`T.{self}` takes one value, not {1 + len(others)}", kind="BAD_ARGUMENTS")
        return Var("", self, Role.SYMBOL) if value is None else cast(value, self)

    @property
    def bits(self) -> int:
        return _bits_of(self)

    @property
    def lanes(self) -> int:
        """The elements in a vector type such as `bfloat16x2`. `bits` are those of one."""
        found = _LANES.search(self)
        return int(found[1]) if found else 1

    @property
    def element(self) -> DType:
        return DType(_LANES.sub("", self))

    @property
    def bytes(self) -> int:
        return (self.bits * self.lanes + 7) // 8

    itemsize = bytes

    @property
    def is_float(self) -> bool:
        return "float" in self

    @property
    def is_minifloat(self) -> bool:
        return self in MINIFLOATS

    @property
    def is_integer(self) -> bool:
        return "int" in self

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        lowest = -(1 << self.bits - 1) if self.startswith("int") else 0
        return lowest, lowest + (1 << self.bits) - 1

    def holding(self, number: int | float) -> int | float:
        """A number as a constant of this type has it. Integers wrap."""
        if self.is_float or self == "bool":
            return float(number) if self.is_float else bool(number)
        lowest = 0 if self.startswith("u") else -(1 << self.bits - 1)
        return (int(number) - lowest) % (1 << self.bits) + lowest

    @property
    def torch_name(self) -> str:
        """Torch counts fp4 in pairs."""
        return "float4_e2m1fn_x2" if self == "float4_e2m1fn" else str(self)

    def as_torch(self) -> Any:
        import torch

        found = getattr(torch, self.torch_name, None)
        if not isinstance(found, torch.dtype):
            raise TileLangError(f"torch has no tensors of {self}", kind="WRONG_DTYPE")
        return found


@functools.cache
def _bits_of(dtype: str) -> int:
    found = re.search(r"\d+", dtype)
    return int(found[0]) if found else 8 if dtype == "bool" else 64


BOOL, UINT8, INT32, INT64, FLOAT32 = map(DType, ("bool", "uint8", "int32", "int64", "float32"))


@functools.lru_cache(maxsize=1024, typed=True)
def wider(a: DType, b: DType) -> DType:
    """The type that two operands meet in: a float before an integer, then the wider, then the unsigned one."""
    if a != b and a.is_float and b.is_float and a.bits == b.bits:
        return FLOAT32
    return max(a, b, key=lambda dtype: (dtype.is_float, dtype != BOOL, dtype.bits, dtype.startswith("u")))


def _forward(op: str) -> Callable[..., Any]:
    return lambda *operands: apply(op, *operands)


def _reflected(op: str) -> Callable[..., Any]:
    return lambda right, left: apply(op, left, right)


class Expr:
    """A scalar. Operators build `Op`s. As a Python truth value, `a == b` says whether both are written alike."""

    dtype: DType
    measures = 1, 1
    """How deep it is, and how many nodes it has when shared ones are counted each time."""

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _forward("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _forward("mod"), _reflected("mod")
    __pow__, __rpow__ = _forward("pow"), _reflected("pow")
    __and__, __rand__ = _forward("and"), _reflected("and")
    __or__, __ror__ = _forward("or"), _reflected("or")
    __xor__, __rxor__ = _forward("xor"), _reflected("xor")
    __lshift__, __rlshift__ = _forward("shl"), _reflected("shl")
    __rshift__, __rrshift__ = _forward("shr"), _reflected("shr")
    __lt__, __le__, __gt__, __ge__ = _forward("lt"), _forward("le"), _forward("gt"), _forward("ge")
    __neg__, __invert__, __abs__ = _forward("neg"), _forward("not"), _forward("abs")

    def __pos__(self) -> Expr:
        return self

    def __eq__(self, other: object) -> Any:
        return apply("eq", self, other) if is_scalar(other) else False

    def __ne__(self, other: object) -> Any:
        return apply("ne", self, other) if is_scalar(other) else True

    def __hash__(self) -> int:
        return hash(self.key())

    def __bool__(self) -> bool:
        if isinstance(self, Op) and self.op in ("eq", "ne"):
            return same(*self.args) == (self.op == "eq")
        raise TileLangError(
            f"`{self}` is known only at run time, and Python needs it now", hint="use `T.if_then_else`, or a `T.macro`"
        )

    def key(self) -> object:
        """A key that is equal for expressions that are written alike."""
        return id(self)

    def measure(self, parts: tuple[Scalar, ...]) -> None:
        depth = size = 1
        for part in parts:
            if isinstance(part, Expr):
                depth, size = max(depth, part.measures[0] + 1), size + part.measures[1]
        limits.EXPRESSION_DEPTH.check(depth)
        limits.EXPRESSION_SIZE.check(size)
        object.__setattr__(self, "measures", (depth, size))

    def astype(self, dtype: object) -> Expr:
        return cast(self, dtype)


Scalar: TypeAlias = Expr | int | float
"""A Python number has no dtype of its own: it takes that of the other operand, but see `WIDENS_INTEGERS`."""


class Role(enum.StrEnum):
    SYMBOL = "symbol"
    """A size that the launch reads from the arguments. Symbols of one name are one symbol."""
    CONSTANT = "constant"
    """A `T.const` whose value the reader was not given."""
    PARAMETER = "parameter"
    BLOCK = "block"
    THREAD = "thread"
    LOOP = "loop"
    LET = "let"


@dataclass(eq=False)
class Var(Expr):
    """A name that is bound once."""

    name: str
    dtype: DType = INT32
    role: Role = Role.LET
    value: Expr | None = None
    """What a `Let` binds it to."""

    def key(self) -> object:
        return self.name if self.role is Role.SYMBOL and self.name else id(self)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Const(Expr):
    """A number with a dtype, such as `T.float16(1)`."""

    value: int | float
    dtype: DType

    def key(self) -> object:
        return repr(self.value), self.dtype

    def __str__(self) -> str:
        return f"{self.dtype}({self.value})"


@dataclass(frozen=True, eq=False)
class Op(Expr):
    """A pure function of scalars, whose operands stand as they were written, not yet cast to one dtype.

    `op` is an elementwise instruction of the tile IR, or one of `ceildiv`, `truncdiv`, `isfinite`, `logical_and`,
    `logical_or`, `logical_not` and `if_then_else`. The last works out only the branch that it takes.
    """

    op: str
    args: tuple[Scalar, ...]
    dtype: DType

    def __post_init__(self) -> None:
        self.measure(self.args)

    def key(self) -> object:
        return self.op, self.dtype, *map(key_of, self.args)

    def __str__(self) -> str:
        return f"{self.op}({', '.join(map(str, self.args))})"


@dataclass(frozen=True, eq=False)
class Unknown(Expr):
    """A compile-time value of any type that could not be had without running the file. All made from it is unknown."""

    name: str
    dtype: DType = INT32

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Vector:
    """A value of a type such as `bfloat16x2`. It exists only while a kernel is read: the model has its lanes."""

    lanes: tuple[Expr, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.lanes))})"


def is_scalar(value: object) -> bool:
    return isinstance(value, Expr | int | float)


def key_of(value: object) -> object:
    return value.key() if isinstance(value, Expr) else value


def same(a: object, b: object) -> bool:
    return bool(key_of(a) == key_of(b))


def static(value: object) -> int | None:
    """The value of an integer that is known at compile time, or None."""
    value = value.value if isinstance(value, Const) else value
    return int(value) if isinstance(value, int) else None


def scalar(value: Any) -> Scalar:
    """`value` if it is a scalar. NumPy's numbers become Python's."""
    if not is_scalar(value) and getattr(value, "ndim", None) == 0:
        value = value.item()
    if not isinstance(value, Expr | int | float):
        what = f"a {type(value).__name__}" if isinstance(value, list | tuple | dict) else f"`{value}`"
        raise TileLangError(f"{what} stands where a scalar is needed", hint="index a buffer to get one element")
    return value


def dtype_of(*values: Scalar) -> DType:
    """The dtype in which operands meet."""
    found = BOOL
    for value in values:
        if isinstance(value, Expr):
            found = wider(found, value.dtype)
    for value in values:
        if isinstance(value, float) and (not found.is_float or found.is_minifloat):
            found = FLOAT32
        elif isinstance(value, int) and not isinstance(value, bool) and not found.is_float:
            found = INT32 if found == BOOL else found
            found = INT64 if found == INT32 and not -(2**31) <= value < 2**31 else found
    return found


def _in_float32(value: Scalar) -> Scalar:
    """Beside a Python float, a constant such as `T.max_value` of fp4 is a float32, also where there is no fp4."""
    if isinstance(value, Const) and value.dtype.is_minifloat and abs(value.value) == MINIFLOATS[value.dtype].largest:
        return Const(value.value, FLOAT32)
    return value


def _with_python_integers(op: str, args: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
    """In TVM a Python integer is an int32, and widens the narrower ones that it meets, but in bitwise operations."""
    first = 1 if op in ("select", "if_then_else") else 0
    dtype = dtype_of(*args[first:])
    if op in _BITWISE or not dtype.is_integer or dtype.bits >= 32 or int not in map(type, args[first:]):
        return args
    return *args[:first], *(cast(arg, INT32) if isinstance(arg, Expr) else arg for arg in args[first:])


def apply(op: str, *operands: Any) -> Any:
    """`op` of the operands: a Python value where that is known, else an `Op`."""
    args = tuple(map(scalar, operands))
    args = tuple(map(_in_float32, args)) if float in map(type, args) else args
    args = _with_python_integers(op, args) if WIDENS_INTEGERS.get() else args
    if op in ("pow", "shl") and static(args[0]) is not None and (static(args[-1]) or 0) > MAX_EXPONENT:
        raise TileLangError(f"an exponent of {args[-1]} gives an integer that no dtype holds", kind="TOO_LARGE")
    if op == "pow":
        limits.VALUE_SIZE.check(((static(args[0]) or 0).bit_length() - 1) * max(static(args[-1]) or 0, 0))
    if op in _AT_COMPILE_TIME and not any(isinstance(arg, Expr) for arg in args):
        return _AT_COMPILE_TIME[op](*args)
    if op in ("select", "if_then_else"):
        if not isinstance(args[0], Expr):
            return args[1 if args[0] else 2]
        return Op(op, args, dtype_of(*args[1:]))
    if op in _AT_COMPILE_TIME and op != "div" and all(static(arg) is not None for arg in args):
        known = _AT_COMPILE_TIME["logical_not" if op == "not" and dtype_of(*args) == BOOL else op](*map(static, args))
        return known if op in PREDICATES else cast(known, dtype_of(*args))
    return Op(op, args, BOOL if op in PREDICATES else dtype_of(*args))


def chained(op: str, *operands: Scalar) -> Scalar:
    """`op` of any number of operands, from left to right."""
    return functools.reduce(functools.partial(apply, op), operands)


def cast(value: Any, dtype: object) -> Expr:
    if isinstance(dtype, Unknown):
        return dtype
    wanted = DType(dtype)
    value = float(value) if isinstance(value, str) else scalar(value)
    if not isinstance(value, Expr):
        return Const(wanted.holding(value), wanted)
    if wanted.is_integer and wanted.bits > value.dtype.bits and _shifts_narrow_integer(value):
        value = _promoted(value)
    return value if value.dtype == wanted else Op("cast", (value,), wanted)


def bitcast(value: Scalar, dtype: DType) -> Expr:
    """The bits of a value, seen as another type of the same width."""
    return value if isinstance(value, Expr) and value.dtype == dtype else Op("bitcast", (value,), dtype)


def _shifts_narrow_integer(value: Scalar) -> bool:
    if not isinstance(value, Op) or value.op not in _BITWISE or not value.dtype.is_integer or value.dtype.bits >= 32:
        return False
    return value.op == "shl" or any(map(_shifts_narrow_integer, value.args))


def _promoted(value: Scalar) -> Any:
    """TileLang writes shifts out as C, which works in `int`. So `T.uint32(half << 20)` keeps its high bits."""
    if isinstance(value, Op) and value.op in _BITWISE:
        return Op(value.op, tuple(map(_promoted, value.args)), INT32)
    return cast(value, INT32) if isinstance(value, Expr) else value
