"""The fused optimizers whose formulas are torch's. They take fewer arguments."""

# mypy: disable-error-code="misc"

from __future__ import annotations

import inspect
from typing import Any

from torch import optim
from torch.optim.optimizer import ParamsT

from npu_core.device.torch_npu.optim.base import NpuFusedOptimizerBase


class _AsInTorch(NpuFusedOptimizerBase):
    def update(self) -> None:
        # torch wraps each class's `step` to run the hooks, which have run for ours already.
        step: Any = super(NpuFusedOptimizerBase, self).step
        inspect.unwrap(step.__func__)(self)


class NpuFusedSGD(_AsInTorch, optim.SGD):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay, nesterov=nesterov
        )


class NpuFusedAdam(_AsInTorch, optim.Adam):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad)


class NpuFusedAdamW(_AsInTorch, optim.AdamW):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad)


class NpuFusedAdadelta(_AsInTorch, optim.Adadelta):
    def __init__(
        self, params: ParamsT, lr: float = 1.0, rho: float = 0.9, eps: float = 1e-6, weight_decay: float = 0
    ) -> None:
        super().__init__(params, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay)


class NpuFusedRMSprop(_AsInTorch, optim.RMSprop):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum, centered=centered
        )
