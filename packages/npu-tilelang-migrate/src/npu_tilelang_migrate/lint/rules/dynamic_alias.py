from __future__ import annotations

import ast
from collections.abc import Iterator

from npu_core.diagnostics import Severity
from npu_tilelang_migrate.lint.edits import renamed
from npu_tilelang_migrate.lint.file import LintFile
from npu_tilelang_migrate.lint.rule import Finding, Rule


class DynamicAlias(Rule):
    """A dynamic size is declared with `T.dynamic`.

    npuir's name is `T.symbolic`, and only its later releases have the alias. The fix applies where one size is
    declared.

    ```python
    length = T.dynamic("length")
    ```

    Instead:

    ```python
    length = T.symbolic("length")
    ```
    """

    code = "NPU508"
    severity = Severity.WARNING
    has_fix = True

    def check_file(self, file: LintFile) -> Iterator[Finding]:
        for _, call in file.calls("dynamic"):
            is_one = call.args and isinstance(call.args[0], ast.Constant) and str(call.args[0].value).isidentifier()
            fix = renamed(call.func, "symbolic") if is_one else ()
            yield Finding(call, "`T.dynamic` is the GPU's name", "use `T.symbolic`, once for each size", fix=fix)
