from __future__ import annotations

from collections.abc import Iterator

from npu_core.diagnostics import Severity
from npu_tilelang_migrate.dialects.npu.npuir.slices import ignored_slices
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import Finding, Rule


class IgnoredSlice(Rule):
    """An instruction is given a part of a buffer, and in Developer mode the compiler takes all of it.

    `T.vbrc`, `T.clear`, `T.vcast`, `T.vselect` and several others lose a slice or `size=` without a word. Where the
    part itself still gets the right values, and only the rest of the buffer is overwritten, this is a warning.

    ```python
    T.vsigmoid(x[32:64, :], y[32:64, :])
    ```

    Instead:

    ```python
    T.vsigmoid(x, z)
    T.copy(z[32:64, :], y[32:64, :])
    ```
    """

    code = "NPU412"

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        for found in ignored_slices(kernel.model) if kernel.file.mode == "Developer" else ():
            severity = Severity.ERROR if found.as_compiled is None else Severity.WARNING
            yield Finding(found.call, found.message, found.hint, severity=severity)
