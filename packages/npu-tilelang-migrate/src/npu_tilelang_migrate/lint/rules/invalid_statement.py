from __future__ import annotations

from collections.abc import Iterator

from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import NPU_DIALECTS, Finding, Rule


class InvalidStatement(Rule):
    """The dialect refuses a statement, for a reason that has no rule of its own.

    Such are a wrong number of arguments or indices, a name that is not defined, and a flag outside `T.rs`.

    ```python
    T.vadd(x, y)
    ```

    Instead:

    ```python
    T.vadd(x, y, x)
    ```
    """

    code = "NPU004"
    dialects = NPU_DIALECTS
    is_fallback = True

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        return (refusal.finding() for refusal in kernel.refusals() if refusal.is_certain)
