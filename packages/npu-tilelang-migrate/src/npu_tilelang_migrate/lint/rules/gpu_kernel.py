from __future__ import annotations

from collections.abc import Iterator

from npu_core.diagnostics import Severity
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import Finding, Rule


class GpuKernel(Rule):
    """The kernel is written for a GPU, so the rules for the NPU were not applied.

    `npu migrate` ports it. To keep GPU sources beside their ports, list their folder under `exclude`.
    """

    code = "NPU005"
    severity = Severity.WARNING
    dialects = ("gpu",)

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        yield Finding(
            kernel.node,
            f'`{kernel.node.name}` is a GPU kernel: it has neither `target="npuir"` nor `is_npu=True`',
            "port it with `npu migrate`",
        )
