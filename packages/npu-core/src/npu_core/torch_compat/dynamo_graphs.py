"""Reads the graphs that Dynamo makes, and runs them without a compiler."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.graph_bytecode_inputs import get_external_object_by_index
from torch._functorch._aot_autograd.utils import make_boxed_compiler
from torch.fx import GraphModule, Interpreter, Node


def nodes_of(model: torch.nn.Module) -> Iterable[Node]:
    return model.graph.nodes if isinstance(model, GraphModule) else ()


def is_npu_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == "npu"


def uses_npu(model: torch.nn.Module, inputs: Sequence[Any]) -> bool:
    examples = (node.meta.get("example_value", node.meta.get("val")) for node in nodes_of(model))
    return any(map(is_npu_tensor, (*inputs, *examples)))


def stream_of(node: Node) -> int | None:
    """Dynamo's number for the stream of the `with` block that a node was in. The graph's code does not enter it."""
    index: int | None = node.meta.get("custom", {}).get("stream")
    return index


def eager_form(model: GraphModule) -> Callable[..., Any]:
    """A function that runs the graph's operators one by one, each on its stream."""
    if any(stream_of(node) is not None for node in nodes_of(model)):
        return lambda *args: _OnStreams(model).run(*args)
    return model.forward


def through_aten(
    model: GraphModule, inputs: Sequence[Any], compiler: Callable[..., Any], decompositions: Mapping[Any, Any]
) -> Any:
    """Trace a graph into a forward and a backward graph of ATen operators, and hand each to `compiler`."""
    backend = aot_autograd(
        fw_compiler=make_boxed_compiler(compiler), decompositions=decompositions, keep_inference_input_mutations=True
    )
    return backend(model, inputs)


class _OnStreams(Interpreter):
    def run_node(self, n: Node) -> Any:
        index = stream_of(n)
        with contextlib.nullcontext() if index is None else get_external_object_by_index(index):
            return super().run_node(n)
