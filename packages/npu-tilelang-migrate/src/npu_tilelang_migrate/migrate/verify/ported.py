"""Runs the port on the cases of the original, under the sanitizer, and gives the verdicts."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from npu_core import npuir, plugins
from npu_core.diagnostics import Diagnostic, Related, Severity
from npu_tilelang_migrate.migrate.port import KernelPort
from npu_tilelang_migrate.migrate.verify import scripts
from npu_tilelang_migrate.migrate.verify.plan import Case, Plan, Recording, Verdict
from npu_tilelang_migrate.migrate.writing.selftest import SAVED_SUFFIX, SAVED_VERSION
from npu_tilelang_migrate.runtime.compiled import JITKernel

TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
"""By the coarsest dtype in a case. Each is relative to an element's size plus the median size of its tensor."""
_TF32 = 2e-3
"""A real GPU multiplies float32 matrices with ten bits of mantissa."""
_MOST_SAVED = 1 << 20


@dataclass
class _Tally:
    origins: list[str] = field(default_factory=list)
    worst: float = 0.0
    failure: Diagnostic | None = None
    built: JITKernel | None = None


def judge(plan: Plan, recording: Recording) -> dict[int, Verdict]:
    tallies = {kernel.location.line: _Tally() for kernel in plan.kernels}
    with scripts.as_script(plan.port) as module:
        failures = scripts.define(module, plan.port)
        for case in recording.cases:
            if plan.to_float16:
                case = replace(case, calls=_as_float16(case.calls))
            outputs, error = None, None
            with _launches() as launched:
                try:
                    outputs = scripts.play(vars(module)[case.entry], case.calls, "npu", target="npuir")
                except Exception as caught:
                    error = caught
            named = [kernel for kernel in plan.kernels if kernel.name == case.entry]
            owners = [(kernel, built) for built in launched for kernel in named if _is_of(kernel, built)]
            if isinstance(error, NotImplementedError) and "not ported" in str(error):
                continue
            multiplies = "simulator" not in recording.reference and any(_multiplies(built) for built in launched)
            worst, fault = (
                (0.0, failures.get(case.entry) or f"fails: {scripts.describe(error)}")
                if error
                else _compare(case, outputs or [], multiplies)
            )
            for kernel, built in owners or [(kernel, None) for kernel in named if fault]:  # type: ignore[misc]
                tally = tallies[kernel.location.line]
                tally.origins.append(case.origin)
                tally.worst, tally.built = max(tally.worst, worst), tally.built or built
                if fault and tally.failure is None:
                    tally.failure = _failure(kernel, case, fault, error)
    if plan.saves and recording.cases:
        _save(
            plan,
            [replace(case, calls=_as_float16(case.calls)) if plan.to_float16 else case for case in recording.cases],
        )
    return {kernel.location.line: _verdict(kernel, tallies[kernel.location.line], recording) for kernel in plan.kernels}


def _is_of(kernel: KernelPort, built: JITKernel) -> bool:
    place = built.model.location
    return place is not None and any(place.line in lines for lines in kernel.lines)


def _multiplies(built: JITKernel) -> bool:
    return "matmul" in built.get_kernel_source()


@contextlib.contextmanager
def _launches() -> Iterator[list[JITKernel]]:
    """Which kernels are launched: one public function may hold several."""
    launched: list[JITKernel] = []
    call = JITKernel.__call__

    def noting(self: JITKernel, *args: Any, **kwargs: Any) -> Any:
        launched.append(self)
        return call(self, *args, **kwargs)

    JITKernel.__call__ = noting  # type: ignore[method-assign]
    try:
        yield launched
    finally:
        JITKernel.__call__ = call  # type: ignore[method-assign]


