"""Hands an expression over tiles to the core's vectoriser, and spells the instructions that come back in npuir."""

from __future__ import annotations

from typing import Any

from npu_core import chips, ir
from npu_core.analysis.affine import Variation
from npu_core.passes.vectorise import TileInstruction, TileOperand, vectorise_expression
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.lowering import ir_dtype
from npu_tilelang_migrate.migrate.emit.emitter import Emitter
from npu_tilelang_migrate.migrate.emit.functions import NATIVE, ROUNDINGS
from npu_tilelang_migrate.migrate.emit.instructions import TileFrame, TileValue
from npu_tilelang_migrate.migrate.errors import Refusal

CHIP = chips.find_chip("Ascend910B")
_BROADCASTING = ("add", "sub", "mul", "div", "max", "min")


def _model_dtype(dtype: ir.DType) -> m.DType:
    return m.BOOL if dtype is ir.DType.MASK else m.DType(dtype.torch_name)


class TileExpression:
    """Builds expressions of the core's IR whose leaves are tiles and scalars of the port, and emits them."""

    def __init__(self, out: Emitter, frame: TileFrame) -> None:
        self._out, self._frame = out, frame
        self._tiles: dict[TileOperand, TileValue] = {}
        self._scalars: dict[str, m.Scalar] = {}
        self._constants: dict[object, m.Buffer] = {}
        """The scalars that the expression at hand has broadcast."""

    def _operand(self, tile: TileValue) -> TileOperand:
        variation = Variation(*(lane is not None for lane in tile.frame))
        same = (known for known, other in self._tiles.items() if other.buffer is tile.buffer)
        new = TileOperand(f"tile{len(self._tiles)}", ir_dtype(tile.dtype), variation)
        operand = next((known for known in same if known.variation == variation), new)
        self._tiles[operand] = tile
        return operand

    def tile(self, tile: TileValue) -> ir.Expr:
        return self._operand(tile).element

    def scalar(self, value: m.Scalar, dtype: m.DType) -> ir.Expr:
        typed = m.Op("cast", (value,), dtype)
        known = (name for name, other in self._scalars.items() if m.same(typed, other))
        name = next(known, f"scalar{len(self._scalars)}")
        self._scalars[name] = typed
        return ir.Var(name, ir_dtype(dtype))

    def evaluate(self, value: ir.Expr, frame: TileFrame, name: str = "") -> TileValue:
        """Compute `value` into a new tile over `frame`, which has every lane that the value varies along."""
        result = self._out.temporary(name, _model_dtype(value.dtype), frame)
        self._constants.clear()
        for instruction in vectorise_expression(self._operand(result), value, self._tiles, CHIP):
            self._instruction(instruction)
        return result

    def _port_tile(self, operand: TileOperand) -> TileValue:
        """The port's tile for an operand. A temporary of the vectoriser gets one when it is first seen."""
        if operand not in self._tiles:
            lanes = (lane if varies else None for lane, varies in zip(self._frame, operand.variation, strict=True))
            self._tiles[operand] = self._out.temporary("", _model_dtype(operand.dtype), TileFrame(*lanes))
        return self._tiles[operand]

    def _port_scalar(self, value: Any) -> m.Scalar:
        dtype = _model_dtype(value.dtype)
        if isinstance(value, ir.Const):
            return value.value
        if isinstance(value, ir.Var):
            leaf = self._scalars[value.name]
            return (
                leaf.args[0]
                if isinstance(leaf, m.Op) and leaf.op == "cast" and m.dtype_of(leaf.args[0]) == dtype
                else leaf
            )
        args = [self._port_scalar(arg) for arg in value.args]
        if value.op == "cast":
            return m.cast(args[0], dtype)
        op = f"logical_{value.op}" if dtype == m.BOOL and value.op in ("and", "or", "not") else value.op
        return m.apply("truncdiv" if op == "div" and dtype.is_integer else op, *args)  # type: ignore[no-any-return]

    def _instruction(self, instruction: TileInstruction) -> None:
        out, op, given = self._out, instruction.op, instruction.sources
        if isinstance(instruction.result, ir.Var):
            assert isinstance(given[0], TileOperand)
            self._scalars[instruction.result.name] = out.name(self._port_tile(given[0]).element, "scalar")
            return
        target = self._port_tile(instruction.result)
        if op == "fill":
            self._fill(target, self._port_scalar(given[0]))
            return
        sources = [self._source(op, operand, target, not position) for position, operand in enumerate(given)]
        if op == "broadcast":
            out.call("vbrc", sources[0], target.buffer)
        elif op == "move":
            out.call("copy", sources[0], target.buffer)
        elif op == "cast":
            mode: Any = instruction.attributes.get("mode")
            if sources[0].dtype.is_integer and target.dtype.is_integer and not instruction.attributes.get("saturate"):
                sources[0] = self._wrapped(given[0], target.dtype)
            out.call("vcast", sources[0], target.buffer, **({"round_mode": mode} if mode else {}))
        elif op in ROUNDINGS:
            out.call("vcast", sources[0], target.buffer, in_place=True, round_mode=ROUNDINGS[op])
        elif op in ir.COMPARISONS:
            out.call("vcmp", *sources, target.buffer, op)
        elif op == "select":
            out.call("vselect", *sources, target.buffer, in_place=True)
        elif op in NATIVE:
            out.call(NATIVE[op], *sources, target.buffer, in_place=True, **({"round": False} if op == "shr" else {}))
        else:
            raise Refusal(f"this needs a `{op}` of {target.dtype}, which npuir lacks", hint="work in int32 or float32")

    def _wrapped(self, operand: TileOperand | ir.Expr, dtype: m.DType) -> m.Buffer:
        """`T.vcast` saturates where the GPU wraps. Two shifts first bring each integer into the range of `dtype`."""
        assert isinstance(operand, TileOperand)
        tile = self._port_tile(operand)
        if (spare := tile.dtype.bits - dtype.bits) <= 0:
            return tile.buffer
        return self.evaluate(ir.apply("shr", ir.apply("shl", operand.element, spare), spare), tile.frame).buffer

    def _source(self, op: str, operand: TileOperand | ir.Expr, target: TileValue, is_first: bool) -> m.Buffer:
        """A scalar is broadcast first: to one column where the instruction repeats columns, else to a whole tile."""
        if isinstance(operand, TileOperand):
            return self._port_tile(operand).buffer
        row, col = target.frame
        frame = TileFrame(row, None if op in _BROADCASTING and (row is not None or not is_first) else col)
        value, dtype = self._port_scalar(operand), _model_dtype(operand.dtype)
        key = repr(m.expressions.key_of(value)), dtype, *map(id, frame)
        if key not in self._constants:
            self._constants[key] = self._out.fill(self._out.temporary("", dtype, frame), value).buffer
        return self._constants[key]

    def _fill(self, target: TileValue, value: m.Scalar) -> None:
        out = self._out
        if target.dtype != m.BOOL:
            out.fill(target, value)
            return
        flag, zero = (out.temporary("", m.FLOAT32, target.frame) for _ in range(2))
        out.fill(flag, m.apply("select", value, m.cast(1, m.FLOAT32), m.cast(0, m.FLOAT32)))
        out.call("vcmp", flag.buffer, out.fill(zero, 0).buffer, target.buffer, "ne")
