from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from npu_core.diagnostics import Severity
from npu_tilelang_migrate.lint.file import LintFile
from npu_tilelang_migrate.lint.rule import NPU_DIALECTS, Finding, Rule

_COMPARES = re.compile("close|equal|assert|check|compare|valid|verif|diff|err|abs", re.IGNORECASE)


class UncheckedResult(Rule):
    """The file's test launches the kernel, and compares the result with nothing.

    A kernel's faults are mostly silent. Compare it with torch, print the largest difference, and fail beyond
    `rtol = atol = 1e-3`. A file with no test is left alone.

    ```python
    torch.testing.assert_close(outputs, torch.sigmoid(inputs), rtol=1e-3, atol=1e-3)
    ```
    """

    code = "NPU516"
    severity = Severity.WARNING
    dialects = NPU_DIALECTS

    def check_file(self, file: LintFile) -> Iterator[Finding]:
        if not any(kernel.build.uses for kernel in file.kernels if kernel.dialect in self.dialects):
            return
        for node in file.nodes:
            called = getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""
            if isinstance(node, ast.Assert) or _COMPARES.search(called):
                return
        for node in file.source.tree.body:
            if isinstance(node, ast.FunctionDef) and node.name.startswith(("test", "run_test")):
                yield Finding(node, f"`{node.name}` checks no result", "compare the output with a torch reference")
