from __future__ import annotations

from collections.abc import Iterator

from npu_core.diagnostics import Severity
from npu_tilelang_migrate.lint.analysis.steps import GEMMS
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import NPU_DIALECTS, Finding, Rule


class NarrowAccumulator(Rule):
    """A GEMM accumulates in float16 or bfloat16.

    The cube unit sums in float32, and a narrower result buffer can hang the chip. Cast the result afterwards.

    ```python
    T.gemm(a, b, half, initC=True)
    ```

    Instead:

    ```python
    T.gemm(a, b, x, initC=True)
    T.vcast(x, half)
    ```
    """

    code = "NPU404"
    severity = Severity.WARNING
    dialects = NPU_DIALECTS

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        for step in kernel.calls(*GEMMS):
            for result in step.results:
                if result.dtype in ("float16", "bfloat16"):
                    message = f"`{result.buffer}` accumulates in {result.dtype}, which can hang the chip"
                    yield Finding(step.statement, message, 'make it "float32"')
