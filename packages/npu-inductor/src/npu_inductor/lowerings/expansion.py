"""Lowerings that are written as torch functions. Each is traced, and its operators are lowered in turn."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._inductor import ir, lowering
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.virtualized import V, ops
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from npu_core import plugins
from npu_core.errors import PluginError
from npu_core.torch_compat.renamed import size_hint
from npu_inductor.instructions import APPLY
from npu_inductor.locations import location_of
from npu_inductor.lowerings.formulas import FORMULAS
from npu_inductor.lowerings.table import Value, lowers

_GRAPH = "npu_expansion"


@functools.lru_cache(maxsize=1)
def _functions(_implementations: tuple[object, ...]) -> Mapping[str, Callable[..., Any]]:
    return {**FORMULAS, **dict(plugins.manager().collect("npu_lowerings"))}


def expansion_of(node: Node) -> Graph | None:
    """The operators that stand for a node, with a placeholder for each of its input nodes. None if there are none."""
    assert isinstance(node.target, OpOverload)
    hooks = plugins.manager().hook
    functions = _functions((*hooks.npu_lowerings.get_hookimpls(), *hooks.npu_operators.get_hookimpls()))
    function = functions.get(node.target.name())
    if function is None or node.target._schema.is_mutable:
        return None
    if _GRAPH not in node.meta:
        node.meta[_GRAPH] = _trace(node, function)
    graph: Graph | None = node.meta[_GRAPH]
    return graph


class _Declined(Exception):
    """The function returned `NotImplemented`."""


def _trace(node: Node, function: Callable[..., Any]) -> Graph | None:
    def run(*values: Any) -> Any:
        given = dict(zip(node.all_input_nodes, values, strict=True))
        result = function(*map_arg(node.args, given.__getitem__), **map_arg(node.kwargs, given.__getitem__))
        if result is NotImplemented:
            raise _Declined
        # A result must not be its argument under another name.
        return pytree.tree_map_only(torch.Tensor, torch.clone, result)

    examples = [source.meta["val"] for source in node.all_input_nodes]
    try:
        with V.fake_mode, enable_python_dispatcher():
            graph: Graph = make_fx(torch.func.functionalize(run), select_decomp_table())(*examples).graph
    except _Declined:
        return None
    graph.eliminate_dead_code()
    found, expected = (_dtypes_and_shapes(results) for results in (graph.output_node().args, node))
    if found != expected:
        raise PluginError(
            f"the lowering of `{node.target}` gives {found}, where the operator gives {expected}",
            location=location_of([node]),
        )
    return graph


def _dtypes_and_shapes(results: Any) -> list[tuple[torch.dtype, list[int | None]]]:
    examples = pytree.tree_leaves(map_arg(results, lambda node: node.meta["val"]))
    sizes = V.graph.sizevars
    return [
        (
            tensor.dtype,
            [size if isinstance(size, int) else size_hint(sizes, size.node.expr) for size in tensor.shape],
        )
        for tensor in examples
        if isinstance(tensor, torch.Tensor)
    ]


def lower_expansion(node: Node, graph: Graph, args: Any, kwargs: Any) -> Value:
    sources = zip(pytree.tree_leaves((node.args, node.kwargs)), pytree.tree_leaves((args, kwargs)), strict=True)
    given = {source: value for source, value in sources if isinstance(source, Node)}
    inputs = (given[source] for source in node.all_input_nodes)
    values: dict[Node, Any] = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
    for step in graph.nodes:
        if step.op != "call_function":
            continue
        operands, options = map_arg((step.args, step.kwargs), values.__getitem__)
        if isinstance(example := step.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool):
            values[step] = example.node.expr
        elif step.target is operator.getitem:
            values[step] = operator.getitem(*operands)
        else:
            with V.graph.set_current_node(step), V.set_current_node(step):
                values[step] = V.graph.call_function(step.target, operands, options)
        if isinstance(values[step], ir.TensorBox):
            values[step].mark_reuse(len(step.users))
    return map_arg(graph.output_node().args[0], values.__getitem__)


@lowers(APPLY)
def _instruction(name: str, operands: Sequence[Value]) -> Value:
    def apply(*values: Any) -> Any:
        return ops.inline_asm_elementwise(*values, asm=name, dtype=operands[0].get_dtype())

    return lowering.make_pointwise(apply)(*lowering.broadcast_tensors(*operands))
