from __future__ import annotations

import ast
from collections.abc import Iterator

from npu_tilelang_migrate.lint.file import LintFile
from npu_tilelang_migrate.lint.rule import Finding, Rule


class MissingScratch(Rule):
    """`T.vexp2` or `T.vlog2` is not given its scratch buffer.

    Each is two instructions, and takes a third buffer for the value in between.

    ```python
    T.vexp2(x, y)
    ```

    Instead:

    ```python
    T.vexp2(x, y, z)
    ```
    """

    code = "NPU409"

    def check_file(self, file: LintFile) -> Iterator[Finding]:
        for name, call in file.calls("vexp2", "vlog2", "npuir_exp2", "npuir_log2"):
            if len(call.args) == 2 and not call.keywords and not any(isinstance(a, ast.Starred) for a in call.args):
                yield Finding(call, f"`T.{name}` needs a scratch buffer", f"it is T.{name}(src, dst, scratch)")
