"""The fused optimizers that torch lacks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from npu_core.device.torch_npu.optim.base import Group, NpuFusedOptimizerBase, clip, total_norm

_LAMB_MOST_NORM = 10
_AFTER_WARMUP: dict[str, Callable[[float, float], float]] = {
    "warmup_constant": lambda done, warmup: 1.0,
    "warmup_cosine": lambda done, warmup: (1 + math.cos(math.pi * done)) / 2,
    "warmup_linear": lambda done, warmup: max((1 - done) / (1 - warmup), 0.0),
    "warmup_poly": lambda done, warmup: math.sqrt(max(1 - done, 0.0)),
}
"""BERT's schedules: the share of the learning rate, from the shares of the steps that are done and that warm up."""


def _check(defaults: Group, positive: Iterable[str], fractions: Iterable[float] = ()) -> Group:
    for name in positive:
        if defaults[name] < 0:
            raise ValueError(f"Invalid {name}: {defaults[name]}")
    for fraction in fractions:
        if not 0 <= fraction < 1:
            raise ValueError(f"Invalid beta: {fraction}")
    return defaults


def _moments(state: dict[str, Any], gradient: Tensor, first: float, second: float) -> tuple[Tensor, Tensor]:
    """Count a step, and give Adam's running means of the gradient and of its square, with their bias."""
    if not state:
        state.update(step=0, exp_avg=torch.zeros_like(gradient), exp_avg_sq=torch.zeros_like(gradient))
    state["step"] += 1
    return state["exp_avg"].lerp_(gradient, 1 - first), state["exp_avg_sq"].mul_(second).addcmul_(
        gradient, gradient, value=1 - second
    )


class NpuFusedLamb(NpuFusedOptimizerBase):
    """Adam without the correction of bias, whose step for each tensor is scaled to that tensor's norm."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        adam: bool = False,
        use_global_grad_norm: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, _check(defaults, ("lr", "eps"), betas))
        self.adam, self.use_global_grad_norm = adam, use_global_grad_norm

    def update(self) -> None:
        gradients = [gradient for _, _, gradient in self.each_parameter()]
        divisor = total_norm(gradients).clamp(min=1) if gradients and self.use_global_grad_norm else 1
        for group, param, gradient in self.each_parameter():
            mean, square = _moments(self.state[param], gradient / divisor, *group["betas"])
            direction = mean / (square.sqrt() + group["eps"]) + group["weight_decay"] * param
            if not self.adam:
                own, step = total_norm([param]).clamp(max=_LAMB_MOST_NORM), total_norm([direction])
                direction *= torch.where((own == 0) | (step == 0), 1, own / step)
            param.sub_(direction, alpha=group["lr"])


class NpuFusedAdamP(NpuFusedOptimizerBase):
    """AdamW, whose step leaves out the part that would only grow a weight to whose scale the loss is blind."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        delta: float = 0.1,
        wd_ratio: float = 0.1,
        nesterov: bool = False,
    ) -> None:
        projection = {"delta": delta, "wd_ratio": wd_ratio, "nesterov": nesterov}
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay} | projection)

    def update(self) -> None:
        for group, param, gradient in self.each_parameter():
            first, second = group["betas"]
            mean, square = _moments(self.state[param], gradient, first, second)
            step, decay = self.state[param]["step"], max(group["weight_decay"], 0)
            ahead = mean.lerp(gradient, 1 - first) if group["nesterov"] else mean
            direction = ahead / (square.sqrt() / math.sqrt(1 - second**step) + group["eps"])
            if (units := _scale_invariant_rows(param, gradient, group)) is not None:
                along = (units * direction.reshape(units.shape)).sum(1, keepdim=True) * units
                direction, decay = direction - along.view(param.shape), decay * group["wd_ratio"]
            param.mul_(1 - group["lr"] * decay).sub_(direction, alpha=group["lr"] / (1 - first**step))


def _scale_invariant_rows(param: Tensor, gradient: Tensor, group: Group) -> Tensor | None:
    """The unit vectors of a weight's channels, or else of all of it, if the gradient is nearly orthogonal to each."""
    for count in (len(param), 1) if param.ndim > 1 else ():
        units, gradients = (
            rows / (torch.linalg.vector_norm(rows, dim=1, keepdim=True) + group["eps"])
            for rows in (param.reshape(count, -1), gradient.reshape(count, -1))
        )
        if (units * gradients).sum(1).abs().max() < group["delta"] / math.sqrt(units.shape[1]):
            return torch.as_tensor(units)
    return None


