"""The dtypes that a port computes in, and the casts between those and the ones that it stores."""

from __future__ import annotations

from typing import Any

from npu_core import ops
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit.emitter import Emitter
from npu_tilelang_migrate.migrate.emit.instructions import TileValue
from npu_tilelang_migrate.migrate.emit.vectoriser import CHIP
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.symbolic.meta import SymbolicFloat

FLOAT16 = m.DType("float16")
_DIRECT = {(a.torch_name, b.torch_name) for a, b in ops.DIRECT_CASTS[CHIP.arch]}
_SUFFIXES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "int32": "i32", "int64": "i64"}


def wide(dtype: m.DType) -> m.DType:
    """The dtype in which a port computes values of `dtype`."""
    if dtype in ("float16", "bfloat16", "float32") or isinstance(dtype, SymbolicFloat):
        return m.FLOAT32
    if dtype in ("int8", "uint8", "int16", "int32"):
        return m.INT32
    if dtype in (m.BOOL, m.INT64):
        return dtype
    instead = "float32, float16 or bfloat16" if dtype.is_float else "int32 or int64"
    raise Refusal(f"the NPU cannot compute in {dtype}", hint=f"use {instead}")


def widened_name(name: str, dtype: m.DType) -> str:
    """The name of a value while it is in the dtype that `wide` gives."""
    return name and f"{name.removesuffix('_ub')}_{_SUFFIXES[wide(dtype)]}"


def converted(out: Emitter, tile: TileValue, dtype: m.DType, name: str = "") -> TileValue:
    """Convert a tile to or from the dtype that `wide` gives. An integer that is narrowed must already be in range."""
    source = tile.dtype
    if source == dtype:
        return tile
    if isinstance(source, SymbolicFloat) or isinstance(dtype, SymbolicFloat):
        # Where the variable names float32, `T.vcast` would round to whole numbers. A copy converts only if it must.
        instruction, options = "copy", dict[str, Any]()
    elif (source, dtype) in _DIRECT:
        instruction, options = "vcast", {"round_mode": "trunc"} if source.is_float and dtype.is_integer else {}
    else:
        is_byte = 8 in (source.bits, dtype.bits) and FLOAT16 not in (source, dtype)
        between = FLOAT16 if is_byte and (source.bits == 8 or source == m.FLOAT32) else m.FLOAT32
        return converted(out, converted(out, tile, between), dtype, name)
    stem = tile.buffer.name.removesuffix("_ub")
    result = out.temporary(name or (stem and f"{stem}_{_SUFFIXES.get(dtype, 'cast')}"), dtype, tile.frame)
    out.call(instruction, tile.buffer, result.buffer, **options)
    return result
