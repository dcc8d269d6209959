"""The instructions that the vendor's compiler takes for Triton's operations on blocks in UB.

The sequences are those that `bishengir-compile` 1.2.0 prints before it plans memory. Only their buffers matter here.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from npu_core.chips import Arch
from npu_core.ir import BLOCK_BYTES, DType
from npu_core.ndarrays.value import broadcast_shape
from npu_triton.capacity.graph import Graph, Node

_REPEAT_BYTES = 256
"""What the vector unit reads in one step."""
_BROADCAST_ON_THE_FLY = ("add", "sub", "mul", "div", "max", "min", "and", "or")
_TEMPORARIES = {
    **dict.fromkeys(("rsqrt", "log2", "tanh", "sinh", "cosh", "asinh", "acosh", "atanh"), 1),
    **dict.fromkeys(("sin", "cos"), 4),
    **dict.fromkeys(("tan", "atan"), 5),
    **dict.fromkeys(("asin", "acos"), 8),
    "erf": 2,
    "pow": 6,
    "erfinv": 9,
    "lgamma": 15,
}
"""How many float32 blocks a function needs at once, besides its result."""


@dataclass(frozen=True)
class Block:
    """A value. Its shape is 1 along the axes that it is only broadcast over, and a scalar has none."""

    node: Node
    shape: tuple[int, ...]
    dtype: DType
    sources: tuple[Node, ...] | None = None
    """If it is plain arithmetic, the buffers that a scalar loop would compute one of its elements from."""
    in_gm: bool = False
    """Whether the cube core can load it for itself."""
    product: Node | None = None
    """If the cube core can store it for itself, the product that it is."""
    sum_of: Node | None = None
    """If it is what a loop carries plus products, the carried block."""

    @property
    def is_scalar(self) -> bool:
        return self.node.op == "scalar"

    @property
    def leaves(self) -> tuple[Node, ...]:
        return (self.node,) if self.sources is None else self.sources


def bits_of(dtype: DType) -> int:
    return 1 if dtype.is_bool else dtype.bits


def long_sizes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size > 1)


class VectorUnit:
    def __init__(self, graph: Graph, arch: Arch) -> None:
        self.graph, self.has_registers = graph, arch is Arch.A5
        self._constants: set[Node] = set()

    def emit(self, op: str, shape: tuple[int, ...], dtype: DType, *operands: Block, **traits: Any) -> Block:
        """One instruction that depends on nothing but its operands."""
        nodes = tuple(operand.node for operand in operands)
        node = Node(op, self.graph.region, nodes, long_sizes(shape), bits_of(dtype), **traits)
        return Block(self.graph.pure(node), shape, dtype)

    def constant(self, value: float, dtype: DType) -> Block:
        self._constants.add(node := self.graph.scalar((value, dtype), self.graph.root))
        return Block(node, (), dtype)

    def spread(self, block: Block, shape: tuple[int, ...]) -> Block:
        """A block in a buffer of the whole shape."""
        if block.is_scalar:
            fill = Node("fill", self.graph.region, (block.node,), long_sizes(shape), bits_of(block.dtype))
            fill.is_elementwise, is_first = True, block.node in self._constants and not self.has_registers
            node = self.graph.first_of_all(fill) if is_first else self.graph.pure(fill)
            return Block(node, shape, block.dtype, sources=())
        if math.prod(block.shape) == math.prod(shape):
            return block
        if block.dtype.is_bool and not self.has_registers:
            # Bits cannot be broadcast, so a mask goes through float16.
            return self.elementwise("ne", DType.BOOL, self.spread(self.cast(block, DType.F16), shape))
        traits = {"pads_rows": True, "is_elementwise": True, "scratch": self._rows_scratch(block, shape)}
        return self.emit(f"broadcast {block.shape}", shape, block.dtype, block, **traits)

    def elementwise(self, op: str, dtype: DType, *operands: Block, scratch: int = 0) -> Block:
        shape = broadcast_shape(*(operand.shape for operand in operands))
        if all(operand.is_scalar for operand in operands):
            region = self.graph.region
            homes = [self.graph.visible(operand.node.region) for operand in operands]
            while region not in homes and region.parent:
                region = region.parent
            return Block(self.graph.scalar((op, dtype, *(one.node for one in operands)), region), (), dtype)
        is_on_the_fly = op in _BROADCAST_ON_THE_FLY and 1 < bits_of(dtype) < 64
        operands = tuple(
            one
            if one.is_scalar or self.has_registers or (is_on_the_fly and _missing_axes(one, shape) == 1)
            else self.spread(one, shape)
            for one in operands
        )
        narrow = [one for one in operands if not one.is_scalar and _missing_axes(one, shape)]
        return self.emit(
            op,
            shape,
            dtype,
            *operands,
            scratch=scratch + sum(self._rows_scratch(one, shape) for one in narrow),
            is_elementwise=True,
            is_in_place=not scratch or op == "div",
            is_scalar_loop=op == "mod" or (operands[0].dtype.bits == 64 and not op.startswith("cast")),
            pads_rows=bool(narrow),
        )

    def cast(self, block: Block, dtype: DType) -> Block:
        source = block.dtype
        if source == dtype or (source.is_integer and dtype.is_integer and source.bits == dtype.bits):
            return replace(block, dtype=dtype)
        if dtype.is_bool:
            return self.compare("ne", block, self.constant(0, source))
        if block.node.op == "narrow" and dtype is DType.F32:
            return Block(block.node.operands[0], block.shape, dtype)
        if block.node.op == f"cast {dtype} {source}" and dtype.is_float and source is DType.F32:
            return Block(block.node.operands[0], block.shape, dtype)
        if dtype is DType.BF16 and any(user.op == "narrow" for user in block.node.users):
            return self.elementwise("narrow", dtype, block)
        if (between := _cast_step(source, dtype)) is not None:
            return self.cast(self.cast(block, between), dtype)
        scratch = 3 * BLOCK_BYTES if source.is_bool else 0
        if source.is_integer and dtype.bits == 8 and not self.has_registers:
            scratch = 2 * source.bytes_for(math.prod(block.shape))  # The low bytes are picked by transposing.
        return self.elementwise(f"cast {source} {dtype}", dtype, block, scratch=scratch)

    def arithmetic(self, op: str, left: Block, right: Block) -> Block:
        """An operator other than a comparison, on operands of one dtype."""
        dtype = left.dtype
        if self.has_registers:
            return self.elementwise(op, dtype, left, right)
        if dtype is DType.BF16:
            # It is computed in float32, and is not rounded between one operator and the next.
            wide = self.arithmetic(op, self.cast(left, DType.F32), self.cast(right, DType.F32))
            return self.elementwise("narrow", dtype, wide)
        if dtype.bits == 8 and dtype.is_integer and op in ("add", "sub", "mul", "max", "min"):
            return self.cast(self.arithmetic(op, self.cast(left, DType.I16), self.cast(right, DType.I16)), dtype)
        if op == "floordiv" and dtype.bits < 64:
            return self.cast(self.arithmetic("div", self.cast(left, DType.F32), self.cast(right, DType.F32)), dtype)
        if op == "mod":
            return self.select(
                self.elementwise("eq", DType.BOOL, right), self.elementwise(op, dtype, left, right), left
            )
        if (quotient := self._as_quotient(op, left, right)) is not None:
            return quotient
        if op == "xor":
            either, both = (self.elementwise(one, dtype, left, right) for one in ("or", "and"))
            return self.elementwise("and", dtype, both, either)
        if op == "div" and left.is_scalar and not right.is_scalar:
            left = self.spread(left, right.shape)
        return self.elementwise(op, dtype, left, right, scratch=BLOCK_BYTES if op == "div" and right.is_scalar else 0)

    def compare(self, op: str, left: Block, right: Block) -> Block:
        dtype, shape = left.dtype, broadcast_shape(left.shape, right.shape)
        if not shape or self.has_registers:
            return self.elementwise(op, DType.BOOL, left, right)
        if dtype is DType.BF16 or (dtype.is_integer and dtype.bits == 8):
            return self.compare(op, self.cast(left, DType.F32), self.cast(right, DType.F32))
        if dtype.is_integer and dtype.bits == 32 and op not in ("eq", "ne"):
            # Integers are compared only for equality: with their maximum.
            spread = self.spread(left, shape)
            return self.elementwise(op, DType.BOOL, self.elementwise("max", dtype, left, right), spread)
        left, right = self.spread(left, shape), self.spread(right, shape)
        if dtype.bits == 64:
            # The scalar unit writes a byte for each element.
            halves = self.cast(self.elementwise(op, DType.I8, left, right), DType.F16)
            return self.elementwise("ne", DType.BOOL, halves, self.emit("zeros", shape, DType.F16, halves))
        return self.elementwise(op, DType.BOOL, left, right)

    def select(self, condition: Block, left: Block, right: Block) -> Block:
        if left.dtype.is_bool and not self.has_registers:
            chosen = self.select(condition, self.cast(left, DType.F16), self.cast(right, DType.F16))
            return self.elementwise("ne", DType.BOOL, chosen)
        scratch = BLOCK_BYTES * (1 + left.is_scalar + right.is_scalar)
        return self.elementwise("select", left.dtype, condition, left, right, scratch=scratch)

    def extremum(self, op: str, left: Block, right: Block, skips_nan: bool) -> Block:
        """The instruction gives NaN if an operand is. To skip NaN, each operand is tested and then selected."""
        shape = broadcast_shape(left.shape, right.shape)
        if not (skips_nan and left.dtype.is_float and shape) or self.has_registers:
            return self.arithmetic(op, left, right)
        tests = [self.elementwise("isnan", DType.BOOL, self.spread(one, shape)) for one in (left, right)]
        return self.select(tests[1], left, self.select(tests[0], right, self.arithmetic(op, left, right)))

    def function(self, name: str, dtype: DType, *operands: Block) -> Block:
        """A mathematical function, which may be a sequence of instructions."""
        if self.has_registers:
            return self.elementwise(name, dtype, *operands)
        if name in ("sigmoid", "reciprocal"):
            divisor = self.elementwise(f"divisor of {name}", DType.F32, self.cast(operands[0], DType.F32))
            return self.cast(self.arithmetic("div", self.constant(1, DType.F32), divisor), dtype)
        count = _TEMPORARIES.get(name, 0)
        widened = (DType.BF16, DType.F16) if count or name in ("exp2", "log") else (DType.BF16,)
        operands = tuple(self.cast(one, DType.F32) if one.dtype in widened else one for one in operands)
        inner = DType.F32 if dtype in widened else dtype
        result = self.elementwise(name, inner, *operands)
        if count:
            held = [self.elementwise(f"{name} {index}", inner, result) for index in range(count)]
            result = self.elementwise(name, inner, result, *held)
        return self.elementwise("narrow", dtype, result) if dtype is DType.BF16 else self.cast(result, dtype)

    def reduce(self, op: str, block: Block, axis: int, dtype: DType) -> Block:
        """`block` has its whole shape. The result keeps the axis, with the size 1."""
        shape = (*block.shape[:axis], 1, *block.shape[axis + 1 :])
        block = self.cast(block, DType.F32 if block.dtype.is_float else DType.F16 if dtype.bits == 8 else dtype)
        size, rows = block.dtype.bytes_for(math.prod(block.shape)), math.prod(shape)
        if math.prod(block.shape[axis + 1 :]) > 1:
            scratch = size if math.prod(block.shape[:axis]) == 1 else size // 2
        elif block.dtype.bits == 64:
            scratch = 0
        elif size <= rows * _REPEAT_BYTES:
            scratch = 0 if block.dtype.is_float else 2 * size
        elif block.dtype.is_integer or size <= 2 * rows * _REPEAT_BYTES or (op != "sum" and rows == 1):
            scratch = rows * _REPEAT_BYTES
        else:
            scratch = size // 2  # The two halves of each row are combined, again and again.
        traits = {"scratch": 0 if self.has_registers else scratch, "pads_rows": True, "is_reduction": True}
        return self.cast(self.emit(f"reduce {op} {axis}", shape, block.dtype, block, **traits), dtype)

    def interleave(self, left: Block, right: Block) -> Block:
        shape = (*left.shape[:-1], 2 * left.shape[-1])
        scratch = 0 if self.has_registers else math.prod(shape) * (16 + left.dtype.bytes_for(1))
        return self.emit("interleave", shape, left.dtype, left, right, scratch=scratch)

    def _as_quotient(self, op: str, left: Block, right: Block) -> Block | None:
        """A reciprocal divides a block of ones. A product with it becomes a division of the other factor."""
        if op == "div" and left.node is self.constant(1, left.dtype).node and not right.is_scalar:
            return self.elementwise("reciprocal", left.dtype, right, self.emit("ones", right.shape, right.dtype, right))
        for inverse, other in ((left, right), (right, left)):
            is_product = op == "mul" or (op == "sub" and inverse is right and other.is_scalar)
            if is_product and inverse.node.op == "reciprocal" and other.shape in ((), inverse.shape):
                divisor = replace(inverse, node=inverse.node.operands[0])
                dividend = (
                    self.emit(f"dividend of {op}", inverse.shape, other.dtype, divisor, other)
                    if other.is_scalar
                    else other
                )
                return self.elementwise("div", left.dtype, dividend, divisor)
        return None

    def _rows_scratch(self, block: Block, shape: tuple[int, ...]) -> int:
        """To repeat an element along the last axis, a block is first filled with it."""
        last = max((axis for axis in range(-len(shape), 0) if shape[axis] > 1), default=-1)
        is_along_last = len(block.shape) < -last or block.shape[last] == 1
        return math.prod(block.shape) * BLOCK_BYTES if is_along_last and not self.has_registers else 0


def _missing_axes(block: Block, shape: tuple[int, ...]) -> int:
    return len(long_sizes(shape)) - len(long_sizes(block.shape))


def _cast_step(source: DType, target: DType) -> DType | None:
    """The dtype that a cast goes through, if no one instruction does it."""
    if source.is_bool:
        return DType.F32 if target in (DType.BF16, DType.I64) else DType.F16 if target.bits == 8 else None
    if source.bits == 8:
        return None if target is DType.F16 else DType.F16
    if target.bits == 8:
        return None if source.is_integer and source.bits <= 32 else DType.I32
    if {source.bits, target.bits} == {16, 64} or (source.bits == target.bits == 16 and DType.BF16 in (source, target)):
        return DType.F32
    return DType.F32 if source.bits == 32 and source.is_integer and target.is_float and target.bits == 16 else None
