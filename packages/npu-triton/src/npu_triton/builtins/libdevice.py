"""The functions of `libdevice`. Those of floats are worked out in float32."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable

from npu_core import ir
from npu_core.ndarrays.reductions import is_nan
from npu_core.tracing.values import Value
from npu_triton import dtypes
from npu_triton.arithmetic import elementwise
from npu_triton.builtins import math as functions
from npu_triton.builtins import shapes
from npu_triton.conversion import bitcast, cast, is_number, to_tensor
from npu_triton.values import METHODS, Builtin, Emitter, Tensor

F32, I32 = ir.DType.F32, ir.DType.I32
_ROUNDINGS = {"rn": "round", "rz": "trunc", "rd": "floor", "ru": "ceil"}
_BESSEL_TERMS = 32
_BESSEL_SERIES_LIMIT = 20.0


def _of_one(op: str) -> Callable[[ir.Expr], ir.Expr]:
    return lambda x: ir.apply(op, x)


def _of_two(op: str) -> Callable[[ir.ExprLike, ir.ExprLike], ir.Expr]:
    return lambda x, y: ir.apply(op, x, y)


def _to_int32(rounding: str) -> Callable[[ir.Expr], ir.Expr]:
    return lambda x: ir.cast(ir.apply(rounding, x), I32)


_abs, _exp, _floor, _round, _trunc = map(_of_one, ("abs", "exp", "floor", "round", "trunc"))
_lt, _eq, _copysign = map(_of_two, ("lt", "eq", "copysign"))


def _half_away_from_zero(x: ir.Expr) -> ir.Expr:
    return ir.select(_lt(_abs(x - _trunc(x)), 0.5), _trunc(x), _trunc(x) + _copysign(ir.const(1, F32), x))


def _gamma(x: ir.Expr) -> ir.Expr:
    magnitude = _exp(ir.apply("lgamma", x))
    is_negative = ir.apply("and", _lt(x, 0), ir.apply("ne", _floor(x) % 2, 0))
    is_pole = ir.apply("and", _lt(x, 0), _eq(x, _floor(x)))
    return ir.select(is_pole, math.nan, ir.select(is_negative, -magnitude, magnitude))


def _bessel_i0(x: ir.Expr) -> ir.Expr:
    """The power series in `x * x / 4`, and for a large `x` the asymptotic one."""
    series: ir.Expr = ir.const(1, F32)
    for k in range(_BESSEL_TERMS, 0, -1):
        series = 1 + series * (x * x) * (0.25 / k**2)
    size, root = _abs(x), _exp(_abs(x) * 0.5)
    far = root * ir.apply("rsqrt", math.tau * size) * (1 + (1 / 8 + (9 / 128 + 75 / 1024 / size) / size) / size) * root
    return ir.select(_lt(size, _BESSEL_SERIES_LIMIT), series, far)


def _exponent(x: ir.Expr) -> ir.Expr:
    """Scaling by 2**24 makes a subnormal number normal."""
    is_tiny = _lt(_abs(x), 2.0**-126)
    bits = ir.bitcast(_abs(ir.select(is_tiny, x * 2.0**24, x)), I32)
    exponent = ir.apply("shr", bits, 23) - ir.select(is_tiny, ir.const(127 + 24, I32), 127)
    finite = ir.select(ir.apply("or", _eq(x, 0), is_nan(x)), -(2**31), exponent)
    return ir.select(ir.apply("isinf", x), 2**31 - 1, finite)


def _ldexp(x: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    """In three steps, so that no power of two overflows before the product does."""
    count = ir.minimum(ir.maximum(ir.cast(exponent, I32), -378), 378)
    third = ir.apply("div", count, 3)
    for step in (third, third, count - third * 2):
        x = x * ir.bitcast(ir.apply("shl", step + 127, 23), F32)
    return x


_SAME_IN_THE_IR = "acos acosh asin asinh atan atanh cosh erfc erfinv expm1 lgamma log10 log1p relu sinh tan trunc"
_OF_FLOATS: dict[str, Callable[..., ir.Expr]] = {
    **{name: _of_one(name) for name in f"{_SAME_IN_THE_IR} isnan isinf signbit".split()},
    **{name: _of_two(name) for name in ("atan2", "copysign", "hypot", "pow")},
    "reciprocal": lambda x: 1 / x,
    "rint": _round,
    "round": _half_away_from_zero,
    "fmod": _of_two("rem"),
    "exp10": lambda x: ir.apply("pow", ir.const(10, F32), x),
    "cbrt": lambda x: _copysign(ir.apply("pow", _abs(x), 1 / 3), x),
    "fdim": lambda x, y: ir.maximum(x - y, 0),
    "saturatef": lambda x: ir.select(_lt(0, x), ir.minimum(x, 1), 0),
    "normcdf": lambda x: 0.5 * ir.apply("erfc", x * -math.sqrt(0.5)),
    "isfinited": lambda x: _lt(_abs(x), math.inf),
    "gamma": _gamma,
    "cyl_bessel_i0": _bessel_i0,
    "ilogb": _exponent,
    "ldexp": _ldexp,
    "llrint": lambda x: ir.cast(_round(x), ir.INDEX),
    "llround": lambda x: ir.cast(_half_away_from_zero(x), ir.INDEX),
    **{f"float2int_{mode}": _to_int32(op) for mode, op in _ROUNDINGS.items()},
}


def _in_float32(name: str, formula: Callable[..., ir.Expr]) -> Builtin:
    def lower(out: Emitter, *args: Value) -> Tensor:
        # `pow` and `ldexp` also take an integer as their second argument.
        second = [arg if is_number(arg) else cast(out, arg, dtypes.float32) for arg in args[1:]]
        first = functions.floats(
            out, name, *(args[:1] if name in ("pow", "ldexp") and not is_number(args[0]) else args)
        )[0]
        wide = (cast(out, arg, dtypes.float32).rearranged(out.assigned) for arg in (first, *second))
        result = elementwise(out, formula, *wide)
        return cast(out, result, first.dtype) if result.dtype.is_floating() else result

    builtin = Builtin(lower, name)
    names = (f"arg{position}" for position in range(len(inspect.signature(formula).parameters)))
    builtin.signature = inspect.Signature(
        [inspect.Parameter(one, inspect.Parameter.POSITIONAL_OR_KEYWORD) for one in names]
    )
    return builtin


@Builtin
def nextafter(out: Emitter, arg0: Value, arg1: Value) -> Tensor:
    start, goal = functions.floats(out, "nextafter", arg0, arg1)
    held = out.held_as(dtypes.get_int_dtype(start.dtype.primitive_bitwidth, True))

    def step(x: ir.Expr, y: ir.Expr) -> ir.Expr:
        grows = ir.apply("xor", _lt(x, y), _lt(x, 0))
        beside_zero = ir.select(_lt(y, 0), ir.const(held.limits[0] + 1, held), 1)
        bits = ir.select(_eq(x, 0), beside_zero, ir.bitcast(x, held) + ir.select(grows, ir.const(1, held), -1))
        return ir.select(
            ir.apply("or", is_nan(x), is_nan(y)), math.nan, ir.select(_eq(x, y), y, ir.bitcast(bits, x.dtype))
        )

    return elementwise(out, step, start.rearranged(out.assigned), goal.rearranged(out.assigned))


def _bits_as(name: str, dtype: dtypes.dtype) -> Builtin:
    return Builtin(lambda out, arg0: bitcast(out, to_tensor(out, arg0), dtype), name)


_SHARED = "cos div_rn erf exp exp2 ceil fdiv floor fma log log2 rsqrt sin sqrt sqrt_rn tanh umulhi"
_BIT_CASTS = {
    "float_as_int": dtypes.int32,
    "float_as_uint": dtypes.uint32,
    "int_as_float": dtypes.float32,
    "uint_as_float": dtypes.float32,
}
_ALIASES = {
    **{
        f"fast_{name}f": name
        for name in ("exp", "exp2", "exp10", "log", "log2", "log10", "sin", "cos", "tan", "tanh", "pow")
    },
    "fast_dividef": "fdiv",
    "nearbyint": "rint",
    "finitef": "isfinited",
    "tgamma": "gamma",
    "scalbn": "ldexp",
    "rcp_rn": "reciprocal",
    "rsqrt_rn": "rsqrt",
    "fma_rn": "fma",
    "llabs": "abs",
}

FUNCTIONS: dict[str, Builtin] = {
    **{name: _in_float32(name, formula) for name, formula in _OF_FLOATS.items()},
    **{name: getattr(functions, name) for name in _SHARED.split()},
    **{name: _bits_as(name, dtype) for name, dtype in _BIT_CASTS.items()},
    **{f"{name}_rn": getattr(functions, name) for name in ("add", "sub", "mul")},
    "abs": functions.abs_,
    "max": functions.maximum,
    "min": functions.minimum,
    "flip": shapes.flip,
    "nextafter": nextafter,
}
FUNCTIONS |= {alias: FUNCTIONS[name] for alias, name in _ALIASES.items()}
METHODS.update({name: FUNCTIONS[name] for name in ("atan2", "isfinited", "finitef")})
