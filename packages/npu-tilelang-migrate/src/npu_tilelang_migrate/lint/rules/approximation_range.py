from __future__ import annotations

import math
from collections.abc import Iterator

from npu_core.diagnostics import Severity
from npu_tilelang_migrate.lint.analysis.ranges import first_operands
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.rule import Finding, Rule

_SERIES = {"vsin": 1.9, "vcos": 1.6, "verf": 0.85}
_TANH_SERIES = 0.7
_TANH_OVERFLOWS = {"float16": 5.5, "float32": 44.0}


class ApproximationRange(Rule):
    """An approximate function may be given a value outside the range where it is accurate.

    `T.vsin`, `T.vcos` and `T.verf` are Taylor series of four terms, off by more than 1e-3 beyond about ±1.9, ±1.6 and
    ±0.85. `T.vtanh` overflows to NaN above about 5.5 in float16 and 44 in float32. In Expert mode it is a series too,
    good to about ±0.7. The rule follows constants and clamps, and is silent where they keep the operand in range.

    ```python
    T.vtanh(x, y)
    ```

    Instead:

    ```python
    T.vclamp(x, y, -10.0, 10.0)
    T.vtanh(y, y)
    ```
    """

    code = "NPU405"
    severity = Severity.WARNING

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        is_expert = kernel.file.mode == "Expert" or (
            kernel.file.mode is None and any(buffer.scope == "ub" for buffer in kernel.homes)
        )
        series = _SERIES | ({"vtanh": _TANH_SERIES} if is_expert else {})
        for step, (low, high) in first_operands(kernel.steps) if any(kernel.calls(*_SERIES, "vtanh")) else ():
            if step.name in series:
                if max(-low, high) > series[step.name]:
                    message = f"{step.title} is a short series, off by more than 1e-3 beyond about ±{series[step.name]}"
                    yield Finding(step.statement, message, "bring the operand into that range first")
            elif step.name == "vtanh" and step.results:
                dtype = step.results[0].dtype
                if high > (limit := _TANH_OVERFLOWS.get(dtype, math.inf)):
                    message = f"{step.title} of {dtype} overflows to NaN above about {limit:g}"
                    yield Finding(step.statement, message, "clamp the operand with `T.vclamp` first")
