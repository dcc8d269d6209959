"""The sanitizer: runs a kernel step by step on the simulator and reports its silent faults."""

from typing import TYPE_CHECKING

from npu_debug import lazy

if TYPE_CHECKING:
    from npu_debug.sanitizer.checker import Outcome, check
    from npu_debug.sanitizer.findings import Finding
    from npu_debug.sanitizer.records import writers_of
    from npu_debug.sanitizer.writers import Writer, Writers

__all__ = ["Finding", "Outcome", "Writer", "Writers", "check", "writers_of"]

__getattr__ = lazy.names_from(
    __name__,
    checker=("Outcome", "check"),
    findings=("Finding",),
    records=("writers_of",),
    writers=("Writer", "Writers"),
)
