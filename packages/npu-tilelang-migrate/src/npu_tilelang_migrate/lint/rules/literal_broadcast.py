from __future__ import annotations

import ast
from collections.abc import Iterator

from npu_tilelang_migrate.lint.edits import Edit
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import Finding, Rule


class LiteralBroadcast(Rule):
    """`T.vbrc` or `T.fill` is given a Python number.

    They take only a value of the kernel, and a number becomes one when the kernel assigns it to a variable. For zero
    there is `T.clear`, which the fix writes.

    ```python
    T.fill(x, 0)
    T.vbrc(0.5, y)
    ```

    Instead:

    ```python
    T.clear(x)
    factor = 0.5
    T.vbrc(factor, y)
    ```
    """

    code = "NPU205"
    has_fix = True

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        for refusal in kernel.refusals("LITERAL_OPERAND"):
            fix: list[Edit] = []
            match refusal.node:
                case ast.Call(ast.Attribute() as function, [first, second], []) as call if kernel.file.owns(call):
                    buffer, value = (first, second) if refusal.name == "fill" else (second, first)
                    if isinstance(value, ast.Constant) and value.value == 0:
                        text = f"{kernel.file.text(function.value)}.clear({kernel.file.text(buffer)})"
                        fix = [Edit.replace(call, text)]
            yield refusal.finding(fix=fix)
