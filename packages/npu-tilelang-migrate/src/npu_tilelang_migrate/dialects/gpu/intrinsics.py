"""Functions on bits and on pairs, and those of CUDA that `T.call_extern` may name, written in those of the model."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from npu_core.errors import UnsupportedError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu import warps
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.reader.names import Name, Vocabulary, reader

NAMES = Vocabulary()

_FLOAT16, _UINT16 = m.DType("float16"), m.DType("uint16")


@NAMES.function()
def popcount(x: Any) -> m.Expr:
    """Adds the bits up in fields of 2, 4 and 8, and then the bytes by one product."""
    dtype = m.dtype_of(m.scalar(x))
    if not dtype.is_integer:
        raise TileLangError(f"`T.popcount` counts the bits of an integer, not of a {dtype}", kind="WRONG_DTYPE")
    width = max(dtype.bits, 32)
    word, let = m.DType(f"uint{width}"), functools.partial(reader().let, "bits")
    bits = let(m.cast(m.cast(x, f"uint{dtype.bits}"), word))
    for field in (1, 2, 4):
        low_fields = word(word.limits[1] // ((1 << field) + 1))
        bits = let((bits & low_fields) + (bits >> field & low_fields))
    return m.cast(bits * word(word.limits[1] // 255) >> width - 8, dtype)


def _half_towards_zero(x: Any) -> m.Expr:
    """The nearest float16, or the one before it if that is farther from zero than `x`."""
    value = reader().let("value", m.cast(x, m.FLOAT32))
    nearest = reader().let("nearest", m.cast(value, _FLOAT16))
    is_beyond = abs(m.cast(nearest, m.FLOAT32)) > abs(value)
    return m.bitcast(m.bitcast(nearest, _UINT16) - m.cast(is_beyond, _UINT16), _FLOAT16)


def _shuffle(mode: str, mask: Any, value: Any, lane: Any, width: Any = warps.WARP_SIZE) -> m.Expr:
    return warps.shuffle(mode, value, lane, width)


def _in_float32(name: str, *args: Any) -> Any:
    return Name(name)(*(m.cast(arg, m.FLOAT32) for arg in args))


_LIBM = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tanh erf fabs floor ceil trunc pow copysign"
_EXTERNS: dict[str, Callable[..., Any]] = {
    **{f"{name}f": functools.partial(_in_float32, name) for name in _LIBM.split()},
    **{f"__{name}f": functools.partial(_in_float32, name) for name in ("exp", "log", "log2", "sin", "cos")},
    **{f"f{name}f": functools.partial(_in_float32, name) for name in ("max", "min")},
    **{f"__shfl_{mode}_sync": functools.partial(_shuffle, mode) for mode in ("xor", "up", "down")},
    "__shfl_sync": functools.partial(_shuffle, "sync"),
    "__ballot_sync": lambda mask, predicate: warps.ballot_sync(predicate, mask),
    "__any_sync": lambda mask, predicate: warps.any_sync(predicate, mask),
    "__all_sync": lambda mask, predicate: warps.all_sync(predicate, mask),
    "__match_any_sync": lambda mask, value: warps.match_any_sync(value, mask),
    "__popc": lambda x: popcount(m.cast(x, "uint32")),
    "__popcll": lambda x: popcount(m.cast(x, "uint64")),
    "__float2half_rz": _half_towards_zero,
}


@NAMES.function("call_extern", "call_pure_extern")
def call_extern(dtype: Any, func_name: Any, *args: Any, span: Any = None) -> m.Expr:
    if not isinstance(func_name, str) or func_name not in _EXTERNS:
        raise UnsupportedError(
            f"`T.call_extern` is not supported: `{func_name}` is inline PTX or CUDA", hint="write the same in TileLang"
        )
    return m.cast(_EXTERNS[func_name](*args), dtype)


def _on_pairs(op: str, *pairs: Any) -> m.Vector:
    if not all(isinstance(pair, m.Vector) and len(pair.lanes) == 2 for pair in pairs):
        raise TileLangError(f"`T.{op}2` takes pairs", hint="make one as in `T.bfloat16x2(a, b)`", kind="WRONG_DTYPE")
    return m.Vector(tuple(m.apply(op, *lanes) for lanes in zip(*(pair.lanes for pair in pairs), strict=True)))


NAMES.update({f"{op}2": functools.partial(_on_pairs, op) for op in ("add", "sub", "mul", "fma", "max", "min", "abs")})
