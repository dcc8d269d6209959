"""Finds the instruction that made the first NaN or infinity of a launch's outputs, and puts it into words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from npu_core import ir
from npu_core.base.tensor_memory import span_in_bytes
from npu_debug.debugger.build import DebugBuild
from npu_debug.debugger.errors import NonFiniteError
from npu_debug.debugger.nan_probes import Check, Feeds, Format, Role
from npu_debug.debugger.watch import Bytes, Position, Result, Watch

_FROM_INFINITIES = 1 << 62
"""`kFromInfinities` of `native/non_finite.h`."""
_DTYPES = {Format.F16: torch.float16, Format.BF16: torch.bfloat16, Format.F32: torch.float32}
_INTEGERS = {2: torch.int16, 4: torch.int32}

_OVERFLOW = "the result is too large for its dtype: scale the values down, or compute in a wider dtype"
_DIVISION = "check the divisor, or add an epsilon to it"
_DOMAIN = "clamp the operand to where the function is defined"
_HINTS = {
    "exp": "subtract the row's maximum first, or compute in a wider dtype",
    **dict.fromkeys(("div", "recip", "rem", "rsqrt"), _DIVISION),
    **dict.fromkeys(("log", "ln", "sqrt"), _DOMAIN),
}
_MASKED = "if a whole row can be masked, give it a finite maximum, or mask with a large finite number"


@dataclass(frozen=True)
class Found:
    error: NonFiniteError
    position: Position
    is_from_infinities: bool
    """Whether it is a NaN that was made out of infinities of an input or a constant, and not out of finite values."""


def has_non_finite(tensor: torch.Tensor) -> bool:
    """Whether an output has a NaN or an infinity. Poison does not count: it says that nothing was written."""
    if tensor.dtype not in _DTYPES.values():
        return False
    values = tensor.detach().cpu()
    return bool((~values.isfinite() & (values.view(_INTEGERS[values.itemsize]) != -1)).any())


def find_origin(build: DebugBuild, args: Sequence[Any], outputs: Sequence[int]) -> Found | None:
    """`outputs` are positions in `args`. One run follows all values, and a second looks at the instruction at fault."""
    with Watch(build, args) as watch:
        if watch.run() is not None:
            return None
        tensors = {position: watch.args[position] for position in outputs}
        firsts = {at: watch.first_origin(t.data_ptr(), t.data_ptr() + span_in_bytes(t)) for at, t in tensors.items()}
    position = min(firsts, key=lambda at: firsts[at].origin)
    if not (first := firsts[position]).address:
        return None
    name, output = build.kernel.params[position].name, tensors[position]
    index = _index_at(output, (first.address - output.data_ptr()) // output.itemsize)
    reached = f"{name}{list(index)}" if index else name

    with Watch(build, args, first.origin) as watch:
        watch.run()
        core, result, sources = watch.culprit()
        check = build.nan_probes.checks[result.check]
        described = (_describe(role, values, result) for role, values in zip(check.sources, sources, strict=True))
        operands = tuple(filter(None, described))
    is_from_infinities = bool(first.origin & _FROM_INFINITIES)
    error = NonFiniteError(
        f"in kernel `{build.kernel.name}` on {core.label}, `{check.op}` makes {_result(check, result)}"
        + (f" out of {' and '.join(operands)}" if operands else "")
        + f". It reaches the output {reached} as {_number(output[index].item())}",
        hint=_MASKED if is_from_infinities else _HINTS.get(check.op.removeprefix("vf_"), _OVERFLOW),
        location=check.location or build.kernel.location,
    )
    error.op, error.core, error.operands = check.op, core.label, operands
    return Found(error, core, is_from_infinities)


def _index_at(tensor: torch.Tensor, offset: int) -> tuple[int, ...]:
    index = [0] * tensor.dim()
    for axis in sorted(range(tensor.dim()), key=tensor.stride, reverse=True):
        if tensor.shape[axis] > 1 and tensor.stride(axis):
            index[axis] = min(offset // tensor.stride(axis), tensor.shape[axis] - 1)
            offset -= index[axis] * tensor.stride(axis)
    return tuple(index)


def _number(value: float) -> str:
    return "NaN" if value != value else f"{value:.6g}"


def _result(check: Check, result: Result) -> str:
    dtype = _DTYPES[Format(result.format)]
    value = (
        torch.tensor([result.bits], dtype=torch.int64, device="cpu").to(_INTEGERS[dtype.itemsize]).view(dtype).item()
    )
    if not check.results:
        return _number(value)
    target = check.results[0]
    kind = str(target.value.dtype.to_torch()).removeprefix("torch.")
    return f"the {kind} {_number(value)}" + (
        f" at {_place(target, result.row, result.col)}" if _has_axes(target) else ""
    )


def _has_axes(role: Role) -> bool:
    is_element = isinstance(role.value, ir.View) and role.value.dims == (ir.UNIT, ir.UNIT)
    return not isinstance(role.value, ir.Expr) and not is_element


def _place(role: Role, row: object, col: object) -> str:
    return f"{role.label}[{col}]" if isinstance(role.value, ir.Register) else f"{role.label}[{row}, {col}]"


def _describe(role: Role, source: Bytes, result: Result) -> str:
    """The elements of a source that feed the result, in words."""
    if role.format not in _DTYPES or not source.size:
        return ""
    values = source.copy().view(_DTYPES[role.format]).view(-1, source.cols)
    rows, cols = values.shape
    row: int | slice = result.row % rows
    col: int | slice = result.col % cols
    match role.feeds:
        case Feeds.TRANSPOSED:
            row, col = result.col, result.row
        case Feeds.LANES:
            col = result.col * _DTYPES[Format(result.format)].itemsize // values.itemsize
        case Feeds.ROW if cols > 1:
            col = slice(None)
        case Feeds.COLUMN if rows > 1:
            row = slice(None)
        case Feeds.ALL | Feeds.MOVED if values.numel() > 1:
            row = col = slice(None)
    part = values[row, col].float()
    label = (
        _place(role, *(":" if isinstance(at, slice) else at for at in (row, col))) if _has_axes(role) else role.label
    )
    if part.numel() > 1:
        return f"{label} (from {_number(part.min().item())} to {_number(part.max().item())})"
    return f"{label} = {_number(part.item())}" if label else _number(part.item())
