"""Whether a port's results are those of the original, as closely as their dtypes allow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from npu_tilelang_migrate.migrate.verify import values
from npu_tilelang_migrate.migrate.verify.plan import Case

_TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
"""By the coarsest dtype in a case. Each is relative to an element's size plus the median size of its tensor."""
_TF32 = 2e-3
"""A real GPU multiplies float32 matrices with ten bits of mantissa."""
_NEIGHBOURS = 64
"""One 8-bit float in this many may be the next one. A value near a tie rounds either way after any change in its last
bits, while a wrong rounding mode moves every other element."""


def coarsest_dtype(case: Case) -> torch.dtype:
    dtypes = {tensor.dtype for tensor in values.tensors_in(case.outputs)} & _TOLERANCES.keys()
    return max(dtypes, key=lambda dtype: _TOLERANCES[dtype], default=torch.float32)


def typical_size(expected: torch.Tensor) -> float:
    if not values.as_numbers(expected).is_floating_point():
        return 0.0
    sizes = expected.double()[values.is_written(expected)].abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return float(sizes.median()) if sizes.numel() else 0.0


def results_of(case: Case) -> dict[int, tuple[torch.Tensor, torch.Tensor]]:
    """By position, each tensor that the original returned or changed, and which of its elements it wrote."""
    _, args, kwargs = case.calls[-1]
    given = [*args, *kwargs.values()]
    before = [None] * (len(case.outputs) - len(given)) + given
    found: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
    for position, (after, old) in enumerate(zip(case.outputs, before, strict=True)):
        if after is not None:
            written = values.is_written(after) if old is None else _bits(after) != _bits(old)
            found |= {position: (after, written)} if written.any() else {}
    return found


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.itemsize])


def why_vacuous(case: Case, reads_tensors: bool = True) -> str:
    """Why a wrong port could pass a comparison with the original's results, if one could.

    A kernel that only fills or masks a tensor writes one value by design. Where it does so is then what is compared.
    """
    found = results_of(case).values()
    results = [values.as_numbers(tensor).double()[written] for tensor, written in found]
    if not results:
        return "the original writes nothing for the inputs that were tried"
    if any(result.isnan().sum() * 3 > result.numel() for result in results):
        return "the original gives NaN for the inputs that were tried"
    is_mask = all(not written.all() for _, written in found)
    if is_mask or not reads_tensors:
        return ""
    if not any(result.isfinite().any() for result in results):
        return "the original gives no finite number for the inputs that were tried"
    is_constant = all(bool((result == result[0]).all()) for result in results)
    if is_constant and not any(len(result) == 1 and result[0] for result in results):
        return "the original gives the same number in all elements for the inputs that were tried"
    return ""


def only_zeros(cases: Sequence[Case]) -> list[int]:
    """The positions of the results that have nothing but zeros in all these cases, and so were hardly checked."""
    results = [pair for case in cases for pair in results_of(case).items()]
    others = {at for at, (tensor, written) in results if values.as_numbers(tensor).double()[written].any()}
    return sorted({at for at, _ in results} - others)


def is_unstable(case: Case, outputs: list[Any], share: float) -> bool:
    """Whether over that share of a float result is different in `outputs`, which come from nearly the same inputs."""
    tolerance = _TOLERANCES[coarsest_dtype(case)]
    pairs = ((outputs[at], tensor) for at, (tensor, _) in results_of(case).items() if tensor.dtype in _TOLERANCES)
    return any(_wrong_elements(got, expected, tolerance).sum() > share * expected.numel() for got, expected in pairs)


def compare(case: Case, outputs: list[Any], uses_tf32: bool) -> tuple[float, str]:
    """The largest difference, and what is wrong if anything is."""
    worst = 0.0
    if [output is None for output in outputs] != [output is None for output in case.outputs]:
        return worst, "returns other things than the original"
    tolerance = max(_TOLERANCES[coarsest_dtype(case)], _TF32 if uses_tf32 else 0.0)
    for position, (got, expected) in enumerate(zip(outputs, case.outputs, strict=True)):
        if expected is None:
            continue
        if got.shape != expected.shape:
            return worst, f"gives the shape {list(got.shape)}, and the original {list(expected.shape)}"
        if got.dtype != expected.dtype and (got.dtype, expected.dtype) != (torch.float16, torch.bfloat16):
            return worst, f"gives {got.dtype}, and the original {expected.dtype}"
        if not expected.numel():
            continue
        got, expected = values.as_numbers(got), values.as_numbers(expected)
        ours, theirs, wrong = got.double(), expected.double(), _wrong_elements(got, expected, tolerance)
        worst = max(worst, float((ours - theirs).nan_to_num(0.0, 0.0, 0.0).abs().max()))
        if wrong.any():
            at = tuple(wrong.nonzero()[0].tolist())
            count = f"{int(wrong.sum())} of {wrong.numel()} elements of result {position}"
            return (
                worst,
                f"differs in {count}: at {list(at)} it gives {ours[at]:.6g}, and the original {theirs[at]:.6g}",
            )
    return worst, ""


def _wrong_elements(got: torch.Tensor, expected: torch.Tensor, tolerance: float) -> torch.Tensor:
    if not expected.is_floating_point():
        return got != expected
    # The smallest step of the result's own dtype is no error either.
    step = torch.finfo(got.dtype).tiny * torch.finfo(got.dtype).eps if got.itemsize > 1 else 0.0
    margin = tolerance * typical_size(expected) + step
    wrong = ~torch.isclose(got.double(), expected.double(), tolerance, margin, equal_nan=True)
    if got.itemsize == 1 and wrong.sum() * _NEIGHBOURS <= wrong.numel():
        is_next = (got.view(torch.uint8).int() - expected.view(torch.uint8).int()).abs() == 1
        wrong &= ~(is_next & got.double().isfinite() & expected.double().isfinite())
    return wrong
