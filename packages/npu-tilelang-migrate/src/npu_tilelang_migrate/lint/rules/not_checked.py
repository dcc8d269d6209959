from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npu_core.diagnostics import Severity
from npu_tilelang_migrate.lint.analysis.refusals import DialectRefusal
from npu_tilelang_migrate.lint.file import LintFile
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import NPU_DIALECTS, Finding, Rule


class NotChecked(Rule):
    """A kernel or a statement was not checked.

    The linter could not follow the way to the kernel, or the statement uses something that the real compiler has and
    this toolkit does not model. The code may well be right. A kernel past one of the reader's limits gets one note, at
    the first statement that is left out. A rule that fails is reported here too, as a warning.
    """

    code = "NPU003"
    severity = Severity.NOTE
    dialects = NPU_DIALECTS
    is_fallback = True

    def check_file(self, file: LintFile) -> Iterator[Finding]:
        for node in file.module.unreached:
            yield Finding(
                node,
                f"`{node.name}` was not checked, because it was not seen to become a kernel",
                "the linter follows `T.prim_func` and `tilelang.jit` as they are imported from `tilelang`",
            )

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        for refusal in kernel.refusals():
            if not refusal.is_certain and (refusal.kind != "TOO_LARGE" or refusal is _first_too_large(kernel)):
                yield replace(refusal.finding(hint=""), message=f"not checked: {refusal.diagnostic.message}")


def _first_too_large(kernel: LintKernel) -> DialectRefusal:
    """Every later statement is past the limit too, so one note stands for them, and for the kernel's other sizes."""
    builds = (other for other in kernel.file.builds_of[kernel.node] if other.dialect == kernel.dialect)
    return next(refusal for build in builds for refusal in build.refusals("TOO_LARGE"))
