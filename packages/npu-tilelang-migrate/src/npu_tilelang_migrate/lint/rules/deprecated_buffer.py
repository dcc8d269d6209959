from __future__ import annotations

from collections.abc import Iterator

from npu_core.diagnostics import Severity
from npu_tilelang_migrate.lint.edits import renamed
from npu_tilelang_migrate.lint.file import LintFile
from npu_tilelang_migrate.lint.rule import NPU_DIALECTS, Finding, Rule


class DeprecatedBuffer(Rule):
    """`T.Buffer` is deprecated.

    ```python
    X: T.Buffer((M, N), "float32")
    ```

    Instead:

    ```python
    X: T.Tensor((M, N), "float32")
    ```
    """

    code = "NPU201"
    severity = Severity.WARNING
    dialects = NPU_DIALECTS
    has_fix = True

    def check_file(self, file: LintFile) -> Iterator[Finding]:
        for _, node in file.names("Buffer", dialects=NPU_DIALECTS):
            yield Finding(node, "`T.Buffer` is deprecated", "use `T.Tensor`", fix=renamed(node, "Tensor"))
