"""Keeps memory apart that is apart in eager, whatever torch's passes do to the graph.

A barrier is a copy that those passes do not know, so they neither remove it nor look through it. One is put behind
each value whose memory can be observed: a result, or a tensor that is addressed by strides. After the passes it is
dropped if its operand can stand in for it, which is the usual case. Otherwise it stays, as a real copy.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._inductor import ir, lowering
from torch._inductor.utils import convert_shape_to_inductor
from torch._inductor.virtualized import V
from torch.fx import Graph, Node
from torch.utils import _pytree as pytree

from npu_core.torch_compat.renamed import is_surely_dense
from npu_inductor.errors import NeedsEager
from npu_inductor.memory.aliasing import (
    AUTO_FUNCTIONALIZED,
    aten,
    feeds_cat,
    fills_its_storage,
    have_same_layout,
    is_input,
    is_strided,
    root_of,
    viewed,
    views_of,
)

BY_STRIDES = (aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default)
"""They address their operand's storage, so they depend on how all of it is laid out."""

_INHERITED_META = ("stack_trace", "custom", "partitioner_tag", "original_aten", "from_node")


def _allocate(x: Tensor, order: list[int] | None, number: int) -> Tensor:
    """A dense tensor whose dimensions lie in `order`, from the outermost. With no order, it has the strides of `x`."""
    if order is None:
        return x.new_empty_strided(x.shape, x.stride())
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device)


def _copy(x: Tensor, order: list[int] | None, number: int) -> Tensor:
    return _allocate(x, order, number).copy_(x)


_library = torch.library.Library("npu_inductor", "FRAGMENT")
_library.define("barrier(Tensor x, int[]? order, int number) -> Tensor")
_library.impl("barrier", _copy, "CompositeExplicitAutograd")
torch.library.register_fake("npu_inductor::barrier", _allocate, lib=_library)
BARRIER = torch.ops.npu_inductor.barrier.default


@lowering.register_lowering(BARRIER, type_promotion_kind=None)
def _lower(x: ir.TensorBox, order: list[int] | None, number: int) -> Any:
    copy = lowering.lowerings[aten.clone.default](x)
    copy.realize()
    ir.as_storage_and_layout(
        copy, freeze=True, exact_strides=convert_shape_to_inductor(V.graph.current_node.meta["val"].stride())
    )
    return copy


def results_of(graph: Graph) -> list[Any]:
    return pytree.tree_leaves(graph.output_node().args[0])


def copy_of(source: Node, before: Node, like: Tensor | None = None) -> Node:
    """A new barrier. It has the strides of `like`, or those of a clone."""
    graph, value = source.graph, source.meta["val"]
    with value.fake_mode, graph.inserting_before(before):
        layout = torch.empty_like(value) if like is None else like
        order = list(layout.dim_order()) if is_surely_dense(layout) else None
        # The number keeps the partitioner from merging two barriers of one value.
        copy = graph.call_function(BARRIER, (source, order, len(graph.nodes)))
        copy.meta.update({key: source.meta[key] for key in _INHERITED_META if key in source.meta})
        copy.meta["val"] = value.new_empty_strided(layout.shape, layout.stride())
    return copy


def add_barriers(graph: Graph, views_of_inputs: Collection[int]) -> None:
    """Call this on AOTAutograd's graph. The results at `views_of_inputs` are those that it makes anew from an input."""
    addressed = {root_of(node): None for node in _addressed_by_strides(graph)}
    returned = (result for at, result in enumerate(results_of(graph)) if at not in views_of_inputs)
    results = {root_of(result): None for result in returned if is_strided(result)}
    for root in addressed | results | dict.fromkeys(_clones_for_backward(graph)):
        if is_input(root) or not is_strided(root) or root.target is BARRIER:
            continue
        value = root.meta["val"]
        if root in addressed and not fills_its_storage(value):
            if root not in results and _is_written_by_custom_operator(root):
                continue  # It lies in the operator's argument, or in a copy of that argument's whole storage.
            raise NeedsEager("it addresses by strides an updated copy of a tensor that is part of a larger one")
        barrier = copy_of(root, root.next, value)
        root.replace_all_uses_with(barrier, lambda user, barrier=barrier: user > barrier)  # type: ignore[misc]


def drop_needless_barriers(graph: Graph) -> None:
    """Drop each barrier whose operand is laid out as it is, in memory that no input, result or other barrier has."""
    barriers = graph.find_nodes(op="call_function", target=BARRIER)
    addressed = set(_addressed_by_strides(graph))
    # The results without a barrier include what a forward graph saves for the backward one.
    taken = {*barriers, *(root_of(result) for result in results_of(graph) if is_strided(result))}
    for barrier in barriers:
        source = barrier.args[0]
        root = root_of(source)
        if is_input(root) or root in taken or not have_same_layout(source.meta["val"], barrier.meta["val"]):
            continue
        # Inductor gives eager's strides only to the very node that is addressed, and not to what that is a view of.
        if any(view is not barrier or source is not root for view in views_of(barrier) if view in addressed):
            continue
        if feeds_cat(barrier) or feeds_cat(root):
            continue
        taken.add(root)
        barrier.replace_all_uses_with(source)
        graph.erase_node(barrier)


def save_copies(graph: Graph, first_saved: int, overwritten: Collection[Node]) -> None:
    """Make a forward graph save copies of the tensors that may be overwritten, since backward needs the old values."""
    output, copies = graph.output_node(), dict[Node, Node]()

    def from_copy(node: Node) -> Node:
        if node not in copies:
            if (operand := viewed(node)) is None:
                copies[node] = copy_of(node, output, node.meta["val"])
            else:
                base = from_copy(operand)
                with graph.inserting_before(output):
                    copies[node] = graph.node_copy(node, lambda arg: base if arg is operand else arg)
        return copies[node]

    results = results_of(graph)
    for at, result in enumerate(results[first_saved:], first_saved):
        if is_strided(result) and root_of(result) in overwritten:
            results[at] = from_copy(result)
    output.update_arg(0, tuple(results))


def _addressed_by_strides(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        if node.target in BY_STRIDES:
            yield node.args[0]
        elif node.target in AUTO_FUNCTIONALIZED:
            yield from filter(is_strided, node.kwargs.get("_all_bases", ()))


def _clones_for_backward(graph: Graph) -> Iterator[Node]:
    """The program's clones of inputs that the backward pass reads. It may overwrite those inputs before that pass."""
    for clone in graph.find_nodes(op="call_function", target=aten.clone.default):
        # `contiguous` and `reshape` clone too, but they name a memory format.
        if not clone.kwargs and is_input(root_of(clone.args[0])):
            users = (user for view in views_of(clone) for user in view.users)
            if any(user.meta.get("partitioner_tag") == "is_backward" for user in users):
                yield clone


def _is_written_by_custom_operator(node: Node) -> bool:
    return node.target is operator.getitem and node.all_input_nodes[0].target in AUTO_FUNCTIONALIZED
