"""Operators whose CPU kernel lacks a dtype that the chip's has. They run in a wider dtype, and round once.

A row is here only if torch_npu hands the operator to CANN (op-plugin's op_plugin_functions.yaml), and CANN lists the
dtype (aclnn_*.cpp in ops-math, ops-nn and ops-cv). torch_npu runs any other operator on the CPU, with the CPU's limits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from npu_core.device.operators.checks import HALVES, require_chip
from npu_core.device.substitutes.definition import cpu_kernels, substitute, write
from npu_core.torch_compat.schemas import schema_of

aten = torch.ops.aten

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_POSITIONS = ("indices", "target", "targets", "input_lengths", "target_lengths")
"""Arguments that hold positions, and so keep their dtype when the values are widened."""


@dataclass(frozen=True)
class Widening:
    dtypes: tuple[torch.dtype, ...]
    widen: Callable[[Tensor], Tensor]
    narrow: Callable[[Tensor, torch.dtype], Tensor] = Tensor.to
    chips: tuple[str, ...] = ()
    """The families that take the dtypes, unless all do."""


def _as_float_bits(x: Tensor) -> Tensor:
    """For an operator that only moves elements and fills in zeros. A cast would round large integers."""
    return x.long().view(torch.float64)


def _from_float_bits(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.view(torch.int64).to(dtype)


_VALUES = {
    Widening(HALVES, Tensor.float): (
        "_cdist_forward",
        "_cdist_backward",
        "_ctc_loss",
        "_upsample_bicubic2d_aa",
        "_upsample_bicubic2d_aa_backward",
        "_upsample_bilinear2d_aa",
        "_upsample_bilinear2d_aa_backward",
        "avg_pool3d",
        "avg_pool3d_backward",
        "multilabel_margin_loss_forward",
    ),
    Widening((torch.float16,), Tensor.float): ("_pdist_forward", "linalg_qr", "rrelu_with_noise"),
    Widening(_INTEGERS, Tensor.double): ("frac", "histc"),
    Widening(_INTEGERS, _as_float_bits, _from_float_bits): ("max_unpool2d", "max_unpool3d"),
    Widening(_INTEGERS, _as_float_bits, _from_float_bits, chips=("Ascend950",)): ("im2col",),
    Widening((torch.bool,), Tensor.byte): (
        "abs",
        *(f"{mode}_pad{axes}d" for mode in ("reflection", "replication") for axes in (1, 2, 3)),
    ),
}
_INT32_INDICES = {
    "index": ("index_copy", "index_fill", "put", "take"),
    "target": ("nll_loss_forward", "nll_loss_backward", "nll_loss2d_forward", "nll_loss2d_backward"),
}


def register_widened() -> None:
    for widening, names in _VALUES.items():
        for overload in (overload for name in names for overload in cpu_kernels(name)):
            _widen_values(overload, widening)
    # `cdist` sends more than 25 rows to this composite, whose squares would overflow float16 or cancel.
    _widen_values(aten._euclidean_dist.default, Widening(HALVES, Tensor.float))
    for overload in cpu_kernels("_ctc_loss_backward"):
        substitute(overload, functools.partial(_ctc_loss_backward, overload), "log_probs", HALVES)
    substitute(aten.trace.default, lambda self: self.long().trace(), dtypes=[torch.bool])
    for argument, names in _INT32_INDICES.items():
        for overload in (overload for name in names for overload in cpu_kernels(name)):
            substitute(overload, functools.partial(_with_long_index, overload, argument), argument, [torch.int32])


def _widen_values(overload: Any, widening: Widening) -> None:
    first = schema_of(overload).arguments[0].name
    substitute(overload, functools.partial(_with_wide_values, overload, widening), first, widening.dtypes)


def _with_wide_values(overload: Any, widening: Widening, /, **arguments: Any) -> Any:
    schema = schema_of(overload)
    operator, first = schema.name.removeprefix("aten::"), schema.arguments[0].name
    dtype = arguments[first].dtype
    if widening.chips:
        require_chip(*widening.chips, what=f"{operator} for {dtype}")
    values = {name: x for name, x in arguments.items() if isinstance(x, Tensor) and name not in _POSITIONS}
    for name, x in values.items():
        if x.dtype != dtype:
            raise RuntimeError(f"{operator}: expected {name} to have the dtype of {first}, {dtype}, but got {x.dtype}")
    wide = {name: widening.widen(x) for name, x in values.items()}
    results = overload(**{**arguments, **wide})
    written = {
        id(wide[parameter.name]): write(values[parameter.name], widening.narrow(wide[parameter.name], dtype))
        for parameter in schema.arguments
        if parameter.alias_info and parameter.alias_info.is_write
    }

    def narrow(result: Tensor) -> Tensor:
        return written[id(result)] if id(result) in written else widening.narrow(result, dtype)

    return narrow(results) if isinstance(results, Tensor) else tuple(map(narrow, results))


def _with_long_index(overload: Any, name: str, /, **arguments: Any) -> Any:
    return overload(**{**arguments, name: arguments[name].long()})


def _ctc_loss_backward(overload: Any, /, *, grad: Tensor, log_probs: Tensor, **arguments: Any) -> Tensor:
    """The forward pass saved rounded logarithms, whose errors `exp` would magnify. So they are computed again."""
    del arguments["neg_log_likelihood"], arguments["log_alpha"]
    loss, log_alpha = aten._ctc_loss(log_probs.float(), **arguments)
    gradient: Tensor = overload(
        grad.float(), log_probs.float(), neg_log_likelihood=loss, log_alpha=log_alpha, **arguments
    )
    return gradient.to(log_probs.dtype)
