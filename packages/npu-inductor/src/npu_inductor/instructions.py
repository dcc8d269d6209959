"""Lets a plugin's lowering use an elementwise instruction that no torch operator stands for."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from npu_core import ops
from npu_core.errors import InvalidKernelError


@torch.library.custom_op("npu_inductor::instruction", mutates_args=())
def _apply(name: str, operands: Sequence[torch.Tensor]) -> torch.Tensor:
    reference = ops.lookup(name).reference
    if reference is None:
        raise InvalidKernelError(f"`{name}` has no torch reference, so it runs only in generated kernels")
    result: torch.Tensor = _result(name, operands)
    return result.copy_(reference(*operands))


@_apply.register_fake
def _result(name: str, operands: Sequence[torch.Tensor]) -> torch.Tensor:
    declared = ops.lookup(name)
    if not declared.is_elementwise or any(port.dtype != "main" for port in declared.ports):
        raise InvalidKernelError(f"`{name}` is not an elementwise instruction on values of one dtype")
    if len(operands) != len(declared.ports) - 1:
        raise InvalidKernelError(f"`{name}` takes {len(declared.ports) - 1} operands, not {len(operands)}")
    if len({operand.dtype for operand in operands}) > 1:
        raise InvalidKernelError(f"the operands of `{name}` differ in dtype", hint="cast them to one")
    return operands[0].new_empty(torch.broadcast_shapes(*(operand.shape for operand in operands)))


APPLY = torch.ops.npu_inductor.instruction.default
