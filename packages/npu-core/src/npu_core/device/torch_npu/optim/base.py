"""What all fused optimizers share. On a chip, the first step moves the parameters and gradients into flat tensors."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from npu_core.device.torch_npu.utils.combine_tensors import npu_combine_tensors

Group = dict[str, Any]

_DTYPES = (torch.float32, torch.float16)


class NpuFusedOptimizerBase(torch.optim.Optimizer):
    is_fused_optimizer = True
    _gradients: dict[Tensor, Tensor] | None = None
    """The parameters that a chip would have combined, each with its gradient of that time."""
    _combined: tuple[list[Tensor | None], list[Tensor | None]] | None = None

    def update(self) -> None:
        """One step, for all parameters that have a gradient."""
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        combined = self._combine()
        if any(combined.get(param) is not param.grad for group in self.param_groups for param in group["params"]):
            warnings.warn(
                f"on a chip, {type(self).__name__} would miss gradients here, because it keeps the first ones that"
                " it saw. Clear them with its own zero_grad(), and give each parameter one for the first step.",
                stacklevel=3,
            )
        with torch.no_grad():
            self.update()
        return loss

    def zero_grad(self, set_to_none: bool = False) -> None:
        if set_to_none:
            raise ValueError("set_to_none is not supported in fused optimizers")
        self._combine()
        super().zero_grad(set_to_none=False)

    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> Tensor:
        self._combine()
        gradients = [gradient for _, _, gradient in self.each_parameter()]
        return clip(gradients, max_norm, float(norm_type)) if gradients else torch.tensor(0.0)

    def get_combined_params(self) -> list[Tensor | None]:
        """One flat tensor for float32 and one for float16. Each is None if there is no such parameter."""
        return self._flat()[0]

    def get_combined_grads(self) -> list[Tensor | None]:
        return self._flat()[1]

    def each_parameter(self) -> Iterator[tuple[Group, Tensor, Tensor]]:
        """Each parameter that has a gradient, with its group before it and the gradient after it."""
        for group in self.param_groups:
            yield from ((group, param, param.grad) for param in group["params"] if param.grad is not None)

    def _combine(self) -> dict[Tensor, Tensor]:
        if not self._gradients:
            gradients = {param: gradient for _, param, gradient in self.each_parameter()}
            for param in gradients:
                if param.dtype not in _DTYPES:
                    raise TypeError(
                        f"Fused optimizer's parameters must be either float32 or float16, not {param.dtype}"
                    )
                if param.device.type != "npu":
                    raise RuntimeError(f"Fused optimizer's parameters must be on the npu, not on {param.device}")
            self._gradients = gradients
        return self._gradients

    def _flat(self) -> tuple[list[Tensor | None], list[Tensor | None]]:
        """Only a script that asks for the flat tensors pays for them."""
        if not self._gradients:
            return [None, None], [None, None]
        if self._combined is None:
            by_dtype = [[param for param in self._gradients if param.dtype is dtype] for dtype in _DTYPES]
            gradients = [[self._gradients[param] for param in params] for params in by_dtype]
            self._combined = [*map(npu_combine_tensors, by_dtype)], [*map(npu_combine_tensors, gradients)]
        return self._combined


def total_norm(tensors: list[Tensor], order: float = 2) -> Tensor:
    """It is worked out in float32, where the squares of float16 do not overflow."""
    norms = [torch.linalg.vector_norm(tensor, order, dtype=torch.float32) for tensor in tensors]
    norm: Tensor = torch.linalg.vector_norm(torch.stack(norms), order)
    return norm


@torch.no_grad()
def clip(gradients: list[Tensor], max_norm: float, order: float = 2) -> Tensor:
    norm = total_norm(gradients, order)
    if (factor := max_norm / (norm + 1e-6)) < 1:
        for gradient in gradients:
            gradient.mul_(factor)
    return norm
