"""Sends each npu operator to a lowering or to its eager kernel, and keeps the record of which."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch._inductor import ir
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import ops
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree as pytree

from npu_core import settings
from npu_inductor.locations import users_line
from npu_inductor.lowerings import index_checks, matmul, pointwise, pooling, reductions, scans, unwritten  # noqa: F401
from npu_inductor.lowerings.coverage import fallback_reason, is_host_scalar, is_on_npu, tensors_in
from npu_inductor.lowerings.expansion import expansion_of, lower_expansion
from npu_inductor.lowerings.inlining import limit_inlining
from npu_inductor.lowerings.mutations import copy_if_operand, snapshot_operands
from npu_inductor.lowerings.table import LOWERINGS, Value, in_memory
from npu_inductor.statistics import Operator

_REASON = "npu_fallback_reason"


def lower_node(stock: Callable[..., Any], graph: GraphLowering, target: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Lower the graph's current node. It stands in for `GraphLowering.call_function`, which is `stock`."""
    node = graph.current_node
    if not is_on_npu(node):
        return stock(graph, target, args, kwargs)
    if settings.CHECK_PRECISION.get():
        graph.garbage_collect_values = False  # The check asks which buffer holds each node.
    assert isinstance(node.target, OpOverload)
    args, kwargs = snapshot_operands(node.target, args, kwargs)
    if _reason(node):
        # Collectives and plugins' operators have lowerings that only wrap the eager call in the right way.
        if node.target.namespace in ("aten", "prims", "rngprims"):
            node.meta["should_fallback"] = True
        result = stock(graph, target, args, kwargs)
        # Inductor makes a `_foreach` operator in-place without telling its users, and eager returns nothing.
        is_inplace_foreach = node.target.name().startswith("aten::_foreach_") and not node.target._schema.returns
        return args[0] if is_inplace_foreach else result

    if device := next((tensor.device for tensor in tensors_in(node)), None):
        args, kwargs = pytree.tree_map_only(ir.IRNode, lambda value: _host_scalar_on(device, value), (args, kwargs))
    known = len(graph.operations)
    result = _own_lowering(node, args, kwargs)
    if result is None:
        result = stock(graph, target, args, kwargs)
    if any(isinstance(made, ir.ExternKernel) for made in graph.operations[known:]):
        node.meta[_REASON] = "Inductor has no lowering for these arguments"
    limit_inlining(graph, node, result)
    return copy_if_operand(node, result, (args, kwargs))


def _reason(node: Node) -> str:
    assert isinstance(node.target, OpOverload)
    return fallback_reason(node) or (f"{settings.FALLBACK_LIST.variable} names it" if _is_listed(node.target) else "")


def _is_listed(target: OpOverload) -> bool:
    # Views and writes only say where memory is, and Inductor's own operators have no equal in eager mode.
    if target.is_view or target._schema.is_mutable or "inductor" in target.name() or not target._schema.returns:
        return False
    listed = {name.strip().removeprefix("torch.ops.") for name in settings.FALLBACK_LIST.get().split(",")}
    is_tensor = isinstance(target._schema.returns[0].type, torch.TensorType)
    return is_tensor and not listed.isdisjoint({"allfallback", str(target), str(target.overloadpacket)})


def _own_lowering(node: Node, args: Any, kwargs: dict[str, Any]) -> Value:
    """A node's result, or None to leave it to Inductor."""
    assert isinstance(node.target, OpOverload)
    if (graph := expansion_of(node)) is not None:
        return lower_expansion(node, graph, args, kwargs)
    return LOWERINGS[node.target](*args, **kwargs) if node.target in LOWERINGS else None


def _host_scalar_on(device: torch.device, value: ir.IRNode) -> ir.IRNode:
    """Make a host scalar a value of `device`. Otherwise Inductor may put the whole operator on the CPU."""
    source = value.get_device()
    if source is None or source.type != "cpu":
        return value
    dtype = torch.float32 if value.get_dtype() is torch.float64 else value.get_dtype()
    if isinstance(value, ir.Constant):
        return ir.Constant(value=value.value, dtype=dtype, device=device)
    stored = in_memory(value)
    name, offset = stored.get_name(), stored.get_layout().offset
    return ir.Pointwise.create(device=device, dtype=dtype, inner_fn=lambda _: ops.load(name, offset), ranges=[])


def keep_host_scalars_eager(graph: Graph) -> None:
    """Arithmetic on the Python numbers that npu operators take is not worth a CPU kernel and its compile time."""
    for node in reversed(graph.nodes):
        value = node.meta.get("val")
        is_scalar = isinstance(node.target, OpOverload) and isinstance(value, torch.Tensor) and is_host_scalar(value)
        if (
            is_scalar
            and not node.target.is_view
            and all(tensor.dim() == 0 for tensor in tensors_in(node.all_input_nodes))
            and any(is_on_npu(user) or "should_fallback" in user.meta for user in node.users)
        ):
            node.meta["should_fallback"] = True


def operators_of(module: torch.nn.Module) -> Counter[tuple[Operator, str]]:
    """The npu operators of a graph that has been lowered, and of its subgraphs. A fallback has the user's line."""
    graphs = (part.graph for part in module.modules() if isinstance(part, GraphModule))
    return Counter(_describe(node) for graph in graphs for node in graph.nodes if is_on_npu(node))


def why_eager(node: Node) -> str:
    """Why a node of a graph that has been lowered runs eagerly, or an empty string if it does not."""
    return (node.meta.get(_REASON) or _reason(node)) if is_on_npu(node) else ""


def _describe(node: Node) -> tuple[Operator, str]:
    signature = f"({_describe_tensors((node.args, node.kwargs))}) -> ({_describe_tensors(node)})"
    reason = why_eager(node)
    return Operator(str(node.target), signature, reason), users_line(node) if reason else ""


def _describe_tensors(values: Any) -> str:
    return ",".join(f"Tensor({tensor.dtype}, {tensor.shape}, {tensor.device.type})" for tensor in tensors_in(values))
