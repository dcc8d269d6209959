from __future__ import annotations

from collections.abc import Iterator

from npu_core.diagnostics import Severity
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.lint.analysis.steps import origins
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import Finding, Rule


class IndexInParallel(Rule):
    """The body of a `T.Parallel` loop computes an index of a buffer from its counters.

    Such a loop may not become whole-tile instructions. Work on a slice.

    ```python
    for i, j in T.Parallel(63, 64):
        y[i, j] = x[i + 1, j]
    ```

    Instead:

    ```python
    T.copy(x[1:64, :], y[0:63, :])
    ```
    """

    code = "NPU513"
    severity = Severity.WARNING

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        for step in kernel.steps:
            counters = step.counters
            for element in m.find([step.sources, step.results], m.Load) if counters else ():
                computed = [index for index in element.starts if index not in counters]
                if element.buffer.scope != "global" and not counters.isdisjoint(origins(computed)):
                    message = f"an index of `{element.buffer}` is computed inside `T.Parallel`"
                    yield Finding(step.statement, message, "use the counters as they are, or work on a slice")
