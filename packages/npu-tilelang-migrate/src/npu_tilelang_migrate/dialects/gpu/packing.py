"""Elements that are narrower or wider than those of the memory that holds them. The low bits come first."""

from __future__ import annotations

import math

from npu_core import ir

Memory = ir.Tensor | ir.Buffer

_UNSIGNED = {4: ir.DType.U8, 8: ir.DType.U8, 16: ir.DType.U16, 32: ir.DType.U32, 64: ir.DType.U64}


def unflattened(memory: Memory, flat: ir.Expr) -> tuple[ir.Expr, ...]:
    """The indices of the element that has `flat` others before it."""
    sizes = [ir.as_expr(memory.shape[axis]) for axis in range(memory.rank)]
    first, *others = (flat // math.prod(sizes[axis + 1 :], start=ir.ONE) for axis in range(memory.rank))
    return first, *(index % size for index, size in zip(others, sizes[1:], strict=True))


def _word(memory: Memory, flat: ir.Expr) -> ir.Expr:
    return ir.bitcast(ir.Element(memory, unflattened(memory, flat)), _UNSIGNED[memory.dtype.bits])


def read_bits(memory: Memory, flat: ir.Expr, bits: int) -> ir.Expr:
    """Number `flat` of the fields of `bits` bits in some memory, as an unsigned integer."""
    width, dtype = memory.dtype.bits, _UNSIGNED[bits]
    if bits < width:
        word = _word(memory, flat // (width // bits))
        field = ir.apply("shr", word, ir.cast(flat % (width // bits) * bits, word.dtype))
        return ir.cast(ir.apply("and", field, (1 << bits) - 1), dtype)
    count = bits // width
    parts = (ir.apply("shl", ir.cast(_word(memory, flat * count + at), dtype), at * width) for at in range(count))
    return sum(parts, start=ir.const(0, dtype))


def write_bits(builder: ir.Builder, memory: Memory, flat: ir.Expr, bits: int, value: ir.Expr) -> None:
    width, value = memory.dtype.bits, ir.bitcast(value, _UNSIGNED[bits])
    unsigned = _UNSIGNED[width]
    if bits < width:
        at, shift = flat // (width // bits), ir.cast(flat % (width // bits) * bits, unsigned)
        others = ir.apply("not", ir.apply("shl", ir.const((1 << bits) - 1, unsigned), shift))
        field = ir.apply("shl", ir.apply("and", ir.cast(value, unsigned), (1 << bits) - 1), shift)
        words = [(at, ir.apply("or", ir.apply("and", _word(memory, at), others), field))]
    else:
        count = bits // width
        words = [(flat * count + at, ir.cast(ir.apply("shr", value, at * width), unsigned)) for at in range(count)]
    for at, word in words:
        builder.store(memory, unflattened(memory, at), ir.bitcast(word, memory.dtype))
