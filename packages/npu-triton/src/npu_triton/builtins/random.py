"""Random numbers by Philox 4x32 (Salmon et al., 2011), in the way that Triton keys and converts it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from npu_core import ir
from npu_core.ndarrays.value import NdArray
from npu_core.tracing.values import Value
from npu_triton import dtypes
from npu_triton.arithmetic import elementwise
from npu_triton.builtins.arguments import known_integer
from npu_triton.builtins.math import high_half, unsigned
from npu_triton.builtins.shapes import broadcast_together
from npu_triton.conversion import bitcast, cast, to_tensor
from npu_triton.errors import CompilationError
from npu_triton.values import Builtin, Emitter, Tensor

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_UNIFORM_SCALE = 4.6566127342e-10
"""The greatest float32 whose product with 2**31 stays below 1."""
_LEAST_UNIFORM = 1e-7
_I32 = ir.DType.I32


@Builtin
def philox(out: Emitter, seed: Value, c0: Value, c1: Value, c2: Value, c3: Value, n_rounds: Value = _ROUNDS) -> Value:
    counters = broadcast_together(*(to_tensor(out, counter) for counter in (c0, c1, c2, c3)))
    if any(counter.dtype.primitive_bitwidth != 32 for counter in counters):
        raise CompilationError("the toolkit has `philox` only for counters of 32 bits", kind="UNSUPPORTED")
    words, keys = [bitcast(out, counter, dtypes.int32).array for counter in counters], _halves(out, seed)
    for _ in range(known_integer(n_rounds, "`n_rounds`")):
        (high, low), (other_high, other_low) = map(functools.partial(_product, out), words[::2], _MULTIPLIERS)
        mixed = [
            out.apply(_xor, other_high, words[1], keys[0]),
            other_low,
            out.apply(_xor, high, words[3], keys[1]),
            low,
        ]
        words = [out.computed(word) for word in mixed]
        keys = [
            out.computed(out.apply(lambda key, by=step: key + by, one))
            for one, step in zip(keys, _KEY_STEPS, strict=True)
        ]
    return tuple(bitcast(out, Tensor.of(word), dtypes.uint32) for word in words)


@Builtin
def randint4x(out: Emitter, seed: Value, offset: Value, n_rounds: Value = _ROUNDS) -> Value:
    counter = to_tensor(out, offset)
    low, high = map(Tensor.of, _halves(out, counter))
    return philox.lower(out, seed, low, high if counter.dtype.primitive_bitwidth > 32 else 0, 0, 0, n_rounds)


@Builtin
def uint_to_uniform_float(out: Emitter, x: Value) -> Tensor:
    def uniform(word: ir.Expr) -> ir.Expr:
        return ir.cast(ir.maximum(word, ir.apply("not", word)), ir.DType.F32) * _UNIFORM_SCALE

    return elementwise(out, uniform, bitcast(out, x, dtypes.int32))


@Builtin
def pair_uniform_to_normal(out: Emitter, u1: Value, u2: Value) -> tuple[Tensor, ...]:
    """The Box-Muller transform."""

    def normal(wave: str) -> Callable[[ir.Expr, ir.Expr], ir.Expr]:
        return lambda a, b: (
            ir.apply("sqrt", -2.0 * ir.apply("log", ir.maximum(a, _LEAST_UNIFORM))) * ir.apply(wave, math.tau * b)
        )

    return tuple(elementwise(out, normal(wave), to_tensor(out, u1), to_tensor(out, u2)) for wave in ("cos", "sin"))


@Builtin
def rand4x(out: Emitter, seed: Value, offsets: Value, n_rounds: Value = _ROUNDS) -> Value:
    return tuple(uint_to_uniform_float.lower(out, word) for word in randint4x.lower(out, seed, offsets, n_rounds))


@Builtin
def randn4x(out: Emitter, seed: Value, offset: Value, n_rounds: Value = _ROUNDS) -> Value:
    uniforms = rand4x.lower(out, seed, offset, n_rounds)
    return (*pair_uniform_to_normal.lower(out, *uniforms[:2]), *pair_uniform_to_normal.lower(out, *uniforms[2:]))


def _first_of(four: Builtin) -> Builtin:
    def lower(out: Emitter, seed: Value, offset: Value, n_rounds: Value = _ROUNDS) -> Value:
        return four.lower(out, seed, offset, n_rounds)[0]

    return Builtin(lower, four.__name__.removesuffix("4x"))


randint, rand, randn = map(_first_of, (randint4x, rand4x, randn4x))


def _halves(out: Emitter, value: Value) -> list[NdArray]:
    """The low and the high word of an integer."""
    tensor = to_tensor(out, value)
    if not tensor.dtype.is_int():
        raise CompilationError(f"a seed or an offset is an integer, not {tensor.describe()}", kind="WRONG_DTYPE")
    wide = cast(out, tensor, dtypes.int64).array
    return [cast(out, tensor, dtypes.int32).array, out.apply(lambda x: ir.cast(high_half(x), _I32), wide)]


def _product(out: Emitter, word: NdArray, multiplier: int) -> tuple[NdArray, NdArray]:
    high = out.apply(lambda x: ir.cast(high_half(unsigned(x) * multiplier), _I32), word)
    return high, out.apply(lambda x: x * multiplier, word)


def _xor(*words: ir.Expr) -> ir.Expr:
    return functools.reduce(functools.partial(ir.apply, "xor"), words)
