"""Makes a cast of an npu tensor to float64 give float32, as it does in eager. Needed for torch 2.10 to 2.14.

torch_npu's `_to_copy` does that when it is given no device, which fake tensors do not know. The casts are changed as
Dynamo meets them: further down they look like those of type promotion, which do give float64.
"""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch._dynamo.variables import ConstantVariable, TensorVariable

from npu_core.torch_compat.patching import around


@around(TensorVariable, "call_method")
def patch(stock: Any, tensor: TensorVariable, tx: Any, name: str, args: Any, kwargs: Any) -> Any:
    if name in ("double", "to") and _is_narrow_npu_tensor(tensor):
        if name == "double":
            name = "float"
        elif args and _is_constant(args[0], torch.float64):
            args = [ConstantVariable.create(torch.float32), *args[1:]]
        elif _names_no_device(args, kwargs) and len(args) > 1 and _is_constant(args[1], torch.float64):
            args = [args[0], ConstantVariable.create(torch.float32), *args[2:]]
        elif _names_no_device(args, kwargs) and _is_constant(kwargs.get("dtype"), torch.float64):
            kwargs = {**kwargs, "dtype": ConstantVariable.create(torch.float32)}
        else:
            return stock(tensor, tx, name, args, kwargs)
        warnings.warn("A cast of an npu tensor to float64 gives float32, as in torch_npu.", stacklevel=1)
    return stock(tensor, tx, name, args, kwargs)


def _is_narrow_npu_tensor(tensor: TensorVariable) -> bool:
    return tensor.device is not None and tensor.device.type == "npu" and tensor.dtype is not torch.float64


def _names_no_device(args: Any, kwargs: Any) -> bool:
    device = args[0] if args else kwargs.get("device")
    return device is None or _is_constant(device, None)


def _is_constant(variable: Any, value: object) -> bool:
    return variable is not None and variable.is_python_constant() and variable.as_python_constant() is value
