"""Operators, casts, and the functions that work element by element."""

from __future__ import annotations

from dataclasses import replace

from npu_core import ir
from npu_core.ir import DType
from npu_core.ndarrays.linear import box_of
from npu_triton.arithmetic import common_type
from npu_triton.capacity.blocks import Blocks
from npu_triton.capacity.rules.products import accumulated
from npu_triton.capacity.rules.table import rule
from npu_triton.capacity.vector import Block
from npu_triton.dtypes import PropagateNan
from npu_triton.values import Step, Tensor

_RANDOM_WORDS = 6
"""How many blocks of 32 bits a round of Philox holds at once, with its constants."""


def function(blocks: Blocks, step: Step) -> tuple[Block, ...]:
    """Whatever has no rule of its own is taken for one instruction, so it needs no more than its result."""
    operands = [blocks.of(one) for one in step.tensors]
    if not step.results:
        return ()
    if len(step.results) == 1 and operands and all(one.shape in ((), step.results[0].shape) for one in step.tensors):
        return (blocks.unit.function(step.name, step.dtype, *operands),)
    return tuple(
        blocks.unit.emit(f"{step.name} {index}", result.shape, result.array.dtype, *operands)
        for index, result in enumerate(step.results)
    )


@rule("add sub mul div fdiv div_rn floordiv mod and or xor shl shr logical_and logical_or eq ne lt le gt ge")
def _operator(blocks: Blocks, step: Step) -> Block:
    op, (left, right, *_) = step.name.removeprefix("logical_"), step.arguments.values()
    dtype = step.dtype
    if op in ir.COMPARISONS and not any(isinstance(one, Tensor) and one.dtype.is_ptr() for one in (left, right)):
        dtype = common_type(left, right).held_as or dtype
    first, second = blocks.of(left, dtype), blocks.of(right, dtype)
    if op in ir.COMPARISONS:
        return _plain(blocks.unit.compare(op, first, second), first, second)
    if op == "add" and not step.results[0].dtype.is_ptr():
        for one, other in ((first, second), (second, first)):
            if one.node is blocks.unit.constant(0, dtype).node:
                return other
    total = blocks.unit.arithmetic("div" if op in ("fdiv", "div_rn") else op, first, second)
    for product, other in ((first, second), (second, first)) if op == "add" else ():
        if product.product is not None and product.node.op == "load":
            return accumulated(total, product, other)
    return _plain(total, first, second)


@rule("neg invert not abs")
def _unary(blocks: Blocks, step: Step) -> Block:
    block = blocks.of(step.first, step.dtype)
    return _plain(blocks.unit.function(step.name, block.dtype, block), block)


@rule("fma")
def _fma(blocks: Blocks, step: Step) -> Block:
    first, second, third = (blocks.of(one, step.dtype) for one in step.arguments.values())
    return blocks.unit.arithmetic("add", blocks.unit.arithmetic("mul", first, second), third)


@rule("cdiv")
def _cdiv(blocks: Blocks, step: Step) -> Block:
    first, second = (blocks.of(one, step.dtype) for one in step.arguments.values())
    total = blocks.unit.arithmetic("add", first, second)
    return _plain(blocks.unit.arithmetic("floordiv", total, second), first, second)


@rule("cast float_as_int float_as_uint int_as_float uint_as_float")
def _cast(blocks: Blocks, step: Step) -> Block:
    source, dtype = blocks.of(step.first), step.dtype
    if step.arguments.get("bitcast") or step.first.dtype.is_ptr() or step.name != "cast":
        return replace(source, dtype=dtype)
    # The cube core can narrow a product as it stores it.
    product = source.product if dtype.is_float else None
    return replace(_plain(blocks.unit.cast(source, dtype), source), product=product)


@rule("where")
def _where(blocks: Blocks, step: Step) -> Block:
    test = blocks.of(step.first, DType.BOOL)
    left, right = (blocks.of(step.arguments[name], step.dtype) for name in "xy")
    unit, mask = blocks.unit, step.first.array
    if unit.has_registers and mask.axes and box_of(mask.element, mask.axes) is not None:
        # Where a mask only cuts the block short, that part is copied from one buffer into another.
        shape = step.results[0].shape
        copy = unit.emit("copy", shape, step.dtype, unit.spread(left, shape), right)
        return _plain(copy, test, left, right)
    return _plain(unit.select(test, left, right), test, left, right)


@rule("maximum minimum clamp")
def _extremum(blocks: Blocks, step: Step) -> Block:
    """`maximum`, `minimum` and `clamp`."""
    given = dict(step.arguments)
    skips_nan = given.pop("propagate_nan", None) is not PropagateNan.ALL
    result, *others = operands = [blocks.of(one, step.dtype) for one in given.values()]
    for other in reversed(others):
        result = blocks.unit.extremum("min" if step.name == "minimum" else "max", result, other, skips_nan)
    return _plain(result, *operands)


@rule("arange")
def _arange(blocks: Blocks, step: Step) -> Block:
    shape = step.results[0].shape
    node = blocks.unit.emit(f"arange {step.first}", shape, DType.I32, is_elementwise=True).node
    return Block(node, shape, DType.I32, sources=())


@rule("full zeros zeros_like")
def _nothing(blocks: Blocks, step: Step) -> None:
    """Its result is a scalar, however large its shape."""


@rule("rand randn randint rand4x randn4x randint4x philox")
def _random(blocks: Blocks, step: Step) -> tuple[Block, ...]:
    unit, shape = blocks.unit, step.results[0].shape
    counters = [blocks.of(one) for one in step.tensors]
    words = [
        unit.emit(f"word {index}", shape, DType.I32, *counters, is_elementwise=True) for index in range(_RANDOM_WORDS)
    ]
    return tuple(unit.elementwise(f"random {at}", one.array.dtype, *words) for at, one in enumerate(step.results))


def _plain(result: Block, *operands: Block) -> Block:
    leaves = dict.fromkeys(leaf for operand in operands for leaf in operand.leaves if leaf.op != "scalar")
    return replace(result, sources=tuple(leaves))
