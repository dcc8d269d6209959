"""Which nodes of an FX graph share memory, and where in it each lies.

This is read from the graph's structure. The storages of the example tensors are not enough, because torch's passes
leave them stale when they replace a node.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch._inductor.fx_utils import get_node_storage
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.fx.node import map_arg

from npu_core.torch_compat.renamed import is_surely_dense

aten = torch.ops.aten

AUTO_FUNCTIONALIZED = (torch.ops.higher_order.auto_functionalized, torch.ops.higher_order.auto_functionalized_v2)
"""The functional forms of custom operators that write to their arguments."""

_UNDECLARED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "wait_tensor")


def is_input(node: Node) -> bool:
    """Whether a node's memory outlives the call, as that of an argument or a constant does."""
    return node.op in ("placeholder", "get_attr")


def is_strided(node: object) -> bool:
    value = node.meta.get("val") if isinstance(node, Node) else None
    return isinstance(value, Tensor) and value.layout is torch.strided


def is_write(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def viewed(node: Node) -> Node | None:
    """The operand whose memory a node's result lies in, or None if the result has memory of its own."""
    operand = node.args[0] if node.op == "call_function" and node.args else None
    if not isinstance(operand, Node):
        return None
    if node.target is operator.getitem:
        return operand if viewed(operand) else None
    if not isinstance(node.target, OpOverload):
        return None
    schema = node.target._schema
    is_declared = schema.arguments[0].alias_info is not None and any(result.alias_info for result in schema.returns)
    if is_declared or node.target.overloadpacket.__name__ in _UNDECLARED_VIEWS:
        return operand
    storage = get_node_storage(node)
    return operand if storage is not None and storage == get_node_storage(operand) else None


def root_of(node: Node) -> Node:
    """The node that made the memory which this one lies in."""
    while (operand := viewed(node)) is not None:
        node = operand
    return node


def views_of(node: Node) -> Iterator[Node]:
    """A node, and all that lie in its memory through it."""
    pending = [node]
    while pending:
        yield (current := pending.pop())
        pending += [user for user in current.users if viewed(user) is current]


def feeds_cat(node: Node) -> bool:
    """Inductor may compute an operand of `cat` straight into the result, so that the two share memory."""
    return any(user.target is aten.cat.default for view in views_of(node) for user in view.users)


def example_of(target: Any, first: Tensor, args: Any, kwargs: Any) -> Any:
    """What an operator gives for the example tensor `first`, with its other arguments taken from the graph."""
    rest, options = map_arg((args, kwargs), lambda node: node.meta["val"])
    return target(first, *rest, **options)


def have_same_layout(left: Tensor, right: Tensor) -> bool:
    """Whether two examples put each element at the same place of their storages, for all sizes."""
    if left.dtype != right.dtype or left.dim() != right.dim():
        return False
    pairs = [(left.storage_offset(), right.storage_offset()), *zip(left.shape, right.shape, strict=True)]
    strides = zip(left.shape, left.stride(), right.stride(), strict=True)
    pairs += [(one, other) for size, one, other in strides if not statically_known_true(size == 1)]
    return all(statically_known_true(sym_eq(one, other)) for one, other in pairs)


def fills_its_storage(value: Tensor) -> bool:
    return is_surely_dense(value) and statically_known_true(value.storage_offset() == 0)
