"""The steps of `nn.SyncBatchNorm` between its collectives, for which torch has no CPU kernel. They work in float32."""

from __future__ import annotations

import torch
from torch import Tensor

from npu_core.device.substitutes.definition import substitute, write


def register_sync_batch_norm() -> None:
    aten = torch.ops.aten
    substitute(aten.batch_norm_stats.default, _local_statistics, "input")
    substitute(aten.batch_norm_gather_stats_with_counts.default, _global_statistics, "input")
    substitute(aten.batch_norm_elemt.default, _normalize, "input")
    substitute(aten.batch_norm_elemt.out, _normalize, "input")
    substitute(aten.batch_norm_backward_reduce.default, _local_sums, "input")
    substitute(aten.batch_norm_backward_elemt.default, _input_gradient, "input")


def _channels_last(x: Tensor) -> Tensor:
    """In float32, and with the channels on the axis along which a vector broadcasts."""
    return x.float().movedim(1, -1)


def _rows(x: Tensor) -> Tensor:
    return _channels_last(x).flatten(0, -2)


def _like_input(result: Tensor, input: Tensor) -> Tensor:
    return result.movedim(-1, 1).to(input.dtype).contiguous()


def _statistics_dtype(input: Tensor, mean: Tensor) -> torch.dtype:
    """torch_npu's rule (BatchNormBackwardReduceKernelNpuOpApi.cpp)."""
    return torch.float16 if input.dtype == mean.dtype == torch.float16 else torch.float32


def _local_statistics(input: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_rows(input), 0, correction=0)
    return mean, (variance + eps).rsqrt()


def _global_statistics(
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """`mean`, `invstd` and `counts` have a row for each rank. A rank with no samples has zeros in all three."""
    present = counts.flatten() > 0
    means, variances = mean[present].double(), invstd[present].double() ** -2 - eps
    total = counts.double().sum()
    shares = counts.flatten()[present].double() / total
    global_mean = shares @ means
    variance = shares @ (variances + (means - global_mean) ** 2)
    for running, latest in ((running_mean, global_mean), (running_var, variance * total / (total - 1))):
        if running is not None:
            running.copy_(running.double().lerp(latest, momentum))
    dtype = _statistics_dtype(input, mean)
    return global_mean.to(dtype), (variance + eps).rsqrt().to(dtype)


def _normalize(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    invstd: Tensor,
    eps: float,
    out: Tensor | None = None,
) -> Tensor:
    result = (_channels_last(input) - mean) * invstd
    result = result if weight is None else result * weight
    return write(out, _like_input(result if bias is None else result + bias, input))


def _local_sums(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    input_g: bool,
    weight_g: bool,
    bias_g: bool,
) -> tuple[Tensor | None, ...]:
    """The two sums that the ranks share, and the gradients of the weight and the bias."""
    gradient = _rows(grad_out)
    sum_dy, sum_dy_xmu = gradient.sum(0), (gradient * (_rows(input) - mean)).sum(0)
    results = ((sum_dy, input_g), (sum_dy_xmu, input_g), (sum_dy_xmu * invstd, weight_g), (sum_dy, bias_g))
    return tuple(x.to(_statistics_dtype(input, mean), copy=True) if is_wanted else None for x, is_wanted in results)


def _input_gradient(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    sum_dy: Tensor,
    sum_dy_xmu: Tensor,
    count: Tensor,
) -> Tensor:
    through_variance = (_channels_last(input) - mean) * invstd.float() ** 2 * sum_dy_xmu
    result = (_channels_last(grad_out) - (sum_dy + through_variance) / count.sum()) * invstd
    return _like_input(result if weight is None else result * weight, input)
