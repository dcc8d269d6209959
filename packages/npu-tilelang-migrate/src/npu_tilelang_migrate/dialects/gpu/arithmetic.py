"""Where the GPU's scalar arithmetic differs from that which all dialects share.

A float of 8 or 4 bits is stored as its code in a byte, so that moving one keeps its bits, and is computed in float32.
"""

from __future__ import annotations

from npu_core import ir
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu import minifloats
from npu_tilelang_migrate.dialects.lowering import Lowering, ir_dtype
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.model.minifloats import MINIFLOATS

_DIVISIONS = ("div", "floordiv", "mod", "rem")


class ArithmeticLowering(Lowering):
    def as_variable(self, name: str, value: ir.Expr) -> ir.Expr:
        """Keep a value in a variable, so that it is cheap to use more than once."""
        return value if isinstance(value, ir.Var) else self.builder.let(name, value)

    def stored_dtype(self, dtype: m.DType) -> ir.DType:
        return ir.DType.U8 if dtype.is_minifloat else ir_dtype(dtype)

    def to_stored(self, value: ir.Expr, dtype: m.DType) -> ir.Expr:
        """A number as memory of `dtype` holds it."""
        if dtype.is_minifloat:
            return minifloats.encoded(self.builder, value, MINIFLOATS[dtype])
        return ir.cast(value, ir_dtype(dtype))

    def from_stored(self, held: ir.Expr, dtype: m.DType) -> ir.Expr:
        return minifloats.decoded(self.builder, held, MINIFLOATS[dtype]) if dtype.is_minifloat else held

    def load_stored(self, element: m.Load) -> ir.Expr:
        raise NotImplementedError

    def load(self, element: m.Load) -> ir.Expr:
        return self.from_stored(self.load_stored(element), element.dtype)

    def stored(self, value: m.Scalar, dtype: m.DType) -> ir.Expr:
        """A scalar of the model as memory of `dtype` holds it."""
        if not dtype.is_minifloat:
            return self.scalar(value, ir_dtype(dtype))
        if m.dtype_of(value) != dtype:
            return self.to_stored(self.scalar(value, ir.DType.F32), dtype)
        match value:
            case m.Load():
                return self.load_stored(value)
            case m.Const(number) | m.Op("cast", (number,)):
                return self.stored(number, dtype)
            case m.Op("bitcast", (source,)):
                return ir.bitcast(self._bits(source, dtype), ir.DType.U8)
            case m.Op("select" | "if_then_else" as op, (test, *arms)):
                return self.scalar(m.apply(op, test, *(m.bitcast(m.cast(arm, dtype), m.UINT8) for arm in arms)))
            case m.Op():
                return self.to_stored(self.operation(value), dtype)
        return super().unwrapped(value)

    def unwrapped(self, value: m.Scalar, dtype: ir.DType | None = None) -> ir.Expr:
        if isinstance(value, m.Expr) and value.dtype.is_minifloat:
            return self.from_stored(self.stored(value, value.dtype), value.dtype)
        return super().unwrapped(value, dtype)

    def on_let(self, statement: m.Let) -> None:
        var = statement.var
        if var.dtype.is_minifloat:
            self.values[var] = self.builder.let(var.name, self.stored(statement.value, var.dtype))
        else:
            super().on_let(statement)

    def _bits(self, value: m.Scalar, seen_as: m.DType) -> ir.Expr:
        dtype = m.dtype_of(value)
        if dtype.bytes != seen_as.bytes:
            message = f"a {dtype} has {dtype.bits} bits, and cannot be seen as a {seen_as}"
            raise TileLangError(message, hint=f"cast it to a type of {seen_as.bits} bits first", kind="WRONG_DTYPE")
        return self.stored(value, dtype)

    def operands(self, op: str, args: tuple[m.Scalar, ...]) -> list[ir.Expr]:
        """A Python float is a float32 on the GPU, and widens the 16-bit floats that it meets."""
        dtype = m.dtype_of(*args)
        if dtype.is_minifloat:
            return [self.scalar(m.cast(arg, dtype)) for arg in args]
        args = tuple(m.cast(arg, dtype) if m.dtype_of(arg).is_minifloat else arg for arg in args)
        if not dtype.is_float or dtype.bits != 16:
            return super().operands(op, args)
        values = [self.scalar(arg) for arg in args]
        is_wide = any(value.dtype is ir.DType.F32 for value in values)
        common = ir.DType.F32 if is_wide else next(value.dtype for value in values if value.dtype.is_float)
        return [ir.cast(value, common) for value in values]

    def operation(self, node: m.Op) -> ir.Expr:
        if node.op == "bitcast":
            return ir.bitcast(self._bits(node.args[0], node.dtype), ir_dtype(node.dtype))
        if node.op in ("max", "min") and node.dtype.is_float:
            return self._ignoring_nan(node.op, *self.operands(node.op, node.args))
        result = super().operation(node)
        if not isinstance(result, ir.Apply) or result.op not in _DIVISIONS or not result.dtype.is_integer:
            return result
        # The GPU does not trap, and the zeros that pad a ragged tile are often divided by.
        return ir.select(ir.apply("eq", result.args[1], 0), ir.const(-1, result.dtype), result)

    def choose(self, condition: m.Scalar, if_true: m.Scalar, if_false: m.Scalar, dtype: m.DType) -> ir.Expr:
        is_half = dtype.is_float and dtype.bits == 16
        widened = is_half and any(isinstance(value, float) for value in m.find((if_true, if_false), float))
        return super().choose(condition, if_true, if_false, m.FLOAT32 if widened else dtype)

    def _ignoring_nan(self, op: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        a, b = self.as_variable("a", a), self.as_variable("b", b)
        takes_b = ir.apply("or", ir.apply("gt" if op == "max" else "lt", b, a), ir.apply("ne", a, a))
        return ir.select(takes_b, b, a)
