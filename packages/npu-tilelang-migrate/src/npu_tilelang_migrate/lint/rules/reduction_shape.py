from __future__ import annotations

from collections.abc import Iterator

from npu_tilelang_migrate.lint.analysis.steps import REDUCTIONS
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import Finding, Rule


class ReductionShape(Rule):
    """The result of a reduction has the wrong shape.

    Unlike on the GPU, a reduction keeps the rank: the rows of `(M, N)` reduce to `(M, 1)`, not to `(M,)`.

    ```python
    total = T.alloc_shared((64,), "float32")
    T.reduce_sum(x, total, dim=1)
    ```

    Instead:

    ```python
    total = T.alloc_shared((64, 1), "float32")
    T.reduce_sum(x, total, dim=1)
    ```
    """

    code = "NPU406"

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        return (refusal.finding() for refusal in kernel.refusals("WRONG_SHAPE") if refusal.name in REDUCTIONS)