class NpuFusedBertAdam(NpuFusedOptimizerBase):
    """AdamW without the correction of bias, with clipping and a schedule of its own."""

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        warmup: float = -1,
        t_total: int = -1,
        schedule: str = "warmup_linear",
        b1: float = 0.9,
        b2: float = 0.999,
        e: float = 1e-6,
        weight_decay: float = 0.01,
        max_grad_norm: float = 1.0,
    ) -> None:
        if schedule not in _AFTER_WARMUP or not (warmup == -1 or 0 <= warmup < 1):
            raise ValueError(f"Invalid schedule {schedule!r} or warmup {warmup}")
        defaults = {"lr": lr, "schedule": schedule, "warmup": warmup, "t_total": t_total, "b1": b1, "b2": b2, "e": e}
        defaults |= {"weight_decay": weight_decay, "max_grad_norm": max_grad_norm}
        super().__init__(params, _check(defaults, ("lr", "e"), (b1, b2)))
        self.max_grad_norm = max_grad_norm

    def update(self) -> None:
        if self.max_grad_norm > 0:
            # torch_npu clips each flat tensor by itself: there is one for each group and dtype.
            flat: dict[tuple[int, torch.dtype], list[Tensor]] = {}
            for group, _, gradient in self.each_parameter():
                flat.setdefault((id(group), gradient.dtype), []).append(gradient)
            for gradients in flat.values():
                clip(gradients, self.max_grad_norm)
        for group, param, gradient in self.each_parameter():
            mean, square = _moments(self.state[param], gradient, group["b1"], group["b2"])
            direction = mean / (square.sqrt() + group["e"]) + max(group["weight_decay"], 0) * param
            param.sub_(direction, alpha=group["lr"] * _scheduled_share(group, self.state[param]["step"] - 1))


def _scheduled_share(group: Group, earlier_steps: int) -> float:
    if group["t_total"] == -1:
        return 1.0
    done, warmup = earlier_steps / group["t_total"], group["warmup"]
    return float(done / warmup if done < warmup else _AFTER_WARMUP[group["schedule"]](done, warmup))


class NpuFusedRMSpropTF(NpuFusedOptimizerBase):
    """RMSprop as TensorFlow has it: the mean square starts at one, and `eps` is under the root."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.9,
        eps: float = 1e-10,
        weight_decay: float = 0,
        momentum: float = 0.0,
        centered: bool = False,
        decoupled_decay: bool = False,
        lr_in_momentum: bool = True,
    ) -> None:
        numbers = {"lr": lr, "momentum": momentum, "alpha": alpha, "eps": eps, "weight_decay": weight_decay}
        switches = {"centered": centered, "decoupled_decay": decoupled_decay, "lr_in_momentum": lr_in_momentum}
        super().__init__(params, _check(numbers | switches, numbers))

    def update(self) -> None:
        for group, param, gradient in self.each_parameter():
            state, share = self.state[param], 1 - group["alpha"]
            if not state:
                state.update(step=0, square_avg=torch.ones_like(param))
            state["step"] += 1
            if group["decoupled_decay"]:
                param.mul_(1 - group["weight_decay"])
            else:
                gradient = gradient.add(param, alpha=group["weight_decay"])
            variance = state["square_avg"].lerp_(gradient.square(), share)
            if group["centered"]:
                variance = variance - _zeros(state, "grad_avg", param).lerp_(gradient, share).square()
            direction, rate = gradient / (variance + group["eps"]).sqrt(), group["lr"]
            if group["momentum"] > 0:
                inner, rate = (rate, 1) if group["lr_in_momentum"] else (1, rate)
                direction = _zeros(state, "momentum_buffer", param).mul_(group["momentum"]).add_(direction, alpha=inner)
            param.sub_(direction, alpha=rate)


def _zeros(state: dict[str, Tensor], name: str, like: Tensor) -> Tensor:
    """An entry of a state, which starts as zeros."""
    if name not in state:
        state[name] = torch.zeros_like(like)
    return state[name]
