"""Instructions that compute each element from those at the same position. They cover `out`'s valid shape."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from npu_core import ir
from npu_core.chips import Arch, Space
from npu_core.ops.conversion import WRAPPED_FLOATS, WRAPPED_INTEGERS
from npu_core.tracing.values import Scalar, Value
from npu_pypto.datatypes import dt_names
from npu_pypto.emitting.emitter import Emitter
from npu_pypto.emitting.issue import issue
from npu_pypto.errors import DTypeError
from npu_pypto.instructions.vector import CODED_CASTS, SATURATED_FLOATS
from npu_pypto.language.operands import require_apart, source, vector_tiles
from npu_pypto.values import portability
from npu_pypto.values.control import documented, intrinsic
from npu_pypto.values.enums import RoundMode, member
from npu_pypto.values.tiles import Tile, as_tile


def compute(emitter: Emitter, op: str, out: Value, lhs: Value, *others: Value) -> None:
    """`out = op(lhs, *others)`, where the others may be scalars."""
    result, first = vector_tiles(out=out, lhs=lhs)
    sources = [source(emitter, result, value, "rhs", result.dtype) for value in (first, *others)]
    issue(emitter, op, [result.window(emitter), *sources], [t for t in (result, first, *others) if isinstance(t, Tile)])


def convert(emitter: Emitter, out: Value, src: Value, mode: Value) -> None:
    result, given = as_tile(out, "out", Space.UB), as_tile(src, "src", Space.UB)
    rounding = member(mode, RoundMode, "mode")
    operands = [result.window(emitter), source(emitter, result, given, "src", given.dtype)]
    if result.dtype is given.dtype and (result.dtype is not ir.DType.F32 or rounding is RoundMode.CAST_NONE):
        issue(emitter, "move", operands, [result, given])
        return
    source_type, target = given.dtype, result.dtype
    default = "trunc" if source_type.is_float and target.is_integer else "rint"
    odd_elsewhere = rounding is RoundMode.CAST_ODD and (source_type, target) != (ir.DType.F32, ir.DType.F16)
    chosen = default if rounding is RoundMode.CAST_NONE or odd_elsewhere else rounding.value
    if source_type.is_coded or target.is_coded:
        if (source_type, target) not in CODED_CASTS:
            raise DTypeError(
                f"there is no cast from {dt_names(source_type)} to {dt_names(target)}",
                hint="the 8-bit floats convert to and from FP32, and the 4-bit floats to and from BF16",
            )
        issue(emitter, "cast_coded", operands, [result, given], mode=chosen)
    elif (source_type, target) in WRAPPED_FLOATS:
        issue(emitter, "cast_wrapping", operands, [result, given], mode=chosen)
    elif (source_type, target) in SATURATED_FLOATS and emitter.chip.arch is Arch.A5:
        issue(emitter, "cast_saturating", operands, [result, given], mode=chosen)
    else:
        saturate = source_type.is_integer and target.is_integer and (source_type, target) not in WRAPPED_INTEGERS
        issue(emitter, "cast", operands, [result, given], mode=chosen, saturate=saturate)


def _unary(name: str, doc: str) -> Callable[[Tile, Tile], None]:
    def lower(emitter: Emitter, out: Tile, src: Tile) -> None:
        compute(emitter, name, out, as_tile(src, "src", Space.UB))

    return intrinsic(documented(lower, name, doc))


def _binary(name: str, doc: str, op: str | None = None) -> Callable[[Tile, Tile, Tile | Scalar], None]:
    def lower(emitter: Emitter, out: Tile, lhs: Tile, rhs: Tile | Scalar) -> None:
        compute(emitter, op or name, out, lhs, rhs)

    return intrinsic(documented(lower, name, f"{doc} `rhs` is a tile or a scalar."))


def _comparison(name: str, symbol: str) -> Callable[[Tile, Tile, Tile | Scalar], None]:
    def lower(emitter: Emitter, out: Tile, lhs: Tile, rhs: Tile | Scalar) -> None:
        first = as_tile(lhs, "lhs", Space.UB)
        window = first.window(emitter)
        operands = [_as_mask(emitter, out, "out", window), window, source(emitter, first, rhs, "rhs", first.dtype)]
        issue(emitter, name, operands, [tile for tile in (out, lhs, rhs) if isinstance(tile, Tile)])

    doc = f"One bit of the UINT8 tile `out` for each `lhs {symbol} rhs`, for `select`. `rhs` is a tile or a scalar."
    return intrinsic(documented(lower, name, doc))


add = _binary("add", "`out = lhs + rhs`.")
sub = _binary("sub", "`out = lhs - rhs`.")
mul = _binary("mul", "`out = lhs * rhs`.")
div = _binary("div", "`out = lhs / rhs`. Integers round towards zero.")
and_ = _binary("and_", "`out = lhs & rhs`.", "and")
or_ = _binary("or_", "`out = lhs | rhs`.", "or")
shl = _binary("shl", "`out = lhs << rhs`.")
shr = _binary("shr", "`out = lhs >> rhs`, which keeps the sign of signed types.")
adds = _binary("adds", "Another name of `add`.", "add")
subs = _binary("subs", "Another name of `sub`.", "sub")
muls = _binary("muls", "Another name of `mul`.", "mul")
divs = _binary("divs", "Another name of `div`.", "div")

neg = _unary("neg", "`out = -src`.")
abs = _unary("abs", "`out = |src|`.")
exp = _unary("exp", "`out = e ** src`.")
log = _unary("log", "The natural logarithm.")
sqrt = _unary("sqrt", "The square root.")
rsqrt = _unary("rsqrt", "`out = 1 / sqrt(src)`.")
recip = _unary("recip", "`out = 1 / src`.")
relu = _unary("relu", "`out = max(src, 0)`.")

eq = _comparison("eq", "==")
ne = _comparison("ne", "!=")
lt = _comparison("lt", "<")
le = _comparison("le", "<=")
gt = _comparison("gt", ">")
ge = _comparison("ge", ">=")


@intrinsic
def xor(emitter: Emitter, out: Tile, lhs: Tile, rhs: Tile, tmp: Tile) -> None:
    """`out = lhs ^ rhs`. `tmp` is scratch space, apart from the other three."""
    scratch, *others = vector_tiles(tmp=tmp, out=out, lhs=lhs, rhs=rhs)
    require_apart(emitter, scratch, *others)
    compute(emitter, "xor", out, lhs, rhs)


@intrinsic
def select(emitter: Emitter, out: Tile, mask: Tile, lhs: Tile, rhs: Tile | Scalar, tmp: Tile) -> None:
    """`lhs` where a comparison set the bit of `mask`, and `rhs`, a tile or a scalar, elsewhere. `tmp` is not used."""
    result, first = vector_tiles(out=out, lhs=lhs)
    as_tile(tmp, "tmp", Space.UB)
    window = result.window(emitter)
    sources = [source(emitter, result, value, "rhs", result.dtype) for value in (first, rhs)]
    tiles = [tile for tile in (out, mask, lhs, rhs) if isinstance(tile, Tile)]
    issue(emitter, "select", [window, _as_mask(emitter, mask, "mask", window), *sources], tiles)


@intrinsic
def cast(emitter: Emitter, out: Tile, src: Tile, *, mode: RoundMode = RoundMode.CAST_ROUND) -> None:
    """Convert to `out`'s dtype. From FP32 to FP32, `mode` rounds to a whole number.

    Integers wrap from FP16 to 8 or 16 bits, from FP32 or INT32 to INT16, and from INT64 to INT32. Other integer results
    saturate, as do the 8-bit and 4-bit floats and, on the 950, FP16 and BF16. NaN gives zero in all of these.
    `CAST_NONE` rounds towards zero from a float to an integer, and otherwise to even; so does `CAST_ODD`, except from
    FP32 to FP16. Whatever `mode` says, FP8 takes ties to even and HF8 takes them away from zero.
    """
    convert(emitter, out, src, mode)


@intrinsic
def expands(emitter: Emitter, out: Tile, scalar: Scalar) -> None:
    """Set every element of a Vec or Mat tile to `scalar`."""
    tile = as_tile(out, "out", Space.UB, Space.L1)
    window, value = tile.window(emitter), portability.convert(emitter, scalar, tile.dtype)
    if tile.space is Space.UB:
        issue(emitter, "fill", [window, value], [tile])
    else:
        issue(emitter, "fillpad", [window, None, value], [tile])


@intrinsic
def fill_index(emitter: Emitter, out: Tile, start: Scalar) -> None:
    """`out[0, j] = start + j`."""
    tile = as_tile(out, "out", Space.UB)
    window = tile.window(emitter)
    issue(
        emitter,
        "iota",
        [window.with_shape(ir.ONE, window.cols), portability.convert(emitter, start, tile.dtype)],
        [tile],
    )


def _as_mask(emitter: Emitter, value: Value, what: str, data: ir.Tile) -> ir.Tile:
    """The bits that go with `data`. Each row of the tile holds those of one row, from its first byte."""
    tile = as_tile(value, what, Space.UB)
    if not tile.dtype.is_integer:
        raise DTypeError(f"the mask `{tile.name}` holds {dt_names(tile.dtype)}", hint="masks are tiles of pl.DT_UINT8")
    window, bits = tile.window(emitter), tile.dtype.bits
    kind = replace(tile.type, dtype=ir.DType.MASK, cols=tile.type.cols * bits)
    return replace(window, type=kind, rows=data.rows, cols=data.cols, col=window.col * bits)
