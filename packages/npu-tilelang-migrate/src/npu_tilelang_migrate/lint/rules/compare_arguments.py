from __future__ import annotations

import ast
from collections.abc import Iterator

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.lint.edits import Edit
from npu_tilelang_migrate.lint.file import LintFile
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import Finding, Rule

_HINT = 'allocate a "bool" buffer, and write T.vcmp(a, b, mask, "gt"), with one of ' + ", ".join(m.COMPARISONS)


class CompareArguments(Rule):
    """`T.vcmp` is not called as `T.vcmp(a, b, mask, mode)`.

    It returns nothing, and writes to a `"bool"` buffer. The mode comes last, in lower case. The fix puts the
    arguments in order, and the mode in lower case.

    ```python
    T.vcmp(x, y, "GT", mask)
    ```

    Instead:

    ```python
    T.vcmp(x, y, mask, "gt")
    ```
    """

    code = "NPU104"
    has_fix = True

    def check_file(self, file: LintFile) -> Iterator[Finding]:
        for name, call in file.calls("vcmp", "npuir_cmp"):
            modes = [_mode(argument) for argument in call.args]
            if any(isinstance(argument, ast.Starred) for argument in call.args):
                continue
            if len(call.args) == 3 and not call.keywords:
                yield Finding(call, f"`T.{name}` returns nothing, and needs a buffer for the mask", _HINT)
            elif len(modes) == 4 and modes[2] and not modes[3]:
                mode, mask = call.args[2:]
                fix = [Edit.replace(mode, file.text(mask)), Edit.replace(mask, file.text(mode))]
                yield Finding(call, f"`T.{name}` takes the mask before the mode", _HINT, fix=fix)
            elif len(modes) == 4 and modes[3] != modes[3].lower() and modes[3].lower() in m.COMPARISONS:
                fix = [Edit.replace(call.args[3], f'"{modes[3].lower()}"')]
                yield Finding(call, f"the mode of `T.{name}` is written in lower case", _HINT, fix=fix)

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        for refusal in kernel.refusals("BAD_ARGUMENTS"):
            if refusal.name in ("vcmp", "cmp"):
                yield refusal.finding(hint=_HINT)
        for step in kernel.calls("vcmp"):
            if any(mask.dtype not in (m.BOOL, "handle") for mask in step.results):
                yield Finding(step.statement, f"the mask of {step.title} is {step.results[0].dtype}, not bool", _HINT)


def _mode(node: ast.expr) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
