"""Turns one elementwise operation on any dtypes and variations into instructions that the chip has."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from npu_core import ir, ops
from npu_core.analysis.affine import Variation
from npu_core.errors import UnsupportedError
from npu_core.ir import DType
from npu_core.passes.vectorise.tiles import SINGLE, Emitter, Tiled, Value, variation_of

_LOGIC = ("and", "or", "xor", "not")
_ON_THE_SCALAR_UNIT = (*_LOGIC, *ir.COMPARISONS, "add", "sub", "mul", "div", "min", "max", "neg", "abs", "select")
_ON_SCALAR_INTEGERS = ("rem", "floordiv", "mod", "shl", "shr")
_OF_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and", "ne": "xor", "sub": "xor"}
_SWAPPED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"} | {
    op: op for op in ("add", "mul", "min", "max", "and", "or", "xor", "eq", "ne")
}
_SAME_FOR_UNSIGNED = ("add", "sub", "mul", "neg", "shl", "eq", "ne", "select")
_SIGNED_OF = {DType.U16: DType.I16, DType.U32: DType.I32, DType.U64: DType.I64}


class Legaliser:
    """`expand` works a function's expansion out, given the values of its arguments."""

    def __init__(self, out: Emitter, expand: Callable[[Callable[..., ir.Expr], Sequence[Value]], Value]) -> None:
        self._out, self._expand = out, expand

    def apply(self, op: str, *args: Value) -> Value:
        dtype, instruction = args[-1].dtype, ops.lookup(op)
        if dtype is DType.BOOL and op not in _LOGIC:
            return self._apply_to_bools(op, args)
        if not dtype.is_float and op in ("floor", "ceil", "trunc", "round"):
            return args[0]
        scalars = [arg for arg in args if isinstance(arg, ir.Expr)]
        if len(scalars) == len(args) and (
            op in _ON_THE_SCALAR_UNIT or (op in _ON_SCALAR_INTEGERS and dtype.is_integer)
        ):
            return ir.apply(op, *scalars)
        if not instruction.accepts(DType.MASK if dtype is DType.BOOL else dtype, self._out.chip):
            return self._in_wider_dtype(instruction, args)
        if instruction.expand is not None:
            return self._expand(instruction.expand, args)
        return self._emit(instruction, args)

    def as_tile(self, value: Value, variation: Variation) -> Tiled:
        """The value as a whole tile. A bool becomes a mask."""
        value = self._as_mask(value) if value.dtype is DType.BOOL else value
        if isinstance(value, Tiled) and value.variation == variation:
            return value
        value = self.to_scalar(value)
        if isinstance(value, ir.Expr):
            dtype = DType.MASK if value.dtype is DType.BOOL else value.dtype
            return self._out.compute("fill", dtype, variation, (value,))
        if value.dtype is DType.BOOL:
            numbers = self.as_tile(self.cast(value, DType.F32), variation)
            return self._emit(ops.lookup("ne"), (numbers, ir.const(0, DType.F32)))
        return self._out.compute("broadcast", value.dtype, variation, (value.repeated(),))

    def as_bits(self, value: Value, variation: Variation) -> Tiled:
        """A bool as a whole mask."""
        return self.as_tile(self._as_mask(value), variation)

    def as_storable(self, value: Value, variation: Variation) -> Tiled:
        """The value as a whole tile that can be stored. A bool becomes a byte."""
        if value.dtype is not DType.BOOL:
            return self.as_tile(value, variation)
        if isinstance(value, Tiled) and (value.view.dtype, value.variation) == (DType.BOOL, variation):
            return value
        if isinstance(value, ir.Expr):
            return self._out.compute("fill", DType.BOOL, variation, (value,))
        if ops.lookup("select").accepts(DType.BOOL, self._out.chip):
            ones = self._out.compute("fill", DType.BOOL, variation, (ir.as_expr(True),))
            sources = self.as_tile(value, variation).view, ones.view, ir.as_expr(False)
            return self._out.compute("select", DType.BOOL, variation, sources)
        return self._emit_cast(self.as_tile(self.cast(value, DType.F16), variation), DType.BOOL)

    def to_scalar(self, value: Value) -> Value:
        """A tile of one element as a scalar. Other values stay as they are."""
        if not isinstance(value, Tiled) or value.variation != SINGLE:
            return value
        return self._out.read_scalar(self.as_storable(value, SINGLE))

    def bitcast(self, value: Value, dtype: DType) -> Value:
        if isinstance(value, ir.Expr):
            return ir.bitcast(value, dtype)
        return self._out.compute("bitcast", dtype, value.variation, (self.as_storable(value, value.variation).view,))

    def cast(self, value: Value, dtype: DType) -> Value:
        source = value.dtype
        if isinstance(value, ir.Expr):
            return ir.cast(value, dtype)
        if source is dtype:
            return value
        if dtype is DType.BOOL:
            return self.apply("ne", value, ir.const(0, source))
        if source is DType.BOOL:
            return self.apply("select", value, ir.const(1, dtype), ir.const(0, dtype))
        if source.is_float and dtype.is_integer:
            wide = DType.I32 if dtype.bits < 32 or dtype is DType.I32 else DType.I64
            value = value if self._has_cast(source, wide) else self._emit_cast(value, DType.F32)
            return self.cast(self._emit_cast(value, wide, "trunc"), dtype)
        if self._has_cast(source, dtype):
            return self._emit_cast(value, dtype)
        if dtype.is_integer:
            return self._cast_integers(value, dtype)
        if source is DType.U64:
            raise UnsupportedError(f"the {self._out.chip.name} cannot convert u64 to {dtype}")
        if source.is_integer and not self._has_cast(source, DType.F32):
            return self.cast(self.cast(value, DType.I64 if source is DType.U32 else DType.I32), dtype)
        return self.cast(self._emit_cast(value, DType.F32), dtype)

    def wider(self, instruction: ops.Instruction, dtype: DType) -> DType:
        """A dtype that holds every value of `dtype`, and that the instruction takes."""
        for wide in (dtype, DType.F32) if dtype.is_float else (dtype, DType.I32, DType.I64):
            holds = dtype.is_float or (wide.limits[0] <= dtype.limits[0] and dtype.limits[1] <= wide.limits[1])
            if holds and instruction.accepts(wide, self._out.chip):
                return wide
        if dtype is DType.U64 and instruction.name in _SAME_FOR_UNSIGNED:
            return DType.I64
        raise UnsupportedError(f"the {self._out.chip.name} has no way to do `{instruction.name}` on {dtype}")

    def _in_wider_dtype(self, instruction: ops.Instruction, args: Sequence[Value]) -> Value:
        op, dtype = instruction.name, args[-1].dtype
        if op == "relu" and dtype.is_integer:
            return self.apply("max", args[0], ir.const(0, dtype))
        wide = self.wider(instruction, dtype)
        pairs = zip(instruction.ports[1:], args, strict=True)
        result = self.apply(op, *(self.cast(arg, wide) if port.dtype == "main" else arg for port, arg in pairs))
        return result if result.dtype is DType.BOOL else self.cast(result, dtype)

    def _apply_to_bools(self, op: str, args: Sequence[Value]) -> Value:
        if op in _OF_BOOLS:
            return self.apply(_OF_BOOLS[op], *args)
        if op == "eq":
            return self.apply("not", self.apply("xor", *args))
        if op == "select":
            mask, a, b = args
            return self.apply("or", self.apply("and", mask, a), self.apply("and", self.apply("not", mask), b))
        return self.cast(self.apply(op, *(self.cast(arg, DType.I32) for arg in args)), DType.BOOL)

    def _as_mask(self, value: Value) -> Value:
        if not isinstance(value, Tiled) or value.view.dtype is DType.MASK:
            return value
        if not ops.lookup("ne").accepts(DType.BOOL, self._out.chip):
            value = self._emit_cast(value, DType.F16)
        return self._out.compute("ne", DType.MASK, value.variation, (value.view, ir.const(0, value.dtype)))

    def _emit(self, instruction: ops.Instruction, args: Sequence[Value]) -> Tiled:
        variation = variation_of(*args)
        whole = [isinstance(arg, Tiled) and arg.variation == variation for arg in args]
        if whole[:2] == [False, True] and (instruction.name in _SWAPPED or instruction.name == "fma"):
            instruction, args = ops.lookup(_SWAPPED.get(instruction.name, "fma")), (args[1], args[0], *args[2:])
        sources: list[ir.Operand] = []
        for port, arg in zip(instruction.ports[1:], args, strict=True):
            value = arg if variation == SINGLE else self.to_scalar(arg)
            # An instruction takes at most one operand that is less than a tile.
            has_whole_rest = all(isinstance(source, ir.View) for source in sources)
            if isinstance(value, ir.Expr) and port.scalar and has_whole_rest:
                sources.append(value)
            elif isinstance(value, Tiled) and value.variation != variation and port.broadcast and has_whole_rest:
                sources.append(value.repeated())
            else:
                sources.append(self.as_tile(value, variation).view)
        is_mask = instruction.ports[0].dtype is DType.MASK or args[-1].dtype is DType.BOOL
        return self._out.compute(instruction.name, DType.MASK if is_mask else args[-1].dtype, variation, tuple(sources))

    def _has_cast(self, source: DType, result: DType) -> bool:
        return (source, result) in ops.DIRECT_CASTS[self._out.chip.arch]

    def _emit_cast(self, value: Tiled, dtype: DType, mode: str = "rint") -> Tiled:
        if mode == "rint":
            return self._out.compute("cast", dtype, value.variation, (value.view,))
        return self._out.compute("cast", dtype, value.variation, (value.view,), mode=mode)

    def _cast_integers(self, value: Tiled, dtype: DType) -> Value:
        source = value.dtype
        if source.bits == dtype.bits:
            return self.bitcast(value, dtype)
        if source in _SIGNED_OF:
            signed = self.bitcast(value, _SIGNED_OF[source])
            if dtype.bits < source.bits:
                return self.cast(signed, dtype)
            return self.apply("and", self.cast(signed, dtype), ir.const(source.limits[1], dtype))
        if source.bits < 32 and not self._has_cast(source, DType.I32):
            # Floats hold these exactly, and the older chips widen integers only through them.
            exact = self._emit_cast(value, DType.F16 if source.bits == 8 else DType.F32)
            return self.cast(self._emit_cast(exact, DType.I32, "trunc"), dtype)
        if source is not DType.I32:
            return self.cast(self._emit_cast(value, DType.I32), dtype)
        if dtype is not DType.U8:
            return self.bitcast(self.cast(value, _SIGNED_OF.get(dtype, DType.U8)), dtype)
        low_byte = self.cast(self.apply("and", value, ir.const(0xFF, source)), DType.F16)
        return self._emit_cast(self.as_tile(low_byte, value.variation), dtype, "trunc")
