"""Puts barriers into a graph before Inductor's first passes. Needed for torch 2.10 to 2.14.

Those drop clones and other operators that change no value, and the partitioner merges equal nodes. Either can make a
result share memory with an input or another result, or move the tensor that `as_strided` addresses.
"""

from __future__ import annotations

from typing import Any

from torch._inductor import compile_fx
from torch.fx import GraphModule

from npu_core.torch_compat.patching import around
from npu_inductor.memory.barriers import add_barriers
from npu_inductor.torch_compat.returned_views import views_of_inputs


@around(compile_fx, "joint_graph_passes")
def patch(stock: Any, module: GraphModule, *args: Any, **kwargs: Any) -> Any:
    add_barriers(module.graph, views_of_inputs(module.graph))
    module.recompile()
    return stock(module, *args, **kwargs)
