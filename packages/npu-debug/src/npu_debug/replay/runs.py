"""The runs of a replay: their time limits, and what the child process tells about each."""

from __future__ import annotations

import json
from dataclasses import dataclass

from npu_core import settings
from npu_core.diagnostics import Diagnostic
from npu_core.dumps import Dump, Fault

PLAIN, ASCENDING, DESCENDING = "plain", "ascending", "descending"
_SINGLECOMMIT_SLOWDOWN = 10


@dataclass(frozen=True)
class Limits:
    """Seconds for one run of the kernel."""

    plain: float
    singlecommit: float

    @classmethod
    def of(cls, dump: Dump, seconds: float) -> Limits:
        """At most `seconds`. A launch that ran out of time gets the same time again, unless the user sets another."""
        own = dump.timeout if dump.fault.diagnostic.kind == "TIMEOUT" else 0
        limit = (settings.KERNEL_TIMEOUT.get() if settings.KERNEL_TIMEOUT.is_set() else own) or seconds
        return cls(min(limit, seconds), min(limit * _SINGLECOMMIT_SLOWDOWN, seconds))


@dataclass(frozen=True)
class Run:
    """How one run ended. With neither `fault` nor `failure`, the kernel finished."""

    name: str
    fault: Fault | None = None
    symbol: str | None = None
    generated_line: str = ""
    findings: tuple[Diagnostic, ...] = ()
    """The sanitizer's, apart from the fault."""
    failure: str = ""
    """Why there is no outcome."""
    chip_library: str = ""
    """The build that faulted, if that was on a chip."""

    def to_line(self) -> str:
        findings = [Fault(finding).to_json() for finding in self.findings]
        return json.dumps({**vars(self), "fault": self.fault and self.fault.to_json(), "findings": findings})

    @classmethod
    def from_line(cls, line: str) -> Run:
        data = json.loads(line)
        data["fault"] = data["fault"] and Fault.from_json(data["fault"])
        data["findings"] = tuple(Fault.from_json(finding).diagnostic for finding in data["findings"])
        return cls(**data)


def needs_singlecommit(dump: Dump, plain: Run) -> bool:
    """A hang that did not come again counts too: that is how timing shows."""
    return not plain.failure and (dump.fault.is_hang or (plain.fault is not None and plain.fault.is_hang))
