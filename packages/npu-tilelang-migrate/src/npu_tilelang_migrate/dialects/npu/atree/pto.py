"""Where the target `pto` does not do what `ascendc` does.

The rules are those of the compiler's codegen_ascend_pto.cc and tl_templates/pto/common.h. An operand that PTO code
destroys gets the same value here. An argument that it ignores is obeyed, with a warning.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from npu_core import ir
from npu_core.ops.conversion import WRAPPED_FLOATS, WRAPPED_INTEGERS
from npu_tilelang_migrate.dialects.npu.atree.lowering import ATreeLowering
from npu_tilelang_migrate.dialects.npu.shared import vector
from npu_tilelang_migrate.dialects.npu.shared.windows import Window, views


def convert(out: ATreeLowering, dst: Window, src: Window, mode: str | None) -> None:
    """A bare TCVT. Without a mode, it cuts the fraction off a float that becomes an integer."""
    pair = src.dtype, dst.dtype
    mode = mode or ("trunc" if src.dtype.is_float and dst.dtype.is_integer else "rint")
    if pair in WRAPPED_FLOATS:
        out.builder.call("cast_wrapping", *views(dst, src), mode=mode)
    elif pair in WRAPPED_INTEGERS:
        out.builder.call("cast", *views(dst, src), mode=mode, saturate=False)
    else:
        vector.convert(out, dst, src, mode)


def _to_denominator(out: ATreeLowering, src: Window) -> None:
    vector.compute(out, src, lambda x: ir.apply("exp", -x) + 1.0, src)


def _sigmoid(out: ATreeLowering, dst: Window, src: Window) -> None:
    _to_denominator(out, src)
    vector.compute(out, dst, lambda denominator: ir.apply("div", ir.const(1.0, dst.dtype), denominator), src)


def _silu(out: ATreeLowering, dst: Window, src: Window) -> None:
    vector.assign(out, dst, src)
    _to_denominator(out, src)
    vector.compute(out, dst, lambda x, denominator: x / denominator, dst, src)


def _pow(out: ATreeLowering, dst: Window, base: Window, exponent: Window) -> None:
    vector.compute(out, base, lambda x: ir.apply("log", x), base)
    vector.compute(out, dst, lambda logarithm, y: ir.apply("exp", logarithm * y), base, exponent)


def _round(out: ATreeLowering, dst: Window, src: Window) -> None:
    vector.convert(out, dst, src, "round")


OWN_FORMS: dict[str, Callable[..., None]] = {
    "tile.sigmoid": _sigmoid,
    "tile.silu": _silu,
    "tile.pow": _pow,
    "tile.round": _round,
}
"""The first three keep a step of their work in their first source. The last is a cast, with ties away from zero."""


def warn_of_ignored(out: ATreeLowering, what: str, hint: str) -> None:
    if out.configs.is_pto:
        out.warn("VENDOR_DIFFERS", f"for the target `pto`, the real `T.{out.call.name}` ignores {what}", hint)


def check_count(out: ATreeLowering, dst: Window, count: ir.Expr) -> None:
    if count != dst.count:
        warn_of_ignored(out, f"its count, and writes all of {dst}", "make the result as long as the count")


def check_whole(out: ATreeLowering, *windows: Window) -> None:
    """For the instructions that take the name or the size of an operand's buffer."""
    for window in windows:
        if ir.static(window.count) != math.prod(ir.static(ir.as_expr(size)) or 0 for size in window.base.shape):
            warn_of_ignored(out, f"that {window} is only a part of its buffer", "give it a buffer of its own")


def check_start(out: ATreeLowering, window: Window) -> None:
    """For the instructions that read from the start of an operand's buffer."""
    if any(ir.static(start) != 0 for start in window.starts):
        warn_of_ignored(out, f"where {window} starts in its buffer", "give it a buffer of its own")
