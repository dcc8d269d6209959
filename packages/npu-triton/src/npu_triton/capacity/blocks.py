"""Finds the block of the graph that a traced value stands for."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable
from dataclasses import replace

from npu_core import ir
from npu_core.chips import Arch
from npu_core.ndarrays.value import NdArray
from npu_core.tracing.values import Value
from npu_triton.capacity.graph import Graph, Node, Region
from npu_triton.capacity.vector import Block, VectorUnit, bits_of, long_sizes
from npu_triton.values import Tensor


def compact_shape(array: NdArray) -> tuple[int, ...]:
    return tuple(size if axis in array.axes else 1 for axis, size in enumerate(array.shape))


class Blocks:
    def __init__(self, arch: Arch) -> None:
        self.graph = Graph()
        self.unit = VectorUnit(self.graph, arch)
        self.known: ChainMap[NdArray, Block] = ChainMap()
        """It has a map for each open loop and branch."""
        self.homes: dict[ir.Var, Region] = {}
        """For each variable, the innermost region in which it can change."""
        self.same_as: dict[ir.Var, ir.Expr] = {}
        """The constant or the earlier variable that a variable equals."""
        self.loads: dict[Hashable, Node] = {}
        """Those since the last write to memory. An equal one is not done again."""

    def of(self, value: Value, dtype: ir.DType | None = None) -> Block:
        """A tensor or a Python number, converted to `dtype` if that is given."""
        if not isinstance(value, Tensor):
            assert dtype is not None
            return self.unit.constant(value, dtype)
        block = self.of_array(value.array)
        if dtype is None or dtype is block.dtype:
            return block
        return replace(self.unit.cast(block, dtype), sources=block.leaves)

    def of_array(self, array: NdArray) -> Block:
        if (block := self.known.get(array)) is not None:
            return block
        if not array.axes:
            value = ir.substitute(array.element, self.same_as)
            if isinstance(value, ir.Const):
                return self.unit.constant(value.value, array.dtype)
            return Block(self.graph.scalar(value, self.home_of(value)), (), array.dtype)
        # No step made it, as when a built-in passes a value on in a tuple.
        node = Node("load", self.graph.region, (), long_sizes(shape := compact_shape(array)), bits_of(array.dtype))
        block = self.known[array] = Block(self.graph.add(node), shape, array.dtype)
        return block

    def whole(self, tensor: Tensor) -> Block:
        """A tensor in a buffer that holds each of its elements."""
        return self.unit.spread(self.of(tensor), tensor.shape)

    def home_of(self, scalar: ir.Node | tuple[ir.Node, ...]) -> Region:
        homes = {self.graph.visible(self.homes[var]) for var in ir.find(scalar, ir.Var) if var in self.homes}
        region = self.graph.region
        while region not in homes and region.parent:
            region = region.parent
        return region
