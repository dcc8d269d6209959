"""Breaks the graph at `x.data = y`. Needed for torch 2.10 to 2.14.

Dynamo traces the assignment as `set_`, which AOTAutograd gets wrong. Running that graph eagerly is not enough: Dynamo
reads an earlier `old = x.data` from x again after the graph, and so gives it y's memory.
"""

from __future__ import annotations

from typing import Any

from torch._dynamo.exc import unimplemented
from torch._dynamo.variables import builtin

from npu_core.torch_compat.patching import Patch, around
from npu_core.torch_compat.release import TORCH


def patch() -> Patch:
    if TORCH >= (2, 13):
        return around(builtin.SetAttrBuiltinVariable, "_call_setattr")(_set_attribute)()
    builtin.BuiltinVariable.call_function_handler_cache.clear()  # An earlier compile may have left the method there.
    return around(builtin.BuiltinVariable, "call_setattr")(_set_attribute)()


def _set_attribute(stock: Any, variable: Any, tx: Any, owner: Any, name: Any, value: Any) -> Any:
    is_data = owner.is_tensor() and name.is_python_constant() and name.as_python_constant() == "data"
    if is_data and (_is_on_npu(owner) or _is_on_npu(value)):
        unimplemented(
            gb_type="Assignment to the `data` of an npu tensor",
            context=f"setattr({owner}, 'data', {value})",
            explanation="A compiled graph cannot move a tensor to other memory.",
            hints=["To change only the values, use `x.data.copy_(y)`."],
        )
    return stock(variable, tx, owner, name, value)


def _is_on_npu(variable: Any) -> bool:
    return bool(variable.is_tensor() and variable.device is not None and variable.device.type == "npu")