def _as_float16(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_float16(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_float16(item) for key, item in value.items()}
    if isinstance(value, torch.Tensor):
        return value.half() if value.dtype is torch.bfloat16 else value
    return (
        torch.float16
        if value is torch.bfloat16
        else "float16"
        if isinstance(value, str) and value == "bfloat16"
        else value
    )


def _coarsest(case: Case) -> torch.dtype:
    dtypes = {tensor.dtype for tensor in scripts.tensors_in(case.outputs)} & TOLERANCES.keys()
    return max(dtypes, key=lambda dtype: TOLERANCES[dtype], default=torch.float32)


def _typical(expected: torch.Tensor) -> float:
    sizes = expected.double()[expected != scripts.unwritten(expected.dtype)].abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return float(sizes.median()) if sizes.numel() and expected.is_floating_point() else 0.0


def _compare(case: Case, outputs: list[Any], multiplies: bool) -> tuple[float, str]:
    """The largest difference, and what is wrong if anything is."""
    worst = 0.0
    if [output is None for output in outputs] != [output is None for output in case.outputs]:
        return worst, "returns other things than the original"
    for position, (got, expected) in enumerate(zip(outputs, case.outputs, strict=True)):
        if expected is None or not expected.numel():
            continue
        if got.shape != expected.shape:
            return worst, f"gives the shape {list(got.shape)}, and the original {list(expected.shape)}"
        tolerance = max(TOLERANCES[_coarsest(case)], _TF32 * multiplies) * expected.is_floating_point()
        # The smallest step of the result's own dtype is no error either.
        step = torch.finfo(got.dtype).tiny * torch.finfo(got.dtype).eps if got.is_floating_point() else 0
        ours, theirs = got.double(), expected.double()
        wrong = ~torch.isclose(ours, theirs, tolerance, tolerance * _typical(expected) + step, equal_nan=True)
        wrong |= False if expected.is_floating_point() else got != expected
        worst = max(worst, float((ours - theirs).nan_to_num(0.0, 0.0, 0.0).abs().max()))
        if wrong.any():
            at = tuple(wrong.nonzero()[0].tolist())
            count = f"{int(wrong.sum())} of {wrong.numel()} elements of result {position}"
            return (
                worst,
                f"differs in {count}: at {list(at)} it gives {ours[at]:.6g}, and the original {theirs[at]:.6g}",
            )
    return worst, ""


def _failure(kernel: KernelPort, case: Case, fault: str, error: Exception | None) -> Diagnostic:
    shapes = ", ".join(str(list(tensor.shape)) for tensor in scripts.tensors_in(case.calls))
    place = getattr(getattr(error, "diagnostic", None), "location", None)
    return Diagnostic(
        "PORT_DIFFERS",
        f"for {shapes} from {case.origin}, the port of `{kernel.name}` {fault}",
        hint="do not use this port. If the original has no race for these inputs, please report it",
        location=kernel.location,
        related=(Related("in the port", place),) if place else (),
    )


def _verdict(kernel: KernelPort, tally: _Tally, recording: Recording) -> Verdict:
    if tally.failure is not None:
        return Verdict("FAILED", [f"FAILED against {recording.reference}"], [tally.failure])
    if tally.built is None:
        reason = recording.obstacles.get(kernel.location.line) or "no call was found that reaches it"
        hint = "give sizes with --arg NAME=VALUE, or tensors with --inputs FILE"
        return Verdict(
            "UNVERIFIED",
            ["UNVERIFIED"],
            [Diagnostic("UNVERIFIED", f"`{kernel.name}` was not run: {reason}", hint=hint, location=kernel.location)],
        )
    counts = collections.Counter(tally.origins)
    verdict = Verdict("VERIFIED", [f"VERIFIED against {recording.reference}; largest difference {tally.worst:.3g}"])
    verdict.lines.append("inputs: " + ", ".join(f"{count} from {origin}" for origin, count in counts.items()))
    if not any(setting.variable == "NPU_SANITIZE" for setting in plugins.manager().collect("npu_settings")):
        verdict.lines.append("sanitizer: not installed; it comes with npu-toolkit[debug]")
    if npuir.is_installed():
        program = tally.built.program
        found = npuir.check(program.kernels[0], replace(program.options, extras={}))
        verdict.lines.append(f"vendor's compiler: {found}")
        if found.status == "rejected" and found.diagnostic is not None:
            verdict.findings.append(replace(found.diagnostic, severity=Severity.ERROR))
    return verdict


def _save(plan: Plan, cases: list[Case]) -> None:
    """The smallest case of each function, and all that are small."""
    sizes = {id(case): sum(tensor.numel() for tensor in scripts.tensors_in(case.outputs)) for case in cases}
    saved = []
    for case in cases:
        least = min(sizes[id(other)] for other in cases if other.entry == case.entry)
        if sizes[id(case)] <= max(least, _MOST_SAVED):
            _, args, kwargs = case.calls[-1]
            given = [*args, *kwargs.values()]
            before = [None] * (len(case.outputs) - len(given)) + given
            changed = {n: out for n, out in enumerate(case.outputs) if out is not None and not _is_same(out, before[n])}
            expected = {
                n: (
                    out,
                    out != scripts.unwritten(out.dtype),
                    (_coarsest(case) if out.is_floating_point() else out.dtype, _typical(out)),
                )
                for n, out in changed.items()
            }
            saved.append({"entry": case.entry, "calls": case.calls, "expected": expected})
    torch.save({"version": SAVED_VERSION, "cases": saved}, plan.port.with_name(plan.port.stem + SAVED_SUFFIX))


def _is_same(a: torch.Tensor, b: object) -> bool:
    return isinstance(b, torch.Tensor) and a.dtype == b.dtype and torch.equal(a, b)
