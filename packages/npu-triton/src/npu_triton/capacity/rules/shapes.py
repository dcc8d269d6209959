"""Views, transposes, and the parts of blocks."""

from __future__ import annotations

from dataclasses import replace

from npu_triton.capacity.blocks import Blocks, compact_shape
from npu_triton.capacity.graph import Node
from npu_triton.capacity.rules.table import rule
from npu_triton.capacity.vector import Block, bits_of, long_sizes
from npu_triton.values import Step

_DEEPEST_SLICE = 100
"""How many instructions are followed back from a slice."""


@rule("assign index expand_dims broadcast broadcast_to multiple_of max_contiguous max_constancy")
def _view(blocks: Blocks, step: Step) -> tuple[Block, ...]:
    pairs = zip(map(blocks.of, step.tensors), step.results, strict=False)
    views = tuple(replace(block, shape=compact_shape(result.array)) for block, result in pairs)
    for view in (view for view in views if len(view.shape) > len(view.node.shape)):
        view.node.views.add(view.shape)
    return views


@rule("reshape view ravel item")
def _reshape(blocks: Blocks, step: Step) -> Block:
    shape = step.results[0].shape
    if long_sizes(step.first.shape) == long_sizes(shape):
        return _view(blocks, step)[0]
    return replace(blocks.whole(step.first), shape=shape, sources=None)


@rule("trans permute")
def _transpose(blocks: Blocks, step: Step) -> Block:
    source, shape = blocks.of(step.first), compact_shape(step.results[0].array)
    if len(long_sizes(shape)) < 2:
        return replace(source, shape=shape)
    moved = blocks.unit.emit("transpose", shape, source.dtype, source, pads_rows=True)
    # The cube core transposes a factor as it loads it.
    return replace(moved, in_gm=source.in_gm, product=source.product)


@rule("join interleave")
def _interleave(blocks: Blocks, step: Step) -> Block:
    left, right = (
        blocks.unit.spread(blocks.of(one), step.results[0].shape[:-1] if step.name == "join" else one.shape)
        for one in step.tensors
    )
    return replace(blocks.unit.interleave(left, right), shape=step.results[0].shape) if left.shape else left


@rule("extract_slice")
def _extract_slice(blocks: Blocks, step: Step) -> Block:
    source, shape = blocks.whole(step.first), step.results[0].shape
    parts: dict[Node, Node] = {}

    def part_of(node: Node) -> Node:
        """The compiler computes the part afresh from the parts of the operands, as far back as it can."""
        if node.shape != source.node.shape:
            return node
        if node not in parts and node.is_elementwise and len(parts) < _DEEPEST_SLICE and node.op != "fill":
            parts[node] = node
            operands = tuple(map(part_of, node.operands))
            parts[node] = blocks.graph.add(
                replace(node, region=blocks.graph.region, operands=operands, shape=long_sizes(shape), users=[])
            )
        elif node not in parts:
            parts[node] = blocks.graph.add(
                Node("window", blocks.graph.region, (node,), long_sizes(shape), pads_rows=True)
            )
        return parts[node]

    return Block(part_of(source.node), shape, source.dtype)


@rule("insert_slice")
def _insert_slice(blocks: Blocks, step: Step) -> Block:
    whole, part = blocks.whole(step.first), blocks.of(step.arguments["sub"])
    shape, operands = long_sizes(whole.shape), (whole.node, part.node)
    node = Node("insert", blocks.graph.region, operands, shape, bits_of(whole.dtype), is_in_place=True)
    node.pads_rows = True
    return Block(blocks.graph.add(node), whole.shape, whole.dtype)


@rule("get_element")
def _get_element(blocks: Blocks, step: Step) -> None:
    blocks.graph.add(Node("read", blocks.graph.region, blocks.of(step.first).leaves, has_effect=True))
