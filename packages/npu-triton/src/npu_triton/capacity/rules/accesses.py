"""What loads, stores and atomics take of UB. That depends on how well the vendor's compiler can read their form."""

from __future__ import annotations

import math
from dataclasses import dataclass

from npu_core import ir
from npu_core.ndarrays.linear import box_of, linear
from npu_core.ndarrays.value import broadcast_shape
from npu_triton.capacity.blocks import Blocks
from npu_triton.capacity.graph import Node
from npu_triton.capacity.rules.table import rule
from npu_triton.capacity.vector import Block, bits_of, long_sizes
from npu_triton.values import BlockPointer, Step, Tensor


@dataclass(frozen=True)
class _Access:
    shape: tuple[int, ...]
    strides: dict[int, ir.Expr | None]
    """Along each axis that is longer than 1. It is None where the pointers are not evenly spaced."""
    indices: tuple[Node, ...] = ()
    """The buffers that such pointers are computed from."""
    mask: Block | None = None
    is_box: bool = True
    """Whether the mask only cuts the block short, which a transfer does by itself."""
    starts_late: bool = False
    """Whether the mask also cuts off the block's start. Padded elements are then not gathered."""
    is_block_pointer: bool = False

    @property
    def is_regular(self) -> bool:
        return None not in self.strides.values()

    @property
    def last_stride(self) -> ir.Expr | None:
        return self.strides[max(self.strides)] if self.strides else ir.ONE

    @property
    def skips_elements(self) -> bool:
        """With a stride of 1 along another axis, the block can be moved in that order and then transposed.

        The adapter of 3.2.0 does not see that in a tensor of pointers whose last stride is a constant. Later ones do.
        """
        if not self.is_regular or self.last_stride in (None, ir.ONE):
            return False
        is_hidden = not self.is_block_pointer and ir.static(self.last_stride or ir.ZERO) is not None
        return is_hidden or ir.ONE not in self.strides.values()

    @property
    def is_transposed(self) -> bool:
        return self.is_regular and self.last_stride != ir.ONE and ir.ONE in self.strides.values()

    @property
    def is_every_other(self) -> bool:
        """Then the elements in between are moved too."""
        return self.skips_elements and self.last_stride == ir.const(2) and not self.is_transposed

    @property
    def has_rows(self) -> bool:
        """Whether it is not one unbroken run."""
        runs = (
            ir.static(stride) == math.prod(self.shape[axis + 1 :])
            for axis, stride in self.strides.items()
            if stride is not None
        )
        return not (self.is_regular and all(runs))


@rule("load load_tensor_descriptor")
def load(blocks: Blocks, step: Step) -> Block | None:
    if not step.results[0].array.axes:
        return None
    graph, access, dtype = blocks.graph, _access(blocks, step), step.results[0].array.dtype
    shape = tuple(size if axis in access.strides else 1 for axis, size in enumerate(access.shape))
    node = Node("load", graph.region, access.indices, long_sizes(shape), bits_of(dtype), pads_rows=access.has_rows)
    node.pads_elements, node.tensors = access.skips_elements, _tensors(step.first)
    node.is_scalar_loop, node.is_masked = access.last_stride is None, access.mask is not None
    node.is_indivisible = access.is_transposed and not access.is_block_pointer
    if access.is_every_other:
        node.shape, node.pads_elements = (*node.shape[:-1], 2 * node.shape[-1]), False
    key = graph.region, *(_identity(blocks, one) for one in step.arguments.values())
    if key not in blocks.loads:
        blocks.loads[key] = graph.add(node)
    block = Block(blocks.loads[key], shape, dtype, in_gm=access.is_regular)
    if access.skips_elements and ir.static(access.last_stride or ir.ZERO) and not access.starts_late:
        block = Block(blocks.unit.emit("gather", shape, dtype, block).node, shape, dtype, in_gm=True)
    elif access.is_transposed and access.is_block_pointer:
        block = Block(blocks.unit.emit("transpose", shape, dtype, block).node, shape, dtype, in_gm=True)
    if access.mask is None or (access.is_regular and access.is_box):
        return block
    # Every element is loaded, and the mask is applied afterwards.
    other = step.arguments.get("other")
    return blocks.unit.select(access.mask, block, blocks.of(0 if other is None else other, dtype))


