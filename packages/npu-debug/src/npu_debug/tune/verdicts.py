"""Decides whether a run has solved the same problem as the reference run, with the same results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu_core.diagnostics import Diagnostic
from npu_debug.tune.records import Launch, Output, Request, Run, Values

_LEAST_TOLERANCE = 2.0**-13
"""About 1,000 steps of float32. The rounding errors of a sum of n terms grow as sqrt(n), so it covers a million."""
_STEPS = 4
"""Narrower floats are summed in float32, and differ by the few times that a result is rounded to them."""
_MOST_TOLERANCE = 0.125
"""One step of an 8-bit float. Four would pass nearly anything."""
_LOOSER_TOLERANCES = (0.004, 0.03)
"""About those of float16 and bfloat16."""
_ELEMENTS_AT_ONCE = 1 << 22


def objection(run: Run, reference: Run, request: Request) -> Diagnostic | None:
    """Why `run` cannot take the place of `reference`."""
    if run.failure is not None:
        return run.failure
    results, expected = run.results, reference.results
    if len(results) != len(expected):
        if run.last_refusal is not None and reference.last_refusal is None:
            return run.last_refusal
        message = (
            f"the number of results that its kernels give is {len(results)}, and the baseline's is {len(expected)}"
        )
        return Diagnostic("OTHER_PROBLEM", message, location=next((one.location for one in results), None))
    pairs = list(zip(results, expected, strict=True))
    if found := _first(_other_size(*pair) for pair in pairs) or _other_inputs(run, reference):
        return found
    if found := _first(_other_values(*pair, request.tolerance) for pair in pairs):
        return replace(found, hint=_likely_cause(run, reference, pairs))
    return None if request.allow_fewer_bytes else _fewer_bytes(run, reference)


def _first(objections: Iterable[Diagnostic | None]) -> Diagnostic | None:
    return next(filter(None, objections), None)


def _likely_cause(run: Run, reference: Run, pairs: Sequence[tuple[Output, Output]]) -> str:
    if _fewer_bytes(run, reference):
        return "it touches fewer bytes of its tensors than the baseline, as when a tail is dropped"
    if _fewer_bytes(reference, run):
        return "it touches more bytes of its tensors than the baseline, so it may be the baseline that drops a tail"
    for tolerance in _LOOSER_TOLERANCES:
        if not _first(_other_values(*pair, tolerance) for pair in pairs):
            return f"if the kernel rounds to a narrower dtype on the way, pass `--tolerance {tolerance}`"
    return ""


def _fewer_bytes(run: Run, reference: Run) -> Diagnostic | None:
    """Finds a dropped tail that the values hide, as when it is lost in rounding or does not hold a row's maximum."""
    if len(run.launches) != len(reference.launches):
        return None
    for launch, expected in zip(run.launches.values(), reference.launches.values(), strict=True):
        touched, needed = launch.cost.touched_bytes, expected.cost.touched_bytes
        if launch.input_sizes == expected.input_sizes and touched < needed - _intermediate_bytes(expected):
            return Diagnostic(
                "RESULT_CHANGED",
                f"`{launch.kernel}` touches {touched:,} bytes of its tensors and the baseline {needed:,},"
                " so it leaves a part out",
                hint="if that part is padding, pass `--allow-fewer-bytes`",
                location=launch.location,
            )
    return None


def _intermediate_bytes(launch: Launch) -> int:
    """The most that a launch can read and write of tensors that are not results. Another may need less of them."""
    return 2 * sum(one.values.array.nbytes for one in launch.outputs if not one.is_result or one.summed is not None)


def _comparable(result: Output, expected: Output) -> tuple[Values, Values]:
    """Partial sums, one for each core or each split, are compared after the script has added them up."""
    if result.values.array.size != expected.values.array.size and result.summed and expected.summed:
        return result.summed, expected.summed
    return result.values, expected.values


def _other_size(result: Output, expected: Output) -> Diagnostic | None:
    """Shapes may differ, since a script can view one tensor as rows of any length."""
    new, old = _comparable(result, expected)
    if (new.dtype, new.array.size) == (old.dtype, old.array.size):
        return None
    forms = [f"{values.dtype} {list(values.array.shape)}" for values in (new, old)]
    message = f"`{result.name}` of `{result.kernel}` is {forms[0]}, and the baseline's is {forms[1]}"
    return Diagnostic("OTHER_PROBLEM", message, location=result.location)


def _other_inputs(run: Run, reference: Run) -> Diagnostic | None:
    """Only the largest input stands for the problem: masks and tables of offsets may follow the tile's size."""
    new, old = (
        max((size for launch in one.launches.values() for size in launch.input_sizes), default=0)
        for one in (run, reference)
    )
    if new == old:
        return None
    place = next((launch.location for launch in run.launches.values() if new in launch.input_sizes), None)
    message = f"its largest input has {new:,} elements, and the baseline's has {old:,}"
    return Diagnostic("OTHER_PROBLEM", message, location=place)


def _other_values(result: Output, expected: Output, tolerance: float | None) -> Diagnostic | None:
    new, old = _comparable(result, expected)
    if tolerance is None:
        tolerance = min(max(_STEPS * old.epsilon, _LEAST_TOLERANCE), _MOST_TOLERANCE)
    got, wanted = new.array.reshape(-1), old.array.reshape(-1)
    wrong = _mismatches(got, wanted, tolerance) if old.epsilon else got != wanted
    if not wrong.any():
        return None
    first = int(wrong.argmax())
    index = [int(number) for number in np.unravel_index(first, old.array.shape)]
    return Diagnostic(
        "RESULT_CHANGED",
        f"{int(wrong.sum()):,} of {wrong.size:,} elements of `{result.name}` of `{result.kernel}` differ."
        f" The first is {index}: {got[first]!s}, where the baseline has {wanted[first]!s}",
        location=result.location,
    )


def _mismatches(got: NDArray[Any], wanted: NDArray[Any], tolerance: float) -> NDArray[np.bool_]:
    """The error of a sum follows the size of its terms, however near to zero they cancel.

    So each element may be off by a share of its own size plus that of a typical element. The median stands for the
    typical one, because a few huge values, such as those of a mask, would make a mean pass anything.
    """
    wrong = got != wanted
    if not wrong.any():
        return wrong  # type: ignore[no-any-return]
    sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
    typical = float(np.quantile(sizes, 0.5, method="lower")) if sizes.size else 0.0
    for start in range(0, got.size, _ELEMENTS_AT_ONCE):
        part = slice(start, start + _ELEMENTS_AT_ONCE)
        new, old = got[part].astype(np.float64), wanted[part].astype(np.float64)
        wrong[part] = ~np.isclose(new, old, tolerance, tolerance * typical, equal_nan=True)
    return wrong  # type: ignore[no-any-return]
