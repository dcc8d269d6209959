"""Rewrites the dtypes that npuir lacks in signed integers and float32.

npuir has no floats of 8 or 4 bits, cannot copy bools, and makes signed integers of unsigned ones. Memory of such a type
holds the same bits as a signed integer. In expressions a narrow float is a float32, a narrow unsigned integer an int32
in its range, and a wider one the signed integer with its bits. `emit/bits.py` has the operations that this adds.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, SymbolicFloat, number
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.nodes import For, Map, MapProgram
from npu_tilelang_migrate.model.minifloats import MINIFLOATS

INT8, FLOAT16 = m.DType("int8"), m.DType("float16")
ORDERINGS = (*algebra.OPPOSITE, "min", "max")
_KEEP_VALUES = ("abs", "neg", "min", "max", *algebra.SELECTS)
_STAY_IN_RANGE = ("and", "or", "xor", "shr", "min", "max", "floordiv", "mod", *algebra.SELECTS)
_DIVISIONS = ("div", "truncdiv", "rem", *algebra.DIVISIONS)


@dataclass(eq=False)
class Nibbles(m.Buffer):
    """A tensor of 4-bit elements, which the passes take for one of int8. Its transfers unpack and pack it."""

    packed: m.Buffer | None = None


def held_dtype(dtype: m.DType) -> m.DType:
    """The dtype that a port declares for a tensor."""
    if dtype.is_minifloat or dtype == m.BOOL:
        return INT8
    return m.DType(dtype.removeprefix("u")) if _is_unsigned(dtype) else dtype


def held_tensor(tensor: m.Buffer) -> m.Buffer:
    """A tensor as a port declares it."""
    *outer, last = tensor.shape or (1,)
    shape = (*outer, algebra.simplified(last // 2)) if tensor.dtype.bits == 4 else tensor.shape
    return dataclasses.replace(tensor, shape=shape, dtype=held_dtype(tensor.dtype))


def to_bits(dtype: str) -> str:
    """The operation that takes a float32 to the signed integer that has the bits of the nearest `dtype`."""
    return f"{dtype}_to_bits"


def from_bits(dtype: str) -> str:
    return f"{dtype}_from_bits"


def of_unsigned(op: str, dtype: str) -> str:
    """An ordering of unsigned integers. It is an operation of its own, so that no pass moves terms across it."""
    return f"{op}_of_u{dtype}_bits"


def in_native_dtypes(program: MapProgram) -> None:
    typed: list[Any] = [*m.find(program.body, m.Buffer), *m.find(program.body, m.Expr)]
    foreign = {part.dtype for part in typed if _is_foreign(part.dtype) or _is_bool_tensor(part)}
    if foreign or any(op.op == "bitcast" for op in m.find(program.body, m.Op)):
        program.body = nodes.normalised(_Rewriter(program.body).block(program.body))
    program.changes += [f"{dtype} is held as {held_dtype(dtype)}, and converted exactly" for dtype in sorted(foreign)]


def converts_by_arithmetic(body: m.Block) -> bool:
    """Whether it gets at the bits of a float, or makes a float of bits."""
    return any(op.op.endswith((to_bits(""), from_bits(""))) for op in m.find(body, m.Op))


def _is_unsigned(dtype: m.DType) -> bool:
    return dtype.startswith("uint")


def _is_foreign(dtype: m.DType) -> bool:
    return dtype.is_minifloat or _is_unsigned(dtype)


def _is_bool_tensor(part: object) -> bool:
    return isinstance(part, m.Buffer) and part.dtype == m.BOOL and nodes.is_global(part)


def _op(op: str, dtype: m.DType, *args: m.Scalar) -> m.Op:
    return m.Op(op, args, dtype)


def _flipped(bits: m.Scalar, dtype: m.DType) -> m.Expr:
    """With the top bit flipped, signed integers compare as the unsigned ones would."""
    return m.cast(m.apply("xor", m.cast(bits, dtype), m.cast(dtype.limits[0], dtype)), dtype)


def _as_unsigned(bits: m.Scalar) -> m.Expr:
    """The value of a uint32, in int64."""
    known = m.static(bits)
    return _op("as_unsigned", m.INT64, bits) if known is None else m.cast(known % 2**32, m.INT64)


def _low_bits(value: m.Scalar, bits: int) -> m.Expr:
    return m.cast(m.apply("and", m.cast(value, m.INT32), (1 << bits) - 1), m.INT32)


class _Rewriter:
    def __init__(self, body: m.Block) -> None:
        steps = nodes.maps(body)
        self._multiplied = {load.buffer for step in steps if step.op == "gemm" for load in m.find(step.value, m.Load)}
        """A narrow float that the cube unit takes is held as float16, which has all its values."""
        extremes = (step.target.buffer for step in steps if step.op in ("max", "min"))
        self._ordered = {buffer for buffer in extremes if _is_unsigned(buffer.dtype)}
        """These are held with their top bits flipped, so that npuir's reductions find the right element."""
        self._buffers: dict[m.Buffer, m.Buffer] = {}
        self._variables: dict[m.Var, m.Var] = {}
        self._seen: set[Counter] = set()

    def block(self, block: m.Block) -> m.Block:
        made = []
        for statement in block:
            try:
                made.append(self._statement(statement))
            except Refusal as refusal:
                raise refusal.at(statement.location) from None
        return tuple(made)

    def _statement(self, statement: m.Statement) -> m.Statement:
        match statement:
            case m.Let(var, value):
                found: Any = self.value(value)
                if _is_foreign(var.dtype):
                    var = self._variables.setdefault(var, m.Var(var.name, found.dtype, var.role))
                var.value = found
                return dataclasses.replace(statement, var=var, value=found)
            case m.If(condition):
                statement = dataclasses.replace(statement, condition=self.value(condition))
            case For(counter):
                self.value(counter)
            case Map():
                return self._map(statement)
        return nodes.with_blocks(statement, self.block)

    def _map(self, step: Map) -> Map:
        buffer, dtype = step.target.buffer, step.target.dtype
        is_narrow = dtype.is_minifloat or _is_bool_tensor(buffer) or (_is_unsigned(dtype) and dtype.bits < 32)
        is_ordered = buffer in self._ordered
        if (step.op and (step.op not in ("max", "min") if is_ordered else is_narrow)) or (
            is_ordered and nodes.is_global(buffer)
        ):
            hint = "work in a fragment of int32 or float32, and convert the result"
            raise Refusal(f"npuir cannot combine values in `{buffer}`, which is {dtype}", hint=hint)
        if buffer in self._multiplied and dtype.is_minifloat:
            value = self.converted(step.value, dtype)
        elif _is_foreign(dtype) or _is_bool_tensor(buffer):
            value = self.bits(step.value, dtype)
            value = _flipped(m.cast(value, held_dtype(dtype)), held_dtype(dtype)) if is_ordered else value
        elif step.op == "gemm":
            assert isinstance(step.value, m.Op)
            value = dataclasses.replace(step.value, args=tuple(map(self._factor, step.value.args)))
        else:
            value = self.converted(step.value, dtype) if _is_foreign(m.dtype_of(step.value)) else self.value(step.value)
        mask, clear = tuple(map(self.value, step.mask)), self.value(step.clear)
        return dataclasses.replace(step, target=self._element(step.target), value=value, mask=mask, clear=clear)

    def _factor(self, load: Any) -> m.Load:
        if _is_unsigned(load.dtype) or (load.dtype.is_minifloat and nodes.is_global(load)):
            raise Refusal(f"the cube unit cannot multiply `{load.buffer}`, which is {load.dtype}", hint="use float16")
        return self._element(load)

    def _element(self, load: m.Load) -> m.Load:
        """An element as its memory holds it."""
        buffer = load.buffer
        if buffer not in self._buffers and (_is_foreign(buffer.dtype) or _is_bool_tensor(buffer)):
            dtype = FLOAT16 if buffer in self._multiplied else held_dtype(buffer.dtype)
            self._buffers[buffer] = dataclasses.replace(buffer, dtype=dtype)
            if buffer.dtype.bits == 4 and nodes.is_global(buffer):
                self._buffers[buffer] = Nibbles(buffer.name, buffer.shape, dtype, packed=held_tensor(buffer))
        starts = (self.converted(at, m.INT32) if m.dtype_of(at) == "uint32" else self.value(at) for at in load.starts)
        return m.Load(self._buffers.get(buffer, buffer), tuple(starts))

    def value(self, value: m.Scalar) -> Any:
        """A scalar as expressions have it."""
        dtype = m.dtype_of(value)
        match value:
            case Counter() if value not in self._seen:
                self._seen.add(value)
                value.extent = self.value(value.extent)
            case m.Var() if _is_foreign(dtype) and value not in self._variables:
                raise Refusal(f"npuir has no scalars of {dtype} such as `{value}`", hint="declare it as int64")
            case m.Var():
                return self._variables.get(value, value)
            case m.Const(known) if _is_foreign(dtype):
                return self.converted(known, dtype)
            case m.Load() if _is_bool_tensor(value.buffer):
                return _op("ne", m.BOOL, m.cast(self._element(value), m.INT32), 0)
            case m.Load() if _is_foreign(dtype) and not (value.buffer in self._multiplied and dtype.is_minifloat):
                return self._from_bits(self.bits(value, dtype), dtype)
            case m.Load():
                return self._element(value)
            case m.Op("cast", (source,)) if _is_foreign(dtype) or _is_foreign(m.dtype_of(source)):
                return self.converted(source, dtype)
            case m.Op("bitcast", (source,)):
                return self._from_bits(self._bits_of(source, dtype), dtype)
            case m.Op():
                return self._operation(value)
        return value

    def converted(self, value: m.Scalar, dtype: m.DType) -> Any:
        """The cast of a scalar, as expressions have it."""
        source, known = m.dtype_of(value), None if isinstance(value, m.Expr) else value
        if source == dtype and known is None:
            return self.value(value)
        if dtype.is_minifloat and known is not None:
            code, form = MINIFLOATS[dtype].nearest_code(known), MINIFLOATS[dtype]
            size = (
                math.nan if code & form.magnitude_mask > form.largest_code else form.size_of(code & form.magnitude_mask)
            )
            return m.cast(-size if code >= form.sign_bit else size, m.FLOAT32)
        if dtype.is_minifloat:
            return self._from_bits(self.bits(value, dtype), dtype)
        found = self.value(value)
        if source == "uint64" and dtype.is_float:
            raise Refusal("npuir cannot convert uint64 to a float", hint="cast it to int64 first, if it fits")
        if source == "uint32" and (dtype.is_float or dtype.bits == 64):
            found = _as_unsigned(found)
        if not _is_unsigned(dtype):
            return m.cast(found, dtype)
        if source.is_float:  # The GPU saturates at the ends of a 32-bit or 64-bit register.
            found = _op("max", m.INT64, m.cast(found, m.INT64), 0)
            found = found if dtype.bits == 64 else _op("min", m.INT64, found, 2**32 - 1)
        return _low_bits(found, dtype.bits) if dtype.bits < 32 else m.cast(found, held_dtype(dtype))

    def bits(self, value: m.Scalar, dtype: m.DType) -> m.Scalar:
        """A signed integer whose low bits are those of the scalar as a `dtype`. A move keeps them, even of NaN."""
        if dtype.is_minifloat and (known := number(value)) is not None and not isinstance(value, m.Op):
            form = MINIFLOATS[dtype]
            code = form.nearest_code(known)
            return code - (code & form.sign_bit) * 2
        match value if isinstance(value, m.Expr) and value.dtype == dtype else None:
            case m.Load(buffer) as load if _is_bool_tensor(buffer) or (
                _is_foreign(dtype) and buffer not in self._multiplied
            ):
                held = self._element(load)
                return _flipped(held, held.dtype) if buffer in self._ordered else held
            case m.Op("bitcast", (source,)):
                found = self._bits_of(source, dtype)
                return (
                    _op("shr", m.INT32, _op("shl", m.INT32, m.cast(found, m.INT32), 28), 28)
                    if dtype.bits == 4
                    else found
                )
            case m.Op("cast", (source,)) if dtype.is_minifloat:
                return self.bits(source, dtype)
            case m.Op(op, (test, *arms)) if op in algebra.SELECTS and dtype.is_minifloat:
                return _op(op, INT8, self.value(test), *(self.bits(arm, dtype) for arm in arms))
        if dtype == m.BOOL:
            return m.cast(algebra.truth(self.value(value)), m.INT32)
        if not dtype.is_float:
            return self.converted(value, dtype)  # type: ignore[no-any-return]
        found = self.converted(value, m.FLOAT32) if _is_unsigned(m.dtype_of(value)) else self.value(value)
        if dtype.bits == 16 and isinstance(found, m.Op) and found.dtype == dtype and found.op != "cast":
            found = _op("cast", dtype, found)  # A port would keep the result in float32.
        if dtype == "bfloat16":
            return _op("shr", m.INT32, _op(to_bits("float32"), m.INT32, found), 16)
        return _op(to_bits(dtype), INT8 if dtype.is_minifloat else m.INT32, found)

    def _bits_of(self, source: m.Scalar, seen_as: m.DType) -> m.Scalar:
        dtype = m.dtype_of(source)
        if any(isinstance(one, SymbolicFloat) for one in (dtype, seen_as)) or dtype.bytes != seen_as.bytes:
            raise Refusal(f"the bits of a {dtype} cannot be seen as a {seen_as}", hint="name two dtypes of one width")
        found = self.bits(source, dtype)
        return _low_bits(found, 4) if dtype.bits == 4 else found

    def _from_bits(self, bits: m.Scalar, dtype: m.DType) -> m.Scalar:
        if dtype == "bfloat16":
            return _op(from_bits("float32"), m.FLOAT32, _op("shl", m.INT32, m.cast(bits, m.INT32), 16))
        if dtype.is_float:
            return _op(from_bits(dtype), m.FLOAT32, m.cast(bits, INT8 if dtype.is_minifloat else m.INT32))
        if _is_unsigned(dtype) and dtype.bits < 32:
            return _low_bits(bits, dtype.bits)
        return m.cast(bits, held_dtype(dtype))

    def _operation(self, node: m.Op) -> m.Scalar:
        op, tests = node.op, 1 if node.op in algebra.SELECTS else 0
        common = m.dtype_of(*node.args[tests:])
        if not any(_is_foreign(m.dtype_of(arg)) for arg in node.args[tests:]) or op.startswith("logical_"):
            return m.Op(op, tuple(map(self.value, node.args)), node.dtype)
        args = [self.converted(arg, common) for arg in node.args[tests:]]
        dtype = m.dtype_of(*args)
        if _is_unsigned(common) and common.bits >= 32 and (found := _unsigned(op, args, dtype)) is not None:
            return found
        made = m.Op(op, (*map(self.value, node.args[:tests]), *args), m.BOOL if node.dtype == m.BOOL else dtype)
        if node.dtype.is_minifloat and op not in _KEEP_VALUES:
            return self._from_bits(_op(to_bits(common), INT8, made), common)
        may_wrap = _is_unsigned(node.dtype) and node.dtype.bits < 32 and op not in _STAY_IN_RANGE
        return _low_bits(made, node.dtype.bits) if may_wrap else made


def _unsigned(op: str, args: list[m.Expr], dtype: m.DType) -> m.Scalar | None:
    """An operation on the bits of unsigned integers, if it is not the same as that on signed ones."""
    divisor = int(number(args[-1]) or 0)
    if op in _DIVISIONS and op != "ceildiv" and divisor > 0 and divisor.bit_count() == 1:
        is_rest = op in ("mod", "rem")
        return (
            _op("and", dtype, args[0], divisor - 1)
            if is_rest
            else _op("lshr", dtype, args[0], divisor.bit_length() - 1)
        )
    if op in _DIVISIONS and dtype == m.INT64:
        raise Refusal("npuir cannot divide uint64", hint="cast it to int64 first, if it fits")
    if op in _DIVISIONS:
        op = {"floordiv": "truncdiv", "div": "truncdiv", "mod": "rem"}.get(op, op)
        return _op("low_word", dtype, _op(op, m.INT64, *map(_as_unsigned, args)))
    if op in ORDERINGS:
        return _op(of_unsigned(op, dtype), dtype if op in ("min", "max") else m.BOOL, *args)
    return _op("lshr", dtype, *args) if op == "shr" else args[0] if op == "abs" else None