@rule("store store_tensor_descriptor")
def store(blocks: Blocks, step: Step) -> None:
    _write(blocks, step, step.arguments["value"])


@rule("atomic_add atomic_max atomic_min atomic_and atomic_or atomic_xor atomic_xchg atomic_cas")
def atomic(blocks: Blocks, step: Step) -> Block | None:
    """The result is a plain load before the update."""
    result = load(blocks, step) if step.results else None
    _write(blocks, step, step.arguments.get("val", step.arguments.get("value")))
    return result


def _write(blocks: Blocks, step: Step, value: object) -> None:
    graph, access, pointer = blocks.graph, _access(blocks, step), step.first
    blocks.loads.clear()
    element = pointer.element_type if isinstance(pointer, BlockPointer) else pointer.dtype.element_ty
    dtype = ir.DType.I8 if element.is_bool() else element.held_as or ir.DType.I64
    given, block = blocks.of(value, None if isinstance(value, Tensor) else dtype), blocks.of(value, dtype)
    if given.product is not None and access.is_regular and access.is_box and not access.skips_elements:
        return
    if access.last_stride is None:
        masks = access.mask.leaves if access.mask else ()
        graph.add(Node("read", graph.region, (*access.indices, *given.leaves, *masks), has_effect=True))
        return
    block = blocks.unit.spread(block, access.shape)
    if access.mask is not None and access.is_regular and not access.is_box:
        # The old elements are loaded, and written back where the mask is clear.
        old = graph.add(Node("load", graph.region, (), long_sizes(access.shape), bits_of(dtype)))
        block = blocks.unit.select(access.mask, block, Block(old, access.shape, dtype))
    if access.is_every_other:
        block = blocks.unit.interleave(block, block)
    node = Node("store", graph.region, (block.node, *access.indices), block.node.shape, has_effect=True)
    node.pads_rows, node.pads_elements = access.has_rows, access.skips_elements and not access.is_every_other
    node.tensors = _tensors(pointer)
    graph.add(node)


def _tensors(pointer: Tensor | BlockPointer) -> frozenset[int]:
    return (pointer.base if isinstance(pointer, BlockPointer) else pointer).origins


def _identity(blocks: Blocks, value: object) -> object:
    if isinstance(value, Tensor):
        block = blocks.of(value)
        return block.node, block.shape, value.origins
    return value


def _access(blocks: Blocks, step: Step) -> _Access:
    pointer, mask = step.first, step.arguments.get("mask")
    if isinstance(pointer, BlockPointer):
        steps = [ir.cast(stride.array.element, ir.INDEX) for stride in pointer.strides]
        along: dict[int, ir.Expr | None] = {at: steps[at] for at, size in enumerate(pointer.block_shape) if size > 1}
        return _Access(pointer.block_shape, along, is_block_pointer=True)
    shape = broadcast_shape(pointer.shape, mask.shape if isinstance(mask, Tensor) else ())
    offsets = pointer.array.broadcast_to(shape)
    strides = {axis: found.steps[0] if (found := linear(offsets.element, [axis])) else None for axis in offsets.axes}
    indices = blocks.of(pointer).leaves if None in strides.values() else ()
    if not isinstance(mask, Tensor) or not mask.array.axes:
        return _Access(shape, strides, indices)
    box = box_of(mask.array.element, mask.array.axes)
    starts_late = box is not None and any(box.lows)
    return _Access(shape, strides, indices, blocks.of(mask, ir.DType.BOOL), box is not None, starts_late)
