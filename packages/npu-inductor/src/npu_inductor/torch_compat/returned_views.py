"""Makes a result that is a view of an input lie at the right place of that input. Needed for torch 2.10 to 2.14.

AOTAutograd makes such a result anew after each call. If the view depends on dynamic sizes, it takes the strides and the
offset from the tensor that the graph returns. But that may lie in an updated copy of the input, or in a copy that
Inductor chose to make. So the graph returns the very view of the input instead.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._C import _functionalization
from torch._functorch._aot_autograd.descriptors import PlainAOTInput, PlainAOTOutput
from torch._functorch._aot_autograd.schemas import OutputAliasInfo, OutputType
from torch._guards import TracingContext
from torch._inductor import compile_fx
from torch.fx import Graph, GraphModule, Node

from npu_core.torch_compat.patching import around
from npu_inductor.errors import NeedsEager
from npu_inductor.memory.barriers import results_of
from npu_inductor.torch_compat.size_nodes import nodes_for_sizes


@around(compile_fx, "joint_graph_passes")
def patch(stock: Any, module: GraphModule, *args: Any, **kwargs: Any) -> Any:
    graph = module.graph
    for at, info in views_of_inputs(graph).items():
        if info.output_type is OutputType.alias_of_input and not _is_replayed(info):
            results = results_of(graph)
            results[at] = _view_of_input(graph, info)
            graph.output_node().update_arg(0, tuple(results))
    return stock(module, *args, **kwargs)


def views_of_inputs(graph: Graph) -> dict[int, OutputAliasInfo]:
    """The results that are inputs or views of them in eager, by position. A subgraph has no descriptions, so none."""
    metadata = TracingContext.get().fw_metadata
    descriptions = enumerate(graph.output_node().meta.get("desc", ()))
    infos = {at: metadata.output_info[d.idx] for at, d in descriptions if metadata and isinstance(d, PlainAOTOutput)}
    kinds = OutputType.alias_of_input, OutputType.is_input
    return {at: info for at, info in infos.items() if info.output_type in kinds}


def _is_replayed(info: OutputAliasInfo) -> bool:
    views = info.view_meta_sequence
    is_on = torch._functorch.config.view_replay_for_aliased_outputs
    return is_on and views is not None and not any(view.has_symbolic_inputs for view in views.sequence)


def _view_of_input(graph: Graph, info: OutputAliasInfo) -> Node:
    inputs = graph.find_nodes(op="placeholder")
    assert info.base_idx is not None
    base = next((node for node in inputs if node.meta.get("desc") == PlainAOTInput(info.base_idx)), None)
    if base is None or info.view_meta_sequence is None:
        raise NeedsEager("it returns a view of an argument that torch cannot make again")
    with base.meta["val"].fake_mode:
        view = _functionalization.apply_view_meta_sequence(base.meta["val"], info.view_meta_sequence.sequence)
    if view.dtype != base.meta["val"].dtype:
        raise NeedsEager("it returns a view of an argument with dynamic sizes and another dtype")
    with graph.inserting_before(graph.output_node()):
        parts = view.shape, view.stride(), [view.storage_offset()]
        size, stride, [offset] = (nodes_for_sizes(graph, part) for part in parts)
        node = graph.call_function(torch.ops.aten.as_strided.default, (base, size, stride, offset))
    node.meta.update(val=view, partitioner_tag="is_forward")
    return node
