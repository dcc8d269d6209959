from __future__ import annotations

from collections.abc import Iterator

from npu_core.diagnostics import Severity
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.lint.edits import with_keyword
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import NPU_DIALECTS, Finding, Rule


class WrongTarget(Rule):
    """A kernel of the npuir dialect is not compiled with `target="npuir"`.

    Another target is an error. With none it is a warning: the npuir compiler takes its own by default, but other
    builds of TileLang, and `npu run`, then take the kernel for another dialect. The fix adds the target where none is
    given.

    ```python
    @tilelang.jit(out_idx=[-1])
    ```

    Instead:

    ```python
    @tilelang.jit(out_idx=[-1], target="npuir")
    ```
    """

    code = "NPU502"
    dialects = NPU_DIALECTS
    has_fix = True

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        target, node = kernel.build.target, kernel.build.compiled_at
        if node is None or not kernel.file.owns(node) or isinstance(target, m.Unknown) or target == "npuir":
            return
        if target in (None, "auto"):
            if kernel.dialect == "npuir":
                message = f'`{kernel.node.name}` uses npuir\'s instructions, and is compiled without `target="npuir"`'
                fix = with_keyword(node, 'target="npuir"') if target is None else ()
                yield Finding(node, message, 'add `target="npuir"`', Severity.WARNING, fix)
        elif kernel.dialect == "npuir" or str(target).startswith(("cuda", "hip")):
            yield Finding(node, f"`{kernel.node.name}` is an NPU kernel, and its target is {target!r}", 'use "npuir"')
