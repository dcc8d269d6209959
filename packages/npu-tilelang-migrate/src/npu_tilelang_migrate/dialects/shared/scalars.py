"""The dtypes and the functions of scalars that every dialect has."""

from __future__ import annotations

import functools
import math
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.model.minifloats import MINIFLOATS
from npu_tilelang_migrate.reader.constructs import as_dtype
from npu_tilelang_migrate.reader.names import Vocabulary

_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 handle"
_SHORT_DTYPES = "float half double int uint short long"
_GPU_DTYPES = """float8_e4m3 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn int4
tfloat32 float16x2 bfloat16x2 float32x2"""
REAL_FUNCTIONS = tuple("exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tanh sigmoid erf".split())  # noqa: SIM905
_SAME_NAME = "abs floor ceil trunc pow copysign isnan isinf isfinite floordiv ceildiv if_then_else"
_RENAMED = {
    "fabs": "abs",
    "nearbyint": "round",
    "power": "pow",
    "fmod": "rem",
    "floormod": "mod",
    "truncmod": "rem",
    "cdiv": "ceildiv",
    "Select": "select",
    "Not": "logical_not",
    "shift_left": "shl",
    "shift_right": "shr",
    **{f"bitwise_{op}": op for op in ("and", "or", "xor", "not")},
}
_CHAINED = {"min": "min", "max": "max", "Min": "min", "Max": "max"}
_CHAINED |= {"And": "logical_and", "Or": "logical_or", "all": "logical_and", "any": "logical_or"}
_GREATEST = {"float16": 65504.0, "bfloat16": (2 - 2**-7) * 2.0**127, "float32": (2 - 2**-23) * 2.0**127}
_GREATEST |= {name: form.largest for name, form in MINIFLOATS.items()}


def _truncdiv(a: Any, b: Any) -> Any:
    if (dtype := m.dtype_of(m.scalar(a), m.scalar(b))) in _GREATEST:
        raise TileLangError(
            f"`T.truncdiv` takes integers, not {dtype}", hint="use `T.trunc(a / b)`", kind="WRONG_DTYPE"
        )
    return m.apply("truncdiv", a, b)


def _real(op: str, x: Any) -> Any:
    value = m.scalar(x)
    return m.apply(op, value if m.dtype_of(value).is_float else m.cast(value, m.FLOAT32))


NAMES = Vocabulary({name: m.DType(name) for name in f"{_DTYPES} {_SHORT_DTYPES} {_GPU_DTYPES}".split()})
NAMES.update({op: functools.partial(_real, op) for op in REAL_FUNCTIONS})
NAMES.update({op: functools.partial(m.apply, op) for op in _SAME_NAME.split()})
NAMES.update({name: functools.partial(m.apply, op) for name, op in _RENAMED.items()})
NAMES.update({name: functools.partial(m.chained, op) for name, op in _CHAINED.items()})
NAMES.update(truncdiv=_truncdiv, cast=m.cast, likely=m.scalar, meta_var=lambda value: value)


@NAMES.function("Cast", "IntImm", "FloatImm")
def typed(dtype: Any, value: Any) -> m.Expr:
    return m.cast(value, dtype)


@NAMES.function("round")
def round_half_away(x: Any) -> Any:
    value = m.scalar(x)
    if not m.dtype_of(value).is_float:
        return value
    whole = m.apply("trunc", value)
    return m.apply("select", abs(value - whole) >= 0.5, whole + m.apply("copysign", 1.0, value), whole)


@NAMES.function()
def clamp(dst: Any, min_val: Any, max_val: Any) -> Any:
    return m.apply("min", m.apply("max", dst, min_val), max_val)


@NAMES.function()
def reinterpret(first: Any, dtype: Any) -> m.Expr:
    """Releases differ in whether the dtype comes first."""
    value, dtype = (first, dtype) if m.is_scalar(first) else (dtype, first)
    return m.Op("bitcast", (m.scalar(value),), as_dtype(dtype))


@NAMES.function()
def infinity(dtype: Any) -> m.Expr:
    return m.cast(math.inf, dtype)


@NAMES.function()
def max_value(dtype: Any) -> m.Expr:
    kind = as_dtype(dtype)
    return m.cast(_GREATEST.get(kind) or kind.limits[1], dtype)


@NAMES.function()
def min_value(dtype: Any) -> m.Expr:
    kind = as_dtype(dtype)
    return m.cast(-_GREATEST[kind] if kind in _GREATEST else kind.limits[0], dtype)
