"""Gives the backend the hooks that Inductor lacks. Needed for torch 2.10 to 2.14.

Inductor has no options, lowerings or decompositions by device, and it skips a device's own pass unless the device is
in the graph's signature. The backend's wrappers see the graphs of all devices, and pass on what is not the npu's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from torch._inductor import compile_fx, decomposition
from torch._inductor.graph import GraphLowering

from npu_core.torch_compat.patching import around, install


def install_hooks(
    compile_graph: Callable[..., Any], lower_node: Callable[..., Any], decompositions: Mapping[Any, Callable[..., Any]]
) -> None:
    """Each wrapper gets the function that it replaces as its first argument. They stay for the rest of the process."""
    install(around(compile_fx, "compile_fx")(compile_graph)(), around(GraphLowering, "call_function")(lower_node)())
    for operator, wrapper in decompositions.items():
        decomposition.decompositions[operator] = functools.partial(wrapper, decomposition.decompositions[operator])
    decomposition.fast_random_decomps.cache_clear()
