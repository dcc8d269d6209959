"""Keeps the copies that a program makes before it overwrites a tensor.

Inductor drops every clone while the graph is functional. Once the writes are back in the graph, what was read through
such a clone would be read after the write, or during it.
"""

from __future__ import annotations

import operator
from typing import Any, cast

import torch
from torch._inductor import ir
from torch._inductor.fx_utils import get_node_storage
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.utils import _pytree as pytree

from npu_inductor.lowerings.table import Value, aten, stock


def snapshot_saved_inputs(graph: Graph) -> None:
    """Clone each overwritten input whose old values are saved, into another input or for the backward graph."""
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    overwritten = {get_node_storage(copy.args[0]) for copy in copies} - {None}
    if not overwritten:
        return

    def snapshot(node: Node) -> Node:
        with graph.inserting_before(copies[0]):
            return _clone(graph, _moved_before(node, copies[0]))

    for copy in copies:
        destination, source = cast(tuple[Node, Node], copy.args[:2])
        others = overwritten - {get_node_storage(destination)}
        if _holds_old_values(source, others) or _is_anothers_result(source, destination):
            copy.update_arg(1, snapshot(source))

    output = graph.output_node()
    results: Any = output.args[0]
    if isinstance(results, tuple | list):
        visible = output.meta.get("user_visible_output_idxs", ())
        saved = (at not in visible and _holds_old_values(result, overwritten) for at, result in enumerate(results))
        output.update_arg(0, tuple(snapshot(r) if is_saved else r for r, is_saved in zip(results, saved, strict=True)))


def _holds_old_values(node: Any, storages: set[int | None]) -> bool:
    """Whether a node is an input in one of the storages or a view of it, and does not come from a write to it."""
    if not isinstance(node, Node) or node.target is aten.copy_.default:
        return False
    if node.target is operator.getitem:
        return get_node_storage(node) in storages and _holds_old_values(node.all_input_nodes[0].args[0], storages)
    return get_node_storage(node) in storages and (not node.args or _holds_old_values(node.args[0], storages))


def _is_anothers_result(source: Any, destination: Any) -> bool:
    """Inductor makes a `_foreach` operator in-place if its results go to its operands, in whatever order."""
    if not isinstance(source, Node) or source.target is not operator.getitem:
        return False
    call, position = cast(tuple[Node, int], source.args)
    is_foreach = isinstance(call.target, OpOverload) and call.target.name().startswith("aten::_foreach_")
    return is_foreach and isinstance(call.args[0], list) and call.args[0][position] is not destination


def _moved_before(node: Node, place: Node) -> Node:
    if node > place:
        for needed in node.all_input_nodes:
            _moved_before(needed, place)
        place.prepend(node)
    return node


def _clone(graph: Graph, source: Node) -> Node:
    clone, example = graph.call_function(aten.clone.default, (source,)), source.meta["val"]
    with example.fake_mode:
        clone.meta.update(val=example.clone(), stack_trace=source.meta.get("stack_trace"))
    return clone


def snapshot_operands(target: OpOverload, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """An in-place operator's arguments, with a copy for each that reads what the operator writes."""
    if not target._schema.is_mutable or torch.Tag.inplace_view in target.tags:
        return args, kwargs
    names = [argument.name for argument in target._schema.arguments]
    outputs = {argument.name for argument in target._schema.arguments if argument.is_write}
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    written = [leaf for leaf in pytree.tree_leaves([given.get(name) for name in outputs]) if _is_tensor(leaf)]
    if target is aten.copy_.default and args[0] is args[1]:
        return args, kwargs
    for tensor in written:
        tensor.realize()
    buffers = {name for tensor in written for name in tensor.get_read_names()}

    def snapshot(value: Value) -> Value:
        if not _is_tensor(value) or buffers.isdisjoint(value.get_read_names()):
            return value
        # The two loops fuse again if they touch each element at the same point.
        copy = stock(aten.clone.default, value)
        copy.realize()
        return copy

    given = {name: value if name in outputs else pytree.tree_map(snapshot, value) for name, value in given.items()}
    return tuple(given[name] for name in names[: len(args)]), {name: given[name] for name in kwargs}


def _is_tensor(value: Value) -> bool:
    return isinstance(value, ir.TensorBox)
