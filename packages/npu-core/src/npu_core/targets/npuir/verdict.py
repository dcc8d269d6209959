"""The vendor's verdict on a kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from npu_core import pipeline
from npu_core.diagnostics import Diagnostic, Severity
from npu_core.errors import CompilerNotFoundError, NoSpellingError, NotCheckedError
from npu_core.ir import Kernel
from npu_core.targets.npuir import TARGET, vendor


@dataclass(frozen=True)
class Verdict:
    status: Literal["accepted", "rejected", "not checked"]
    summary: str
    """One line for a report."""
    diagnostic: Diagnostic | None = None
    """An error of kind VENDOR_REJECTED, or a warning of kind NOT_CHECKED that says why."""

    def __str__(self) -> str:
        return self.summary


def is_installed() -> bool:
    """Whether ascendnpu-ir, from the extra `vendor`, is there."""
    return vendor.version() is not None


def check(kernel: Kernel, options: pipeline.Options | None = None) -> Verdict:
    """Have Huawei's compiler judge a logical kernel. A malformed one raises `InvalidKernelError` instead."""
    options = replace(options or pipeline.Options(), target=TARGET)
    try:
        pipeline.compile_lowered(pipeline.lower(kernel, options), options)
    except vendor.RejectedError as error:
        return Verdict("rejected", error.diagnostic.message, error.at(kernel.location).diagnostic)
    except (NotCheckedError, NoSpellingError, CompilerNotFoundError) as error:
        warning = replace(error.diagnostic, kind=NotCheckedError.kind, severity=Severity.WARNING)
        return Verdict("not checked", f"not checked: {warning.message}", warning)
    return Verdict("accepted", f"accepted by {vendor.DISTRIBUTION} {vendor.version()} for the {options.chip.name}")
