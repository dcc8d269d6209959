"""Protects what a forward graph saves from writes that would not reach it in eager. Needed for torch 2.10 to 2.14.

The partitioner takes an input or a result for a value that never changes. It saves that in place of the program's clone
of it, or of anything that is cheap to compute from it again. But the graph may overwrite an input, and the caller may
overwrite either before `backward()`. A write through `data` does so unnoticed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch._functorch.partitioners import must_recompute
from torch._inductor import compile_fx
from torch.fx import Graph, GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from npu_core.torch_compat.patching import around
from npu_inductor.memory.aliasing import is_strided, root_of, viewed, views_of
from npu_inductor.memory.barriers import results_of, save_copies
from npu_inductor.memory.input_writes import input_writes


@around(compile_fx, "partition_fn")
def patch(stock: Any, joint: GraphModule, *args: Any, **kwargs: Any) -> tuple[GraphModule, GraphModule]:
    result_count = kwargs["num_fwd_outputs"]
    unsaved = _unsaved_in_eager(joint.graph, result_count)
    for root in unsaved.values():
        for reader in _readers(root):
            # This forbids computing it again. The partitioner then saves it, or something later.
            reader.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    unsafe = {*unsaved, *_inputs_written_after(joint.graph)}
    forward, backward = stock(joint, *args, **kwargs)
    # They can still be saved, for example if a pass has dropped a reader that changes no value.
    roots = {root for key, root in _callers_tensors(forward.graph, result_count).items() if key in unsafe}
    save_copies(forward.graph, result_count, roots | set(input_writes(forward.graph)))
    forward.recompile()
    return forward, backward


def _callers_tensors(graph: Graph, result_count: int) -> dict[str | int, Node]:
    """The memory of inputs by name, and of results by position. These keys hold in the joint and the forward graph."""
    inputs = ((node.name, node) for node in graph.find_nodes(op="placeholder"))
    results = enumerate(results_of(graph)[:result_count])
    return {key: root_of(node) for key, node in (*inputs, *results) if is_strided(node)}


def _unsaved_in_eager(joint: Graph, result_count: int) -> dict[str | int, Node]:
    """The caller's npu tensors that eager's backward pass does not read. A subgraph has no descriptions, so none."""
    if "desc" not in joint.output_node().meta:
        return {}
    backward = _backward_nodes(joint)
    # The backward pass may write to an input, and that must reach the input itself.
    written = {root for root, write in input_writes(joint).items() if write in backward}
    return {
        key: root
        for key, root in _callers_tensors(joint, result_count).items()
        if is_strided(root) and root.meta["val"].device.type == "npu"
        if root not in written and backward.isdisjoint(_readers(root))
    }


def _readers(root: Node) -> Iterator[Node]:
    """The nodes that read a tensor's elements, and not only its sizes."""
    for view in views_of(root):
        for user in view.users:
            is_size = isinstance(user.meta.get("val"), torch.SymInt)
            if user.op == "call_function" and viewed(user) is not view and not is_size:
                yield user


def _backward_nodes(joint: Graph) -> set[Node]:
    """The nodes that eager runs in its backward pass, including those under `checkpoint`."""
    found: set[Node] = set()
    for node in joint.nodes:
        is_tagged = node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")
        # The backward nodes of an `autograd.Function` lack the tag, but they follow from a gradient.
        is_gradient = node.op == "placeholder" and "tangents" in node.name
        if is_tagged or is_gradient or not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found | set(filter(must_recompute, joint.nodes))


def _inputs_written_after(joint: Graph) -> set[str]:
    """An input that needs a gradient is overwritten after the graph, with one of its results."""
    results = joint.output_node().meta.get("desc", ())
    written = [result.mutated_input for result in results if isinstance(result, InputMutationAOTOutput)]
    return {node.name for node in joint.find_nodes(op="placeholder") if node.meta.get("desc") in written}
