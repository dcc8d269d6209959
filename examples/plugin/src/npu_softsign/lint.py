"""A rule for `npu lint`."""

from collections.abc import Iterator

from npu_core.diagnostics import Severity
from npu_tilelang_migrate.extending import Finding, LintKernel, Rule


class SoftsignInHalf(Rule):
    """Softsign is written out in float16.

    From 2,048 on, adding 1 to a float16 changes nothing, and below that it rounds before the division does. Cast
    to float32 first.
    """

    code = "SOFT001"
    severity = Severity.WARNING

    def check(self, kernel: LintKernel) -> Iterator[Finding]:
        steps = [step for step in kernel.steps if step.name in ("vabs", "vadd", "vdiv")]
        for magnitude, total, quotient in zip(steps, steps[1:], steps[2:], strict=False):
            is_chain = magnitude.writes <= total.reads and magnitude.reads | total.writes == quotient.reads
            is_softsign = is_chain and (magnitude.name, total.name, quotient.name) == ("vabs", "vadd", "vdiv")
            if is_softsign and any(buffer.dtype == "float16" for buffer in total.writes):
                yield Finding(quotient.statement, "this softsign rounds twice in float16", "`T.vcast` to float32 first")
